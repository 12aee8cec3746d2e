"""`matches`: outputs and gradients equal those of a reference that runs on the same inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from specrunner.core.mismatches import GRADIENT, Part
from specrunner.core.results import Verdict, skipped
from specrunner.core.setups import Setup
from specrunner.core.tolerances import least_precise
from specrunner.core.values import Formula
from specrunner.runtime.backward import (
    Observation,
    compare_gradients,
    differentiable_outputs,
    has_written_nan,
    observe,
    rounded_to,
)
from specrunner.runtime.classes import compare_classes, scores_in
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.compiling import compiled_forward, fresh_compiler
from specrunner.runtime.errors import BuildError, OpRaised
from specrunner.runtime.global_caches import without_global_caches
from specrunner.runtime.indices import compare_indices_exactly
from specrunner.runtime.inputs import is_present
from specrunner.runtime.layers import find_first_layer
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.output_pairs import OutputPairs, output_pairs
from specrunner.runtime.references import (
    as_reference,
    build_reference,
    in_layout,
    pair_weights,
    rearranged,
    share_arguments,
    use_names_of,
    with_op,
)
from specrunner.runtime.reruns import Computation
from specrunner.runtime.rounding import allow_for_rounding
from specrunner.runtime.stress import Stress
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import SPARSE_LAYOUTS, dtype_named, is_inexact, name_of
from specrunner.runtime.trial import Trial

_VARIATIONS = ("autocast", "compile", "device", "dtype", "layout", "options", "weights")


def check(trial: Trial) -> Verdict:
    """Builds the op and its reference with the same inputs and weights, and compares their results."""
    settings = trial.settings
    if (device := _reference_device(trial)) is None:
        return skipped(f"Needs the device {settings['device']} for the reference.")
    setup = _reference_setup(trial.setup, settings)
    same_weights = ("copy", trial.setup.weights or "own")
    has_other_weights = settings.get("weights", "copy") not in same_weights
    differs_otherwise = has_other_weights or settings.keys() & {"layout", "compile", "numpy", "stress"}
    if setup == trial.setup and device == trial.device and not differs_otherwise:
        raise BuildError(
            "Nothing differs in the reference, so the op would be compared with itself.",
            f"This case already has that {_written(settings, ('op', *_VARIATIONS))}. The test says how the "
            "op runs, and `matches` how the reference does: write `dtype: float16` on the test and "
            "`matches: {dtype: float64}`, for example. In a matrix, move the check to a test without "
            "this case.",
        )
    sides = _Sides(trial, setup, device)
    actual, expected = sides.observe()
    if one_sided := actual.held ^ expected.held:
        # A gradient that goes into one side's cache only would make all the others differ.
        sides = _Sides(trial, setup, device, without=actual.held | one_sided)
        actual, expected = sides.observe()
    return sides.verdict(actual, expected)


def run_reference(trial: Trial) -> Observation:
    """The reference's results alone. It raises `OpRaised` or `BuildError` if it does not take the inputs."""
    sides = _Sides(
        trial, _reference_setup(trial.setup, trial.settings), _reference_device(trial) or trial.device
    )
    # If the reference is the op itself, a backward that raises is a fault of the op.
    sides.backward &= "op" in trial.settings
    return sides.observe_reference(sides.reference)


