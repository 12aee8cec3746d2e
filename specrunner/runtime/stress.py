"""`matches: {stress: ...}`: calls an op in ways that bring out bugs in its use of memory."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from specrunner.core.findings import Finding
from specrunner.core.results import verdict_of
from specrunner.core.values import Value
from specrunner.runtime.backward import Observation, random_backward, send_back
from specrunner.runtime.errors import BuildError, OpRaised, Stopped
from specrunner.runtime.layouts import GUARDED, embedded, guard_band, stray_write
from specrunner.runtime.references import in_layout
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, is_dense, is_inexact, span
from specrunner.runtime.torch_internals import Interceptor

_ALLOCATORS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_TAIL = 256


@dataclass(frozen=True)
class StrayWrite(Finding):
    """The op wrote to a guard band."""

    kind = "StrayWrite"
    stage: str
    what: str
    size: int
    offset: int

    def headline(self) -> str:
        return (
            f"The {self.stage} writes outside {self.what}: "
            f"at offset {self.offset:,}, for {self.size:,} entries."
        )


@dataclass(frozen=True)
class SharedOverwritten(Finding):
    """The backward wrote to a tensor that is not its own."""

    kind = "StrayWrite"
    what: str

    def headline(self) -> str:
        return f"The backward writes over {self.what}."

    def details(self) -> Iterator[str]:
        yield "Another branch of a model, such as a residual connection, may still need that tensor."


@dataclass(frozen=True)
class Stress:
    """The keys under `stress`."""

    empty: str | None = None
    guard_bands: bool = False
    gradient_layout: str | None = None
    after: Mapping[str, Value] | None = None
    two_forwards: bool = False
    shared: bool = False

    def gradient_values(self, gradient: Tensor) -> Tensor:
        """What both sides get as their incoming gradient: an expanded one holds a single number."""
        if self.gradient_layout != "expanded" or not is_dense(gradient) or not gradient.numel():
            return gradient
        return gradient.reshape(-1)[0].expand(gradient.shape).contiguous()

    def for_reference(self) -> contextlib.AbstractContextManager[Any]:
        """The reference may be the op itself, so its `torch.empty` must not hand out NaN by chance."""
        return _Allocations("zeros") if self.empty else contextlib.nullcontext()

    def observe(self, subject: Subject, record: Callable[..., Observation]) -> Observation:
        """Calls the op under stress. `record` is `backward.observe`, with the check's own arguments bound."""
        if self.after is not None:
            self._call_earlier(subject, self.after)
        arguments = subject.arguments
        if self.guard_bands:
            layouts = dict.fromkeys(arguments.tensors(), GUARDED) | dict(arguments.layouts)
            arguments = dataclasses.replace(arguments, layouts=layouts)
        copies = arguments.copies()
        allocations = _Allocations(self.empty, guards=self.guard_bands)
        watching = allocations if self.empty or self.guard_bands else contextlib.nullcontext()
        inputs = {
            f"its input `{name}`": tensor
            for name, tensor in copies.tensors().items()
            if self.guard_bands and is_dense(tensor) and arguments.layouts[name] != "huge_strides"
        }

        def send(_: Subject, outputs: Mapping[str, Tensor], incoming: Mapping[str, Tensor]) -> Any:
            laid_out = {name: self._laid_out(gradient) for name, gradient in incoming.items()}
            with self._sharing(outputs, laid_out), watching:
                gradients = send_back(subject, outputs, laid_out)
            _check_guard_bands("backward", inputs, allocations)
            return gradients

        with watching:
            output = subject.forward(copies)
        _check_guard_bands("forward", inputs, allocations)
        if self.two_forwards:
            with subject.restoring_state():
                subject.forward(subject.next_draw().copies(), salt=" second")
        return record(subject, output, send=send)

    @staticmethod
    def _call_earlier(subject: Subject, values: Mapping[str, Value]) -> None:
        if unknown := values.keys() - subject.arguments.named.keys():
            raise BuildError(f"`after` names `{min(unknown)}`, which is not among the test's values.")
        arguments = subject.next_draw(values).copies()
        with subject.restoring_state(), contextlib.suppress(OpRaised):
            random_backward(subject, subject.forward(arguments, salt=" earlier"))

    def _laid_out(self, gradient: Tensor) -> Tensor:
        if self.gradient_layout in ("noncontiguous", "channels_last") and is_dense(gradient):
            return in_layout(gradient, str(self.gradient_layout))
        layout = self.gradient_layout or (GUARDED if self.guard_bands else None)
        return embedded(gradient, layout) if layout else gradient

    @contextlib.contextmanager
    def _sharing(self, outputs: Mapping[str, Tensor], incoming: Mapping[str, Tensor]) -> Iterator[None]:
        watched = {
            f"the incoming gradient of `{name}`": each for name, each in incoming.items() if self.shared
        }
        watched |= {f"`{name}`": each for name, each in outputs.items() if self.shared}
        before = {what: _bytes(tensor) for what, tensor in watched.items()}
        yield
        for what, tensor in watched.items():
            if not torch.equal(_bytes(tensor), before[what]):
                raise Stopped(verdict_of(SharedOverwritten(what)))


def _bytes(tensor: Tensor) -> Tensor:
    entries = as_entries(tensor)
    assert entries is not None
    return entries.clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)


def _check_guard_bands(stage: str, inputs: Mapping[str, Tensor], allocations: _Allocations) -> None:
    allocated = [
        (f"a tensor of shape {list(each.shape)} from `torch.empty`", each) for each in allocations.guarded
    ]
    allocations.guarded.clear()
    for what, tensor in (*inputs.items(), *allocated):
        if (offset := stray_write(tensor)) is not None:
            raise Stopped(verdict_of(StrayWrite(stage, what, tensor.numel(), offset)))


class _Allocations(Interceptor):
    """Fills what `torch.empty` and its kin hand out, and puts a guard band after it."""

    def __init__(self, fill: str | None, *, guards: bool = False) -> None:
        super().__init__()
        self._fill, self._guards = fill, guards
        self.guarded: list[Tensor] = []

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if name not in _ALLOCATORS or type(result) is not Tensor or not is_dense(result) or result.is_meta:
            return result
        # An empty one is often there to be resized, and overlapping entries cannot be filled one by one.
        if not result.numel() or span(result.shape, result.stride()) != result.numel():
            return result
        if self._guards:
            band = guard_band(result.numel() + _TAIL, result)
            # The op may resize its tensor, so ours is another on the same storage.
            self.guarded.append(band.as_strided(result.shape, result.stride()))
            result = result.set_(band.untyped_storage(), 0, result.shape, result.stride()).zero_()
        if self._fill == "nans":
            # Whole numbers have no NaN, and get one that is unlikely to be right.
            return result.fill_(torch.nan if is_inexact(result.dtype) else 101)
        return result.zero_() if self._fill else result
