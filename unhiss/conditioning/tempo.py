"""A loop's tempo, and its bars."""

import dataclasses
import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch
from torch import Tensor

from unhiss.audio.mono import mono
from unhiss.audio.tempo import Loop, find_loop, find_loops, share_on_grid
from unhiss.audio.tempo_tags import named_tempi
from unhiss.conditioning.base import Files, Generate
from unhiss.conditioning.exact import Exact
from unhiss.conditioning.request import Place, Request
from unhiss.configs.schema import MOST_BARS
from unhiss.data.cache import digest
from unhiss.data.examples import analysed
from unhiss.data.frame_crops import speed_of
from unhiss.data.loader import Batch
from unhiss.data.loop_examples import LoopExamples
from unhiss.data.packed import PackedRows
from unhiss.data.segments import PEAK, Segments
from unhiss.diffusion.beats import STEPS_IN_A_BAR, Beats
from unhiss.editing.sources import Source
from unhiss.editing.timeline import excerpt
from unhiss.errors import InputError
from unhiss.log import log
from unhiss.registry import register

USUAL_BARS, _HEARD_SECONDS, _MOST_SCORED = 2, 600, 24
_REACH = 1.6  # The ratio to the data's tempi beyond which hits would be audibly stretched.


@register("conditioner", "tempo")
class Tempo(Exact):
    """Its state has the data's slowest, usual and fastest BPM, in `tempi`."""

    width, _keys, _what = 1, ("bpm", "bars"), "steady tempo and a whole bar"

    def read(self, files: Files) -> None:
        rate = files.training.corpus.rate

        def find(sound: Any, report: Any) -> list[Loop | None]:
            loops = find_loops(files.paths, sound, rate, report)
            return [loop if loop and loop.beats >= 4 else None for loop in loops]

        self._loops = [x and Loop(*x) for x in self._find(files, find, _HEARD_SECONDS)]
        self._tempi = torch.tensor([[x.bpm if x else 0.0] for x in self._loops])
        tempi = [self._loops[clip].bpm for clip in self.usable(files.training)]
        low, _, high = self.state["tempi"] = [min(tempi), statistics.median_low(tempi), max(tempi)]
        log.info(f"Tempi: {low:g} to {high:g} BPM")

    def examples(
        self, audio: Segments, space: Beats, clips: list[int], in_a_step: int | None
    ) -> LoopExamples:
        corpus, most = audio.corpus, self.settings["augment.transpose"] or 0

        def transposed(shift: int) -> PackedRows:
            def analyse(clip: int) -> np.ndarray:
                loop, speed = self._loops[clip], speed_of(shift)
                length = min(int(corpus.lengths[clip]), _HEARD_SECONDS * corpus.rate)
                sound = (corpus.read(clip, 0, length) * audio.gains[clip]).astype(np.float32)
                sound = soxr.resample(sound.T, speed, 1).T if shift else sound
                turn = _one_turn(torch.from_numpy(sound), loop, corpus.rate / speed, 1 / speed)
                return space.analyse(turn, loop.beats // 4).numpy()

            form = self.audio._replace(segment_length=0), space.bands.exponent
            kind = f"beats{digest(space.VERSION, form, shift)}"
            return analysed(audio, kind, len(space.mean), self._loops, analyse)

        frames = {shift: transposed(shift) for shift in range(-most, most + 1)}
        bar, heights = STEPS_IN_A_BAR * space.frames_in_a_step, space.bands.heights().numpy()
        return LoopExamples(audio, clips, in_a_step, frames, bar, heights * corpus.rate / 2)

    def of_batch(self, batch: Batch) -> Tensor:
        assert batch.semitones is not None
        return torch.log2(batch.of_files(self._tempi) / 120) + batch.semitones[:, None] / 12

    def of_request(self, request: Request, place: Place) -> list[float]:
        low, _, high = self.state["tempi"]
        return [math.log2(min(max(request["bpm"], low), high) / 120)]

    def settle(self, request: Request, count: int) -> Request:
        self._refuse(
            request,
            {
                "seconds": "Set a loop's length by generate.bpm and generate.bars.",
                "inpaint": "It makes whole loops. Vary one with generate.strength.",
            },
        )
        bpm, bars = self.state["tempi"][1], USUAL_BARS
        if request.source:
            loop = request.heard or self._listen_to(request, request.source)
            request, bpm, bars = dataclasses.replace(request, heard=loop), loop.bpm, loop.beats // 4
        bpm, (low, high) = request.bpm or bpm, self._limits()
        if not low <= bpm <= high:
            raise InputError(
                f"This model cannot play at {bpm:g} BPM. It takes {self._offer()}. Ask for half "
                "or double the tempo, or train on loops nearer to it."
            )
        return dataclasses.replace(request, bpm=bpm, bars=request.bars or bars, n_samples=count)

    def length(self, request: Request, rate: int) -> int:
        return round(request["bars"] * 240 / request["bpm"] * rate)

    def frames(self, request: Request, space: Beats) -> int:
        return int(request["bars"]) * STEPS_IN_A_BAR * space.frames_in_a_step

    def analyse(self, request: Request, space: Beats) -> Tensor:
        assert request.source
        loop, scale = request.heard, space.rate / request.source.rate
        turn = _one_turn(self._conformed(request.source), loop, space.rate, scale)
        gain = PEAK / turn.abs().max() if self.settings["dataset.normalize"] else 1
        frames = space.analyse(gain * turn, loop.beats // 4)
        return frames[:, torch.arange(self.frames(request, space)) % frames.shape[1]]

    def render(self, request: Request, number: int, space: Beats, x: Tensor) -> Tensor:
        return space.render(x, self.length(request, space.rate))

    def _tags(self, request: Request, number: int) -> dict[str, Any]:
        return {"name": f"{request.bpm:g}bpm_{number}", "tempo": (request.bpm, 4 * request["bars"])}

    def _title(self, request: Request, number: int) -> str:
        return f"{request.bpm:g} BPM"

    def _offer(self) -> str:
        low, high = self._limits()
        return f"generate.bpm from {low} to {high}, and generate.bars"

    def _met(self, request: Request, count: int, generate: Generate) -> dict[str, list[Any]]:
        shares, rate = [], self.audio.sampling_rate
        for seed, bpm in enumerate([request.bpm] if request.bpm else self.state["tempi"]):
            takes = max(1, min(count, _MOST_SCORED) // 3)
            asked = dataclasses.replace(request, bpm=bpm, n_samples=takes, seed=request.seed + seed)
            shares += [share_on_grid(mono(x).numpy(), rate, bpm) for x in generate(asked)]
        return {"on_grid": shares}

    def _limits(self) -> tuple[int, int]:
        low, _, high = self.state["tempi"]
        return max(30, math.floor(low / _REACH)), min(300, math.ceil(high * _REACH))

    def _listen_to(self, request: Request, source: Source) -> Loop:
        """`generate.bpm` is the input's own tempo if that is unknown, or in doubt by an octave."""
        heard = Path(source.name), mono(source.audio).numpy(), source.rate
        loop, bpm = find_loop(*heard), request.bpm
        is_octave = loop and bpm and abs(abs(math.log2(bpm / loop.bpm)) - 1) < 0.02
        if bpm and (not loop or (is_octave and not named_tempi(heard[0]))):
            loop = find_loop(*heard, bpm)
        if loop is None or loop.beats < 4:
            remedy = "Pass a longer one" if bpm else "If it is a loop, set generate.bpm to its own"
            raise InputError(f"{source.name} has no {self._what}. {remedy}.")
        if loop.beats // 4 > MOST_BARS:
            raise InputError(f"{source.name} has over {MOST_BARS} bars. Cut it into shorter loops.")
        bars, rest = divmod(loop.beats, 4)
        left_out = f". The unfinished bar is left out ({rest} of 4 beats)." * bool(rest)
        log.info(f"{source.name}: {bars} bar{'s' * (bars > 1)} at {loop.bpm:g} BPM{left_out}")
        return loop


def _one_turn(audio: Tensor, loop: Loop, rate: float, scale: float) -> Tensor:
    """The whole bars of [channels, samples], with the tail that follows rung over their start.

    `scale` is how many of these samples stand for one of those that `loop` counts.
    """
    start, beat = round(loop.start * scale), 60 / loop.bpm * rate
    turn = excerpt(audio, start, round(loop.beats // 4 * 4 * beat))
    tail = audio[:, start + turn.shape[1] :]
    return turn + excerpt(tail, 0, turn.shape[1]) if tail.shape[1] < beat else turn
