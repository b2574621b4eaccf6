"""Variation, inpainting, any length, loops and morphs."""

import itertools

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.audio.format import AudioFormat
from unhiss.conditioning.request import Request
from unhiss.configs.command_line import parse_jobs
from unhiss.configs.schema import GenerateConfig
from unhiss.diffusion.inpainting import inpaint, interpolate_gaps
from unhiss.diffusion.samplers import sample_dpmpp_2m
from unhiss.editing.chunker import Window
from unhiss.editing.constraints import given_by
from unhiss.editing.looping import closed, predict
from unhiss.editing.sources import Source
from unhiss.editing.stereo import StereoImage
from unhiss.editing.timeline import Timeline
from unhiss.editing.windows import Memory, render_timeline


@pytest.fixture(scope="module")
def model(trained):
    return unhiss.load(trained.run(), device="cpu", precision="fp32")


def tone(hertz=310, samples=2000, rate=8000):
    time = torch.arange(samples) / rate
    return 0.5 * torch.sin(2 * torch.pi * hertz * time)[None] * torch.exp(-16 * time)


def spectrogram(audio):
    window = torch.hann_window(256)
    return torch.stft(audio.flatten(), 256, window=window, return_complex=True).abs()


def pitch(audio):
    return float(torch.fft.rfft(audio.flatten()).abs().argmax()) * 8000 / audio.numel()


def test_a_varied_frame_of_gaussian_data_follows_the_exact_flow_from_its_release():
    sigmas, source = torch.logspace(2, -3, 501).tolist(), torch.full((1, 1, 3), 2.0)
    varied = inpaint(
        lambda x, sigma: x / (1 + sigma[:, None, None] ** 2), source, torch.tensor([0, 1, 1e9])
    )
    result = sample_dpmpp_2m(varied, source + 100 * 0.5, [*sigmas, 0], None)
    expected = torch.tensor([2, (2 + 0.5) / 2**0.5, 52 / 10_001**0.5])
    torch.testing.assert_close(result.flatten(), expected, rtol=0.02, atol=0)


def test_a_guess_runs_straight_between_known_frames_and_repeats_the_outer_ones():
    source = torch.tensor([9.0, 1, 9, 9, 9, 5, 9, 9])[None, None]
    guess, release = interpolate_gaps(source, source.flatten() != 9, torch.inf)
    assert guess.flatten().tolist() == [1, 1, 2, 3, 4, 5, 5, 5]
    assert release[3] > release[2] == release[4] == release[0] and release[7] > release[6]


def test_far_from_known_frames_a_guess_is_their_mean_and_is_released_at_the_highest_level():
    source = torch.tensor([1.0, 3, *[9] * 1000])[None, None]
    guess, release = interpolate_gaps(source, source.flatten() != 9, 50)
    assert guess[0, 0, [0, 1, 2, -1]].tolist() == pytest.approx([1, 3, 3, 2], abs=0.01)
    assert release[-1] == release.max() == 50


@pytest.mark.filterwarnings("ignore:generate.inpaint has a span")
@pytest.mark.parametrize("first", range(0, 60, 10))
def test_any_timeline_has_its_length_keeps_its_input_and_fills_its_spans(first, monkeypatch):
    monkeypatch.setattr(StereoImage, "placed", lambda self, sound, there: sound)
    made, kept = np.sum([check_a_random_timeline(seed) for seed in range(first, first + 10)], 0)
    assert made > 1000 and kept > 1000


