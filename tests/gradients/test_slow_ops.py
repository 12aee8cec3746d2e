"""Ops whose calls are dear. The clock is a stand-in that only the op moves, so no test waits."""

from types import SimpleNamespace

import pytest
import torch

from specrunner.gradients import Deadlines, budget
from tests.gradients.harness import normal, skewed


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(budget, "time", clock)
    return clock


def kernel(clock, seconds, factor=1.0):
    def op(x):
        assert x.dtype == torch.float32
        clock.now += seconds
        return skewed(x, factor, 70).sin().sum(-1)

    return op


def within(seconds):
    return Deadlines(0.6 * seconds, 0.9 * seconds)


def test_it_ends_in_time_with_the_floor_that_was_reached(check, clock):
    x = normal(4, 64, dtype=torch.float32)
    hurried = check.passes(kernel(clock, 1), x, deadlines=within(200), says="A longer `timeout`")
    assert clock.now <= 180
    clock.now = 0.0
    thorough = check.passes(kernel(clock, 1), x, deadlines=within(5000))
    assert thorough.floor < hurried.floor < 0.1
    assert thorough.calls.forward < 1000


@pytest.mark.parametrize("seconds", [120, 200, 5000])
def test_a_wrong_entry_is_found_in_time(check, clock, seconds):
    x = normal(4, 64, dtype=torch.float32) / 4
    result = check.fails(kernel(clock, 1, 1.5), x, deadlines=within(seconds))
    assert result.worst[0].variable_index == (1, 6)
    assert clock.now <= 0.9 * seconds


@pytest.mark.parametrize("seconds", range(5, 120, 10))
def test_running_out_of_time_never_passes_a_wrong_op(check, clock, seconds):
    result = check(kernel(clock, 1, 1.5), normal(4, 64, dtype=torch.float32) / 4, deadlines=within(seconds))
    assert result.verdict == "failed" or "too slow" in result.headline
    assert clock.now <= seconds


def test_too_little_time_for_any_verdict(check, clock):
    x = normal(4, 64, dtype=torch.float32)
    check.has_no_verdict(kernel(clock, 1), x, deadlines=within(10), says="Raise `timeout`")


@pytest.mark.parametrize("factor", [1.0, 1.5])
def test_a_cheap_op_takes_no_notice_of_the_clock(check, clock, factor):
    op, x = kernel(clock, 0.001, factor), normal(2, 64, dtype=torch.float32)
    assert check(op, x, deadlines=within(0)) == check(op, x)
