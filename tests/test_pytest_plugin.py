import subprocess
import sys

import pytest

from tests.support import environment, write

SPEC = """
defaults: {inputs: {x: {values: [1, 2]}}, checks: [runs]}
tests:
  - {name: right, op: torch.sin, tags: [quick]}
  - {name: wrong, op: x * 2, checks: [expect: {equals: 0}]}
  - {name: crashes, op: os.abort() or x}
  - {name: skipped, op: torch.sin, skip: not today}
  - {name: known, op: x.detach(), known_failure: it is detached}
"""
NO_TORCH = "import sys\ndef test_no_torch(): assert 'torch' not in sys.modules\n"


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-rs", *arguments]
    return subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["-n", "2"]])
def test_cases_become_tests(tmp_path, flags):
    write(tmp_path, {"a.spec.yaml": SPEC, "other.yaml": "not: a spec", "test_after.py": NO_TORCH})
    output = run_pytest(tmp_path, *flags)
    assert "2 failed, 2 passed, 1 skipped, 1 xfailed" in output
    assert "a.spec.yaml:6: not today" in output
    assert "specrunner run 'a.spec.yaml::wrong[cpu,float64]::expect'" in output
    assert "SIGABRT" in output


@pytest.mark.slow
def test_keywords_and_ids_select(tmp_path):
    write(tmp_path, {"a.spec.yaml": SPEC})
    assert "1 passed, 4 deselected" in run_pytest(tmp_path, "-k", "quick")
    assert " 1 skipped in" in run_pytest(tmp_path, "a.spec.yaml::skipped[cpu,float64]::runs")


def test_an_invalid_spec_is_a_collection_error(tmp_path):
    output = run_pytest(write(tmp_path, {"a.spec.yaml": "tests: [{name: t, opp: torch.sin}]"}))
    assert "a.spec.yaml:1:19" in output
    assert "1 error" in output


def test_other_runs_load_next_to_nothing(tmp_path):
    test = """
        import sys
        def test_modules():
            ours = {name for name in sys.modules if name.startswith(("specrunner", "torch"))}
            assert ours == {"specrunner", "specrunner.version", "specrunner.pytest_plugin"}
    """
    assert "1 passed" in run_pytest(write(tmp_path, {"test_plain.py": test}))
