"""Finding sounds that repeat a span of other audio, at any place, gain and phase."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft, power_of, usual_window

COPY_LIKENESS = 0.98
MOST_SECONDS = 3  # Of a sound that are looked for.
_HIGHEST_RATE = 16_000
_FEWEST_FRAMES = 16  # Anything shorter is a click, which is found everywhere.
_SOUNDS_AT_ONCE = 512
_BLOCKS_AT_ONCE = 16
_COURSE_BANDS = 48


def outline(audio: Tensor, rate: int) -> Tensor:
    """Mono [samples] -> [bins, frames] to search in: all of it twice, half a hop apart."""
    roots = _root_magnitudes(audio, rate, frames_in_a_window=8)
    return torch.cat([F.pad(roots[:, ::2], (0, _FEWEST_FRAMES)), roots[:, 1::2]], dim=1)


def template(audio: Tensor, rate: int) -> Tensor:
    """What to search for: the frames of a sound without the silence around it, at unit norm."""
    start = max(0, _onset(audio) - rate // 20)
    roots = _root_magnitudes(audio[start : start + MOST_SECONDS * rate], rate, frames_in_a_window=4)
    energy = roots.square().sum(0)
    first, last = (energy >= 0.02 * energy.max()).nonzero()[[0, -1], 0].tolist()
    roots = F.pad(roots, (0, _FEWEST_FRAMES))[:, first : max(last + 1, first + _FEWEST_FRAMES)]
    return (roots / roots.norm().clamp(min=1e-20)).half()


def course(audio: Tensor, rate: int) -> Tensor:
    """Mono [samples] -> [bands, frames]: each band's level, less its mean over a second.

    This is what happens in a passage, without its timbre, which new music shares with the old.
    """
    window = 2 * usual_window(rate)
    stft = Stft(window, window // 3, window)
    highest = min(rate, _HIGHEST_RATE) / 2
    filters = LogMel(stft, rate, _COURSE_BANDS, 0, highest, "tacotron2").filters
    levels = (filters @ power_of(stft(audio))) ** 0.15
    reach = rate // stft.hop_length // 2
    changes = levels - F.avg_pool1d(levels, 2 * reach + 1, 1, reach, count_include_pad=False)
    return changes / levels.max().clamp(min=1e-20)


def _course_template(audio: Tensor, rate: int) -> Tensor:
    changes = course(audio[: MOST_SECONDS * rate], rate)[:, 2:-2]  # A cut is no part of it.
    return (changes / changes.norm().clamp(min=1e-20)).half()


class CopyTest(NamedTuple):
    outline: Callable[[Tensor, int], Tensor]
    template: Callable[[Tensor, int], Tensor]
    least: float  # The likeness of a copy.


OF_HITS = CopyTest(outline, template, COPY_LIKENESS)
OF_PASSAGES = CopyTest(course, _course_template, 0.7)


def likeness(templates: Sequence[Tensor], searched: Callable[[], Iterable[Tensor]]) -> Tensor:
    """Each template's greatest cosine with any span of the outlines that `searched` gives."""
    starts = range(0, len(templates), _SOUNDS_AT_ONCE)
    return torch.cat([_search(templates[at : at + _SOUNDS_AT_ONCE], searched()) for at in starts])


def _onset(audio: Tensor) -> int:
    return int((audio.abs() >= 0.1 * audio.abs().max()).byte().argmax())


def _root_magnitudes(audio: Tensor, rate: int, frames_in_a_window: int) -> Tensor:
    if rate > _HIGHEST_RATE:
        audio = torch.from_numpy(soxr.resample(audio.numpy(), rate, _HIGHEST_RATE))
    window = usual_window(min(rate, _HIGHEST_RATE))
    # A frame is centred on the onset, as a sharp attack looks different from any other place.
    audio = F.pad(audio, (0, window))
    audio = F.pad(audio, (window - _onset(audio) % (window // 4), 0))
    roots = Stft(window, window // frames_in_a_window, window)(audio).abs().sqrt()
    return roots / roots.max().clamp(min=1e-20)


def _search(templates: Sequence[Tensor], outlines: Iterable[Tensor]) -> Tensor:
    lengths = torch.tensor([one.shape[1] for one in templates])
    longest = int(lengths.max())
    size = 1 << (3 * longest // 2).bit_length()
    places = size - longest  # In each block. Cross-correlation by overlap-save.
    spectra = torch.empty(size // 2 + 1, len(templates[0]), len(templates), dtype=torch.complex64)
    for number, one in enumerate(templates):
        spectra[..., number] = torch.fft.rfft(one.float(), size).conj().T
    best = torch.zeros(len(templates))
    for blocks in _blocks(outlines, size, places):
        products = torch.fft.rfft(blocks).permute(2, 0, 1).contiguous() @ spectra
        dots = torch.fft.irfft(products, size, dim=0)[:places]  # [places, blocks, templates]
        energy = F.pad(blocks.square().sum(1).double().cumsum(1), (1, 0)).T
        ends = energy[torch.arange(places)[:, None] + lengths].mT
        # Below this floor, rounding in the transform would pass for a match.
        norms = (ends - energy[:places, :, None]).clamp(min=1e-4).sqrt()
        best = best.maximum((dots / norms).amax((0, 1)).float())
    return best


def _blocks(outlines: Iterable[Tensor], size: int, stride: int) -> Iterator[Tensor]:
    """Overlapping [blocks, bins, size] of all the outlines, end to end with silence between."""
    pending: list[Tensor] = []
    count = 0
    for one in outlines:
        pending.append(F.pad(one, (_FEWEST_FRAMES, 0)))
        count += pending[-1].shape[1]
        if count >= size + _BLOCKS_AT_ONCE * stride:
            joined = torch.cat(pending, dim=1)
            blocks = joined.unfold(1, size, stride).transpose(0, 1)
            yield from blocks.split(2 * _BLOCKS_AT_ONCE)
            pending = [joined[:, len(blocks) * stride :]]
            count = pending[0].shape[1]
    if pending:
        yield F.pad(torch.cat(pending, dim=1), (0, size)).unfold(1, size, stride).transpose(0, 1)
