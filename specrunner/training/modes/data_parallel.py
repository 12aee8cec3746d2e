"""`mode: data_parallel`: torch's own where each replica has a GPU, and the same steps by hand elsewhere."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.runtime.inputs import Arguments
from specrunner.runtime.nested import map_tensors, tensors_in
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import copy_of
from specrunner.runtime.torch_internals import replicate
from specrunner.training.batches import Batch, narrowed
from specrunner.training.context import RankContext
from specrunner.training.modes.base import Mode, Replica


class DataParallel(Mode):
    """Replicas in one process, each with a part of the batch."""

    needs_parameters = False

    def __init__(
        self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(subject, context)
        self._last: Sequence[Any] = [self.replica]
        self._torch: _Scattered | None = None
        if context.device.type in ("cuda", "xpu") and len(set(context.devices)) == len(context.devices):
            self._torch = _Scattered(self.replica, context.devices)
        else:
            where = "on a CPU" if context.device.type == "cpu" else "since replicas share a device"
            self.notes = (f"DataParallel was emulated {where}.",)

    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        axes: Mapping[int, int | None],
    ) -> Any:
        split = [
            (tensor, axis)
            for tensor in tensors_in((args, kwargs), "").values()
            if tensor.dim() and (axis := axes.get(id(tensor), 0)) is not None
        ]
        axis = split[0][1] if split else 0
        size = split[0][0].shape[axis] if split else 0
        parts = [(function, *part) for part in _scatter((args, kwargs), axes, size, self.context.devices)]
        if self._torch:
            self._torch.dim = axis
            output = with_own_exception(self._torch, parts)
            self._last = self._torch.replicas
            return output
        if len(self.context.devices) == 1:
            return self.replica(*parts[0])
        self._last = [_replicate(self.replica, self.context.devices[i], i == 0) for i in range(len(parts))]
        outputs = [replica(*part) for replica, part in zip(self._last, parts, strict=True)]
        return _gather(outputs, axis, self.context.device)

    def replicas(self) -> list[Any]:
        return [replica.model for replica in self._last]


def through_replicas(
    subject: Subject, devices: tuple[torch.device, ...]
) -> tuple[Callable[[Arguments], Any], tuple[str, ...]]:
    """The op's call under `DataParallel`, for a check that does not train, and the mode's notes."""
    mode, axes = DataParallel(subject, RankContext(devices)), Batch(subject, subject.draw).axes
    return lambda arguments: mode.forward(arguments, axes), mode.notes


def with_own_exception(run: Callable[[list[Any]], Any], parts: Sequence[tuple[Any, ...]]) -> Any:
    """`run(parts)`, where each part starts with a replica's function, but raises what that has raised.

    torch makes a new exception of the same class, without the fields and frames that say who is to blame.
    """
    raised: dict[int, tuple[Exception, TracebackType | None]] = {}

    def watched(index: int, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return parts[index][0](model, *args, **kwargs)
        except Exception as error:
            raised[index] = error, error.__traceback__
            raise

    try:
        return run([(functools.partial(watched, index), *part[1:]) for index, part in enumerate(parts)])
    except Exception:
        if not raised:
            raise
    first, frames = raised[min(raised)]
    raise first.with_traceback(frames)


class _Scattered(nn.DataParallel):  # type: ignore[type-arg]
    """Takes inputs that are already cut, since torch cuts every tensor along the same axis."""

    def __init__(self, replica: Replica, devices: Sequence[torch.device]) -> None:
        super().__init__(replica, devices)
        self.replicas: Sequence[Any] = (replica,)

    def scatter(self, inputs: tuple[Any, ...], kwargs: Any, device_ids: Any) -> Any:
        return inputs[0], [{} for _ in inputs[0]]

    def replicate(self, module: Any, device_ids: Any) -> Any:
        self.replicas = super().replicate(module, device_ids)
        return self.replicas


def _scatter(
    value: Any, axes: Mapping[int, int | None], size: int, devices: Sequence[torch.device]
) -> list[Any]:
    """As `chunk` does, which leaves the last replicas idle when the batch is small."""
    chunk = -(-size // len(devices))

    def part(index: int) -> Any:
        def cut(_: str, tensor: Tensor) -> Tensor:
            axis = axes.get(id(tensor), 0)
            if axis is not None and tensor.dim() and size:
                bounds = (index * chunk, min((index + 1) * chunk, size))
                first, last = (bound * tensor.shape[axis] // size for bound in bounds)
                own = narrowed(tensor, axis, first, last - first)
            else:
                own = copy_of(tensor)
            # A tensor that the spec keeps on the CPU, such as the lengths of sequences, stays there.
            return own.to(devices[index]) if tensor.device == devices[0] else own

        return map_tensors(cut, value, "")

    return [part(index) for index in range(-(-size // chunk) if size else 1)]


def _replicate(module: nn.Module, device: torch.device, is_first: bool) -> nn.Module:
    """As in torch, weights become plain attributes, and only the first replica's buffers are the op's own."""
    copies: dict[int, Any] = {id(each): each.clone().to(device) for each in module.parameters()}
    copies |= {id(each): each if is_first else each.to(device, copy=True) for each in module.buffers()}
    return replicate(module, copies)


def _gather(outputs: Sequence[Any], axis: int, device: torch.device) -> Any:
    tensors = [tensors_in(output, "output") for output in outputs]

    def joined(name: str, first: Tensor) -> Tensor:
        parts = [each[name].to(device) for each in tensors]
        return torch.cat(parts, axis) if first.dim() else torch.stack(parts)

    return map_tensors(joined, outputs[0], "output")
