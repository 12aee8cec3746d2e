"""Times 30 small two-rank cases in each mode, as a ratio to `ddp`.

    python -m benchmarks.training_modes [--runs N]

Each figure is for the whole command, start-up included, and is the best of the runs.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks.ddp_speed import CASES, NETWORK, SPEC, timed

MODES = {
    "ddp": "mode: ddp",
    "custom": "mode: custom, wrap: ddp_network.average_gradients",
    "tensor_parallel": 'mode: tensor_parallel, plan: {"0": colwise, "2": rowwise}',
}
WRAP = Path(__file__).parents[1] / "specs" / "training_code.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, metavar="N")
    times: dict[str, list[tuple[float, float]]] = {mode: [] for mode in MODES}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ddp_network.py").write_text(WRAP.read_text() + NETWORK)
        for _ in range(parser.parse_args().runs):
            for mode, keys in MODES.items():
                Path(folder, "ddp.yaml").write_text(SPEC.replace(MODES["ddp"], keys))
                times[mode].append(timed(folder, "specrunner"))
    best = {mode: [min(each) for each in zip(*runs, strict=True)] for mode, runs in times.items()}
    print(f"| {CASES} cases | seconds | CPU seconds | CPU time over `ddp`'s |\n|---|--:|--:|--:|")
    for mode, (wall, cpu) in best.items():
        print(f"| `{mode}` | {wall:.1f} | {cpu:.1f} | {cpu / best['ddp'][1]:.2f} |")


if __name__ == "__main__":
    main()
