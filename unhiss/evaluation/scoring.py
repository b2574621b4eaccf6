"""The figures for generated sounds, beside those for real ones and for noise."""

import functools
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from unhiss.evaluation import distances
from unhiss.evaluation.classifier import classify
from unhiss.evaluation.clips import Clips, halves
from unhiss.evaluation.copies import likeness
from unhiss.evaluation.distances import FEWEST_FOR_AN_ERROR, Estimate, mean_of
from unhiss.evaluation.embedding import Embedding, SpectralStatistics
from unhiss.evaluation.real_audio import RealAudio
from unhiss.evaluation.verdict import COPIED_SHARE, Verdict, flaw, of_samples
from unhiss.inference.pipeline import Sample
from unhiss.reporting.report import Report

FEWEST_TO_TRUST = 30


class TooFew(Exception):
    """The message says what a figure needs."""


class RealSets:
    """Real audio, with two parts that share no clip, so that one can be scored by the other."""

    def __init__(
        self, reference: RealAudio, training: RealAudio | None, embedding: Embedding, most: int
    ) -> None:
        self.name, self.embedding = reference.name, embedding
        self.source = training or reference  # Where samples may have been copied from.
        self.reference = self.embed(reference.clips(most))  # What samples are compared with.
        self.is_split = training is None  # The parts are halves of the reference.
        if training is None:
            self.unseen, self.seen = map(self.reference.pick, halves(self.reference.groups))
        else:
            self.unseen = self.reference
            self.seen = Clips.of(training.clips(most), training.rate, embedding)

    def embed(self, sounds: Iterable[Sample]) -> Clips:
        """With the templates by which to look for them in the source."""
        return Clips.of(sounds, self.source.rate, self.embedding, self.source.copy_test)


def score(
    samples: Clips,
    title: str,
    real_sets: RealSets,
    more: Clips | None = None,
    say: Callable[[Verdict | None], str] = of_samples,
) -> Report:
    """`title` heads the samples' column. `more` are samples of labels that the reference lacks.

    `say` puts their flaw, if they have one, into words.
    """
    everything = samples + more if more else samples
    reference, unseen, seen = real_sets.reference, real_sets.unseen, real_sets.seen
    source, embedding = real_sets.source, real_sets.embedding
    noise = real_sets.embed(source.noise(samples.labels))
    # Real clips stand in for the samples in like number and with the unseen ones' labels.
    real = seen.like((unseen.labels * len(samples))[: len(samples)])
    real = real if len(real) >= min(len(seen), FEWEST_FOR_AN_ERROR) else seen
    report = Report(
        f"{len(samples)} samples against {len(reference)} {real_sets.name} clips of "
        f"{source.segments.length / source.rate:.2f} s at {source.rate} Hz. "
        f"Embedding: {embedding.name}.",
        embedding.name,
    )

    def add(figure: str, measure: Callable[[Clips, Clips], Estimate], *sets: Clips) -> None:
        made, own = sets or (samples, real)
        pairs = {title: (reference, made), "real": (unseen, own), "noise": (reference, noise)}
        for column, pair in pairs.items():
            try:
                report.add(figure, column, measure(*pair))
            except TooFew as need:
                report.add(figure, column, None)
                report.note(f"Too few clips: {need}")

    add("kad", functools.partial(kad, bandwidth=distances.median_bandwidth(reference.embeddings)))
    add("frechet", _frechet)
    add("variety", lambda _, clips: _variety(seen, clips), everything, unseen)
    if any(everything.labels):
        add("agreement", lambda _, clips: _agreement(seen, clips), everything, unseen)
    likenesses = _likenesses(everything, noise, real_sets)
    for column, found in zip((title, "real", "noise"), likenesses, strict=True):
        report.add("copies", column, mean_of(found >= source.copy_test.least))
    if isinstance(embedding, SpectralStatistics):
        shares = report.figures["copies"]
        copied, repeated = ((shares[column] or {}).get("value", 0) for column in (title, "real"))
        alike = reference if real_sets.is_split else seen
        found_flaw = flaw(everything.embeddings, alike.embeddings, noise.embeddings, copied)
        report.verdict = say(found_flaw)
        if found_flaw is Verdict.COPYING and repeated >= COPIED_SHARE:
            report.verdict += f" But the real audio repeats itself too, in {repeated:.0%} of clips."

    if more:
        report.note(
            f"The reference lacks {len(set(more.labels))} of the model's labels. {len(more)} more "
            "samples, of those, count in all but the two distances."
        )
    if min(len(samples), len(reference)) < FEWEST_TO_TRUST:
        report.note(f"With fewer than {FEWEST_TO_TRUST} clips in a set, every figure is rough.")
    parts = "half of the reference" if real_sets.is_split else "training audio"
    others = "the other half" if real_sets.is_split else "the reference"
    report.note(
        f"Real compares {parts} and {others}. Copies are of {source.name} audio. "
        "± is one standard error."
    )
    if report.figures.get("agreement", {}).get(title):
        report.note(f"Agreement is model-labelled, by a linear classifier fitted to {parts}.")
    return report


