"""Calls a function of torch-geometric on one graph, or on a batch of two."""

import torch


def alone(op, x):
    """Calls `op` with an index that puts every row of `x` in one graph."""
    return op(x, torch.zeros(len(x), dtype=torch.int64))


def together(op, x, other, **options):
    """Calls `op` with `x` as the first graph of a batch, and `other` as the second."""
    return op(torch.cat([x, other]), torch.tensor([0] * len(x) + [1] * len(other)), **options)
