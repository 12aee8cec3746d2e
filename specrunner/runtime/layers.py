"""Finds the first submodule in which two runs part. It runs both sides again, and only after a failure."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from specrunner.core.mismatches import Inaccurate, Inconclusive, Layer, Layers
from specrunner.core.tolerances import epsilon, least_precise
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.nested import map_tensors, tensors_in
from specrunner.runtime.renaming import renamed
from specrunner.runtime.reruns import Computation, Rerun
from specrunner.runtime.tensors import as_entries, is_dense, widened

Align: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], list[tuple[Tensor, Tensor]]]
"""Takes one of a layer's tensors from each call on each side, and returns the pairs that should be equal."""

_GROWTH = 8
"""A layer is to blame if the error in its result is this many times that in what it was given."""
_IN_FLOAT64 = 5e-7
"""Tables that were made in float32 differ by about this much."""


def call_by_call(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """For two sides that call each layer equally often, with the same shapes."""
    pairs = zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
    return [(first, second) for first, second in pairs if first.shape == second.shape]


@dataclass
class _Record:
    """What one layer was given and what it gave, each tensor by name with its value in each call."""

    kind: str
    given: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    gave: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))


def find_first_layer(
    comparison: Comparison,
    op: Computation,
    other: Computation,
    *,
    backward: bool = False,
    rename: Mapping[str, str] | None = None,
    align: Align = call_by_call,
) -> None:
    """Sets `comparison.layers`, if both sides are modules with layers that can be paired."""
    if not all(_has_layers(each.subject.model) for each in (op, other)) or isinstance(
        comparison.cause, Inconclusive
    ):
        return
    # In float64 no rounding blurs the place, unless rounding is the very trouble.
    is_wide = not isinstance(comparison.cause, Inaccurate) and bool(op.in_float64 and other.in_float64)
    ours, theirs = (
        _records(each.in_float64 if is_wide else each.in_own_dtype, backward) for each in (op, other)
    )
    setups = (op.subject.setup, other.subject.setup)
    dtype = least_precise(*(name for each in setups for name in (each.dtype, each.settings.autocast) if name))
    noise = (
        _IN_FLOAT64 if is_wide else max(_IN_FLOAT64, (4 if epsilon(dtype) > 1e-4 else 100) * epsilon(dtype))
    )
    layers, first = [], None
    for name, record in ours.items():
        pair = theirs.get(renamed(name, rename or {}))
        if pair is None or (error := _error(record.gave, pair.gave, align)) is None:
            continue
        layers.append(layer := Layer(name, record.kind, error, error > noise))
        given = _error(record.given, pair.given, align)
        if (
            first is None
            and layer.differs
            and (given or 0.0) <= max(noise, error / _GROWTH if error < math.inf else 0)
        ):
            first = layer
    if layers:
        unpaired = sum(bool(each.gave) for each in ours.values()) - len(layers)
        direction = "backward" if backward else "forward"
        comparison.layers = Layers(direction, tuple(layers), first, unpaired, "float64" if is_wide else dtype)


def _has_layers(model: Any) -> bool:
    """TorchScript takes no hooks."""
    layers = list(model.modules())[1:] if isinstance(model, nn.Module) else []
    return any(not isinstance(each, torch.jit.ScriptModule) for each in layers)


def _error(
    ours: Mapping[str, list[Tensor]], theirs: Mapping[str, list[Tensor]], align: Align
) -> float | None:
    """The largest relative error among the tensors that can be paired, or `None` if none can."""
    errors = []
    for name in ours.keys() & theirs.keys():
        for first, second in align(ours[name], theirs[name]):
            if first.numel():
                gap = torch.where(first == second, 0, first - second).abs().nan_to_num(math.inf, math.inf)
                size = max(float(each.abs().nan_to_num(0, 0).norm()) for each in (first, second))
                errors.append(float(gap.norm()) / (size or 1.0))
    return max(errors, default=None)


def _records(rerun: Rerun | None, backward: bool) -> dict[str, _Record]:
    """Innermost first: in the order in which forwards end, or in the reverse of that in which they begin."""
    if rerun is None or not isinstance(model := rerun.subject.model, nn.Module):
        return {}
    records: dict[str, _Record] = {}
    if rerun.attempt(context=_recording(model, records, backward)) is None:
        return {}
    if not backward:
        return records
    for name, record in records.items():
        for own, parameter in model.get_submodule(name).named_parameters(recurse=False):
            if parameter.grad is not None:
                _keep(record.gave, own, parameter.grad)
    return dict(reversed(records.items()))


def _keep(kept: dict[str, list[Tensor]], name: str, tensor: Tensor) -> None:
    if (entries := as_entries(tensor)) is not None:
        kept[name].append(widened(entries).clone())


@contextmanager
def _recording(model: nn.Module, records: dict[str, _Record], backward: bool) -> Iterator[None]:
    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if name and not isinstance(layer, torch.jit.ScriptModule):
                before, after = (_backward_hooks if backward else _forward_hooks)(name, layer, records)
                hooks.enter_context(layer.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(after))
        yield


def _forward_hooks(name: str, layer: nn.Module, records: dict[str, _Record]) -> tuple[Any, Any]:
    record = _Record(type(layer).__name__)

    def before(_: nn.Module, args: Any, kwargs: Any) -> None:
        # By position, since two implementations may pass the same tensor under different names.
        for index, tensor in enumerate(tensors_in((args, kwargs), "").values()):
            if tensor.is_floating_point() or not index:
                _keep(record.given, str(index), tensor)

    def after(_: nn.Module, args: Any, output: Any) -> None:
        records.setdefault(name, record)
        for index, tensor in enumerate(tensors_in(output, "").values()):
            _keep(record.gave, str(index), tensor)

    return before, after


def _backward_hooks(name: str, layer: nn.Module, records: dict[str, _Record]) -> tuple[Any, Any]:
    record = _Record(type(layer).__name__)

    def watched(kept: dict[str, list[Tensor]], key: str, tensor: Tensor) -> Tensor:
        if tensor.requires_grad:
            tensor.register_hook(lambda gradient: None if gradient is None else _keep(kept, key, gradient))
        return tensor

    def before(_: nn.Module, args: Any, kwargs: Any) -> Any:
        records.setdefault(name, record)

        # A view of its own, or the gradient would include that of a residual branch.
        def own_view(key: str, tensor: Tensor) -> Tensor:
            return watched(record.gave, key, tensor.view_as(tensor)) if is_dense(tensor) else tensor

        return map_tensors(own_view, (args, kwargs), "")

    def after(_: nn.Module, args: Any, output: Any) -> None:
        for key, tensor in tensors_in(output, "").items():
            watched(record.given, key, tensor)

    return before, after
