import asyncio
import subprocess
import sys

import pytest

import specrunner
from tests.support import write

SPEC = """
defaults: {inputs: {x: {values: [1, 2]}}}
tests:
  - {name: right, op: torch.sin, tags: [quick]}
  - {name: wrong, op: x * 2, checks: [expect: {equals: 0}]}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"specs/a.yaml": SPEC}))


def test_run_returns_results_and_imports_no_torch():
    script = """if True:
        import sys, specrunner
        run = specrunner.run("specs", json="results.json")
        print(run.exit_code, *(result.verdict.status for result in run.results), "torch" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 passed failed False\n", "")
    assert len(specrunner.read_run("results.json").results) == 2


def test_a_runner_serves_several_plans_inside_a_running_event_loop():
    events = []

    async def notebook_cell():
        with specrunner.Runner(jobs=1) as runner:
            return runner.run(specrunner.load(tags=["quick"]), [events.append]), runner.run(specrunner.load())

    quick, whole = asyncio.run(notebook_cell())
    assert (quick.exit_code, whole.exit_code) == (0, 1)
    assert quick.results[0].pids != whole.results[0].pids
    assert list(map(type, events)) == [specrunner.RunStarted, specrunner.CaseFinished, specrunner.RunFinished]


def test_one_string_selects_as_one_word():
    for selection in ({"keywords": "right"}, {"tags": "quick"}):
        assert [case.info.test for case in specrunner.load(devices="cpu", **selection).cases()] == ["right"]


def test_a_missing_path_is_a_usage_error():
    with pytest.raises(specrunner.UsageError, match="Did you mean `specs`"):
        specrunner.load("spec")


def test_every_public_name_exists():
    assert all(getattr(specrunner, name) for name in specrunner.__all__)
