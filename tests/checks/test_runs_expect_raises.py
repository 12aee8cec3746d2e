from pathlib import Path

import pytest

from tests.support import named_tests, run_specs

SPEC = Path(__file__).parent / "samples" / "first_checks.yaml"


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return run_specs(tmp_path_factory.mktemp("checks"), str(SPEC))


@pytest.mark.parametrize("test", named_tests(SPEC), ids=lambda test: test["name"])
def test_case_ends_as_named(outcome, test):
    outcome.assert_as_named(test)
