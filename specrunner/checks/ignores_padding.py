"""`ignores_padding`: real positions depend neither on what padded ones hold, nor on how many follow them."""

from __future__ import annotations

import torch
from torch import Tensor

from specrunner.core.results import Verdict
from specrunner.runtime.errors import BuildError
from specrunner.runtime.properties import Model, Piece, Property, Relation
from specrunner.runtime.trial import Trial


def check(trial: Trial) -> Verdict:
    """Marks some of the written positions as padding, and changes or removes them."""
    padding = _Padding(trial)
    tested, side = padding.tested, trial.settings.get("side", "both")
    sides = {"left": [padding.contents("left")], "right": [padding.contents("right"), padding.amount()]}
    sides = {name: relations for name, relations in sides.items() if side in (name, "both")}
    comparisons = {name: tested.compare(relations, "the first run") for name, relations in sides.items()}
    if not (failing := [name for name, each in comparisons.items() if each.mismatches]):
        return tested.success(
            comparisons[next(iter(sides))], f"ignores padding on the {' and the '.join(sides)}"
        )
    only = "only " * (len(failing) < len(sides))
    place = f"Padding reaches the real positions, {only}with padding on the {' or the '.join(failing)}."
    return tested.failure(comparisons[failing[0]], sides[failing[0]], place)


class _Padding:
    def __init__(self, trial: Trial) -> None:
        self.axis, self.mask = trial.settings.get("axis", 1), trial.settings.get("mask", "attention_mask")
        self.tested = tested = Property(trial, axis=self.axis)
        tested.require_repeatable()
        model, self.length = tested.model, tested.length
        self.content = [name for name in tested.content if name != self.mask]
        if not model.takes(self.mask) or not self.content:
            raise BuildError(
                f"The op takes no `{self.mask}` beside its data. Name its padding mask under `mask`."
            )
        if self.length < 2 or model.tensors[self.content[0]].dim() < 2:
            raise BuildError(
                "Nothing was proved: padding needs a batch of sequences with two positions or more."
            )
        self.batch = model.tensors[self.content[0]].shape[self.axis == 0]
        self.most = max(1, self.length * 3 // 8)
        self.written = written = model.tensors.get(self.mask)
        if written is not None and written.shape != (self.batch, self.length):
            raise BuildError(
                f"`{self.mask}` has shape {list(written.shape)}, and a padding mask has "
                f"{[self.batch, self.length]}."
            )
        self.marks_padding = self.mask.endswith("padding_mask") or (written is not None and not written.any())
        tested.require_change({name: model.others(name, self.axis) for name in self.content})
        # A pooled result has no positions, even if it has their number by chance.
        shorter = self._shortened(model)
        self.has_positions = isinstance(shorter, Tensor) and shorter.shape != model.plain.shape
        if self.has_positions:
            tested.require_axis()

    def contents(self, side: str) -> Relation:
        """The first sample has the most padding and the second none, since code may look at only one."""
        amounts = torch.tensor([self.most, 0, 1, self.most - 1]).repeat(self.batch)[: self.batch, None]
        real = torch.arange(self.length) >= amounts
        real = real if side == "left" else real.flip(1)

        def run(model: Model, changes: bool) -> list[Piece]:
            tensors = {name: self._refilled(model, name, real) for name in self.content if changes}
            result = model.result(tensors, **self._mask(model, real))
            return [Piece(result, self.length, real=real) if self.has_positions else Piece(result)]

        circumstance = f"With other values in the padding on the {side}"
        return Relation(circumstance, lambda model: run(model, True), lambda model: run(model, False))

    def amount(self) -> Relation:
        """The same sequences with and without padding after them."""
        kept = self.length - self.most
        real = (torch.arange(self.length) < kept).expand(self.batch, -1)

        def padded(model: Model) -> list[Piece]:
            return [
                Piece(model.result(**self._mask(model, real)), self.length * self.has_positions, range(kept))
            ]

        return Relation(
            f"With {self.most} more positions of padding on the right",
            padded,
            lambda model: [Piece(self._shortened(model), kept * self.has_positions)],
        )

    def _shortened(self, model: Model) -> Tensor:
        kept = self.length - self.most
        tensors = {
            name: model.tensors[name].narrow(self.axis, 0, kept)
            for name in self.tested.carriers
            if name != self.mask
        }
        result: Tensor = model.result(
            tensors, **self._mask(model, torch.ones(self.batch, kept, dtype=torch.bool))
        )
        return result

    def _refilled(self, model: Model, name: str, real: Tensor) -> Tensor:
        own, other = (
            each.movedim(self.axis, 1) for each in (model.tensors[name], model.others(name, self.axis))
        )
        keeps = real.to(own.device).reshape(*real.shape, *[1] * (own.dim() - 2))
        return torch.where(keeps, own, other).movedim(1, self.axis).contiguous()

    def _mask(self, model: Model, real: Tensor) -> dict[str, Tensor]:
        """The mask in the op's own convention and dtype."""
        written = model.tensors.get(self.mask)
        dtype = written.dtype if written is not None else torch.bool if self.marks_padding else torch.int64
        mask = (real != self.marks_padding).to(model.subject.device, dtype)
        # A floating mask that marks the padding is added to the scores.
        return {
            self.mask: mask.masked_fill(mask == 1, -torch.inf)
            if self.marks_padding and dtype.is_floating_point
            else mask
        }
