import shutil
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.execute.cluster.dask_cluster import Cluster
from tests.execute.processes import marked, wait_for
from tests.support import COMMAND, environment, named_tests, run_specs, write

SPEC = """
paths: [../src]
defaults: {inputs: {x: {values: [1, 2]}}, checks: [runs]}
tests:
  - name: "passed: modules, and what they import and read"
    op: ops.scaled
    checks: [expect: {equals: [30, 60]}]
  - name: "passed: data by a relative and an absolute path"
    op: x + y
    inputs: {x: {file: ../data/ones.npy}, y: {file: PROJECT/data/ones.npy}}
    checks: [expect: {equals: 2}]
  - {name: "passed: a snapshot", op: torch.sin, checks: [snapshot]}
  - {name: "failed: a stack", description: PROJECT/specs/ops.py, op: ops.broken}
  - {name: "error: a crash", description: SIGSEGV, op: ops.crash}
  - {name: "error: a hang", op: ops.hang, timeout: 1s}
  - {name: "passed: a pool", op: torch.sin, parallel: {mode: pool, samples: 4}}
  - name: "passed: two ranks"
    op: {nn.Linear: [2, 1]}
    inputs: {x: {shape: [4, 2]}}
    parallel: {mode: ddp}
    checks: [same_as_single]
  - {name: "passed: anywhere", op: ops.machine, matrix: {seed: {from: 1, to: 40}}}
  - {name: "passed: only on one", op: ops.machine, matrix: {seed: {from: 1, to: 8}}, requires: {env: [RARE]}}
  - {name: "skipped: on none", description: 99 GPUs, op: torch.sin, requires: {gpus: 99}}
"""
FILES = {
    "specs/ops.py": """
        import ctypes, os, pathlib, signal, time
        import psutil
        from library.factors import TEN

        def scaled(x):
            return x * TEN * int(pathlib.Path("factor.txt").read_text())

        def broken(x):
            raise ValueError("broken")

        def crash(x):
            ctypes.string_at(0)

        def hang(x):
            print("hanging", file=open(os.environ["FENCE_LOG"] + ".hang", "w"))
            time.sleep(600)

        def machine(x):
            time.sleep(0.05)
            print(os.environ["MACHINE"], end="")
            return x * 2

        def kill_machine(x, doomed):
            if os.environ["MACHINE"] in doomed:
                psutil.Process().parent().parent().kill()
                time.sleep(600)
            return machine(x)
    """,
    "src/library/factors.py": "TEN = 10",
    "factor.txt": "3",
}
HEAD = "paths: [../src]\ndefaults: {inputs: {x: {values: [1, 2]}}, checks: [runs]}\ntests:\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("project"), FILES)
    (folder / "data").mkdir()
    np.save(folder / "data" / "ones.npy", np.ones(2))
    write(folder, {"specs/a.yaml": SPEC.replace("PROJECT", str(folder))})
    assert run_specs(folder, "-k", "snapshot", "--update-snapshots").code == 0
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, project):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker("plain", FENCED_OFF=str(project))
        cluster.add_worker("special", FENCED_OFF=str(project), RARE="1")
        yield cluster


@pytest.fixture(scope="module")
def outcome(project, cluster):
    return run_specs(
        project, "specs/a.yaml", "--cluster", cluster.address, "--cluster-wait", "5s", env=cluster.env
    )


def test_verdicts_need_no_shared_disk(project, outcome):
    for test in named_tests(project / "specs" / "a.yaml"):
        outcome.assert_as_named(test)
    assert "specrunner-" not in outcome.output
    assert outcome.code == 1
    (warning,) = outcome.run.warnings
    assert warning.startswith("No Dask worker that joined within 5 s can run 1 case.")
    assert outcome.run.properties["torch"]


def test_jobs_spread_and_go_only_where_their_needs_are_met(outcome):
    assert {result.stdout for result in outcome.results("passed: anywhere")} == {"plain", "special"}
    assert {result.stdout for result in outcome.results("passed: only on one")} == {"special"}


