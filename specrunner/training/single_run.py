"""The run in one process that ranks are held against."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch.distributed import HashStore  # type: ignore[attr-defined]

from specrunner.core.setups import Train
from specrunner.runtime.errors import OpRaised, message_of
from specrunner.runtime.trial import Trial
from specrunner.training.context import RankContext, use_loopback
from specrunner.training.following import Compare, Follower
from specrunner.training.loop import Training
from specrunner.training.modes import mode_named
from specrunner.training.modes.base import Mode, build_replica
from specrunner.training.records import Kind, Named
from specrunner.training.simulated_group import SimulatedGroup
from specrunner.training.step_comparison import Slack

NO_PROCESS_GROUP = "process group has not been initialized"


class SingleRun(Follower):
    """One replica for the whole batch or, in a mode whose ranks step on their own, one for each rank."""

    name = "the single run"
    # No rank has this seed, so a random op shows on one rank too.
    seed_salt = "single"
    is_trusted = True

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.notes: list[str] = []
        self._group: SimulatedGroup | None = None
        try:
            self._build()
        except OpRaised as raised:
            self._start_again_in_a_group(raised)

    def ranks_of(self, replica: int, world_size: int) -> Sequence[int]:
        return [replica] if self._group else range(world_size)

    def step(self, number: int, compare: Compare) -> None:
        self.batch = self.trainings[0].batch(number)
        try:
            super().step(number, compare)
        except OpRaised as raised:
            if number > 1:
                raise
            self._start_again_in_a_group(raised)
            super().step(number, compare)

    def run(self, steps: Sequence[Callable[[], object]]) -> None:
        if self._group:
            self._group.run(steps)
        else:
            super().run(steps)

    def rounding_slack(self, least_precise: torch.dtype | None = None) -> Slack | None:
        """In float64 there is no need, nor for simulated ranks."""
        if self._group or self._trial.setup.dtype in ("float64", "complex128"):
            return None
        return super().rounding_slack()

    def paired(self, kind: Kind, theirs: Named, own: Named) -> tuple[Named, Named]:
        """A weight that the ranks have untied must equal the tied one under both its names."""
        untied = {name: own[first] for name, first in self.ties.items() if name in theirs and first in own}
        return theirs, own | untied

    def _start_again_in_a_group(self, raised: OpRaised) -> None:
        """For an op that needs a process group. Its distributed code then runs in the reference too."""
        if NO_PROCESS_GROUP not in message_of(raised.error) or self._group:
            raise raised
        use_loopback()
        dist.init_process_group("gloo", store=HashStore(), rank=0, world_size=1)
        self.notes.append(
            "The op needs a process group, so the single run had one of its own, with one rank."
        )
        self._build()

    def _build(self) -> None:
        trial, setup = self._trial, self._trial.setup
        assert setup.parallel is not None
        mode = mode_named(setup.mode)
        self._group = SimulatedGroup(trial.device, setup.parallel.world_size) if mode.local_steps else None
        draw = trial.draw * (setup.train or Train()).steps
        self.trainings = [
            Training(build_replica(setup, context, draw, None), context, mode if self._group else _WholeBatch)
            for context in (self._group.contexts if self._group else [RankContext((trial.device,))])
        ]
        self.batch = self.trainings[0].batch(1)
        subject = self.trainings[0].subject
        firsts = {id(each): name for name, each in subject.parameters().items()}
        self.ties = {
            prefix + name: firsts[id(each)]
            for prefix, module in subject.modules().items()
            for name, each in module.named_parameters(remove_duplicate=False)
            if firsts.get(id(each), prefix + name) != prefix + name
        }
        """For each further name of a parameter, its first."""


class _WholeBatch(Mode):
    # The ranks have already refused an op that their mode cannot train.
    needs_parameters = False
