"""What Hydra's docs promise of a command line. test_launchers.py starts real jobs."""

import random
import re
import shlex
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobRuntime

from unhiss import InputError, registry
from unhiss.configs.command_line import parse_command, parse_jobs
from unhiss.configs.overrides import as_typed, parse_line, to_line
from unhiss.configs.schema import KEYS, Config
from unhiss.evaluation.command import main as evaluate
from unhiss.inference.command import main as generate
from unhiss.training.command import main as train
from unhiss.training.command import run_training


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def job_of(*arguments):
    (job,) = parse_jobs("", arguments)
    return job


@pytest.mark.parametrize("command", [train, generate, evaluate])
def test_cfg_prints_the_config_and_runs_nothing(command, capsys, here):
    command(["--cfg", "job", "experiment=fsdd", "train.n_iters=5", "generate.seed=${train.seed}"])
    shown = yaml.safe_load(capsys.readouterr().out)
    assert list(shown) == list(Config().to_dict()) and shown["generate"]["seed"] == "${train.seed}"
    assert (shown["dataset"]["sampling_rate"], shown["train"]["max_minutes"]) == (8000, None)
    assert not list(here.iterdir())


def test_cfg_resolves_and_picks_parts(capsys):
    train("-c job --resolve -p generate train.seed=7 generate.seed=${train.seed}".split())
    assert yaml.safe_load(capsys.readouterr().out)["seed"] == 7
    train("--cfg hydra hydra/launcher=joblib hydra.launcher.n_jobs=3".split())
    shown = yaml.safe_load(capsys.readouterr().out)
    assert list(shown) == ["hydra"] and shown["hydra"]["launcher"]["n_jobs"] == 3
    generate(["--cfg=all"])
    assert yaml.safe_load(capsys.readouterr().out)["hydra"]["job"]["name"] == "generate"


def test_a_printed_config_can_be_started_from(capsys):
    typed = ["experiment=folder", "model.depth=3", "dataset.data_path=a, b [${x]"]
    train([*typed, "--cfg", "job"])
    write("saved/mine.yaml", capsys.readouterr().out)
    job = job_of("--config-path", "saved", "--config-name", "mine.yaml")
    assert job.config == job_of(*typed).config and job.names_a_run
    assert job.with_model("frame_large").model.depth == 3


def test_info_says_where_the_config_comes_from(capsys):
    evaluate(["experiment=fsdd", "train.seed=1", "--info", "defaults-tree"])
    assert "    dataset: fsdd\n" in capsys.readouterr().out
    train(["--info"])
    assert re.search("pkg://unhiss.configs.*Defaults List.*n_iters", capsys.readouterr().out, re.S)


def test_config_name_builds_on_ours_and_says_which_keys_are_the_users():
    write(
        "own/mine.yaml",
        "defaults: [config, speed: slow, override experiment: folder, _self_]\n"
        "generate: {seed: 0}\ntrain: {name: '${hydra:runtime.choices.model}'}",
    )
    write("own/speed/slow.yaml", "# @package train\nlearning_rate: 1e-5")
    write("own/speed/fast.yaml", "# @package train\nlearning_rate: 0.1")
    job = job_of("-cd", "own", "-cn", "mine", "speed=fast", "diffusion=v")
    assert job.from_files == {"generate.seed", "train.name", "train.learning_rate"}
    assert (job.config.train.learning_rate, job.config.diffusion.process) == (0.1, "v")
    chosen = job.with_model("wavenet")
    assert (chosen.model.backbone, chosen.train.name) == ("wavenet", job.config.train.name)
    assert job_of("experiment=sc09").from_files == set()


def test_a_users_key_that_our_experiment_replaces_is_not_theirs():
    write("own/model/mine.yaml", "# @package _global_\ntrain: {max_minutes: 3, seed: 4}")
    assert job_of("-cd", "own", "model=mine").from_files == {"train.seed"}


def test_interpolations_resolve_on_the_command_line(monkeypatch):
    monkeypatch.setenv("CORPUS", "/a, b")
    monkeypatch.setenv("STEPS", "12")
    job = job_of(
        "dataset.data_path=${oc.env:CORPUS}/[1]",
        "train.n_iters=${oc.env:STEPS}",
        "train.name=${train.n_iters}",
        "generate.label='${oc.env:ABSENT,x}'",
    )
    assert list(job.overrides.values()) == ["/a, b/[1]", 12, "12", "x"]
    assert job.config.train.n_iters == 12


