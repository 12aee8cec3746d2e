"""The mechanism of checks that need no reference: change the inputs, run the op again, and compare.

A check describes each promise as a `Relation` between two ways to run the op. Both are functions of a
`Model`, so that they can be run again in float64 to allow for rounding, and with hooks to find the first
layer that differs.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from specrunner.core.mismatches import OtherFunction, Part
from specrunner.core.results import Verdict
from specrunner.core.tolerances import CLOSE, UNWRITTEN, epsilon
from specrunner.core.values import Formula
from specrunner.core.wording import listed, suggestion
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, OpRaised
from specrunner.runtime.inputs import Arguments
from specrunner.runtime.layers import Align, find_first_layer
from specrunner.runtime.nested import contents, frozen, tensors_in
from specrunner.runtime.reruns import Computation
from specrunner.runtime.rounding import allow_for_rounding
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, is_dense, not_finite
from specrunner.runtime.trial import Trial

_WEIGHT = re.compile(r"weight|bias|kernel|^[wb]$", re.IGNORECASE)
_NO_CONTENT = re.compile(r"mask|position|(^|_)pos(_|$)|length|type_ids", re.IGNORECASE)


@dataclass(frozen=True)
class Piece:
    """One call's result, and the part of it that counts."""

    result: Any
    length: int = 0
    """The size of the check's axis in this call; 0 if the result is taken whole."""
    taken: Sequence[int] | None = None
    real: Tensor | None = None
    """For each sample and position, whether it counts."""

    def select(self, tensor: Tensor, axis: int) -> Tensor:
        """That part of the result, or of a layer's tensor from the call, with its positions on `axis`."""
        if self.real is not None:
            moved = tensor.movedim(axis, 1)
            real = self.real.to(tensor.device).reshape(*self.real.shape, *[1] * (tensor.dim() - 2))
            tensor = moved.masked_fill(~real, 0).movedim(1, axis)
        if self.taken is None:
            return tensor
        return tensor.index_select(axis, torch.tensor(self.taken, device=tensor.device))


class Model:
    """A subject, with the ways in which these checks call it.

    `looked_at` gives the part of an output to compare.
    """

    def __init__(self, subject: Subject, looked_at: Callable[[Subject, Any], Any]) -> None:
        self.subject = subject
        self.looked_at = looked_at
        self.tensors = {name: each.detach() for name, each in subject.arguments.tensors().items()}

    def output(self, tensors: Mapping[str, Tensor] | None = None, /, **named: Any) -> Any:
        """Calls the op with some tensors replaced, and some named values replaced or added as options."""
        arguments = self.subject.arguments.map(lambda name, each: (tensors or {}).get(name, each)).copies()
        for name, value in named.items():
            groups = (arguments.inputs, arguments.given)
            next((group for group in groups if name in group), arguments.options)[name] = value
        with self.subject.restoring_state():
            return self.subject.forward(arguments)

    def result(self, tensors: Mapping[str, Tensor] | None = None, /, **named: Any) -> Any:
        """A copy of the part of that output which the check looks at."""
        return frozen(self.looked_at(self.subject, self.output(tensors, **named)))

    @cached_property
    def plain(self) -> Any:
        """The result for the inputs as they are."""
        return self.result()

    def others(self, name: str, axis: int) -> Tensor:
        """Other valid entries for a tensor: those of the next draw, or its own rolled if they are fixed."""
        own, other = self.tensors[name], self._next_draw[name].detach()
        if other.shape != own.shape or torch.allclose(other.to(own.dtype), own, rtol=0.02):
            other = own.roll(1, axis)
        if not own.is_floating_point() and not own.is_complex() and own.numel():
            # A token that stays the same by chance would hide a dependence on it.
            known = torch.cat([own, other]).unique()
            following = known[(torch.searchsorted(known, own.contiguous()) + 1) % len(known)]
            other = torch.where(other == own, following, other)
        return other.to(own.dtype)

    def takes(self, argument: str) -> bool:
        """Whether a value of this name would reach the op, by the test's own or the op's parameters."""
        setup, op = self.subject.setup, self.subject.model
        if argument in self.subject.arguments.named or setup.call or isinstance(setup.op, Formula):
            return argument in self.subject.arguments.named
        try:
            return argument in inspect.signature(op.forward if isinstance(op, nn.Module) else op).parameters
        except (TypeError, ValueError):
            return False

    @cached_property
    def _next_draw(self) -> dict[str, Tensor]:
        return self.subject.next_draw().tensors()


