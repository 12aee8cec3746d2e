"""Looking for arguments that an op accepts.

The search is best-first. It starts from each overload's likeliest guesses, and changes one thing at a time.
An attempt that gets further than its parent, or meets an error not seen before, is explored next, so a call
that needs five things right is found in five short steps.

It never looks at whether a gradient is right, so it cannot steer around a wrong one.
"""

from __future__ import annotations

import dataclasses
import heapq
import itertools
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specrunner.authoring.worker import attempts
from specrunner.authoring.worker.attempts import Candidate, Outcome, Stage
from specrunner.authoring.worker.guesses import (
    LEFT_OUT,
    MODULES,
    RELATIONS,
    WIDTH,
    TensorGuess,
    guesses_for,
    is_small,
    resized,
    shapes_in,
    starting_guess,
    with_sizes_from,
)
from specrunner.authoring.worker.parameters import Overload, quoted_words
from specrunner.core.setups import Setup
from specrunner.core.values import Name, Value
from specrunner.execute.worker.calls import Steps
from specrunner.spec.spelling import spelled

_MOST_ATTEMPTS = 4000
_MOST_SECONDS = 30
_ATTEMPTS_TO_IMPROVE = 250
"""After the first call that works, for one with a fuller gradient or no warning."""
_MOST_LOST_WORKERS = 3


@dataclass(frozen=True, slots=True)
class Attempt:
    """A candidate that has been tried, and how that went."""

    candidate: Candidate
    outcome: Outcome


