import contextlib
import itertools
import subprocess
import sys
import typing

import pytest

from unhiss import InputError
from unhiss.assembly.build import PROCESSES
from unhiss.configs.command_line import parse_jobs
from unhiss.configs.compose import group_options
from unhiss.configs.reference import markdown
from unhiss.configs.schema import KEYS, Config
from unhiss.registry import PARTS
from unhiss.training.command import main as train


def parse(*arguments):
    (job,) = parse_jobs("", arguments)
    return job.config


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.learning_rat=0.1", "Did you mean train.learning_rate?"),
        ("learning_rate=0.1", "Did you mean train.learning_rate?"),
        ("train.batch_size=4", "Did you mean train.batch_size_per_gpu?"),
        ("train.lr=0.1", "Did you mean train.learning_rate?"),
        ("trian.n_iters=3", "Did you mean train.n_iters?"),
        ("experiment=fssd", "Did you mean fsdd?"),
        ("experimnet=fsdd", "Did you mean experiment?"),
        ("model=frame_smal", "Did you mean frame_small?"),
        ("generate.sampler=huen", "Did you mean heun?"),
        ("wandb.mode=ofline", "Did you mean offline?"),
        ("train.ckpt_iter=last", "Choose from: max"),
        ("train.n_iters=ten", "must be a whole number"),
        ("train.n_iters=2.5", "must be a whole number"),
        ("train.n_iters=true", "must be a whole number"),
        ("train.n_iters=", "must be a whole number"),
        ("train.seed=1,2", "--multirun"),
        ("train.sigma_rels=[0.1", "Cannot read"),
        ("train.sigma_rels=[0.1]", "two or more"),
        ("train.max_minutes=null", "needs a budget"),
        ("model.width=100", "multiple of 32"),
        ("diffusion.T=50", "belongs to ddpm"),
        ("dataset.data_path=.", "experiment=folder"),
        ("experiment=fsdd", "git clone"),
        ("experiment=sc09", "speech_commands_v0.02"),
        ("experiment=folder", "dataset.data_path is not set"),
        ("fsdd", "key=value"),
    ],
)
def test_mistakes_are_refused_before_any_work(argument, message, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(train, [argument])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [name for name, key in KEYS.items() if key.rule.high is not None])
def test_every_numeric_key_refuses_absurd_values_by_name(name):
    is_list = any(typing.get_origin(kind) is list for kind in KEYS[name].kinds)
    infinity = float("-inf" if name == "generate.seconds" else "inf")  # A stream may have no end.
    for value in (-1000, 1e30, float("nan"), infinity, "many", True):
        with pytest.raises(InputError, match=name):
            Config().replace({name: [value] if is_list else value})


def test_zero_and_minus_one_are_taken_only_where_they_mean_something():
    def takers(value):
        for name, key in KEYS.items():
            is_list = any(typing.get_origin(kind) is list for kind in key.kinds)
            with contextlib.suppress(InputError):
                Config().replace({name: [value] if is_list else value})
                yield name

    assert set(takers(-1)) == {"train.ckpt_iter", "diffusion.noise_mean"}
    assert {name.split(".")[1] for name in takers(0)} == set(
        "mel_fmin validation_fraction gain_db shift_seconds speed mixup erase noise_mean ckpt_iter "
        "warmup_iters decay_fraction label_dropout ema_beta validation_size num_workers seed "
        "ckpt_smooth ckpt_smooth_alpha n_samples guidance autoguidance sigma_rel "
        "sigma_rels guidances autoguidances strength morph_seed transpose tilt_db".split()
    )


def test_every_number_has_limits_and_every_default_is_within_them():
    defaults = Config()
    assert Config.from_dict(defaults.to_dict()) == defaults
    for name, key in KEYS.items():
        assert key.rule.high is not None or not {int, float} & set(key.kinds), name


@pytest.mark.parametrize(
    "text",
    ["a b, c [1]", "it's #1 & ~2", "2024_01", "007", "Größe=ü", "${x}", "a\\${y}", "1e3", "true"],
)
def test_text_is_taken_as_typed(text):
    config = parse("experiment=folder", f"dataset.data_path={text}", f"generate.label={text}")
    assert config.dataset.data_path == config.generate.label == text


def test_null_is_a_label_but_elsewhere_no_value():
    config = parse("generate.label=null", "generate.output_dir=null", "train.n_iters=1e3")
    assert (config.generate.label, config.generate.output_dir) == ("null", None)
    assert config.train.n_iters == 1000


