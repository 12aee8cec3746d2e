"""Ops that exhaust, break or occupy their device."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn


def allocate(x, megabytes):
    return x + torch.ones(megabytes * 10**6, dtype=torch.uint8, device=x.device)[0]


def read_past_the_end(x):
    return x[torch.tensor([len(x) + 5], device=x.device)]


def break_the_device_unnoticed(x):
    read_past_the_end(x)
    return torch.zeros(1)


def queue_a_tenth_of_a_second(x):
    if x.is_cuda:
        torch.cuda._sleep(2 * 10**8)
    else:
        time.sleep(0.1)
    return x * 2


def take_a_while(x):
    time.sleep(0.5)
    return x * 2


def step_with_adam(x):
    weight = x.detach().clone().requires_grad_()
    weight.sum().backward()
    torch.optim.Adam([weight]).step()
    assert not torch.cuda.is_initialized()
    return x * 2


def drift(x):
    return x.sin() + float(os.environ.get("DRIFT", "0"))


class Model(nn.Sequential):
    """It says which backend its ranks use. With `skewed`, rank 1 has a wrong gradient."""

    def __init__(self, skewed=False):
        super().__init__(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))
        self.skewed = skewed

    def forward(self, x):
        y = super().forward(x)
        if dist.is_initialized():
            print(dist.get_backend())
            if self.skewed and dist.get_rank() == 1:
                y = 2 * y - y.detach()
        return y
