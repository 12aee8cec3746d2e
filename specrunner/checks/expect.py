"""`expect`: a value is as stated."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from specrunner.core.checks import Check
from specrunner.core.findings import Finding, NotFinite
from specrunner.core.mismatches import ClassesDiffer, Inaccurate, Part, ValuesDiffer
from specrunner.core.results import Status, Verdict, passed, verdict_of
from specrunner.core.setups import Setup
from specrunner.core.tables import is_table
from specrunner.core.tolerances import Bounds, epsilon
from specrunner.core.values import Computed, Dict, Filled, Formula, Stored, Traits, Value, Written, parts_of
from specrunner.core.wording import count_of, counted, suggestion
from specrunner.runtime.backward import differentiable_outputs, send_back
from specrunner.runtime.classes import by_sample, compare_classes, scores_in
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.conditions import where_false
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.files import read_tensor
from specrunner.runtime.indices import compare_indices_exactly
from specrunner.runtime.inputs import Values, spells_nan
from specrunner.runtime.nested import children, contents, frozen, leaves, map_leaves, map_tensors, tensors_in
from specrunner.runtime.reruns import Computation
from specrunner.runtime.rounding import allow_for_rounding
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, first_of, is_inexact, name_of, not_finite, widened
from specrunner.runtime.trial import Trial
from specrunner.training.rank import Rank, RankRecorder

_Sides: TypeAlias = tuple[Computation, Computation | None]
"""How to compute the value again, and the expected one unless that is written out."""


@dataclass(frozen=True)
class NotAsStated(Finding):
    """A value has another shape or dtype than the stated one."""

    kind = "Mismatch"
    name: str
    found: str
    stated: str

    def headline(self) -> str:
        return f"`{self.name}` {self.found}, not {self.stated}."


@dataclass(frozen=True)
class AllFinite(Finding):
    """`finite: false` was stated for a value that is finite."""

    kind = "Mismatch"
    name: str

    def headline(self) -> str:
        return f"Every entry of `{self.name}` is finite, but `finite: false` wants one that is not."


@dataclass(frozen=True)
class OutOfRange(Finding):
    """Some entries are below `min` or above `max`."""

    kind = "Mismatch"
    name: str
    key: str
    limit: float
    where: str

    def headline(self) -> str:
        bound = "at most" if self.key == "max" else "at least"
        return f"`{self.name}` should be {bound} {self.limit:g}, and is not in {self.where}."


@dataclass(frozen=True)
class ConditionFalse(Finding):
    """The condition under `holds` is false for some entries."""

    kind = "Mismatch"
    condition: str
    where: str

    def headline(self) -> str:
        return f"`{self.condition}` does not hold in {self.where}."


class Gradients:
    """What formulas know as `grad`: `grad.x`, or `grad["fc.weight"]` for a name with dots."""

    def __init__(self, arguments: Mapping[str, Any], gradients: Mapping[str, Tensor | None]) -> None:
        # An argument that holds several tensors has gradients of the same structure.
        self.__gradients = dict(gradients) | {
            name: map_tensors(lambda full, _: gradients.get(full), value, name)
            for name, value in arguments.items()
            if any(full in gradients for full in tensors_in(value, name))
        }

    def __getitem__(self, name: str) -> Any:
        if name in self.__gradients:
            return self.__gradients[name]
        inside = {
            full.removeprefix(f"{name}."): gradient
            for full, gradient in self.__gradients.items()
            if full.startswith(f"{name}.")
        }
        if inside:
            return Gradients({}, inside)
        known = ", ".join(list(self.__gradients)[:12]) or "nothing"
        raise BuildError(
            f"`grad` has no `{name}`.{suggestion(str(name), self.__gradients)}",
            f"It holds the gradients of what has `requires_grad`: {known}.",
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def check(trial: Trial) -> Verdict:
    """Runs the op once, with a backward if a formula uses `grad`, and tests each statement."""
    subject, settings = trial.subject(), trial.settings

    def computation(side: int) -> Computation:
        def run(rebuilt: Subject) -> dict[Part, Any]:
            scope, equals_scope = _scopes(rebuilt, settings)
            name, actual = _value(settings, rebuilt.values, scope)
            return {
                Part(name): _aligned(
                    frozen(actual), _expected(settings["equals"], rebuilt.values, equals_scope)
                )[side]
            }

        return Computation(subject, run)

    sides = None
    if "equals" in settings:
        is_computed = any(
            isinstance(each, Formula) and each.names & {"output", "model", "grad", *subject.arguments.named}
            for each in parts_of([settings["equals"]])
        )
        sides = computation(0), computation(1) if is_computed else None
    verdict = _test_statements(trial.check, subject.values, *_scopes(subject, settings), sides)
    hidden = (
        f"In `expect`, `{name}` is not your value of that name, but what the case produced. Rename the value."
        for name in ("output", "model", "grad")
        if name in subject.arguments.named and verdict.status.is_bad and _mentions(name, settings)
    )
    return dataclasses.replace(verdict, details=(*verdict.details, *hidden))


def _scopes(subject: Subject, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Runs the op, and returns the names for `of` and those for `equals`."""
    # `equals` sees the arguments as they were drawn, or an in-place op would be compared with itself.
    before = subject.arguments.copies().named if settings.keys() & {"equals", "class", "holds"} else {}
    results = {"output": subject.forward(subject.arguments), "model": subject.model}
    if _mentions("grad", settings):
        results["grad"] = Gradients(subject.arguments.named, _gradients_of_sum(subject, results["output"]))
    return subject.arguments.named | results, before | results


