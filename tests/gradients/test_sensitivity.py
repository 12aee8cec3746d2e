"""An entry outside the tolerance is caught at any size, and errors inside it pass."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.gradients.harness import custom, normal, skewed, uniform, values

pytestmark = pytest.mark.slow

SMOOTH = {
    "sin": torch.sin,
    "softmax": lambda x: x.softmax(-1),
    "sum of squares": lambda x: x.square().sum(),
    "mean": lambda x: x.mean(),
    "mean square": lambda x: x.square().mean(),
    "cumsum": lambda x: x.cumsum(-1),
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "gram": lambda x: x @ x.T,
    "logsumexp": lambda x: x.logsumexp(0),
    "fft": lambda x: torch.fft.rfft(x),
    "loud and quiet outputs": lambda x: (1e-3 * x[1:].tanh(), 1e5 * x[0].exp()),
}


@pytest.mark.parametrize("shape", [(3, 4), (100, 200)], ids=str)
@pytest.mark.parametrize("op", SMOOTH)
def test_one_entry(check, op, shape):
    check.tells_apart(SMOOTH[op], normal(*shape))


@pytest.mark.parametrize("size", [8, 2000])
@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e12])
def test_scale_of_the_output(check, scale, size):
    check.tells_apart(lambda x: scale * x.sin(), normal(size))
    check.fails(lambda x: scale * skewed(x, 0).sin(), normal(size), says="missing")


@pytest.mark.parametrize("size", [8, 2000])
@pytest.mark.parametrize("scale", [1e-12, 1e-5, 1e3, 1e12])
@pytest.mark.parametrize("op", ["square", "normalize", "log", "reciprocal", "sine"])
def test_scale_of_the_input(check, op, scale, size):
    ops = {"normalize": lambda x: x / x.norm(), "sine": lambda x: (x / scale).sin()}
    check.tells_apart(ops.get(op) or getattr(torch, op), scale * uniform(0.5, 2, size))


@pytest.mark.parametrize("size", [8, 2000])
@pytest.mark.parametrize("frequency", [1e2, 1e4, 1e6])
def test_sharp_curvature(check, frequency, size):
    check.tells_apart(lambda x: (frequency * x).sin(), normal(size))


@pytest.mark.parametrize("size", [8, 2000])
@pytest.mark.parametrize("offset", [1e4, 1e8])
def test_large_offset(check, offset, size):
    check.tells_apart(lambda x: x.sin() + offset, normal(size))
    check.tells_apart(lambda x: (x.sin() + offset) - offset, normal(size))
    check.tells_apart(torch.sin, normal(size) + offset)


@pytest.mark.parametrize("size", [30, 20_000])
def test_large_outputs_do_not_drown_small_ones(check, size):
    x = torch.linspace(0, 30, size, dtype=torch.float64)
    check.passes(torch.exp, x)
    assert check.fails(lambda x: skewed(x, 1.05, 1).exp(), x).worst[0].variable_index == (1,)


@pytest.mark.parametrize("size", [10, 2000])
def test_inputs_over_many_decades(check, size):
    x = torch.logspace(-12, 12, size, dtype=torch.float64)
    for op in (torch.log, torch.sqrt, torch.square):
        check.tells_apart(op, x)


@pytest.mark.parametrize("size", [10, 2000])
def test_a_quiet_input_beside_a_loud_one(check, size):
    x, y = normal(size), normal(size)
    check.tells_apart(lambda x, y: 1e-6 * x.sin() + y.sin(), x, y, factor=2)


@pytest.mark.parametrize("size", [10, 20_000])
def test_errors_inside_the_tolerance(check, size):
    x, wobble = normal(size), 1 + uniform(-9e-4, 9e-4, size)
    check.passes(lambda x: skewed(x, 1.0009).exp(), x)
    check.passes(custom(torch.exp, lambda g, x: g * x.exp() * wobble), x)
    check.passes(custom(torch.exp, lambda g, x: g * (x.exp() + 9e-6)), x)
    check.passes(custom(lambda x: x.exp().sum(), lambda g, x: g * x.exp() * wobble), x)
    check.fails(lambda x: skewed(x, 1.0012).exp(), x)


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("reduce", [torch.clone, torch.sum])
def test_an_outlier_among_errors_inside_the_tolerance(check, reduce, size):
    check.tells_apart(lambda x: reduce(3 * skewed(x, 1.0005)), normal(size), factor=1.002)


@pytest.mark.parametrize("differentiable", [True, False])
def test_an_outlier_among_scattered_errors(check, differentiable):
    wobble = 1 + uniform(-5e-4, 5e-4, 20_000)
    op = custom(torch.clone, lambda g, _: (g if differentiable else g.detach()) * wobble)
    check.tells_apart(op, normal(20_000), factor=1.01)


def test_written_tolerances_are_taken_as_they_are(check):
    for x in (normal(8), normal(2000)):
        check.passes(lambda x: 1e-6 * skewed(x, 0).sin(), x, atol=1e-5)
        check.passes(lambda x: skewed(x, 1.05).sin(), x, rtol=0.1)
        check.passes(lambda x: skewed(x, 1.05, 3).sin(), x, atol=0.1)
        check.fails(lambda x: skewed(x, 1 + 1e-5, 3) * 2, x, rtol=1e-6, atol=1e-8)
        check.passes(torch.sin, x, rtol=0, atol=0)
        check.passes(torch.sin, x, eps=1e-2)
        check.fails(lambda x: skewed(x, 1.05, 3) * 2, x, eps=1e-13)


@pytest.mark.parametrize("size", [6, 2000])
def test_an_entry_that_should_be_zero(check, size):
    def leaky(g, x):
        g = g.clone()
        g[2] += 1e-4 * g[5]
        return g

    worst = check.fails(custom(torch.clone, leaky), normal(size), says="should be zero").worst[0]
    assert (worst.variable_index, worst.output_index) == ((2,), (5,))


@pytest.mark.parametrize("size", [6, 2000])
def test_gradients_that_are_truly_zero(check, size):
    x = normal(size)
    for op in (torch.floor, torch.sign, lambda x: x * 0, lambda x: x.softmax(0).sum(), lambda x: x - x):
        check.passes(op, x)
    check.passes(lambda x: x.sin().square() + x.cos().square(), x)
    check.passes(lambda x: x**3, 0 * x)
    check.passes(torch.cos, 0 * x)
    check.passes(torch.tanh, 30 + x)
    check.passes(torch.sigmoid, 50 * x)
    check.passes(lambda x: (1000 * x).softmax(0), x)
    check.passes(lambda x, unused: x.sin(), x, x.clone())


def test_the_floor_is_told_when_it_is_above_atol(check):
    assert not check.passes(torch.sin, normal(1000)).notes
    result = check.passes(torch.amax, values(1e12, 1, 2))
    assert result.floor > 1e-5
    assert "above atol" in result.notes[0]


def test_a_pass_costs_the_same_at_any_size(check):
    small, large = (check.passes(torch.sin, normal(size)).calls for size in (1000, 300_000))
    assert large.forward <= small.forward + 8 <= 30
    assert large.backward <= small.backward + 4 <= 20


def test_locating_grows_with_the_logarithm(check):
    small, large = (check.fails(lambda x: skewed(x, 2, 7) * 3, normal(n)).calls for n in (2000, 200_000))
    assert large.forward + large.backward <= small.forward + small.backward + 60 <= 600


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.LSTM(8, 16, 2), (5, 3, 8)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32), (6, 2, 16)),
        (
            lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)),
            (4, 3, 16, 16),
        ),
        (lambda: nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ELU()), (64, 64)),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)).eval(), (4, 8)),
    ],
    ids=["lstm", "transformer", "convolutions", "perceptron", "spectral norm"],
)
def test_networks(check, build, shape):
    module = build().double()
    check.passes(module, normal(*shape))
    check.tells_apart(lambda x: module(x), normal(*shape))


def test_a_large_op_with_much_curvature_takes_few_calls(check):
    def op(x):
        return (40 * x).sin().sum(0)

    x = normal(50, 60)
    assert check.passes(op, x).calls.forward < 50
    check.tells_apart(op, x, factor=1.003)


def test_a_wrong_entry_is_found_where_its_sparse_row_has_no_value(check):
    def op(x):
        return x.sin() + (torch.arange(len(x)) == 5) * x[40_000].detach()

    worst = check.fails(op, normal(60_000)).worst[0]
    assert (worst.output_index, worst.variable_index) == ((5,), (40_000,))


def test_one_wrong_entry_among_many_takes_few_calls(check):
    result = check.fails(lambda x: skewed(x, 1.05, 43_210) * 2, normal(600_000))
    assert result.worst[0].variable_index == (43_210,)
    assert "in 1 of 600,000 entries" in result.headline
    assert result.calls.backward < 24
    assert result.calls.forward < 95
