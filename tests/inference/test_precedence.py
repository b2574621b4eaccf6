"""Where a sampling setting comes from."""

import itertools

import pytest

from unhiss.configs.precedence import settle
from unhiss.configs.schema import Config

STORED = Config().replace({"generate.guidance": 5, "generate.seed": 9, "generate.steps": 7})


@pytest.mark.parametrize("present", [*itertools.product([False, True], repeat=3)])
def test_the_first_place_that_has_a_setting_wins(present):
    layers = [{"generate.guidance": n} if has else {} for n, has in enumerate(present)]
    settled = settle(STORED, *layers, defaults=Config()).generate
    assert settled.guidance == (present.index(True) if any(present) else 5)
    assert (settled.steps, settled.seed) == (7, 0)  # The run's seed was about its previews.


def test_either_way_of_saying_one_thing_replaces_both():
    sweep = {"generate.steps": 4, "generate.sigma_rel": 0.1}
    config = settle(STORED, {"generate.ckpt_smooth": 0}, {"diffusion.beta": [0.1]}, sweep)
    assert (config.generate.steps, config.generate.sigma_rel) == (None, None)
    assert (config.diffusion.beta, config.generate.ckpt_smooth) == ([0.1], 0)


def test_a_users_yaml_counts_once_the_run_exists(trained, tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\ndefaults: [folder]\ngenerate: {guidance: 2, sampler: heun}"
    (tmp_path / "experiment" / "mine.yaml").write_text(text)
    own = "--config-dir", str(tmp_path), "experiment=mine", f"generate.output_dir={tmp_path}/out"
    trained.generate(*own, "generate.n_samples=1")
    assert "3 steps of heun, guidance 2," in capsys.readouterr().out  # The run's own is 1.5.
