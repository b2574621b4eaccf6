import multiprocessing
import pickle

import numpy as np
import pytest
import torch

from unhiss.data.augmentation import Augmentation, erase_spans, reshaped
from unhiss.data.corpus import Corpus
from unhiss.data.files import find_files
from unhiss.data.levels import Levels
from unhiss.data.loader import load_batches
from unhiss.data.segments import Segments, crop_ranges
from unhiss.data.shuffle import shuffled
from unhiss.data.survey import survey

CPU = torch.device("cpu")
EVERY_CHANGE = Augmentation(gain_db=6, polarity=True, shift=20, mixup=0.4, erase=0.5)


@pytest.fixture
def segments_of(tmp_path_factory, write_audio):
    def make(clips, length, subtype="PCM_16", normalize=False, **options):
        folder = tmp_path_factory.mktemp("clips")
        for number, clip in enumerate(clips):
            write_audio(folder / f"{number}.wav", clip, subtype=subtype)
        corpus = Corpus(folder, survey(folder, find_files(folder)), 8000, 1)
        ranges = crop_ranges(corpus, length)
        return Segments(corpus, ranges, np.arange(len(clips)), length, normalize, **options)

    return make


def batch_of(segments, count):
    return next(load_batches(segments, [range(count)], CPU))


def weights(batch, files):
    """Each file's share in each example."""
    return batch.of_files(torch.eye(files))


def ramp(length):
    """A clip whose values tell where a crop began."""
    return (1000 + np.arange(length)) / 32768


@pytest.mark.parametrize("tail", [100, 20_000])
def test_one_shots_start_a_millisecond_before_their_onset(segments_of, tail):
    hit = np.concatenate([np.zeros(3000), 0.5 * np.exp(-np.arange(tail) / 200)])
    audio = batch_of(segments_of([hit], 1000, normalize=True), 5).audio[:, 0]
    assert audio.argmax(1).tolist() == [8] * 5
    assert audio.max() == pytest.approx(0.9)


def test_long_recordings_are_cropped_anywhere_and_weigh_by_length(segments_of):
    batch = batch_of(segments_of([ramp(9000), ramp(600)], 1000), 1000)
    assert weights(batch, 2).sum(0).tolist() == [900, 100]
    crops = batch.audio[weights(batch, 2)[:, 0] == 1, 0] * 32768 - 1000
    assert (crops.diff() == 1).all()
    assert crops[:, 0].histc(4, 0, 8000).tolist() == pytest.approx([225] * 4, abs=45)


def test_each_epoch_has_every_clip_in_a_new_order(segments_of):
    order = weights(batch_of(segments_of([ramp(50)] * 9, 64), 18), 9).argmax(1).tolist()
    assert sorted(order[:9]) == sorted(order[9:]) == list(range(9))
    assert order[:9] != order[9:]


def test_16_bit_values_cross_as_int16_from_any_container_and_deeper_ones_lose_nothing(segments_of):
    for subtype in "PCM_16", "PCM_24", "FLOAT":
        segments = segments_of([ramp(64)], 64, subtype)
        assert segments[[0]][1].samples.dtype == torch.int16
        assert batch_of(segments, 1).audio.flatten().tolist() == ramp(64).tolist()
    deep = ramp(64) + 2**-23
    assert batch_of(segments_of([deep], 64, "PCM_24"), 1).audio.flatten().tolist() == deep.tolist()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_change_nothing_and_never_repeat_each_other(segments_of, method):
    segments = segments_of([ramp(5000), ramp(3000)], 100, augmentation=EVERY_CHANGE)
    plan = [range(first, first + 4) for first in range(0, 200, 4)]
    alone = torch.cat([batch.audio for batch in load_batches(segments, plan, CPU)])
    assert len(pickle.dumps(segments)) < 5000  # The audio stays on disk.
    previous = multiprocessing.get_start_method()
    multiprocessing.set_start_method(method, force=True)
    try:
        shared = torch.cat([batch.audio for batch in load_batches(segments, plan, CPU, 2)])
    finally:
        multiprocessing.set_start_method(previous, force=True)
    assert torch.equal(alone, shared)
    assert len(shared.unique(dim=0)) == 200


