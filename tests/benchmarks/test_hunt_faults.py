"""The planted faults of the hunt benchmark are what they claim to be."""

import pytest

from benchmarks.hunt import catches, false_alarms
from benchmarks.hunt.by_hand import draw, fails
from benchmarks.hunt.faults import FAULTS
from benchmarks.hunt.triggers import Trigger
from benchmarks.hunt.with_hypothesis import search
from benchmarks.verdicts import run_tests
from specrunner import Status

pytestmark = pytest.mark.slow


def verdict(fault, bug, trigger):
    return fails(fault, bug, draw(fault, trigger, seed=0), trigger)


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_shows_under_its_trigger_and_needs_all_of_it(fault):
    assert verdict(fault, True, Trigger()) is False
    assert verdict(fault, True, fault.trigger) is True
    assert verdict(fault, False, fault.trigger) is False
    for family in fault.trigger.families:
        assert verdict(fault, True, fault.trigger.without(family)) is False


def test_the_written_inputs_miss_every_fault():
    pairs = catches.run(list(FAULTS.values()), {}, seed=0)
    results = [result for pair in pairs.values() for result in pair]
    assert len(results) == 2 * len(FAULTS) >= 144
    assert {r.case.test: r.verdict.headline for r in results if r.verdict.status is not Status.PASSED} == {}


def test_hypothesis_finds_a_fault_of_sizes():
    found, _ = search(FAULTS["sum drops the last partial block"], bug=True, seconds=60, seed=0)
    assert found


def test_ops_of_the_database_become_tests_that_run(tmp_path):
    results = run_tests(false_alarms.op_tests(tmp_path, seed=0, text="softmax"), tmp_path)
    assert {"softmax", "log_softmax", "masked.softmax"} <= results.keys()
    assert {result.verdict.status for result in results.values()} == {Status.PASSED}
