"""`matches`, `repeatable`, `keeps_inputs`, `opcheck`, `budget` and `every_parameter`, in one real run."""

import dataclasses
from pathlib import Path

import pytest

from tests.support import named_tests, run_specs, write

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parent / "samples" / "comparisons"
TESTS = [
    pytest.param(spec.name, test, id=f"{spec.stem}: {test['name']}")
    for spec in sorted(SAMPLES.glob("*.yaml"))
    for test in named_tests(spec)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("comparisons")


@pytest.fixture(scope="module")
def outcome(folder):
    return run_specs(folder, str(SAMPLES), "--junit", "junit.xml")


@pytest.mark.parametrize(("spec", "test"), TESTS)
def test_case_ends_as_named(outcome, spec, test):
    of_spec = tuple(result for result in outcome.run.results if Path(result.case.path).name == spec)
    dataclasses.replace(outcome, run=dataclasses.replace(outcome.run, results=of_spec)).assert_as_named(test)


def test_figures_of_a_budget_reach_the_reports(outcome, folder):
    figures = outcome.verdict("passed: all bounds").data["figures"]
    assert list(figures) == [
        "median time (ms)",
        "median time of the reference (ms)",
        "ratio to the reference",
        "peak memory (MB)",
    ]
    assert all(figure > 0 for figure in figures.values())
    assert "ratio to the reference" in outcome.output
    assert "ratio to the reference" in (folder / "junit.xml").read_text(encoding="utf-8")


def test_counting_memory_prints_nothing(outcome):
    assert outcome.result("passed: all bounds").stderr == ""


def test_a_sweep_of_200_rows_names_its_one_cause_once(tmp_path):
    spec = """
        tests:
          - name: forgets the batch
            op: x[0] + 0
            matrix: {batch: [1, 2, 3, 8], width: {from: 1, to: 50}}
            inputs: {x: {shape: [$batch, $width]}}
            checks: [{matches: {op: x.sum(0)}}]
        """
    output = run_specs(write(tmp_path, {"sweep.yaml": spec}), "sweep.yaml").output
    assert "150 of 200 cases went wrong. Fails only when batch > 1." in output
    assert output.count("Worst entry") == 1
