"""`checkpoint`: state saved midway is complete, and a fresh module that resumes from it trains on alike."""

from __future__ import annotations

import copy
import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from specrunner.core.findings import Finding
from specrunner.core.results import Verdict, passed, skipped, verdict_of
from specrunner.core.setups import Train
from specrunner.core.wording import listed
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, OpRaised, Stopped
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import not_finite
from specrunner.runtime.torch_internals import non_persistent_buffers
from specrunner.runtime.trial import Trial
from specrunner.training import checkpoints
from specrunner.training.checkpoints import LOADING, SAVING
from specrunner.training.comparison import Diverged, comparison, distance
from specrunner.training.context import RankContext
from specrunner.training.lockstep import with_cause
from specrunner.training.loop import Training
from specrunner.training.rank import Rank, RankRecorder
from specrunner.training.records import Kind, Named
from specrunner.training.reduction_order import ReductionOrder
from specrunner.training.state import state_of

_PHRASES: dict[Kind, str] = {
    "parameters": "the parameter {}",
    "buffers": "the buffer {}",
    "optimizer": "the optimizer's {}",
}
_ADVICE = (
    "State that training depends on must be a parameter, a persistent buffer, or come from `get_extra_state`."
)
_OWN_ADVICE = "Your `save` leaves something out, or your `load` passes it over."


@dataclass(frozen=True)
class SavedTwice(Finding):
    """The state dict has one tensor under more names than the module has for it."""

    kind = "Mismatch"
    names: list[str]

    def headline(self) -> str:
        return f"The state dict holds the same tensor more than once: as {listed(self.names)}."


@dataclass(frozen=True)
class RateDiffers(Finding):
    """The resumed run's learning rate takes another course."""

    kind = "Mismatch"
    saved_after: int
    step: int
    rate: float
    expected: float

    def headline(self) -> str:
        return (
            f"After resuming from step {self.saved_after}, the learning rate that follows step {self.step} "
            f"is {self.rate:.7g}, and {self.expected:.7g} in the unbroken run."
        )

    def details(self) -> Iterable[str]:
        return (
            "The scheduler's state is not restored, or it no longer steers the optimizer that is in use.",
        )


State: TypeAlias = dict[Kind, Named]


@dataclass(frozen=True)
class Saved:
    """What a group that resumes on another number of ranks is told by the group that saved."""

    file: bytes
    """Rank 0's, unless the user's own code saves."""
    state: State
    buffers: list[Named]
    """Those of each rank."""
    rates: dict[int, list[float]]
    """The learning rates of the unbroken run, after each step."""


