"""Real jobs, started by Hydra, its launchers and sweepers, and W&B's agent."""

import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from unhiss import InputError
from unhiss.configs.command_line import parse_command
from unhiss.evaluation.command import main as evaluate
from unhiss.training.command import run_training

BRIEF = "train.n_iters=2", "generate.n_samples=0", "model=frame_small"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, repo):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(repo))


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def run(task, *arguments):
    return parse_command("train", "", arguments).run(task)


def test_hydra_leaves_no_folders_unless_it_is_asked():
    def seed(job):
        return job.config.train.seed

    assert run(seed, "train.seed=3", "hydra/launcher=joblib", "hydra.sweep.dir=x") == [3]
    assert run(seed, "-m", "train.seed=1,2", "train.root=${hydra:runtime.cwd}") == [1, 2]
    assert names() == []


def test_a_hydra_block_gives_a_run_its_folder_log_and_environment(project, monkeypatch):
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [folder]\n"
        "hydra: {run: {dir: 'out/s${train.seed}'}, job: {chdir: true, env_set: {TAKE: one}}}"
    )
    Path("mark.py").write_text("")
    handlers = logging.root.handlers[:]
    typed = "experiment=mine", "train.seed=4", "train.root=exp", "plugins=mark.py"
    project.train("-cd", "own", "train.n_iters=2", *typed)
    assert names("out/s4") == [".hydra", "exp", "train.log"]
    assert yaml.safe_load(Path("out/s4/.hydra/config.yaml").read_text())["train"]["seed"] == 4
    assert Path.cwd() == project.root and logging.root.handlers == handlers

    def say(job):
        logging.getLogger("unhiss").info(os.environ["TAKE"])

    run(say, "-cd", "own", *typed)
    assert Path("out/s4/train.log").read_text().endswith("[unhiss][INFO] - one\n")


def test_a_job_may_use_hydras_folder_and_number():
    def mark(job):
        Path(job.config.generate.output_dir, job.config.train.name).touch()

    typed = "train.root=${hydra:runtime.output_dir}", "generate.output_dir=${train.root}"
    run(mark, "-m", "train.seed=5,6", "train.name=n${hydra:job.num}", *typed)
    assert sorted(path.parts[3:] for path in Path().glob("multirun/*/*/*/n*")) == [
        ("0", "n0"),
        ("1", "n1"),
    ]


@pytest.fixture
def marking_plugin():
    """It leaves a file named after each process that loads it."""
    Path("mark.py").write_text("import os\nopen(f'pid{os.getpid()}', 'w').close()")
    return "plugins=mark.py"


def loaded_elsewhere():
    return {path.name for path in Path().glob("pid*")} > {f"pid{os.getpid()}"}


def test_joblib_trains_in_another_process(project, make_tones, marking_plugin):
    data = make_tones(project.root / "it's [a], é & ${b}")
    # In one batch, so that only one worker imports torch.
    joblib = "hydra/launcher=joblib hydra.launcher.n_jobs=2 hydra.launcher.batch_size=2".split()
    typed = f"dataset.data_path={data}", "train.name=a", "hydra.sweep.dir=sweep (1)", marking_plugin
    typed += ("train.num_workers=1",)
    results = run_training([*project.overrides, *BRIEF, "-m", "train.seed=1,2", *typed, *joblib])
    for seed in 1, 2:
        config = yaml.safe_load((project.run(f"a_seed-{seed}_") / "config.yaml").read_text())
        assert (config["train"]["seed"], config["dataset"]["data_path"]) == (seed, str(data))
        assert project.checkpoint(2, f"a_seed-{seed}_")
    assert len(results) == 2 and loaded_elsewhere()
    assert names("sweep (1)") == ["0", "1", "multirun.yaml"]


