"""Modules that train well in one process, and wrongly on several ranks."""

import torch
from torch import Tensor, nn


class RandomFeatures(nn.Linear):
    """DDP broadcasts parameters and buffers, and `frequencies` is neither."""

    def __init__(self) -> None:
        super().__init__(8, 2)
        self.frequencies = torch.randn(8)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward((input * self.frequencies.to(input)).sin())


class TwoHeads(nn.Module):
    """Nothing calls `auxiliary`."""

    def __init__(self) -> None:
        super().__init__()
        self.main = nn.Linear(8, 2)
        self.auxiliary = nn.Linear(8, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x)
