"""Meters of time and of peak memory, for any piece of code.

Counting memory slows code down, so one run is either timed or counted, never both.
"""

from __future__ import annotations

import itertools
import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 200
_SECONDS_TO_WARM_UP = 0.05
_SECONDS_TO_MEASURE = 0.25
# The system's own count includes the profiler's notes and the heap's gaps, which stay well below this.
_RESIDENT_SLACK = 16 * 10**6


@dataclass(slots=True)
class Reading:
    """A meter's result, which is there once its `with` block has ended."""

    value: float = 0.0


@dataclass(frozen=True, slots=True)
class Costs:
    """What was measured after the warm-up. Anything that nobody asked for is left empty."""

    seconds: tuple[float, ...] = ()
    peak_bytes: float | None = None
    reference_seconds: tuple[float, ...] = ()
    """One for each of `seconds`, taken right beside it."""


@contextmanager
def stopwatch(devices: Iterable[torch.device]) -> Iterator[Reading]:
    """Seconds, including the work that the block has queued on `devices`."""
    accelerators, reading = _accelerators(devices), Reading()
    _wait_for(accelerators)
    start = time.perf_counter()
    yield reading
    _wait_for(accelerators)
    reading.value = time.perf_counter() - start


@contextmanager
def peak_memory(devices: Iterable[torch.device]) -> Iterator[Reading]:
    """The most bytes that the block adds at one time, on the fullest of `devices`."""
    accelerators, reading = _accelerators(devices), Reading()
    with ExitStack() as stack:
        meters = [_on_accelerator(device) for device in accelerators] or [_on_cpu()]
        readings = [stack.enter_context(meter) for meter in meters]
        yield reading
    reading.value = max(each.value for each in readings)


def time_in_turns(*timed_runs: Callable[[], float]) -> list[tuple[float, ...]]:
    """The seconds that each run reports, over rounds in which all take a turn, after rounds of warm-up.

    The number of rounds depends on the clock, so this is no way to time code that has collectives.
    """
    _rounds(timed_runs, 2, _SECONDS_TO_WARM_UP)
    return _rounds(timed_runs, _FEWEST_ROUNDS, _SECONDS_TO_MEASURE)


def _rounds(runs: tuple[Callable[[], float], ...], fewest: int, seconds: float) -> list[tuple[float, ...]]:
    turns: list[tuple[Callable[[], float], list[float]]] = [(run, []) for run in runs]
    end = time.perf_counter() + seconds
    for number in range(_MOST_ROUNDS):
        if number >= fewest and time.perf_counter() > end:
            break
        # Whoever goes second finds the caches warm, so the order alternates.
        for run, times in reversed(turns) if number % 2 else turns:
            times.append(run())
    return [tuple(times) for _, times in turns]


def _accelerators(devices: Iterable[torch.device]) -> set[torch.device]:
    return {device for device in devices if device.type != "cpu"}


def _wait_for(accelerators: Iterable[torch.device]) -> None:
    for device in accelerators:
        torch.accelerator.synchronize(device)


@contextmanager
def _on_accelerator(device: torch.device) -> Iterator[Reading]:
    reading = Reading()
    torch.accelerator.reset_peak_memory_stats(device)
    before = torch.accelerator.memory_allocated(device)
    yield reading
    reading.value = torch.accelerator.max_memory_allocated(device) - before


@contextmanager
def _on_cpu() -> Iterator[Reading]:
    """The allocators' counts are exact, but blind to other threads and to a C++ extension's own memory."""
    reading = Reading()
    with _tensor_peak() as tensors, _python_peak() as python, _resident_peak() as resident:
        yield reading
    counted = tensors.value + python.value
    reading.value = resident.value if resident.value > 1.5 * counted + _RESIDENT_SLACK else counted


@contextmanager
def _tensor_peak() -> Iterator[Reading]:
    reading = Reading()
    # Or the profiler announces its start and its end on stderr.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    profile = torch.autograd.profiler.profile(profile_memory=True)
    with profile:
        yield reading
    assert profile.kineto_results is not None
    events: list[Any] = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    lowest = 0
    for held in itertools.accumulate(changes):
        # The level falls below zero when the block frees what an earlier block allocated.
        lowest = min(lowest, held)
        reading.value = max(reading.value, held - lowest)


@contextmanager
def _python_peak() -> Iterator[Reading]:
    """Python's objects and numpy's arrays."""
    reading = Reading()
    tracemalloc.start()
    try:
        yield reading
        reading.value = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextmanager
def _resident_peak() -> Iterator[Reading]:
    """Only Linux lets a process reset its high-water mark."""
    reading, reset = Reading(), Path("/proc/self/clear_refs")
    if sys.platform != "linux" or not os.access(reset, os.W_OK):
        yield reading
        return
    reset.write_text("5")
    before = _high_water_mark()
    yield reading
    reading.value = _high_water_mark() - before


def _high_water_mark() -> int:
    return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
