"""`same_as_single` in training: at every step, the ranks equal one process that has the whole batch."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from specrunner.build.errors import BuildError, OpRaised, describe, stack
from specrunner.checks.comparison import Comparison
from specrunner.checks.trial import Trial
from specrunner.checks.verdicts import errored, failed, is_out_of_memory, passed
from specrunner.model.results import Verdict
from specrunner.parallel import causes
from specrunner.parallel.closeness import common_factor, comparison, distance, largest
from specrunner.parallel.failures import placed
from specrunner.parallel.rank import parts_of_batch, state_of
from specrunner.parallel.records import Evaluation, Kind, Named, Step
from specrunner.parallel.roles import BaseJudge, BaseWitness, on_rank
from specrunner.parallel.single_run import NO_PROCESS_GROUP, SingleRun
from specrunner.parallel.sync_batchnorm import batch_norms_in_use

_SINGLE = "the single run"
_STATE: frozenset[Kind] = frozenset({"parameters", "buffers"})
_SUBJECTS = {"gradient": "The gradient for {}", "parameter": "The parameter {}", "buffer": "The buffer {}"}
_FEWEST_FOR_A_FACTOR = 8


class Witness(BaseWitness):
    records = _STATE | {"gradients", "attributes"}


@dataclasses.dataclass(frozen=True, slots=True)
class _Difference:
    kind: str
    where: str
    verdict: Verdict


class Judge(BaseJudge):
    _single: SingleRun

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._clues = causes.Clues()
        self._difference: _Difference | None = None
        self._followers: dict[str, str] = {}
        """The first difference of each other kind in the same step."""
        self._verdict: Verdict | None = None
        self._distances: dict[int, list[float]] = defaultdict(list)
        self._overall = 0.0
        self._saw_gradient = False

    def see(self, ranks: Sequence[Step]) -> None:
        try:
            if ranks[0].number:
                self._step(ranks)
            else:
                self._start(ranks)
        except OpRaised as raised:
            if self._verdict is None:
                raise _in_the_single_run(raised) from raised.error
        if self._difference and not self._verdict:
            self._verdict = self._explained(self._difference, ranks[0].number)

    def verdict(self, findings: Sequence[Any]) -> Verdict:
        distances = [[d if math.isfinite(d) else None for d in each] for each in self._distances.values()]
        if not self._verdict and not self._saw_gradient and self._single.players[0].updater:
            return errored(
                "Every gradient is zero at every step, so nothing was trained or compared.",
                "Write a `loss` that depends on the parameters.",
                kind="NothingCompared",
            )
        notes = tuple(self._single.notes)
        return dataclasses.replace(self._verdict or passed(), data={"distances": distances}, notes=notes)

    def _start(self, ranks: Sequence[Step]) -> None:
        self._single = SingleRun(self.trial)
        self._compare_state(ranks)
        attributes = state_of(self._single.players[0], frozenset({"attributes"}))["attributes"]
        # A number that follows the world size, or counts the ranks off, is no random state.
        self._clues.unshared = [
            name
            for name in _differing(ranks, "attributes")
            if name in attributes and (attributes[name].dim() or attributes[name].is_floating_point())
        ]
        self._clues.unshared_buffers = _differing(ranks, "buffers")

    def _step(self, ranks: Sequence[Step]) -> None:
        for rank in range(len(ranks)):
            self._distances[rank].append(0.0)
        self._single.step(ranks[0].number, functools.partial(self._compare_evaluation, ranks))
        self._compare_state(ranks)

    def _compare_evaluation(self, ranks: Sequence[Step], player: int, turn: int, own: Evaluation) -> Named:
        number, numbers = ranks[0].number, self._single.ranks_of(player, len(ranks))
        if any(turn >= len(ranks[rank].evaluations) for rank in numbers):
            return {}
        theirs = {rank: ranks[rank].evaluations[turn] for rank in numbers}
        first = theirs[numbers[0]]
        sizes = {name: largest(gradient) for name, gradient in own.gradients.items()}
        self._saw_gradient |= any(sizes.values())
        self._overall = max(self._overall, abs(own.loss) if math.isfinite(own.loss) else 0, *sizes.values())
        agreed_so_far = self._difference is None
        loss = sum(each.loss for each in theirs.values()) / len(theirs)
        self._compare_loss(theirs, loss, own.loss, number)
        # An entry that is zero in exact arithmetic is a sum of terms as large as those of its layer.
        layers: dict[str, float] = defaultdict(float)
        for name, size in sizes.items():
            layers[_layer(name)] = max(layers[_layer(name)], size)
        terms = {name: layers[_layer(name)] for name in sizes}
        gradients = {rank: each.gradients for rank, each in theirs.items()}
        self._compare("gradient", gradients, own.gradients, terms, number)
        if self._difference and agreed_so_far:
            pairs = [(each, own.gradients[name]) for name, each in first.gradients.items() if name in sizes]
            self._clues.gradient_factor = common_factor(pairs)
            self._clues.loss_factor = loss / own.loss if own.loss else None
            self._clues.diverged = not math.isfinite(own.loss) or not all(
                bool(each.to_dense().isfinite().all()) for each in own.gradients.values()
            )
        return {} if self._difference else first.gradients

    def _compare_loss(self, theirs: dict[int, Evaluation], loss: float, expected: float, number: int) -> None:
        terms = max((abs(each.loss) for each in theirs.values() if math.isfinite(each.loss)), default=0)
        found = comparison(self.trial, _SINGLE, terms, self._overall)
        found.add("loss", loss, expected if math.isfinite(expected) else math.nan)
        if found.mismatches and not self._difference:
            ranks = [f"{each.loss:.6g} on rank {rank}" for rank, each in theirs.items()]
            digits = 12 if math.isclose(loss, expected, rel_tol=1e-4) else 6
            verdict = failed(
                f"The loss is {loss:.{digits}g}, and {expected:.{digits}g} in {_SINGLE}.",
                *([f"It is the mean of {', '.join(ranks)}, each weighted by its slice."] * (len(ranks) > 1)),
                *found.mismatches[0].details[1:],
                kind="Mismatch",
            )
            where = (
                on_rank(self.trial, min(theirs), number)
                if len(ranks) == 1
                else f"Over all ranks, in step {number}"
            )
            self._difference = _Difference("loss", where, verdict)

    def _compare_state(self, ranks: Sequence[Step]) -> None:
        kinds: dict[Kind, str] = {"parameters": "parameter", "buffers": "buffer"}
        for kind, word in kinds.items():
            for index, player in enumerate(self._single.players):
                own = state_of(player, frozenset({kind}))[kind]
                theirs = {rank: ranks[rank].state[kind] for rank in self._single.ranks_of(index, len(ranks))}
                terms = {name: largest(tensor) for name, tensor in own.items()}
                self._compare(word, theirs, own, terms, ranks[0].number)

    def _compare(
        self, kind: str, ranks: dict[int, Named], own: Named, terms: dict[str, float], number: int
    ) -> None:
        seen: dict[tuple[Any, ...], float] = {}
        for rank, theirs in ranks.items():
            identity = (*theirs, *map(id, theirs.values()))
            if identity not in seen:
                found = self._comparison(kind, theirs, own, terms)
                seen[identity] = max((distance(t, own[n]) for n, t in theirs.items() if n in own), default=0)
                if found.mismatches and not self._difference:
                    where = on_rank(self.trial, rank, number) or "Before training"
                    self._difference = _Difference(kind, where, found.verdict())
                elif found.mismatches and not self._verdict:
                    self._followers.setdefault(
                        kind, placed(found.verdict(), on_rank(self.trial, rank)).headline
                    )
            if number and kind != "buffer":
                self._distances[rank][-1] = max(self._distances[rank][-1], seen[identity])

    def _comparison(self, kind: str, theirs: Named, own: Named, terms: dict[str, float]) -> Comparison:
        overall = self._overall if kind == "gradient" else 1.0
        found = comparison(self.trial, _SINGLE, 0)
        for name in own | theirs:
            actual, expected = theirs.get(name), own.get(name)
            if kind == "gradient":
                # A parameter without a gradient is one that the loss does not depend on.
                actual, expected = (
                    torch.zeros_like((own | theirs)[name]) if t is None else t for t in (actual, expected)
                )
            one = comparison(
                self.trial, _SINGLE, terms.get(name, 0), overall, nan_equals_nan=kind == "buffer"
            )
            one.add(name, actual, expected, _SUBJECTS[kind])
            if kind == "gradient" and not one.mismatches:
                self._look_for_factor(one, name, actual, expected)
            found.mismatches += one.mismatches
        return found

    def _look_for_factor(self, found: Comparison, name: str, actual: Any, expected: Any) -> None:
        """Adam makes as much of a tiny gradient as of any, and rounding never scales all entries alike."""
        written = self.trial.check.tolerance(self.trial.setup.dtype)
        if (written.atol, written.rtol) != (None, None) or self.trial.setup.settings.autocast:
            return
        factor = common_factor([(actual, expected)])
        if factor and len(expected.to_dense().abs().unique()) >= _FEWEST_FOR_A_FACTOR:
            found.differ(name, _SUBJECTS["gradient"], f"is {factor:.4g} times that of {_SINGLE}")

    def _explained(self, difference: _Difference, number: int) -> Verdict:
        setup = self.trial.setup
        verdict = placed(difference.verdict, difference.where)
        if self._single.drew_random_numbers:
            return errored(causes.random_op(setup), verdict.headline, kind="RandomOp")
        self._clues.batch_norms = batch_norms_in_use(self._single.players[0].subject)
        cause, *advice = causes.cause(setup, difference.kind, number, self._clues)
        followers = [text for kind, text in self._followers.items() if kind != difference.kind]
        doubts = self._single.batch.doubts(parts_of_batch(setup))
        return dataclasses.replace(
            verdict,
            headline=f"{verdict.headline} {cause}".strip(),
            details=(*doubts, *advice, *verdict.details, *followers),
        )


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _differing(ranks: Sequence[Step], kind: Kind) -> list[str]:
    first, *others = (rank.state[kind] for rank in ranks)
    return [name for name, tensor in first.items() if any(other.get(name) is not tensor for other in others)]


def _in_the_single_run(raised: OpRaised) -> Exception:
    """The ranks got through, so this says nothing about them, and the case is an error."""
    if is_out_of_memory(raised.error):
        return raised
    headline = f"In the single run, the {raised.stage} raised {describe(raised.error)}"
    if NO_PROCESS_GROUP in str(raised.error):
        headline = (
            f"The {raised.stage} needs a process group, and the single run has none. "
            "Put the call under `if dist.is_initialized()`, or check `ranks_agree` instead."
        )
    return BuildError(headline, *stack(raised.error))