class Recorder(RankRecorder):
    """Saves a training midway, resumes a fresh one from there, and compares their ends."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._steps = (trial.setup.train or Train()).steps
        self._midway: int = trial.settings.get("after_step", self._steps // 2)
        # The user's code may call collectives and change the training, so no other check shares that one.
        self._is_own = "save" in trial.settings
        self.shares_training = not self._is_own
        self._uses_files = self._is_own or "world_size" in trial.settings
        self._saved: bytes | OpRaised = b""
        self._mode_state: dict[str, Any] = {}
        self._states: dict[int, State] = {}
        self._losses: dict[int, float] = {}
        self._rates: dict[int, list[float]] = {}
        self._doubled: list[str] = []
        self._attributes: Named = {}
        self._buffers: list[Named] = []
        """Those of all ranks at the saving step, where one rank's may be loaded by another."""
        self._order = ReductionOrder(self._midway)

    def watch_gradients(self, training: Training, number: int) -> None:
        self._order.keep(training, number)

    def watch(self, training: Training, number: int) -> None:
        self._losses[number], self._rates[number] = _loss(training), _rates(training)
        self._order.after_step(training, number)
        if number in (self._midway, self._steps):
            state = _persistent_state(training)
            self._states[number] = {kind: {n: t.clone() for n, t in state[kind].items()} for kind in state}
        if number == self._midway:
            self._attributes = {name: each.clone() for name, each in _attributes(training).items()}
            self._save(training)

    def report(self, rank: Rank) -> Verdict:
        self._require_sense(rank)
        if self._uses_files and not self._make_folder(rank):
            return skipped("Needs a temporary folder that all hosts share. Name one in the variable TMPDIR.")
        if rank.context.resumes:
            return self._resume_on_these_ranks(rank)
        if self._is_own:
            rank.train([self])
        if isinstance(self._saved, OpRaised):
            raise self._saved
        if self._doubled:
            raise Stopped(verdict_of(SavedTwice(self._doubled)))
        if self._uses_files:
            self._tell_other_ranks(rank)
        return self._resume(rank)

    def _require_sense(self, rank: Rank) -> None:
        if self._steps < 2:
            raise BuildError("`checkpoint` saves midway, so it needs `steps: 2` or more under `train`.")
        if self._midway >= self._steps:
            raise BuildError(
                (
                    f"With `after_step: {self._midway}` no step is left to resume: "
                    f"training ends after step {self._steps}."
                ),
                "Lower it, or raise `steps` under `train`.",
            )
        if not (size := self.trial.settings.get("world_size")):
            return
        parallel = self.trial.setup.parallel
        if not parallel or not rank.context.in_group or rank.mode.local_steps:
            raise BuildError(
                "`world_size` under `checkpoint` needs ranks that share one optimizer state, as in `fsdp`."
            )
        if not parallel.resized(size):
            raise BuildError(
                f"The `mesh` cannot have {size} ranks, since only its `data` axis may change its size."
            )

    def _make_folder(self, rank: Rank) -> bool:
        """Returns whether all ranks see it."""
        if not all(rank.context.gathered(Path(rank.context.folder).is_dir())):
            return False
        self._path(rank.context).mkdir(exist_ok=True)
        return True

    def _path(self, context: RankContext) -> Path:
        return Path(context.folder, str(self.trial.case.info.order))

    def _save(self, training: Training) -> None:
        if self._is_own:
            self._mode_state = copy.deepcopy(training.mode.state())
            checkpoints.run_own(self.trial.settings["save"], SAVING, training, self._path(training.context))
            return
        try:
            self._saved = checkpoints.save(training)
            self._doubled = [] if training.mode.sharded else _saved_twice(training.subject)
        except OpRaised as raised:
            # Only this check's trouble, so the others' training goes on.
            self._saved = raised

    def _tell_other_ranks(self, rank: Rank) -> None:
        rank.meet("after the unbroken run")
        saved = self._states[self._midway]
        buffers = rank.context.gathered({name: each.cpu() for name, each in saved["buffers"].items()})
        self._buffers = buffers if self._is_own else []
        if "world_size" not in self.trial.settings:
            return
        if not self._is_own and rank.shared.mode.is_cut_by_hand:
            raise BuildError(
                "Only your own code can load weights that `wrap` has cut by hand on another number of ranks.",
                "Give `checkpoint` a `save` and a `load`.",
            )
        if rank.context.rank == 0:
            assert isinstance(self._saved, bytes)
            told = Saved(self._saved, saved, buffers, self._rates)
            torch.save(told, self._path(rank.context).with_suffix(".pt"))

    def _resume(self, rank: Rank) -> Verdict:
        training = self._restored(rank)
        now = _attributes(training)
        lost = [
            name for name, each in self._attributes.items() if name not in now or distance(now[name], each)
        ]
        losses, rates = self._train_on(rank, training)
        state = _persistent_state(training)
        found = comparison(self.trial, "the unbroken run", 0, nan_equals_nan=True)
        after = f"After resuming from step {self._midway},"
        for number, loss in losses.items():
            if not found.mismatches:
                found.add("loss", loss, self._losses[number], f"{after} the loss of step {number}")
        # A schedule that reads the loss only follows what went wrong before.
        if not (found.mismatches and _reads_loss(training)) and (finding := self._other_rate(rates)):
            return verdict_of(finding)
        self._add(found, state, self._states[self._steps], after)
        verdict = found.verdict(_OWN_ADVICE if self._is_own else _ADVICE)
        if not found.mismatches:
            return self._unless_diverged(verdict)
        return with_cause(verdict, f"The checkpoint does not hold {listed(lost)}." * bool(lost))

    def _resume_on_these_ranks(self, rank: Rank) -> Verdict:
        """Other slices give other roundings, masks and batch statistics, so no later weight is compared."""
        told: Saved = torch.load(self._path(rank.context).with_suffix(".pt"), "cpu", weights_only=False)
        self._saved, self._states[self._midway] = told.file, told.state
        self._buffers, self._rates = told.buffers, told.rates
        training = self._restored(rank)
        _, rates = self._train_on(rank, training)
        finding = None if _reads_loss(training) else self._other_rate(rates)
        return verdict_of(finding) if finding else passed()

    def _other_rate(self, rates: Mapping[int, list[float]]) -> RateDiffers | None:
        """Rates are judged by their own size, which is often below any `atol`."""
        rtol = max(self.trial.check.tolerance(self.trial.setup.dtype).rtol or 0, 1e-6)
        for number, groups in rates.items():
            for rate, expected in zip(groups, self._rates[number], strict=False):
                if not math.isclose(rate, expected, rel_tol=rtol):
                    return RateDiffers(self._midway, number, rate, expected)
        return None

    def _restored(self, rank: Rank) -> Training:
        """In the fresh op, whatever is random and was not saved has other values."""
        subject = rank.build(salt="resumed")
        if self._is_own:
            training = rank.start(subject, self._mode_state or None)
            checkpoints.run_own(self.trial.settings["load"], LOADING, training, self._path(rank.context))
        else:
            assert isinstance(self._saved, bytes)
            state = checkpoints.load(self._saved, "cpu" if rank.context.resumes else None)
            if rank.mode.loads_unwrapped:
                checkpoints.restore_op(subject, state)
                self._require_complete({"parameters": subject.parameters(), "buffers": _persistent(subject)})
            training = rank.start(subject, state["mode"])
            if not rank.mode.loads_unwrapped:
                checkpoints.restore_wrapped_op(training, state)
            checkpoints.restore_updater(training, state)
        if self._is_own or rank.context.resumes or not rank.mode.loads_unwrapped:
            rank.meet("after loading the checkpoint")
            self._require_complete(_persistent_state(training))
        return training

    def _train_on(self, rank: Rank, training: Training) -> tuple[dict[int, float], dict[int, list[float]]]:
        """Returns the loss of each step, and the learning rates after it."""
        losses, rates = {}, {}
        for number in range(self._midway + 1, self._steps + 1):
            self._order.after_step(training, number - 1)
            slices = rank.begin_step(training, number)
            training.step(number, slices, functools.partial(self._follow, training, number))
            losses[number], rates[number] = _loss(training), _rates(training)
        rank.meet("after the resumed run")
        return losses, rates

    def _follow(self, training: Training, number: int, _: float | None) -> None:
        self._order.follow(training, number)

    def _require_complete(self, state: State) -> None:
        found = comparison(self.trial, "its value when it was saved", 0, nan_equals_nan=True)
        saved = self._states[self._midway]
        buffers = saved["buffers"].copy()
        for name, loaded in state["buffers"].items():
            # Of a buffer that differs by rank, the user's code may well save one rank's.
            if any(name in each and not distance(loaded, each[name]) for each in self._buffers):
                buffers[name] = loaded
        self._add(found, state, saved | {"buffers": buffers}, "After loading the checkpoint,", is_final=False)
        if found.mismatches:
            advice = "The state dict leaves it out, or `load_state_dict` passes it over."
            raise Stopped(found.verdict(_OWN_ADVICE if self._is_own else advice))

    def _add(
        self, found: Comparison, state: State, expected: State, opening: str, *, is_final: bool = True
    ) -> None:
        for kind, tensors in state.items():
            # `torch.distributed.checkpoint` makes up a state for parameters that have never had a gradient.
            for name in expected[kind] if self._is_own and kind == "optimizer" else expected[kind] | tensors:
                if not (is_final and kind == "buffers" and self._differs_by_rank(name)):
                    found.add(
                        name, tensors.get(name), expected[kind].get(name), f"{opening} {_PHRASES[kind]}"
                    )

    def _differs_by_rank(self, buffer: str) -> bool:
        copies = [each[buffer] for each in self._buffers if buffer in each]
        return any(distance(each, copies[0]) for each in copies)

    def _unless_diverged(self, verdict: Verdict) -> Verdict:
        """Two runs that have both diverged agree, whatever the checkpoint has lost."""
        for name, parameter in self._states[self._steps]["parameters"].items():
            if not_finite(name, parameter):
                return verdict_of(Diverged(f"The parameter `{name}`", "in the unbroken run too"))
        return verdict


def _reads_loss(training: Training) -> bool:
    return bool(training.updater and training.updater.reads_loss)


def _rates(training: Training) -> list[float]:
    groups = training.updater.optimizer.param_groups if training.updater else []
    return [float(group.get("lr") or 0) for group in groups]


def _loss(training: Training) -> float:
    """Infinity stands for an empty slice's, which is NaN."""
    has_samples = training.last is not None and training.last.size
    return float(training.loss) if training.loss is not None and has_samples else math.inf


def _persistent_state(training: Training) -> State:
    state = state_of(training, frozenset({"parameters", "optimizer"}))
    state["buffers"] = training.mode.gathered(_persistent(training.subject))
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
