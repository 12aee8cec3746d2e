"""What to try after an attempt that fell short, led by its error message."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from specrunner.authoring.worker import shapes
from specrunner.authoring.worker.attempts import Candidate, Outcome, Reach
from specrunner.authoring.worker.documentation import quoted_words
from specrunner.authoring.worker.guesses import LEFT_OUT, TensorGuess

_FILLS_BY_MESSAGE = (
    (r"not finite|between|range|positive|negative|zeros", ("fractions", "above one")),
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
_REFUSED_GRADIENT = re.compile(r"not differentiable with respect to|derivative for .* not implemented")


def blamed(candidate: Candidate, outcome: Outcome) -> list[int]:
    """The parameters that the message names, or else the line that raised."""
    for text in (outcome.message.lower(), outcome.code.lower()):
        words = set(re.findall(r"\w+", text))
        named = [i for i, each in enumerate(candidate.form.parameters) if each.name.lower() in words]
        if named:
            return named
    return []


def changes(
    candidate: Candidate, outcome: Outcome, guesses: Sequence[Sequence[Any]]
) -> list[tuple[float, Candidate]]:
    """Candidates one step away, each with a cost that is low where it is likely to help.

    A parameter with no `guesses` keeps its value.
    """
    suspects = blamed(candidate, outcome)
    found: list[tuple[float, Candidate]] = []
    for index, parameter in enumerate(candidate.form.parameters):
        if not guesses[index] or (outcome.reach is Reach.CONSTRUCTOR and not parameter.of_constructor):
            continue
        is_absent = candidate.guesses[index] is LEFT_OUT
        if is_absent and not _may_add(candidate, outcome, index, suspects):
            continue
        weight = 1.0 if index in suspects else 6.0 if is_absent else 2.0
        if parameter.of_constructor and outcome.reach is not Reach.CONSTRUCTOR:
            weight *= 3
        if index == candidate.lead and len(candidate.tensors()) > 1:
            weight *= 1.5
        for rank, guess in _alternatives(candidate, outcome, index, guesses[index]):
            found.append((weight * (rank + 1), candidate.changed({index: guess})))
    free = {index: guess for index, guess in candidate.tensors().items() if guesses[index]}
    found += _joint_changes(candidate, outcome, free)
    found += ((5 + rank, _widened(candidate, width, guesses)) for rank, width in enumerate((8, 32, 64)))
    if _ABOUT_DTYPES.search(outcome.message):
        found.append((8, dataclasses.replace(candidate, dtype="float32")))
    return found


def _widened(candidate: Candidate, width: int, guesses: Sequence[Sequence[Any]]) -> Candidate:
    """For a module that divides its width, by a number of heads or groups of its own."""
    free = {index: guess for index, guess in enumerate(candidate.guesses) if guesses[index]}
    wider: dict[int, Any] = {
        index: width
        for index, guess in free.items()
        if guess == shapes.WIDTH and candidate.form.parameters[index].of_constructor
    }
    for index, guess in free.items() if wider else ():
        if isinstance(guess, TensorGuess) and not isinstance(guess.shape, str):
            wider[index] = replace(guess, shape=tuple(width if n == shapes.WIDTH else n for n in guess.shape))
    return candidate.changed(wider)


def _may_add(candidate: Candidate, outcome: Outcome, index: int, suspects: Sequence[int]) -> bool:
    """A default is the author's own choice, and another value might take a path around a bug."""
    parameter = candidate.form.parameters[index]
    is_named = bool(re.search(rf"\b{parameter.name}\b", outcome.message))
    is_unset = parameter.default is None or parameter.default == 0
    return is_named or (is_unset and parameter.kinds != ("bool",) and outcome.reach is not Reach.WARNED)


def _alternatives(
    candidate: Candidate, outcome: Outcome, index: int, guesses: Sequence[Any]
) -> Iterator[tuple[float, Any]]:
    current, parameter = candidate.guesses[index], candidate.form.parameters[index]
    if not isinstance(current, TensorGuess):
        yield from enumerate(guesses)
        if "text" in parameter.kinds or not parameter.kinds:
            yield from enumerate(quoted_words(outcome.message))
        return
    for rank, guess in enumerate(guesses):
        yield rank / 2, replace(current, shape=guess.shape) if isinstance(guess, TensorGuess) else guess
    shape = current.shape_beside(candidate.lead_shape)
    for likely, first in (
        (shapes.shapes_in(outcome.message), 1),
        (shapes.with_sizes_from(outcome.message, shape), 1.5),
        (shapes.resized(shape), 4),
    ):
        small = filter(shapes.is_small, likely)
        yield from ((first + rank / 2, replace(current, shape=each)) for rank, each in enumerate(small))
    yield from ((rank / 4, replace(current, fill=fill)) for rank, fill in enumerate(_hinted_fills(outcome)))
    if keys := re.findall(rf"""\b{parameter.name}\[["'](\w+)["']\]""", outcome.code):
        yield 0, replace(current, keys=tuple(dict.fromkeys([*current.keys, *keys])))
    if not parameter.kinds:
        yield 10, replace(current, count=2 - current.count)
    if index != candidate.lead:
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
    others = {index: guess for index, guess in tensors.items() if index != candidate.lead}
    for rank, relation in enumerate(shapes.RELATIONS):
        yield 2 + rank, candidate.changed({i: replace(guess, shape=relation) for i, guess in others.items()})
    for index, guess in others.items():
        if re.search(r"class|target|label", outcome.message + candidate.form.parameters[index].name):
            yield 2, candidate.changed({index: replace(guess, shape="without channels", fill="indices")})
            yield 3, candidate.changed({index: replace(guess, shape="without features", fill="indices")})


def _hinted_fills(outcome: Outcome) -> list[str]:
    return [
        fill
        for pattern, fills in _FILLS_BY_MESSAGE
        if re.search(pattern, outcome.message, re.IGNORECASE)
        for fill in fills
    ]
