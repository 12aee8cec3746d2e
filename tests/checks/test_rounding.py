"""Verdicts with no written tolerance, and parts of results that are easy to overlook."""

from pathlib import Path

import pytest

from tests.support import named_tests, run_specs, write

SAMPLES = Path(__file__).parent / "samples" / "rounding"
TESTS = [test for spec in sorted(SAMPLES.glob("*.yaml")) for test in named_tests(spec)]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return run_specs(tmp_path_factory.mktemp("rounding"), str(SAMPLES))


@pytest.mark.parametrize("test", TESTS, ids=lambda test: test["name"])
def test_case_ends_as_named(outcome, test):
    outcome.assert_as_named(test)


def test_a_pass_by_rounding_has_its_figures_in_the_results(outcome):
    for result in outcome.results("passed: a norm written out"):
        figures = result.verdict.data["rounding"]
        assert figures["dtype"] == result.case.dtype
        assert 0 < figures["roundings"] < 5
        assert 0 < figures["could_miss"] < 0.2


def test_no_tolerance_is_offered_for_a_real_bug(outcome):
    for result in outcome.results("failed: another divisor that rounding would hide"):
        assert "would pass" not in " ".join(result.verdict.details)


@pytest.mark.slow
def test_the_reference_can_load_a_file(tmp_path):
    import torch

    for name, value in (("same", 1.0), ("other", 2.0)):
        torch.save({"weight": torch.tensor([[1.0, value]]), "bias": torch.zeros(1)}, tmp_path / f"{name}.pt")
    spec = """
        tests:
          - name: files
            op: {nn.Linear: [2, 1]}
            weights: {weight: [[1, 1]], bias: 0}
            inputs: {x: {shape: [3, 2]}}
            checks: [matches: {weights: same.pt}, matches: {weights: other.pt}]
        """
    results = run_specs(write(tmp_path, {"files.yaml": spec}), "files.yaml").results("files")
    assert [result.verdict.status for result in results] == ["passed", "failed"]
