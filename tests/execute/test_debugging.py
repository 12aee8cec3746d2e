import pytest

from tests.support import run_specs, write

pytestmark = pytest.mark.slow

FILES = {
    "specs/ops.py": """
        import os

        def double(x):
            print("live from", os.getpid())
            return 2 * x

        def inspect():
            import sys
            names = sys._getframe(1).f_locals
            print("hook saw", names["inputs"]["x"].tolist(), names["output"].tolist())
    """,
    "specs/a.yaml": """
        defaults: {op: ops.double, inputs: {x: {values: [1, 2]}}}
        tests:
          - {name: wrong, checks: [expect: {equals: 0}]}
          - {name: right, checks: [runs]}
    """,
}


def test_in_process_output_is_live(tmp_path):
    outcome = run_specs(write(tmp_path, FILES), "--in-process")
    result = outcome.result("right")
    assert f"live from {result.pids[0]}" in outcome.output
    assert (result.verdict.status, result.stdout) == ("passed", "")
    assert outcome.verdict("wrong").status == "failed"


def test_pdb_has_the_values_at_hand_and_goes_on(tmp_path):
    commands = "p (inputs['x'] + output).tolist(), model.__name__\nc\n"
    outcome = run_specs(write(tmp_path, FILES), "--pdb", stdin=commands)
    assert "([3.0, 6.0], 'double')" in outcome.output
    assert (outcome.code, outcome.verdict("right").status) == (1, "passed")


def test_quitting_pdb_ends_the_run_with_its_report(tmp_path):
    outcome = run_specs(write(tmp_path, FILES), "--pdb", stdin="q\n")
    assert (outcome.verdict("wrong").status, outcome.verdict("right").kind) == ("failed", "NotRun")


def test_pdb_honours_pythonbreakpoint(tmp_path):
    outcome = run_specs(write(tmp_path, FILES), "--pdb", env={"PYTHONBREAKPOINT": "ops.inspect"})
    assert "hook saw [1.0, 2.0] [2.0, 4.0]" in outcome.output


EXITS = {
    "specs/ops.py": """
        import os, threading
        from os import _exit

        def plainly(x):
            os._exit(0)

        def by_name(x):
            try:
                _exit(0)
            except BaseException:
                return 2 * x

        def from_a_thread(x):
            (thread := threading.Thread(target=os._exit, args=[0])).start()
            thread.join()
            return 2 * x

        def in_a_child(x):
            if (pid := os.fork()) == 0:
                os._exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
            return 2 * x
    """,
    "specs/a.yaml": """
        defaults: {inputs: {x: {values: [1, 2]}}, checks: [runs]}
        tests:
          - {name: exits, op: $op, matrix: {op: [ops.plainly, ops.by_name, ops.from_a_thread]}}
          - {name: forks, op: ops.in_a_child}
    """,
}


def test_in_process_an_exit_ends_only_its_case(tmp_path):
    outcome = run_specs(write(tmp_path, EXITS), "--in-process")
    assert (outcome.code, outcome.verdict("forks").status) == (1, "passed")
    headlines = [each.verdict.headline for each in outcome.results("exits")]
    assert ["exited with status 0" in each for each in headlines] == [True] * 3