class _Sides:
    """The op and its reference, built with the same inputs and weights."""

    def __init__(
        self, trial: Trial, setup: Setup, device: torch.device, without: Collection[str] = ()
    ) -> None:
        self.trial, self.settings, self.without = trial, trial.settings, without
        self.by_class = self.settings.get("compare") == "class"
        self.backward = self.settings.get("gradients", not self.by_class) and not self.settings.get("numpy")
        self.pairs: OutputPairs | None = None
        self.notes: list[str] = []
        self.dtype = least_precise(trial.setup.dtype, setup.dtype)
        self.stress = Stress(**self.settings.get("stress", {}))
        self.subject = subject = trial.subject()
        with _blame(self.settings):
            self.reference = reference = build_reference(trial, setup, device)
        differences = self.settings.keys() & {"op", *_VARIATIONS}
        if (
            differences == {"dtype"}
            and "stress" not in self.settings
            and _dtypes(subject) == _dtypes(reference)
        ):
            raise BuildError(
                f"`dtype: {setup.dtype}` has no effect: every input is whole or names its own dtype."
            )
        use_names_of(subject, reference, self.settings.get("rename", {}))
        self.shared = pair_weights(subject, reference, self.settings.get("weights"))
        self.shared |= share_arguments(subject, reference, self.settings.get("options", ()))
        self._arrange(reference)

        if subject.saved or reference.saved:
            self._fit_to_saved_model()

        self.op = Computation(subject, lambda each: self._parts(self._observe_op(each), 0))
        self.other = Computation(
            reference, lambda each: self._parts(self.observe_reference(each), 1), self._arrange
        )

    def _fit_to_saved_model(self) -> None:
        """An export may return its results in another form than its original, and without gradients."""
        if self.settings.get("numpy") or "op" not in self.settings:
            return
        # Under stress, the call that is judged must be the op's first.
        tried = self.subject.rebuilt(wide=False) if "stress" in self.settings else self.subject
        with tried.restoring_state():
            ours = tried.forward()
        with _blame(self.settings), self.reference.restoring_state():
            theirs = self.reference.forward()
        self.pairs = output_pairs((self.subject, self.reference), (ours, theirs))
        self.notes += self.pairs.notes() if self.pairs else ()
        sides = ((self.subject, ours), (self.reference, theirs))
        lacks_gradients = any(each.saved and not differentiable_outputs(output) for each, output in sides)
        if self.backward and self.pairs and self.settings.get("gradients"):
            raise BuildError(
                "Gradients cannot be compared, since the two sides' results have different forms."
            )
        if self.backward and (self.pairs or lacks_gradients) and "gradients" not in self.settings:
            self.backward = False
            self.notes.append("Only outputs were compared, and no gradients.")

    def observe(self) -> tuple[Observation, Observation]:
        # Under stress the reference goes first, since it may share a cache with the op.
        actual = None if "stress" in self.settings else self._observe_op(self.subject)
        with _blame(self.settings):
            expected = self.observe_reference(self.reference)
        return actual or self._observe_op(self.subject), expected

    def verdict(self, actual: Observation, expected: Observation) -> Verdict:
        settings = self.settings
        comparison = Comparison(
            self.trial.bounds, "the reference", nan_equals_nan=has_written_nan(self.subject)
        )
        comparison.notes += self.notes
        actual, expected = self._paired(actual, 0), self._paired(expected, 1)
        if self.by_class:
            (name, ours), (_, theirs) = (scores_in(each.output, "output") for each in (actual, expected))
            compare_classes(comparison, Part(name), ours, theirs)
            return comparison.verdict(*_what_the_reference_is(settings))
        comparison.add("output", actual.output, expected.output)
        if _shapes(actual.output) == _shapes(expected.output):
            names = [name for name in {**actual.gradients, **expected.gradients} if self._is_comparable(name)]
            gradients = (
                {name: self._stored(name, each.gradients.get(name)) for name in names}
                for each in (actual, expected)
            )
            comparison.notes += compare_gradients(comparison, *gradients)
        if settings.get("gradients") and not actual.gradients:
            raise BuildError("`gradients: true` has no effect, since no input or parameter has a gradient.")
        compare_indices_exactly(comparison, self.op, self.trial.check)
        allow_for_rounding(
            comparison,
            self.op,
            # Compiled code would have to be compiled again, and no cast inside it could be widened.
            None if "compile" in settings else self.other,
            both_under_test="op" not in settings and not settings.get("numpy"),
            dtypes=(self.dtype, self.reference.setup.settings.autocast or self.dtype),
        )
        if comparison.mismatches and "compile" not in settings:
            is_backward = all(each.part.phrase == GRADIENT for each in comparison.mismatches)
            # Rounding may have put the output outside the tolerance too.
            is_backward |= bool(comparison.cause and comparison.cause.part.phrase == GRADIENT)
            find_first_layer(
                comparison, self.op, self.other, backward=is_backward, rename=settings.get("rename")
            )
        notes = (
            () if settings.keys() & {"dtype", "autocast"} else _other_dtypes(actual.output, expected.output)
        )
        return comparison.verdict(*_what_the_reference_is(settings), notes=notes)

    def _arrange(self, reference: Subject) -> None:
        if "layout" in self.settings:
            reference.arguments = rearranged(reference.arguments, self.settings["layout"])

    def _incoming(self, gradient: Tensor) -> Tensor:
        return self.stress.gradient_values(rounded_to(dtype_named(self.dtype), gradient))

    def _observe_op(self, subject: Subject) -> Observation:
        record = functools.partial(
            observe, backward=self.backward, adapt=self._incoming, without=self.without
        )
        with self._own_caches():
            return self.stress.observe(subject, record)

    def _own_caches(self) -> AbstractContextManager[None]:
        """The earlier call must not reach a reference that is the same op."""
        is_shared = self.stress.after is not None and "op" not in self.settings
        return without_global_caches() if is_shared else nullcontext()

    def observe_reference(self, reference: Subject) -> Observation:
        def adapt(gradient: Tensor) -> Tensor:
            # A backward kernel can ignore the strides of its incoming gradient as well.
            layout, rounded = self.settings.get("layout"), self._incoming(gradient)
            dense = layout and layout not in SPARSE_LAYOUTS and gradient.layout is torch.strided
            return in_layout(rounded, str(layout)) if dense else rounded

        observed = functools.partial(
            observe, reference, backward=self.backward, adapt=adapt, without=self.without
        )
        if self.settings.get("numpy"):
            return observed(reference.forward(reference.arguments.copies().map(_as_array)))
        if "compile" not in self.settings:
            with self.stress.for_reference(), self._own_caches():
                return observed(reference.forward())
        with fresh_compiler():
            return observed(compiled_forward(reference, self.settings["compile"]))

    def _paired(self, seen: Observation, side: int) -> Observation:
        return dataclasses.replace(seen, output=self.pairs.picked(seen.output, side)) if self.pairs else seen

    def _parts(self, seen: Observation, side: int) -> dict[Part, Any]:
        gradients = {
            name: self._stored(name, each) for name, each in seen.gradients.items() if name in self.shared
        }
        return dataclasses.replace(self._paired(seen, side), gradients=gradients).parts()

    @functools.cached_property
    def _tensors(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        return self.subject.tensors(), self.reference.tensors()

    def _is_comparable(self, name: str) -> bool:
        """Whole numbers have no gradient."""
        return name in self.shared and all(is_inexact(each[name].dtype) for each in self._tensors)

    def _stored(self, name: str, gradient: Any) -> Any:
        """A sparse variable has a gradient only for the entries that it stores."""
        ours, theirs = (each[name] for each in self._tensors)
        if not isinstance(gradient, Tensor) or ours.layout is theirs.layout:
            return gradient
        return gradient.to_dense().masked_fill(ours.to_dense().to(gradient.device) == 0, 0)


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
    if "autocast" in settings:
        setup = dataclasses.replace(
            setup, settings=dataclasses.replace(setup.settings, autocast=settings["autocast"] or None)
        )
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


def _as_array(_: str, tensor: Tensor) -> Any:
    dense = tensor.to_dense()
    return (dense.float() if dense.dtype is torch.bfloat16 else dense).numpy(force=True)


def _shapes(output: Any) -> dict[str, object]:
    return {name: None if t.is_nested else t.shape for name, t in tensors_in(output, "output").items()}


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
        ways += ["with no `stress`"] * ("stress" in settings)
        yield f"The reference is the same op, {' and '.join(ways)}."
    if settings.get("layout") == "noncontiguous":
        yield "The gaps between its entries hold NaN, which code that ignores strides will read."


def _written(settings: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    return " and ".join(f"`{key}`" for key in keys if key in settings)
