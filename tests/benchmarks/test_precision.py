"""A slice of the benchmark of false alarms and catches in narrow dtypes."""

import pytest

from benchmarks.precision.__main__ import measure, report
from specrunner import Status


@pytest.mark.slow
def test_a_slice_runs_and_its_faults_are_caught(capsys):
    outcomes, left_out = measure(seed=0, text="merged lora", held_out=True)
    faults = [outcome for outcome in outcomes if outcome.case.is_fault]
    right = [outcome for outcome in outcomes if not outcome.case.is_fault]
    assert not left_out
    assert (len(right), len(faults)) == (10, 14)
    assert all(outcome.verdict.status in (Status.PASSED, Status.FAILED) for outcome in outcomes)
    assert all(all(outcome.alarms) for outcome in faults if "adapter" in outcome.case.pair)
    assert not any(outcome.alarms[0] for outcome in right if outcome.case.dtype == "float32")

    report("Slice", outcomes, verbose=False)
    assert "Slice: faults caught (12 pairs)" in capsys.readouterr().out
