"""The order in which the check asks its questions."""

from collections.abc import Sequence

from specrunner.gradients.interface import Function, Operand, Settings
from specrunner.gradients.result import GradientResult
from specrunner.gradients.torch_method import check_with_torch


def check_gradients(function: Function, operands: Sequence[Operand], settings: Settings) -> GradientResult:
    return check_with_torch(function, operands, settings, second=False)


def check_second_gradients(
    function: Function, operands: Sequence[Operand], settings: Settings
) -> GradientResult:
    return check_with_torch(function, operands, settings, second=True)
