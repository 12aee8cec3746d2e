"""What the benchmarks that count verdicts share: their flags, the held-out third, and running a spec."""

from __future__ import annotations

import argparse
import hashlib
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

import specrunner

ROOT = Path(__file__).parents[1]


def is_held_out(name: str) -> bool:
    """Whether a case belongs to the third that nobody may look at while tuning."""
    return hashlib.sha256(name.encode()).digest()[0] % 3 == 0


def seed_of(*parts: object) -> int:
    """A seed that depends on these alone, so that selecting cases does not change them."""
    return random.Random(repr(parts)).getrandbits(31)


def flags(description: str | None, held_out: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases whose name holds this text")
    parser.add_argument("--seed", type=int, default=0, help="draw other inputs")
    parser.add_argument("--verbose", action="store_true", help="print each wrong verdict")
    if held_out:
        parser.add_argument("--held-out", action="store_true", help="also run the third kept out of tuning")
    return parser


def write_spec(
    tests: Sequence[dict[str, Any]], folder: Path, variables: dict[str, Any] | None = None
) -> Path:
    spec = {"paths": [str(ROOT)], **({"vars": variables} if variables else {}), "tests": list(tests)}
    path = folder / "cases.yaml"
    path.write_text(yaml.safe_dump(spec, sort_keys=False))
    return path


def run_tests(
    tests: Sequence[dict[str, Any]], folder: Path, seed: int = 0, variables: dict[str, Any] | None = None
) -> dict[str, specrunner.Result]:
    """Run tests of one case each, all in one run with one worker, and return the results by test name."""
    run = specrunner.run(str(write_spec(tests, folder, variables)), jobs=1, seed=seed)
    problems = sorted({problem.message for file in run.invalid for problem in file.diagnostics})
    if problems or run.fatal:
        raise SystemExit("specrunner did not run the spec: " + (run.fatal or " ".join(problems[:5])))
    return {result.case.test: result for result in run.results}


def share(outcomes: Iterable[bool]) -> str:
    """How many are true, as in `3/40 7.5%`."""
    listed = list(outcomes)
    return f"{sum(listed)}/{len(listed)} {sum(listed) / len(listed):6.1%}" if listed else "-"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="   ")
    print()