def check_a_random_timeline(seed):
    """Returns how many new samples it has compared, and how many kept ones."""
    random = np.random.default_rng(seed)
    audio = AudioFormat(
        8000, int(random.integers(1, 3)), int(random.choice([64, 2048])), 256, 64, 256
    )
    rate, channels = int(random.choice([8000, 8000, 5000, 44_100])), int(random.integers(1, 4))
    given = int(random.choice([1, 7, rate // 10, rate // 2]))
    original = torch.tensor(random.uniform(-0.1, 0.1, (channels, given)), dtype=torch.float32)
    starts = random.uniform(0, given / rate, random.integers(4))
    spans = [(start, start + random.choice([1e-4, 0.03, 0.4])) for start in starts]
    settings = GenerateConfig(
        inpaint=",".join(f"{start}-{end}" for start, end in spans) or None,
        seconds=given / rate + random.choice([0, 0, 0.011, 0.7]),
        loop=bool(random.integers(2)),
    )
    timeline = Timeline.of(settings, audio, Source(original, rate, ""))
    memory = (
        Memory(audio.segment_length // 4)
        if seed % 3
        else Memory(audio.segment_length // 2, 1, True)
    )
    chunks = render_timeline(
        timeline, audio, False, memory, lambda x: torch.full_like(x.audio, 0.5)
    )
    (result,) = torch.cat(list(chunks), -1)
    assert result.shape == (channels, round(settings.seconds * rate))
    time = torch.arange(result.shape[1]) / rate
    is_kept, is_made = time < given / rate - 1e-6, torch.zeros_like(time, dtype=torch.bool)
    for start, end in timeline.made:
        is_kept &= (time < start - 0.0103) | (time > end + 0.0103)
        # Resamplers ring at the edges, and a loop's last 5 ms lead into its start.
        is_made |= (time > start + 0.005) & (time < min(end, settings.seconds) - 0.006)
    assert ((result[:, is_made] - 0.5).abs() < 0.03).all(), seed
    assert torch.equal(result[:, is_kept], original[:, is_kept[:given]]), seed
    return int(is_made.sum()), int(is_kept.sum())


def test_a_variation_departs_further_with_strength_and_can_change_its_label(model):
    sound = tone()
    takes = [
        model.generate(input=sound, strength=x, label="high", steps=12) for x in (0, 0.1, 0.4, 1)
    ]
    distances = [float((spectrogram(take) - spectrogram(sound)).norm()) for take in takes]
    assert distances[0] == 0 and all(a < b for a, b in itertools.pairwise(distances))
    assert (takes[1] - sound).norm() < 0.1 * sound.norm()  # Its phase stays too.
    assert pitch(takes[1]) < 400 and pitch(takes[3]) > 1800


def test_a_span_past_the_end_is_said_to_end_there(model, recwarn):
    model.generate(input=tone(), inpaint=[(0.1, 0.3)], seconds=0.3)
    assert not recwarn
    with pytest.warns(UserWarning, match="up to 200 s, and the sound ends at 0.25 s"):
        assert model.generate(input=tone(), inpaint=[(0.1, 200)]).shape[-1] == 2000


def test_an_inpainted_click_is_gone_and_the_tone_goes_on(model):
    sound = tone()
    spoilt = sound.clone()
    spoilt[:, 600:680] = 0.9
    (mended,) = model.generate(input=spoilt, inpaint=[(0.075, 0.085)], steps=12)
    assert torch.equal(mended[:, :520], sound[:, :520]) and torch.equal(
        mended[:, 760:], sound[:, 760:]
    )
    assert (mended - sound).norm() < 0.5 * sound[:, 600:680].norm()


def test_a_long_sound_starts_as_the_short_one_and_is_made_as_it_is_read(model, monkeypatch):
    short, long = model.generate(seed=3), model.generate(seed=3, seconds=1)
    assert long.shape == (1, 1, 8000)
    torch.testing.assert_close(long[..., :1500], short[..., :1500])
    calls, denoise = [], model._diffusion.denoise
    monkeypatch.setattr(model._diffusion, "denoise", lambda *x: calls.append(1) or denoise(*x))
    request = Request.of(model._config.replace({"generate.seconds": 3600}))
    next(next(model._pipeline.run(request)).chunks)
    assert len(calls) == 6  # One window: three steps, guided.


@pytest.mark.parametrize("rate", [8000, 11_025])
def test_a_loop_does_not_step_at_its_join(model, rate):
    sound = tone(samples=3000, rate=rate)[:, 110:1500]
    (loop,) = model.generate(input=sound, input_rate=rate, loop=True, steps=12)

    def step_over_its_neighbours(audio):
        steps = audio[0].roll(50)[:100].diff().abs()
        return steps[45:54].max() / torch.cat([steps[:40], steps[54:]]).max()

    assert loop.shape == sound.shape
    assert step_over_its_neighbours(loop) < 1.5 < 2 < step_over_its_neighbours(sound)


def test_a_morph_runs_from_one_sound_to_the_other(model):
    series = model.generate(5, label="low", seed=1, morph_label="high", morph_seed=2, batch_size=2)
    ends = model.generate(label="low", seed=1), model.generate(label="high", seed=2)
    spectra = [spectrogram(sound) for sound in series]
    for found, end in zip(spectra[::4], ends, strict=True):
        assert (found - spectrogram(end)).norm() < 0.02 * found.norm()
    highness = [float(x[40:].square().sum() / x.square().sum()) for x in spectra]
    assert highness[0] < highness[2] < highness[4]


@pytest.mark.parametrize(
    ("rate", "network"),
    [
        (44_100, ""),
        (48_000, ""),
        (48_000, "model.representation=complex"),
        (44_100, "model.representation=waveform diffusion=ddpm"),
    ],
)
def test_stereo_keeps_its_image_through_each_operation(
    tmp_path, new_project, write_audio, rate, network
):
    noise = torch.randn(2, 6000, generator=torch.Generator().manual_seed(0)) / 8
    sound = torch.stack([noise[0], 0.5 * noise[0] + 0.1 * noise[1]])
    project = new_project(tmp_path, write_audio(tmp_path / "a" / "a.wav", sound.T, rate).parent)
    project.train("train.n_iters=1", "dataset.segment_length=8192", *network.split())
    model = unhiss.load(project.run(), device="cpu")
    (varied,) = model.generate(input=sound, strength=0.05)
    assert torch.corrcoef(varied)[0, 1] > 0.9
    assert float(varied[1].norm() / varied[0].norm()) == pytest.approx(0.51, abs=0.05)
    mended = model.generate(
        2, input=sound, inpaint=[(0.05, 0.06)], seconds=0.25, loop=True, morph_seed=1
    )
    assert mended.shape == (2, 2, rate // 4) and mended.isfinite().all()
    assert torch.equal(mended[1, :, :1700], sound[:, :1700]) and mended.abs().max() <= 1
    for left, right in (1, 1), (1, 0), (0.3, -1):  # Sounds that stand at one point stay there.
        placed = torch.stack([left * noise[0], right * noise[0]])
        for change in {"strength": 0.9}, {"inpaint": [(0.02, 0.1)], "seconds": 0.4}:
            (result,) = model.generate(input=placed, steps=2, **change)
            assert (right * result[0] - left * result[1]).norm() < 1e-2 * result.norm()


def test_prediction_continues_sinusoids_and_silence():
    time = torch.arange(2200) / 44_100
    chord = torch.sin(2 * torch.pi * 440 * time) + 0.5 * torch.cos(2 * torch.pi * 1730 * time)
    sounds = torch.stack([chord, 0 * chord])
    torch.testing.assert_close(predict(sounds[:, :2000], 200), sounds[:, 2000:], atol=0.06, rtol=0)


@pytest.mark.parametrize(("tail", "first"), [(0.5, 0.5), (0.01, 1)])
def test_a_new_loop_keeps_the_attack_of_a_hit_and_not_of_a_drone(tail, first):
    audio = AudioFormat(8000, 1, 2048, 256, 64, 256)
    timeline = Timeline.of(GenerateConfig(seconds=0.5, loop=True), audio, None)
    sound = torch.where(torch.arange(2048) < 100, 1.0, tail)[None, None]
    loop = torch.cat(
        list(
            render_timeline(
                timeline, audio, False, Memory(audio.segment_length // 4), lambda _: sound
            )
        ),
        -1,
    ).flatten()
    assert len(loop) == 4000 and loop[0] == first


def test_one_window_fades_into_the_next_with_no_corner():
    audio = AudioFormat(8000, 1, 2048, 256, 64, 256)
    timeline = Timeline.of(GenerateConfig(seconds=1), audio, None)
    chunks = render_timeline(
        timeline,
        audio,
        False,
        Memory(audio.segment_length // 4),
        lambda one: one.audio * 0 + one.number,
    )
    stairs = torch.cat(list(chunks), -1).flatten()
    assert stairs[-1] > 3 and stairs.diff(n=2).abs().max() < 1e-3  # A straight fade has 1 / 81.


@pytest.mark.parametrize("peak", [0.5, 3])
def test_a_closed_loop_bends_no_more_at_its_join_than_within(peak):
    audio = AudioFormat(44_100, 1, 2048, 256, 64, 256)
    timeline = Timeline.of(GenerateConfig(seconds=0.1, loop=True), audio, None)
    sound = peak * torch.cos(
        2 * torch.pi * 445 * torch.arange(4410) / 44_100
    )  # Ends half a turn out.
    loop = torch.cat(list(closed(iter(sound[None, None].split(100, -1)), timeline)), -1).flatten()
    assert torch.equal(loop[:4180], sound[:4180])
    assert loop.repeat(2).diff(n=2).abs().max() < 1.1 * sound.diff(n=2).abs().max()


def test_the_first_guess_of_phase_has_no_cut_beside_a_gap():
    is_blank = (torch.arange(2048) - 1000).abs() < 100
    window = Window(0, 0, torch.ones(1, 1, 2048), is_blank.float(), is_blank, 0)
    guess = given_by(window, AudioFormat(8000, 1, 2048, 256, 64, 256), "cpu").first_guess.flatten()
    assert guess.diff().abs().max() < 0.02 and guess[:800].eq(1).all() and not guess[is_blank].any()


@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 135])
def test_an_input_is_centred_and_only_what_is_wider_than_it_is_narrowed(degrees):
    mid, side = torch.randn(2, 8000, generator=torch.Generator().manual_seed(0))

    def sound(width, degrees=45):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return torch.stack([cos * mid - width * sin * side, sin * mid + width * cos * side])

    image = StereoImage(original := sound(0.1, degrees))
    left, right = centred = image.centred(original)
    assert float((left - right).norm() / (left + right).norm()) == pytest.approx(0.1, abs=0.005)
    torch.testing.assert_close(image.placed(centred, 0 * centred), original, atol=1e-4, rtol=0)
    for width, width_there, expected in (0.3, 0, 0.1), (0.05, 0, 0.05), (0.3, 0.4, 0.3):
        left, right = image.centred(image.placed(sound(width), sound(width_there)))
        ratio = float((left - right).norm() / (left + right).norm())
        assert ratio == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("strength", [0.5, 1])
@pytest.mark.parametrize("gains", [[0.05], [0.5, 0]])
def test_a_variation_has_the_level_of_its_input(model, strength, gains):
    sound = tone() * torch.tensor(gains)[:, None]
    (take,) = model.generate(input=sound, strength=strength, steps=4)
    energy, peak = float(take.norm() / sound.norm()), float(take.abs().max() / sound.abs().max())
    assert energy == pytest.approx(1, abs=0.02) or (
        energy < 1 and peak == pytest.approx(2, abs=0.02)
    )


@pytest.mark.parametrize("rate", [8000, 11_025])
def test_what_is_in_an_inpainted_span_changes_nothing(model, rate):
    clicked = (quiet := 0.03 * tone().repeat(2, 1)).clone()
    clicked[0, round(0.1 * rate) : round(0.1 * rate) + 5] = 3
    repairs = (
        model.generate(input=x, input_rate=rate, inpaint=[(0.1, 0.12)], steps=4)
        for x in (quiet, clicked)
    )
    assert torch.equal(*repairs)


def test_a_second_inpaint_key_is_refused_rather_than_dropping_the_first():
    with pytest.raises(unhiss.InputError, match="Join its spans"):
        parse_jobs("", ["generate.inpaint=0-1", "generate.inpaint=2-3"])


@pytest.mark.parametrize(
    ("subtype", "peak"), [("PCM_16", 1), ("PCM_24", 1), ("FLOAT", 0.9), ("FLOAT", 3)]
)
def test_a_repaired_file_keeps_its_rate_channels_depth_and_samples(
    trained, tmp_path, write_audio, subtype, peak
):
    noise = np.random.default_rng(0).uniform(-peak, peak, (9600, 2))
    original = write_audio(tmp_path / "in" / "a b" / "c.wav", noise, 48_000, subtype=subtype)
    where = f"generate.input={tmp_path / 'in'}", f"generate.output_dir={tmp_path / 'out'}"
    trained.generate(*where, "generate.inpaint=0.15-0.16,0.05-0.06")
    result = tmp_path / "out" / "a b" / "c.wav"
    (before, _), (after, rate) = soundfile.read(original), soundfile.read(result)
    assert (rate, soundfile.info(result).subtype) == (48_000, subtype)
    changed = set(np.flatnonzero((before != after).any(1)))
    assert {*range(2400, 2880), *range(7200, 7680)} <= changed
    assert changed <= {*range(1920, 3360), *range(6720, 8160)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("strength=0.5", "none is given. Set generate.input"),
        ("input=a.wav inpaint=0.2", "not START-END"),
        ("input=a.wav inpaint=0.2-0.1", "with the start first"),
        ("input=a.wav inpaint=100-200", "a.wav ends at 0.25 s"),
        ("input=a.wav seconds=0.1", "would cut"),
        ("input=empty.wav", "it is empty"),
        ("morph_label=high", "needs a label to start from"),
        ("label=low morph_label=hi", "Did you mean high"),
        ("morph_seed=1 n_samples=1", "two ends"),
        ("export=a.safetensors seconds=3", "generate.seconds is for making audio"),
    ],
)
def test_bad_requests_are_refused(
    trained, refusal, write_audio, tmp_path, monkeypatch, settings, message
):
    monkeypatch.chdir(write_audio(tmp_path / "a.wav").parent)
    (tmp_path / "empty.wav").touch()
    assert message in refusal(trained.generate, *(f"generate.{x}" for x in settings.split()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": np.zeros((900, 2))}, "channels, samples"),
        ({"input": np.zeros(900, np.int16)}, "floats"),
        ({"input": tone() / 0}, "NaN"),
        ({"input": tone(), "inpaint": (0.1, 0.2)}, "pairs"),
        ({"input": tone(), "input_rate": 44.1}, "in Hz"),
    ],
)
def test_bad_arguments_are_refused(model, arguments, message):
    with pytest.raises(unhiss.InputError, match=message):
        model.generate(**arguments)
