import numpy as np
import pytest
import torch

from unhiss.assembly.build import build_diffusion
from unhiss.assembly.recordings import Recordings
from unhiss.condition import KNOWN_SIGMA, Condition
from unhiss.conditioning.conditioning import Conditioning
from unhiss.configs.command_line import parse_jobs
from unhiss.diffusion.diffusion import Diffusion
from unhiss.editing.constraints import OUTLINE_SIGMA, Constraint
from unhiss.models.embedding import rotary_turns, rotate
from unhiss.training.distributed import World
from unhiss.training.examples import example_sources


def compose_config(keys):
    return parse_jobs("", [f"{name}={value}" for name, value in keys.items()])[0].config


def sources(folder, **settings):
    keys = {"experiment": "folder", "model": "bands_small", "dataset.data_path": str(folder)}
    config = compose_config(keys | {"model.width": 32, "model.depth": 1} | settings)
    data = Recordings(config, print).open(config)
    conditioning, world = Conditioning(data.config, {}), World(torch.device("cpu"))
    diffusion = build_diffusion(data.config, conditioning)
    return diffusion, *example_sources(data, diffusion.representation, conditioning, world)


def test_rotary_products_depend_on_the_distance_alone():
    torch.manual_seed(0)
    turns = rotary_turns(50, 16, torch.device("cpu"))
    queries, keys = (rotate(torch.randn(16).expand(50, -1), turns) for _ in range(2))
    products = queries @ keys.T
    torch.testing.assert_close(products[7:, 7:], products[:-7, :-7], atol=1e-4, rtol=0)
    assert products[0].std() > 0.3


def test_cached_frames_are_those_of_the_whole_file(tmp_path, write_audio, melody):
    audio = melody(0, 40)  # More than one block.
    write_audio(tmp_path / "a.wav", audio, subtype="FLOAT")
    diffusion, training, _ = sources(tmp_path, **{"augment.transpose": 0})
    scaled = torch.tensor(0.9 * audio.T / np.abs(audio).max()).float()
    whole = diffusion.representation.analyse(scaled[None])[0]
    cached = torch.tensor(training._frames.read(0, 0, 0, whole.shape[1]))
    torch.testing.assert_close(cached[:, 3:-3], whole[:, 3:-3], atol=1e-3, rtol=0)


def test_crops_are_transposed_as_the_network_is_told_and_miss_the_held_out_end(
    tmp_path, write_audio
):
    time = np.arange(40 * 8000) / 8000
    write_audio(
        tmp_path / "a.wav", 0.5 * np.sin(2 * np.pi * np.where(time < 37.2, 440, 2000) * time)
    )
    diffusion, training, validation = sources(tmp_path, **{"augment.transpose": 3})
    space = diffusion.representation
    centres = space.bank.filters @ torch.arange(space.stft.bins).float() * 8000
    centres /= space.stft.filter_length

    def pitches(raw):
        levels = raw.samples[:, 0, : len(space.bank)]
        return 12 * (centres[levels.argmax(1)] / 440).log2()

    told, seconds = set(), set()
    for step in range(8):
        _, raw = training[range(8 * step, 8 * step + 8)]
        assert (pitches(raw) - raw.semitones[:, None]).abs().max() < 0.4
        told |= {*raw.semitones.flatten().tolist()}
        each = raw.samples.shape[-1] * space.stft.hop_length / 8000
        seconds.add(round(each))
        assert len(raw.samples) * each == pytest.approx(48, rel=0.02)
    assert told == {*range(-3, 4)} and seconds == {3, 6, 24}
    _, raw = validation[range(2)]
    assert not raw.semitones.any() and pitches(raw).median() > 25


def test_ranks_share_the_crops_of_one_process(tmp_path, write_audio, melody):
    write_audio(tmp_path / "a.wav", melody(0, 40))
    _, training, _ = sources(tmp_path)
    for first in 0, 8, 56:
        parts = (range(first, first + 8), range(first, first + 4), range(first + 4, first + 8))
        (numbers, whole), (low, one), (high, other) = map(training.__getitem__, parts)
        assert numbers == low + high
        assert torch.equal(whole.samples, torch.cat([one.samples, other.samples]))


def test_known_frames_are_shown_nearly_clean_and_cost_nothing(tmp_path, write_audio, melody):
    write_audio(tmp_path / "a.wav", melody(0, 8))
    diffusion, training, _ = sources(tmp_path)
    frames = training[range(1)][1].samples[:, 0]
    known = (torch.arange(frames.shape[-1]) < 20).expand(len(frames), 1, -1)
    seen = []

    class Guess(torch.nn.Module):
        estimates_clean = True

        def forward(self, x, sigma, condition):
            seen.append((x - frames, sigma))
            return frames + torch.where(known, 100, 1)

    guesser = Diffusion(diffusion.representation, Guess(), diffusion.process)
    quantile = torch.full((len(frames),), 0.5)
    loss = guesser(frames, Condition(known=known), quantile, torch.ones_like(frames))
    ((noise, sigma),) = seen
    torch.testing.assert_close(loss, ((1 + sigma) / sigma) ** 2)
    levels = torch.where(known, KNOWN_SIGMA, sigma[:, None, None]).expand_as(noise)
    torch.testing.assert_close(noise, levels)


def test_a_gap_sees_all_around_it_and_a_continuation_first_sees_only_the_last_frames():
    release = torch.tensor([1e-6] * 20 + [torch.inf] * 5 + [1e-6] * 5)
    gap, continuation = Constraint(None, release), Constraint(None, release[:25])
    assert continuation.continues and not gap.continues
    assert gap.shown_below(False).tolist() == [torch.inf] * 20 + [0] * 5 + [torch.inf] * 5
    assert (
        continuation.shown_below(True).tolist() == [OUTLINE_SIGMA] * 4 + [torch.inf] * 16 + [0] * 5
    )
