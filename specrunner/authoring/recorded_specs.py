"""From the recorder's lines for one op to its spec: a test for each form of call, and a row for each call."""

from __future__ import annotations

import dataclasses
import decimal
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specrunner.authoring.project import HUNT_LINE, comment_lines
from specrunner.core.values import (
    Call,
    Computed,
    DeviceName,
    Dict,
    DtypeName,
    Filled,
    Formula,
    Stored,
    TensorValue,
    Traits,
    Value,
    Written,
)
from specrunner.spec.spelling import spelled, text

_KEYS_OF_A_ROW = ("id", "skip", "known_failure", "device", "dtype", "seed", "file", "here", "weights")
_NOT_DISTINCTIVE = ("seen", "values", "weights", "notes", "home")
_SPREAD_OF_UNIFORM = 3.8
"""Entries are taken as uniform if their range is under this many standard deviations.

It is 3.46 if they are.
"""


@dataclass(slots=True)
class RecordedCall:
    """One distinct call, with the ranges of all that were like it."""

    line: dict[str, Any]
    files: dict[str, str]
    """Where its `values` and its `weights` are saved, if they are."""

    @property
    def notes(self) -> list[str]:
        """What the call is written without."""
        return list(self.line["notes"])

    @property
    def home(self) -> str:
        """The folder that the op is imported from, unless it is installed."""
        return str(self.line["home"])

    @property
    def lacks_files(self) -> bool:
        """Whether its tensors, or weights that it has, are not saved."""
        return "values" not in self.files or (
            self.line.get("has_weights", False) and "weights" not in self.files
        )


def distinct_calls(lines: Sequence[dict[str, Any]]) -> list[RecordedCall]:
    """Lines that differ only in their tensors' entries become one call."""
    alike = defaultdict(list)
    for line in lines:
        own = {key: value for key, value in line.items() if key not in _NOT_DISTINCTIVE}
        identity = json.loads(json.dumps(own), object_hook=lambda x: x | {"seen": 0} if _is_tensor(x) else x)
        alike[json.dumps(identity)].append(line)
    calls = []
    for first, *others in alike.values():
        for tensor, *more in zip(*map(_tensors, (first, *others)), strict=True):
            tensor["seen"] = _merged([each["seen"] for each in (tensor, *more)])
        calls.append(
            RecordedCall(first, {name: first[name] for name in ("values", "weights") if name in first})
        )
    return calls


