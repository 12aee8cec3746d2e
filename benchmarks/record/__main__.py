"""Measures how much `record` slows a script, and how many of the specs that it writes then run.

    python -m benchmarks.record [--steps N] [--repeats N] [--hunt N|full|off] [--keep FOLDER] [SCRIPT ...]

Times are the least CPU time of whole commands, the script's imports and the writing of the specs included.
The second script needs transformers.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import specrunner
from specrunner.authoring.project import HUNT_LINE

WATCHED = {"kornia_pipeline": "kornia", "transformers_training": "transformers", "small_ops": "F.softmax"}


def timed(command: list[str]) -> tuple[float, str]:
    """The CPU time of a command and of its children, and what it prints."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, printed


def measure(name: str, steps: int, repeats: int, folder: Path) -> Path:
    """Prints the ratio, and returns the folder of one recording."""
    script = [sys.executable, str(Path(__file__).with_name(f"{name}.py")), str(steps)]
    alone, watched = [], []
    for number in range(repeats):
        start = [sys.executable, "-m", "specrunner", "record", WATCHED[name], "-o", str(folder / str(number))]
        alone.append(timed(script))
        watched.append(timed([*start, "--", *script]))
    if len({printed for _, printed in (*alone, *watched)}) > 1:
        sys.exit(f"{name} prints something else when it is recorded.")
    (first, _), (second, _) = min(alone), min(watched)
    print(f"{name}: {first:.1f} s alone, {second:.1f} s recorded, {second / first:.2f} times", flush=True)
    return folder / "0"


def run_specs(folder: Path, hunt: str) -> None:
    """Prints each case that does not pass, and the counts of specs."""
    specs = sorted(folder.glob("*.yaml"))
    for spec in specs if hunt != "full" else ():
        line = "hunt: false" if hunt == "off" else f"hunt: {{trials: {hunt}}}"
        spec.write_text(spec.read_text().replace(HUNT_LINE, line))
    finished = specrunner.run(folder, jobs=1)
    worst = {file.path: "invalid" for file in finished.invalid}
    for result in finished.results:
        if result.verdict.status is not specrunner.Status.PASSED:
            print(f"  {result.verdict.status}: {result.case.name}: {result.verdict.headline[:300]}")
            if worst.get(result.case.path) != "error":
                worst[result.case.path] = result.verdict.status.value
    others = dict(Counter(worst.values()))
    print(
        f"  {len(specs) - len(worst)} of {len(specs)} specs pass, with {len(finished.results)} cases; "
        f"{others}"
    )


def main() -> None:
    """Measures the scripts that the command line names, or all."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scripts", nargs="*", help=f"of {', '.join(WATCHED)}")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--hunt", help="also run the specs: with this many trials, `full` or `off`")
    parser.add_argument("--keep", type=Path, help="write the specs to this new folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.scripts or WATCHED:
            folder = measure(name, arguments.steps, arguments.repeats, Path(arguments.keep or scratch, name))
            if arguments.hunt:
                run_specs(folder, arguments.hunt)


if __name__ == "__main__":
    main()
