import dataclasses
import os
import random

import numpy as np
import torch
from torch.utils import _pytree


def show(**values):
    """Prints each value to five decimals, which every platform draws alike."""
    for name, value in values.items():
        tensor = torch.as_tensor(value).detach().to_dense()
        entries = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        rounded = [round(entry, 5) + 0.0 for entry in entries.double().flatten().tolist()]
        # In one write, since ranks may share the stream.
        os.write(1, f"drawn {name} {tensor.dtype} {list(tensor.shape)} {rounded}\n".encode())
    return torch.zeros(1)


def show_generators():
    return show(torch=torch.rand(2, dtype=torch.float64), numpy=np.random.rand(2), python=random.random())


class ShowingNorm(torch.nn.LayerNorm):
    def forward(self, x):
        show(x=x, **dict(self.named_parameters()))
        return super().forward(x)


class ShowingLinear(torch.nn.Linear):
    def forward(self, x):
        show(x=x, **dict(self.named_parameters()))
        return super().forward(x)


class WrongSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -2


class Registered:
    def __init__(self, value):
        self.value = value


_pytree.register_pytree_node(Registered, lambda box: ([box.value], None), lambda parts, _: Registered(*parts))


class Plain:
    def __init__(self, value):
        self.value = value


@dataclasses.dataclass
class Record:
    value: torch.Tensor
    label: str


def beside_registered(x):
    return x.sin(), Registered(x.cos())


def beside_plain(x):
    return x.sin(), Plain(x.cos())


def nested(x):
    return {"record": Record(x.exp(), "a"), "list": [x.argmax(), None, 2.5], "array": x.detach().numpy()}


def changed(x):
    return x if "BEFORE_THE_CHANGE" in os.environ else x * 2
