"""Descriptions of ops and values, with variables filled in. `runtime/` builds them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aiff")

RESULT_NAMES = frozenset({"output", "model", "grad", "loss", "rank", "world_size", "replica"})
"""What a formula under `expect` can use, besides the test's own values."""


class DeviceName(str):
    """What `$device` stands for. It reaches the op as the `torch.device` that the case runs on."""

    __slots__ = ()


class DtypeName(str):
    """What `$dtype` stands for. It reaches the op as a `torch.dtype`."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Here:
    """What `$here` stands for. It reaches the op as text: the spec's folder on the machine that runs it."""

    rest: str = ""
    """What follows, such as `/data/x.npy`."""


@dataclass(frozen=True, slots=True)
class Formula:
    """One expression, already known to keep to the formula grammar."""

    text: str
    """As the author wrote it, for messages."""
    code: str
    """Python source, in which each `$variable` has become a key of `variables`."""
    variables: Mapping[str, Value]
    names: frozenset[str]
    """The other free names: named values, predefined words or modules to import."""


@dataclass(frozen=True, slots=True)
class Name:
    """A dotted path to a function, class or other object."""

    dotted: str


@dataclass(frozen=True, slots=True)
class Call:
    """The result of calling a dotted path, such as `{nn.Linear: [4, 2]}`."""

    dotted: str
    args: tuple[Value, ...]
    kwargs: Mapping[str, Value]


@dataclass(frozen=True, slots=True)
class Chain:
    """Ops applied one after another."""

    links: tuple[Op, ...]


@dataclass(frozen=True, slots=True)
class Saved:
    """`op: {file: ...}`: a model that was saved whole."""

    path: str
    """As written; a relative path starts at `Setup.folder`."""
    trusted: bool = False
    """Code that comes with it may run."""

    @property
    def has_gradients(self) -> bool:
        """ONNX computes outputs only."""
        return not self.path.lower().endswith(".onnx")


@dataclass(frozen=True, slots=True)
class Traits:
    """The keys that every kind of tensor takes. `None` means that the author left one out."""

    dtype: str | None = None
    """A name in `torch`, such as `float32`; never an alias."""
    seed: int | None = None
    device: str | None = None
    requires_grad: bool | None = None
    layout: str | None = None
    density: float | None = None
    split: int | None = 0
    """The axis along which ranks share the tensor out; `None` gives each rank all of it."""
    pattern: str | None = None


@dataclass(frozen=True, slots=True)
class Filled:
    """`{shape: ..., fill: ...}`."""

    shape: tuple[int, ...]
    fill: str | int | float
    parameters: Mapping[str, float]
    """Those of `mean`, `std`, `low`, `high` and `p` that the author wrote."""
    traits: Traits = Traits()


@dataclass(frozen=True, slots=True)
class Written:
    """`{values: ...}`: a number, or rectangular nested lists of numbers."""

    values: Value
    traits: Traits = Traits()


@dataclass(frozen=True, slots=True)
class Stored:
    """`{file: ...}`."""

    path: str
    """As written; a relative path starts at `Setup.folder`."""
    key: str | None = None
    traits: Traits = Traits()
    reading: Mapping[str, Any] = field(default_factory=dict)
    """Those of `columns`, `sheet`, `resize`, `normalize` and `channels` that the author wrote."""

    @property
    def is_image(self) -> bool:
        """By its suffix."""
        return self.path.lower().endswith(IMAGE_SUFFIXES)


@dataclass(frozen=True, slots=True)
class Computed:
    """`{formula: ...}`."""

    formula: Formula
    traits: Traits = Traits()


@dataclass(frozen=True, slots=True)
class Dict:
    """`{dict: ...}`."""

    entries: Mapping[str, Value]


Op: TypeAlias = Name | Call | Chain | Formula | Saved
TensorValue: TypeAlias = Filled | Written | Stored | Computed
Scalar: TypeAlias = bool | int | float | complex | str | None
Value: TypeAlias = "Scalar | list[Value] | tuple[Value, ...] | TensorValue | Dict | Call | Here"


def parts_of(values: Iterable[Any]) -> list[Any]:
    """`values`, and every op, value and formula inside them."""
    parts = list(values)
    for part in parts:
        kind = type(part)
        if kind is list or kind is tuple:
            parts += part
        elif kind is dict:
            parts += part.values()
        elif kind is Call:
            parts += (*part.args, *part.kwargs.values())
        elif kind is Chain:
            parts += part.links
        elif kind is Dict:
            parts += part.entries.values()
        elif kind is Computed:
            parts.append(part.formula)
        elif kind is Formula:
            parts += part.variables.values()
    return parts


def names_in(values: Iterable[Any]) -> set[str]:
    """The names that the formulas inside `values` use."""
    return {name for part in parts_of(values) if type(part) is Formula for name in part.names}


def saved_model_in(op: Op) -> Saved | None:
    """The op if it is a saved model, or the first such link of a chain."""
    if isinstance(op, Chain):
        return next(filter(None, map(saved_model_in, op.links)), None)
    return op if isinstance(op, Saved) else None


def item_name(name: str, key: object) -> str:
    """The name of an item of a list or a mapping."""
    return f'{name}["{key}"]' if isinstance(key, str) else f"{name}[{key}]"