def _value(settings: Mapping[str, Any], values: Values, scope: Mapping[str, Any]) -> tuple[str, Any]:
    """What the statements are about, and its name."""
    formula = settings.get("of")
    return (formula.text, values.evaluate(formula, scope)) if formula else ("output", scope["output"])


class Recorder(RankRecorder):
    """Sees the module after training, and the inputs, output, loss and gradients of the last step."""

    def report(self, rank: Rank) -> Verdict:
        training, settings = rank.shared, self.trial.settings
        subject, last, parallel = training.subject, training.last, self.trial.setup.parallel
        assert last is not None
        known = {"rank": rank.context.rank, "world_size": parallel.world_size if parallel else 1}
        results = {"output": training.output, "loss": training.loss}
        if self.trial.setup.mode == "data_parallel":
            results["replica"] = training.mode.replicas()[-1]
        with training.mode.unwrapped():
            results["model"] = subject.model
            if not training.has_output and ("of" not in settings or _mentions("output", settings)):
                with op_code("forward"):
                    results["output"] = subject.invoke(last.copies())
            tensors = last.drawn.tensors() | subject.parameters()
            gradients = {name: each.grad for name, each in tensors.items() if each.requires_grad}
            results["grad"] = Gradients(last.drawn.named, gradients)
            after, before = (known | each.named | results for each in (training.arguments, last.drawn))
            return _test_statements(self.trial.check, subject.values, after, before)


def _mentions(word: str, settings: Mapping[str, Any]) -> bool:
    """An attribute counts too: `x.grad` needs a backward, as `grad.x` does."""
    formulas = (each for each in parts_of(settings.values()) if isinstance(each, Formula))
    return any(re.search(rf"\b{word}\b", formula.code) for formula in formulas)


def _gradients_of_sum(subject: Subject, output: Any) -> dict[str, Tensor | None]:
    outputs = differentiable_outputs(output)
    if not outputs:
        return dict.fromkeys(subject.variables())
    return send_back(subject, outputs, {name: torch.ones_like(tensor) for name, tensor in outputs.items()})


def _test_statements(
    check: Check,
    values: Values,
    scope: Mapping[str, Any],
    equals_scope: Mapping[str, Any],
    sides: _Sides | None = None,
) -> Verdict:
    """Tests each statement. `of` is worked out in `scope`, and formulas under `equals` in `equals_scope`."""
    name, actual = _value(check.settings, values, scope)
    for key, statement in _STATEMENTS.items():
        if key in check.settings and (problem := statement(name, actual, check.settings[key])):
            return verdict_of(problem, kind="Mismatch")
    for key in ("min", "max"):
        if key in check.settings and (problem := _outside(name, actual, key, check, values.setup)):
            return verdict_of(problem)
    if (condition := check.settings.get("holds")) and (where := where_false(condition, values, equals_scope)):
        return verdict_of(ConditionFalse(condition.text, where))
    if "class" in check.settings:
        verdict = _class(name, actual, _expected(check.settings["class"], values, equals_scope))
        if verdict.status.is_bad:
            return verdict
    if "equals" in check.settings:
        return _equals(name, actual, check, values, equals_scope, sides)
    return passed()