Side: TypeAlias = Callable[[Model], list[Piece]]


@dataclass(frozen=True)
class Relation:
    """Two ways to run the op whose results must agree."""

    circumstance: str
    """What is special about the first, such as `With padding on the left`."""
    changed: Side
    expected: Side


class Property:
    """One draw of a check: the op, run once to settle any state that it sets up at its first call."""

    def __init__(self, trial: Trial, *, axis: int | None = None, random_weights: bool = True) -> None:
        self.trial, self.axis = trial, axis
        self.subject = subject = trial.subject()
        if random_weights:
            subject.move_off_constants()
        self.carriers = [] if axis is None else self._carriers(axis)
        """The tensors that have the axis, by name."""
        self.length = subject.arguments.tensors()[self.carriers[0]].shape[axis or 0] if self.carriers else 0
        self.model = Model(subject, self._looked_at)
        self._warm_up(subject)
        self.first_output = self.model.output()
        self.has_drawn = subject.has_drawn()
        formula = trial.settings.get("of")
        self.name: str = formula.text if formula else self._main_result()
        self.notes: list[str] = []
        self.data: dict[str, Any] = {}

    @property
    def content(self) -> list[str]:
        """The carriers that hold data, as opposed to a mask or position numbers."""
        if "inputs" in self.trial.settings and len(self.carriers) == 1:
            return self.carriers
        tensors = self.model.tensors
        found = [
            name
            for name in self.carriers
            if not _NO_CONTENT.search(name) and tensors[name].dtype is not torch.bool
        ]
        return found or self.carriers[:1]

    def require_repeatable(self) -> None:
        """Raises if two plain calls differ, since any change of the inputs would then seem to matter."""
        if where := self._not_finite():
            raise BuildError(f"Nothing can be compared: `{self.name}` is not finite in {where}.")
        for number in range(4 if self.has_drawn else 1):
            with self.subject.restoring_state():
                again = self._looked_at(self.subject, self.subject.forward(salt=f" {number}"))
            comparison = Comparison(self.trial.bounds)
            comparison.add(self.name, again, self.model.plain)
            if comparison.mismatches:
                raise BuildError(self._why_calls_differ())

    def require_axis(self) -> None:
        """Raises unless the result that is looked at has the check's axis."""
        if not self._has_axis(self.model.plain):
            found = (
                f"has shape {list(result.shape)}"
                if isinstance(result := self.model.plain, Tensor)
                else "is no tensor"
            )
            raise BuildError(
                f"`{self.name}` {found}, so it does not have the {self.length} entries of "
                f"`{self.carriers[0]}` "
                f"on axis {self.axis}.",
                "Set `axis`, or pick another part of the output with `of`.",
            )

    def require_change(self, changed: Mapping[str, Tensor]) -> None:
        """Raises if the tensors are as they were."""
        if all(torch.equal(tensor, self.model.tensors[name]) for name, tensor in changed.items()):
            raise BuildError(
                f"Nothing was proved: no other values can be found for {listed(changed)}.",
                "Give it a random fill, or entries that differ from one another.",
            )

    def compare(self, relations: Sequence[Relation], other: str) -> Comparison:
        """Runs both sides of each relation, and compares them.

        `other` is what messages call the expected side.
        """
        sides = [self._computation(relations, side) for side in (0, 1)]
        results = [self._results(self.model, relations, side) for side in (0, 1)]

        def compared(bounds: Any) -> Comparison:
            comparison = Comparison(bounds, other)
            comparison.add_all(*results)
            allow_for_rounding(comparison, *sides, both_under_test=True)
            return comparison

        comparison = compared(self.trial.bounds)
        if not comparison.mismatches and not comparison.data and self._is_half_with_defaults():
            # A small leak is well inside the default tolerance of half precision, but shows in float64.
            strict = compared(lambda *_: CLOSE.bounds("float32", UNWRITTEN))
            comparison = strict if isinstance(strict.cause, OtherFunction) else comparison
        self.notes += comparison.notes if not self.data else ()
        self.data = self.data or comparison.data
        return comparison

    def failure(
        self, comparison: Comparison, relations: Sequence[Relation], place: str, *advice: str
    ) -> Verdict:
        """The verdict for a comparison with mismatches. `place` opens its headline."""
        relation = self.failing(comparison, relations)
        if self.axis is not None:
            pieces = relation.changed(self.model), relation.expected(self.model)
            sides = (self._computation([relation], side) for side in (0, 1))
            find_first_layer(comparison, *sides, align=_aligning(*pieces, self.axis))
        comparison.place, comparison.notes = place, []
        # The other relations mostly fail for the same reason.
        del comparison.mismatches[1:]
        on_axis = (
            f"The axis was taken to be axis {self.axis} of {listed(self.carriers)}. "
            "If not, set `axis` or `inputs`."
        )
        with_axis = [name for name, each in self.model.tensors.items() if self._has_axis(each)]
        return comparison.verdict(*advice, *[on_axis] * (bool(self.carriers) and len(with_axis) > 1))

    def failing(self, comparison: Comparison, relations: Sequence[Relation]) -> Relation:
        """The relation that the comparison's first mismatch belongs to."""
        return next(
            each for each in relations if self._part(each).phrase == comparison.mismatches[0].part.phrase
        )

    def success(self, comparison: Comparison, claim: str) -> Verdict:
        """The verdict once all comparisons have passed. It names what was looked at."""
        verdict = comparison.verdict(notes=(*self.notes, *self._on_other_results()), data=self.data)
        return verdict if verdict.status.is_bad else replace(verdict, headline=f"`{self.name}` {claim}.")

    def _on_other_results(self) -> list[str]:
        """Beside logits, the rest of an output is caches and hidden states, which nobody asks about."""
        if "of" in self.trial.settings or self.name in ("output", "output.logits"):
            return []
        others = [
            name
            for name, each in _by_name(self.first_output).items()
            if name != self.name and isinstance(each, Tensor) and self._has_axis(each)
        ]
        note = f"Only `{self.name}` was checked, and not {listed(others, 3)}. Pick another part with `of`."
        return [note] if others else []

    def _part(self, relation: Relation) -> Part:
        circumstance = relation.circumstance.replace("{", "{{").replace("}", "}}")
        return Part(self.name, f"{circumstance}, {{}}")

    def _results(self, model: Model, relations: Sequence[Relation], side: int) -> dict[Part, Any]:
        results = {}
        for relation in relations:
            try:
                pieces = (relation.changed, relation.expected)[side](model)
            except OpRaised as raised:
                circumstance = relation.circumstance[0].lower() + relation.circumstance[1:]
                raise OpRaised(f"{raised.stage}, {circumstance},", raised.error) from raised.error
            results[self._part(relation)] = _joined(pieces, self.axis or 0)
        return results

    def _computation(self, relations: Sequence[Relation], side: int) -> Computation:
        def run(subject: Subject) -> dict[Part, Any]:
            return self._results(Model(subject, self._looked_at), relations, side)

        return Computation(self.subject, run, self._warm_up)

    @staticmethod
    def _warm_up(subject: Subject) -> None:
        # On other values, so that it shows if a layer that initialises itself from data does so again.
        subject.forward(subject.next_draw().copies())

    def _is_half_with_defaults(self) -> bool:
        check, setup = self.trial.check, self.trial.setup
        is_half = epsilon(check.compared_dtype(setup, setup.dtype)) > epsilon("float32")
        return is_half and check.allows_rounding(setup)

    def _not_finite(self) -> str | None:
        """An infinity may be meant, as for a token that is ruled out. It only equals itself."""
        found = (as_entries(each) for each in contents(self.model.plain, "").values())
        return next(
            (not_finite(self.name, each) for each in found if each is not None and each.isnan().any()), None
        )

    def _why_calls_differ(self) -> str:
        if not self.has_drawn:
            return (
                f"Nothing can be proved: two calls on the same inputs give different values of `{self.name}`."
            )
        if any(module.training for module in self.subject.modules().values()):
            return (
                "Nothing can be proved, since the op draws random numbers. "
                "For dropout and the like, set `eval: true`."
            )
        mode = " in evaluation mode" * bool(self.subject.modules())
        return f"Nothing can be proved, since the op is random{mode}: it draws numbers at each call."

    def _looked_at(self, subject: Subject, output: Any) -> Any:
        if formula := self.trial.settings.get("of"):
            return subject.values.evaluate(formula, {**subject.arguments.named, "output": output})
        if self.name == "output":
            return output
        if self.name not in (found := _by_name(output)):
            raise BuildError(
                f"The output has `{self.name}` for the written inputs, but not for the changed ones."
            )
        return found[self.name]

    def _main_result(self) -> str:
        tensors = {
            name: each for name, each in _by_name(self.first_output).items() if isinstance(each, Tensor)
        }
        logits = [name for name in tensors if name == "output.logits"]
        fitting = [name for name, each in tensors.items() if self._has_axis(each)]
        return next(iter([*logits, *fitting, *tensors]), "output")

    def _has_axis(self, value: Any) -> bool:
        if self.axis is None or not isinstance(value, Tensor):
            return self.axis is None
        return -value.dim() <= self.axis < value.dim() and value.shape[self.axis] == self.length

    def _carriers(self, axis: int) -> list[str]:
        arguments = self.subject.arguments
        shapes = {
            name: each.shape
            for name, each in arguments.tensors().items()
            if is_dense(each) and -each.dim() <= axis < each.dim()
        }
        if written := self.trial.settings.get("inputs"):
            return [full for name in written for full in _tensors_named(name, arguments, shapes, axis)]
        data = [name for name in shapes if not _WEIGHT.search(name)] or list(shapes)
        if not data:
            raise BuildError(f"No input has an axis {axis}. Set `axis` to one that the inputs have.")
        main = shapes[next((name for name in data if not _NO_CONTENT.search(name)), data[0])]
        # In `a * b`, the shape shows that `b` is no bias.
        data = [name for name in shapes if name in data or (name == "b" and shapes[name] == main)]
        return [name for name in data if _shares_axis(shapes[name], main, axis)]


