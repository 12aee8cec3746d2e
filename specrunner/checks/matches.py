"""`matches`: outputs and gradients equal those of a reference that runs on the same inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from specrunner.core.results import Verdict, skipped
from specrunner.core.setups import Setup
from specrunner.core.tolerances import least_precise
from specrunner.core.values import Formula
from specrunner.runtime.backward import Observation, compare_gradients, has_written_nan, observe
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.compiling import compiled_forward, fresh_compiler
from specrunner.runtime.errors import BuildError, OpRaised
from specrunner.runtime.inputs import is_present
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.references import (
    as_reference,
    build_reference,
    in_layout,
    rearranged,
    share_arguments,
    share_weights,
    with_op,
)
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import SPARSE_LAYOUTS, dtype_named, is_inexact, name_of
from specrunner.runtime.trial import Trial

_VARIATIONS = ("compile", "device", "dtype", "layout", "options")


def check(trial: Trial) -> Verdict:
    """Builds the op and its reference with the same inputs and weights, and compares their results."""
    settings = trial.settings
    if (device := _reference_device(trial)) is None:
        return skipped(f"Needs the device {settings['device']} for the reference.")
    setup = _reference_setup(trial.setup, settings)
    if (
        setup == trial.setup
        and device == trial.device
        and not settings.keys() & {"layout", "compile", "numpy"}
    ):
        raise BuildError(
            "Nothing differs in the reference, so the op would be compared with itself.",
            f"This case already has that {_written(settings, ('op', *_VARIATIONS))}. Give the reference "
            "another, or move the check to a test that leaves this case out.",
        )
    subject = trial.subject()
    subject.move_off_constants()
    with _blame(settings):
        reference = build_reference(trial, setup, device)
    if settings.keys() & {"op", *_VARIATIONS} == {"dtype"} and _dtypes(subject) == _dtypes(reference):
        raise BuildError(
            f"`dtype: {setup.dtype}` has no effect: every input is whole or names its own dtype."
        )
    share_weights(subject, reference)
    shared = share_arguments(subject, reference, settings.get("options", ())) | set(subject.parameters())
    if "layout" in settings:
        reference.arguments = rearranged(reference.arguments, settings["layout"])

    backward = settings.get("gradients", True) and not settings.get("numpy")
    coarsest = dtype_named(least_precise(trial.setup.dtype, setup.dtype))
    actual = observe(
        subject, subject.forward(), backward=backward, adapt=functools.partial(_rounded, coarsest)
    )
    with _blame(settings):
        expected = _observe_reference(reference, settings, backward, coarsest)

    comparison = Comparison(trial.bounds, "the reference", nan_equals_nan=has_written_nan(subject))
    comparison.add("output", actual.output, expected.output)
    if _shapes(actual.output) == _shapes(expected.output):
        gradients = _comparable_gradients(subject, actual, reference, expected, shared)
        comparison.notes += compare_gradients(comparison, *gradients)
    if settings.get("gradients") and not actual.gradients:
        raise BuildError("`gradients: true` has no effect, since no input or parameter has a gradient.")
    notes = () if "dtype" in settings else _other_dtypes(actual.output, expected.output)
    return comparison.verdict(*_what_the_reference_is(settings), notes=notes)


def _reference_device(trial: Trial) -> torch.device | None:
    """`None` when this machine lacks it."""
    name = trial.settings.get("device")
    if name in (None, trial.device.type):
        return trial.device
    device = torch.device(str(name))
    return device if is_present(device) else None


def _reference_setup(setup: Setup, settings: Mapping[str, Any]) -> Setup:
    if "op" in settings:
        setup = with_op(setup, settings["op"])
    if "options" in settings:
        setup = _with_options(setup, settings)
    return dataclasses.replace(setup, dtype=settings.get("dtype", setup.dtype))


def _with_options(setup: Setup, settings: Mapping[str, Any]) -> Setup:
    written = settings["options"]
    formula = setup.call or (setup.op if isinstance(setup.op, Formula) else None)
    if formula and (unused := [name for name in written if name not in formula.names]):
        raise BuildError(
            f"The reference's option `{unused[0]}` has no effect: `{formula.text}` does not use it."
        )
    inputs, given = (
        {name: written.get(name, value) for name, value in group.items()}
        for group in (setup.inputs, setup.given)
    )
    options = {name: value for name, value in written.items() if name not in inputs and name not in given}
    if "op" in settings and not formula:
        # Another function has other names for its options. Formulas may still need the test's.
        given |= {name: value for name, value in setup.options.items() if name not in options}
    else:
        options = {**setup.options, **options}
    return dataclasses.replace(setup, inputs=inputs, options=options, given=given)


@contextmanager
def _blame(settings: Mapping[str, Any]) -> Iterator[None]:
    """The tested op is at fault if it raises in another layout or dtype, or cannot be compiled."""
    if "op" in settings or settings.get("numpy"):
        with as_reference():
            yield
        return
    try:
        yield
    except OpRaised as raised:
        stage = f"{raised.stage}, run with the reference's {_written(settings, _VARIATIONS)},"
        raise OpRaised(stage, raised.error) from raised.error


def _observe_reference(
    reference: Subject, settings: Mapping[str, Any], backward: bool, coarsest: torch.dtype
) -> Observation:
    def adapt(gradient: Tensor) -> Tensor:
        # A backward kernel can ignore the strides of its incoming gradient as well.
        layout = settings.get("layout")
        dense = layout and layout not in SPARSE_LAYOUTS and gradient.layout is torch.strided
        return in_layout(_rounded(coarsest, gradient), str(layout)) if dense else _rounded(coarsest, gradient)

    if settings.get("numpy"):
        arrays = reference.arguments.copies().map(_as_array)
        return observe(reference, reference.forward(arrays), backward=False)
    if "compile" not in settings:
        return observe(reference, reference.forward(), backward=backward, adapt=adapt)
    with fresh_compiler():
        output = compiled_forward(reference, settings["compile"])
        return observe(reference, output, backward=backward, adapt=adapt)


def _as_array(_: str, tensor: Tensor) -> Any:
    dense = tensor.to_dense()
    return (dense.float() if dense.dtype is torch.bfloat16 else dense).numpy(force=True)


def _rounded(coarsest: torch.dtype, gradient: Tensor) -> Tensor:
    """Numbers that both sides hold exactly."""
    if gradient.is_floating_point() and coarsest.is_floating_point:
        return gradient.to(coarsest).to(gradient.dtype)
    return gradient


def _shapes(output: Any) -> dict[str, object]:
    return {name: None if t.is_nested else t.shape for name, t in tensors_in(output, "output").items()}


def _comparable_gradients(
    subject: Subject, actual: Observation, reference: Subject, expected: Observation, shared: set[str]
) -> tuple[dict[str, Tensor | None], dict[str, Tensor | None]]:
    """Whole numbers have no gradient, and a sparse variable has one only for the entries that it stores."""
    ours, theirs = subject.tensors(), reference.tensors()

    def stored(name: str, gradient: Tensor | None) -> Tensor | None:
        if gradient is None or ours[name].layout is theirs[name].layout:
            return gradient
        return gradient.to_dense().masked_fill(ours[name].to_dense().to(gradient.device) == 0, 0)

    names = [
        name
        for name in {**actual.gradients, **expected.gradients}
        if name in shared and is_inexact(ours[name].dtype) and is_inexact(theirs[name].dtype)
    ]
    return (
        {name: stored(name, actual.gradients.get(name)) for name in names},
        {name: stored(name, expected.gradients.get(name)) for name in names},
    )


def _other_dtypes(actual: Any, expected: Any) -> Iterator[str]:
    theirs = tensors_in(expected, "output")
    for name, tensor in tensors_in(actual, "output").items():
        if name in theirs and (other := theirs[name].dtype) is not tensor.dtype:
            yield f"`{name}` is {name_of(tensor.dtype)}, and that of the reference is {name_of(other)}."


def _dtypes(subject: Subject) -> list[torch.dtype]:
    return [tensor.dtype for tensor in (subject.tensors() | subject.buffers()).values()]


def _what_the_reference_is(settings: Mapping[str, Any]) -> Iterator[str]:
    """Without `op`, the fault may well be on the reference's side."""
    if "op" not in settings:
        others = _written(settings, tuple(key for key in _VARIATIONS if key != "compile"))
        ways = ["compiled"] * ("compile" in settings) + [f"with another {others}"] * bool(others)
        yield f"The reference is the same op, {' and '.join(ways)}."
    if settings.get("layout") == "noncontiguous":
        yield "The gaps between its entries hold NaN, which code that ignores strides will read."


def _written(settings: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    return " and ".join(f"`{key}`" for key in keys if key in settings)
