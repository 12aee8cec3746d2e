"""Looking for arguments that an op accepts.

The search is best-first. It starts from each overload's likeliest guesses, and changes one thing at a time.
An attempt that gets further than its parent, or meets an error not seen before, is explored next, so a call
that needs five things right is found in five short steps.

It never looks at whether a gradient is right, so it cannot steer around a wrong one.
"""

from __future__ import annotations

import heapq
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specrunner.authoring.spelling import spelled
from specrunner.authoring.worker import attempts
from specrunner.authoring.worker.attempts import Candidate, Outcome, Reach
from specrunner.authoring.worker.changes import changes
from specrunner.authoring.worker.guesses import LEFT_OUT, TensorGuess, guesses_for, starting_guess
from specrunner.authoring.worker.parameters import Form
from specrunner.core.setups import Setup
from specrunner.core.values import Value
from specrunner.execute.worker.calls import Steps

_MOST_ATTEMPTS = 4000
_MOST_SECONDS = 30
_ATTEMPTS_TO_IMPROVE = 250
"""After the first call that works, for one with a fuller gradient or no warning."""
_MOST_LOST_WORKERS = 3


@dataclass(frozen=True, slots=True)
class Tried:
    candidate: Candidate
    outcome: Outcome


class Search:
    def __init__(
        self, steps: Steps, base: Setup, forms: Sequence[Form], answers: Mapping[str, Value]
    ) -> None:
        self._steps = steps
        self._base = base
        self._is_torchs = base.op.dotted.partition(".")[0] in ("torch", "F", "nn")  # type: ignore[union-attr]
        self._guesses: dict[int, list[list[Any]]] = {}
        self._starts = {id(form): self._start(form, answers) for form in forms}
        self._outcomes: dict[str, Outcome] = {}
        self.losses: list[str] = []
        """What became of each call that took its worker with it."""

    def results(self) -> Iterator[Tried]:
        """Each good call, and then the best of the others."""
        best: Tried | None = None
        limit = _MOST_ATTEMPTS
        for count, tried in enumerate(self._explore()):
            if tried.outcome.reach is Reach.GOOD:
                yield self._enriched(self._simplified(tried))
            elif best is None or tried.outcome.progress > best.outcome.progress:
                best = tried
            if tried.outcome.reach >= Reach.NO_VARIABLE:
                patience = 4 if tried.outcome.reach is Reach.NO_VARIABLE else 1
                limit = min(limit, count + patience * _ATTEMPTS_TO_IMPROVE)
            if count >= limit:
                break
        if best:
            yield self._simplified(best)

    def _start(self, form: Form, answers: Mapping[str, Value]) -> Candidate:
        lead, guesses, first = None, [], []
        for index, parameter in enumerate(form.parameters):
            may_lead = lead is None and parameter.required and not parameter.of_constructor
            own = guesses_for(parameter, form, is_lead=may_lead)
            if may_lead and own and isinstance(own[0], TensorGuess):
                lead = index
            is_answered = parameter.name in answers
            guesses.append([] if is_answered else own)
            first.append(answers[parameter.name] if is_answered else starting_guess(parameter, own))
        self._guesses[id(form)] = guesses
        return Candidate(form, tuple(first), lead)

    def _explore(self) -> Iterator[Tried]:
        order = itertools.count()
        # Each entry has its cost, its place in line, its parent's cost and progress, and the candidate.
        queue: list[tuple[float, int, float, Any, Candidate]] = [
            (8.0 * rank, next(order), 8.0 * rank, None, start)
            for rank, start in enumerate(self._starts.values())
        ]
        seen: Counter[object] = Counter()
        deadline = time.process_time() + _MOST_SECONDS
        while queue and len(self.losses) < _MOST_LOST_WORKERS and time.process_time() < deadline:
            _, _, cost, before, candidate = heapq.heappop(queue)
            if self._key(candidate) in self._outcomes:
                continue
            outcome = self._attempt(candidate)
            yield Tried(candidate, outcome)
            repeats = seen[id(candidate.form), outcome.signature]
            seen[id(candidate.form), outcome.signature] += 1
            if before is not None:
                cost += 20 if outcome.progress < before else 2 if outcome.progress == before else 0
            cost += 6 * repeats
            if repeats < 12:
                for extra, changed in changes(candidate, outcome, self._guesses[id(candidate.form)]):
                    heapq.heappush(queue, (cost + extra, next(order), cost, outcome.progress, changed))

    def _key(self, candidate: Candidate) -> str:
        return repr([candidate.dtype, *(argument for _, argument in candidate.arguments())])

    def _attempt(self, candidate: Candidate) -> Outcome:
        key = self._key(candidate)
        if key not in self._outcomes:
            self._outcomes[key] = self._call(key, candidate.setup(self._base))
        return self._outcomes[key]

    def _call(self, key: str, setup: Setup) -> Outcome:
        if len(self.losses) >= _MOST_LOST_WORKERS:
            return Outcome(Reach.UNBOUND)
        if ending := self._steps.begin(f"forward {key}", setup.timeout):
            tried = ", ".join(f"{name}: {spelled(value)}" for name, value in setup.inputs.items())
            self.losses.append(f"With {tried or 'no inputs'}, the op {ending}.")
            return Outcome(Reach.OUTPUT, f"The op {ending}.")
        outcome, subject = attempts.forward(setup)
        if subject is None or self._steps.begin(f"backward {key}", setup.timeout):
            return outcome
        return attempts.backward(subject, outcome, is_torchs=self._is_torchs)

    def _simplified(self, tried: Tried) -> Tried:
        """Takes back each change that the search made on its way and did not need."""
        start = self._starts[id(tried.candidate.form)]
        for index, first in enumerate(start.guesses):
            guess = tried.candidate.guesses[index]
            earlier = [first]
            if isinstance(first, TensorGuess) and isinstance(guess, TensorGuess):
                earlier += replace(guess, fill=first.fill), replace(guess, shape=first.shape)
            for plainer in earlier:
                candidate = tried.candidate.changed({index: plainer})
                outcome = self._attempt(candidate)
                if plainer != guess and outcome.progress >= tried.outcome.progress:
                    tried = Tried(candidate, outcome)
                    break
        return tried

    def _enriched(self, tried: Tried) -> Tried:
        """Adds the gradients that the plainest call leaves out, such as that of an optional bias."""
        for index, parameter in enumerate(tried.candidate.form.parameters):
            guess = tried.candidate.guesses[index]
            fuller = []
            if parameter.of_constructor:
                continue
            if isinstance(guess, TensorGuess) and guess.constant and "running" not in parameter.name:
                fuller = [replace(guess, constant=False)]
            elif guess is LEFT_OUT and parameter.default is None and _is_learned(parameter.name):
                fuller = self._guesses[id(tried.candidate.form)][index][:12]
            elif (
                type(guess) is float
                and not parameter.kinds
                and self._guesses[id(tried.candidate.form)][index]
            ):
                fuller = [TensorGuess("per feature", "fractions"), TensorGuess("scalar", "fractions")]
            for each in fuller:
                candidate = tried.candidate.changed({index: each})
                outcome = self._attempt(candidate)
                if outcome.reach is Reach.GOOD and parameter.name in outcome.moved:
                    tried = Tried(candidate, outcome)
                    break
        return tried


def _is_learned(name: str) -> bool:
    return name in ("weight", "bias", "gamma", "beta", "residual")
