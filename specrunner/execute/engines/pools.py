"""`mode: pool`: one case's samples, fanned out over the scheduler and gathered into one verdict."""

from __future__ import annotations

import dataclasses
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence

from specrunner.core.cases import Case, Job
from specrunner.core.modes import Parallel
from specrunner.core.results import Status, Verdict
from specrunner.execute.engines.batches import RunContext, TaskQueue, worker_kind
from specrunner.execute.process.child import Excerpt
from specrunner.execute.scheduler import Demand
from specrunner.execute.tasks import Attempt, Task, needs_device_alone

_CAUSES_SHOWN = 20


async def run_pool(context: RunContext, job: Job) -> None:
    assert job.setup.parallel is not None
    for case in job.cases:
        reported = False
        while not reported:
            pool = _Pool(context, job, job.setup.parallel, case)
            await pool.run()
            reported = context.collector.add(job.setup, case, pool.verdict(), pool.attempt())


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
            await self._fan_out([Task(self.setup, (self.case,), "check", sample) for sample in samples])
            return
        with tempfile.TemporaryDirectory(dir=self.context.scratch, ignore_cleanup_errors=True) as folder:
            tasks = [Task(self.setup, (self.case,), "record", sample, folder) for sample in samples]
            await self._fan_out(tasks)
            came_back = [task for task in tasks if self.verdicts[task.sample].status is Status.PASSED]
            if came_back:
                single = worker_kind(self.setup, owner=folder)
                queue = TaskQueue(
                    self.context, single, Demand(self.setup.device), self._on_done, concurrency=1
                )
                # Backwards, so that state kept between calls shows even if one worker got every sample.
                await queue.run([dataclasses.replace(task, action="compare") for task in came_back[::-1]])

    async def _fan_out(self, tasks: list[Task]) -> None:
        device, limit = self.setup.device, self.context.options.workers_per_gpu
        per_device = self.parallel.workers_per_device or (2 if device == "cpu" else 1)
        if limit and device != "cpu":
            per_device = min(per_device, limit)
        concurrency = per_device * max(1, len(self.context.slots.scheduler.candidates(device)))
        demand = Demand(device, sharing=per_device, alone=needs_device_alone([self.case]))
        kind = worker_kind(self.setup)
        await TaskQueue(
            self.context, kind, demand, self._on_done, concurrency=concurrency, largest_batch=1
        ).run(tasks)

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


def gather(verdicts: Sequence[Verdict], devices: Counter[str]) -> Verdict:
    """One verdict from those of the samples, which count from 1."""
    lost: dict[str, list[int]] = defaultdict(list)
    for number, verdict in enumerate(verdicts, 1):
        if verdict.status is not Status.PASSED:
            lost[verdict.headline].append(number)
    succeeded = len(verdicts) - sum(map(len, lost.values()))
    headline = f"{succeeded} of {len(verdicts)} samples succeeded"
    spread = ", ".join(f"{count} on {device}" for device, count in sorted(devices.items()))
    notes = tuple(dict.fromkeys(note for verdict in verdicts for note in verdict.notes))
    causes = [{"cause": cause, "samples": numbers} for cause, numbers in lost.items()]
    pool = {"samples": len(verdicts), "succeeded": succeeded, "devices": dict(devices), "lost": causes}
    if not lost:
        data = {**verdicts[0].data, **_largest_figures(verdicts), "pool": pool}
        return Verdict(Status.PASSED, f"{headline} ({spread}).", data=data, notes=notes)
    # An error outranks a failure, so that `known_failure` never hides a crash.
    order = (Status.ERROR, Status.FAILED, Status.SKIPPED, Status.PASSED)
    number, worst = min(enumerate(verdicts, 1), key=lambda pair: order.index(pair[1].status))
    lines = [f"Sample{'s' * (len(n) > 1)} {', '.join(map(str, n))}: {cause}" for cause, n in lost.items()]
    if len(lines) > _CAUSES_SHOWN:
        lines[_CAUSES_SHOWN:] = [f"And {len(lines) - _CAUSES_SHOWN} more causes, which `--json` lists."]
    details = (*lines, *([f"Samples run: {spread}."] if spread else []), *worst.details)
    headline = f"{headline}. Sample {number}: {worst.headline}"
    return Verdict(worst.status, headline, details, worst.kind, {**worst.data, "pool": pool}, notes)


def _largest_figures(verdicts: Sequence[Verdict]) -> dict[str, dict[str, float]]:
    """A budget binds every sample, so each figure is that of the sample which came closest to it."""
    measured = [verdict.data["figures"] for verdict in verdicts if "figures" in verdict.data]
    largest = {label: max(each.get(label, 0) for each in measured) for one in measured[:1] for label in one}
    return {"figures": largest} if largest else {}
