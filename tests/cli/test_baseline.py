"""Comparing runs over time, through the real command."""

import json
from xml.etree import ElementTree

import pytest

from specrunner import read_run
from tests.support import cli, run_specs, write

pytestmark = pytest.mark.slow

SPEC = """
    defaults: {inputs: {x: {values: [1, 2]}}, checks: [expect: {equals: [1, 2]}]}
    tests:
      - {name: old, op: x + 1}
      - {name: other cause, op: %s}
      - {name: mended, op: x * %d}
      - {name: %s, op: blurlib.same}
"""


def project(folder, version, *words):
    metadata = f"Metadata-Version: 2.1\nName: blur-lib\nVersion: {version}\n"
    files = {
        "specs/a.yaml": SPEC % words,
        "blurlib/__init__.py": "def same(x): return x",
        "blur_lib-0.dist-info/METADATA": metadata,
        "blur_lib-0.dist-info/RECORD": "blurlib/__init__.py,,\n",
    }
    return write(folder, files)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = project(tmp_path_factory.mktemp("baseline"), "1.0", "x + 1", 2, "removed")
    assert cli(folder, "run", "--json", "old.json").returncode == 1
    return project(folder, "1.1", "x.sum(5)", 1, "added")


def test_a_run_is_compared_in_every_report(folder):
    flags = ["--baseline", "old.json", "--fail-on", "new", "--junit", "junit.xml"]
    done = run_specs(folder, *flags, env={"GITHUB_STEP_SUMMARY": "summary.md"})
    assert [result.change for result in done.run.results] == [
        "still failing",
        "newly failing",
        "fixed",
        "new",
    ]
    assert done.code == 1
    assert done.run.baseline.gone == ("specs/a.yaml::removed[cpu,float64]::expect",)
    assert done.verdict("old").data["mismatch"] == {"parts": ["output"], "actual": "2", "expected": "1"}
    assert "Changed since then: blur-lib from 1.0 to 1.1." in done.output
    assert "1 newly failing, 1 still failing" in (folder / "summary.md").read_text()
    root = ElementTree.parse(folder / "junit.xml").getroot()
    assert (root.get("failures"), root.find(".//property[@name='blur-lib']").get("value")) == ("1", "1.1")


def test_cases_that_are_left_out_are_not_gone_and_old_failures_can_pass(folder):
    done = run_specs(
        folder, "--baseline", "old.json", "--fail-on", "new", "--exclude", "OTHER", "--shard", "1/1"
    )
    assert (done.code, len(done.run.results), len(done.run.baseline.gone)) == (0, 3, 1)
    assert cli(folder, "merge", "results.json").returncode == 0
    assert cli(folder, "merge", "results.json", "--fail-on", "any").returncode == 1
    assert (
        cli(
            folder, "merge", "old.json", "--baseline", "results.json", "--fail-on", "new", "--json", "m.json"
        ).returncode
        == 1
    )
    assert [each.change for each in read_run(folder / "m.json").results][::2] == [
        "still failing",
        "newly failing",
    ]


def test_stopping_at_an_old_failure_never_hides_a_new_one(folder):
    assert run_specs(folder, "-x", "-j1", "--shard", "1/1").result("other cause").verdict.kind == "NotRun"
    done = cli(folder, "merge", "results.json", "--baseline", "old.json", "--fail-on", "new")
    assert done.returncode == 1
    assert "may hide new failures" in done.stdout


def test_a_run_stops_only_at_a_failure_that_counts(folder):
    flags = ["--baseline", "old.json", "--fail-on", "new", "-x", "-j1"]
    done = run_specs(folder, *flags)
    assert done.code == 1
    assert [result.verdict.status for result in done.run.results] == [
        "failed",
        "failed",
        "skipped",
        "skipped",
    ]
    done = run_specs(folder, *flags, "--exclude", "other cause")
    assert done.code == 0
    assert [result.verdict.status for result in done.run.results] == ["failed", "passed", "passed"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--fail-on", "new"], "needs earlier results"), (["--baseline", "no.json"], "run --json no.json")],
)
def test_a_baseline_that_is_missing_is_refused(folder, flags, message):
    done = cli(folder, "run", *flags)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_flaky_case_can_fail_the_run(tmp_path):
    files = {
        "specs/a.yaml": "tests: [{name: a, op: ops.second_time, inputs: {x: 1}, checks: [runs], retries: 1}]",
        "specs/ops.py": """
            import pathlib
            def second_time(x):
                if not (mark := pathlib.Path("mark")).exists():
                    mark.touch()
                    raise RuntimeError("not yet")
                return x
        """,
    }
    done = run_specs(write(tmp_path, files), "--fail-on-flaky")
    assert (done.code, done.result("a").flaky) == (1, True)
    assert json.loads((tmp_path / "results.json").read_text())["exit_code"] == 1
    remembered = json.loads((tmp_path / ".specrunner" / "last-failed.json").read_text())
    assert remembered["seeds"][0]["failed"] == [done.result("a").case.id]
