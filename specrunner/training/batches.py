"""Cutting a step's batch into micro-batches, and each of those into the ranks' slices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from specrunner.runtime.errors import BuildError
from specrunner.runtime.inputs import Arguments, Values
from specrunner.runtime.layouts import EMBEDDED_LAYOUTS
from specrunner.runtime.nested import leaves
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import arrange
from specrunner.training.context import RankContext


@dataclass(slots=True)
class Slice:
    """What one rank sees of one micro-batch."""

    drawn: Arguments
    axes: dict[str, int]
    """The split axis of each tensor that has one, by its full name."""
    size: int
    weight: float
    """The factor on its loss that makes the ranks' mean, summed over a step, the whole batch's mean."""
    even_weight: float
    """The same if all ranks' slices had one size: the micro-batch's share of the batch."""
    _ready: list[Arguments] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        # Made ahead, so that a budget is not charged for it.
        self._ready.append(self.drawn.copies())

    def copies(self) -> Arguments:
        """Arguments that the op may overwrite."""
        return self._ready.pop() if self._ready else self.drawn.copies()


class Batch:
    """One draw of a test's values, whole."""

    def __init__(self, subject: Subject, draw: int) -> None:
        self.values = subject.values if draw == subject.draw else Values(subject.setup, subject.device, draw)
        self.arguments = subject.arguments if draw == subject.draw else _redrawn(subject, self.values)
        tensors = self.arguments.tensors()
        self.axes = {
            name: axis for name, tensor in tensors.items() if (axis := self._axis(name, tensor)) is not None
        }
        self.lengths = {name: tensors[name].shape[axis] for name, axis in self.axes.items()}
        self.size = next(iter(self.lengths.values()), 0)

    def slices(self, context: RankContext, micro_batches: int) -> list[Slice]:
        """This rank's slice of each micro-batch."""
        if not self.size:
            share = 1 / micro_batches
            return [Slice(self._cut(0, 0), self.axes, 1, share, share) for _ in range(micro_batches)]
        if micro_batches > self.size:
            raise BuildError(
                f"`accumulate: {micro_batches}` cuts a batch of {self.size} into empty micro-batches.",
                "Lower it, or make the batch larger.",
            )
        slices = []
        for micro in range(micro_batches):
            first, last = _part(0, self.size, micro, micro_batches)
            start, end = _part(first, last, context.rank, context.world_size)
            weights = (end - start) * context.world_size / self.size, (last - first) / self.size
            slices.append(Slice(self._cut(start, end), self.axes, end - start, *weights))
        return slices

    def hints(self, parts: int) -> Iterator[str]:
        """What about cutting the batch in `parts` may be behind a failure."""
        first = next(iter(self.lengths), "")
        for name, length in self.lengths.items():
            if length != self.size and parts > 1:
                yield (
                    f"`{name}` has length {length} along its split axis, and `{first}` has {self.size}. "
                    f"Both are split: if each rank needs all of `{name}`, give it `split: false`."
                )
        if 0 < self.size < parts:
            yield f"A batch of {self.size} in {parts} parts leaves some ranks an empty slice."

    def _axis(self, name: str, tensor: Tensor) -> int | None:
        traits = self.values.traits.get(name)
        if traits is None or traits.split is None or (traits.split == 0 and not tensor.dim()):
            return None
        if not -tensor.dim() <= traits.split < tensor.dim():
            raise BuildError(f"`{name}` has {tensor.dim()} axes, so it cannot have `split: {traits.split}`.")
        return traits.split % tensor.dim()

    def _cut(self, start: int, end: int) -> Arguments:
        def cut(name: str, tensor: Tensor) -> Tensor:
            part = tensor.detach()
            if name in self.axes and end - start < self.size:
                # In proportion, so that flattened labels stay with their samples.
                first, last = (bound * self.lengths[name] // self.size for bound in (start, end))
                part = narrowed(part, self.axes[name], first, last - first)
                # The other layouts are given to the copies that the op is called with.
                if (layout := self.values.traits[name].layout) and layout not in EMBEDDED_LAYOUTS:
                    part = arrange(part, layout, name)
            return part.requires_grad_(tensor.requires_grad)

        return self.arguments.map(cut)


def narrowed(tensor: Tensor, axis: int, start: int, length: int) -> Tensor:
    """A part with memory of its own, as a data loader would give it."""
    part = tensor.to_dense().narrow(axis, start, length)
    return part.clone() if tensor.layout is torch.strided else part.to_sparse(layout=tensor.layout)


def _part(start: int, end: int, index: int, parts: int) -> tuple[int, int]:
    """Parts differ by one sample at most, and the longer ones come first."""
    size, longer = divmod(end - start, parts)
    first = start + index * size + min(index, longer)
    return first, first + size + (index < longer)


def _redrawn(subject: Subject, values: Values) -> Arguments:
    """A module among the arguments is being trained, so it stays."""
    own = subject.arguments

    def value(name: str) -> object:
        has_module = any(isinstance(leaf, nn.Module) for _, leaf in leaves(own.named[name], name))
        return own.named[name] if has_module else values.named(name)

    return Arguments(
        *({name: value(name) for name in group} for group in (own.inputs, own.options, own.given)),
        layouts=own.layouts,
    )