def test_gain_polarity_and_shift_cover_their_ranges(segments_of):
    click = np.concatenate([[0.25], np.zeros(50)])
    changes = Augmentation(gain_db=6, polarity=True, shift=10)
    audio = batch_of(segments_of([click], 64, augmentation=changes), 600).audio[:, 0]
    audio = audio[audio.any(1)]  # A shift to the left cuts the click off.
    decibels = 20 * (audio.abs().amax(1) / 0.25).log10()
    assert (decibels.min(), decibels.max()) == pytest.approx((-6, 6), abs=0.2)
    assert (audio.sum(1) < 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert audio.abs().argmax(1).unique().tolist() == list(range(11))


def test_mixup_blends_labels_as_it_blends_audio(segments_of):
    levels = torch.tensor([0.125, 0.25, 0.5])
    clips = [np.full(64, level) for level in levels.tolist()]
    batch = batch_of(segments_of(clips, 64, augmentation=Augmentation(mixup=1)), 60)
    torch.testing.assert_close(batch.audio[:, 0, 0], weights(batch, 3) @ levels)
    torch.testing.assert_close(weights(batch, 3).sum(1), torch.ones(60))
    assert (weights(batch, 3).amax(1) < 0.95).sum() > 20


def test_erasing_hides_one_span_of_frames(segments_of):
    spans = batch_of(segments_of([ramp(64)], 64, augmentation=Augmentation(erase=0.3)), 100).erased
    mel = torch.arange(1.0, 101).expand(100, 2, 100)
    hidden = (erase_spans(mel, spans) == 50.5)[:, 1]
    assert 27 <= hidden.sum(1).max() <= 30
    assert hidden.int().diff().abs().sum(1).max() == 2


def test_repeats_share_a_clip_but_not_a_crop(segments_of):
    batch = batch_of(segments_of([ramp(1900)] * 4, 1000, repeats=3), 12)
    clips = weights(batch, 4).argmax(1).reshape(4, 3)
    assert (clips == clips[:, :1]).all() and sorted(clips[:, 0].tolist()) == [0, 1, 2, 3]
    assert len(batch.audio.unique(dim=0)) == 12


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("workers", [0, 2])
def test_prefetching_on_cuda_delivers_the_cpus_batches(segments_of, workers):
    segments = segments_of([ramp(30_000)] * 2, 8000, augmentation=EVERY_CHANGE)
    plan = [range(first, first + 16) for first in range(0, 800, 16)]
    device, busy = torch.device("cuda", torch.cuda.device_count() - 1), []
    for batch in load_batches(segments, plan, device, workers):
        torch.ones(2048, 2048, device=device).matrix_power(4)  # Keeps the main stream behind.
        busy.append(batch.audio)
    expected = [batch.audio for batch in load_batches(segments, plan, CPU)]
    torch.testing.assert_close(torch.cat(busy).cpu(), torch.cat(expected))


def test_speed_moves_the_pitch_over_its_range_and_keeps_the_edges_clean(segments_of):
    tone = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(400_000) / 8000)
    audio = batch_of(segments_of([tone], 4000, augmentation=Augmentation(speed=0.1)), 100).audio
    hertz = 2 * torch.fft.rfft(audio[:, 0]).abs().argmax(1)
    assert (hertz.min(), hertz.max()) == pytest.approx((900, 1100), abs=12)
    for edge in audio[:, 0, :40], audio[:, 0, -40:]:
        assert edge.abs().amax(1).median() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("decay", [0.4, 1, 2.5])
def test_a_decay_is_stretched_by_its_share_at_the_same_peak(decay):
    time = np.arange(8000)
    audio, wanted = (np.exp(-time / (400 * x)) * (-1.0) ** time[None] for x in (1, decay))
    np.testing.assert_allclose(reshaped(audio, decay, 0)[:, :1600], wanted[:, :1600], atol=0.01)
    assert not reshaped(0 * audio, decay, 1).any()


@pytest.mark.parametrize("tilt_db", [-3, 1.5])
def test_a_tilt_is_in_decibels_an_octave(tilt_db):
    time = np.arange(8000) / 8000
    audio = np.sin(2 * np.pi * 400 * time) + np.sin(2 * np.pi * 1600 * time)
    spectrum = np.abs(np.fft.rfft(reshaped(audio[None], 1, tilt_db)[0]))
    assert 20 * np.log10(spectrum[1600] / spectrum[400]) == pytest.approx(2 * tilt_db, abs=0.05)


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000])
def test_a_shuffle_is_a_permutation_with_no_favourite_start(size):
    keys = np.random.default_rng(0).integers(2**63, size=(900, 8)).tolist()
    assert sorted(shuffled(place, size, keys[0]) for place in range(size)) == list(range(size))
    starts = np.array([shuffled(0, size, key) for key in keys])
    assert (starts < (size + 1) // 2).mean() == pytest.approx((size + 1) // 2 / size, abs=0.06)


def test_crops_avoid_long_silences_and_keep_pauses(segments_of):
    random = np.random.default_rng(0)
    recording = 1e-4 * random.standard_normal(8000 * 100)  # A quiet room, not digital silence.
    for second in 10, 11.5, 70:
        recording[round(8000 * second) :][:8000] = 0.1 * random.standard_normal(8000)
    segments = segments_of([recording], 4000)
    assert (segments.corpus.active_spans[:, 1:] / 8000).tolist() == [[9.9, 12.6], [69.9, 71.1]]
    assert (batch_of(segments, 200).audio.std(-1) > 1e-3).float().mean() > 0.98


def test_levels_do_not_depend_on_how_the_audio_is_cut_into_blocks():
    random = np.random.default_rng(0)
    for _ in range(20):
        loudness = np.repeat(10.0 ** -random.integers(0, 6, 8), 1500)
        audio = (loudness * random.standard_normal((2, 12_000))).astype(np.float32)
        whole, parts = Levels(1000), Levels(1000)
        whole.add(audio)
        for block in np.split(audio, np.unique(random.integers(1, 12_000, 9)), axis=1):
            parts.add(block)
        level = np.abs(audio).max(0) / np.abs(audio).max()
        span = max(0, np.argmax(level >= 0.01) - 1), 12_000 - np.argmax(level[::-1] >= 0.003)
        assert parts.span() == whole.span() == span
        assert parts.active_spans() == whole.active_spans()
        assert parts.rms() == pytest.approx(np.sqrt(np.mean(audio**2)), rel=1e-4)
