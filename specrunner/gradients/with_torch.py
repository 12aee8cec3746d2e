"""Torch's own check, for `method: torch` and `method: torch_fast`."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from specrunner.gradients.function import is_variable
from specrunner.gradients.interface import Calls, Function, GradientResult, Operand, Settings
from specrunner.gradients.strides import copy_with, strides_to_keep
from specrunner.runtime.tensors import is_inexact


def check_with_torch(
    function: Function, operands: Sequence[Operand], settings: Settings, *, second: bool
) -> GradientResult:
    """Returns the verdict of `torch.autograd.gradcheck` or `gradgradcheck`."""
    calls = Calls()
    strides = [strides_to_keep(operand.tensor) for operand in operands]

    def call(*tensors: Tensor) -> tuple[Tensor, ...]:
        calls.forward += 1
        return tuple(function(list(map(copy_with, tensors, strides))).values())

    inputs = tuple(o.tensor.detach().clone().requires_grad_(is_variable(o)) for o in operands)
    if not any(is_inexact(output.dtype) and output.numel() for output in call(*inputs)):
        return GradientResult("undecided", "The op returns no floating-point values, so it has no gradient.")
    options = torch_options(settings)
    options["check_fwd_over_rev" if second else "check_forward_ad"] = settings.forward_ad
    options["masked"] = any(tensor.layout != torch.strided for tensor in inputs)
    check = torch.autograd.gradgradcheck if second else torch.autograd.gradcheck
    name = f"torch.autograd.{check.__name__}"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Input #.* requires gradient and is not a double")
            fast = settings.method == "torch_fast"
            check(call, inputs, fast_mode=fast, **options)
    except GradcheckError as error:
        cause = _first_line(error, operands)
        advice = "`method: auto` finds the entry and the pattern."
        return GradientResult("failed", f"{name} failed: {cause}", (advice,), calls=calls)
    return GradientResult("passed", f"{name} passed.", calls=calls)


def torch_options(settings: Settings) -> dict[str, Any]:
    """Returns the numbers that the author chose, as arguments for torch."""
    names = ("rtol", "atol", "eps", "nondet_tol")
    return {name: value for name in names if (value := getattr(settings, name)) is not None}


def _first_line(error: GradcheckError, operands: Sequence[Operand]) -> str:
    """Drops the matrices from torch's message, and names the input that it only numbers."""
    names = [operand.name for operand in operands if is_variable(operand)]

    def named(match: re.Match[str]) -> str:
        number = int(match[1])
        return f"respect to `{names[number]}`" if number < len(names) else "respect to an incoming gradient"

    return re.sub(r"respect to input (\d+)", named, str(error).partition("\n")[0]).rstrip(",. ") + "."
