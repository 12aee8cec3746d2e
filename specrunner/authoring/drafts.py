"""What `new` found out about an op, and the spec that says it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from specrunner.authoring.spelling import spelled, text
from specrunner.core.results import Verdict
from specrunner.core.values import Value
from specrunner.report.text import one_line, shorten

BLANK = "$FILL_IN"
"""No variable has this name, so the spec is invalid, at each of these places, until they are filled in."""

Group = Literal["constructor", "inputs", "options"]


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    group: Group
    value: Value
    comment: str = ""
    missing: bool = False
    """No value was found, and `value` is the one that got furthest."""


@dataclass(frozen=True, slots=True)
class Draft:
    op: str
    arguments: tuple[Argument, ...]
    dtype: str = "float64"
    is_factory: bool = False
    no_gradient: str = ""
    """Why the op has no gradient to check, if it has none."""
    expected: Mapping[str, Value] = field(default_factory=dict)
    """The settings of an `expect` that the output met."""
    problem: str = ""
    """Why no call worked, if none did."""
    verdict: Verdict | None = None
    """Of the gradient check."""
    source_file: str = ""
    losses: tuple[str, ...] = ()
    """A sentence for each call on the way that crashed or hung."""


def spec_text(draft: Draft, header: Sequence[str], paths: Sequence[str]) -> str:
    lines = [*header]
    if draft.problem:
        lines += _comment(f"TODO: No call of {draft.op} worked. Put a value in place of each {BLANK}.")
        lines += _comment(f"The call that got furthest: {draft.problem}")
    else:
        lines += (line for loss in draft.losses for line in _comment(f"Beware: {loss}"))
    lines += _comment("`specrunner explain KEY` describes any key, such as `fill`, `checks` or `matrix`.")
    if paths:
        lines.append(f"paths: {spelled(list(paths))}  # where the op is imported from, seen from this file")
    claim = "gives finite results" if draft.no_gradient else "has the right gradient"
    lines += "tests:", f"  - name: {draft.op} {claim}"
    lines += (f"    {line}" for line in _test_lines(draft))
    return "\n".join(lines) + "\n"


def _test_lines(draft: Draft) -> Iterator[str]:
    if constructor := list(_entries(draft, "constructor")):
        yield from ("op:", f"  {draft.op}:  # built with these arguments")
        yield from (f"    {line}" for line in constructor)
    elif draft.problem and not any(argument.missing for argument in draft.arguments):
        yield f"op: {BLANK}  # TODO: {draft.op}, once it can be called"
    else:
        yield f"op: {{{draft.op}: []}}" if draft.is_factory else f"op: {draft.op}"
    if draft.dtype != "float64":
        yield f"dtype: {draft.dtype}  # the op raises in float64"
    for group, meaning in (("inputs", "passed in this order"), ("options", "passed by name")):
        if entries := list(_entries(draft, group)):
            yield f"{group}:  # {meaning}"
            yield from (f"  {line}" for line in entries)
    yield "checks:"
    if draft.no_gradient:
        yield f"  # There is no gradient to check: {one_line(draft.no_gradient)}."
        yield "  - runs: {backward: false}"
    else:
        yield "  - gradcheck  # the backward agrees with finite differences"
    if draft.expected:
        yield "  - expect:  # what the op gave when this was written; add `equals` to check its numbers"
        for key, value in draft.expected.items():
            yield f"      {key}: {value if key == 'of' else spelled(value)}"


def _entries(draft: Draft, group: str) -> Iterator[str]:
    for argument in draft.arguments:
        if argument.group == group:
            value, comment = spelled(argument.value), argument.comment
            if argument.missing:
                value, comment = BLANK, f"TODO: {comment or 'a value'} (tried {value})"
            yield f"{text(argument.name)}: {value}" + (f"  # {one_line(comment)}" if comment else "")


def _comment(words: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(one_line(shorten(words, 400)), 100)]
