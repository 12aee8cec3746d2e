"""`budget`: time and memory stay within bounds, after a warm-up."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from specrunner.core.findings import Finding
from specrunner.core.modes import RANK_PROCESS_MODES
from specrunner.core.results import Status, Verdict, passed, verdict_of
from specrunner.core.setups import Setup
from specrunner.runtime.backward import differentiable_outputs, random_gradients
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.meters import Costs, Reading, peak_memory, stopwatch, time_in_turns
from specrunner.runtime.references import as_reference, build_reference, with_op
from specrunner.runtime.subject import Subject
from specrunner.runtime.trial import Trial
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.loop import Training
from specrunner.training.rank import Rank, RankRecorder

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
_SIZE_UNITS = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B"))

Meter = Callable[[Iterable[torch.device]], AbstractContextManager[Reading]]


@dataclass(frozen=True)
class OverBudget(Finding):
    """A run or a step takes more time or memory than its budget."""

    kind = "OverBudget"
    what: str
    costs: Costs
    exceeded: Mapping[str, float]
    """The limits, by their keys."""

    def headline(self) -> str:
        return self._sentence(next(iter(self.exceeded)))

    def details(self) -> Iterator[str]:
        yield from map(self._sentence, list(self.exceeded)[1:])
        if len(times := self.costs.seconds) > 1:
            least, most = (_in_units(pick(times), _TIME_UNITS) for pick in (min, max))
            yield f"The time is the median of {len(times)} after a warm-up. They took {least} to {most}."

    def _sentence(self, key: str) -> str:
        costs, limit = self.costs, self.exceeded[key]
        if key == "memory":
            used, allowed = (_in_units(size, _SIZE_UNITS) for size in (costs.peak_bytes or 0, limit))
            return f"{self.what} needs {used} at its peak, over the memory budget of {allowed}."
        took = _in_units(statistics.median(costs.seconds), _TIME_UNITS)
        if key == "time":
            return f"{self.what} takes {took}, over the time budget of {_in_units(limit, _TIME_UNITS)}."
        other = _in_units(statistics.median(costs.reference_seconds), _TIME_UNITS)
        return (
            f"{self.what} takes {_ratio(costs):,.2f} times as long as the reference "
            f"({took} against {other}), over the `max_ratio` of {limit:g}."
        )


def check(trial: Trial) -> Verdict:
    """Measures one call of the op, in turns with the op under `relative_to`."""
    settings = trial.settings
    backward = settings.get("backward", False)
    run = _Run(trial.subject(), backward)
    timed = [run.seconds]
    if "relative_to" in settings:
        setup = with_op(trial.setup, settings["relative_to"])
        with as_reference():
            reference = _Run(build_reference(trial, setup, trial.device), backward)
        timed.append(as_reference()(reference.seconds))
    times = time_in_turns(*timed) if settings.keys() & {"time", "relative_to"} else [()]
    peak = run.metered(peak_memory) if "memory" in settings else None
    return judge_costs(settings, Costs(times[0], peak, *times[1:]))


class Recorder(RankRecorder):
    """Measures a training step on this rank, in a training of its own."""

    shares_training = False

    def report(self, rank: Rank) -> Costs:
        settings, setup = self.trial.settings, self.trial.setup
        steps = self._steps(rank, setup)
        timed = [steps.seconds]
        if "relative_to" in settings:
            # The other op gets the mode, but nothing that is written for the tested op's layers.
            plain = setup.parallel and dataclasses.replace(
                setup.parallel, transform=None, sync_batchnorm=False
            )
            other = dataclasses.replace(with_op(setup, settings["relative_to"]), weights=None, parallel=plain)
            with as_reference():
                timed.append(as_reference()(self._steps(rank, other).seconds))
        rounds = steps.rounds() if settings.keys() & {"time", "relative_to"} else 0
        times = list(zip(*([run() for run in timed] for _ in range(rounds)), strict=True)) or [()]
        return Costs(times[0], steps.metered(peak_memory) if "memory" in settings else None, *times[1:])

    def _steps(self, rank: Rank, setup: Setup) -> MeteredSteps:
        # A schedule may end with the test's `steps`, and the meter takes more.
        train = setup.train and dataclasses.replace(setup.train, scheduler=None)
        training = rank.start(rank.build(dataclasses.replace(setup, train=train)))
        return MeteredSteps(rank, training, backward=self.trial.settings.get("backward", True))


class Evaluator(BaseEvaluator):
    """Holds each rank's costs against the budget."""

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        """That of the costliest rank."""
        has_ranks = self.trial.setup.mode in RANK_PROCESS_MODES
        verdicts = [
            judge_costs(self.trial.settings, costs, f"A step on rank {rank}" if has_ranks else "A step")
            for rank, costs in enumerate(reports)
        ]
        return max(verdicts, key=lambda each: (each.status is Status.FAILED, *each.data["figures"].values()))


