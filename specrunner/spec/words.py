"""What single words and numbers mean, in each spelling that people type."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from specrunner.core.diagnostics import UsageError
from specrunner.spec.schema import definition
from specrunner.spec.wording import likeliest_or_all, quoted

BOOLEANS = {
    spelling: meaning
    for words, meaning in ((("true", "yes", "on"), True), (("false", "no", "off"), False))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
NULLS = frozenset({"null", "Null", "NULL", "None", "~"})

UNSIGNED = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_INTEGER = re.compile(r"[-+]?[0-9]{1,400}(?:_[0-9]{3}){0,100}")
_OTHER_BASE = re.compile(r"0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")
_FLOAT = re.compile(f"[-+]?{UNSIGNED}")
_NOT_FINITE = re.compile(r"[-+]?\.?(?:inf|Inf|INF|nan|NaN|NAN)")
_LONGEST_NUMBER = 400

_DTYPE_ALIASES = {
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "cdouble": "complex128",
    "cfloat": "complex64",
    "chalf": "complex32",
}
_DTYPE_NICKNAMES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_DEVICE = re.compile(r"(cpu)(?::0)?|(cuda|mps|xpu)(?::([0-9]{1,4}))?")

_SECONDS = {
    spelling: seconds
    for spellings, seconds in (
        ("us µs μs", 1e-6),
        ("ms", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
    )
    for spelling in spellings.split()
}
_BYTES = {"b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_QUANTITY = re.compile(rf"({UNSIGNED}) ?([^\W\d]*)")


@lru_cache(maxsize=4096)
def number_in(text: str) -> int | float | None:
    """The number that `text` spells under YAML 1.2, or as `inf` and `nan`."""
    if len(text) > _LONGEST_NUMBER:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and ("_" not in text or "." in text):
        return float(text)
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else None


def dtype_named(text: str) -> str | None:
    """Torch's name for the dtype that `text` spells, or `None`."""
    name = text.strip().lower().removeprefix("torch.")
    return name if name in _dtypes() else _DTYPE_ALIASES.get(name)


def not_a_dtype(text: str) -> str:
    """The message for text that is no dtype."""
    name = text.lower().removeprefix("torch.")
    return f"{quoted(text)} is not a dtype. {likeliest_or_all(_DTYPE_NICKNAMES.get(name, name), _dtypes())}"


def _dtypes() -> list[str]:
    names: list[str] = definition("dtype")["anyOf"][0]["enum"]
    return names


def device_named(text: str) -> str | None:
    """Torch's name for the device that `text` spells, or `None`."""
    found = _DEVICE.fullmatch(text.strip().lower().replace("gpu", "cuda"))
    if not found:
        return None
    return f"{found[2]}:{int(found[3])}" if found[3] else found[1] or found[2]


def not_a_device(text: str) -> str:
    """The message for text that is no device."""
    kinds = definition("device")["anyOf"][0]["enum"]
    return (
        f"{quoted(text)} is not a device. {likeliest_or_all(text, kinds)} One GPU among several is `cuda:1`."
    )


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `90s`, `500ms` or `5min`."""
    if (seconds := _quantity(text, _SECONDS)) is None:
        raise UsageError(f"{quoted(text)} is not a time above zero. Write one like `500ms`, `90s` or `5min`.")
    return seconds


def parse_size(text: str) -> int:
    """Bytes, from `4096`, `200MB` or `1.5GiB`."""
    if (size := _quantity(text, _BYTES)) is None:
        raise UsageError(f"{quoted(text)} is not a size above zero. Write one like `200MB` or `2GB`.")
    return math.ceil(size)


def _quantity(text: str, units: dict[str, float] | dict[str, int]) -> float | None:
    found = _QUANTITY.fullmatch(text.strip().lower()) if len(text) <= _LONGEST_NUMBER else None
    if not found or (found[2] and found[2] not in units):
        return None
    amount = float(found[1]) * units.get(found[2], 1)
    return amount if 0 < amount < math.inf else None