class Search:
    """The search for one op. It remembers each call, so that none is made twice."""

    def __init__(
        self, steps: Steps, base: Setup, overloads: Sequence[Overload], answers: Mapping[str, Value]
    ) -> None:
        self._steps = steps
        self._base = base
        self._is_torchs = isinstance(base.op, Name) and base.op.dotted.partition(".")[0] in (
            "torch",
            "F",
            "nn",
        )
        self._guesses: dict[int, list[list[Any]]] = {}
        self._starts = {id(overload): self._start(overload, answers) for overload in overloads}
        self._outcomes: dict[str, Outcome] = {}
        self.crashes: list[str] = []
        """What became of each call that took its worker with it."""

    def results(self) -> Iterator[Attempt]:
        """Each good call, and then the best of the others."""
        best: Attempt | None = None
        limit = _MOST_ATTEMPTS
        for count, tried in enumerate(self._explore()):
            if tried.outcome.stage is Stage.GOOD:
                yield self._enriched(self._simplified(tried))
            elif best is None or tried.outcome.progress > best.outcome.progress:
                best = tried
            if tried.outcome.stage >= Stage.NO_VARIABLE:
                patience = 4 if tried.outcome.stage is Stage.NO_VARIABLE else 1
                limit = min(limit, count + patience * _ATTEMPTS_TO_IMPROVE)
            if count >= limit:
                break
        if best:
            yield self._simplified(best)

    def _start(self, overload: Overload, answers: Mapping[str, Value]) -> Candidate:
        main, guesses, first = None, [], []
        for index, parameter in enumerate(overload.parameters):
            may_be_main = main is None and parameter.required and not parameter.of_constructor
            own = guesses_for(parameter, overload, is_main=may_be_main)
            if may_be_main and own and isinstance(own[0], TensorGuess):
                main = index
            is_answered = parameter.name in answers
            guesses.append([] if is_answered else own)
            first.append(answers[parameter.name] if is_answered else starting_guess(parameter, own))
        self._guesses[id(overload)] = guesses
        return Candidate(overload, tuple(first), main, self._base.dtype)

    def _explore(self) -> Iterator[Attempt]:
        order = itertools.count()
        # Each entry has its cost, its place in line, its parent's cost and progress, and the candidate.
        queue: list[tuple[float, int, float, Any, Candidate]] = [
            (8.0 * rank, next(order), 8.0 * rank, None, start)
            for rank, start in enumerate(self._starts.values())
        ]
        seen: Counter[object] = Counter()
        deadline = time.process_time() + _MOST_SECONDS
        while queue and len(self.crashes) < _MOST_LOST_WORKERS and time.process_time() < deadline:
            _, _, cost, before, candidate = heapq.heappop(queue)
            if self._key(candidate) in self._outcomes:
                continue
            outcome = self._attempt(candidate)
            yield Attempt(candidate, outcome)
            repeats = seen[id(candidate.overload), outcome.signature]
            seen[id(candidate.overload), outcome.signature] += 1
            if before is not None:
                cost += 20 if outcome.progress < before else 2 if outcome.progress == before else 0
            cost += 6 * repeats
            if repeats < 12:
                for extra, changed in _changes(candidate, outcome, self._guesses[id(candidate.overload)]):
                    heapq.heappush(queue, (cost + extra, next(order), cost, outcome.progress, changed))

    def _key(self, candidate: Candidate) -> str:
        return repr([candidate.dtype, *(argument for _, argument in candidate.arguments())])

    def _attempt(self, candidate: Candidate) -> Outcome:
        key = self._key(candidate)
        if key not in self._outcomes:
            self._outcomes[key] = self._call(key, candidate.setup(self._base))
        return self._outcomes[key]

    def _call(self, key: str, setup: Setup) -> Outcome:
        if len(self.crashes) >= _MOST_LOST_WORKERS:
            return Outcome(Stage.UNBOUND)
        if ending := self._steps.begin(f"forward {key}", setup.timeout):
            tried = ", ".join(f"{name}: {spelled(value)}" for name, value in setup.inputs.items())
            self.crashes.append(f"With {tried or 'no inputs'}, the op {ending}.")
            return Outcome(Stage.OUTPUT, f"The op {ending}.")
        outcome, subject = attempts.forward(setup)
        if subject is None or self._steps.begin(f"backward {key}", setup.timeout):
            return outcome
        return attempts.backward(subject, outcome, is_torchs=self._is_torchs)

    def _simplified(self, tried: Attempt) -> Attempt:
        """Takes back each change that the search made on its way and did not need."""
        start = self._starts[id(tried.candidate.overload)]
        for index, first in enumerate(start.guesses):
            guess = tried.candidate.guesses[index]
            earlier = [first]
            if isinstance(first, TensorGuess) and isinstance(guess, TensorGuess):
                earlier += replace(guess, fill=first.fill), replace(guess, shape=first.shape)
            for plainer in earlier:
                candidate = tried.candidate.changed({index: plainer})
                outcome = self._attempt(candidate)
                if plainer != guess and outcome.progress >= tried.outcome.progress:
                    tried = Attempt(candidate, outcome)
                    break
        return tried

    def _enriched(self, tried: Attempt) -> Attempt:
        """Adds the gradients that the plainest call leaves out, such as that of an optional bias."""
        for index, parameter in enumerate(tried.candidate.overload.parameters):
            guess = tried.candidate.guesses[index]
            fuller = []
            if parameter.of_constructor:
                continue
            if isinstance(guess, TensorGuess) and guess.constant and "running" not in parameter.name:
                fuller = [replace(guess, constant=False)]
            elif self._has_shrunk_to_one(tried.candidate, index):
                fuller = [TensorGuess((WIDTH,), fill) for fill in (guess.fill, "ascending")]
            elif guess is LEFT_OUT and parameter.default is None and _is_learned(parameter.name):
                fuller = self._guesses[id(tried.candidate.overload)][index][:12]
            elif (
                type(guess) is float
                and not parameter.kinds
                and self._guesses[id(tried.candidate.overload)][index]
            ):
                fuller = [TensorGuess("per feature", "fractions"), TensorGuess("scalar", "fractions")]
            for each in fuller:
                candidate = tried.candidate.changed({index: each})
                outcome = self._attempt(candidate)
                if outcome.stage is Stage.GOOD and parameter.name in outcome.nonzero_gradients:
                    tried = Attempt(candidate, outcome)
                    break
        return tried

    def _has_shrunk_to_one(self, candidate: Candidate, index: int) -> bool:
        """A single entry meets any rule about order, but a solver given one time has nothing to solve."""
        guess = candidate.guesses[index]
        is_free = isinstance(guess, TensorGuess) and bool(self._guesses[id(candidate.overload)][index])
        return is_free and index != candidate.main and guess.shape_for(candidate.main_shape) == (1,)


