"""Second derivatives and forward mode."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.function import once_differentiable

from tests.gradients.harness import custom, edges, normal, skewed

pytestmark = pytest.mark.slow

OPS = {
    "tanh": torch.tanh,
    "linear": lambda x: 3 * x,
    "sum": torch.sum,
    "relu": F.relu,
    "softmax": lambda x: x.softmax(-1),
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "amax": lambda x: x.amax(-1),
    "dropout": lambda x: F.dropout(x).sin(),
    "in place": lambda x: x.mul_(2).sigmoid_(),
    "complex": lambda x: torch.fft.fft(x).abs(),
    "float32 inside": lambda x: x.float().sin().to(x.dtype),
    "tiny": lambda x: 1e-9 * x.sin(),
}
by_shape = pytest.mark.parametrize("shape", [(3, 4), (40, 50)], ids=str)
by_dtype = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)


@by_shape
@by_dtype
@pytest.mark.parametrize("op", OPS)
def test_right_ops(check, op, dtype, shape):
    check.passes(OPS[op], normal(*shape, dtype=dtype), second=True)
    check.passes(OPS[op], normal(*shape, dtype=dtype), forward_ad=True)


@by_shape
@pytest.mark.parametrize("op", [F.relu, torch.abs, F.elu, lambda x: x.relu().square(), lambda x: x.amax(-1)])
def test_on_kinks(check, op, shape):
    check.passes(op, edges(*shape), second=True)
    check.passes(op, edges(*shape), forward_ad=True)


@by_shape
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_wrong_second_derivatives(check, dtype, shape):
    x = normal(*shape, dtype=dtype)
    x[0, 2] = 1
    check.passes(custom(torch.sin, lambda g, x: g * x.cos()), x, second=True)
    one_entry = custom(torch.sin, lambda g, x: g * skewed(x, 1.5, 2).cos())
    check.passes(one_entry, x)
    assert check.fails(one_entry, x, second=True, says="second-order").worst[0].variable_index == (0, 2)
    check.fails(custom(torch.sin, lambda g, x: g * x.detach().cos()), x, second=True, says="`x` is missing")
    check.fails(custom(torch.sin, lambda g, x: g.detach() * x.cos()), x, second=True, says="incoming")
    check.fails(custom(torch.sin, lambda g, x: (g * x.cos()).detach()), x, second=True, says="missing")


def test_a_backward_that_declines_to_be_differentiated(check):
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            return g * ctx.saved_tensors[0].cos()

    check.fails(Once.apply, normal(4), second=True, says="once_differentiable")


def test_a_first_derivative_that_is_nan(check):
    check.fails(lambda x: x.square().sum().sqrt(), 0 * normal(3), second=True, says="is NaN")


def test_second_derivatives_of_a_network(check):
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Tanh())
    check.passes(module.double(), normal(3, 2, 12, 12), second=True)


@by_shape
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_wrong_forward_mode(check, dtype, shape):
    def sine(jvp, scale=1.0):
        return lambda x: scale * custom(torch.sin, lambda g, x: g * x.cos(), jvp)(x)

    x, one = normal(*shape, dtype=dtype), torch.ones(shape, dtype=dtype)
    x[0, 2], one[0, 2] = 0.5, 1.5
    check.passes(sine(lambda t, x: t * x.cos()), x, forward_ad=True)
    check.passes(sine(lambda t, x: -t), x)
    for scale in (1.0, 1e-9):
        result = check.fails(sine(lambda t, x: t * one * x.cos(), scale), x, forward_ad=True, says="jvp")
        assert result.worst[0].variable_index == (0, 2)
    check.fails(sine(lambda t, x: -t * x.cos()), x, forward_ad=True, says="sign")
    check.fails(sine(lambda t, x: x.cos()), x, forward_ad=True, says="jvp")
    check.fails(sine(lambda t, x: t * torch.nan), x, forward_ad=True, says="NaN")
    check.fails(sine(None), x, forward_ad=True, says="needs a `jvp`")
    if dtype != torch.float64:
        narrow = sine(lambda t, x: t * x.cos() * (1 if x.dtype == torch.float64 else 2))
        check.fails(narrow, x, forward_ad=True, says="jvp")


def test_forward_over_reverse(check):
    check.passes(torch.tanh, normal(5), second=True, forward_ad=True)
    cosine = custom(torch.cos, lambda g, x: -g * x.sin(), lambda t, x: t * x.sin())
    sine = custom(torch.sin, lambda g, x: g * cosine(x), lambda t, x: t * x.cos())
    check.passes(sine, normal(5), second=True)
    check.fails(sine, normal(5), second=True, forward_ad=True, says="jvp")
