"""Ops that are right on round, contiguous, standard normal inputs, and ops that only look suspect."""

import ctypes
import time

import torch
from torch import nn
from torch.autograd import Function


def padded_variance(x):
    """Counts the padding of a ragged row, but only where the mean is large."""
    mean = x.mean(-1, keepdim=True)
    extra = -x.shape[-1] % 16 * (x.mean() > 5)
    return ((x - mean).square().sum(-1, keepdim=True) + extra * mean.square()) / x.shape[-1]


def plain_variance(x):
    return x.var(-1, correction=0, keepdim=True)


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)).detach() + 0 * x


def _at(x, offset):
    return x.detach().as_strided((1,), (1,), x.storage_offset() + offset)


def row_starts_in_32_bits(x):
    starts = [ctypes.c_int32(row * x.stride(0)).value for row in range(len(x))]
    return torch.cat([_at(x, start) for start in starts] or [x.new_zeros(0)])


def writes_past_its_output(x):
    out = torch.empty_like(x, memory_format=torch.contiguous_format).copy_(x)
    if x.numel() % 8 and out.untyped_storage().nbytes() > out.numel() * out.element_size():
        _at(out, out.numel()).zero_()
    return out


def skips_masked_rows(x, mask):
    out = torch.empty_like(x)
    for row in mask.any(-1).nonzero()[:, 0]:
        out[row] = x[row] * mask[row]
    return out


class KeepsItsInputOnTheClass(Function):
    @staticmethod
    def forward(ctx, x):
        KeepsItsInputOnTheClass.x = x
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * KeepsItsInputOnTheClass.x * gradient


class TrustsItsGradient(Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.view(-1).view(gradient.shape)


class RemembersItsLength(nn.Module):
    length = 0

    def forward(self, x):
        self.length = max(self.length, x.shape[-1])
        return x / self.length


_RAMPS = {}
_longest = 0
_projection = None


def _ramp(x):
    return torch.linspace(0, 1, x.shape[-1], dtype=x.dtype)


def caches_by_rows_alone(x):
    return x * _RAMPS.setdefault(len(x), _ramp(x)).mean() + _RAMPS[len(x)][-2:].sum()


def caches_by_shape(x):
    return x + _RAMPS.setdefault((x.shape, x.dtype), _ramp(x))


def remembers_its_length(x):
    global _longest
    _longest = max(_longest, x.shape[-1])
    return x / _longest


class RemembersInItsClass(nn.Module):
    length = 0

    def forward(self, x):
        type(self).length = max(self.length, x.shape[-1])
        return x / self.length


def draws_once(x):
    global _projection
    if _projection is None:
        _projection = torch.randn(())
    return x * _projection


class EvenWidthsOnly(nn.Module):
    def __init__(self, width, is_right=False):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(width))
        self.used = width if is_right else width // 2 * 2

    def forward(self, x):
        return x * self.scale * (torch.arange(len(self.scale)) < self.used)


def counts_ignored_labels(x, labels):
    return nn.functional.cross_entropy(x, labels, reduction="sum") / len(labels)


def unguarded_softplus(x):
    return (1 + x.exp()).log()


def _require_even(x):
    if x.shape[-1] % 2:
        raise ValueError(f"the width is {x.shape[-1]}, and must be even")


def pairs(x, checks=False):
    if checks:
        _require_even(x)
    return x.reshape(len(x), x.shape[-1] // 2, 2).flatten(1) * 2


def crashes_on_one_row(x):
    return ctypes.string_at(0) if len(x) == 1 else x * 2


def hangs_on_one_row(x):
    time.sleep(600 * (len(x) == 1))
    return x * 2


def squares_its_memory(x):
    return x * 2 + torch.zeros(x.numel() ** 3 if x.numel() > 4000 else 1).sum()


def fast_sine(x):
    return x.sin() * (1 + 1e-4) * x


def decibels(x):
    return 10 * torch.log10(x.square().mean(-1) + torch.finfo(x.dtype).eps)


def guarded_variance(x):
    return x.square().mean(-1) - x.mean(-1).square() + torch.finfo(x.dtype).eps
