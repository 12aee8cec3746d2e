"""Ops with hand-written derivatives, for gradients.yaml."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class Softplus(torch.autograd.Function):
    """log(1 + exp(x)). Its backward is made of torch ops on a saved input, so it has a derivative too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return x.clamp(min=0) + (-x.abs()).exp().log1p()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0].sigmoid()

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        return tangent * ctx.saved_tensors[0].sigmoid()


class ClipGradient(torch.autograd.Function):
    """The identity, which keeps its gradient between -1 and 1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.clamp(-1, 1)
