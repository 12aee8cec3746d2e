"""The `values` family. A change stays inside the bounds that are written, and leaves special fills alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from specrunner.core.values import Filled, TensorValue, Written
from specrunner.hunt.changes import TensorChange, Variation, together_and_alone
from specrunner.hunt.described import Described, flattened, mapped, with_traits
from specrunner.hunt.sizes import lengths_now, segment_lengths, with_lengths

_Changes: TypeAlias = dict[str, TensorChange]
"""By a word for the kind of change, so that it can be made to all tensors at once."""

_PATTERNS = {
    "ties": "{} has ties",
    "constant_rows": "each row of {} is constant",
    "zero_row": "the first row of {} is all zero",
    "one_row": "the first row of {} is all ones",
    "some_zeros": "{} has zeros",
    "leading_zeros": "each row of {} starts with zeros",
    "trailing_zeros": "each row of {} ends in zeros",
    "outlier": "one entry of {} is 1,000 times the others",
    "ignored": "some labels in {} are -100",
}
_ZEROS = ("zero_row", "some_zeros", "leading_zeros", "trailing_zeros")
_SINGULAR = {*_ZEROS, "ties", "constant_rows", "×0"}
_LIKELIEST_FIRST = (
    *(
        "+1",
        "×100",
        "zero_row",
        "ties",
        "×0.0001",
        "+1000",
        "×10000",
        "some_zeros",
        "constant_rows",
        "outlier",
    ),
    *("-30", "×0", "×10", "×0.01", "leading_zeros", "trailing_zeros", "-1000"),
)
_IN_TRAINING = ("ignored", "×100", "×10", "+1", "zero_row", "one_row", "trailing_zeros")


def value_variations(tensors: Sequence[Described], *, has_reference: bool, trains: bool) -> list[Variation]:
    """With no reference to refuse them, written values stay between their least and their largest."""
    varied = [each for each in tensors if each.value.traits.pattern is None]
    by_tensor = [_changes(each, tensors, has_reference) for each in varied]
    for tensor, changes in zip(varied, by_tensor, strict=True):
        if not has_reference and tensor.kind == "floats" and _may_be_transforms(tensor):
            for kind in _SINGULAR & changes.keys():
                del changes[kind]
    if trains:
        by_tensor = [{kind: each[kind] for kind in _IN_TRAINING if kind in each} for each in by_tensor]
    return together_and_alone(by_tensor)


def _may_be_transforms(tensor: Described) -> bool:
    """Ops invert such small matrices, and no reference is there to say that a singular one has no answer."""
    shape = tensor.shape or ()
    return shape[-2:] in ((2, 2), (3, 3)) or (len(shape) > 2 and shape[-2:] in ((2, 3), (3, 4), (4, 4)))


def _changes(tensor: Described, tensors: Sequence[Described], has_reference: bool) -> _Changes:
    if tensor.kind == "mask":
        return _for_mask(tensor)
    if tensor.kind == "integers":
        if segment_lengths(tensor, tensors):
            return _for_lengths(tensor)
        return _for_indices(tensor, has_reference)
    value, found = tensor.value, {}
    if isinstance(value, Filled) and value.fill == "uniform":
        return _for_range(tensor, value)
    if isinstance(value, Written) or (isinstance(value, Filled) and value.fill == "normal"):
        found = _patterns(tensor, "ties", "constant_rows")
        # A written mean is most likely there to keep the values away from zero.
        if has_reference if isinstance(value, Written) else not value.parameters.get("mean"):
            found |= _patterns(tensor, *_ZEROS, "outlier") | _scales(tensor) | _shifts(tensor)
    return {kind: found[kind] for kind in _LIKELIEST_FIRST if kind in found}


def _patterns(tensor: Described, *patterns: str) -> _Changes:
    def change(pattern: str) -> TensorChange:
        phrase = _PATTERNS[pattern]
        if (axes := len(tensor.shape or ())) not in (0, 2):
            phrase = phrase.replace("first row", "first entry" if axes == 1 else "first sample")
        return TensorChange(tensor.name, "pattern", phrase, lambda value: with_traits(value, pattern=pattern))

    return {pattern: change(pattern) for pattern in patterns}


def _with_parameters(value: Filled, **parameters: float) -> Filled:
    return dataclasses.replace(value, parameters={**value.parameters, **parameters})


def _with_entries(value: TensorValue, change: Callable[[Any], Any]) -> TensorValue:
    return (
        dataclasses.replace(value, values=mapped(change, value.values))
        if isinstance(value, Written)
        else value
    )


def _scales(tensor: Described) -> _Changes:
    def scale(factor: float, *milder: TensorChange) -> TensorChange:
        def edit(value: TensorValue) -> TensorValue:
            if isinstance(value, Filled):
                return _with_parameters(value, std=value.parameters.get("std", 1) * factor)
            # The pattern marks these zeros as the hunt's, where a kink has several right gradients.
            scaled = _with_entries(value, lambda each: each * factor)
            return scaled if factor else with_traits(scaled, pattern="some_zeros")

        phrase = f"{{}} is {factor:,g} times as large" if factor else "{} is all zero"
        return TensorChange(tensor.name, "scale", phrase, edit, milder)

    found = {"×0": scale(0)}
    for factors in ((10, 100, 1000, 10000), (0.1, 0.01, 0.001, 0.0001)):
        for index, factor in enumerate(factors):
            found[f"×{factor}"] = scale(factor, *map(scale, factors[:index]))
    return found


def _shifts(tensor: Described) -> _Changes:
    def shift(by: int, *milder: TensorChange) -> TensorChange:
        def edit(value: TensorValue) -> TensorValue:
            if isinstance(value, Filled):
                return _with_parameters(value, mean=by)
            return _with_entries(value, lambda each: each + by)

        is_drawn = isinstance(tensor.value, Filled)
        phrase = f"the mean of {{}} is {by:,}, not 0" if is_drawn else f"{by:,} is added to {{}}"
        return TensorChange(tensor.name, "mean", phrase, edit, milder)

    return {
        f"{by:+}": shift(by, *map(shift, amounts[:index]))
        for amounts in ((1, 10, 100, 1000), (-1, -10, -30, -100, -1000))
        for index, by in enumerate(amounts)
    }


def _for_range(tensor: Described, value: Filled) -> _Changes:
    low, high = value.parameters.get("low", 0.0), value.parameters.get("high", 1.0)

    def narrowed(start: float, end: float) -> TensorChange:
        phrase = f"{{}} lies between {start:g} and {end:g}"
        return TensorChange(
            tensor.name, "scale", phrase, lambda each: _with_parameters(each, low=start, high=end)
        )

    step = (high - low) / 100
    found = {"low": narrowed(low, low + step), "high": narrowed(high - step, high)}
    found |= _patterns(tensor, "ties", "constant_rows")
    if low <= 0 < high:
        found |= _patterns(tensor, *_ZEROS) | {"×0.0001": narrowed(low * 1e-4, high * 1e-4)}
    return found


def _for_mask(tensor: Described) -> _Changes:
    def constant(entry: bool) -> TensorChange:
        def edit(value: TensorValue) -> TensorValue:
            if isinstance(value, Filled) and value.fill == "bernoulli":
                return _with_parameters(value, p=int(entry))
            return _with_entries(value, lambda each: type(each)(entry))

        return TensorChange(tensor.name, "scale", f"{{}} is all {str(entry).lower()}", edit)

    rows = _patterns(tensor, "zero_row", "one_row", "leading_zeros", "trailing_zeros")
    return rows | {"true": constant(True), "false": constant(False)}


def _for_lengths(tensor: Described) -> _Changes:
    def moved(where: str, choose: Callable[[int], Sequence[int]]) -> TensorChange:
        def edit(value: TensorValue) -> TensorValue:
            if not isinstance(value, Written):
                return value
            lengths = lengths_now(value, tensor)
            emptied = [index for index in choose(len(lengths)) if 0 <= index < len(lengths)]
            if not (others := [index for index in range(len(lengths)) if index not in emptied]):
                return value
            lengths[others[0]] += sum(lengths[index] for index in emptied)
            return with_lengths(
                value, tensor, [each * (index in others) for index, each in enumerate(lengths)]
            )

        return TensorChange(tensor.name, "lengths", f"{where} in {{}} is empty", edit)

    return {
        "middle": moved("a segment", lambda count: [count // 2]),
        "first": moved("the first segment", lambda count: [0]),
        "last": moved("the last segment", lambda count: [count - 1]),
        "all": moved("every segment but the first", lambda count: range(1, count)),
    }


def _for_indices(tensor: Described, has_reference: bool) -> _Changes:
    value = tensor.value
    if not isinstance(value, Written) and not (isinstance(value, Filled) and value.fill == "integers"):
        return {}

    def at_end(choose: Callable[[list[int]], int], words: str) -> TensorChange:
        def edit(now: TensorValue) -> TensorValue:
            if isinstance(now, Filled) and now.fill == "integers":
                end = choose([int(now.parameters.get("low", 0)), int(now.parameters["high"]) - 1])
                return _with_parameters(now, low=end, high=end + 1)
            entries = flattened(now.values) if isinstance(now, Written) else []
            return _with_entries(now, lambda _: choose(entries))

        return TensorChange(tensor.name, "scale", f"every entry of {{}} is {words}", edit)

    found = _patterns(tensor, "ignored") if tensor.is_named(r"label|target|^y$") else {}
    found |= {"high": at_end(max, "its largest"), "low": at_end(min, "its least")}
    if isinstance(value, Filled) or tensor.entries != sorted(tensor.entries):
        found |= _patterns(tensor, "ties")
    if isinstance(value, Written) and has_reference and min(tensor.entries, default=0) > 0:
        found |= _patterns(tensor, "zero_row")
    if "ignored" in found and has_reference:
        found["all ignored"] = TensorChange(tensor.name, "scale", "every label in {} is -100", _all_ignored)
    return found


def _all_ignored(value: TensorValue) -> TensorValue:
    if isinstance(value, Filled) and value.fill == "integers":
        return _with_parameters(value, low=-100, high=-99)
    return _with_entries(value, lambda _: -100)