def _tensors_named(name: str, arguments: Arguments, shapes: Mapping[str, Any], axis: int) -> list[str]:
    if name not in arguments.named:
        raise BuildError(
            f"`inputs` names `{name}`, which the test does not have.{suggestion(name, arguments.named)}"
        )
    if not (found := [full for full in tensors_in(arguments.named[name], name) if full in shapes]):
        raise BuildError(f"`inputs` names `{name}`, which has no axis {axis}.")
    return found


def _shares_axis(shape: Sequence[int], main: Sequence[int], axis: int) -> bool:
    """A tensor of that size by chance will hardly have the same batch as well."""
    return shape[axis] == main[axis] and (axis <= 0 or shape[0] in (main[0], 1))


def _by_name(output: Any) -> dict[str, Any]:
    """transformers' outputs are mappings, whose keys an author writes as attributes."""
    found = contents(output, "output")
    if hasattr(output, "keys") and all(isinstance(key, str) and hasattr(output, key) for key in output):
        return {re.sub(r'^output\["(\w+)"\]', r"output.\1", name): each for name, each in found.items()}
    return {name.replace('output["logits"]', "output.logits"): each for name, each in found.items()}


def _joined(pieces: list[Piece], axis: int) -> Any:
    if not pieces[0].length:
        return pieces[0].result
    for piece in pieces:
        result = piece.result
        if (
            not isinstance(result, Tensor)
            or not -result.dim() <= axis < result.dim()
            or result.shape[axis] != piece.length
        ):
            # Compared whole, this shows as a difference of shapes.
            return result
    return torch.cat([piece.select(piece.result, axis) for piece in pieces], axis)


def _aligning(changed: list[Piece], expected: list[Piece], axis: int) -> Align:
    """A layer's tensor is cut as the output is, on whichever of its axes follows the length of the input."""

    def align(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        if (len(ours), len(theirs)) != (len(changed), len(expected)):
            return []
        calls = list(zip((*changed, *expected), (*ours, *theirs), strict=True))
        dims = min(tensor.dim() for _, tensor in calls)
        axes = [each for each in range(dims) if all(t.shape[each] == piece.length for piece, t in calls)]
        if not axes:
            return []
        chosen = axis if axis in axes else axes[-1]
        try:
            cut = [piece.select(tensor, chosen) for piece, tensor in calls]
            pair = torch.cat(cut[: len(ours)], chosen), torch.cat(cut[len(ours) :], chosen)
        except (RuntimeError, IndexError):
            # It has the length on several axes, as attention scores do, or no batch axis.
            return []
        return [pair] if pair[0].shape == pair[1].shape else []

    return align
