"""Pools: one case's samples are spread over the workers, and their verdicts gathered into one."""

from __future__ import annotations

import dataclasses
import itertools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from specrunner.core.cases import Case, Job
from specrunner.core.findings import Finding
from specrunner.core.modes import Parallel
from specrunner.core.results import Status, Verdict, verdict_of
from specrunner.execute.engines.batches import RunContext, TaskQueue, worker_kind
from specrunner.execute.process.output import Excerpt
from specrunner.execute.scheduler import Demand
from specrunner.execute.tasks import Attempt, Task, needs_device_alone

_CAUSES_SHOWN = 20
_SAMPLES_AT_ONCE = 1000


async def run_pool(context: RunContext, job: Job) -> None:
    """Runs and reports the job's cases, one after the other."""
    assert job.setup.parallel is not None
    for case in job.cases:
        reported = False
        while not reported:
            pool = _Pool(context, job, job.setup.parallel, case)
            await pool.run()
            reported = context.collector.add(job.setup, case, pool.verdict(), pool.attempt())


async def _run_in_parts(queue: TaskQueue, tasks: Iterator[Task]) -> None:
    """To make all the tasks of a large pool at once would fill the memory, and keep a signal waiting."""
    while part := list(itertools.islice(tasks, _SAMPLES_AT_ONCE)):
        await queue.run(part)


class _Pool:
    def __init__(self, context: RunContext, job: Job, parallel: Parallel, case: Case) -> None:
        self.context = context
        self.setup = job.setup
        self.parallel = parallel
        self.case = case
        self.verdicts: dict[int, Verdict] = {}
        self.devices: Counter[str] = Counter()
        self.pids: dict[int, None] = {}
        self.stdout, self.stderr = Excerpt(), Excerpt()
        self.first_start = self.last_end = 0.0

    async def run(self) -> None:
        samples = range(self.parallel.samples)
        if not self.case.check.manifest.compares_samples:
            await self._run_samples(Task(self.setup, (self.case,), "check", sample) for sample in samples)
            return
        with tempfile.TemporaryDirectory(dir=self.context.scratch, ignore_cleanup_errors=True) as folder:
            tasks = (Task(self.setup, (self.case,), "record", each, folder) for each in samples)
            await self._run_samples(tasks)
            recorded = [each for each in samples if self.verdicts[each].status is Status.PASSED]
            if recorded:
                single = worker_kind(self.setup, owner=folder)
                queue = TaskQueue(
                    self.context, single, Demand(self.setup.device), self._on_done, concurrency=1
                )
                # Backwards, so that state kept between calls shows even if one worker got every sample.
                tasks = (Task(self.setup, (self.case,), "compare", each, folder) for each in recorded[::-1])
                await _run_in_parts(queue, tasks)

    async def _run_samples(self, tasks: Iterator[Task]) -> None:
        device, limit = self.setup.device, self.context.options.workers_per_gpu
        per_device = self.parallel.workers_per_device or (2 if device == "cpu" else 1)
        if limit and device != "cpu":
            per_device = min(per_device, limit)
        concurrency = per_device * max(1, len(self.context.slots.scheduler.candidates(device)))
        demand = Demand(device, sharing=per_device, alone=needs_device_alone([self.case]))
        kind = worker_kind(self.setup)
        queue = TaskQueue(self.context, kind, demand, self._on_done, concurrency=concurrency, largest_batch=1)
        await _run_in_parts(queue, tasks)

    def _on_done(self, task: Task, verdicts: Sequence[Verdict], attempt: Attempt) -> None:
        earlier = self.verdicts.get(task.sample)
        notes = (*(earlier.notes if earlier else ()), *verdicts[0].notes)
        self.verdicts[task.sample] = dataclasses.replace(verdicts[0], notes=notes)
        if task.action != "compare":
            self.devices.update(attempt.devices)
            self.pids |= dict.fromkeys(attempt.pids)
            self.stdout.add(attempt.stdout.encode())
            self.stderr.add(attempt.stderr.encode())
        if attempt.started:
            self.first_start = min(self.first_start or attempt.started, attempt.started)
            self.last_end = max(self.last_end, attempt.started + attempt.duration)

    def attempt(self) -> Attempt:
        duration = self.last_end - self.first_start
        devices, pids = tuple(sorted(self.devices)), tuple(self.pids)
        return Attempt(self.first_start, duration, devices, pids, str(self.stdout), str(self.stderr))

    def verdict(self) -> Verdict:
        return gather([self.verdicts[sample] for sample in sorted(self.verdicts)], self.devices)


@dataclasses.dataclass(frozen=True)
class PoolSummary(Finding):
    """How a pool's samples ended. They count from 1."""

    samples: int
    devices: Mapping[str, int]
    """How many samples ran on each."""
    lost: Mapping[str, Sequence[int]]
    """The samples that did not pass, by cause."""
    worst: tuple[int, Verdict] | None = None
    """The lost sample that decides the pool's status, and its verdict."""

    @property
    def succeeded(self) -> int:
        """How many samples passed."""
        return self.samples - sum(map(len, self.lost.values()))

    def headline(self) -> str:
        count = f"{self.succeeded} of {self.samples} samples succeeded"
        if self.worst is None:
            return f"{count} ({self._spread()})."
        return f"{count}. Sample {self.worst[0]}: {self.worst[1].headline}"

    def details(self) -> Iterator[str]:
        if self.worst is None:
            return
        for cause, numbers in list(self.lost.items())[:_CAUSES_SHOWN]:
            yield f"Sample{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}: {cause}"
        if len(self.lost) > _CAUSES_SHOWN:
            yield f"And {len(self.lost) - _CAUSES_SHOWN} more causes, which `--json` lists."
        if self.devices:
            yield f"Samples run: {self._spread()}."
        yield from self.worst[1].details

    def _spread(self) -> str:
        return ", ".join(f"{count} on {device}" for device, count in sorted(self.devices.items()))


def gather(verdicts: Sequence[Verdict], devices: Counter[str]) -> Verdict:
    """One verdict from those of the samples, in their order."""
    lost: dict[str, list[int]] = defaultdict(list)
    for number, verdict in enumerate(verdicts, 1):
        if verdict.status is not Status.PASSED:
            lost[verdict.headline].append(number)
    number, worst = max(enumerate(verdicts, 1), key=lambda pair: pair[1].status.severity)
    summary = PoolSummary(len(verdicts), dict(devices), dict(lost), (number, worst) if lost else None)
    pool = {
        "samples": summary.samples,
        "succeeded": summary.succeeded,
        "devices": summary.devices,
        "lost": [{"cause": cause, "samples": numbers} for cause, numbers in lost.items()],
    }
    data = {**worst.data, **({} if lost else _largest_figures(verdicts)), "pool": pool}
    notes = tuple(dict.fromkeys(note for verdict in verdicts for note in verdict.notes))
    verdict = verdict_of(summary, kind=worst.kind if lost else "", data=data, notes=notes)
    return dataclasses.replace(verdict, status=worst.status)


def _largest_figures(verdicts: Sequence[Verdict]) -> dict[str, dict[str, float]]:
    """A budget binds every sample, so each figure is that of the sample which came closest to it."""
    measured = [verdict.data["figures"] for verdict in verdicts if "figures" in verdict.data]
    largest = {label: max(each.get(label, 0) for each in measured) for one in measured[:1] for label in one}
    return {"figures": largest} if largest else {}
