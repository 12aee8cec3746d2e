"""A gradient check with the sensitivity of the whole Jacobian at the price of a few calls.

It knows tensors and callables, and nothing of specs. docs/gradient-check.md explains the method.
"""

from specrunner.gradients.check import check_gradients, check_second_gradients
from specrunner.gradients.dropin import GradientError, gradcheck, gradgradcheck
from specrunner.gradients.interface import Function, Operand, Settings
from specrunner.gradients.result import GradientResult

__all__ = [
    "Function",
    "GradientError",
    "GradientResult",
    "Operand",
    "Settings",
    "check_gradients",
    "check_second_gradients",
    "gradcheck",
    "gradgradcheck",
]
