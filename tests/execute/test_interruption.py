import signal
import subprocess
import xml.etree.ElementTree as ET

import pytest

from specrunner import read_run
from tests.execute.processes import MARK, marked, wait_for
from tests.support import COMMAND, environment, write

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
