"""`model=auto`: the model that suits the data, the device and the budget."""

import math

from unhiss.configs.command_line import Job
from unhiss.configs.schema import Config, TrainConfig
from unhiss.data.frame_crops import SHORTEST_SECONDS
from unhiss.data.segments import one_shots_in
from unhiss.errors import InputError
from unhiss.inference.recordings import Recordings
from unhiss.storage.finding import (
    LONG_SOUNDS_MODELS,
    long_sounds_config,
    trained_runs,
    was_chosen,
)
from unhiss.training.distributed import World

# Rough ratios to a laptop's CPU. Nothing is timed, so that every rank and every day agree.
_SPEEDS = {"cpu": 1, "mps": 4, "cuda": 30}
_STEPS_A_MINUTE = 300
# For each of the models: the least work, in minutes of that CPU, and the least minutes of audio.
_NEEDS = dict(zip(LONG_SOUNDS_MODELS, [(0, 0), (30, 0), (300, 60)], strict=True))


def choose_model(job: Job, recordings: Recordings, world: World) -> Config:
    """The config of the run that this command began, or else of the best new one. It says why."""
    for config, run in trained_runs(job, [bool(recordings.labels)], job.swept):
        if was_chosen(run):
            if not config.has_bands and _for_a_new_run(job, recordings, world)[0].has_bands:
                world.say(
                    "This run goes on with the model that it began with, which is made for short "
                    "sounds. A new run would get one that can learn music: to start it, add "
                    "train.name=NEW_NAME to this command, and to generate.py's."
                )
            return config
    config, reason = _for_a_new_run(job, recordings, world)
    world.say(f"Chose {reason}")
    return config


def _for_a_new_run(job: Job, recordings: Recordings, world: World) -> tuple[Config, str]:
    corpus = recordings.corpus(job.config.dataset)
    shortest = SHORTEST_SECONDS * corpus.rate
    is_long = ~one_shots_in(corpus, shortest)
    by_count, by_time = is_long.mean(), corpus.lengths[is_long].sum() / corpus.lengths.sum()
    short = "model=frame_small, which learns each sound whole, as"
    if by_count < 0.5 and by_time < 0.8:
        return job.config, f"{short} {1 - by_count:.0%} of the files are hits or short sounds."
    if (job.config.dataset.segment_length or shortest) < shortest:
        return job.config, f"{short} dataset.segment_length is under {SHORTEST_SECONDS} s."

    minutes = corpus.lengths.sum() / corpus.rate / 60
    work = _work(job.config.train, world)
    model = [name for name, needs in _NEEDS.items() if work >= needs[0] and minutes >= needs[1]][-1]
    try:
        config = long_sounds_config(job, model)
    except InputError as obstacle:
        return job.config, f"{short} {obstacle} Without that key, long sounds get a better model."
    return config, (
        f"model={model}: bands, as {by_time:.0%} of the audio is long sounds, and this size for "
        f"the budget on {world.device.type} and {minutes:.1f} min of audio."
    )


def _work(train: TrainConfig, world: World) -> float:
    by_time = (train.max_minutes or math.inf) * _SPEEDS[world.device.type]
    return world.size * min(by_time, (train.n_iters or math.inf) / _STEPS_A_MINUTE)
