"""A machine of imaginary GPUs, whose workers crash and run out of memory at random."""

import asyncio
import itertools
import os
from collections import Counter, deque
from pathlib import Path
from types import SimpleNamespace

from specrunner.core.results import OUT_OF_MEMORY, Status, Verdict
from specrunner.execute.process.child import ChildDied
from specrunner.execute.process.messages import Ready
from specrunner.execute.tasks import Done

_PIDS = itertools.count(1)


class Machine:
    """Stands in for `Workers`, and records who was at work beside whom."""

    def __init__(self, random, crash_rate=0.0, greedy=()):
        self.random = random
        self.crash_rate = crash_rate
        self.greedy = greedy
        """The tests that run out of memory unless they have a GPU to themselves."""
        self.busy = {}
        self.most_on = Counter()
        self.most_busy = 0
        self.crashed = set()

    async def take(self, kind, *, alone):
        await self.pause()
        return Worker(self)

    def put_back(self, worker, kind):
        del self.busy[worker]

    async def pause(self):
        for _ in range(self.random.randrange(4)):
            await asyncio.sleep(0)

    def load(self):
        return Counter(device for devices in self.busy.values() for device in set(devices))


class Worker:
    stdout = stderr = SimpleNamespace(take=str)

    def __init__(self, machine):
        self.machine = machine
        self.pid = next(_PIDS)
        self.exited = asyncio.get_running_loop().create_future()

    async def send(self, batch):
        machine = self.machine
        self.tasks, self.accepted = deque(batch.tasks), False
        machine.busy[self] = batch.devices
        machine.most_on |= machine.load()
        machine.most_busy = max(machine.most_busy, len(machine.busy))

    async def receive(self, timeout=None):
        machine = self.machine
        await machine.pause()
        if not self.accepted:
            self.accepted = True
            return Ready()
        task = self.tasks.popleft()
        if machine.random.random() < machine.crash_rate:
            machine.crashed.update(case.info.order for case in task.cases)
            raise ChildDied(-9)
        verdict = Verdict(Status.PASSED)
        if task.cases[0].info.test in machine.greedy and machine.load()[machine.busy[self][0]] > 1:
            verdict = Verdict(Status.ERROR, "Out of memory.", kind=OUT_OF_MEMORY)
        last = not self.tasks or machine.random.random() < 0.2
        return Done((verdict,) * len(task.cases), 1.0, 0.0, last)

    async def stack(self):
        return ""

    def kill(self):
        del self.machine.busy[self]
        self.exited.set_result(-9)


def with_gpus(gpus, **env):
    """The environment in which real workers find the imaginary accelerators of `driver/sitecustomize.py`."""
    folders = [str(Path(__file__).parent / "driver"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(folders), "IMAGINARY_GPUS": gpus, **env}
