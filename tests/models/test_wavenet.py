import copy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from torch import Tensor, nn

from unhiss.condition import Condition
from unhiss.configs.schema import Config
from unhiss.errors import InputError
from unhiss.models.upsampler import MelUpsampler
from unhiss.models.wavenet import WaveNet, _Layer
from unhiss.models.wavenet_fused import FusedLayer, _suits_this_cpu
from unhiss.models.wavenet_tiles import TiledLayer
from unhiss.runtime.sampling_cache import _cache, sampling_cache
from unhiss.storage.diffwave import convert_diffwave, is_diffwave

# The diffwave package calls parts of torch that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.(jit.script|cuda.amp)")

TIME = torch.tensor([3.0, 41.5])
SIZES = ("res_channels", "skip_channels", "num_res_layers", "dilation_cycle")
PATH = Path("weights.pt")


def tiny(**options: Any) -> WaveNet:
    torch.manual_seed(0)
    sizes = dict(zip(SIZES, (8, 12, 4, 3), strict=True))
    network = WaveNet(**sizes | {"mel_upsample": (2, 3)} | options)
    nn.init.normal_(network.out.weight)
    return network


@pytest.mark.parametrize(
    ("sizes", "expected"), [((256, 256, 36, 12), 24.07e6), ((128, 256, 30, 10), 6.83e6)]
)
def test_parameter_counts_match_the_recipes(sizes: tuple, expected: float) -> None:
    with torch.device("meta"):
        network = WaveNet(**dict(zip(SIZES, sizes, strict=True)))
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("length", [1, 3, 101])
@pytest.mark.parametrize("variant", ["paper", "lmnt"])
def test_any_length_works_and_trains_every_parameter(length: int, variant: str) -> None:
    network = tiny(features=2, vector_width=3, sequence_width=5, variant=variant)
    x = torch.randn(2, 2, length)
    condition = Condition(torch.rand(2, 3), torch.randn(2, 5, -(-length // 6)))
    output = network(x, TIME, condition)
    assert output.shape == x.shape
    output.square().sum().backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.any(), name


@pytest.mark.parametrize(("length", "n_mels"), [(1, 5), (3, 0), (23, 5), (40, 0)])
def test_the_tiled_layer_gives_the_plain_ones_values_and_gradients(monkeypatch, length, n_mels):
    monkeypatch.setattr("unhiss.models.wavenet_tiles._ROWS", 3)  # Fewer than a tap reaches.
    network = tiny(features=2, vector_width=3, sequence_width=n_mels)
    x, weights = torch.randn(2, 2, 2, length)
    condition = Condition(torch.rand(2, 3), torch.randn(2, 5, 7) if n_mels else None)

    def results():
        output = network(x.requires_grad_(), TIME, condition)
        return output, torch.autograd.grad((output * weights).sum(), [x, *network.parameters()])

    tiled = results()
    with torch.no_grad(), sampling_cache():
        held = [network(x, TIME, condition) for _ in range(2)]
    monkeypatch.setattr(_Layer, "tiled", _Layer.plain)
    plain = results()
    torch.testing.assert_close([tiled, held], [plain, [plain[0]] * 2], atol=2e-4, rtol=1e-4)


def test_in_bf16_the_tiled_layer_is_about_as_exact_as_the_plain_one(monkeypatch):
    network, (x, weights) = tiny(sequence_width=5), torch.randn(2, 2, 1, 400)
    condition = Condition(sequence=torch.randn(2, 5, 100))

    def results(is_half):
        with torch.autocast("cpu", enabled=is_half):
            output = network(x, TIME, condition).float()
        gradients = torch.autograd.grad((output * weights).sum(), [*network.parameters()])
        return output, torch.cat([gradient.flatten() for gradient in gradients])

    exact, tiled = results(False), results(True)
    monkeypatch.setattr(_Layer, "tiled", _Layer.plain)
    for truth, ours, plain in zip(exact, tiled, results(True), strict=True):
        assert 0 < (ours - truth).norm() < 2 * (plain - truth).norm()


@pytest.mark.parametrize(("room", "projections"), [(2**30, 4), (7000, 2), (0, 0)])
@torch.no_grad()
def test_a_mel_is_stretched_once_and_projected_once_as_far_as_there_is_room(
    monkeypatch, room, projections
):
    monkeypatch.setattr("unhiss.runtime.sampling_cache._ROOM", room)
    network, x, condition = (
        tiny(sequence_width=5),
        torch.randn(2, 1, 20),
        Condition(sequence=torch.rand(2, 5, 4)),
    )
    expected, stretched = network(x, TIME, condition), []
    network.upsampler.register_forward_hook(lambda *_: stretched.append(1))
    with sampling_cache():
        for _ in range(3):
            torch.testing.assert_close(network(x, TIME, condition), expected)
        assert (len(stretched), len(_cache.get())) == (1, 1 + projections)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of CPU features")
def test_the_fused_layer_is_chosen_by_the_cpus_features():
    features = Path("/proc/cpuinfo").read_text().split()
    assert _suits_this_cpu() == ("avx512_bf16" in features and "amx_tile" not in features)


@pytest.mark.parametrize("is_half", [False, True])
def test_no_layer_keeps_anything_for_gradients_that_are_off(monkeypatch, is_half):
    wanted = []
    for function in TiledLayer, FusedLayer:

        def forward(ctx, *inputs, original=function.forward):
            wanted.append(any(ctx.needs_input_grad))
            return original(ctx, *inputs)

        monkeypatch.setattr(function, "forward", staticmethod(forward))
    with torch.no_grad(), torch.autocast("cpu", enabled=is_half):
        tiny(res_channels=16, skip_channels=16)(torch.randn(2, 1, 20), TIME, Condition())
    assert wanted == [False] * 4


def test_the_output_starts_at_zero() -> None:
    assert not WaveNet(1, 0, 0, 4, 4, 2)(torch.randn(2, 1, 20), TIME, Condition()).any()


def test_the_receptive_field_is_the_sum_of_the_dilations_each_way() -> None:
    x = torch.randn(1, 1, 41, requires_grad=True)
    (gradient,) = torch.autograd.grad(tiny()(x, TIME[:1], Condition())[0, 0, 20], x)
    reach = 1 + 2 + 4 + 1
    assert gradient.flatten().nonzero().flatten().tolist() == list(range(20 - reach, 21 + reach))


def test_no_labels_are_zero_weights_and_a_copy_agrees() -> None:
    network, x = tiny(vector_width=2), torch.randn(2, 1, 20)
    output = network(x, TIME, Condition())
    output.sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert torch.equal(copy.deepcopy(network)(x, TIME, Condition(torch.zeros(2, 2))), output)
    assert not torch.allclose(network(x, TIME, Condition(torch.eye(2))), output, atol=1e-3)


@pytest.mark.parametrize("strides", [(16, 16), (3, 5), (7,)])
def test_the_upsampler_starts_by_interpolating_between_frame_centres(strides: tuple) -> None:
    upsampler = MelUpsampler(1, strides)
    length = 4 * upsampler.hop - 1
    ramp = upsampler(torch.arange(4.0)[None, None], length).flatten()
    torch.testing.assert_close(ramp, (torch.arange(length) / upsampler.hop).clamp(max=3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_near_float32(check_autocast, dtype: torch.dtype) -> None:
    network = tiny(vector_width=2, sequence_width=5)
    check_autocast(network, TIME, dtype)


def test_hidden_matrices_are_those_between_hidden_layers() -> None:
    network = tiny(vector_width=2, sequence_width=5)
    names = {parameter: name for name, parameter in network.named_parameters()}
    inner = [f"layers.{index}.{part}.weight" for index in range(4) for part in ("dilated", "out")]
    assert [names[weight] for weight in network.hidden_matrices()] == [*inner, "mix.weight"]


@pytest.mark.parametrize(
    ("key", "value"), [*((key, 0) for key in SIZES), ("mel_upsample", [16, 0]), ("variant", "lmt")]
)
def test_bad_settings_name_their_key(key: str, value: object) -> None:
    with pytest.raises(InputError, match=f"model.{key}"):
        Config().replace({f"model.{key}": value})


@pytest.mark.parametrize(
    ("n_mels", "condition", "key"),
    [
        (5, Condition(), "generate.input"),
        (5, Condition(sequence=torch.zeros(2, 4, 9)), "dataset.n_mels"),
        (5, Condition(sequence=torch.zeros(2, 5, 8)), "model.mel_upsample"),
        (0, Condition(sequence=torch.zeros(2, 5, 9)), "model.unconditional"),
        (0, Condition(vector=torch.eye(2)), "dataset.labels"),
    ],
)
def test_a_condition_that_does_not_fit_is_refused(
    n_mels: int, condition: Condition, key: str
) -> None:
    with pytest.raises(InputError, match=key):
        tiny(sequence_width=n_mels)(torch.zeros(2, 1, 50), TIME, condition)


def their_network(**overrides: Any) -> Any:
    model = pytest.importorskip("diffwave.model")
    settings = pytest.importorskip("diffwave.params")
    torch.manual_seed(0)
    network = model.DiffWave(settings.AttrDict(settings.params).override(overrides))
    nn.init.normal_(network.output_projection.weight, std=0.3)
    return network


def converted(loaded: object) -> WaveNet:
    assert is_diffwave(loaded)
    config, weights, _ = convert_diffwave(loaded, PATH)
    model = config["model"]
    network = WaveNet(
        sequence_width=0 if model["unconditional"] else config["dataset"]["n_mels"],
        **{key: model[key] for key in (*SIZES, "mel_upsample", "variant")},
    )
    network.load_state_dict(weights)
    return network


@pytest.mark.parametrize("step", [torch.tensor([s]) for s in (0, 49, 0.8941, 22.9925, 49.0)])
@torch.no_grad()
def test_it_matches_the_diffwave_package_at_its_default_size(step: Tensor) -> None:
    theirs = their_network()
    audio, mel = torch.randn(1, 768), torch.rand(1, 80, 3)
    expected = theirs(audio, mel, step)
    actual = converted(theirs.state_dict())(audio[:, None], step.float(), Condition(sequence=mel))
    assert expected.std() > 0.1
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def test_a_file_saved_by_the_diffwave_learner_loads(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # The learner imports TensorBoard, which saving does not use.
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", SimpleNamespace(SummaryWriter=None))
    betas = [0.001, 0.01, 0.1]
    theirs = their_network(
        residual_channels=6,
        residual_layers=5,
        dilation_cycle_length=3,
        n_mels=7,
        sample_rate=16000,
        noise_schedule=betas,
    )
    learner = pytest.importorskip("diffwave.learner").DiffWaveLearner(
        str(tmp_path), theirs, None, torch.optim.Adam(theirs.parameters()), theirs.params
    )
    audio, mel, steps = torch.randn(2, 512), torch.rand(2, 7, 2), torch.tensor([2, 1])
    learner.train_step({"audio": audio, "spectrogram": mel})
    learner.step = 12
    learner.save_to_checkpoint()

    loaded = torch.load(tmp_path / PATH, weights_only=True)
    config, _, step = convert_diffwave(loaded, PATH)
    assert step == 12
    assert (config["diffusion"]["train_betas"], config["diffusion"]["T"]) == (betas, 3)
    expected = {"sampling_rate": 16000, "mel_fmax": 8000, "n_mels": 7, "segment_length": 62 * 256}
    assert expected.items() <= config["dataset"].items()
    actual = converted(loaded)(audio[:, None], steps.float(), Condition(sequence=mel))
    torch.testing.assert_close(actual, theirs(audio, mel, steps), rtol=0, atol=1e-4)


@torch.no_grad()
def test_an_unconditional_checkpoint_matches_a_network_deaf_to_its_mel() -> None:
    theirs = their_network(residual_channels=6, residual_layers=3)
    state = {}
    for name, parameter in theirs.named_parameters():
        if "conditioner" in name or "spectrogram" in name:
            parameter.zero_()
        else:
            state[name] = parameter
    loaded = {"model": state, "params": {"unconditional": True, "audio_len": 4000}}
    assert convert_diffwave(loaded, PATH)[0]["dataset"]["segment_length"] == 4000
    audio, step = torch.randn(1, 256), torch.tensor([7.25])
    actual = converted(loaded)(audio[:, None], step, Condition())
    torch.testing.assert_close(actual, theirs(audio, torch.rand(1, 80, 1), step), rtol=0, atol=1e-4)


def test_altered_diffwave_checkpoints_are_refused_by_name() -> None:
    state = their_network(residual_channels=6, residual_layers=3).state_dict()
    lacking = {name: weight for name, weight in state.items() if name != "skip_projection.bias"}
    for loaded, cause in [
        (lacking, "lacks 'skip_projection.bias'"),
        (state | {"speaker.weight": torch.zeros(1)}, "speaker.weight"),
        (state | {"skip_projection.bias": torch.zeros(1)}, "other shapes"),
        ({"model": state, "params": {"hop_samples": 300}}, "hop_samples is 300"),
        ({"model": state, "params": {"noise_schedule": None}}, "malformed"),
    ]:
        with pytest.raises(InputError, match=f"weights.pt .*{cause}"):
            convert_diffwave(loaded, PATH)


def test_other_files_are_not_taken_for_diffwave() -> None:
    others = [None, [1], torch.zeros(1), {}, {"model": "wavenet"}, tiny().state_dict()]
    assert not any(is_diffwave(loaded) for loaded in others)


def test_an_edit_to_the_plain_layer_takes_effect_on_a_cpu(monkeypatch):
    network, x, plain = tiny(), torch.randn(2, 1, 20), _Layer.plain
    before = network(x, TIME, Condition())

    def edited(self, state, skips, offset, mel):
        return plain(self, state, skips, 2 * offset, mel)

    monkeypatch.setattr(_Layer, "plain", edited)
    monkeypatch.setattr(_Layer, "has_fast_forms", True)  # To be restored afterwards.
    with pytest.warns(match="plain layer was changed"):
        rebuilt = tiny()
    rebuilt.load_state_dict(network.state_dict())
    assert not torch.allclose(rebuilt(x, TIME, Condition()), before, atol=1e-3)
