"""A coarse picture of where a tensor is wrong, for the HTML report."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ROWS, _COLUMNS = 16, 32
_FAINTEST = 0.25
"""So that a cell that is only just wrong does not look like one that is right."""


def error_map(name: str, actual: Tensor, expected: Tensor, excess: Tensor, other: str) -> dict[str, Any]:
    """An entry of a verdict's `error_maps`. `excess` is by how much each entry is outside the tolerance.

    Rows are the leading axes and columns the last. Each cell stands for a block, and holds its worst entry.
    """
    shape = tuple(excess.shape)
    plane = excess.reshape(-1, shape[-1])
    rows, columns = plane.shape
    height, width = math.ceil(rows / _ROWS), math.ceil(columns / _COLUMNS)
    worst, places = torch.nn.functional.max_pool2d(
        plane[None].double().clamp_min(-1e300), (height, width), ceil_mode=True, return_indices=True
    )
    largest = float(worst.nan_to_num(0, 0).max()) or 1.0
    shades = torch.where(worst > 0, _FAINTEST + (1 - _FAINTEST) * (worst / largest).clamp_max(1), 0)[0]
    flat = places.reshape(-1)
    indices = np.stack(np.unravel_index(flat.numpy(), shape), -1).tolist()
    values = (map(_text, each.reshape(-1)[flat].tolist()) for each in (actual, expected))
    cells = [
        {"error": round(shade, 3), "index": index, "actual": ours, "expected": theirs}
        for shade, index, ours, theirs in zip(shades.reshape(-1).tolist(), indices, *values, strict=True)
    ]
    across = shades.shape[1]
    leading = shape[:-1] or (1,)
    return {
        "name": name,
        "shape": list(shape),
        "row_label": {1: "", 2: "axis 0"}.get(len(shape), f"axes 0 to {len(shape) - 2}"),
        "column_label": f"axis {len(shape) - 1}",
        "row_starts": [", ".join(map(str, np.unravel_index(row, leading))) for row in range(0, rows, height)],
        "column_starts": [str(column) for column in range(0, columns, width)],
        "actual_label": "the op",
        "expected_label": other,
        "cells": [cells[start : start + across] for start in range(0, len(cells), across)],
        "worst": list(divmod(int(worst.argmax()), across)),
    }


def _text(number: complex) -> str:
    return str(number) if isinstance(number, int) else f"{number:.8g}"