def test_submitit_generates_in_another_process(trained, marking_plugin):
    typed = "generate.n_samples=2", "generate.output_dir='${hydra:runtime.output_dir}/a, [b]'"
    trained.generate("-m", "hydra/launcher=submitit_local", *typed, marking_plugin)
    assert len(list(Path().glob("multirun/*/*/0/a, *b*/**/*.wav"))) == 2 and loaded_elsewhere()


OPTUNA = "-m hydra/sweeper=optuna hydra.sweeper.n_jobs=1 hydra.sweep.dir=search".split()


def test_optuna_minimises_the_figure_that_a_job_returns():
    def bowl(job):
        assert job.config.train.name == "a [b]" and list(job.swept) == ["train.label_dropout"]
        return SimpleNamespace(figure=(job.config.train.label_dropout - 0.3) ** 2)

    typed = "train.label_dropout=interval(0,0.9)", "train.name=a [b]", "hydra.sweeper.n_trials=3"
    figures = [result.figure for result in run(bowl, *OPTUNA, *typed)]
    best = yaml.safe_load(Path("search/optimization_results.yaml").read_text())
    assert len(set(figures)) == 3 and best["best_value"] == min(figures)
    assert (best["best_params"]["train.label_dropout"] - 0.3) ** 2 == min(figures)
    with pytest.raises(InputError, match="needs a figure"):
        run(lambda job: None, *OPTUNA, *typed)


def test_trials_with_the_same_values_get_runs_of_their_own(project):
    typed = "train.name=a", "train.seed=1,1", "hydra.sweeper.n_trials=2"
    results = run_training([*project.overrides, *BRIEF, *OPTUNA, *typed])
    assert [x.run.path for x in results] == [project.run(f"a_seed-1_trial-{i}_") for i in (0, 1)]
    best = yaml.safe_load(Path("search/optimization_results.yaml").read_text())
    assert best["best_value"] == min(result.figure for result in results) > 0


def test_optuna_searches_sampling_settings_by_their_score(project):
    project.train(*BRIEF)
    typed = "generate.steps=range(1,3)", "generate.n_samples=2", "hydra.sweeper.n_trials=1"
    evaluate([f"generate.checkpoint={project.run()}", *OPTUNA, *typed])
    assert yaml.safe_load(Path("search/optimization_results.yaml").read_text())["best_value"] > 0


def test_under_torchrun_a_failure_ends_the_multirun_and_launchers_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ZeroDivisionError):
        run(lambda job: 1 / job.config.train.seed, "-m", "train.seed=0,1", "hydra.sweep.dir=sweep")
    assert names("sweep") == ["0", "multirun.yaml"]
    with pytest.raises(InputError, match="torchrun"):
        run_training(["-m", "hydra/launcher=joblib"])


def test_a_sweep_agents_trial_has_its_own_folder_and_logs_into_its_run(project, repo, monkeypatch):
    from wandb.wandb_agent import Agent

    for name, value in {
        "SWEEP_ID": "sw",
        "MODE": "offline",
        "RUN_ID": "",
        "SWEEP_PARAM_PATH": "",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    command = [sys.executable, "${program}", *project.overrides, *BRIEF, "${args}"]
    agent = Agent(api=None, queue=None, sweep_id="sw")
    agent._sweep_command = command
    values = {"train.name": "a", "train.max_grad_norm": None, "train.sigma_rels": [0.05, 0.2]}
    # This is what the server answers an agent's heartbeat with.
    asked = {name: {"value": value} for name, value in values.items()}
    agent._command_run({"run_id": "abc123", "program": str(repo / "train.py"), "args": asked})
    assert agent._run_processes["abc123"]._popen.wait(120) == 0

    folder = project.run("a_trial-abc123_")
    train = yaml.safe_load((folder / "config.yaml").read_text())["train"]
    assert (train["max_grad_norm"], train["sigma_rels"]) == (None, [0.05, 0.2])
    (logged,) = folder.glob("wandb/offline-run-*/run-abc123.wandb")
    assert b"loss" in logged.read_bytes()