def test_a_path_that_exists_or_does_not_resolve_is_taken_as_typed():
    Path("${train.seed}").mkdir()
    with pytest.warns(UserWarning, match=r"train.name=\$\{x\} is taken as typed"):
        job = job_of("dataset.data_path=${train.seed}", "train.name=${x}", "train.root=a${")
    assert list(job.overrides.values()) == ["${train.seed}", "${x}", "a${"]
    assert job.with_model("frame_base").dataset.data_path == "${train.seed}"


def test_the_time_is_the_same_for_every_job_and_model():
    jobs = parse_jobs("", ["-m", "train.seed=1,2", "train.name=${now:%S.%f}"])
    configs = jobs[0].config, jobs[1].config, jobs[1].with_model("frame_base")
    (name,) = {config.train.name for config in configs}
    assert 0 <= float(name) < 62


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("train.seed=choice(3,4)", [3, 4]),
        ("generate.label=choice(007, 'a,b', é&)", ["007", "a,b", "é&"]),
        ("generate.label='a','b'", ["a", "b"]),
        ("train.name=a [1],${oc.env:ABSENT,b},null", ["a [1]", "b", None]),
        ("train.name=tag(a),sort(b)", ["tag(a)", "sort(b)"]),
        ("train.name=range(2)", ["0", "1"]),
        ("train.sigma_rels=[.1,.2],[.05,.1]", [[0.1, 0.2], [0.05, 0.1]]),
        ("diffusion=choice(v,edm)", ["v", "edm"]),
        ("model=glob(wave*)", ["wavenet", "wavenet_small"]),
    ],
)
def test_sweeps(argument, values):
    name = argument.partition("=")[0]
    swept = [job.swept for job in parse_jobs("", ["-m", argument])]
    assert str(swept) == str([{name: value} for value in values])  # Folders are named by it.


def test_a_file_can_ask_for_a_multirun():
    block = "hydra: {mode: MULTIRUN, sweeper: {params: {train.seed: '1,2', model.depth: '1,2'}}}"
    write("own/experiment/grid.yaml", f"# @package _global_\n{block}")
    jobs = parse_jobs("", ["-cd", "own", "experiment=grid", "model.depth=3", "train.name=a,b"])
    assert [tuple(job.swept.values()) for job in jobs] == [(1, "a"), (1, "b"), (2, "a"), (2, "b")]


def test_a_tilde_drops_what_the_files_say(capsys):
    job = job_of("~train.batch_size_per_gpu=16", "train.name=x", "~train.name", "~generate.label")
    usual = Config().train
    assert job.config.train.batch_size_per_gpu == usual.batch_size_per_gpu != 16
    assert (job.config.train.name, job.overrides) == (usual.name, {})
    assert job_of("~experiment").config.dataset.source == "folder"
    train(["~train.max_minutes", "--cfg", "job"])
    assert "max_minutes" not in capsys.readouterr().out


def test_an_agents_flags_are_in_pythons_spelling():
    flags = {
        "train.compile": False,
        "train.max_grad_norm": None,
        "train.sigma_rels": [0.05, 0.1],
        "train.learning_rate": 1e-05,
        "train.name": None,
        "dataset.data_path": "my drums, [2]",
        "diffusion": "v",
    }
    job = job_of(*(f"--{name}={value}" for name, value in flags.items()), "--generate={'seed': 3}")
    assert str(job.overrides) == str(flags | {"generate.seed": 3})
    assert job_of("--generate.label=None").config.generate.label is None
    assert job_of("train.name=None").config.train.name == "None"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--resolve", "Add --cfg job"),
        ("-m --cfg job", "not allowed with"),
        ("--fast", "unrecognized arguments: --fast"),
        ("--train.lr=1", "Did you mean train.learning_rate?"),
        ("~train.nam", "Did you mean train.name?"),
        ("~train.name=other", "its value is quickstart"),
        ("-cn absent", "There is no config 'absent'"),
        ("-cp absent", "--config-path absent is not a folder"),
        ("-m hydra/launcher=jobilb", "Did you mean joblib?"),
        ("hydra.run.dri=x", "hydra.run.dri"),
        ("hydra.job.chdir=true", "working directory"),
        ("train.seed=${train.sed}", "train.sed"),
        ("train.seed=${train.name}", "train.seed must be a whole number"),
        ("diffusion=v,edm", "--multirun"),
        ("-m train.seed=range(0)", "no job would run"),
        ("-m train.learning_rate=interval(0.1,0.2)", "hydra/sweeper=optuna"),
        ("-m hydra/sweeper=optuna generate.sampler=heun,huen", "Did you mean heun?"),
        ("-m hydra/launcher=joblib model.width=32,100", "multiple of 32"),
        ("plugins=absent.py", "plugins=absent.py is not a Python file"),
    ],
)
def test_python_callers_get_an_input_error_before_any_work(arguments, message, here):
    with pytest.raises(InputError, match=re.escape(message)):
        run_training(arguments.split())
    assert not list(here.iterdir())


