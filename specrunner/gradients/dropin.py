"""`gradcheck` and `gradgradcheck` with the arguments of their namesakes in `torch.autograd`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError
from torch.utils import _pytree as pytree

from specrunner.gradients.check import check_gradients, check_second_gradients
from specrunner.gradients.interface import Operand, Settings
from specrunner.gradients.result import GradientResult
from specrunner.gradients.undefined import check_undefined_gradients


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
    if not check_backward_ad:
        raise ValueError("check_backward_ad=False is not supported: forward mode is held to the backward.")
    call = _Call(func, inputs, masked)
    settings = Settings(rtol, atol, eps, check_forward_ad, nondet_tol, linear, seed=seed)
    result = check_gradients(call, call.operands, settings)
    if result.verdict == "passed" and check_undefined_grad:
        result = check_undefined_gradients(call, call.operands) or result
    if result.verdict == "passed" and (check_grad_dtypes or check_batched_grad or check_batched_forward_grad):
        return torch.autograd.gradcheck(
            func,
            inputs,
            check_grad_dtypes=check_grad_dtypes,
            check_batched_grad=check_batched_grad,
            check_batched_forward_grad=check_batched_forward_grad,
            check_forward_ad=check_forward_ad,
            check_undefined_grad=False,
            **_without_comparison(raise_exception, call),
        )
    return _conclude(result, raise_exception)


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
    if not check_rev_over_rev:
        raise ValueError("check_rev_over_rev=False is not supported: forward mode is held to the backward.")
    call = _Call(func, inputs, masked)
    incoming = (grad_outputs,) if isinstance(grad_outputs, Tensor) else grad_outputs
    if incoming is not None and not all(isinstance(gradient, Tensor) for gradient in incoming):
        raise ValueError("grad_outputs must hold a tensor for each differentiable output.")
    settings = Settings(rtol, atol, eps, check_fwd_over_rev, nondet_tol, linear, seed=seed)
    result = check_second_gradients(call, call.operands, settings, incoming)
    if result.verdict == "passed" and check_undefined_grad:
        result = check_undefined_gradients(call, call.operands, second=True) or result
    if result.verdict == "passed" and (check_grad_dtypes or check_batched_grad):
        return torch.autograd.gradgradcheck(
            func,
            inputs,
            grad_outputs,
            check_grad_dtypes=check_grad_dtypes,
            check_batched_grad=check_batched_grad,
            check_undefined_grad=False,
            **_without_comparison(raise_exception, call),
        )
    return _conclude(result, raise_exception)


class _Call:
    """A Python call, as a function of all the tensors in its arguments and in the module that it runs."""

    def __init__(self, func: Callable[..., Any], inputs: Any, masked: bool | None) -> None:
        self._func = func
        arguments = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        found, self._structure = pytree.tree_flatten_with_path(arguments)
        self._leaves = [leaf for _, leaf in found]
        # A tensor that is passed twice is one variable, as it is for torch.
        named = {
            id(v): (f"inputs{pytree.keystr(path)}", v) for path, v in found[::-1] if isinstance(v, Tensor)
        }
        self._ids = list(named)[::-1]
        self._state: dict[str, Tensor] = {}
        if isinstance(func, torch.nn.Module):
            state = (*func.named_parameters(), *func.named_buffers())
            self._state = {name: tensor for name, tensor in state if id(tensor) not in named}
            self._passed_state = {name: id(tensor) for name, tensor in state if id(tensor) in named}
        tensors = [named[key] for key in self._ids] + list(self._state.items())
        self.operands = [Operand(name, t, t.requires_grad, held=name in self._state) for name, t in tensors]
        if not any(operand.differentiate for operand in self.operands):
            raise ValueError(
                "gradcheck expects at least one input tensor to require gradient, but none does."
            )
        self.has_sparse = any(o.differentiate and o.tensor.layout != torch.strided for o in self.operands)
        if self.has_sparse and masked is False:
            raise ValueError("masked=False is not supported: only a sparse input's stored entries are moved.")

    def __call__(self, tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        swapped = dict(zip(self._ids, tensors, strict=False))
        arguments = pytree.tree_unflatten([swapped.get(id(v), v) for v in self._leaves], self._structure)
        if isinstance(self._func, torch.nn.Module):
            state = dict(zip(self._state, tensors[len(self._ids) :], strict=True))
            state |= {name: swapped[key] for name, key in self._passed_state.items()}
            output = torch.func.functional_call(self._func, state, arguments)
        else:
            output = self._func(*arguments)
        if isinstance(output, Tensor):
            return {"output": output}
        found, _ = pytree.tree_flatten_with_path(output)
        return {f"output{pytree.keystr(path)}": value for path, value in found if isinstance(value, Tensor)}


def _without_comparison(raise_exception: bool, call: _Call) -> dict[str, Any]:
    """Return the arguments under which torch runs its further checks, and accepts any finite gradient."""
    loose = {"atol": 1e300, "nondet_tol": 1e300, "fast_mode": True}
    return loose | {"raise_exception": raise_exception, "masked": call.has_sparse}


def _conclude(result: GradientResult, raise_exception: bool) -> bool:
    if result.verdict == "passed":
        for note in result.notes:
            warnings.warn(note, stacklevel=3)
    elif raise_exception:
        raise GradientError(result)
    return result.verdict == "passed"