def test_a_typed_budget_replaces_the_experiments():
    assert parse("experiment=fsdd", "train.n_iters=50").train.max_minutes is None
    both = parse("train.n_iters=50", "train.max_minutes=2").train
    assert (both.n_iters, both.max_minutes) == (50, 2)


def test_every_experiment_composes_with_other_groups():
    processes = itertools.cycle(group_options("diffusion"))
    for experiment, process in zip(group_options("experiment"), processes, strict=False):
        overrides = [f"experiment={experiment}", "model=sashimi_small", f"diffusion={process}"]
        overrides.append("model.representation=waveform")
        if experiment in ("denoise", "instrument", "loops", "restore", "upsample"):
            with pytest.raises(InputError, match="need each other"):  # They take no waveforms.
                parse(*overrides)
            continue
        config = parse(*overrides)
        assert (config.model.d_model, config.diffusion.process) == (64, process)


def test_the_inherited_recipes_have_the_papers_settings():
    sc09, harder = parse("experiment=sc09"), parse("experiment=ljspeech_harder")
    for config in sc09, harder:
        train = config.train
        assert (train.optimizer, train.learning_rate, train.max_grad_norm) == ("adam", 2e-4, None)
        assert (train.warmup_iters, train.decay_fraction, config.generate.sampler) == (
            0,
            0,
            "ancestral",
        )
        assert not config.dataset.standardize and not config.dataset.normalize
    assert (sc09.diffusion.T, sc09.diffusion.beta_T, sc09.dataset.segment_length) == (
        200,
        0.02,
        16000,
    )
    assert (harder.diffusion.T, harder.diffusion.beta_T) == (50, 0.05)
    assert (harder.dataset.hop_length, harder.model.mel_upsample) == (2048, [32, 64])


def test_multirun_is_the_product_of_its_sweeps():
    jobs = parse_jobs(
        "", ["-m", "diffusion=edm,v", "train.seed=range(2)", "train.sigma_rels=[.1,.2]"]
    )
    assert [job.swept for job in jobs] == [
        {"diffusion": process, "train.seed": seed} for process in ("edm", "v") for seed in (0, 1)
    ]
    assert jobs[3].config.diffusion.process == "v" and jobs[3].config.train.seed == 1


@pytest.fixture
def own_experiment(tmp_path):
    def compose(text, *overrides):
        folder = tmp_path / "my configs, it's #1"
        (folder / "experiment").mkdir(parents=True)
        (folder / "experiment" / "mine.yaml").write_text(text)
        return parse("--config-dir", str(folder), "experiment=mine", *overrides)

    return compose


def test_a_users_experiment_builds_on_ours_and_sees_overrides(own_experiment):
    text = "# @package _global_\ndefaults: [fsdd]\ngenerate: {seed: '${train.seed}'}\n"
    config = own_experiment(text + "model: {depth: 9}", "train.seed=7")
    assert (config.model.depth, config.generate.seed, config.dataset.sampling_rate) == (9, 7, 8000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# @package _global_\nmodel: {dept: 9}", "Did you mean model.depth"),
        ("# @package _global_\nmodel: {depth: deep}", "model.depth must be"),
        ("# @package _global_\nmodel: {depth: [", "do not compose"),
        ("# @package _global_\ntrian: 3", "Did you mean train?"),
        ("model: {depth: 9}", "@package _global_"),
    ],
)
def test_a_users_experiment_is_checked_too(own_experiment, text, message):
    with pytest.raises(InputError, match=message):
        own_experiment(text)


def test_the_schema_offers_just_the_names_in_the_tables():
    tables = {
        "model.backbone": PARTS["backbone"],
        "diffusion.process": PROCESSES,
        "generate.sampler": PARTS["sampler"],
        "train.weighting": PARTS["weighting"],
    }
    for name, table in tables.items():
        assert set(KEYS[name].rule.choices) == set(table)


def test_the_config_reference_is_current(repo):
    assert (repo / "docs" / "config.md").read_text() == markdown() + "\n", "Run `make docs`."


@pytest.mark.parametrize(
    ("script", "argument", "code", "needs_hydra"),
    [
        ("train", "--help", 0, False),
        ("generate", "a.b=1", 2, False),
        ("evaluate", "generate.steps=many", 2, True),
    ],
)
def test_help_and_mistakes_do_not_wait_for_torch(repo, script, argument, code, needs_hydra):
    command = [sys.executable, "-X", "importtime", str(repo / f"{script}.py"), argument]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == code and "Traceback" not in result.stderr
    assert (" hydra\n" in result.stderr) == needs_hydra and " torch\n" not in result.stderr