def test_a_callers_own_hydra_is_left_alone(monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("config", {"theirs": 1})
    monkeypatch.setattr(sys, "argv", None)
    with hydra.initialize(version_base="1.2", job_name="theirs"):
        command = parse_command("train", "", ["hydra.run.dir=out", "train.seed=5"])
        assert command.run(lambda job: job.with_model("frame_base").train.seed) == [5]
        assert hydra.compose("config") == {"theirs": 1}
        assert (JobRuntime().get("name"), str(hydra.version.getbase())) == ("theirs", "1.2")


def test_a_files_plugin_adds_keys_before_they_are_checked(monkeypatch, request):
    monkeypatch.setitem(registry.PARTS, "backbone", dict(registry.PARTS["backbone"]))
    request.addfinalizer(lambda: registry.OPTIONS.pop("model.motto", None))
    write(
        "wide.py",
        "from unhiss.keys import Option\nfrom unhiss.registry import register\n"
        "register('backbone', 'wide', [Option('model.motto', 'none')])(lambda: None)",
    )
    write("own/experiment/wide.yaml", "# @package _global_\nplugins: [wide.py]")
    typed = "model.backbone=wide", "model.representation=waveform", "model.motto=007,a&b"
    jobs = parse_jobs("", ["-m", "-cd", "own", "experiment=wide", *typed])
    assert [job.config.get("model.motto") for job in jobs] == ["007", "a&b"]


def test_plugins_are_one_file_or_a_list():
    for name in "a, [1].py", "b.py", "c.py":
        write(name, f"open('loaded', 'a').write('{name[0]}')")
    write("own/experiment/mine.yaml", "# @package _global_\nplugins: b.py")
    assert job_of("plugins=a, [1].py").plugins == ("a, [1].py",)
    assert job_of("-cd", "own", "experiment=mine").plugins == ("b.py",)
    job = job_of("-cd", "own", "experiment=mine", "plugins=['a, [1].py', c.py]")
    assert (job.plugins, job.overrides) == (("a, [1].py", "c.py"), {"experiment": "mine"})
    assert Path("loaded").read_text() == "abc"


def test_as_typed_is_the_inverse_of_the_parser():
    pieces = [*"'\"\\,= []{}~#é\n\udcff", "${", "${train.seed}", "null", "None", "007", "???", "a"]
    chance = random.Random(0)
    texts = {"".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(400)}
    texts |= {"'q'", '"q"', "null", "\\${train.seed}", "choice(a,b)", "", "???"}
    names = [name for name, key in KEYS.items() if key.is_text and not key.rule.choices]
    not_free = "generate.inpaint", "generate.note", "dataset.mel_path"
    names = [x for x in names if x not in not_free]
    ordered = sorted(texts)
    cases = [dict(zip(names, ordered[i:], strict=False)) for i in range(0, len(texts), len(names))]
    cases += [dict.fromkeys(names, "null"), dict.fromkeys(names, "'q'")]
    cases += [{name: Config().get(name) for name in KEYS}]
    for values in cases:
        line = shlex.join(as_typed(name, value) for name, value in values.items())
        config = job_of(*shlex.split(line)).config
        assert {name: config.get(name) for name in values} == values
    for number in (chance.random() * 10.0 ** chance.randint(-12, 0) for _ in range(50)):
        assert parse_line(to_line(as_typed("train.learning_rate", number), False)).value() == number
