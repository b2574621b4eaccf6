"""Each function is traced once, and must then do what PyTorch does at several lengths."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from einops import rearrange

from unhiss.audio.hops import coverage
from unhiss.audio.stft import Stft
from unhiss.onnx.traced import Untraceable
from unhiss.onnx.tracer import Axis, Port, trace
from unhiss.runtime.recurrence import recur

WEIGHTS = torch.randn(6, 4, 3, generator=torch.Generator().manual_seed(0))
INPUT = {"x": Port([Axis("batch"), 4, Axis("length", 5)])}


def traced(function, inputs=INPUT):
    return trace(lambda x: function(x).flatten(), inputs, "y", ["values"])


def through_views(x):
    x = x.clone()
    inner, row = x[..., 1:-1], x[:, 2]
    inner.mT.mul_(3)
    x[:, 1:, :2] += 1
    x[:, 0] = row
    return torch.cat([row, inner.sum(1)], -1)


def in_place_on_pairs(x):
    z = torch.complex(x, x.flip(-1))
    torch.view_as_real(z).lerp_(torch.view_as_real(z.conj().resolve_conj() * 2j), 0.3)
    return torch.view_as_real(z / (z.sgn() + 2) + torch.polar(z.abs(), z.angle() / 2))


def running_mean(x):
    def step(k, mean):
        mean = mean.lerp(x[..., k], 0.3)
        return mean, recur(k % 3, lambda _, y: (y.sin(), None), mean)[0]

    return recur(x.shape[-1], step, torch.zeros_like(x[..., 0]))[1]


FUNCTIONS = {
    "views": through_views,
    "pairs": in_place_on_pairs,
    "loops": running_mean,
    "slices": lambda x: torch.cat([x[..., -7:], x[..., 2:9:3], x[..., 6 - x.shape[-1] :]], -1),
    "groups": lambda x: rearrange(F.pad(x, (0, -x.shape[-1] % 3)), "b f (n p) -> b n (p f)", p=3),
    "transposed": lambda x: (x.mT @ WEIGHTS[0]).mT.reshape(x.shape[0], -1).cumsum(-1),
    "running sums": lambda x: x.cumsum(1) + x.mT.cumsum(1).mT + (x > 0).cumsum(-1),
    "signs": lambda x: (1e-30 * x).sign() + (1e30 * x.round()).sign() + (3 * x).long().sign(),
    "one feature": lambda x: F.linear(x[:, :1].mT, WEIGHTS[:, :1, 0], WEIGHTS[:, 1, 1]),
    "windows": lambda x: x.unfold(-1, 5, 2) * WEIGHTS.flatten()[:5],
    "padding": lambda x: sum(F.pad(x, (2, 3), k) for k in ("reflect", "circular", "replicate")),
    "ranks": lambda x: x.kthvalue(1 + x.shape[-1] // 5).values + x.median(-1).values * x.argmax(-1),
    "running peak": lambda x: x.cummax(-1).values,
    "pools": lambda x: F.max_pool1d(x, 3, 1, 1) + F.avg_pool1d(x, 5, 1, 2, count_include_pad=False),
    "adaptive": lambda x: F.adaptive_avg_pool1d(x, 3),
    "layers": lambda x: F.group_norm(F.gelu(F.conv1d(x, WEIGHTS, None, 2, 2, 2)), 2),
    "attention": lambda x: F.scaled_dot_product_attention(x.mT, x.mT.cos(), x.mT.exp()),
    "einsum": lambda x: torch.einsum("bft,kf->tbk", x, WEIGHTS[..., 0]),
    "powers": lambda x: x.abs() ** 0.3 + x.abs() ** 2.5 + 2**x + (x - 9) ** -2 + F.softplus(x),
    "whole numbers": lambda x: (9 * x).long() // 4 + (9 * x).long() % 4 + (3 * x).frac() + x % 0.7,
    "picks": lambda x: x[..., (3 * torch.arange(7)) % x.shape[-1]].where(x[..., :1] > 0, 2.0),
    "stft": lambda x: torch.view_as_real(Stft(13, 3, 10)(x)),
    "istft": lambda x: Stft(12, 5, 12).inverse(Stft(12, 5, 12)(x) * 1j, x.shape[-1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_graph_does_what_pytorch_does(name, open_graph):
    model = traced(FUNCTIONS[name])
    onnx.checker.check_model(model, full_check=True)
    session = open_graph(model.SerializeToString())
    for batch, length in (1, 5), (3, 6), (2, 37):
        x = torch.randn(batch, 4, length, generator=torch.Generator().manual_seed(length))
        (actual,) = session.run(None, {"x": x.numpy()})
        expected = FUNCTIONS[name](x).flatten()
        torch.testing.assert_close(torch.from_numpy(actual), expected, atol=2e-5, rtol=1e-5)


# One, two and three stages; odd factors; and a prime that is left to onnxruntime.
@pytest.mark.parametrize("size", [2, 63, 256, 375, 742, 4096, 1031])
def test_fourier_transforms_of_any_size(size, open_graph):
    def both(x):
        spectrum = torch.fft.rfft(x)
        back = torch.fft.irfft(spectrum * (1 + 2j), size)
        return torch.cat([spectrum.real, spectrum.imag, size**0.5 * back], -1) / size**0.5

    session = open_graph(traced(both, {"x": Port([Axis("rows"), size])}).SerializeToString())
    x = torch.randn(3, size, generator=torch.Generator().manual_seed(0))
    (actual,) = session.run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(actual), both(x).flatten(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x.shape[-1] > 5 else -x, "branches"),
        (lambda x: x if x.sum() else -x, "branches"),
        (lambda x: x * len(x), "len"),
        (lambda x: x * float(x.sum()), "__float__"),
        (lambda x: x[x > 0], "mask"),
        (lambda x: x.sum(1, dtype=torch.float64), "unusual"),
        (lambda x: torch.zeros(1).add_(x.sum()), "in place"),
        (lambda x: x.permute(2, 1, 0).mul_(2), "writes into"),
        (torch.fft.rfft, "size of an FFT"),
    ],
)
def test_nothing_that_depends_on_the_input_is_frozen(function, reason):
    with pytest.raises(Untraceable, match=reason):
        traced(function)


def test_the_sums_of_windows_do_not_swell_a_graph_of_fixed_length():
    stft, length = Stft(64, 16, 64), 2**18

    def divided(x):
        sums = coverage(stft.window, 16, length // 32).flatten()[: length // 2]
        return stft.inverse(stft(x), length)[: length // 2] / sums

    assert traced(divided, {"x": Port([length])}).ByteSize() < length // 4


def test_a_branch_that_holds_for_every_input_is_taken():
    model = traced(lambda x: x.exp() if x[..., 2:].shape[-1] + 2 == x.shape[-1] >= 5 else x.sin())
    operators = {node.op_type for node in model.graph.node}
    assert "Exp" in operators and "Sin" not in operators


@pytest.mark.parametrize(
    "size, hop",
    [(64, 16), (128, 32), (128, 48), (128, 100), (225, 45), (800, 200), (2048, 128), (4096, 1024)],
)
def test_an_stft_and_its_inverse_at_sizes_that_convolve_and_that_do_not(size, hop, open_graph):
    stft = Stft(size, hop, size - 2)

    def there_and_back(x):
        spectrum = stft(x)
        back = stft.inverse(spectrum * (1 + 2j), x.shape[-1] - hop)
        return torch.cat([torch.view_as_real(spectrum).flatten() / size**0.5, back.flatten()])

    inputs = {"x": Port([Axis("batch"), 2, Axis("length", size)])}
    session = open_graph(traced(there_and_back, inputs).SerializeToString())
    for batch, length in (1, 2 * size), (3, 5 * size + 7):
        x = torch.randn(batch, 2, length, generator=torch.Generator().manual_seed(0))
        actual = torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
        torch.testing.assert_close(actual, there_and_back(x), atol=1e-4, rtol=0)
