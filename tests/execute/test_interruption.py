import signal
import subprocess
import xml.etree.ElementTree as ET

import pytest

from specrunner import read_run
from tests.execute.processes import MARK, marked, wait_for
from tests.support import COMMAND, environment, write

pytestmark = pytest.mark.slow

FILES = {
    "specs/ops.py": """
        import pathlib, subprocess, time

        def wait(x):
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            pathlib.Path("waiting").touch()
            time.sleep(600)
    """,
    "specs/a.yaml": """
        defaults: {inputs: {x: {shape: [3]}}, checks: [runs]}
        tests:
          - {name: finished, op: torch.sin}
          - {name: under way, op: ops.wait}
          - {name: not begun, op: torch.cos}
    """,
}


@pytest.fixture
def waiting_run(tmp_path):
    write(tmp_path, FILES)
    (tmp_path / "tmp").mkdir()
    command = [*COMMAND, "run", "-j", "1", "--junit", "junit.xml", "--json", "results.json"]
    env = environment(**{MARK: str(tmp_path), "TMPDIR": str(tmp_path / "tmp")})
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for((tmp_path / "waiting").exists)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_reports_and_nothing_else(tmp_path, waiting_run, number):
    waiting_run.send_signal(number)
    assert waiting_run.wait(60) == 128 + number
    endings = [
        (each.verdict.status, each.verdict.kind) for each in read_run(tmp_path / "results.json").results
    ]
    assert endings == [("passed", ""), ("skipped", "NotRun"), ("skipped", "NotRun")]
    assert ET.parse(tmp_path / "junit.xml").find(".//error").get("type") == "Interrupted"
    assert marked(tmp_path) == []
    assert list((tmp_path / "tmp").iterdir()) == []


def test_nothing_outlives_a_killed_main_process(tmp_path, waiting_run):
    assert len(marked(tmp_path)) >= 4
    waiting_run.kill()
    wait_for(lambda: not marked(tmp_path), seconds=30)
    assert list((tmp_path / "tmp").iterdir()) == []


def terminated(folder, is_ready, *flags):
    """Sends SIGTERM once the run is ready, and returns its JSON results."""
    command = [*COMMAND, "run", "-j", "1", "--json", "results.json", *flags]
    with subprocess.Popen(command, cwd=folder, env=environment(**{MARK: str(folder)})) as process:
        try:
            wait_for(is_ready)
            process.terminate()
            assert process.wait(60) == 143
        finally:
            process.kill()
    wait_for(lambda: not marked(folder), seconds=30)
    return read_run(folder / "results.json")


STUBBORN = """
    import hashlib, pathlib, time

    def in_one_long_call(x):
        pathlib.Path("waiting").touch()
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

    def catching_everything(x):
        while True:
            try:
                pathlib.Path("waiting").touch()
                time.sleep(600)
            except BaseException:
                pass
"""


@pytest.mark.parametrize("op", ["in_one_long_call", "catching_everything"])
def test_sigterm_does_not_wait_for_an_op_in_the_same_process(tmp_path, op):
    write(tmp_path, {"specs/ops.py": STUBBORN, "specs/a.yaml": FILES["specs/a.yaml"].replace("wait", op)})
    run = terminated(tmp_path, (tmp_path / "waiting").exists, "--in-process")
    assert [each.verdict.kind for each in run.results] == ["", "NotRun", "NotRun"]


def test_sigterm_while_the_specs_are_read_leaves_a_report_that_says_so(tmp_path):
    test = "{name: t, op: x * $n, inputs: {x: {shape: [$m]}}, matrix: {n: &r {from: 1, to: 300}, m: *r}}"
    write(tmp_path, {f"specs/{number}.yaml": f"tests: [{test}]" for number in range(20)})

    def is_reading():
        return any(each.memory_info().rss > 70e6 for each in marked(tmp_path) if "run" in each.cmdline())

    run = terminated(tmp_path, is_reading)
    assert (run.exit_code, run.results) == (143, ())


LEAK = """
    import os

    def leak(x):
        while True:
            os.dup(0)
"""


@pytest.mark.parametrize(
    ("test", "flags"),
    [
        (
            "{name: ranks, op: {nn.Linear: [3, 3]}, parallel: {mode: ddp, world_size: 16},"
            " checks: [same_as_single]}",
            [],
        ),
        ("{name: leak, op: ops.leak}", ["--in-process"]),
    ],
    ids=["ranks", "an op"],
)
def test_a_run_that_uses_up_its_file_descriptors_keeps_its_reports(tmp_path, test, flags):
    spec = f"""
        defaults: {{inputs: {{x: {{shape: [16, 3]}}}}, checks: [runs]}}
        tests: [{{name: first, op: torch.sin}}, {test}]
    """
    write(tmp_path, {"specs/a.yaml": spec, "specs/ops.py": LEAK})
    reports = ["--json", "results.json", "--junit", "junit.xml", "--html", "report.html"]
    command = ["sh", "-c", 'ulimit -n 48 && exec "$@"', "sh", *COMMAND, "run", "-j", "1", *reports, *flags]
    env = environment(**{MARK: str(tmp_path)})
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "Too many open files" in done.stdout
    assert len(read_run(tmp_path / "results.json").results) == 2
    assert "Too many open files" in (tmp_path / "junit.xml").read_text()
    assert (tmp_path / "report.html").exists()
    assert marked(tmp_path) == []
