"""Small shapes that ops tend to accept. Axes differ in size, since a square hides a transpose."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]

WIDTH = 4
"""The size of a channel or feature axis, and so of the constructor arguments that state one."""
OTHER_WIDTH = 5
MOST_ENTRIES = 40_000

COMMON: tuple[Shape, ...] = (
    (3, 4),
    (2, 4, 6, 8),
    (2, 5, 4),
    (2, 4, 6),
    (4, 4),
    (4,),
    (2, 3, 6, 8),
    (2, 4, 4, 6, 5),
    (2, 3, 3),
    (2, 3),
    (2, 5, 2),
    (2, 1, 6, 8),
    (2, 4, 4),
    (2, 5, 3),
    (2, 2, 3),
    (2, 4, 2),
    (2, 2),
    (2, 3, 16, 16),
    (3, 1, 4),
    (2,),
    (2, 8, 2),
    (2, 4, 5, 4),
    (40,),
    (),
)
BY_SPATIAL_AXES = {"1": (2, 4, 6), "2": (2, 4, 6, 8), "3": (2, 4, 4, 6, 5)}


def _channels(lead: Shape) -> int:
    return lead[min(1, len(lead) - 1)]


RELATIONS: dict[str, Callable[[Shape], Shape]] = {
    "same": lambda lead: lead,
    "right factor": lambda lead: (*lead[:-2], lead[-1], OTHER_WIDTH),
    "per channel": lambda lead: (_channels(lead),),
    "per sample": lambda lead: lead[:1],
    "per feature": lambda lead: lead[-1:],
    "linear weight": lambda lead: (OTHER_WIDTH, lead[-1]),
    "kernel": lambda lead: (OTHER_WIDTH, _channels(lead), *(3 for _ in lead[2:])),
    "without channels": lambda lead: (lead[0], *lead[2:]),
    "without features": lambda lead: lead[:-1],
    "transposed kernel": lambda lead: (_channels(lead), OTHER_WIDTH, *(3 for _ in lead[2:])),
    "one channel": lambda lead: (lead[0], 1, *lead[2:]),
    "square": lambda lead: (lead[-1], lead[-1]),
    "grid": lambda lead: (lead[0], *lead[2:], max(len(lead) - 2, 1)),
    "per output": lambda _: (OTHER_WIDTH,),
    "output": lambda lead: (*lead[:-1], OTHER_WIDTH),
    "matrix per sample": lambda lead: (lead[0], 3, 3),
    "affine per sample": lambda lead: (lead[0], 2, 3),
    "pair per sample": lambda lead: (lead[0], 2),
    "triple per sample": lambda lead: (lead[0], 3),
    "pose per sample": lambda lead: (lead[0], 4, 4),
    "left factor": lambda lead: (*lead[:-1], lead[-1] if len(lead) < 2 else lead[-2]),
    "bilinear weight": lambda lead: (OTHER_WIDTH, lead[-1], lead[-1]),
    "scalar": lambda _: (),
}
"""The shape of another tensor, from that of the op's first."""

_SYMBOLS = (
    (r"b|bs|.*batch.*", 2),
    (r"i?h|height|h_.*", 6),
    (r"i?w|width|w_.*", 8),
    (r"m|k[a-z]|k_.*", 3),
    (r"i?[ltsnk*]|.*len.*|seq.*|time|.*points|out.*", OTHER_WIDTH),
)
_BRACKETED = re.compile(r"[(\[]((?:[\w*.' ]+,)+[\w*.' ]*|[A-Z])[)\]]")
_CROSSED = re.compile(r"(?<![\w*])(?:[A-Z*]|\d+)(?: ?x ?(?:[A-Z]|\d+))+\b")


def shapes_in(text: str) -> list[Shape]:
    """Those that a docstring or an error states, such as `(B, 3, H, W)` or `Bx3x3`."""
    text = re.sub(r"\\text|[{}\\]", "", text)
    written = [found.split(",") for found in _BRACKETED.findall(text)]
    written += [found.split("x") for found in _CROSSED.findall(text)]
    shapes = []
    for words in written:
        axes = [axis.lower() for word in words if (axis := word.strip(" '"))]
        if axes and not any(re.search(r"\w \w|\d\.|\.\d", axis) for axis in axes):
            shapes.append(_sizes([axis for axis in axes if axis != "..." or axis is axes[0]]))
    return [shape for shape in dict.fromkeys(shapes) if is_small(shape)]


def _sizes(axes: list[str]) -> Shape:
    sizes = [
        int(axis)
        if axis.isdecimal()
        else next((n for each, n in _SYMBOLS if re.fullmatch(each, axis)), WIDTH)
        for axis in axes
    ]
    if axes[0] in ("n", "*", "..."):
        sizes[0] = 2
    if axes[-1].startswith("h_"):
        # With no width after it, H counts features.
        sizes[-1] = WIDTH
    return tuple(sizes)


def is_small(shape: Shape) -> bool:
    return len(shape) <= 6 and all(size > 0 for size in shape) and math.prod(shape) <= MOST_ENTRIES


def with_sizes_from(message: str, shape: Shape) -> Iterator[Shape]:
    """`shape` with one axis set to a number that an error names. An axis whose size it names goes first."""
    numbers = dict.fromkeys(int(digits) for digits in re.findall(r"(?<![\d.])\d{1,4}(?!\d|\.\d)", message))
    axes = sorted(range(len(shape)), key=lambda axis: (shape[axis] not in numbers, -axis))
    # An axis of one entry fits anything, by broadcasting, and tests little.
    for number in sorted((each for each in numbers if each > 1), key=lambda number: number in shape)[:5]:
        for axis in axes:
            yield (*shape[:axis], number, *shape[axis + 1 :])


def resized(shape: Shape) -> Iterator[Shape]:
    """Larger images, for networks that pool and then flatten, and other counts of channels and samples."""
    if len(shape) >= 3:
        for side in (8, 16, 28, 32, 64):
            yield (*shape[:2], *(side for _ in shape[2:]))
        for channels in (3, 1, 2):
            yield (shape[0], channels, *shape[2:])
    yield from ((1, *shape[1:]), (2, *shape), shape[1:])
