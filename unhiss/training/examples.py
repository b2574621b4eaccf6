"""What training and validation load, and which examples each rank takes."""

import itertools
from collections.abc import Iterator, Sequence

import torch

from unhiss.assembly.recordings import Splits
from unhiss.audio.format import AudioFormat
from unhiss.conditioning.conditioning import Conditioning
from unhiss.data.cache import digest
from unhiss.data.frame_crops import Analysis, FrameCrops, Frames
from unhiss.data.loader import Source, in_batches
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.representations import Representation
from unhiss.training.distributed import World


def training_plan(first: int, batch_size: int, world: World) -> Iterator[Sequence[int]]:
    """This rank's share of the endless sequence of examples, a pass at a time."""
    for start in itertools.count(first + world.rank * batch_size, world.size * batch_size):
        yield range(start, start + batch_size)


def validation_plan(epoch_size: int, most: int, batch_size: int, world: World) -> list[range]:
    """This rank's batches. Shares may differ in size: none is padded, so nothing counts twice.

    A small set is passed over whole, so that its clips weigh alike; a large one gives a fixed part.
    """
    mine = range(world.rank, most // epoch_size * epoch_size or most, world.size)
    return in_batches(mine, batch_size)


def example_sources(
    data: Splits, representation: Representation, conditioning: Conditioning, world: World
) -> tuple[Source, Source | None]:
    """What training and validation load: the audio itself, or its frames."""
    config, train = data.config, data.config.train
    in_a_step = train.batch_size_per_gpu * train.accumulate * world.size
    if damage := conditioning.damage:
        held_out = data.validation
        return damage.examples(data.training, True), held_out and damage.examples(held_out, False)
    if exact := conditioning.exact:
        trained = exact.usable(data.training)
        unseen = sorted({*exact.usable(data.validation)} - {*trained})
        return (
            exact.examples(data.training, representation, trained, in_a_step),
            exact.examples(data.training, representation, unseen, None) if unseen else None,
        )
    if not isinstance(representation, Bands):
        return data.training, data.validation
    bands, audio = representation, AudioFormat.of(config.settings())
    analysis = Analysis(
        digest(bands.VERSION, audio._replace(segment_length=0), bands.exponent),
        bands.shape(0)[0],
        audio.hop_length,
        -(-2 * audio.filter_length // audio.hop_length),
        lambda sound: (
            bands.analyse(torch.from_numpy(sound)[None].to(world.device))[0].cpu().numpy()
        ),
    )
    frames = Frames(data.training, analysis, config.augment.transpose or 0)
    return (
        FrameCrops(
            frames,
            data.training,
            audio.segment_length,
            train.example_seconds,
            in_a_step,
            transposes=True,
        ),
        None
        if data.validation is None
        else FrameCrops(frames, data.validation, data.validation.length),
    )