def _shape(name: str, actual: Any, shape: tuple[int, ...]) -> Finding | None:
    if children(actual, name) is not None:
        first = next(leaves(actual, name), (name, None))[0]
        raise BuildError(
            f"`{name}` is a {type(actual).__name__}, which has no shape. Pick a part: `of: {first}`."
        )
    found = getattr(actual, "shape", () if as_entries(actual) is not None else None)
    if found is None:
        return NotAsStated(name, f"is {actual!r:.60}", f"a tensor of shape {list(shape)}")
    return (
        None
        if tuple(found) == tuple(shape)
        else NotAsStated(name, f"has shape {list(found)}", str(list(shape)))
    )


def _dtype(name: str, actual: Any, dtype: str) -> Finding | None:
    found = {part: str(leaf.dtype) for part, leaf in leaves(actual, name) if hasattr(leaf, "dtype")}
    for part, own in found.items():
        if own.removeprefix("torch.") != dtype:
            return NotAsStated(part, f"has dtype {own.removeprefix('torch.')}", dtype)
    return None if found else NotAsStated(name, f"is {actual!r:.60}", f"a tensor of dtype {dtype}")


def _finite(name: str, actual: Any, finite: bool) -> Finding | None:
    for part, tensor in _numbers(name, actual).items():
        if where := not_finite(part, tensor):
            return NotFinite(f"`{part}`", where) if finite else None
    return None if finite else AllFinite(name)


_STATEMENTS: dict[str, Callable[[str, Any, Any], Finding | None]] = {
    "shape": _shape,
    "dtype": _dtype,
    "finite": _finite,
}


def _outside(name: str, actual: Any, key: str, check: Check, setup: Setup) -> Finding | None:
    limit, sign = check.settings[key], 1 if key == "max" else -1
    for part, tensor in _numbers(name, actual).items():
        if tensor.is_complex():
            raise BuildError(f"`{part}` is complex, so it has no `{key}`. Try `of: {part}.abs()`.")
        # A bound is exact unless a tolerance is written, but 0.1 in float32 is the number nearest to 0.1.
        written = check.bounds(setup, name_of(tensor.dtype)).written
        nearest = torch.tensor(limit, dtype=tensor.dtype).item() if tensor.is_floating_point() else limit
        if nearest == 0 or math.isinf(nearest):
            nearest = limit
        slack = (written.atol or 0) + (written.rtol * abs(limit) if written.rtol else 0)
        inside = sign * widened(tensor) <= max(sign * limit, sign * nearest) + slack
        if not bool(inside.all()):
            return OutOfRange(part, key, limit, first_of(part, tensor, ~inside))
    return None


def _numbers(name: str, actual: Any) -> dict[str, Tensor]:
    entries = {part: as_entries(leaf) for part, leaf in contents(actual, name).items()}
    found = {part: tensor for part, tensor in entries.items() if tensor is not None and tensor.numel()}
    if not found:
        raise BuildError(f"Nothing was compared: `{name}` is {actual!r:.60}, which holds no number.")
    return found


