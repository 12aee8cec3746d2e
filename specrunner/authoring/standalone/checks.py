"""Short forms of the checks. One is exported only after it has given the verdict of the real check."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from specrunner.authoring.standalone.subjects import Subject, copy_of, random_like, tensors_in, with_strides


def require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def require_finite(value: Any, name: str) -> None:
    for part, tensor in tensors_in(torch.tensor(value) if isinstance(value, float) else value, name).items():
        require(tensor.to_dense().isfinite().all(), f"{part} is not finite")


def require_within(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> None:
    for part, tensor in (tensors_in(value, name) or {name: torch.tensor(value)}).items():
        require(((low <= tensor) & (tensor <= high)).all(), f"{part} is not within {low} to {high}")


def require_close(actual: Any, expected: Any, name: str, *, rtol: float, atol: float) -> None:
    """One expected number stands for every entry."""
    if isinstance(actual, Mapping):
        require(actual.keys() == expected.keys(), f"{name} has other keys: {list(actual)}")
        for key in actual:
            require_close(actual[key], expected[key], f"{name}[{key!r}]", rtol=rtol, atol=atol)
    elif isinstance(actual, tuple | list) and isinstance(expected, tuple | list):
        require(len(actual) == len(expected), f"{name} has {len(actual)} parts, not {len(expected)}")
        for index, part in enumerate(actual):
            require_close(part, expected[index], f"{name}[{index}]", rtol=rtol, atol=atol)
    elif actual is None or expected is None or isinstance(expected, str):
        require(actual == expected, f"{name} is {actual!r}, not {expected!r}")
    else:
        ours, theirs = (x if isinstance(x, Tensor) else torch.tensor(np.array(x)) for x in (actual, expected))
        theirs = theirs if theirs.dim() else theirs.expand(ours.shape)
        pair = (x.detach().cpu().to_dense() for x in (ours, theirs))
        torch.testing.assert_close(
            *pair, rtol=rtol, atol=atol, check_dtype=False, msg=lambda m: f"{name}: {m}"
        )


def check_runs(subject: Subject, *, backward: bool = True, every_parameter: bool = False) -> None:
    require_finite(output := subject.forward(), "output")
    if not backward:
        return
    floating = [y for y in tensors_in(output, "output").values() if y.is_floating_point() or y.is_complex()]
    if floating and subject.variables():
        require(any(y.requires_grad for y in floating), "the output is cut off from the graph")
    require_finite(subject.backward(output, random_like), "grad")
    for name, parameter in subject.model.named_parameters() if every_parameter else ():
        require(parameter.grad is not None or not parameter.requires_grad, f"no gradient reaches {name}")


def check_raises(build: Callable[[], Subject], *, kind: str = "Exception", message: str = "") -> None:
    expected = f"expected {kind}" + (f" with {message!r} in its message" if message else "")
    try:
        subject = build()
        subject.backward(subject.forward(lambda tensor: tensor), random_like)
    except Exception as error:
        is_kind = kind.lstrip("_") in [each.__name__.lstrip("_") for each in type(error).__mro__]
        require(is_kind and message in str(error), f"{expected}, but got {error!r}")
    else:
        raise AssertionError(f"{expected}, but nothing was raised")


class Gradients(dict[str, Any]):
    """Lets a formula write `grad.x` for `grad["x"]`."""

    def __getattr__(self, name: str) -> Any:
        return self[name]


def check_matches(
    subject: Subject,
    reference: Subject,
    *,
    rtol: float,
    atol: float,
    gradients: bool = True,
    prepare: Callable[[Tensor], Any] = copy_of,
) -> None:
    ours, theirs = subject.forward(), reference.forward(prepare)
    require_close(ours, theirs, "output", rtol=rtol, atol=atol)
    if gradients:
        actual, expected = subject.backward(ours, random_like), reference.backward(theirs, random_like)
        for name in (name for name in actual if name in expected):
            zeros = torch.zeros_like(subject.variables()[name])
            own, other = (zeros if each is None else each for each in (actual[name], expected[name]))
            require_close(own, other, f"the gradient for {name}", rtol=rtol, atol=atol)


def check_with_torch(
    check: Callable[..., Any], subject: Subject, names: Sequence[str], **settings: Any
) -> None:
    """torch moves the entries of the named variables in place, where `forward` sees them."""

    def function(*_: Tensor) -> tuple[Tensor, ...]:
        return tuple(y for y in tensors_in(subject.forward(), "output").values() if y.requires_grad)

    require(function(), "every output is cut off from the graph")
    try:
        check(function, [subject.variables()[name] for name in names], check_undefined_grad=False, **settings)
    except GradcheckError as error:
        raise AssertionError(str(error)) from None


def jacobian_entry(
    subject: Subject, output: tuple[str, tuple[int, ...]], variable: tuple[str, tuple[int, ...]], step: float
) -> tuple[float, float]:
    """d output[index] / d variable[index], from the backward and from central differences."""

    def entry() -> Tensor:
        return tensors_in(subject.forward(), "output")[output[0]][output[1]]

    gradient = subject.backward(entry(), torch.ones_like)[variable[0]]
    data, index = subject.variables()[variable[0]].data, variable[1]
    centre, sides = data[index].item(), []
    for moved in (centre + step, centre - step):
        data[index] = moved
        sides.append(entry().item())
    data[index] = centre
    return 0.0 if gradient is None else gradient.to_dense()[index].item(), (sides[0] - sides[1]) / (2 * step)


def check_linear(subject: Subject) -> None:
    """A backward must be linear in its incoming gradient."""
    gradients = subject.backward(subject.forward(), random_like)
    for scale in (-32.0, 2.0**20, 2.0**-12):
        scaled = subject.backward(subject.forward(), lambda y, scale=scale: scale * random_like(y))  # type: ignore[misc]
        for name in (name for name, gradient in gradients.items() if gradient is not None):
            what = f"the gradient for {name}, with the incoming one times {scale:g} and divided by that again"
            require_close(scaled[name] / scale, gradients[name], what, rtol=1e-3, atol=1e-9)


def check_strided(subject: Subject, *, inputs: bool) -> None:
    """The layout of the inputs, or else of the incoming gradient, must not change any gradient."""
    expected = subject.backward(subject.forward(), random_like)
    layouts: list[Callable[[Tensor], Tensor]] = [
        lambda x: with_strides(x, [2 * stride for stride in x.contiguous().stride()]),
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    ]
    for layout in layouts:
        output = subject.forward(layout) if inputs else subject.forward()
        incoming = random_like if inputs else lambda y, layout=layout: layout(random_like(y))
        what = f"with {'strided inputs' if inputs else 'a strided incoming gradient'}, grad"
        require_close(subject.backward(output, incoming), expected, what, rtol=1e-3, atol=1e-9)
