"""Ops in narrow dtypes, right and wrong, and ops whose results are easy to overlook."""

import functools

import numpy as np
import torch
from torch import nn


def half_only(function):
    """Behaves like a kernel: it refuses wide dtypes, works in float32 and rounds once."""

    @functools.wraps(function)
    def kernel(x, *others, **options):
        if x.element_size() != 2:
            raise TypeError("half precision only")
        return function(x.float(), *(each.float() for each in others), **options).to(x.dtype)

    return kernel


def rms_norm(x, weight, spare=0):
    return x * (x.square().sum(-1, keepdim=True) / (x.shape[-1] - spare) + 1e-6).rsqrt() * weight


@half_only
def rms_kernel(x, weight, gain=1.0, last_row=1.0):
    rows = torch.ones(len(x), 1)
    rows[-1] = last_row
    return rms_norm(x, weight) * gain * rows


def plain_rms(x, weight):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, 1e-6)


def sum_row_by_row(x):
    return functools.reduce(torch.add, x.unbind())


def softmax_in_float32(x):
    return x.float().softmax(-1).to(x.dtype)


def squared_length(x):
    return x @ x.T


def max_for_every_tie(x):
    """Each tied maximum gets the whole gradient."""
    top = x.detach().amax(-1, keepdim=True)
    return top[:, 0] + ((x - x.detach()) * (x == top)).sum(-1)


class NormalTail(torch.autograd.Function):
    """The log of the normal distribution function. Its backward subtracts two huge numbers."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, result := torch.special.log_ndtr(x))
        return result

    @staticmethod
    def backward(ctx, gradient):
        x, result = ctx.saved_tensors
        return gradient * (-result - x * x / 2).exp() / (2 * torch.pi) ** 0.5


def garbage_in_float64(x, weight):
    """Like a kernel that takes float64, and never writes its second result in it."""
    return rms_norm(x, weight), weight * (x.dtype is not torch.float64)


class Cache:
    def __init__(self, keys):
        self.layers = [{"keys": keys}]


def with_cache(x, stale=0.0):
    return x.sin(), Cache(x + stale)


_ARRAY = np.zeros(4)
_LIST = []


def into_one_array(x, factor):
    _ARRAY[:] = x.detach().numpy().reshape(-1)[:4] * factor
    return _ARRAY


def into_one_list(x, factor):
    _LIST[:] = [x * factor]
    return _LIST


def ragged(x, second):
    rows = x.detach()
    return torch.nested.nested_tensor([rows[0], rows[1, :second] * (torch.arange(second) < 2)])


def release(number):
    """A layer with weights of its own, which no seed changes."""
    layer = nn.Linear(256, 2)
    for parameter in layer.parameters():
        parameter.data = torch.linspace(0, number, parameter.numel()).reshape(parameter.shape)
    return layer


@functools.cache
def cached_layer():
    return nn.Linear(256, 2)