def _is_tensor(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == {"tensor", "seen", "name"}


def _tensors(part: Any) -> Iterator[dict[str, Any]]:
    if _is_tensor(part):
        yield part
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _tensors(each)


def _merged(seen: list[dict[str, Any]]) -> dict[str, Any]:
    forms = [each["form"] for each in seen]
    # A batch with no padding has a mask of zeros.
    if masked := [form for form in forms if form and "masked" in form]:
        forms = masked + [each["form"] for each in seen if not each.get("low") == each.get("high") == 0]
    # Offsets differ from call to call, and any one call's will do.
    is_kept = all(form == forms[0] or (form and forms[0] and "values" in form) for form in forms)
    merged = {"has_others": any(each["has_others"] for each in seen), "form": forms[0] if is_kept else None}
    if not (ranges := [each for each in seen if "low" in each]):
        return merged
    mean = statistics.fmean(each["mean"] for each in ranges)
    spreads = (math.hypot(each["std"], each["mean"] - mean) for each in ranges)
    low, high = min(each["low"] for each in ranges), max(each["high"] for each in ranges)
    return merged | {"low": low, "high": high, "mean": mean, "std": math.hypot(*spreads) / len(ranges) ** 0.5}


def spec_text(
    op: str,
    calls: Sequence[RecordedCall],
    header: Sequence[str],
    paths: Sequence[str],
    left_out: Sequence[str],
) -> str:
    """The spec, as YAML with comments."""
    lines = [*header, *comment_lines(f"Written by `specrunner record`, from real calls of {op}.")]
    lines += (line for reason in left_out for line in comment_lines(f"Left out: {reason}."))
    if paths:
        lines.append(f"paths: {spelled(list(paths))}  # where the op is imported from, seen from this file")
    lines.append("tests:")
    forms = defaultdict(list)
    for number, call in enumerate(calls, 1):
        values = _Values(call).all()
        shared = tuple(call.line.get(key) for key in ("dtype", "device", "autocast", "eval", "gradient"))
        forms[shared, tuple(values)].append((number, call, values))
    for count, rows in enumerate(forms.values(), 1):
        lines += [""] * (count > 1)
        lines.append(f"  - name: {op} as it was called" + f", in form {count}" * (len(forms) > 1))
        lines += (f"    {line}" for line in _test_lines(op, rows[0][1].line, {n: x for n, _, x in rows}))
    return "\n".join(lines) + "\n"


def _test_lines(
    op: str, line: Mapping[str, Any], rows: Mapping[int, dict[tuple[str, str], str]]
) -> Iterator[str]:
    first = next(iter(rows.values()))
    variables: dict[tuple[str, str], str] = {}
    for place in first:
        if any(row[place] != first[place] for row in rows.values()):
            name = place[1] if place[1].isidentifier() else "value"
            while name in _KEYS_OF_A_ROW or name in variables.values():
                name += "_"
            variables[place] = name

    def entries(group: str) -> list[str]:
        shown = {**first, **{place: f"${name}" for place, name in variables.items()}}
        return [f"{text(name)}: {value}" for (own, name), value in shown.items() if own == group]

    if constructor := entries("constructor"):
        yield from ("op:", f"  {op}:", *(f"    {each}" for each in constructor))
    else:
        yield f"op: {op}"
    yield from _conditions(line)
    yield from entries("test")
    yield from ["cases:  # a row for each distinct call"] * bool(variables)
    for number, row in rows.items() if variables else ():
        yield f"  - id: call_{number}"
        yield from (f"    {text(name)}: {row[place]}" for place, name in variables.items())
    for group in ("inputs", "options"):
        if own := entries(group):
            yield from (f"{group}:", *(f"  {each}" for each in own))
    yield from (HUNT_LINE, "checks:")
    if line["gradient"]:
        yield "  - gradcheck  # the backward agrees with finite differences"
    else:
        yield "  - runs: {backward: false}  # the script took no gradient through it"


def _conditions(line: Mapping[str, Any]) -> Iterator[str]:
    yield f"dtype: {_short(line['dtype'])}"
    yield from [f"device: {line['device']}"] * (line["device"] != "cpu")
    if line["autocast"] and line["dtype"] != "torch.float64":
        yield f"settings: {{autocast: {_short(line['autocast'])}}}"
    yield from ["eval: true"] * bool(line.get("eval"))


def _short(dtype: str) -> str:
    return dtype.removeprefix("torch.")


class _Values:
    """The values of one call, as a spec has them."""

    def __init__(self, call: RecordedCall) -> None:
        self._line, self._files = call.line, call.files

    def all(self) -> dict[tuple[str, str], str]:
        """Each as YAML, by its group and its name."""
        built = self._line.get("built", {"args": [], "kwargs": {}})
        constructor = ({"args": built["args"]} if built["args"] else {}) | built["kwargs"]
        groups = {
            "constructor": constructor,
            "inputs": self._line["inputs"],
            "options": self._line["options"],
        }
        values = {
            (group, name): spelled(self._value(part, group, is_nested=False))
            for group, parts in groups.items()
            for name, part in parts.items()
        }
        if file := self._files.get("weights"):
            values["test", "weights"] = spelled(Stored(file))
        return values

    def _value(self, part: Any, group: str, *, is_nested: bool = True) -> Value:
        def each(parts: Any) -> Any:
            if isinstance(parts, dict):
                return {key: self._value(x, group) for key, x in parts.items()}
            return [self._value(x, group) for x in parts]

        match part:
            case list():
                return list(each(part))
            case {"tensor": _}:
                return self._tensor(part, group)
            case {"tuple": items}:
                return _tuple(each(items), is_nested)
            case {"dict": entries}:
                return Dict(each(entries))
            case {"call": dotted}:
                return Call(dotted, tuple(each(part["args"])), each(part["kwargs"]))
            case {"formula": code}:
                return _computed(code)
            case {"dtype": name}:
                return DtypeName(_short(name))
            case {"device": name}:
                return DeviceName(name) if name.startswith(self._line["device"]) else str(name)
        scalar: Value = part
        return scalar

    def _tensor(self, part: Mapping[str, Any], group: str) -> TensorValue:
        keys, line = part["tensor"], self._line
        dtype = _short(keys["dtype"])
        is_inexact = "float" in dtype or "complex" in dtype
        has_gradient = keys["requires_grad"] and line["gradient"]
        traits = Traits(
            dtype=None if keys["dtype"] == line["dtype"] else dtype,
            device=None if keys["device"] == line["device"] else keys["device"],
            requires_grad=has_gradient if is_inexact and has_gradient != (group == "inputs") else None,
            layout=keys["layout"],
        )
        if "values" in self._files and group != "constructor":
            return Stored(self._files["values"], part["name"], traits)
        return _like(tuple(keys["shape"]), part["seen"], is_inexact, traits)


def _computed(code: str, traits: Traits = Traits()) -> Computed:  # noqa: B008
    return Computed(Formula(code, code, {}, frozenset()), traits)


def _tuple(items: list[Any], is_nested: bool) -> Value:
    """YAML has round brackets only for numbers on a line of their own. A tuple of tensors becomes a list."""
    if not is_nested and spelled(tuple(items)).startswith("("):
        return tuple(items)
    parts = [each.formula.code if type(each) is Computed else repr(each) for each in items]
    is_plain = all(
        (type(each) is Computed and each.traits == Traits() and each.formula.code.startswith("("))
        or type(each) in (int, bool, str, type(None))
        or (type(each) is float and math.isfinite(each))
        for each in items
    )
    return _computed(f"({', '.join(parts)}{',' * (len(parts) == 1)})") if is_plain else items


def _full(shape: tuple[int, ...], entry: float) -> str:
    number = repr(entry).replace("inf", "math.inf")
    is_wide = isinstance(entry, float) and abs(entry) > 1e38 and math.isfinite(entry)
    return f"torch.full({shape}, {number}{', dtype=torch.float64' * is_wide})"


def _like(shape: tuple[int, ...], seen: Mapping[str, Any], is_inexact: bool, traits: Traits) -> TensorValue:
    """A tensor whose entries have the form or the range that was seen."""
    match seen["form"]:
        case {"fill": fill}:
            return Filled(shape, fill, {}, traits)
        case {"values": values}:
            return Written(values, traits)
        case {"triangle": part, "entry": entry}:
            return _computed(f"{_full(shape, entry)}.{part}", traits)
        case {"masked": entry}:
            kept = f"torch.arange({shape[-1]}) < {max(1, shape[-1] * 3 // 4)}"
            return _computed(f"{_full(shape, entry)}.masked_fill({kept}, 0)", traits)
    low, high = seen.get("low", 0), seen.get("high", 0)
    if not is_inexact and seen["has_others"]:
        traits = dataclasses.replace(traits, pattern="ignored")
    if low == high:
        constant = _rounded(low, 7) if is_inexact else int(low)
        return Filled(shape, {0: "zeros", 1: "ones"}.get(low, constant), {}, traits)
    is_binary = (low, high) == (0, 1) and math.isclose(seen["std"] ** 2, seen["mean"] * (1 - seen["mean"]))
    if is_binary:
        return Filled(shape, "bernoulli", {"p": _rounded(seen["mean"], 2)}, traits)
    if not is_inexact:
        traits = dataclasses.replace(traits, dtype=None) if traits.dtype == "int64" else traits
        return Filled(shape, "integers", {**({"low": low} if low else {}), "high": high + 1}, traits)
    if low < 0 < high and high - low > _SPREAD_OF_UNIFORM * seen["std"]:
        mean = _rounded(seen["mean"], 2) if abs(seen["mean"]) > seen["std"] / 10 else 0
        return Filled(
            shape, "normal", {**({"mean": mean} if mean else {}), "std": _rounded(seen["std"], 2)}, traits
        )
    # Inwards, since the op may need its input to stay above zero or below one.
    inside = (
        (_rounded(low, n, decimal.ROUND_CEILING), _rounded(high, n, decimal.ROUND_FLOOR)) for n in (3, 5, 8)
    )
    least, most = next((each for each in inside if each[1] - each[0] > (high - low) / 2), (low, high))
    return Filled(shape, "uniform", {"low": least, "high": most}, traits)


def _rounded(number: float, digits: int, rounding: str = decimal.ROUND_HALF_EVEN) -> float:
    return float(decimal.Context(prec=digits, rounding=rounding).create_decimal(repr(number)))
