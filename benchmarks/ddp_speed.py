"""Times 30 small two-rank DDP cases, each compared with one process, under specrunner and under pytest.

    python -m benchmarks.ddp_speed [--spawn-cases N]

The peers are in ddp_peers.py. Each figure is for whole commands, start-up included, and is the best of three
runs. `mp.spawn` takes minutes, so it runs once; `--spawn-cases` runs fewer of its cases and scales them up.
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = 30
RUNS = 3
PEERS = Path(__file__).with_name("ddp_peers.py").resolve()
COMMANDS = {
    "specrunner": "specrunner run ddp.yaml",
    "warm": "pytest -q test_peers.py::TestWarmRanks",
    "spawn": "pytest -q test_peers.py::test_spawned",
}
SPEC = f"""
tests:
  - name: a small network
    matrix: {{seed: {{from: 1, to: {CASES}}}}}
    op: ddp_network.Network
    inputs: {{x: {{shape: [16, 8]}}}}
    given: {{y: {{shape: [16, 4]}}}}
    parallel: {{mode: ddp, world_size: 2}}
    train:
      loss: F.mse_loss(output, y)
      steps: 3
"""
NETWORK = """
from torch import nn

class Network(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
"""


def timed(folder: str, runner: str, cases: int = CASES) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time in all processes."""
    arguments = COMMANDS[runner].split()
    env = os.environ | {"CASES": str(cases), "PEER": runner, "OMP_NUM_THREADS": "1"}
    env["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    before, started = cpu_seconds(), time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=folder, env=env, capture_output=True, text=True
    )
    if done.returncode or f"{cases} passed" not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started, cpu_seconds() - before


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spawn-cases", type=int, default=CASES, choices=range(2, CASES + 1), metavar="N")
    count = parser.parse_args().spawn_cases
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ddp.yaml").write_text(SPEC)
        Path(folder, "ddp_network.py").write_text(NETWORK)
        Path(folder, "test_peers.py").write_text(PEERS.read_text())
        rounds = [(timed(folder, "specrunner"), timed(folder, "warm")) for _ in range(RUNS)]
        spawn = timed(folder, "spawn", count)
        if count < CASES:
            one = timed(folder, "spawn", 1)
            spawn = tuple(a + (b - a) * (CASES - 1) / (count - 1) for a, b in zip(one, spawn, strict=True))
    ours, warm = map(min, zip(*rounds, strict=True))
    rows = {"specrunner": ours, "pytest, `MultiProcContinuousTest`": warm, "pytest, `mp.spawn`": spawn}
    print(f"| {CASES} cases | seconds | CPU seconds | time over specrunner's |\n|---|--:|--:|--:|")
    for label, (wall, cpu) in rows.items():
        print(f"| {label} | {wall:.1f} | {cpu:.1f} | {wall / ours[0]:.2f} |")


if __name__ == "__main__":
    main()