def _class(name: str, actual: Any, stated: Any) -> Verdict:
    name, scores = scores_in(actual, name)
    *samples, count = (ordered := by_sample(scores, name)).shape
    classes = as_entries(_stacked(stated))
    if (
        classes is None
        or classes.is_complex()
        or not bool(torch.isin(classes.double(), torch.arange(count).double()).all())
    ):
        raise BuildError(
            f"`class` cannot be {stated!r:.60}: `{name}` has scores for the classes 0 to {count - 1}."
        )
    if classes.numel() not in (1, math.prod(samples)):
        raise BuildError(
            f"`class` has {classes.numel()} entries, and `{name}` has {math.prod(samples)} samples."
        )
    wanted = classes.long().reshape(-1).expand(math.prod(samples)).reshape(*samples, 1)
    marked = torch.zeros_like(ordered).scatter(-1, wanted, 1)
    comparison = Comparison(lambda *_: Bounds())
    compare_classes(comparison, Part(name), scores, marked.movedim(-1, 1) if scores.dim() > 3 else marked)
    # The other side has no scores of its own to show.
    comparison.mismatches[:] = [
        dataclasses.replace(each, other_scores=None) if isinstance(each, ClassesDiffer) else each
        for each in comparison.mismatches
    ]
    return comparison.verdict()


def _to_decimals(name: str, actual: Any, expected: Any, decimals: int, comparison: Comparison) -> Verdict:
    """Passes what rounds to the expected value, or lies as close to it as that."""
    half = 0.5 * 10.0**-decimals
    ours = {part: as_entries(leaf) for part, leaf in leaves(actual, name)}

    def as_rounded(part: str, leaf: Any) -> Any:
        own, other = ours.get(part), as_entries(leaf)
        if own is None or other is None or own.shape != other.shape or not other.is_floating_point():
            return leaf
        other = other.double()
        return torch.where((widened(own) - other).abs() <= half, other, other.round(decimals=decimals))

    # A result that lies halfway may have been rounded either way. Half precision is too coarse to allow for.
    comparison.bounds = lambda dtype, _: Bounds(
        2 * epsilon(name_of(dtype)) * (dtype.itemsize > 2), half * (1 + 1e-9)
    )
    comparison.add(name, actual, map_leaves(as_rounded, expected, name))
    verdict = comparison.verdict()
    if not isinstance(first := next(iter(comparison.mismatches), None), ValuesDiffer):
        return verdict
    found, stated = (
        f"{float(each):.{decimals}f}" if "j" not in each else each for each in (first.actual, first.expected)
    )
    headline = (
        f"To {counted(decimals, 'decimal')}, `{first.part.name}{first.position}` is {found}, and not "
        f"{stated}."
    )
    details = [f"They differ in {count_of(first.wrong, first.total)}."] * (first.total > 1)
    return dataclasses.replace(verdict, headline=headline, details=tuple(details))


def _equals(
    name: str, actual: Any, check: Check, values: Values, scope: Mapping[str, Any], sides: _Sides | None
) -> Verdict:
    described = check.settings["equals"]
    if isinstance(described, Computed) and described.formula.text == name == "output":
        raise BuildError("`equals: output` compares the output with itself. Write the value it should have.")
    # `item()` gives a float64, which is no more precise than the tensor that it came from.
    behind_floats = [values.maker.dtype] * any(type(leaf) is float for _, leaf in leaves(actual, name))

    def bounds(actual_dtype: torch.dtype, expected_dtype: torch.dtype) -> Bounds:
        # Whole numbers are exact, whatever dtype the expected value was written in.
        dtypes = (actual_dtype, expected_dtype) if is_inexact(actual_dtype) else (actual_dtype,)
        return check.bounds(values.setup, *map(name_of, (*dtypes, *behind_floats * is_inexact(actual_dtype))))

    # The formula may call the op again, which may write to the same memory.
    actual = frozen(actual)
    expected = _expected(described, values, scope)
    comparison = Comparison(bounds, nan_equals_nan=spells_nan(described), resolution=_resolution(described))
    if "decimals" in check.settings:
        return _to_decimals(name, *_aligned(actual, expected), check.settings["decimals"], comparison)
    comparison.add(name, *_aligned(actual, expected))
    if sides:
        compare_indices_exactly(comparison, sides[0], check)
        found = list(comparison.mismatches)
        allow_for_rounding(comparison, *sides)
        if sides[1] is None and isinstance(comparison.cause, Inaccurate) and comparison.cause.side:
            # The op is accurate, and a written number has no arithmetic whose precision could be at fault.
            comparison.cause, comparison.mismatches = None, found
    verdict = comparison.verdict()
    # After the worst entry and before the tolerance, since it is the better remedy.
    details = (*verdict.details[:1], *_advice_on_decimals(comparison), *verdict.details[1:])
    verdict = dataclasses.replace(verdict, details=details)
    # `equals: null` and `equals: []` are statements too, though they hold no number.
    return passed() if verdict.status is Status.ERROR and described in (None, []) else verdict


