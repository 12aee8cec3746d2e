"""The gradient check: compares a backward with finite differences, on plain tensors and callables.

`check` runs the stages in this order, and stops at the first that decides:

1. `contracts`: the backward is finite, repeatable and linear in the incoming gradient.
2. `projections`: uᵀJv from the backward and from differences, for a few random u and v. Most ops pass here.
3. `precision`: an op that rounds coarsely goes through stages 2, 4 and 5 in float64, and its real backward is
   then compared with the float64 one.
4. `full_jacobian` for a small case, or `large_jacobian`, with `kinks`, for a large one. Then `aligned`, if
   rounding has hidden single entries.
5. `entries`: finds one wrong entry by bisection, and confirms it.
6. After agreement, `forward_mode` if asked for, and `contracts` again for strided tensors.
7. After a wrong entry, `diagnosis` says what pattern the gradient follows.

The stages stand on `coordinates` (tensors as flat vectors), `function` (the op as a map from Rⁿ to Rᵐ),
`linearization` (its value and backward at one point) and `finite_differences`, and return `outcomes`.
`modules` hands a module its weights, `strides` and `random_state` prepare each call, `outputs` picks the
tensors to check, and `budget` times the calls. `interface` has the arguments and the result. `dropin`, with
`undefined`, replaces `torch.autograd.gradcheck` and `gradgradcheck`, and `with_torch` runs those two instead.

The floor of a pass is the size above which an error in any one entry of the Jacobian would have shown.
docs/gradient-check.md says what a pass proves.
"""

from specrunner.gradients.check import check_gradients, check_second_gradients
from specrunner.gradients.dropin import GradientError, gradcheck, gradgradcheck
from specrunner.gradients.interface import Deadlines, Function, GradientResult, Operand, Settings
from specrunner.gradients.modules import ModuleFunction, Slots
from specrunner.gradients.outputs import OutputTensors

__all__ = [
    "Deadlines",
    "Function",
    "GradientError",
    "GradientResult",
    "ModuleFunction",
    "Operand",
    "OutputTensors",
    "Settings",
    "Slots",
    "check_gradients",
    "check_second_gradients",
    "gradcheck",
    "gradgradcheck",
]
