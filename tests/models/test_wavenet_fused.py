"""The C++ kernels against the plain layer, wherever the CPU can run them."""

import random
import shutil
import sys
from functools import cache

import pytest
import torch
from torch._subclasses import FakeTensorMode

from unhiss.condition import Condition
from unhiss.models import wavenet_fused
from unhiss.models.wavenet import WaveNet, _Layer
from unhiss.runtime.devices import cpu_has
from unhiss.runtime.sampling_cache import sampling_cache

pytestmark = pytest.mark.skipif(
    not (sys.platform == "linux" and cpu_has("avx512_bf16") and shutil.which("c++")),
    reason="needs Linux, a C++ compiler and a CPU with AVX-512's bf16 products",
)


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The kernels that ran. They run beside AMX too, where they are not chosen."""
    names, run = [], wavenet_fused._run
    monkeypatch.setattr(wavenet_fused, "_suits_this_cpu", lambda: True)
    monkeypatch.setattr(wavenet_fused, "_run", lambda *a: names.append(a[0].__name__) or run(*a))
    yield names
    torch.set_num_threads(1)


def random_case(seed):
    torch.manual_seed(seed)
    choose = random.Random(seed).choice
    channels, skips, mels = choose([16, 32, 48]), choose([16, 80]), choose([0, 16, 80])
    clips, length = choose([1, 3]), [1, 2, 255, 256, 257, 700][seed % 6]
    layer = _Layer(channels, skips, mels, choose([1, 2, 64, 512, 2**40]), last=seed % 5 == 4)
    shapes = (length, channels), (length, skips), (channels,), (length, mels)
    inputs = [torch.randn(clips, *shape).bfloat16().requires_grad_() for shape in shapes]
    return layer, inputs if mels else [*inputs[:3], None]


def results(layer, inputs, is_fused):
    """The outputs, and the gradients of all that they depend on."""
    if is_fused:
        outputs = layer.fused(*inputs)
    else:
        outputs = layer.plain(*(None if x is None else x.float() for x in inputs))
    outputs = outputs if layer.widths[0] else outputs[1:]
    noise = torch.Generator().manual_seed(0)
    loss = sum((x * torch.randn(x.shape, generator=noise)).sum() for x in outputs)
    weights = [x for name, x in layer.named_parameters() if not name.startswith("context")]
    sources = [x for x in (*inputs, *weights) if x is not None]
    return [x.detach().float() for x in (*outputs, *torch.autograd.grad(loss, sources))]


@pytest.mark.parametrize("seed", range(30))
def test_values_and_gradients_are_the_plain_layers_within_bf16s_rounding(seed):
    torch.set_num_threads(1 + seed % 4)
    case = random_case(seed)
    for ours, exact in zip(results(*case, True), results(*case, False), strict=True):
        assert (ours - exact).norm() <= 0.02 * exact.norm()
        assert (ours - exact).abs().max() <= 0.04 * exact.abs().max()  # No one row is wrong.


def test_threads_repeat_their_gradients_exactly():
    torch.set_num_threads(3)
    case = random_case(5)
    first = results(*case, True)
    for _ in range(5):
        torch.testing.assert_close(results(*case, True), first, rtol=0, atol=0)


@torch.no_grad()
def test_the_gate_saturates_and_passes_on_what_is_not_a_number():
    layer = _Layer(16, 16, 0, 1, last=False)
    values = torch.tensor([-1e30, -200, -20, -1, -0.01, 0, 0.3, 5, 90, 1e30, torch.nan]).bfloat16()
    for parameter in layer.parameters():
        parameter.zero_()
    layer.dilated.weight[:, 16], layer.out.weight[16:] = 1, torch.eye(16)
    state = values[:, None, None].repeat(1, 1, 16)
    _, skips = layer.fused(state, torch.zeros_like(state), torch.zeros(1, 16), None)
    exact = values.float().sigmoid() * values.float().tanh()
    torch.testing.assert_close(skips[:, 0, 0].float(), exact, rtol=0.01, atol=1e-4, equal_nan=True)


@torch.no_grad()
def test_the_sigmoid_and_the_residual_are_exact_beyond_bf16():
    layer = _Layer(16, 16, 0, 1, last=False)
    for parameter in layer.parameters():
        parameter.zero_()
    gates = torch.linspace(-6, 6, 16)
    layer.dilated.bias.copy_(torch.cat([gates, torch.full([16], 20.0)]))
    layer.out.weight[16:] = torch.eye(16)
    state = torch.randn(1, 300, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    following, skips = layer.fused(state, torch.zeros_like(state), torch.zeros(1, 16), None)
    assert torch.equal(following, (state.float() * 0.5**0.5).bfloat16())
    # Half a unit in bf16's last place, and the 1e-4 that the kernel allows each factor.
    rounding = 2 ** (gates.sigmoid().log2().floor() - 8)
    assert ((skips[0, 0] - gates.sigmoid()).abs() <= rounding + 2e-4 * gates.sigmoid()).all()


def network_and_inputs(channels=16, n_mels=16):
    torch.manual_seed(0)
    network = WaveNet(1, 0, n_mels, channels, 32, 4, 3, (2, 3))
    torch.nn.init.normal_(network.out.weight)
    condition = Condition(sequence=torch.randn(2, n_mels, 50))
    return network, (torch.randn(2, 1, 300), torch.tensor([3.0]), condition)  # One time for both.


@torch.no_grad()
def test_a_network_in_bf16_uses_it_with_or_without_held_projections(calls):
    network, inputs = network_and_inputs()
    exact = network(*inputs)
    assert not calls
    with torch.autocast("cpu"):
        outputs = [network(*inputs)]
        with sampling_cache():
            outputs += [network(*inputs), network(*inputs)]
    assert calls == ["forward"] * 12
    assert all((output - exact).norm() < 0.02 * exact.norm() for output in outputs)


@pytest.mark.parametrize("sizes", [(24, 16), (16, 100)])
def test_other_widths_are_left_to_pytorch(calls, sizes):
    network, inputs = network_and_inputs(*sizes)
    with torch.autocast("cpu"):
        assert network(*inputs).isfinite().all() and not calls


def test_a_mel_for_too_few_clips_never_reaches_the_kernels(calls):
    network, (x, time, condition) = network_and_inputs()
    with torch.autocast("cpu"), pytest.raises(IndexError):
        network(x, time, Condition(sequence=condition.sequence[:1]))
    assert not calls


def test_fake_tensors_never_reach_the_kernels(calls):
    with FakeTensorMode(), torch.autocast("cpu"):
        network, inputs = network_and_inputs()
        assert network(*inputs).shape == (2, 1, 300) and not calls


def test_without_a_compiler_it_says_so_once_and_goes_on(calls, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(wavenet_fused, "_kernels", cache(wavenet_fused._kernels.__wrapped__))
    network, inputs = network_and_inputs()
    with pytest.warns(UserWarning, match="name it in CXX") as warned, torch.autocast("cpu"):
        output = network(*inputs)
    assert len(warned) == 1 and not calls
    assert (output - network(*inputs)).norm() < 0.03 * output.norm()