def _is_learned(name: str) -> bool:
    return name in ("weight", "bias", "gamma", "beta", "residual")


# What to try after an attempt that fell short, led by its error message.


_FILLS_BY_MESSAGE = (
    (r"not finite|between|range|positive|negative|zeros", ("fractions", "above one")),
    (r"all zeros", ("wide", "near zero")),
    (r"positive.definite|symmetric|singular|invertible|zeros", ("positive definite",)),
    (r"\blong|\bint(32|64|eger|egral)?\b|\bind(ex|ices)|out of (bounds|range)|Int\b", ("indices", "binary")),
    (r"offsets|unique", ("offsets",)),
    (r"\bbool|bitwise", ("mask", "indices")),
    (r"complex", ("complex",)),
    (r"sorted|increasing|monoton", ("ascending",)),
    (r"float|double|same (d?type|scalar)", ("normal",)),
)
_OTHER_FILLS = ("indices", "fractions", "mask", "normal")
_ABOUT_DTYPES = re.compile(r"(?=.*(double|float64))(?=.*float(32)?\b)|for 'Double'|float32", re.IGNORECASE)
_WANTS_A_TENSOR = re.compile(r"Tensor.*(got|not) (float|int)\b|'(float|int)' object")
_REFUSED_GRADIENT = re.compile(r"not differentiable with respect to|derivative for .* not implemented")


def named_by_error(candidate: Candidate, outcome: Outcome) -> list[int]:
    """The positions of the parameters that the message names, or else the line that raised."""
    for text in (outcome.message.lower(), outcome.code.lower()):
        words = set(re.findall(r"\w+", text))
        named = [i for i, each in enumerate(candidate.overload.parameters) if each.name.lower() in words]
        if named:
            return named
    return []


def _changes(
    candidate: Candidate, outcome: Outcome, guesses: Sequence[Sequence[Any]]
) -> list[tuple[float, Candidate]]:
    """Candidates one step away, each with a cost that is low where it is likely to help.

    A parameter with no `guesses` keeps its value.
    """
    suspects = named_by_error(candidate, outcome)
    found: list[tuple[float, Candidate]] = []
    for index, parameter in enumerate(candidate.overload.parameters):
        if not guesses[index] or (outcome.stage is Stage.CONSTRUCTOR and not parameter.of_constructor):
            continue
        is_absent = candidate.guesses[index] is LEFT_OUT
        if is_absent and not _may_add(candidate, outcome, index, suspects):
            continue
        weight = 1.0 if index in suspects else 6.0 if is_absent else 2.0
        if parameter.of_constructor and outcome.stage is not Stage.CONSTRUCTOR:
            weight *= 3
        if index == candidate.main and len(candidate.tensors()) > 1:
            weight *= 1.5
        for rank, guess in _alternatives(candidate, outcome, index, guesses[index]):
            found.append((weight * (rank + 1), candidate.changed({index: guess})))
    free = {index: guess for index, guess in candidate.tensors().items() if guesses[index]}
    found += _joint_changes(candidate, outcome, free)
    if _WANTS_A_TENSOR.search(outcome.message):
        found.append((2, _with_tensors_for_numbers(candidate, guesses)))
    found += ((5 + rank, _widened(candidate, width, guesses)) for rank, width in enumerate((8, 32, 64)))
    if _ABOUT_DTYPES.search(outcome.message):
        found.append((8, dataclasses.replace(candidate, dtype="float32")))
    return found


def _with_tensors_for_numbers(candidate: Candidate, guesses: Sequence[Sequence[Any]]) -> Candidate:
    """Names such as `beta` and `gamma` usually stand for numbers, but may be angles, one for each sample."""
    numbers = (index for index, guess in enumerate(candidate.guesses) if type(guess) in (int, float))
    may_be_tensors = (i for i in numbers if any(isinstance(each, TensorGuess) for each in guesses[i]))
    return candidate.changed(dict.fromkeys(may_be_tensors, TensorGuess("same")))