def test_nothing_stays_on_the_workers_or_leaves_loopback(outcome, cluster):
    wait_for(lambda: len(marked(cluster.folder)) == 3, seconds=10)
    assert list((cluster.folder / "tmp").glob("specrunner*")) == []
    assert not (cluster.folder / "fence.log").exists(), (cluster.folder / "fence.log").read_text()


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_workers_clean_up_after_a_client_that_is_stopped(project, cluster, ending, code):
    write(project, {"specs/hang.yaml": HEAD + "- {name: t, op: ops.hang}"})
    (hanging := cluster.folder / "fence.log.hang").unlink(missing_ok=True)
    command = [*COMMAND, "run", "specs/hang.yaml", "--cluster", cluster.address]
    with subprocess.Popen(
        command, cwd=project, env=environment(**cluster.env), stderr=subprocess.PIPE, text=True
    ) as client:
        try:
            wait_for(hanging.exists)
        finally:
            client.send_signal(ending)
        assert "Traceback" not in client.communicate(timeout=60)[1]
    assert client.returncode == code
    wait_for(lambda: len(marked(cluster.folder)) == 3)
    wait_for(lambda: not list((cluster.folder / "tmp").glob("specrunner*")))


def test_a_lost_machine_loses_and_repeats_no_case(project, cluster):
    cluster.add_worker("doomed")
    test = (
        "- {name: t, op: ops.kill_machine, options: {doomed: [doomed]}, matrix: {seed: {from: 1, to: 100}}}"
    )
    write(project, {"specs/lost.yaml": HEAD + test})
    outcome = run_specs(project, "specs/lost.yaml", "--cluster", cluster.address, env=cluster.env)
    assert [result.verdict.status for result in outcome.run.results] == ["passed"] * 100
    assert "Traceback" not in outcome.output
    assert sum("was lost" in "".join(result.verdict.notes) for result in outcome.run.results) == 1


def test_a_job_is_tried_on_only_one_more_machine(project, cluster):
    for name in ("first", "second", "third"):
        cluster.add_worker(name, DOOMED="1")
    options = "{doomed: [first, second, third]}"
    test = f"- {{name: t, op: ops.kill_machine, options: {options}, requires: {{env: DOOMED}}}}"
    write(project, {"specs/killer.yaml": HEAD + test})
    outcome = run_specs(project, "specs/killer.yaml", "--cluster", cluster.address, env=cluster.env)
    assert outcome.verdict("t").kind == "MachineLost"
    # One is left. When that is lost too, the case must not turn into a skip.
    arguments = ["specs/killer.yaml", "--cluster", cluster.address, "--cluster-wait", "1s"]
    outcome = run_specs(project, *arguments, env=cluster.env)
    assert (outcome.code, outcome.verdict("t").kind) == (1, "NotRun")
    assert "no worker that can run" in outcome.run.fatal


def test_an_unreachable_scheduler_is_a_clear_error(project):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        outcome = run_specs(project, "specs/a.yaml", "--cluster", address)
    assert outcome.code == 1
    assert outcome.run.fatal.startswith(f"The Dask scheduler at {address} cannot be reached")
    assert "Traceback" not in outcome.output


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_and_a_worker_of_another_version(tmp_path, project):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -days 1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__CERT": certificate, f"TLS__{role}__KEY": key}
    env = {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}
    older = shutil.copytree(Path(__file__).parents[3] / "specrunner", tmp_path / "older" / "specrunner")
    (older / "version.py").write_text('__version__ = "0.0.1"')
    with Cluster(tmp_path, "tls", **env) as cluster:
        cluster.add_worker("older", PYTHONPATH=f"{older.parent}:{cluster.env['PYTHONPATH']}")
        outcome = run_specs(
            project, "specs/a.yaml", "-k", "modules", "--cluster", cluster.address, env=cluster.env
        )
    assert cluster.address.startswith("tls://")
    assert outcome.code == 0
    (warning,) = outcome.run.warnings
    assert "different versions of specrunner" in warning
    assert "0.0.1 on tls://127.0.0.1" in warning
