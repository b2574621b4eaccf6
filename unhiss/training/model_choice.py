"""`model=auto`: the model that suits the data, the device and the budget."""

import math

from unhiss.assembly.recordings import Recordings
from unhiss.configs.job import Job
from unhiss.configs.schema import KEYS, Config, TrainConfig
from unhiss.data.frame_crops import SHORTEST_SECONDS
from unhiss.data.segments import one_shots_in
from unhiss.errors import InputError
from unhiss.log import log
from unhiss.storage.finding import (
    LONG_SOUNDS_MODELS,
    long_sounds_config,
    trained_runs,
)
from unhiss.training.distributed import World

# Rough ratios to a laptop's CPU. Nothing is timed, so that every rank and every day agree.
_SPEEDS = {"cpu": 1, "mps": 4, "cuda": 30}
_STEPS_A_MINUTE = 300
# For each of the models: the least work, in minutes of that CPU, and the least minutes of audio.
_NEEDS = dict(zip(LONG_SOUNDS_MODELS, [(0, 0), (30, 0), (300, 60)], strict=True))
# A multirun over these would set a model of bands against one without.
_DIVIDING_KEYS = {
    *(name for name in KEYS if name.startswith("augment.") and name != "augment.transpose"),
    *"diffusion diffusion.process model.representation dataset.crop dataset.segment_length".split(),
}


def choose_model(job: Job, recordings: Recordings, world: World) -> Config:
    """The config of the run that this command began, or else of the best new one. It says why."""
    has_labels = bool(recordings.labels)
    # A run whose labels have come or gone is still this command's, and must not be passed over.
    kinds = [has_labels, not has_labels] if job.config.dataset.labels == "auto" else [has_labels]
    for config, _, was_chosen in trained_runs(job, kinds, job.swept):
        if was_chosen:
            if not config.has_bands and _for_a_new_run(job, recordings, world)[0].has_bands:
                log.info(
                    "This run keeps the model that it began with, which is made for short sounds. "
                    "For one that can learn music, start a new run: add train.name=NEW_NAME to "
                    "this command, and to generate.py's."
                )
            return config
    config, reason = _for_a_new_run(job, recordings, world)
    log.info(f"Chose {reason}")
    return config


def _for_a_new_run(job: Job, recordings: Recordings, world: World) -> tuple[Config, str]:
    corpus = recordings.corpus(job.config.dataset)
    shortest = SHORTEST_SECONDS * corpus.rate
    is_long = ~one_shots_in(corpus, shortest)
    by_count, by_time = is_long.mean(), corpus.lengths[is_long].sum() / corpus.lengths.sum()
    short = "the model for short sounds, as"
    if by_count < 0.5 and by_time < 0.8:
        return job.config, f"{short} {1 - by_count:.0%} of the files are hits or words."

    minutes = corpus.lengths.sum() / corpus.rate / 60
    is_swept = job.swept.keys() & {"train.n_iters", "train.max_minutes"}
    work = 0 if is_swept else _work(job.config.train, world)
    budget = "every budget of the multirun" if is_swept else "this budget"
    model = [name for name, needs in _NEEDS.items() if work >= needs[0] and minutes >= needs[1]][-1]
    try:
        if (job.config.dataset.segment_length or shortest) < shortest:
            raise InputError(f"dataset.segment_length is under {SHORTEST_SECONDS} s.")
        config = long_sounds_config(job, model)
        for key in job.swept.keys() & _DIVIDING_KEYS:
            raise InputError(f"the multirun is over {key}, which bands may not follow.")
    except InputError as obstacle:
        # The key chose it, so the command without it is another run.
        config = job.config.replace({"model.auto": False})
        return config, f"{short} {obstacle} Without that, long sounds get a better model."
    return config, (
        f"model={model}: bands, as {by_time:.0%} of the audio is long sounds, and the size that "
        f"suits {minutes:.1f} min of it and {budget} on {world.device.type}."
    )


def _work(train: TrainConfig, world: World) -> float:
    by_time = (train.max_minutes or math.inf) * _SPEEDS[world.device.type]
    return world.size * min(by_time, (train.n_iters or math.inf) / _STEPS_A_MINUTE)
