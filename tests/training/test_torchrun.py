import shutil
import time
from pathlib import Path

import psutil
import pytest

from specrunner import read_run
from tests.support import Outcome, cli, named_tests, write
from tests.training.hosts import LINK, free_port, hosts, loopback, torchrun  # noqa: F401

SAMPLES = Path(__file__).parent / "samples"
SECONDS = 300
SPEC = """
    defaults:
      op: nets.Net
      inputs: {x: {shape: [12, 6]}}
      parallel: {mode: ddp}
    tests:
      - name: "passed: a right network"
        checks: [same_as_single, ranks_agree, checkpoint]
      - name: "failed: a planted bug"
        description: never broadcast
        op: nets.Noise
"""
ON_ONE_HOST = """
      - name: "error: a rank dies, and the run goes on"
        description: Rank 1 was killed by SIGSEGV; in misbehave
        op: {nets.Misbehaving: [segfault, forward]}
      - name: "passed: the other modes, with output"
        op: nets.Talkative
        env: {GREETING: hello}
        parallel: {mode: bmuf}
      - name: "passed: more than the store takes at once"
        op: {nn.Linear: [6, 200000]}
        parallel: {mode: bmuf}
        train: {steps: 1}
      - name: "skipped: another world size"
        description: Needs a world size of 4, and torchrun's is 2
        parallel: {mode: ddp, world_size: 4}
      - name: "skipped: a fault"
        description: "`fault`"
        parallel: {mode: ddp, fault: {rank: 1, action: crash}}
      - name: "passed: a test without ranks"
        parallel: null
"""
INTERRUPTED = """
      - name: under way
        op: slow.Slow
        parallel: {mode: ddp, barrier_timeout: 1min}
        train: {steps: 10000}
        timeout: 4min
      - name: never begun
"""
SLOW = """
    import pathlib, time
    import nets

    class Slow(nets.Net):
        def forward(self, x):
            pathlib.Path("training").touch()
            time.sleep(0.1)
            return super().forward(x)
"""


def project(folder, spec):
    write(folder, {"spec.yaml": spec, "slow.py": SLOW})
    shutil.copy(SAMPLES / "nets.py", folder)
    return folder


def outcome_in(folder, agent):
    code = agent.wait(SECONDS)
    output = (folder / "output.txt").read_text()
    assert (folder / "results.json").exists(), output
    return Outcome(code, output, read_run(folder / "results.json"))


def wait_for_training(folder, agent):
    deadline = time.monotonic() + SECONDS
    while not (folder / "training").exists():
        assert agent.poll() is None, (folder / "output.txt").read_text()
        assert time.monotonic() < deadline
        time.sleep(0.1)


def assert_first_tests_as_named(outcome, folder, count=None):
    for test in named_tests(folder / "spec.yaml")[:count]:
        outcome.assert_as_named(test)


@pytest.mark.slow
def test_on_one_host(tmp_path, loopback):  # noqa: F811
    project(tmp_path, SPEC + ON_ONE_HOST)
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    with torchrun(loopback, tmp_path, flags, "spec.yaml", "--json", "results.json") as agent:
        outcome = outcome_in(tmp_path, agent)
    assert_first_tests_as_named(outcome, tmp_path)
    assert outcome.code == 1
    assert outcome.output.count("Running 10 cases") == 1
    assert "[rank 1] 6 rows, hello" in outcome.result("passed: the other modes, with output").stdout
    assert outcome.run.properties["torchrun"].startswith("2 ranks on ")


@pytest.mark.slow
def test_report_holds_what_finished_when_the_agent_ends_the_ranks(tmp_path, loopback):  # noqa: F811
    project(tmp_path, SPEC + INTERRUPTED)
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    with torchrun(loopback, tmp_path, flags, "spec.yaml", "--json", "results.json") as agent:
        wait_for_training(tmp_path, agent)
        (follower,) = (each for each in psutil.Process(agent.pid).children() if each.environ()["RANK"] == "1")
        follower.kill()
        outcome = outcome_in(tmp_path, agent)
    assert outcome.code != 0
    assert_first_tests_as_named(outcome, tmp_path, 2)
    assert outcome.verdict("never begun").kind == "NotRun"


@pytest.mark.slow
def test_on_two_hosts_until_their_link_is_cut(tmp_path, hosts):  # noqa: F811
    # Each host has a checkout of its own, at another path.
    here, there = (project(tmp_path / name, SPEC + INTERRUPTED) for name in ("here", "there"))
    flags = f"--nnodes 2 --nproc-per-node 1 --master-addr {hosts[0].address} --master-port 29500 --node-rank"
    arguments = ("spec.yaml", "--json", "results.json")
    with (
        torchrun(hosts[0], here, f"{flags} 0", *arguments) as first,
        torchrun(hosts[1], there, f"{flags} 1", *arguments) as second,
    ):
        wait_for_training(there, second)
        hosts[1].ip("link", "set", LINK, "down")
        outcome = outcome_in(here, first)
        assert second.wait(SECONDS) != 0
    assert_first_tests_as_named(outcome, here, 2)
    assert outcome.code == 1
    assert outcome.verdict("under way").headline.startswith("Rank 1 has not been heard from")
    assert outcome.verdict("never begun").kind == "NotRun"
    assert "Rank 0 has not been heard from" in (there / "output.txt").read_text()
    assert not (there / "results.json").exists()


def test_flags_that_need_one_process_are_refused(tmp_path):
    numbers = ("RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")
    env = dict.fromkeys(numbers, "1") | {"MASTER_ADDR": "127.0.0.1", "TORCHELASTIC_RUN_ID": "none"}
    done = cli(tmp_path, "run", "--pdb", env=env | {"TORCHELASTIC_USE_AGENT_STORE": "True"})
    assert done.returncode == 2
    assert "--pdb does not work under torchrun" in done.stderr
