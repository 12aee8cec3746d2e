"""Hunts through the real command: what they find, what they leave alone, and the tests that they print."""

import shutil
import textwrap
from pathlib import Path

import pytest

from tests.support import cli, named_tests, run_specs, write

SAMPLES = Path(__file__).parent / "samples"
pytestmark = pytest.mark.slow
ONE_ROW = """
    tests:
      - name: rows
        op: x.sum(-1, keepdim=true).squeeze()
        inputs: {x: {shape: [4, 8]}}
        checks: [matches: {op: x.sum(-1)}]
    """


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Path(shutil.copytree(SAMPLES, tmp_path_factory.mktemp("hunt") / "specs"))


@pytest.fixture(scope="module")
def outcome(folder):
    return run_specs(folder, "hunts.yaml", "--junit", "junit.xml")


@pytest.mark.parametrize("test", named_tests(SAMPLES / "hunts.yaml"), ids=lambda test: test["name"])
def test_case_ends_as_named(outcome, test):
    outcome.assert_as_named(test)


def test_every_printed_test_fails_in_the_same_way_without_a_search(outcome, folder):
    found = [each for each in outcome.run.results if "test" in each.verdict.data.get("hunt", {})]
    assert len(found) >= 15
    files = {
        f"pasted/{number:02}.yaml": "paths: [..]\ndefaults: {hunt: true}\ntests:\n"
        + textwrap.indent(each.verdict.data["hunt"]["test"], "  ")
        for number, each in enumerate(found)
    }
    pasted = run_specs(write(folder, files), "pasted").run.results
    for again, first in zip(pasted, found, strict=True):
        assert (again.verdict.status, again.verdict.kind) == (first.verdict.status, first.verdict.kind)
        assert again.verdict.headline in first.verdict.headline
        assert "hunt" not in again.verdict.data
    assert "found by a hunt" in (folder / "junit.xml").read_text(encoding="utf-8")


def test_a_pass_counts_its_variations_by_family(outcome):
    figures = outcome.verdict("passed: a limit that a helper states").data["hunt"]
    assert figures["tried"] == 30
    assert figures["counted"].keys() == {"sizes", "values", "layouts", "memory", "reuse"}
    assert figures["passed"] + sum(figures["refused"].values()) <= 30


def test_the_flag_hunts_and_last_failed_remembers_it(tmp_path):
    write(tmp_path, {"rows.yaml": ONE_ROW})
    found = run_specs(tmp_path, "rows.yaml", "--hunt")
    assert "specrunner run --hunt " in found.output
    assert run_specs(tmp_path, "rows.yaml").code == 0
    for flags in (["--last-failed"], ["--hunt", "--in-process"]):
        assert run_specs(tmp_path, "rows.yaml", *flags).verdict("rows") == found.verdict("rows")


def test_a_hang_is_charged_to_its_variation(folder):
    spec = """
        tests:
          - name: hangs
            op: hunted_ops.hangs_on_one_row
            timeout: 2s
            hunt: {vary: sizes}
            inputs: {x: {shape: [4]}}
            checks: [runs]
        """
    verdict = run_specs(write(folder, {"hangs.yaml": spec}), "hangs.yaml").verdict("hangs")
    assert verdict.kind == "Timeout"
    assert verdict.headline.startswith("Fails when the length of `x` is 1, not 4. The case timed out")


def test_explain_says_what_is_varied(folder):
    text = cli(folder, "explain", "hunts.yaml::failed: a variable builds the module anew").stdout
    assert "up to 150 variations" in text
    assert "$width is varied as a size" in text
