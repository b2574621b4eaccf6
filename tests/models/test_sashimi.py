import copy
from typing import Any

import pytest
import torch
from torch import Tensor, nn

from unhiss.condition import Condition
from unhiss.configs.schema import Config
from unhiss.errors import InputError
from unhiss.models.sashimi import SaShiMi

TIME = torch.tensor([3.0, 41.5])


def tiny(**options: Any) -> SaShiMi:
    torch.manual_seed(0)
    network = SaShiMi(**{"d_model": 4, "n_layers": 1, "mel_upsample": (2, 3)} | options)
    nn.init.normal_(network.out.weight)
    nn.init.ones_(network.mix.bias)  # So few ReLUs could otherwise all be off.
    return network


@pytest.mark.parametrize(("d_model", "expected"), [(128, 23.47e6), (64, 7.73e6)])
def test_parameter_counts_match_the_recipes(d_model: int, expected: float) -> None:
    with torch.device("meta"):
        network = SaShiMi(d_model=d_model)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("length", [1, 48, 101])
@pytest.mark.parametrize("options", [{}, {"unet": False}, {"pool": ()}, {"pool": (3, 2, 2)}])
def test_any_length_works_and_trains_every_parameter(length: int, options: dict) -> None:
    network = tiny(features=2, vector_width=3, sequence_width=5, **options)
    x = torch.randn(2, 2, length)
    condition = Condition(torch.rand(2, 3), torch.randn(2, 5, -(-length // 6)))
    output = network(x, TIME, condition)
    assert output.shape == x.shape
    output.square().sum().backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad is not None, name
        assert length == 1 or parameter.grad.any(), name


def test_the_output_starts_at_zero() -> None:
    assert not SaShiMi(d_model=4, n_layers=1)(torch.randn(2, 1, 20), TIME, Condition()).any()


def test_a_mel_frame_lands_on_its_own_samples_in_every_tier() -> None:
    network = tiny(sequence_width=2, mel_upsample=(8, 8))
    length, frame = 640, 7
    mel = torch.zeros(1, 2, 10)
    mel[..., frame] = 1
    seen: list[Tensor] = []
    for name, layer in network.named_modules():
        if name.endswith(".mel"):
            layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, :, 0]))
    network(torch.zeros(1, 1, length), TIME[:1], Condition(sequence=mel))

    assert [len(track) for track in seen] == [640, 160, 40, 160, 640]
    for track in seen:
        samples = torch.arange(float(length)).reshape(len(track), -1).mean(1)
        assert ((track * samples).sum() / track.sum()).item() == pytest.approx(frame * 64, abs=0.1)


def test_segment_length_changes_only_longer_clips() -> None:
    whole, cut = tiny(), tiny(segment_length=40)
    x = torch.randn(2, 1, 400)
    assert torch.equal(cut(x[..., :40], TIME, Condition()), whole(x[..., :40], TIME, Condition()))
    assert not torch.allclose(cut(x, TIME, Condition()), whole(x, TIME, Condition()), atol=1e-3)


def test_a_copy_treats_each_clip_alone() -> None:
    network = tiny(vector_width=2)
    x, labels = torch.randn(2, 1, 50), torch.eye(2)
    together = network(x, TIME, Condition(labels))
    alone = copy.deepcopy(network)(x[1:], TIME[1:], Condition(labels[1:]))
    torch.testing.assert_close(alone, together[1:])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_near_float32(check_autocast, dtype: torch.dtype) -> None:
    network = tiny(d_model=8, vector_width=2, sequence_width=5)
    check_autocast(network, TIME, dtype)


def test_hidden_matrices_are_those_between_hidden_layers() -> None:
    network = tiny(vector_width=2, sequence_width=5)
    names = {parameter: name for name, parameter in network.named_parameters()}
    hidden = [names[weight] for weight in network.hidden_matrices()]
    assert {name.split(".")[-2] for name in hidden} == {"gated", "1", "3", "down", "up", "mix"}
    assert len(set(hidden)) == len(hidden) == 5 * 3 + 2 * 2 + 1


@pytest.mark.parametrize(
    ("key", "value"),
    [("pool", [4, 0]), ("pool", 4), ("d_model", 1), ("n_layers", 0), ("expand", 1.5), ("ff", 0)],
)
def test_bad_sizes_name_their_key(key: str, value: object) -> None:
    with pytest.raises(InputError, match=f"model.{key}"):
        Config().replace({f"model.{key}": value})
