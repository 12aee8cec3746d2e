"""What autograd may really do to an op, and what the op may do to its surroundings."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.gradients.harness import custom, normal, skewed, tampered

NONLINEAR = {
    "ignored": torch.ones_like,
    "sign": torch.sign,
    "abs": torch.abs,
    "positive part": F.relu,
    "squared": torch.square,
    "clipped": lambda g: g.clamp(-1, 1),
    "clipped far out": lambda g: g.clamp(-1e4, 1e4),
    "norm clipped": lambda g: g * (5 / g.norm()).clamp(max=1),
    "normalised": lambda g: g / g.norm(),
    "offset": lambda g: g + 1e-3,
    "small values dropped": lambda g: g * (g.abs() > 1e-3),
}


@pytest.mark.parametrize("size", [1, 6, 2000])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("change", NONLINEAR)
def test_a_backward_that_is_not_linear(check, change, dtype, size):
    result = check.fails(lambda x: tampered(x, NONLINEAR[change]), normal(size, dtype=dtype))
    assert result.pattern == "nonlinear"


@pytest.mark.parametrize("size", [6, 2000])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("change", ["clipped", "clipped far out", "norm clipped"])
def test_deliberate_clipping(check, change, dtype, size):
    x = normal(size, dtype=dtype)
    check.passes(lambda x: tampered(x, NONLINEAR[change]).exp(), x, linear=False)
    check.fails(lambda x: tampered(skewed(x, 1.5, 2), NONLINEAR[change]).exp(), x, linear=False)


@pytest.mark.parametrize("size", [6, 2000])
def test_a_backward_that_changes_between_runs(check, size):
    jitter = np.random.default_rng(0)
    op = lambda x: tampered(x, lambda g: g * (1 + 1e-7 * torch.from_numpy(jitter.random(size))))  # noqa: E731
    assert check.fails(op, normal(size), says="nondet_tol").pattern == "nondeterministic"
    check.passes(op, normal(size), nondet_tol=1e-6)


def raw(tensor):
    """The tensor as a kernel sees it that takes a pointer and no strides."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(tensor.shape)


@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 3, 4, 5), (50, 60)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_strides(check, dtype, shape):
    x = normal(*shape, dtype=dtype)
    check.fails(custom(torch.sin, lambda g, x: raw(g) * x.cos()), x, says="incoming gradient is strided")
    check.fails(custom(torch.sin, lambda g, x: g * raw(x).cos()), x, says="inputs are strided")
    check.fails(custom(lambda x: raw(x).sin(), lambda g, x: g * raw(x).cos()), x, says="inputs are strided")
    check.passes(custom(torch.sin, lambda g, x: raw(g.contiguous()) * x.cos()), x)


def test_a_kernel_that_needs_all_its_tensors_in_one_layout(check):
    def backward(g, x):
        if x.stride() != g.stride() and not x.is_contiguous():
            return raw(g) * raw(x).cos()
        return g * x.cos()

    check.fails(custom(torch.sin, backward), normal(3, 4), says="strided")


def test_refusing_strides(check):
    result = check.passes(lambda x: x.view(-1).sin(), normal(3, 4))
    assert "refuses" in result.notes[0]
    flat = custom(torch.sin, lambda g, x: (g.view(-1) * x.cos().reshape(-1)).view(x.shape))
    check.fails(flat, normal(3, 4), says="`.contiguous()`")


def test_parameters_keep_their_layout(check):
    class Scale(nn.Linear):
        def forward(self, x):
            return custom(torch.mul, lambda g, x, w: (g * raw(w), g * x))(x, self.weight)

    check.passes(Scale(4, 3).double(), normal(3, 4))


@pytest.mark.parametrize("size", [6, 2000])
def test_ops_in_place(check, size):
    x = normal(size)
    before = x.clone()
    check.tells_apart(lambda x: x.mul_(2).sigmoid_(), x)
    check.tells_apart(lambda x, y: x.add_(y.mul_(3)).relu_(), x, normal(size))
    check.passes(custom(torch.sin, lambda g, x: g.mul_(x.cos())), x)
    assert torch.equal(x, before)


def test_a_backward_that_runs_only_once(check):
    class Frugal(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.cos()
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.__dict__.pop("slope")

    check.tells_apart(Frugal.apply, normal(6))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(check, reentrant):
    check.passes(lambda x: checkpoint(lambda x: F.dropout(x.sin()), x, use_reentrant=reentrant), normal(20))
    check.fails(lambda x: checkpoint(lambda x: skewed(x, 2, 3), x, use_reentrant=reentrant), normal(20))


RANDOM = {
    "dropout": F.dropout,
    "rrelu": lambda x: F.rrelu(x, training=True),
    "gumbel": F.gumbel_softmax,
    "numpy": lambda x: x * torch.from_numpy(np.random.rand(*x.shape)),
    "python": lambda x: x * random.uniform(1, 2),
    "permutation": lambda x: x[torch.randperm(len(x))].sin(),
    "rsample": lambda x: torch.distributions.Normal(x, x.exp()).rsample(),
}


@pytest.mark.parametrize("shape", [(4, 6), (50, 60)], ids=str)
@pytest.mark.parametrize("op", RANDOM)
def test_random_ops(check, op, shape):
    check.tells_apart(RANDOM[op], normal(*shape))


def test_buffers_are_restored(check):
    class Counting(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) * self.num_batches_tracked

    module = Counting(4).double()
    check.passes(module, normal(8, 4))
    assert module.num_batches_tracked == 0
    assert not module.running_mean.any()
