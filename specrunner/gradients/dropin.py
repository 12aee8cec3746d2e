"""`gradcheck` and `gradgradcheck` with the arguments of their namesakes in `torch.autograd`."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from specrunner.gradients.check import check_gradients, check_second_gradients
from specrunner.gradients.function import copies_for, dense
from specrunner.gradients.interface import GradientResult, Operand, Settings
from specrunner.gradients.modules import ModuleFunction, Slots
from specrunner.gradients.outcomes import quoted_names
from specrunner.gradients.outputs import OutputTensors
from specrunner.gradients.random_state import RandomState
from specrunner.gradients.undefined import check_undefined_gradients
from specrunner.gradients.with_torch import torch_options
from specrunner.runtime.nested import map_tensors, tensors_in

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


class PythonCall:
    """A Python call, as a function of all the tensors in its arguments and in the module that it runs."""

    def __init__(self, func: Callable[..., Any], inputs: Any) -> None:
        self._func = func
        arguments = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        self._arguments = arguments
        found = _quoted_as_in_python(tensors_in(arguments, "inputs")).items()
        state: dict[str, Tensor] = {}
        if isinstance(func, torch.nn.Module):
            state = dict((*func.named_parameters(), *func.named_buffers()))
        # A tensor that is passed twice is one variable, as it is for torch.
        operands: dict[int, Operand] = {}
        for name, value in (*found, *state.items()):
            if id(value) not in operands:
                operands[id(value)] = Operand(name, value, value.requires_grad, held=name in state)
        self._ids = list(operands)
        self.operands = list(operands.values())
        self._outputs = OutputTensors()
        self.in_graph: list[str] | None = None
        """The inputs that the first call's outputs depend on directly, though it was handed copies."""
        self.function = ModuleFunction(
            self._call, Slots([func] if isinstance(func, torch.nn.Module) else [], self.operands)
        )
        """Makes the call with other tensors in place of the operands."""
        if not any(operand.differentiate for operand in self.operands):
            raise ValueError(
                "gradcheck expects at least one input tensor to require gradient, but none does."
            )

    def _call(self, tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        swapped = dict(zip(self._ids, tensors, strict=True))
        arguments = [
            map_tensors(lambda _, tensor: swapped[id(tensor)], argument, "") for argument in self._arguments
        ]
        outputs = _quoted_as_in_python(self._outputs(self._func(*arguments)))
        if self.in_graph is None:
            self.in_graph = _originals_behind(outputs.values(), self.operands)
        return outputs

    def reads_originals(self, names: Collection[str]) -> bool:
        """Says whether the function reads these inputs through a closure, and not from its arguments.

        Torch moves the inputs in place, so `lambda *parameters: model(x)` works there.
        """
        originals = [o.tensor for o in self.operands if o.name in names and o.tensor.layout == torch.strided]
        if not originals:
            return False
        copies = [operand.tensor.detach().clone() for operand in self.operands]
        data = [tensor.data for tensor in originals]
        random_state = RandomState()

        def outputs() -> list[Tensor]:
            random_state.restore()
            leaves = [c.requires_grad_(o.differentiate) for c, o in zip(copies, self.operands, strict=True)]
            fresh = copies_for(self.function, leaves, [None] * len(leaves))
            return [dense(y.detach()).nan_to_num() for y in self.function(fresh).values()]

        before = outputs()
        try:
            for tensor in originals:
                tensor.data = tensor.data * 1.001 + 1e-6
            return not all(map(torch.equal, before, outputs()))
        finally:
            for tensor, kept in zip(originals, data, strict=True):
                tensor.data = kept


def _originals_behind(outputs: Iterable[Tensor], operands: Sequence[Operand]) -> list[str]:
    """Returns the inputs that are themselves part of the outputs' graph."""
    waiting, seen = [y.grad_fn for y in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    leaves = {id(node.variable) for node in seen if hasattr(node, "variable")}
    return [o.name for o in operands if not o.held and (id(o.tensor) in leaves or o.tensor.grad_fn in seen)]


def _quoted_as_in_python(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.replace('"', "'"): tensor for name, tensor in tensors.items()}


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
    """Checks the gradients of `func` at `inputs`, and of its parameters if it is a module.

    Returns True, or raises a `GradcheckError` that says what is wrong (False with `raise_exception=False`).
    Either value of `fast_mode` gets the same check, as sensitive as the one and as cheap as the other.
    """
    call = PythonCall(func, inputs)
    settings = Settings(rtol, atol, eps, check_forward_ad, nondet_tol, linear, seed=seed, error_maps=False)
    result = check_gradients(call.function, call.operands, settings) if check_backward_ad else None
    further = {
        "check_grad_dtypes": check_grad_dtypes,
        "check_batched_grad": check_batched_grad,
        "check_batched_forward_grad": check_batched_forward_grad,
    }
    by_torch = partial(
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
        return by_torch(
            fast_mode=fast_mode, check_undefined_grad=check_undefined_grad, **torch_options(settings)
        )
    if result.verdict == "passed" and check_undefined_grad:
        result = check_undefined_gradients(call.function, call.operands) or result
    return _conclude(result, raise_exception) and (not any(further.values()) or by_torch(**_NO_COMPARISON))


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
    """Checks the second derivatives of `func` at `inputs`, as `gradcheck` does the first.

    Strided incoming gradients are tried whatever `gen_non_contig_grad_outputs` says.
    """
    call = PythonCall(func, inputs)
    incoming = (grad_outputs,) if isinstance(grad_outputs, Tensor) else grad_outputs
    if incoming is not None and not all(isinstance(gradient, Tensor) for gradient in incoming):
        raise ValueError("grad_outputs must hold a tensor for each differentiable output.")
    settings = Settings(rtol, atol, eps, check_fwd_over_rev, nondet_tol, linear, seed=seed, error_maps=False)
    result = (
        check_second_gradients(call.function, call.operands, settings, incoming)
        if check_rev_over_rev
        else None
    )
    further = {"check_grad_dtypes": check_grad_dtypes, "check_batched_grad": check_batched_grad}
    by_torch = partial(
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
        return by_torch(
            fast_mode=fast_mode, check_undefined_grad=check_undefined_grad, **torch_options(settings)
        )
    if result.verdict == "passed" and check_undefined_grad:
        result = check_undefined_gradients(call.function, call.operands, second=True) or result
    return _conclude(result, raise_exception) and (not any(further.values()) or by_torch(**_NO_COMPARISON))


def _is_left_to_torch(call: PythonCall, result: GradientResult) -> bool:
    suspects = list(dict.fromkeys((*result.unreached, *(call.in_graph or ()))))
    if result.verdict != "passed" or not call.reads_originals(suspects):
        return False
    warnings.warn(
        f"The function reads {quoted_names(suspects)} through a closure, so torch's own check is "
        "used. Pass a module itself as the function, and its parameters get the faster one.",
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