def judge_costs(settings: Mapping[str, Any], costs: Costs, what: str = "One run") -> Verdict:
    """Holds costs against the budget. `what` was measured, such as `A step on rank 1`."""
    figures = {}
    if costs.seconds:
        figures["median time (ms)"] = 1e3 * statistics.median(costs.seconds)
    if costs.reference_seconds:
        figures["median time of the reference (ms)"] = 1e3 * statistics.median(costs.reference_seconds)
        figures["ratio to the reference"] = _ratio(costs)
    if costs.peak_bytes is not None:
        figures["peak memory (MB)"] = costs.peak_bytes / 1e6
    if not (exceeded := _exceeded(settings, costs)):
        return passed(data={"figures": figures})
    return verdict_of(OverBudget(what, costs, exceeded), data={"figures": figures})


class _Run:
    """One call of an op, with everything that is ours done before the meter starts."""

    def __init__(self, subject: Subject, backward: bool) -> None:
        self.subject = subject
        self.variables = [tensor for tensor in subject.variables().values() if tensor.is_leaf]
        outputs = differentiable_outputs(subject.forward())
        if backward and not outputs:
            raise BuildError("`backward: true` has no effect, since no output has a gradient. Remove it.")
        self.gradients = random_gradients(subject, outputs) if backward else {}
        if backward:
            self.seconds()

    def seconds(self) -> float:
        return self.metered(stopwatch)

    def metered(self, meter: Meter) -> float:
        subject = self.subject
        subject.output = None
        for variable in self.variables:
            variable.grad = None
        arguments = subject.arguments.copies()
        gradients = {name: gradient.clone() for name, gradient in self.gradients.items()}
        subject.seed_call()
        with op_code("forward"), meter([subject.device]) as reading:
            subject.output = subject.invoke(arguments)
            if gradients:
                outputs = differentiable_outputs(subject.output)
                with op_code("backward"):
                    torch.autograd.backward([outputs[name] for name in gradients], list(gradients.values()))
        return reading.value


def _exceeded(settings: Mapping[str, Any], costs: Costs) -> dict[str, float]:
    measured = {
        "time": statistics.median(costs.seconds or [0]),
        "max_ratio": _ratio(costs) if costs.reference_seconds else 0,
        "memory": costs.peak_bytes or 0,
    }
    return {key: settings[key] for key, cost in measured.items() if key in settings and cost > settings[key]}


def _ratio(costs: Costs) -> float:
    """Taken round by round, so that a slow spell of the machine falls on both sides of it."""
    pairs = zip(costs.seconds, costs.reference_seconds, strict=True)
    return statistics.median(own / max(other, 1e-9) for own, other in pairs)


def _in_units(amount: float, units: tuple[tuple[float, str], ...]) -> str:
    size, unit = next((pair for pair in units if amount >= pair[0]), units[-1])
    return f"{amount / size:.4g} {unit}"


_WARM_UP_STEPS = 3
"""DDP lays its buckets out anew in its second step."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 50
_SECONDS_TO_MEASURE = 0.25


class MeteredSteps:
    """Trains on one batch, with all that is ours done before the meter starts."""

    def __init__(self, rank: Rank, training: Training, *, backward: bool) -> None:
        self._rank = rank
        self._training = training
        self._backward = backward
        self._batch = training.batch(1)
        self._numbers = itertools.count(1)
        self._warm_seconds = [self.seconds() for _ in range(_WARM_UP_STEPS)][-1]

    def rounds(self) -> int:
        """How often to time a step. All ranks must choose the same number."""
        context = self._rank.context
        self._rank.meet("after the warm-up")
        seconds = (
            float(context.total(torch.tensor(self._warm_seconds, device=context.device))) / context.world_size
        )
        return max(_FEWEST_ROUNDS, min(_MOST_ROUNDS, int(_SECONDS_TO_MEASURE / seconds)))

    def seconds(self) -> float:
        """The time of one more step."""
        return self.metered(stopwatch)

    def metered(self, meter: Meter) -> float:
        """The meter's reading for one more step."""
        training, number = self._training, next(self._numbers)
        training.forget_gradients()
        training.output = None
        slices = self._rank.begin_step(training, number, self._batch)
        with meter(self._rank.context.devices) as reading:
            if self._backward:
                training.step(number, slices)
            else:
                for part in slices:
                    training.predict(part)
        return reading.value
