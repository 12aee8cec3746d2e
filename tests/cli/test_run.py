import contextlib
import os
import pty
import subprocess
import xml.etree.ElementTree as ET

import pytest

from specrunner import __version__
from tests.support import COMMAND, cli, environment, run_specs, write

FILES = {
    "specs/a.yaml": """
        defaults: {inputs: {x: {values: [1, 2]}}, checks: [runs]}
        tests:
          - {name: it's right, op: torch.sin, tags: [quick], devices: [cpu, mps]}
          - name: it's "wrong"
            op: x * $n
            matrix: {n: [2, 3, 4]}
            checks: [expect: {equals: 0}]
          - {name: slow, op: time.sleep(0.3) or x * 2, tags: [slow]}
    """.replace("wrong", "wrong"),
}


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, FILES)


def statuses(outcome):
    return [result.verdict.kind == "NotRun" or str(result.verdict.status) for result in outcome.run.results]


@pytest.mark.slow
def test_the_rerun_command_runs_that_case(folder):
    output = run_specs(folder, "--seed", "3", "--durations", "1").output
    rerun = next(line for line in output.splitlines() if "Rerun: " in line).partition("Rerun: specrunner")[2]
    done = subprocess.run(["sh", "-c", f'"$@" {rerun}', "sh", *COMMAND], cwd=folder, capture_output=True)
    assert "--seed 3" in rerun
    assert done.stdout.splitlines()[-1].startswith(b"1 failed in")
    assert "::slow[" in output.partition("Slowest")[2]


@pytest.mark.parametrize(("flags", "failures"), [(["-x"], 1), (["--max-failures", "2"], 2)])
def test_a_run_stops_at_its_limit_of_failures(folder, flags, failures):
    outcome = run_specs(folder, *flags, "-j", "1")
    assert outcome.code == 1
    assert statuses(outcome).count("failed") == failures
    assert outcome.verdict("slow").kind == "NotRun"


@pytest.mark.slow
def test_last_failed_runs_only_failures(folder):
    assert len(run_specs(folder, "--last-failed").run.results) == 6
    assert statuses(run_specs(folder, "--last-failed")) == ["failed"] * 3


def test_timeout_is_the_default_for_tests(folder):
    assert run_specs(folder, "--tag", "slow", "--timeout", "100ms").verdict("slow").kind == "Timeout"


def test_valid_files_run_beside_an_invalid_one(folder):
    write(folder, {"specs/b.yaml": "tests: [{name: t, opp: torch.sin}]"})
    outcome = run_specs(folder, "-k", "right", "--device", "cpu", "--junit", "junit.xml")
    assert (outcome.code, statuses(outcome)) == (2, ["passed"])
    assert "specs/b.yaml:1:19" in outcome.output
    assert ET.parse(folder / "junit.xml").find(".//error").get("type") == "InvalidSpec"


@pytest.mark.parametrize("flags", [["-k", "no such case"], ["--device", "mps"]])
def test_a_run_of_nothing_is_no_pass(folder, flags):
    assert cli(folder, "run", *flags).returncode == 5
    assert cli(folder, "run", *flags, "--allow-empty").returncode == 0


def test_a_filter_that_keeps_nothing_is_named(folder):
    filters = ["--tag", "quick,slwo", "-k", "right", "-k", "not slow", "--device", "cpu,gpu"]
    outcome = run_specs(folder, *filters)
    assert statuses(outcome) == ["passed"]
    assert len(outcome.run.warnings) == 3
    for words in ("Did you mean `slow`?", "No id contains `not slow`", "No test runs on cuda"):
        assert words in outcome.output


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_progress_bar(folder, no_color):
    own_end, terminal = pty.openpty()
    env = environment(TERM="xterm", NO_COLOR=no_color, COLUMNS="100")
    shown = b""
    with subprocess.Popen([*COMMAND, "run"], cwd=folder, env=env, stdout=terminal) as process:
        os.close(terminal)
        # Linux says that a terminal has closed with an error.
        with os.fdopen(own_end, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while more := screen.read(4096):
                shown += more
    assert process.returncode == 1
    assert b"/6" in shown
    assert (b"31m" in shown) != bool(no_color)


@pytest.mark.slow
def test_version_and_doctor(tmp_path):
    assert cli(tmp_path, "--version").stdout == f"specrunner {__version__}\n"
    facts = dict(line.split("  ", 1) for line in cli(tmp_path, "doctor").stdout.splitlines())
    assert "gloo" in facts["backends"]
    assert facts["devices"].strip().startswith("cpu")
    assert "forked" in facts["workers"]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("specs/a.yaml", "`specrunner run specs/a.yaml`"),
        ("runn", "Did you mean 'run'?"),
        ("run spec", "Did you mean `specs`?"),
        ("run specs/a", "Did you mean `specs/a.yaml`?"),
        ("run specs/a.yaml::slo", "Did you mean `specs/a.yaml::slow`?"),
        ("run --junit specs/a.yaml", "looks like a spec"),
        ("run --junit specs", "Add a file name"),
        ("run --junitxml=out.xml", "--junit"),
        ("run --junit-strict", "--junit FILE"),
        ("run --junit out --json out", "a file of their own"),
        ("run --device cdua", "Did you mean `cuda`?"),
        ("run --timeout soon", "`90s`"),
        ("run --gpus all", "`--gpus 0,2`"),
        ("run --gpus 99", "specrunner doctor"),
        ("run --shard 0/3", "count from 1"),
        ("run --shard 3", "`--shard 1/4`"),
        ("run --timings out.json", "--shard 1/4"),
        ("run --watch --pdb", "Leave out"),
        ("run --cluster tcp://127.0.0.1:1 --update-snapshots", "only on this machine"),
        ("run -v -q", "Choose one"),
    ],
)
def test_a_mistaken_command_says_what_to_type(folder, typed, advice):
    done = cli(folder, *typed.split())
    assert done.returncode == 2
    assert advice in done.stderr
    assert "Traceback" not in done.stderr
