"""A sheet of spectrograms, for judging sounds at a glance."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, pairwise

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from unhiss.audio.stft import Stft, power_of, usual_window

SECONDS_DRAWN = 20  # Of a longer sound.
_WIDTH, _HEIGHT, _CAPTION, _GAP = 200, 140, 20, 6
_RANGE_DB, _LONG_SECONDS = 70, 4
_PALETTE = np.array([[8, 6, 20], [70, 20, 110], [190, 55, 100], [250, 140, 60], [252, 250, 190]])


def spectrogram_sheet(
    sounds: Sequence[tuple[str, Tensor]], rate: int, columns: int = 8
) -> Image.Image:
    """Draw (caption, audio [channels, samples]) pairs, each to its own peak."""
    columns = min(columns, len(sounds))
    cell_width, cell_height = _WIDTH + _GAP, _HEIGHT + _CAPTION + _GAP
    size = columns * cell_width + _GAP, math.ceil(len(sounds) / columns) * cell_height + _CAPTION
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for place, (caption, audio) in enumerate(sounds):
        left, top = _GAP + place % columns * cell_width, place // columns * cell_height
        text = caption.encode(errors="replace").decode().replace("\n", " ")
        draw.text((left, top + 3), _fitted(text, font.getlength), "black", font)
        sheet.paste(spectrogram(audio, rate), (left, top + _CAPTION))
    axes = f"{sounds[0][1].shape[-1] / rate:.2f} s, 0 to {rate / 2000:g} kHz (warped)"
    draw.text((_GAP, size[1] - _CAPTION), axes, "gray", font)
    return sheet


def _fitted(text: str, width_of: Callable[[str], float]) -> str:
    """The middle gives way, since a number stands first and a note or tempo last."""
    shorter = (f"{text[:n]}...{text[-n:]}" for n in range(min(len(text) // 2, 24), 0, -1))
    return next(x for x in chain([text], shorter) if width_of(x) <= _WIDTH)


def spectrogram(audio: Tensor, rate: int, size: tuple[int, int] = (_WIDTH, _HEIGHT)) -> Image.Image:
    """A picture of audio [channels, samples], with its width and height in `size`."""
    width, height = size
    # A long sound has no room to show its attacks, and a longer window shows its notes.
    window = usual_window(rate) * (4 if audio.shape[-1] >= _LONG_SECONDS * rate else 1)
    stft = Stft(2 * window, max(1, audio.shape[-1] // width), window)
    power = power_of(stft(audio)).mean(0)
    # Rows are even in log(1 + f / 400 Hz), and each averages the bins that it covers.
    edges = np.expm1(np.linspace(0, math.log1p(rate / 800), height + 1)) * 800 / rate * window
    rows = [power[int(low) : max(int(high), int(low) + 1)].mean(0) for low, high in pairwise(edges)]
    decibels = 10 * torch.stack(rows[::-1]).clamp(min=1e-20).log10().numpy()
    level = 1 + (decibels - decibels.max()) / _RANGE_DB
    stops = np.linspace(0, 1, len(_PALETTE))
    pixels = np.stack([np.interp(level, stops, colour) for colour in _PALETTE.T], axis=-1)
    return Image.fromarray(pixels.astype(np.uint8)).resize(size)
