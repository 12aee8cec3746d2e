"""A coarse picture of where the errors lie in one block of the Jacobian."""

from itertools import pairwise

import numpy as np

from specrunner.gradients.coordinates import Block
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.result import ErrorMap
from specrunner.gradients.vectors import Vector, only, peak


def draw_error_map(gauge: Gauge, variable: Block, output: Block, u: Vector, step: float) -> ErrorMap | None:
    """Each row of cells costs one backward, and each column two forwards."""
    site = gauge.site
    size = site.n + site.m
    cells = 32 if size <= 20_000 else 16 if size <= 500_000 else 8 if size <= 4_000_000 else 4
    row_bands, column_bands = _bands(output, cells), _bands(variable, cells)
    v = site.draw_v() * gauge.reach
    errors = np.zeros((len(row_bands), len(column_bands)))
    for j, columns in enumerate(column_bands):
        slope = np.nan_to_num(gauge.central(only(v, columns), step))
        errors[:, j] = [u[rows] @ slope[rows] for rows in row_bands]
    for i, rows in enumerate(row_bands):
        gradient = site.pull(only(u, rows))
        errors[i] -= [gradient[columns] @ v[columns] for columns in column_bands]
    if not 0 < peak(errors) < np.inf:
        return None
    shares = np.round(np.abs(errors) / peak(errors), 2)
    return ErrorMap(
        variable.name,
        output.name,
        f"{output.name}: {output.size:,} entries, flattened",
        f"{variable.name}: {variable.size:,} entries, flattened",
        tuple(map(tuple, shares.tolist())),
    )


def _bands(block: Block, count: int) -> list[slice]:
    edges = np.linspace(block.start, block.span.stop, min(count, block.size) + 1).round().astype(int)
    return [slice(low, high) for low, high in pairwise(edges.tolist())]
