"""What a caller hands to the gradient check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Function = Callable[[Sequence[Tensor]], Mapping[str, Tensor]]
"""Takes one tensor for each operand, which it may change, and returns its tensor outputs by name."""


@dataclass(frozen=True)
class Operand:
    """A tensor that the function reads: an input, a parameter, a buffer or a constant."""

    name: str
    tensor: Tensor
    differentiate: bool = True
    symmetric: bool = False
    """The function is only defined for symmetric (or Hermitian) matrices, so it is only shown those."""
    held: bool = False
    """A module's own parameter or buffer. No caller chooses its strides, so no others are tried."""


@dataclass(frozen=True)
class Settings:
    """The author's choices. `None` stands for one that the author left to us."""

    rtol: float | None = None
    atol: float | None = None
    eps: float | None = None
    forward_ad: bool = False
    nondet_tol: float = 0.0
    linear: bool = True
    method: Literal["auto", "torch", "torch_fast"] = "auto"
    seed: int = 0