def _advice_on_decimals(comparison: Comparison) -> Iterator[str]:
    gaps = (
        float((widened(ours) - widened(theirs)).abs().max())
        for ours, theirs in comparison.pairs.values()
        if ours.numel()
    )
    if comparison.mismatches and comparison.resolution and 0 < max(gaps, default=0) <= comparison.resolution:
        places = round(-math.log10(2 * comparison.resolution))
        yield f"If the expected value is rounded, write `decimals: {places}` beside `equals`."


def _resolution(described: Value) -> float:
    """Half a unit in the last decimal place of the written numbers, if they look rounded."""
    numbers = parts_of([described.values if isinstance(described, Written) else described])
    places = [Decimal(repr(each)).as_tuple().exponent for each in numbers if type(each) is float]
    last = min((each for each in places if isinstance(each, int)), default=0)
    return 0.5 * 10.0**last if last < -1 else 0.0


def _expected(described: Value, values: Values, scope: Mapping[str, Any]) -> Any:
    """The expected value at full precision: a cast to the case's dtype would round what the author wrote."""
    if isinstance(described, Computed):
        return values.evaluate(described.formula, scope)
    if isinstance(described, list | tuple):
        return [_expected(item, values, scope) for item in described]
    if isinstance(described, Dict):
        return {key: _expected(item, values, scope) for key, item in described.entries.items()}
    if isinstance(described, Written) and described.traits.dtype is None:
        return torch.from_numpy(np.array(described.values))
    if isinstance(described, Stored) and described.traits == Traits() and is_table(described.path):
        return read_tensor(described, values.setup.folder)
    if isinstance(described, Filled) and described.traits.dtype is None and described.fill != "integers":
        exact = "complex128" if values.maker.dtype.is_complex else "float64"
        described = dataclasses.replace(described, traits=dataclasses.replace(described.traits, dtype=exact))
    return values.build(described, "equals")


def _aligned(actual: Any, expected: Any) -> tuple[Any, Any]:
    """Brings what an author can write (numbers, lists, words) to the form of the actual value."""
    if isinstance(actual, torch.dtype | torch.device) and isinstance(expected, str):
        names = (str(actual), str(actual).removeprefix("torch."), getattr(actual, "type", None))
        is_named = expected in names or vars(torch).get(expected) is actual
        return (expected if is_named else names[1]), expected
    is_one_number = (number := as_entries(expected)) is not None and number.dim() == 0
    if (tensor := as_entries(actual)) is not None:
        if number is not None:
            return tensor, number.expand(tensor.shape) if is_one_number else number
        return tensor, _stacked(expected)
    parts = children(actual, "")
    if parts is not None and is_one_number:
        return _parts_aligned(actual, [expected] * len(parts))
    if isinstance(actual, Mapping) and isinstance(expected, Mapping) and set(actual) == set(expected):
        return _parts_aligned(actual, [expected[key] for key in actual])
    if (
        isinstance(actual, list | tuple)
        and isinstance(expected, list | tuple)
        and len(actual) == len(expected)
    ):
        return _parts_aligned(actual, list(expected))
    return actual, expected


def _parts_aligned(actual: Any, expected: list[Any]) -> tuple[Any, Any]:
    parts = children(actual, "") or {}
    keys = list(actual) if isinstance(actual, Mapping) else range(len(parts))
    pairs = dict(zip(keys, map(_aligned, parts.values(), expected), strict=True))
    return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}


def _stacked(expected: Any) -> Any:
    """Nested lists of numbers as one array; anything else as it is."""
    if not isinstance(expected, list | tuple):
        return expected
    rows = [as_entries(_stacked(item)) for item in expected]
    if any(row is None or row.shape != rows[0].shape for row in rows):  # type: ignore[union-attr]
        return expected
    return np.array([row.tolist() for row in rows if row is not None])
