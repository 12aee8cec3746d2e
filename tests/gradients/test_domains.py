"""Steps stay inside the op's domain, and what cannot be checked is never passed."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.gradients.harness import custom, normal, skewed, uniform, values

pytestmark = pytest.mark.slow

NEAR_AN_EDGE = {
    "log": (torch.log, lambda gap: gap),
    "sqrt": (torch.sqrt, lambda gap: gap),
    "rsqrt": (torch.rsqrt, lambda gap: gap),
    "reciprocal": (torch.reciprocal, lambda gap: -gap),
    "entropy": (lambda x: -(x * x.log()).sum(), lambda gap: gap),
    "lgamma": (torch.lgamma, lambda gap: gap),
    "acos": (torch.acos, lambda gap: 1 - gap),
    "atanh": (torch.atanh, lambda gap: gap - 1),
    "logit": (torch.logit, lambda gap: 1 - gap),
    "cross entropy": (lambda x: F.binary_cross_entropy(x, torch.full_like(x, 0.3)), lambda gap: 1 - gap),
    "validated": (lambda x: torch.distributions.Normal(0, x).entropy(), lambda gap: gap),
}


@pytest.mark.parametrize("size", [4, 2000])
@pytest.mark.parametrize("gap", [1e-6, 1e-10])
@pytest.mark.parametrize("name", NEAR_AN_EDGE)
def test_near_an_edge(check, name, gap, size):
    op, place = NEAR_AN_EDGE[name]
    x = uniform(0.1, 0.9, size)
    x[1] = place(gap)
    x[2] = 0.7
    check.passes(op, x)
    for entry in (1, 2):
        result = check.fails(lambda x: op(skewed(x, 1.5, entry)), x)  # noqa: B023
        assert result.worst[0].variable_index == (entry,)


@pytest.mark.parametrize("size", [4, 2000])
def test_very_near_a_pole(check, size):
    x = uniform(0.1, 0.9, size)
    x[1] = 1e-30
    check.passes(torch.log, x)
    check.fails(lambda x: skewed(x, 2, 1).log(), x)


@pytest.mark.parametrize("size", [4, 2000])
def test_on_an_edge_with_a_finite_slope(check, size):
    x = uniform(0.1, 0.9, size)
    x[::2] = 0
    check.passes(lambda x: x**2.5 + x, x)
    check.passes(lambda x: x**1.5 + x, x)
    check.passes(lambda x: (x**2.5 + x).sum(), x)
    check.fails(lambda x: x**2.5 + skewed(x, 2, 1), x)
    check.fails(lambda x: x**2.5 + skewed(x, 2, 0), x)


def test_gradients_that_are_not_finite(check):
    x = values(0, 1, 4)
    assert check.fails(torch.sqrt, x, says="infinite in 1 of 3").pattern == "infinite"
    assert check.fails(lambda x: torch.where(x > 0, x.log(), 0), x, says="x[0] = 0").pattern == "nan"


def test_outside_the_domain(check):
    check.has_no_verdict(torch.log, values(1, -1), says="output[1] is NaN")
    check.has_no_verdict(torch.log, values(0, 0), says="infinite")


@pytest.mark.parametrize("size", [4, 50])
def test_masks_of_minus_infinity(check, size):
    mask = torch.ones(size, size, dtype=torch.bool).triu(1)
    x = normal(size, size)
    check.tells_apart(lambda x: x.masked_fill(mask, -torch.inf).softmax(-1), x)
    check.passes(lambda x: x.softmax(-1), x.masked_fill(mask, -torch.inf))
    check.passes(lambda x: x.softmax(-1), x.masked_fill(mask, -1e9))
    check.passes(lambda x: x.softmax(-1), x.masked_fill(mask, torch.finfo(x.dtype).min))
    check.passes(torch.nansum, x.masked_fill(mask, torch.nan))
    result = check.passes(lambda x: x.masked_fill(mask, -torch.inf).log_softmax(-1), x)
    assert "being infinite" in result.notes[0]


def test_nothing_to_check(check):
    check.has_no_verdict(torch.neg, torch.arange(3), says="No input or parameter needs a gradient")
    check.has_no_verdict(torch.sin, normal(0), says="No input or parameter needs a gradient")
    check.has_no_verdict(torch.argmax, normal(3), says="no floating-point values")
    check.has_no_verdict(torch.nansum, values(torch.nan, torch.nan), says="NaN or infinite")


def test_where_every_input_is_infinite_only_a_gradient_of_zeros_passes(check):
    x = values(-torch.inf, -torch.inf)
    check.passes(torch.exp, x, says="all zero")
    for wrong in (1.0, torch.nan):
        check.has_no_verdict(
            custom(torch.exp, lambda g, _, wrong=wrong: g * wrong), x, says="NaN or infinite"
        )
    check.has_no_verdict(torch.neg, x, says="NaN or infinite")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("size", [1, 3, 40, 2000])
def test_a_dropped_gradient_does_not_pass_where_every_input_is_on_a_jump(check, size, dtype):
    def dropped(x):
        return x * 0 + x.detach() + x.detach().sign()

    x = torch.zeros(size, dtype=dtype)
    assert check(dropped, x).verdict != "passed"
    assert check(lambda x: dropped(x).sum(), x).verdict != "passed"
    assert check(lambda x, _: dropped(x), x, normal(2)).verdict != "passed"


@pytest.mark.parametrize("size", [4, 2000])
def test_a_jacobian_of_zeros_passes_with_a_note(check, size):
    for op in (torch.round, lambda x: x * 0, lambda x: (x - 9).relu(), lambda x: x.softmax(0).sum()):
        result = check.passes(op, normal(size))
        assert "all zero" in result.notes[0]
        assert result.to_json()["all_zero"] is True
    for op in (torch.relu, lambda x: x * 1e-12, lambda x: x[0] * 1):
        result = check.passes(op, normal(size).abs())
        assert not result.all_zero
        assert not result.notes


@pytest.mark.parametrize("size", [4, 2000])
def test_noise_that_hides_everything(check, size):
    own, calls = np.random.default_rng(0), itertools.count()
    noisy = lambda x: x + torch.from_numpy(own.normal(size=size))  # noqa: E731
    check.has_no_verdict(noisy, normal(size), says="two calls on the same inputs give different values")
    check.has_no_verdict(lambda x: x + next(calls), normal(size), says="two calls")
    check.has_no_verdict(lambda x: x + 1e20, normal(size), says="Noise hides")
    assert check(lambda x: skewed(x, 0) + 1e20, normal(size)).verdict != "passed"
    assert check(lambda x: skewed(x, 2).sin() + 1e15, normal(size)).verdict != "passed"


@pytest.mark.parametrize("size", [4, 2000])
def test_detached_parts(check, size):
    x, y = normal(size), normal(size)
    check.fails(lambda x: x.detach().sin(), x, says="every output is detached")
    assert check.fails(lambda x, y: x * y.detach(), x, y, says="`y` is missing").pattern == "missing"
    check.fails(lambda x, y: x + 1e-7 * y.detach(), x, y, says="`y` is missing")
    check.fails(custom(torch.mul, lambda g, x, y: (g * y, None)), x, y, says="`y` is missing")
    check.fails(lambda x: x * x.detach(), x, says="constant factor of 0.5")
    check.fails(lambda x: x - x.mean().item(), x)
    check.passes(lambda x: (x - x.max().detach()).softmax(0), x)
    check.passes(lambda x, y: x * (y > 0), x, y)
    assert "`output[1]`" in check.passes(lambda x: (x.sin(), x.detach().cos(), x.argmax()), x).notes[0]
