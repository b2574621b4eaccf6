"""Scoring a restorer: held-out audio, damaged and then restored."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.encoding import Encoding
from unhiss.conditioning.request import Request
from unhiss.editing.recording import Recording
from unhiss.editing.sources import Source
from unhiss.evaluation.fidelity import MOST_SECONDS, Score, add_scores, available_scores, si_sdr
from unhiss.evaluation.real_audio import RealAudio
from unhiss.inference.keeping import numbered
from unhiss.inference.outputs import Written, write_audio, write_sheet
from unhiss.inference.pipeline import Pipeline, Sample
from unhiss.inference.takes_page import TakesPage
from unhiss.log import progress
from unhiss.reporting.report import Report

_MOST_WRITTEN = 8


class Trial(NamedTuple):
    before: Tensor  # Each is [samples].
    after: Tensor
    clean: Tensor


def trials(pipeline: Pipeline, request: Request, audio: RealAudio, most: int) -> list[Trial]:
    """The same clips, with the same damage, each time."""
    assert pipeline.conditioning.damage
    examples = pipeline.conditioning.damage.examples(audio.segments, is_training=False)
    passages, found = np.random.default_rng(0).permutation(audio.passages(MOST_SECONDS)), []
    for number, (clip, start, end) in enumerate(progress(passages[:most].tolist(), delay=2)):
        clean, before = map(
            torch.from_numpy, examples.passage(clip, start, end - start, number)[:2]
        )
        recording = Recording.of(Source(before[None], audio.rate, "input"))
        found.append(Trial(before, pipeline.sound(request, recording=recording)[0], clean))
    return found


def score_restorer(found: Sequence[Trial], rate: int, name: str) -> Report:
    scores: dict[str, Score] = {"si_sdr": si_sdr} | available_scores()
    seconds = sum(len(trial.clean) for trial in found) / rate
    report = Report(f"{len(found)} {name} clips, {seconds:.0f} s at {rate} Hz, against the clean.")
    add_scores(report, "model", scores, [(x.clean, x.after) for x in found], rate)
    add_scores(report, "input", scores, [(x.clean, x.before) for x in found], rate)
    return report


def write_trials(
    found: Sequence[Trial], rate: int, folder: Path, with_page: bool = False
) -> Written:
    """As `0 before.wav`, `0 after.wav` and `0 clean.wav`, with a page to compare them on."""
    written, page, encoding = Written(folder), TakesPage(folder), Encoding("float", rate)
    for number, trial in enumerate(found[:_MOST_WRITTEN]):
        for name, sound in trial._asdict().items():
            stems = numbered(folder / f"{number} {name}")
            if write_audio([sound[None]], stems, encoding, written.tally) and written.tally.last:
                page.add(number, name, written.tally.last, encoding)
                written.shown.append(Sample(number, name, sound[None]))
    if written.shown:
        captions = [f"{sample.number}: {sample.label}" for sample in written.shown]
        written.sheet = write_sheet(written.shown, captions, folder, rate)
    written.page = page.write() if with_page else None
    return written
