import math
import re
import types

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from specrunner.core.tolerances import CLOSE, UNWRITTEN, Bounds, least_precise
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.tensors import name_of

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
numbers = st.floats(-1e4, 1e4) | st.sampled_from([0.0, math.inf, -math.inf, math.nan])
errors = st.sampled_from([0.0, 1e-9, 3e-7, 4e-6, 3e-5, 0.003, 0.05, 2.0])
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


class Holder:
    def __init__(self, value):
        self.value = value


def compare(actual, expected, bounds=None):
    def default(*dtypes):
        return CLOSE.bounds(least_precise(*map(name_of, dtypes)), UNWRITTEN)

    comparison = Comparison((lambda *_: bounds) if bounds else default)
    comparison.add("output", actual, expected)
    return comparison.verdict()


@seeded
@given(st.lists(st.tuples(numbers, errors, errors), min_size=1, max_size=3), st.sampled_from(DTYPES))
def test_the_verdict_is_that_of_assert_close(entries, dtype):
    expected, relative, absolute = torch.tensor(entries, dtype=torch.float64).T
    actual, expected = (expected * (1 + relative) + absolute).to(dtype), expected.to(dtype)
    try:
        torch.testing.assert_close(actual, expected)
    except AssertionError:
        assert compare(actual, expected).status == "failed"
    else:
        assert compare(actual, expected).status == "passed"


@seeded
@given(st.lists(st.tuples(st.floats(1e6, 1e9), st.floats(2e-5, 1e-2)), min_size=2, max_size=4))
def test_the_advised_tolerances_pass(entries):
    expected, error = torch.tensor(entries, dtype=torch.float64).T
    actual, strict = expected + error, Bounds(1e-15, 1e-6)
    advice = compare(actual, expected, strict).details[1]
    assert "would pass" in advice
    for bound, value in re.findall(r"`(\w+): (\S+)`", advice):
        looser = Bounds(**{"rtol": strict.rtol, "atol": strict.atol, bound: float(value)})
        assert compare(actual, expected, looser).status == "passed"
    for_all = re.findall(r"`atol: (\S+)`", " ".join(compare(list(actual), list(expected), strict).details))[
        -1
    ]
    assert compare(actual, expected, Bounds(strict.rtol, float(for_all))).status == "passed"


def test_no_tolerance_is_advised_for_more_than_rounding():
    assert "would pass" not in " ".join(compare(torch.tensor([6.0]), torch.tensor([1.0])).details)
    assert "would pass" not in " ".join(compare([1e6 + 1e-3, 6.0], [1e6, 1.0], Bounds(0, 1e-6)).details)


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (torch.tensor(2**60), torch.tensor(2**60 + 1), "differs"),
        (torch.tensor([True]), torch.tensor([False]), "differs"),
        (torch.tensor(math.inf), torch.tensor(-math.inf), "differs"),
        (torch.tensor(1j).conj(), torch.tensor(1j), "differs"),
        (torch.eye(2).to_sparse(), torch.ones(2, 2), "2 of 4 entries"),
        (np.array([1.0], ">f8"), torch.tensor([2.0]), "differs"),
        ((1, 2), (1, 2, 3), "lacks `output[2]`"),
        ({"a": 1, "{b}": 2}, {"a": 1}, 'has `output["{b}"]`'),
        ([None], [torch.ones(2)], "is None, but the expected value is a tensor of shape [2]"),
        (torch.ones(1), [torch.ones(1)], "a list of 1"),
        ("yes", "no", "is 'yes'"),
        (types.SimpleNamespace(x=torch.ones(2)), types.SimpleNamespace(x=torch.zeros(2)), "`output.x`"),
        (np.array([2**63], np.uint64), np.array([2**63 + 1], np.uint64), "differs"),
    ],
)
def test_a_difference_is_found_and_worded(actual, expected, words):
    verdict = compare(actual, expected)
    assert verdict.status == "failed"
    assert words in verdict.headline


def test_entries_that_differ_in_the_last_digit_are_shown_to_differ():
    assert "1.0000000000000002" in compare(1 + 2**-52, 1.0, Bounds(0, 1e-20)).details[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: None,
        list,
        lambda: torch.ones(0, 3),
        lambda: torch.ones(2, device="meta"),
        object,
        lambda: Holder(print),
    ],
)
def test_nothing_to_compare_is_no_pass(make):
    assert compare(make(), make()).kind == "NothingCompared"
