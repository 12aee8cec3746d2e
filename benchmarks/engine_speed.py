"""Times `specrunner run` beside pytest on the same small cases, as whole commands that write JUnit XML.

python -m benchmarks.engine_speed
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from benchmarks.commands import SPECRUNNER, median_seconds, seconds_and_megabytes

SPEC = """
tests:
  - name: softmax
    op: F.softmax
    matrix: {{rows: {{from: 1, to: {rows}}}, seed: {{from: 1, to: {seeds}}}}}
    inputs: {{input: {{shape: [$rows, 4]}}}}
    options: {{dim: 1}}
    checks: [{check}]
"""
TEST = """
import pytest, torch
import torch.nn.functional as F

@pytest.mark.parametrize("seed", range(1000))
@pytest.mark.parametrize("rows", range(1, 6))
def test_softmax(rows, seed):
    torch.manual_seed(seed)
    x = torch.randn(rows, 4, dtype=torch.float64, requires_grad=True)
    {statement}
"""
KINDS = {
    "gradcheck": ("gradcheck", "assert torch.autograd.gradcheck(lambda x: F.softmax(x, dim=1), x)"),
    "expect": (
        "expect: {of: output.sum(1), equals: 1}",
        "torch.testing.assert_close(F.softmax(x, dim=1).sum(1), torch.ones(rows, dtype=torch.float64))",
    ),
}
RUN = ["run", "a.yaml", "--junit", "ours.xml"]
# At its best: no plugin but xdist, and one thread, as more get in each other's way on small tensors.
PYTEST = ["env", "OMP_NUM_THREADS=1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest"]
PYTEST += ["-q", "-p", "xdist", "--junitxml", "theirs.xml"]


def main(folder: Path) -> None:
    print("| Cases | specrunner | Peer | Ratio |\n|---|--:|---|--:|")
    for kind, (check, statement) in KINDS.items():
        (folder / "a.yaml").write_text(SPEC.format(rows=5, seeds=1000, check=check))
        (folder / "test_a.py").write_text(TEST.format(statement=statement))
        commands = {"ours": [*SPECRUNNER, *RUN], "pytest": PYTEST, "pytest -n 2": [*PYTEST, "-n", "2"]}
        times = median_seconds(commands, folder, runs=3)
        ours = times.pop("ours")
        peers = ", ".join(f"`{label}` {seconds:.1f} s" for label, seconds in times.items())
        print(f"| 5,000 `{kind}` | {ours:.1f} s | {peers} | {min(times.values()) / ours:.1f} times as fast |")

    (folder / "a.yaml").write_text(SPEC.format(rows=5, seeds=10_000, check=check))
    seconds, megabytes, _ = seconds_and_megabytes(RUN, folder)
    print(
        f"| 50,000 `{kind}` | {seconds:.1f} s, {megabytes:.0f} MB in the main process | the row above "
        f"| {10 * ours / seconds:.1f} times the rate |"
    )

    (folder / "a.yaml").write_text(SPEC.format(rows=1, seeds=1, check="gradcheck"))
    commands = {"ours": [*SPECRUNNER, *RUN], "torch": [sys.executable, "-c", "import torch"]}
    ours, torch = median_seconds(commands, folder, runs=9).values()
    print(
        f"| 1 `gradcheck` | {ours:.2f} s | `import torch` {torch:.2f} s | {ours / torch:.2f} times as long |"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
