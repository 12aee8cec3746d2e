"""Timing whole commands side by side."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

SPECRUNNER = [sys.executable, "-m", "specrunner"]
# Both sides keep their bytecode, as they would on a developer's machine.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def median_seconds(commands: Mapping[str, Sequence[str]], folder: Path, runs: int) -> dict[str, float]:
    """The commands take turns, so that a slow spell of the machine falls on all of them."""
    times: dict[str, list[float]] = {label: [] for label in commands}
    for _ in range(runs):
        for label, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
            times[label].append(time.perf_counter() - started)
    return {label: statistics.median(each) for label, each in times.items()}


def seconds_and_megabytes(arguments: Sequence[str], folder: Path) -> tuple[float, float, float]:
    """Wall time of `specrunner ARGUMENTS`, and the peak memory of its main process and its largest worker."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _REPORTING_MEMORY, *arguments]
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stdout[-2000:] + done.stderr)
    main, worker = (int(kilobytes) / 1024 for kilobytes in done.stderr.split()[-2:])
    return seconds, main, worker


_REPORTING_MEMORY = """
import sys
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from specrunner.cli import main
try:
    main()
finally:
    print(getrusage(RUSAGE_SELF).ru_maxrss, getrusage(RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""
