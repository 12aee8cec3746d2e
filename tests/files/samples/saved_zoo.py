"""The models that test_running.py saves."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.head = nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.drop(self.norm(x)))


class Named(Net):
    def forward(self, x):
        return {"logits": super().forward(x), "size": x.norm()}


class Traceable(Named):
    def forward(self, x):
        return tuple(super().forward(x).values())


class Cancelling(nn.Module):
    """Loses digits in float32, so that only the rounding rule passes it."""

    def forward(self, x):
        return torch.cumsum(x * 1000, 1) - x.sum(1, keepdim=True) * 1000 + x
