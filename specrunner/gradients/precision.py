"""Checks a function that rounds coarsely through its float64 reference.

In float32 finite differences see little, and in half precision nothing. The reference is the same function,
on the same values and random numbers, with float64 in place of every narrow dtype. It is checked in the usual
way, and the real backward is then compared with the reference's, which needs no differences at all.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from specrunner.gradients.coordinates import (
    Vector,
    finite,
    largest,
    one_hot,
    owner,
    peak,
    restricted,
    typical,
)
from specrunner.gradients.entries import bisect
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance, rounding_of
from specrunner.gradients.linearization import Linearization
from specrunner.gradients.outcomes import Agreement, Failure, describe_entry, entry_at, gradient_for, relation
from specrunner.runtime.float64 import Dtypes, Observe, Widen
from specrunner.runtime.tensors import is_inexact, name_of, widest


def dtypes_of(point: Linearization) -> Dtypes:
    """Runs the forward once to find the dtypes that it works in."""
    dtypes = Dtypes()
    for block in point.function.variables + point.function.outputs:
        dtypes.include(block.dtype)
    with Observe(dtypes):
        point.value(point.x)
    return dtypes


def float64_reference(point: Linearization, dtypes: Dtypes) -> Linearization | None:
    """Returns the reference, or None if the function refuses float64 or is another function in it."""
    plain = None if point.function.is_double else _in_float64(point, dtypes, nullcontext)
    if plain and dtypes.drawn is None and dtypes_of(plain).narrowest == torch.float64:
        return plain
    return _in_float64(point, dtypes, lambda: Widen(dtypes)) or plain


def _in_float64(
    point: Linearization, dtypes: Dtypes, context: Callable[[], AbstractContextManager[object]]
) -> Linearization | None:
    function = point.function
    try:
        reference = function.with_operands(
            [
                replace(o, tensor=o.tensor.detach().to(widest(o.tensor.dtype)))
                if is_inexact(o.tensor.dtype)
                else o
                for o in function.operands
            ]
        )
        reference.context = context
        forward = reference.call(reference.leaves_at(point.x))
        reference.choose_outputs({block.name: forward.outputs[block.name] for block in function.outputs})
        precise = Linearization(reference, point.x, forward)
        precise.vjp(precise.draw_u())
        # What overflowed in the narrow dtype is left out there.
        distance = np.linalg.norm(np.delete(precise.y - point.y, point.infinite))
    except Exception:
        return None
    rounding = rounding_of(dtypes.narrowest)
    return precise if distance <= max(0.01, 5 * rounding) * np.linalg.norm(point.y) + rounding else None


_ONE_BY_ONE = 32
_NEIGHBOURS = 6
_MOST_CONFIRMED = 4


class Float64Comparison:
    """Sends the same probes through the function and its reference, backward or in forward mode."""

    def __init__(
        self,
        point: Linearization,
        reference: Linearization,
        tolerance: EntryTolerance,
        dtype: torch.dtype,
        *,
        forward: bool = False,
    ) -> None:
        self.point, self.reference, self.tolerance, self.forward = point, reference, tolerance, forward
        self.dtype, self.rounding = dtype, rounding_of(dtype)
        self.apply = Linearization.jvp if forward else Linearization.vjp
        self.blocks = point.function.outputs if forward else point.function.variables
        self.probe_size, self.result_size = (point.n, point.m) if forward else (point.m, point.n)

    def run(self) -> Agreement | Failure:
        """Fails an entry whose error is beyond rounding, here and at points nearby."""
        probes = list(self._probes())
        error, size = np.zeros((2, self.result_size))
        excess = np.full(self.result_size, -np.inf)
        clearest = np.zeros(self.result_size, dtype=np.int8)  # The probe that shows each largest excess.
        for number, probe in enumerate(probes):
            expected = self.apply(self.reference, probe)
            difference = np.nan_to_num(np.abs(self.apply(self.point, probe) - expected), nan=np.inf)
            beyond = difference - self.rounding * np.abs(expected)
            clearest[beyond > excess] = number
            excess, size = np.maximum(excess, beyond), np.maximum(size, np.abs(expected))
            error = np.maximum(error, difference)
        slack, leeway = self._slack(size)
        suspects = excess > leeway
        if suspects.any() and len(self._neighbours) >= _NEIGHBOURS / 2:
            steady = self._steady_error(self._random_probe())
            ranking = np.where(suspects, 1 + np.maximum(steady, 0.0) / (leeway + 1e-300), 0.0)
            for target in largest(ranking, _MOST_CONFIRMED):
                if failure := self._confirm(probes[clearest[target]], target, leeway[target]):
                    return failure
        return Agreement(max(peak(slack), peak(error[excess > slack])), f"rounding in {self._dtype_name}")

    def _probes(self) -> Iterator[Vector]:
        if self.probe_size <= _ONE_BY_ONE:
            return (one_hot(self.probe_size, index) for index in range(self.probe_size))
        return (self._random_probe() for _ in range(3))

    def _random_probe(self) -> Vector:
        """Returns a probe of values that every dtype holds exactly."""
        return np.round((self.point.draw_v() if self.forward else self.point.draw_u()) * 64) / 64

    def _slack(self, size: Vector) -> tuple[Vector, Vector]:
        """Returns the error that rounding usually leaves in an entry of any size, and the most that it may.

        A small entry can be the difference of large ones, as 1 − tanh² is, and then has their rounding.
        """
        slack, leeway = np.empty((2, self.result_size))
        least = 0.0 if self.tolerance.shrinks else self.tolerance.atol
        # A gradient that is zero but for rounding, as for a bias before a norm, has no scale of its own.
        overall = self.rounding * typical(size)
        for block in self.blocks:
            own = size[block.span]
            slack[block.span] = usual = max(self.rounding * max(typical(own), overall), least)
            leeway[block.span] = max(usual, torch.finfo(self.dtype).eps * peak(own))
        return slack, leeway

    def _confirm(self, probe: Vector, target: int, leeway: float) -> Failure | None:
        """Finds the entry behind one wrong result, and makes sure that the derivative is at fault."""

        def residual(span: slice) -> Vector:
            part = restricted(probe, span)
            return np.nan_to_num(
                (self.apply(self.point, part) - self.apply(self.reference, part))[[target]], nan=1e100
            )

        source = bisect(self.probe_size, residual)
        unit = one_hot(self.probe_size, source)
        got, expected = (float(self.apply(point, unit)[target]) for point in (self.point, self.reference))
        if self.probe_size > _ONE_BY_ONE:
            leeway /= max(1.0, self.probe_size / self.result_size) ** 0.5
        allowed = max(self.tolerance.rtol, self.rounding) * abs(expected) + leeway + self.tolerance.nondet_tol
        if abs(got - expected) <= allowed or self._steady_error(unit)[target] <= allowed:
            return None
        row, column = (target, source) if self.forward else (source, target)
        # The function itself may depend on the dtype, through an epsilon for one.
        slopes = FiniteDifferences.around(self.point).column(column, np.array([row]))
        if abs(got - slopes.value[0]) - slopes.spread[0] + 3 * slopes.error[0] < abs(got - expected) / 2:
            return None
        name = owner(self.point.function.variables, column).name
        what, who = gradient_for(self.point.function, name), "backward"
        if self.forward:
            what, who = f"The forward-mode derivative (jvp) for `{name}`", "forward mode"
        pattern, factor, phrase = relation(got, expected)
        return Failure(
            pattern,
            f"{what} is wrong in {self._dtype_name}, though right in float64: an entry {phrase}.",
            (
                describe_entry(
                    self.point, row, column, f"{who} gives {got:.6g}, and {expected:.6g} in float64"
                ),
            ),
            (entry_at(self.point, row, column, got, expected),),
            factor,
        )

    def _steady_error(self, probe: Vector) -> Vector:
        """Returns how much of each error persists nearby, which rounding and flipped kinks do not."""
        errors = []
        for number, (low, precise) in enumerate(self._neighbours):
            scale = 1 + 5 * number / 32
            errors.append((self.apply(low, probe * scale) - self.apply(precise, probe * scale)) / scale)
        steady = finite(np.abs(np.mean(errors, axis=0)) - 3 * np.std(errors, axis=0))
        return np.where(np.isfinite(errors).any(axis=0), steady, np.inf)

    @cached_property
    def _neighbours(self) -> list[tuple[Linearization, Linearization]]:
        point, pairs = self.point, []
        for _ in range(_NEIGHBOURS):
            x = point.function.rounded(point.x * (1 + 2 * torch.finfo(self.dtype).eps * point.draw_v()))
            try:
                pairs.append(
                    (Linearization.at(point.function, x), Linearization.at(self.reference.function, x))
                )
            except Exception:
                continue
        return pairs

    @property
    def _dtype_name(self) -> str:
        return name_of(self.dtype)
