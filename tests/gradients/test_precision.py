"""float32, float16 and bfloat16, whether the inputs have that dtype or the op uses it inside."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.gradients.harness import custom, edges, normal, skewed, tampered

pytestmark = pytest.mark.slow

# The smallest error that each dtype must show, with room to spare over its promised floor.
FACTORS = {torch.float32: 1.01, torch.float16: 1.05, torch.bfloat16: 1.5}
FLOORS = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-1}
OPS = {
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "relu": F.relu,
    "exp": torch.exp,
    "softmax": lambda x: x.softmax(-1),
    "log softmax": lambda x: x.log_softmax(-1),
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "rms norm": lambda x: (x.float() * x.float().square().mean(-1, keepdim=True).rsqrt()).to(x.dtype),
    "gram": lambda x: x @ x.T,
    "sum of squares": lambda x: x.square().sum(-1),
    "mean square": lambda x: x.square().mean(),
    "amax": lambda x: x.amax(-1),
    "cumsum": lambda x: x.cumsum(-1),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None] / 2] * 3),
    "dropout": lambda x: F.dropout(x, 0.3),
    "noise": lambda x: x * torch.randn_like(x),
    "faint noise": lambda x: x * (1 + torch.randn_like(x) / 200),
}
by_dtype = pytest.mark.parametrize("dtype", FACTORS, ids=str)


@by_dtype
@pytest.mark.parametrize("shape", [(4, 6), (48, 64)], ids=str)
@pytest.mark.parametrize("op", OPS)
def test_inputs_in_low_precision(check, op, shape, dtype):
    factor = 3 if op == "amax" else FACTORS[dtype]  # Rounding makes ties, which share the gradient.
    check.tells_apart(OPS[op], normal(*shape, dtype=dtype), factor=factor)


@by_dtype
@pytest.mark.parametrize("size", [10, 2000])
def test_the_floor(check, size, dtype):
    assert check.passes(lambda x: x * 1, normal(size, dtype=dtype)).floor <= FLOORS[dtype]
    check.fails(lambda x: skewed(x, 1 + 1.2 * max(FLOORS[dtype], 1e-3), 3), normal(size, dtype=dtype))


@by_dtype
@pytest.mark.parametrize("size", [10, 2000])
def test_a_backward_that_is_wrong_only_in_its_own_dtype(check, size, dtype):
    x = normal(size, dtype=dtype)
    result = check.fails(lambda x: skewed(x, 1 if x.dtype == torch.float64 else 1.5, 3), x)
    assert "right in float64" in result.headline
    assert result.worst[0].variable_index == (3,)


@by_dtype
@pytest.mark.parametrize("size", [10, 2000])
def test_an_op_that_refuses_float64(check, size, dtype):
    def only(x):
        assert x.dtype == dtype
        return x.sin()

    check.tells_apart(only, normal(size, dtype=dtype), factor=2)
    weight = normal(4, size, dtype=dtype)
    check.tells_apart(lambda x: weight @ x, normal(size, dtype=dtype), factor=FACTORS[dtype])


@by_dtype
def test_kinks(check, dtype):
    for op in (F.relu, torch.abs, lambda x: x.amax(-1), lambda x: x.sort().values):
        check.passes(op, edges(4, 6).to(dtype))
        check.passes(op, edges(40, 60).to(dtype))


@by_dtype
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.LayerNorm(64), nn.Linear(64, 8)), (16, 32)),
        (
            lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            (4, 3, 12, 12),
        ),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32), (6, 2, 16)),
        (lambda: nn.GRU(8, 8), (5, 3, 8)),
    ],
    ids=["perceptron", "convolutions", "transformer", "gru"],
)
def test_networks(check, build, shape, dtype):
    check.passes(build().to(dtype), normal(*shape, dtype=dtype))


def test_overflow_in_half_precision(check):
    check.fails(lambda x: tampered(x, lambda g: g * 6e4 * 4 / 6e4 / 4), normal(5, dtype=torch.float16))


@pytest.mark.parametrize("shape", [(4, 6), (40, 60)], ids=str)
@pytest.mark.parametrize("op", OPS)
def test_float32_inside(check, op, shape):
    check.tells_apart(lambda x: OPS[op](x.float()).double(), normal(*shape))


@pytest.mark.parametrize("size", [6, 2000])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_inside(check, dtype, size):
    for outer in (torch.float32, torch.float64):
        check.tells_apart(lambda x: x.to(dtype).tanh().to(x.dtype), normal(size, dtype=outer), factor=1.5)


def test_autocast(check):
    module = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8))
    op = torch.autocast("cpu", torch.bfloat16)(lambda x: module(x).float().softmax(-1))
    check.tells_apart(op, normal(4, 16, dtype=torch.float32), factor=2)


@pytest.mark.parametrize("size", [6, 2000])
def test_float32_where_torch_cannot_see_it(check, size):
    def sine(x):
        return torch.from_numpy(np.sin(x.detach().numpy().astype(np.float32)).astype(np.float64))

    check.tells_apart(custom(sine, lambda g, x: g * x.cos()), normal(size))
    check.tells_apart(custom(lambda x: sine(x) + x, lambda g, x: g * x.cos() + g), normal(size))


@pytest.mark.parametrize("size", [6, 2000])
def test_a_solver_that_stops_early(check, size):
    def cube_root(x):
        low, high = torch.zeros_like(x), torch.full_like(x, 4)
        for _ in range(26):
            middle = (low + high) / 2
            low, high = torch.where(middle**3 < x, middle, low), torch.where(middle**3 < x, high, middle)
        return low

    check.tells_apart(custom(cube_root, lambda g, x: g / (3 * cube_root(x) ** 2)), 1 + normal(size).abs())
