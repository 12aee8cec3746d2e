"""Seeded slices of the two benchmarks that count verdicts."""

import pytest

from benchmarks.gradients import mutation, op_db

pytestmark = pytest.mark.slow

# Their backwards disagree with their forwards, for torch's check as for ours.
WRONG_IN_TORCH = ("as_strided_scatter", "normal", "nn.functional.max_unpool")


@pytest.mark.filterwarnings("ignore")
def test_op_db():
    outcomes = [
        (sample.op.full_name, *op_db.examine(sample, "gradcheck", seed=0))
        for sample in op_db.samples("gradcheck", share=0.03, seed=0, largest=2000)
        if not sample.op.full_name.startswith(WRONG_IN_TORCH)
    ]
    assert len(outcomes) > 200
    assert [outcome for outcome in outcomes if outcome[1] != op_db.PASSED] == []


@pytest.mark.parametrize("shape", [(2, 5), (40, 25)], ids=str)
def test_planted_faults(shape):
    for op, kind, mutant in mutation.mutants(shape, rounds=1, seed=0):
        result = mutation.failure_of(mutant, seed=0)
        assert result, (op, kind)
        assert kind == "row" or mutation.is_named(kind, mutant, result), (op, kind, result.headline)
