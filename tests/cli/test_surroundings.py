"""Runs where the disk, the terminal or the paths are against us."""

import subprocess
import xml.etree.ElementTree as ET

import pytest

from specrunner import read_run
from tests.support import COMMAND, cli, environment, write

FILES = {
    "specs/ops.py": """
        def fill_the_disk(x):
            with open("small/filler", "wb", buffering=0) as file:
                file.write(bytes(2**20))
            return x * 2
    """,
    "specs/größe 1.yaml": """
        defaults: {inputs: {x: {values: [1, 2]}}}
        tests:
          - {name: größe → 大, op: torch.sin, checks: [expect: {equals: 0}]}
          - {name: fills, op: ops.fill_the_disk, checks: [runs], requires: {env: [FILL]}}
    """,
}
can_mount = pytest.mark.skipif(
    subprocess.run("unshare -rm mount -t tmpfs none /mnt", shell=True, capture_output=True).returncode != 0,
    reason="needs a mount namespace of its own",
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mon projet é" / "small").mkdir(parents=True)
    return write(tmp_path / "mon projet é", FILES)


def after_mounting(folder, mount, *arguments, **env):
    command = ["unshare", "-rm", "sh", "-c", f'{mount} && cd "$PWD" && exec "$@"', "sh", *COMMAND, *arguments]
    return subprocess.run(command, cwd=folder, env=environment(**env), capture_output=True, text=True)


@pytest.mark.parametrize("env", [{"COLUMNS": "10"}, {"PYTHONIOENCODING": "ascii"}, {"LC_ALL": "C"}])
def test_any_terminal_and_accents_in_paths(folder, env):
    done = cli(folder, "run", "-v", "--junit", "ré sultats/junit.xml", env=env)
    assert (done.returncode, done.stderr) == (1, "")
    assert "1 failed" in done.stdout
    assert ET.parse(folder / "ré sultats/junit.xml").find(".//testcase").get("name").startswith("größe → 大")


def test_closed_standard_streams_change_nothing(folder):
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *COMMAND, "run", "--json", "out.json"]
    assert subprocess.run(command, cwd=folder, env=environment()).returncode == 1
    assert read_run(folder / "out.json").results[0].verdict.status == "failed"


@pytest.mark.slow
def test_a_closed_pipe_costs_no_report(folder):
    command = [*COMMAND, "run", "-v", "--json", "results.json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=environment(), **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == read_run(folder / "results.json").exit_code == 1


@pytest.mark.parametrize("command", ["run --json results.json", "list", "schema", "validate"])
def test_output_to_a_full_disk_is_no_traceback(folder, command):
    script = ["sh", "-c", f'"$@" {command} > /dev/full', "sh", *COMMAND]
    done = subprocess.run(script, cwd=folder, env=environment(), capture_output=True, text=True)
    assert done.returncode in (1, 2)
    assert "Traceback" not in done.stderr
    assert "Exception" not in done.stderr
    assert (folder / "results.json").exists() == command.startswith("run")


@can_mount
@pytest.mark.slow
def test_a_read_only_folder_runs_but_takes_no_report(folder):
    read_only = 'mount --bind . . && mount -o remount,bind,ro "$PWD"'
    assert "1 failed" in after_mounting(folder, read_only, "run").stdout
    done = after_mounting(folder, read_only, "run", "--junit", "junit.xml")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Cannot write the report junit.xml: Read-only file system" in done.stderr


@can_mount
@pytest.mark.slow
def test_a_disk_that_fills_during_the_run_costs_only_its_own_report(folder):
    arguments = ["run", "--junit", "small/junit.xml", "--json", "results.json"]
    done = after_mounting(folder, "mount -t tmpfs -o size=64k none small", *arguments, FILL="1")
    assert done.returncode == 2
    assert "Cannot write the report small/junit.xml: No space left on device" in done.stderr
    assert "1 failed, 1 passed" in done.stdout
    assert len(read_run(folder / "results.json").results) == 2
