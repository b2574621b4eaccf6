"""`generate.loop=true` on an ordinary model that has learnt whole bars."""

import numpy as np
import pytest
import torch

from unhiss.audio.format import AudioFormat
from unhiss.configs.schema import GenerateConfig
from unhiss.editing.looping import is_whole_bars
from unhiss.editing.timeline import Timeline
from unhiss.editing.windows import Memory, render_timeline

RATE, SIZE = 8000, 32_000  # Two bars at 120 BPM.
TIME = np.arange(SIZE) / RATE


def drums(seed, bpm=120):
    noise, beats = np.random.default_rng(seed).standard_normal(SIZE), TIME * bpm / 60
    kick = np.cos(2 * np.pi * 28.3 * (beats % 1)) * np.exp(-3 * (beats % 1))
    return 0.5 * kick + 0.1 * noise * np.exp(-30 * (beats % 0.5))


def as_window(audio):
    return torch.tensor(audio, dtype=torch.float32)[None, None]


@pytest.mark.parametrize("seconds", [None, 2, 6, 12])
def test_each_beat_stays_in_its_place(seconds):
    audio, windows = AudioFormat(RATE, 1, SIZE, 256, 64, 256), []

    def render(window):
        """Like the model, it plays from a downbeat wherever the window stands."""
        windows.append(window)
        return as_window(drums(window.number))

    timeline = Timeline.of(GenerateConfig(seconds=seconds, loop=True), audio, None)
    loop = torch.cat(list(render_timeline(timeline, audio, False, Memory(SIZE // 4), render)), -1)
    assert loop.shape[-1] == (seconds or 4) * RATE
    for number, part in enumerate(loop.split(SIZE, -1)):
        expected = as_window(drums(number))[..., : part.shape[-1] - 40]
        torch.testing.assert_close(part[..., :-40], expected, rtol=0.01, atol=0)
    assert all(torch.equal(x.audio, as_window(drums(0))) and x.strength for x in windows[1:])


@pytest.mark.parametrize("seed", range(3))
def test_pads_textures_and_bars_that_do_not_fit_are_told_from_whole_bars(seed):
    random = np.random.default_rng(seed)
    noise = random.standard_normal(SIZE)
    chord = sum(np.sin(2 * np.pi * x * TIME) for x in random.uniform(100, 900, 4))
    rain = np.convolve(random.random(SIZE) < 0.001, noise[:200] * np.exp(-TIME[:200] * 200), "same")
    turns = 300 * TIME + 0.3 * np.sin(8 * np.pi * TIME + seed)
    vibrato = np.minimum(1, TIME) * sum(np.sin(2 * np.pi * k * turns) / k for k in range(1, 9))
    others = noise, chord, chord * (1 + 0.3 * np.sin(4 * np.pi * TIME)), vibrato, rain, 0 * noise
    for sound in *others, drums(seed, 111), np.roll(drums(seed), 500):
        assert not is_whole_bars(as_window(sound), RATE)
    for sound in drums(seed), drums(seed) + 0.05 * chord, drums(seed, 90):
        assert is_whole_bars(as_window(sound), RATE)
