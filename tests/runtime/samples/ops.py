import torch
from torch import nn


def double(x):
    return 2 * x


def multiplier(factor):
    return lambda x: factor * x


def make_layer(x):
    return nn.Linear(len(x), 1)


def calls_badly(x):
    return double(x, x)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


class Counter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x


COUNTER = Counter()
