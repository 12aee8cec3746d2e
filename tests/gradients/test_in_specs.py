"""The two checks through the real command, and the planted bugs that the project shows."""

from pathlib import Path

import pytest

from tests.support import ROOT, named_tests, run_specs

pytestmark = pytest.mark.slow

VERDICTS = Path(__file__).parent / "samples" / "verdicts.yaml"
PLANTED = {
    "a wrong sign": "`b` has the wrong sign in all 150 entries",
    "a forgotten factor in a gradient that is smaller than atol": "constant factor of 0.5",
    "a transposed gradient": "`weight` is transposed",
    "one entry among 65,537": "in 1 of 65,537 entries",
    "a parameter that never learns": "`temperature` is missing",
    "NaN where two points coincide": "is NaN",
    "a wrong value at a kink": "in 1 of 3 entries",
    "a backward that cannot be differentiated": "second-order gradient for `x` is missing",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    planted = ROOT / "specs" / "_failing" / "gradients.yaml"
    return run_specs(tmp_path_factory.mktemp("gradients"), str(VERDICTS), str(planted))


@pytest.mark.parametrize("test", named_tests(VERDICTS), ids=lambda test: test["name"])
def test_verdicts(outcome, test):
    outcome.assert_as_named(test)


@pytest.mark.parametrize("name", PLANTED)
def test_planted_bugs(outcome, name):
    verdict = outcome.verdict(name)
    assert verdict.status == "failed"
    assert PLANTED[name] in verdict.headline


def test_the_figures_reach_the_results(outcome):
    figures = outcome.verdict("one entry among 65,537").data["gradient"]
    assert figures["worst"][0]["variable_index"] == [65536]
    assert figures["error_map"]["cells"][-1][-1] == 1
    assert 0 < outcome.verdict("passed: wrt the right input").data["gradient"]["floor"] < 1e-5
    assert outcome.verdict("passed: wrt the right input").data["gradient"]["all_zero"] is False
    assert outcome.verdict("passed: a Jacobian of zeros").data["gradient"]["all_zero"] is True
