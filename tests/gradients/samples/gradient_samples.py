"""Ops for verdicts.yaml. Where one takes a `factor`, its gradient is off by that much."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


class Box:
    def __init__(self, content):
        self.content = content


pytree.register_pytree_node(Box, lambda box: ([box.content], None), lambda parts, _: Box(*parts))


def boxed(x, factor):
    return x.sin(), Box(Scaled.apply(x, factor))


def unboxed(x, box, factor):
    return x * Scaled.apply(box.content, factor)


def box_of_ones(size):
    return Box(torch.ones(size, dtype=torch.float64, requires_grad=True))


@dataclass
class Record:
    content: torch.Tensor


def recorded(x, factor):
    return x.sin(), Record(Scaled.apply(x, factor))


def record_of_ones(size):
    return Record(box_of_ones(size).content)


def cached(x, factor):
    return x.sin(), SimpleNamespace(keys=Scaled.apply(x, factor))


class Checkpointed(torch.nn.Linear):
    def __init__(self, factor):
        super().__init__(3, 2)
        self.factor = factor

    def forward(self, x):
        return checkpoint(lambda x: Scaled.apply(self.weight, self.factor) @ x, x, use_reentrant=True)
