"""A gated unit that runs in numpy, registered so that autograd and `torch.compile` can use it."""

import numpy as np
import torch
from torch import Tensor


@torch.library.custom_op("specrunner_examples::swiglu", mutates_args=(), device_types="cpu")
def swiglu(x: Tensor, beta: float = 1.0) -> Tensor:
    """The first half of the last axis, times the swish of the second half."""
    if x.shape[-1] % 2:
        raise ValueError(f"the last axis must be even, not {x.shape[-1]}")
    value, gate = np.split(x.numpy(force=True), 2, axis=-1)
    # numpy would keep the input's strides, and the fake kernel promises a contiguous result.
    return torch.from_numpy(value * gate * (1 + np.tanh(beta * gate / 2)) / 2).contiguous()


@swiglu.register_fake
def _(x, beta=1.0):
    return x.new_empty(*x.shape[:-1], x.shape[-1] // 2)


def _save(ctx, inputs, output):
    x, ctx.beta = inputs
    ctx.save_for_backward(x)


def _backward(ctx, gradient):
    value, gate = ctx.saved_tensors[0].chunk(2, -1)
    opening = (ctx.beta * gate).sigmoid()
    slope = opening * (1 + ctx.beta * gate * (1 - opening))
    return torch.cat([gradient * gate * opening, gradient * value * slope], -1), None


swiglu.register_autograd(_backward, setup_context=_save)
