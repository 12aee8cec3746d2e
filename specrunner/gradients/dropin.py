"""`gradcheck` and `gradgradcheck` with the arguments of their namesakes in `torch.autograd`."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from specrunner.gradients.check import check_gradients, check_second_gradients
from specrunner.gradients.interface import Settings
from specrunner.gradients.python_call import PythonCall
from specrunner.gradients.result import GradientResult
from specrunner.gradients.torch_method import written
from specrunner.gradients.undefined import check_undefined_gradients
from specrunner.gradients.wording import listed

# With these, torch runs its further checks and accepts any finite gradient.
_NO_COMPARISON: dict[str, Any] = {
    "atol": 1e300,
    "nondet_tol": 1e300,
    "fast_mode": True,
    "check_undefined_grad": False,
}


class GradientError(GradcheckError):
    """The gradient is wrong, or could not be checked. `result` has the figures."""

    def __init__(self, result: GradientResult) -> None:
        super().__init__("\n".join((result.headline, *result.details, *result.notes)))
        self.result = result

    def __reduce__(self) -> tuple[type["GradientError"], tuple[GradientResult]]:
        return GradientError, (self.result,)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
    linear: bool = True,
    seed: int = 0,
) -> bool:
    """Check the gradients of `func` at `inputs`, and of its parameters if it is a module.

    Returns True, or raises a `GradcheckError` that says what is wrong (False with `raise_exception=False`).
    Either value of `fast_mode` gets the same check, as sensitive as the one and as cheap as the other.
    """
    call = PythonCall(func, inputs)
    settings = Settings(rtol, atol, eps, check_forward_ad, nondet_tol, linear, seed=seed)
    result = check_gradients(call, call.operands, settings) if check_backward_ad else None
    further = {
        "check_grad_dtypes": check_grad_dtypes,
        "check_batched_grad": check_batched_grad,
        "check_batched_forward_grad": check_batched_forward_grad,
    }
    torchs = partial(
        torch.autograd.gradcheck,
        func,
        inputs,
        raise_exception=raise_exception,
        check_forward_ad=check_forward_ad,
        check_backward_ad=check_backward_ad,
        masked=masked,
        **further,
    )
    if result is None or _is_left_to_torch(call, result):
        return torchs(fast_mode=fast_mode, check_undefined_grad=check_undefined_grad, **written(settings))
    if result.verdict == "passed" and check_undefined_grad:
        result = check_undefined_gradients(call, call.operands) or result
    return _conclude(result, raise_exception) and (not any(further.values()) or torchs(**_NO_COMPARISON))


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
    linear: bool = True,
    seed: int = 0,
) -> bool:
    """Check the second derivatives of `func` at `inputs`, as `gradcheck` does the first.

    Strided incoming gradients are tried whatever `gen_non_contig_grad_outputs` says.
    """
    call = PythonCall(func, inputs)
    incoming = (grad_outputs,) if isinstance(grad_outputs, Tensor) else grad_outputs
    if incoming is not None and not all(isinstance(gradient, Tensor) for gradient in incoming):
        raise ValueError("grad_outputs must hold a tensor for each differentiable output.")
    settings = Settings(rtol, atol, eps, check_fwd_over_rev, nondet_tol, linear, seed=seed)
    result = check_second_gradients(call, call.operands, settings, incoming) if check_rev_over_rev else None
    further = {"check_grad_dtypes": check_grad_dtypes, "check_batched_grad": check_batched_grad}
    torchs = partial(
        torch.autograd.gradgradcheck,
        func,
        inputs,
        grad_outputs,
        gen_non_contig_grad_outputs=gen_non_contig_grad_outputs,
        raise_exception=raise_exception,
        check_fwd_over_rev=check_fwd_over_rev,
        check_rev_over_rev=check_rev_over_rev,
        masked=bool(masked),
        **further,
    )
    if result is None or _is_left_to_torch(call, result):
        return torchs(fast_mode=fast_mode, check_undefined_grad=check_undefined_grad, **written(settings))
    if result.verdict == "passed" and check_undefined_grad:
        result = check_undefined_gradients(call, call.operands, second=True) or result
    return _conclude(result, raise_exception) and (not any(further.values()) or torchs(**_NO_COMPARISON))


def _is_left_to_torch(call: PythonCall, result: GradientResult) -> bool:
    if result.verdict != "passed" or not call.reads_originals(result.unreached):
        return False
    warnings.warn(
        f"The function reads {listed(result.unreached)} through a closure, so torch's own check is used. "
        "Pass a module itself as the function, and its parameters get the faster one.",
        stacklevel=3,
    )
    return True


def _conclude(result: GradientResult, raise_exception: bool) -> bool:
    if result.verdict == "passed":
        for note in result.notes:
            warnings.warn(note, stacklevel=3)
    elif raise_exception:
        raise GradientError(result)
    return result.verdict == "passed"
