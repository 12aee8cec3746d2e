"""The worst case: nothing but calls of a watched function that takes a few microseconds."""

import sys

import torch
import torch.nn.functional as F

x = torch.rand(8, 8)
for _ in range(5000 * int(sys.argv[1])):
    x = F.softmax(x, -1)
print(x.sum().item())
