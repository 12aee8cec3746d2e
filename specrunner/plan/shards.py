"""Splits a plan into parts that take about equally long, for several machines."""

from __future__ import annotations

import dataclasses
import hashlib
import heapq
import json
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from specrunner.core.cases import Job, Plan, Shard
from specrunner.core.diagnostics import UsageError

# In seconds. Only their ratios matter: a job that starts processes costs about a hundred plain cases.
_PLAIN_CASE, _PARALLEL_CASE = 0.002, 0.2


def shard_of(plan: Plan, number: int, count: int, timings: Mapping[str, float]) -> Plan:
    """Shard `number` of `count`. `timings` are the seconds that cases took earlier, by id."""
    if not 1 <= number <= count:
        raise UsageError(f"There is no shard {number} of {count}. Shards count from 1 to their number.")
    costs = _costs(plan.jobs, timings)
    loads = [(0.0, each) for each in range(1, min(count, len(costs)) + 1)]
    owners = [0] * len(costs)
    # The longest job first, each to the shard with the least work so far.
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, owners[index] = loads[0]
        heapq.heapreplace(loads, (load + costs[index], owners[index]))
    jobs = tuple(job for job, owner in zip(plan.jobs, owners, strict=True) if owner == number)
    return dataclasses.replace(plan, jobs=jobs, shard=Shard(number, count, _fingerprint(plan, owners)))


def _costs(jobs: Sequence[Job], timings: Mapping[str, float]) -> list[float]:
    """A case that has no timing is taken to be a typical one of its mode."""
    known: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        known[job.setup.mode] += [timings[case.info.id] for case in job.cases if case.info.id in timings]
    typical = {mode: statistics.median(times) for mode, times in known.items() if times}

    def cost(job: Job) -> float:
        guess = typical.get(job.setup.mode, _PARALLEL_CASE if job.setup.parallel else _PLAIN_CASE)
        # Jobs that cost nothing at all would gather in one shard.
        return 1e-6 + sum(timings.get(case.info.id, guess) for case in job.cases if case.skip is None)

    return [cost(job) for job in jobs]


def _fingerprint(plan: Plan, owners: Sequence[int]) -> str:
    # By lines, since a checkout may change line endings.
    sources = {path: text.splitlines() for path, text in plan.sources.items()}
    ids = [[case.info.id for case in job.cases] for job in plan.jobs]
    included = [text.splitlines() for text in plan.included]
    return hashlib.sha256(json.dumps([sources, ids, owners, *included]).encode()).hexdigest()[:16]