def _widened(candidate: Candidate, width: int, guesses: Sequence[Sequence[Any]]) -> Candidate:
    """For a module that divides its width, by a number of heads or groups of its own."""
    free = {index: guess for index, guess in enumerate(candidate.guesses) if guesses[index]}
    wider: dict[int, Any] = {
        index: width
        for index, guess in free.items()
        if guess == WIDTH and candidate.overload.parameters[index].of_constructor
    }
    for index, guess in free.items() if wider else ():
        if isinstance(guess, TensorGuess) and not isinstance(guess.shape, str):
            wider[index] = replace(guess, shape=tuple(width if n == WIDTH else n for n in guess.shape))
    return candidate.changed(wider)


def _may_add(candidate: Candidate, outcome: Outcome, index: int, suspects: Sequence[int]) -> bool:
    """A default is the author's own choice, and another value might take a path around a bug."""
    parameter = candidate.overload.parameters[index]
    is_named = bool(re.search(rf"\b{parameter.name}\b", outcome.message))
    is_unset = parameter.default is None or parameter.default == 0
    return is_named or (is_unset and parameter.kinds != ("bool",) and outcome.stage is not Stage.WARNED)


def _alternatives(
    candidate: Candidate, outcome: Outcome, index: int, guesses: Sequence[Any]
) -> Iterator[tuple[float, Any]]:
    current, parameter = candidate.guesses[index], candidate.overload.parameters[index]
    if not isinstance(current, TensorGuess):
        yield from enumerate(guesses)
        if "text" in parameter.kinds or not parameter.kinds:
            yield from enumerate(quoted_words(outcome.message))
        return
    if not parameter.kinds and "'Tensor' object is not callable" in outcome.message:
        yield from enumerate(MODULES)
    for rank, guess in enumerate(guesses):
        yield rank / 2, replace(current, shape=guess.shape) if isinstance(guess, TensorGuess) else guess
    shape = current.shape_for(candidate.main_shape)
    for likely, first in (
        (shapes_in(outcome.message), 1),
        (with_sizes_from(outcome.message, shape), 1.5),
        (resized(shape), 4),
    ):
        small = filter(is_small, likely)
        yield from ((first + rank / 2, replace(current, shape=each)) for rank, each in enumerate(small))
    yield from ((rank / 4, replace(current, fill=fill)) for rank, fill in enumerate(_hinted_fills(outcome)))
    if keys := re.findall(rf"""\b{parameter.name}\[["'](\w+)["']\]""", outcome.code):
        yield 0, replace(current, keys=tuple(dict.fromkeys([*current.keys, *keys])))
    if not parameter.kinds:
        yield 10, replace(current, count=2 - current.count)
    if index != candidate.main:
        yield from ((6 + rank, replace(current, fill=fill)) for rank, fill in enumerate(_OTHER_FILLS))
        if _REFUSED_GRADIENT.search(outcome.message):
            yield -0.5, replace(current, constant=True)
        if parameter.required and re.search("Optional|None", str(parameter.annotation)):
            yield 12, None


def _joint_changes(
    candidate: Candidate, outcome: Outcome, tensors: dict[int, TensorGuess]
) -> Iterator[tuple[float, Candidate]]:
    """Changes that show no progress until several tensors have made them."""
    if len(tensors) < 2:
        return
    for fill in _hinted_fills(outcome):
        yield 3, candidate.changed({index: replace(guess, fill=fill) for index, guess in tensors.items()})
    others = {index: guess for index, guess in tensors.items() if index != candidate.main}
    for rank, relation in enumerate(RELATIONS):
        yield 2 + rank, candidate.changed({i: replace(guess, shape=relation) for i, guess in others.items()})
    for index, guess in others.items():
        if re.search(r"class|target|label", outcome.message + candidate.overload.parameters[index].name):
            yield 2, candidate.changed({index: replace(guess, shape="without channels", fill="indices")})
            yield 3, candidate.changed({index: replace(guess, shape="without features", fill="indices")})


def _hinted_fills(outcome: Outcome) -> list[str]:
    return [
        fill
        for pattern, fills in _FILLS_BY_MESSAGE
        if re.search(pattern, outcome.message, re.IGNORECASE)
        for fill in fills
    ]
