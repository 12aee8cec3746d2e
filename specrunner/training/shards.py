"""Finds the op's parameters and buffers again in what the user's `wrap` made of it.

A wrapper may rename them, leave some to other ranks, or cut them by hand into plain tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from specrunner.core.wording import listed
from specrunner.runtime.errors import BuildError
from specrunner.training.context import ProcessGroupContext
from specrunner.training.records import Named

_ADVICE = "Keep the op's names for its weights, and shard each as a DTensor or along one axis."


@dataclass(frozen=True, slots=True)
class Shard:
    """The part of a tensor that one rank has cut out by hand."""

    axis: int
    indices: list[int]
    shape: tuple[int, ...]
    whole_shape: tuple[int, ...]


class Originals:
    """A module's parameters and buffers as they were before it was wrapped."""

    def __init__(self, module: nn.Module) -> None:
        # These keep each object alive, so that its `id` stays its own.
        self._slots = list(_slots(module))
        self.tensors = {name: tensor.detach() for name, _, tensor in self._slots}
        self._names: dict[object, str] = {id(tensor): name for name, _, tensor in reversed(self._slots)}
        self._names |= {slot: name for name, slot, _ in self._slots}

    def names_in(self, wrapped: nn.Module) -> dict[str, str]:
        """For each name in `wrapped`, the one that its tensor had. Buffers that are new are left out."""
        found: dict[str, str] = {}
        seen = set()
        for name, slot, tensor in _slots(wrapped):
            if id(tensor) in seen:
                continue
            seen.add(id(tensor))
            original = self._names.get(slot) or self._names.get(id(tensor)) or self._by_name(name)
            if original and original not in found.values():
                found[name] = original
            elif isinstance(tensor, nn.Parameter):
                raise BuildError(
                    f"After `wrap`, the parameter {listed([name])} is none of the op's.", _ADVICE
                )
        return found

    def _by_name(self, name: str) -> str | None:
        """The longest name that is left when some parts, such as `module.`, are taken out."""

        def is_inside(original: str) -> bool:
            parts = iter(name.split("."))
            return all(part in parts for part in original.split("."))

        return max(filter(is_inside, self.tensors), key=lambda each: each.count("."), default=None)


def _slots(module: nn.Module) -> Iterator[tuple[str, tuple[nn.Module, str], Tensor]]:
    """Each tensor under each of its names, with the layer and the attribute that hold it."""
    for prefix, layer in module.named_modules():
        for named in (nn.Module.named_parameters, nn.Module.named_buffers):
            for key, tensor in named(layer, recurse=False, remove_duplicate=False):
                yield f"{prefix}.{key}" if prefix else key, (layer, key), tensor


class Shards:
    """Which rank holds which part of the tensors that were not left whole on every rank."""

    def __init__(
        self, own: Named, originals: Named, context: ProcessGroupContext, whole: Callable[[Tensor], Tensor]
    ) -> None:
        """`own` has this rank's tensors by their original names, and `whole` gathers a `DTensor`."""
        self._context = context
        cut: dict[str, Shard | None] = {}
        for name, tensor in own.items():
            is_whole = tensor.shape == originals[name].shape
            cut[name] = (
                None if is_whole else self._located(name, whole(tensor.detach()), originals[name], cut)
            )
        self._by_rank = context.gathered(cut)
        self.names = {
            name
            for held in self._by_rank
            for name in held
            if any(name not in other or other[name] for other in self._by_rank)
        }

    def joined(self, tensors: Named) -> Named:
        """Puts the ranks' parts together. Where ranks hold the same part, each keeps its own."""
        if not self.names:
            return tensors
        parts = self._context.gathered({key: each.cpu() for key, each in tensors.items() if self._owner(key)})
        ranks = sorted(range(len(parts)), key=lambda rank: (rank == self._context.rank, -rank))
        found: Named = {}
        for rank in ranks:
            for key, part in parts[rank].items():
                shard = self._by_rank[rank][self._owner(key)]
                if shard and part.shape == shard.shape:
                    whole = found.setdefault(key, torch.zeros(shard.whole_shape, dtype=part.dtype))
                    whole.index_copy_(shard.axis, torch.tensor(shard.indices).long(), part.to_dense())
                else:
                    found[key] = part.clone()
        return tensors | {key: each.to(self._context.device) for key, each in found.items()}

    def _owner(self, key: str) -> str:
        """For optimizer state such as `exp_avg of fc.weight`, the parameter."""
        name = key.rpartition(" of ")[2]
        return name if name in self.names else ""

    def _located(self, name: str, part: Tensor, whole: Tensor, earlier: Mapping[str, Shard | None]) -> Shard:
        pairs = list(zip(part.shape, whole.shape, strict=False))
        axes = [axis for axis, (own, full) in enumerate(pairs) if own != full]
        if part.dim() != whole.dim() or len(axes) != 1 or part.shape[axes[0]] > whole.shape[axes[0]]:
            raise BuildError(
                f"After `wrap`, `{name}` has shape {list(part.shape)}, which is no shard of "
                f"{list(whole.shape)}.",
                _ADVICE,
            )
        axis, (length, full) = axes[0], pairs[axes[0]]
        layer = name.rpartition(".")[0]
        # Equal values, as in a bias of zeros, cannot say where they are from. Their layer's weight may.
        guesses = [
            shard.indices
            for other, shard in earlier.items()
            if shard and other.rpartition(".")[0] == layer and len(shard.indices) == length
            if shard.whole_shape[shard.axis] == full
        ]
        indices = _indices_by_value(part, whole, axis) or next(iter(guesses), self._chunk(length, full))
        return Shard(axis, indices, tuple(part.shape), tuple(whole.shape))

    def _chunk(self, length: int, full: int) -> list[int]:
        """The rank's share of equal parts along the last axis of the mesh that has as many ranks."""
        mesh, rank = self._context.mesh, self._context.rank
        fitting = [axis for axis in range(mesh.ndim) if mesh.size(axis) * length == full]
        start = min(length * (mesh.get_local_rank(fitting[-1]) if fitting else rank), full - length)
        return list(range(start, start + length))


def _indices_by_value(part: Tensor, whole: Tensor, axis: int) -> list[int] | None:
    """`None` unless each row of `part` is exactly one of `whole`."""
    places: dict[bytes, int | None] = {}
    for index, row in enumerate(_rows(whole.to(part.dtype), axis)):
        places[row] = None if row in places else index
    found = [place for row in _rows(part, axis) if (place := places.get(row)) is not None]
    return found if len(found) == part.shape[axis] else None


def _rows(tensor: Tensor, axis: int) -> Iterable[bytes]:
    rows = tensor.cpu().movedim(axis, 0).contiguous()
    return (row.reshape(-1).view(torch.uint8).numpy().tobytes() for row in rows)