def kad(reference: Clips, samples: Clips, bandwidth: float) -> Estimate:
    if min(len(reference), len(samples)) < FEWEST_FOR_AN_ERROR:
        raise TooFew(f"KAD needs {FEWEST_FOR_AN_ERROR} in each set.")
    return distances.kernel_distance(reference.embeddings, samples.embeddings, bandwidth)


def kad_by_label(reference: Clips, samples: Clips) -> Estimate:
    """The mean KAD within labels, which also counts a wrong label, or else that of all clips."""
    bandwidth = distances.median_bandwidth(reference.embeddings)
    pairs = _groups(reference, samples, FEWEST_FOR_AN_ERROR)
    return distances.average([kad(*pair, bandwidth) for pair in pairs])


def _groups(reference: Clips, samples: Clips, fewest: int) -> list[tuple[Clips, Clips]]:
    """A pair of sets for each label that both have enough of, if those are most of the samples."""
    theirs, ours = reference.places(), samples.places()
    common = [label for label in ours if min(len(ours[label]), len(theirs[label])) >= fewest]
    if 2 * sum(len(ours[label]) for label in common) <= len(samples):
        return [(reference, samples)]
    return [(reference.pick(theirs[label]), samples.pick(ours[label])) for label in common]


def _frechet(reference: Clips, samples: Clips) -> Estimate:
    dimensions = reference.embeddings.shape[1]
    if min(len(reference), len(samples)) <= dimensions:
        raise TooFew(f"the Fréchet distance needs {dimensions + 1} in each set.")
    return Estimate(distances.frechet_distance(reference.embeddings, samples.embeddings))


def _variety(reference: Clips, samples: Clips) -> Estimate:
    if min(len(reference), len(samples)) >= 2:
        sides = zip(*_groups(reference, samples, 2), strict=True)
        theirs, ours = (distances.spread([clips.embeddings for clips in side]) for side in sides)
        if theirs > 0:
            return Estimate(ours / theirs)
    raise TooFew("variety needs 2 different ones in each set.")


def _agreement(teacher: Clips, clips: Clips) -> Estimate:
    teacher = teacher.pick([place for place, label in enumerate(teacher.labels) if label])
    labels = list(filter(None, teacher.labels))
    known = set(labels)
    clips = clips.pick([place for place, label in enumerate(clips.labels) if label in known])
    if len(known) < 2 or not len(clips):
        raise TooFew("agreement needs real ones of two labels or more, and samples of those.")
    heard = classify(teacher.embeddings, labels, clips.embeddings)
    return mean_of(torch.tensor([a == b for a, b in zip(heard, clips.labels, strict=True)]))


def _likenesses(samples: Clips, noise: Clips, real_sets: RealSets) -> list[Tensor]:
    """Those of the samples, the unseen clips and the noise, in one pass over the source."""
    unseen, seen = real_sets.unseen.templates, real_sets.seen.templates
    sets = [samples.templates, [] if real_sets.is_split else unseen, noise.templates[:16]]
    everything = [one for templates in sets for one in templates]
    found = list(real_sets.source.likeness(everything).split(list(map(len, sets))))
    if real_sets.is_split and seen:
        found[1] = likeness(unseen, lambda: (one.float() / one.max().clamp(1e-4) for one in seen))
    return found
