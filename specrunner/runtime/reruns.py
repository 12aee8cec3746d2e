"""Computes one side of a comparison again: in float64, and with perturbed inputs and weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from specrunner.core.mismatches import Part
from specrunner.runtime.float64 import Dtypes, Widen
from specrunner.runtime.nested import leaves
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, is_dense, is_inexact, widened

Results: TypeAlias = dict[Part, Tensor]
"""Each compared tensor, as float64 or complex128 on the CPU."""
Perturbation: TypeAlias = Callable[[Tensor, bool], Tensor]
"""Takes a tensor and whether it was drawn at random, and returns a slightly different one."""


class Computation:
    """One side of a comparison. Make it before the op is first called, since it notes the starting values."""

    def __init__(
        self,
        subject: Subject,
        run: Callable[[Subject], Mapping[Part, Any]],
        prepare: Callable[[Subject], None] = lambda _: None,
    ) -> None:
        self.subject = subject
        self.prepare = prepare
        """Does to a newly built subject what was done to this one, apart from setting its values."""
        self.run = run
        """Calls a subject's op, and returns the values to compare. Reruns give it other subjects."""
        state = subject.tensors() | subject.buffers(saved_only=True)
        self.start = {name: tensor.detach().clone() for name, tensor in state.items()}

    @cached_property
    def in_float64(self) -> Rerun | None:
        """`None` if the op refuses float64."""
        return self._rerun(wide=True)

    @cached_property
    def in_own_dtype(self) -> Rerun | None:
        """`None` if the op cannot be run again."""
        return self._rerun(wide=False)

    def _rerun(self, *, wide: bool) -> Rerun | None:
        try:
            return Rerun(self, wide=wide)
        except Exception:
            # A kernel may refuse float64 with any exception.
            return None


class Rerun:
    """A side that is built anew, and starts each run from the values that the first run started from."""

    def __init__(self, computation: Computation, *, wide: bool) -> None:
        self.is_wide = wide
        self._run = computation.run
        self.subject = subject = computation.subject.rebuilt(wide=wide)
        computation.prepare(subject)
        self._unrounded = {name: tensor.detach().clone() for name, tensor in self._state().items()}
        self._start = self._unrounded | computation.start
        self._is_random = subject.values.random | subject.parameters().keys()
        self._widen: Widen | None = None
        if wide:
            self._widen = Widen(Dtypes(torch.bfloat16, getattr(torch, computation.subject.setup.dtype)))
        self._reset()
        self.results = self._results()
        self.narrow_dtypes = self._widen.replaced if self._widen else set()
        """Those that the op asked for inside, and that were replaced by float64."""
        if not self.narrow_dtypes and not (self._widen and self._widen.has_drawn):
            # Intercepting each operator costs more than most operators do.
            self._widen = None

    @property
    def has_structured_inputs(self) -> bool:
        """Whether an input may have a property that rounding spoils, such as rows that add up to 1."""
        tensors = self.subject.arguments.tensors().items()
        return any(is_inexact(tensor.dtype) and name not in self._is_random for name, tensor in tensors)

    @property
    def has_random_values(self) -> bool:
        """Whether any input or weight was drawn at random."""
        return bool(self._is_random)

    def drawn(self, name: str) -> Tensor | None:
        """The starting values of an input or a weight, if they were drawn at random."""
        entries = as_entries(self._start.get(name)) if name in self._is_random else None
        return None if entries is None else widened(entries)

    def attempt(
        self,
        perturb: Perturbation | None = None,
        *,
        context: AbstractContextManager[Any] | None = None,
        unrounded: bool = False,
    ) -> Results | None:
        """Runs the side again, inside `context`. `None` if it raises or gives other shapes.

        `perturb` changes the inputs, the weights and the incoming gradients. `unrounded` takes inputs that
        were never rounded to the case's dtype.
        """
        try:
            self._reset(perturb, unrounded)
            results = self._results(context)
        except Exception:
            return None
        return results if fits(results, self.results) else None

    @torch.no_grad()
    def _reset(self, perturb: Perturbation | None = None, unrounded: bool = False) -> None:
        subject = self.subject
        arguments = subject.arguments.tensors() if unrounded else ()
        for name, tensor in self._state().items():
            if name in self._start and not tensor.is_nested:
                tensor.copy_((self._unrounded if name in arguments else self._start)[name])
                if perturb and _can_perturb(tensor):
                    stored = tensor if tensor.layout is torch.strided else tensor.values()
                    stored.copy_(perturb(stored, name in self._is_random))
        subject.perturb = (lambda each: perturb(each, False) if is_dense(each) else each) if perturb else None

    def _results(self, context: AbstractContextManager[Any] | None = None) -> Results:
        with context or nullcontext(), self._widen or nullcontext():
            self.values = self._run(self.subject)
        return {
            part._replace(name=name): widened(entries)
            for part, value in self.values.items()
            for name, leaf in leaves(value, part.name)
            if (entries := as_entries(leaf)) is not None
        }

    def _state(self) -> dict[str, Tensor]:
        return self.subject.tensors() | self.subject.buffers()


def _can_perturb(tensor: Tensor) -> bool:
    has_values = not tensor.is_sparse or tensor.is_coalesced()
    return is_inexact(tensor.dtype) and tensor.element_size() > 1 and has_values


def fits(results: Results, others: Results) -> bool:
    """Whether `results` has each part of `others`, in the same shape."""
    return all(part in results and results[part].shape == other.shape for part, other in others.items())
