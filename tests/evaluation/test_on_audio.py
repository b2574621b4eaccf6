"""The figures on synthesised drum hits, and on real recordings where those are present."""

import pytest
import torch
import torch.nn.functional as F

from unhiss.audio.stft import Stft
from unhiss.configs.command_line import parse_jobs
from unhiss.data.drums import drum_folder
from unhiss.diffusion.phase import retrieve_phase
from unhiss.evaluation.clips import Clips, halves
from unhiss.evaluation.copies import COPY_LIKENESS, likeness, outline, template
from unhiss.evaluation.distances import frechet_distance, median_bandwidth
from unhiss.evaluation.embedding import LogMelStatistics
from unhiss.evaluation.real_audio import folder_audio
from unhiss.evaluation.scoring import kad, kad_by_label


def compose_config(keys):
    return parse_jobs("", [f"{name}={value}" for name, value in keys.items()])[0].config


@pytest.fixture(params=["drums", "digits"])
def sounds(request):
    """Two sets of labelled sounds from one source, and their rate."""
    if request.param == "drums":
        settings = {"evaluate.reference": str(drum_folder()), "dataset.sampling_rate": 16_000}
    else:
        settings = {"evaluate.reference": str(request.getfixturevalue("shared_data") / "fsdd")}
    audio, _ = folder_audio(
        "evaluate.reference", compose_config(settings | {"experiment": "folder"})
    )
    clips = list(audio.clips(400))
    first, second = halves(range(len(clips)), [clip.label for clip in clips])
    return [clips[n] for n in first], [clips[n] for n in second], audio.rate


def embed(sounds, rate):
    return Clips.of(sounds, rate, LogMelStatistics())


def test_distances_rise_with_noise_and_with_dropped_classes(sounds):
    first, second, rate = sounds
    reference, labels = embed(first, rate), sorted({clip.label for clip in first})
    torch.manual_seed(0)
    noisier = [
        [x._replace(audio=x.audio + level * torch.randn_like(x.audio)) for x in second]
        for level in (0, 0.003, 0.01, 0.03, 0.1)
    ]
    fewer = [
        [x for x in second if x.label in labels[:count]]
        for count in (len(labels), len(labels) // 2, 1)
    ]
    for series in noisier, fewer:
        sets = [embed(one, rate) for one in series]
        kads = [kad(reference, one, median_bandwidth(reference.embeddings)) for one in sets]
        frechets = [frechet_distance(reference.embeddings, one.embeddings) for one in sets]
        assert kads == sorted(kads, key=lambda x: x.value) and frechets == sorted(frechets)
        assert abs(kads[0].value) < 1 and kads[-1].value > 5 * kads[-1].error


def test_wrong_labels_count_within_labels(sounds):
    reference, samples = (embed(part, sounds[2]) for part in sounds[:2])
    right = kad_by_label(reference, samples)
    samples.labels.reverse()
    wrong = kad_by_label(reference, samples)
    assert abs(right.value) < 3 * right.error and wrong.value > 5 * wrong.error


def test_the_embedding_ignores_gain_and_a_small_shift(sounds):
    audio, rate = torch.stack([F.pad(x.audio[0], (500, 500)) for x in sounds[0]]), sounds[2]
    plain, moved = (LogMelStatistics()(x, rate) for x in (audio, -0.01 * audio.roll(137, 1)))
    assert plain.shape[1] == 64
    assert (plain - moved).norm(dim=1).median() < 0.1 * median_bandwidth(plain)


def test_planted_copies_are_caught_when_shifted_rescaled_and_rephased(sounds):
    training, fresh, rate = ([x.audio[0] for x in sounds[0]], sounds[1], sounds[2])
    stft = Stft(512, 64, 512)
    planted = [(-0.3) ** (n % 3) * F.pad(clip, (37 * n, 0)) for n, clip in enumerate(training[::4])]
    rephased = [retrieve_phase(stft, stft(x).abs(), len(x)) for x in training[:10]]

    def share(clips):
        templates = [template(clip, rate) for clip in clips]
        found = likeness(templates, lambda: (outline(clip, rate) for clip in training))
        return float((found >= COPY_LIKENESS).float().mean())

    assert share(planted) == 1 and share(rephased) >= 0.7
    hiss = torch.randn(4 * rate)
    training.append(hiss)
    assert share([hiss[start:][: rate // 2] for start in range(1000, 1200, 11)]) == 1
    assert share([torch.randn(rate), torch.zeros(rate)]) == 0
    if rate == 8000:  # Synthesised hits may truly repeat one another, but takes of a digit do not.
        assert share([x.audio[0] for x in fresh]) == 0


def test_clips_of_a_long_recording_never_overlap_and_halves_keep_passages_whole(
    tmp_path, write_audio
):
    write_audio(tmp_path / "ramp.wav", torch.linspace(0.1, 0.9, 40_000).numpy(), subtype="FLOAT")
    settings = {"evaluate.reference": str(tmp_path), "dataset.segment_length": 1000}
    clips = list(folder_audio("evaluate.reference", compose_config(settings))[0].clips(99))
    assert len(torch.cat([clip.audio[0] for clip in clips]).unique()) == 40_000
    first, second = ({clips[n].number for n in half} for half in halves([x.number for x in clips]))
    assert (len(first), len(second), len(first & second)) == (3, 2, 0)


def test_the_search_equals_a_plain_one_at_every_place():
    torch.manual_seed(0)
    outlines = [torch.rand(5, frames) ** 4 for frames in (3000, 7, 900)]
    templates = [torch.rand(5, 16), outlines[0][:, 2950:], outlines[2][:, :33]]
    templates = [one / one.norm() for one in templates]
    joined = torch.cat([F.pad(one, (16, 0)) for one in outlines], dim=1)
    windows = (F.pad(joined, (0, 60)).unfold(1, one.shape[1], 1) for one in templates)
    expected = [
        ((w * one[:, None]).sum((0, 2)) / w.norm(dim=(0, 2)).clamp(min=0.01)).max()
        for one, w in zip(templates, windows, strict=True)
    ]
    torch.testing.assert_close(likeness(templates, lambda: outlines), torch.stack(expected))


def test_a_copy_must_be_nearer_than_the_takes_of_its_label_are_to_each_other():
    keys = {"evaluate.reference": str(drum_folder()), "experiment": "folder"}
    drums, _ = folder_audio("evaluate.reference", compose_config(keys))
    assert drums.least_for_a_copy("cowbell") > 0.995
    assert drums.least_for_a_copy("snare") == COPY_LIKENESS
