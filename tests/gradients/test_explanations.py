"""A failure names the variable, the pattern, the worst entry and the extent."""

import json

import pytest
import torch

from tests.gradients.harness import custom, normal, skewed, tampered, text_of

by_shape = pytest.mark.parametrize("shape", [(4, 4), (60, 60)], ids=str)
PATTERNS = {
    "sign": (torch.neg, "has the wrong sign in all"),
    "factor": (lambda g: 2.5 * g, "constant factor of 2.5 in all"),
    "missing": (torch.zeros_like, "is missing (zero)"),
    "transposed": (torch.t, "is transposed"),
    "nan": (lambda g: g * torch.nan, "is NaN"),
}


@by_shape
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns(check, pattern, dtype, shape):
    change, phrase = PATTERNS[pattern]
    x, y = normal(*shape, dtype=dtype), normal(*shape, dtype=dtype)
    result = check.fails(lambda x, y: x.sin() @ tampered(y, change), x, y)
    assert result.pattern == pattern
    assert result.headline.startswith("The gradient for `y`")
    assert phrase in result.headline
    assert result.factor == (pytest.approx(2.5, rel=1e-3) if pattern == "factor" else None)
    assert len(text_of(result)) < 600
    json.dumps(result.to_json(), allow_nan=False)


@by_shape
def test_swapped_inputs(check, shape):
    op = custom(torch.mul, lambda g, x, y: (g * x, g * y))
    assert check.fails(op, normal(*shape), normal(*shape), says="swapped").pattern == "swapped"


@by_shape
def test_a_jacobian_that_was_not_transposed(check, shape):
    matrix = normal(*shape)
    op = custom(lambda x: matrix @ x, lambda g, _: matrix @ g)
    assert check.fails(op, normal(shape[0])).pattern == "transposed"


@by_shape
def test_one_entry(check, shape):
    x = normal(*shape)
    result = check.fails(lambda x, y: 2 * skewed(x, 1.5, shape[1] + 2) + y, x, x.clone())
    assert f"in 1 of {x.numel():,} entries" in result.headline
    assert result.pattern == "entries"
    assert "d output[1, 2] / d x[1, 2]: backward gives 3, finite differences give 2." in result.details[0]
    assert "No error shows in the gradient for `y`." in result.details
    (worst,) = result.to_json()["worst"]
    assert (worst["analytic"], worst["numeric"]) == pytest.approx((3, 2))


def test_how_many_are_wrong(check):
    check.fails(lambda x: skewed(x, 2, slice(7)), normal(100), says="in 7 of 100 entries")
    check.fails(lambda x: skewed(x, 2, slice(5000)), normal(10_000), says="% of its 10,000 entries")


def test_a_second_wrong_variable_is_named(check):
    result = check.fails(lambda x, y: skewed(x, 3) + skewed(y, 2), normal(5), normal(5))
    assert "`x`" in result.headline
    assert "`y` is wrong too" in result.headline


def test_the_error_map_shows_where(check):
    result = check.fails(lambda x: skewed(x, 2, 3199), normal(3200))
    cells = torch.tensor(result.to_json()["error_map"]["cells"])
    assert cells.shape == (32, 32)
    assert cells.nonzero().tolist() == [[31, 31]]
