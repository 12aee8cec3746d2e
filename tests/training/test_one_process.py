"""Trainings that need no ranks."""

import pytest

from tests.support import run_specs, write

pytestmark = pytest.mark.slow

OPS = """
    import torch

    class WantsTransposed(torch.nn.Linear):
        def forward(self, x):
            assert x.stride() == (1, len(x))
            return super().forward(x)

    class Wordless(Exception):
        def __str__(self):
            raise TypeError

    class Raises(torch.nn.Linear):
        def forward(self, x):
            raise Wordless

    class Steeper(torch.nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return 2 * y - y.detach()
"""
SPEC = """
    defaults: {op: {ops.WantsTransposed: [4, 2]}, inputs: {x: {shape: [6, 4], layout: transposed}}}
    tests:
      - {name: whole, train: {steps: 2}, checks: runs}
      - {name: cut, train: {steps: 2, accumulate: 2}, checks: runs}
      - {name: wordless, op: {ops.Raises: [4, 2]}, train: {}, checks: runs}
      - {name: steep, op: {ops.Steeper: [4, 2]}, train: {}, checks: [trains_like: {op: {nn.Linear: [4, 2]}}]}
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    files = {"specs/a.yaml": SPEC, "specs/ops.py": OPS}
    return run_specs(write(tmp_path_factory.mktemp("training"), files), "-j1")


@pytest.mark.parametrize("test", ["whole", "cut"])
def test_every_step_and_slice_has_the_written_layout(outcome, test):
    assert outcome.verdict(test).status == "passed", outcome.output


def test_an_exception_without_words_is_a_failure(outcome):
    assert outcome.verdict("wordless").headline == "In step 1: the forward raised Wordless"


def test_a_failure_names_every_part_that_differs_so_that_a_baseline_sees_a_new_one(outcome):
    assert outcome.verdict("steep").data["mismatch"]["parts"] == ["weight", "bias"]
