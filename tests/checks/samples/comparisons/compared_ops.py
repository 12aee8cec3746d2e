"""Ops with planted faults, and right ones that are easily taken for faulty."""

import ctypes
import dataclasses
import threading
import time

import numpy as np
import torch
from torch import nn
from torch.autograd import Function

_SCRATCH = torch.zeros(4, dtype=torch.float64)


class Skew(Function):
    """The identity, with its gradient multiplied by `factor`."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


skew = Skew.apply


class Scale(nn.Module):
    def __init__(self, forgetful=False):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.forgetful = forgetful

    def forward(self, x):
        return x.detach() * self.weight + (x - x.detach()) if self.forgetful else x * self.weight


class Affine(nn.Module):
    """`nn.Linear`, with its weights made in another order and drawn otherwise."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.bias = nn.Parameter(torch.rand(outputs))
        self.weight = nn.Parameter(torch.rand(outputs, inputs))

    def forward(self, x):
        return x @ self.weight.T + self.bias


class Shift(nn.Module):
    def __init__(self, by, saved):
        super().__init__()
        self.register_buffer("by", torch.tensor(float(by)), persistent=saved)

    def forward(self, x):
        return x + self.by


class Spare(nn.Module):
    def __init__(self, frozen=False):
        super().__init__()
        self.used, self.spare = nn.Linear(4, 2), nn.Linear(4, 2).requires_grad_(not frozen)

    def forward(self, x):
        return self.used(x)


class Counter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Tampered(nn.Module):
    def forward(self, x):
        return x * 2

    def features(self, x):
        return x * (3 if torch.compiler.is_compiling() else 2)


@dataclasses.dataclass
class Parts:
    scores: list
    extra: dict


def parts(x, factor=1):
    return Parts([x.sin(), None], {"deep": (x * factor, "label", 3)})


class Batch(dict):
    def doubled(self):
        return self["x"] * 2


class Hidden:
    """Keeps its tensor in a closure, where no attribute leads to it."""

    def __init__(self, x):
        self.read = lambda: x


def holder(x):
    return x.sin(), Hidden(x)


def into_scratch(x, factor):
    return _SCRATCH.copy_(x.detach() * factor)


def as_if_contiguous(x):
    return x.as_strided(x.shape, x.contiguous().stride())


class TrustsGradientStrides(Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return as_if_contiguous(gradient).clone()


class SpoilsGradient(Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient.mul_(2)


class SpoilsInputLater(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach()
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return ctx.x.mul_(2) * gradient


class NoisyBackward(Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient + 1e-14 * torch.randn_like(gradient)


def sometimes_dropped(x):
    return x * float(np.random.random() > 0.35)


def own_generator(x):
    return x + np.random.default_rng().random()


def through_numpy(x):
    x.detach().numpy()[0] += 1e-12
    return x * 2


def takes_from(batch):
    return batch.pop("x") * 2


def sleeps(x, seconds):
    time.sleep(seconds)
    return x * 2


class SlowAtFirst(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        if self.calls == 1:
            torch.ones(10**7)
        return x * 2


class SlowBackward(Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        torch.ones(5 * 10**6)
        time.sleep(0.01)
        return gradient


def in_numpy(x):
    return x + np.ones(10**6).sum()


def in_a_thread(x):
    thread = threading.Thread(target=torch.ones, args=(25 * 10**6,))
    thread.start()
    thread.join()
    return x * 2


def in_c(x):
    libc, size = ctypes.CDLL(None), 10**8
    libc.malloc.restype = ctypes.c_void_p
    memory = ctypes.c_void_p(libc.malloc(size))
    ctypes.memset(memory, 1, size)
    libc.free(memory)
    return x * 2


def one_after_another(x):
    for _ in range(20):
        x = x + torch.ones(10**6).sum()
    return x
