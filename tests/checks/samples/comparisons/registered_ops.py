"""Custom operators, one right and the others each with one wrong registration."""

import torch
from torch import Tensor


def _doubling(name, kernel=lambda x: x * 2, fake=torch.empty_like, backward=True):
    operator = torch.library.custom_op(
        f"samples::{name}", kernel, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    if fake:
        operator.register_fake(fake)
    if backward:
        operator.register_autograd(lambda _, gradient: gradient * 2)
    return operator


right = _doubling("right")
mutating = _doubling("mutating", kernel=lambda x: x.mul_(2).clone())
wrong_fake = _doubling("wrong_fake", fake=lambda x: x.new_empty(1))
no_fake = _doubling("no_fake", fake=None)
no_backward = _doubling("no_backward", backward=False)


@torch.library.custom_op("samples::fill", mutates_args=("target",))
def fill(target: Tensor, value: float) -> None:
    target.fill_(value)
