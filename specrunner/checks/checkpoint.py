"""`checkpoint`: state saved midway is complete, and a fresh module that resumes from it trains on alike."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from specrunner.core.findings import Finding
from specrunner.core.results import Verdict, verdict_of
from specrunner.core.setups import Train
from specrunner.core.wording import listed
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, OpRaised, Stopped
from specrunner.runtime.subject import Subject
from specrunner.runtime.torch_internals import non_persistent_buffers
from specrunner.runtime.trial import Trial
from specrunner.training import checkpoints
from specrunner.training.checkpoints import ReductionOrder
from specrunner.training.comparison import comparison, distance
from specrunner.training.loop import Training
from specrunner.training.rank import Rank, RankRecorder, state_of
from specrunner.training.records import Kind, Named

_PHRASES: dict[Kind, str] = {
    "parameters": "the parameter {}",
    "buffers": "the buffer {}",
    "optimizer": "the optimizer's {}",
}
_ADVICE = (
    "State that training depends on must be a parameter, a persistent buffer, or come from `get_extra_state`."
)


@dataclass(frozen=True)
class SavedTwice(Finding):
    """The state dict has one tensor under more names than the module has for it."""

    kind = "Mismatch"
    names: list[str]

    def headline(self) -> str:
        return f"The state dict holds the same tensor more than once: as {listed(self.names)}."


class Recorder(RankRecorder):
    """Saves the shared training midway, resumes a fresh one from there, and compares their ends."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._steps = (trial.setup.train or Train()).steps
        self._midway = self._steps // 2
        self._saved: bytes | OpRaised = b""
        self._states: dict[int, dict[Kind, Named]] = {}
        self._losses: dict[int, float] = {}
        self._doubled: list[str] = []
        self._attributes: Named = {}
        self._order = ReductionOrder(self._midway)

    def watch_gradients(self, training: Training, number: int) -> None:
        self._order.keep(training, number)

    def watch(self, training: Training, number: int) -> None:
        self._losses[number] = _loss(training)
        self._order.after_step(training, number)
        if number == self._midway:
            self._attributes = {name: each.clone() for name, each in _attributes(training).items()}
            try:
                self._saved = checkpoints.save(training)
                self._doubled = [] if training.mode.sharded else _saved_twice(training.subject)
            except OpRaised as raised:
                # Only this check's trouble, so the others' training goes on.
                self._saved = raised
        if number in (self._midway, self._steps):
            state = _persistent_state(training)
            self._states[number] = {kind: {n: t.clone() for n, t in state[kind].items()} for kind in state}

    def report(self, rank: Rank) -> Verdict:
        if self._steps < 2:
            raise BuildError("`checkpoint` saves midway, so it needs `steps: 2` or more under `train`.")
        if isinstance(self._saved, OpRaised):
            raise self._saved
        state = checkpoints.load(self._saved)
        subject = checkpoints.restore_op(rank, state)
        self._require_complete(subject)
        training = checkpoints.resume(rank, subject, state)
        now = _attributes(training)
        lost = [
            name for name, each in self._attributes.items() if name not in now or distance(now[name], each)
        ]
        remaining = range(self._midway + 1, self._steps + 1)
        losses = {number: self._resumed_step(rank, training, number) for number in remaining}
        rank.meet("after the resumed run")
        found = comparison(self.trial, "the unbroken run", 0)
        after = f"After resuming from step {self._midway},"
        for number, loss in losses.items():
            if not found.mismatches:
                found.add("loss", loss, self._losses[number], f"{after} the loss of step {number}")
        self._add(found, _persistent_state(training), self._states[self._steps], after)
        verdict = found.verdict(_ADVICE)
        if found.mismatches and lost:
            headline = f"{verdict.headline} The checkpoint does not hold {listed(lost)}."
            return dataclasses.replace(verdict, headline=headline)
        return verdict

    def _resumed_step(self, rank: Rank, training: Training, number: int) -> float:
        self._order.after_step(training, number - 1)
        training.step(
            number, rank.begin_step(training, number), lambda _: self._order.follow(training, number)
        )
        return _loss(training)

    def _require_complete(self, restored: Subject) -> None:
        if self._doubled:
            raise Stopped(verdict_of(SavedTwice(self._doubled)))
        found = comparison(self.trial, "its value when it was saved", 0, nan_equals_nan=True)
        state: dict[Kind, Named] = {"parameters": restored.parameters(), "buffers": _persistent(restored)}
        self._add(found, state, self._states[self._midway], "After loading the checkpoint,")
        if found.mismatches:
            raise Stopped(found.verdict("The state dict leaves it out, or `load_state_dict` passes it over."))

    @staticmethod
    def _add(
        found: Comparison, state: Mapping[Kind, Named], expected: Mapping[Kind, Named], opening: str
    ) -> None:
        for kind, tensors in state.items():
            for name in expected[kind] | tensors:
                found.add(name, tensors.get(name), expected[kind].get(name), f"{opening} {_PHRASES[kind]}")


def _loss(training: Training) -> float:
    """Infinity stands for an empty slice's, which is NaN."""
    has_samples = training.last is not None and training.last.size
    return float(training.loss) if training.loss is not None and has_samples else math.inf


def _persistent_state(training: Training) -> dict[Kind, Named]:
    state = state_of(training, frozenset({"parameters", "optimizer"}))
    state["buffers"] = _persistent(training.subject)
    return {kind: state[kind] for kind in _PHRASES}


def _persistent(subject: Subject) -> Named:
    """The buffers less the caches, which show in the loss if they matter."""
    caches = {id(each) for module in subject.modules().values() for each in non_persistent_buffers(module)}
    return {name: buffer.detach() for name, buffer in subject.buffers().items() if id(buffer) not in caches}


def _saved_twice(subject: Subject) -> list[str]:
    """The names of one tensor that the state dict repeats. Tied weights rightly stand under each name."""
    for module in subject.modules().values():
        places: dict[int, int] = defaultdict(int)
        for named in (module.named_parameters, module.named_buffers):
            for _, tensor in named(remove_duplicate=False):
                places[_memory(tensor)] += 1
        names = defaultdict(list)
        for name, entry in module.state_dict().items():
            if isinstance(entry, Tensor) and _memory(entry):
                names[_memory(entry)].append(name)
        if repeated := [each for memory, each in names.items() if len(each) > max(places[memory], 1)]:
            return repeated[0]
    return []


def _memory(tensor: Tensor) -> int:
    return tensor.data_ptr() if tensor.layout is torch.strided else 0


def _attributes(training: Training) -> Named:
    return state_of(training, frozenset({"attributes"}))["attributes"]
