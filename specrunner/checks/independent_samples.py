"""`independent_samples`: a sample's output is the same alone, in another order and among other samples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from specrunner.core.results import Verdict
from specrunner.runtime.errors import BuildError
from specrunner.runtime.properties import Model, Piece, Property, Relation
from specrunner.runtime.torch_internals import BatchNorm
from specrunner.runtime.trial import Trial


def check(trial: Trial) -> Verdict:
    """Runs samples in other batches, and compares their outputs with those in the written batch."""
    axis = trial.settings.get("axis", 0)
    tested = Property(trial, axis=axis)
    tested.require_axis()
    tested.require_repeatable()
    if not (size := tested.length):
        raise BuildError("Nothing was proved: the batch is empty.")
    tested.require_change({name: tested.model.others(name, -1) for name in tested.content})

    def relation(circumstance: str, batch: Sequence[int]) -> Relation:
        """Numbers from `size` on stand for other samples."""
        places = [place for place, sample in enumerate(batch) if sample < size]

        def changed(model: Model) -> list[Piece]:
            index = torch.tensor(batch, device=model.subject.device)
            tensors = {}
            for name in tested.carriers:
                own = model.tensors[name]
                others = model.others(name, -1) if name in tested.content else own
                tensors[name] = torch.cat([own, others], axis).index_select(axis, index)
            return [Piece(model.result(tensors), len(batch), places)]

        return Relation(
            circumstance, changed, lambda model: [Piece(model.plain, size, [batch[each] for each in places])]
        )

    last = size - 1
    among = [
        relation(
            "With every sample but the first replaced", [0, *range(size + 1, 2 * size)] if last else [0, 1]
        )
    ]
    among += [
        relation(
            "With every sample but the last replaced", [*range(size, size + last), last] if last else [1, 0]
        )
    ]
    groups = {"A sample's result depends on the other samples in its batch.": among}
    if last:
        groups["A sample's result depends on its place in the batch."] = [
            relation("In another order", [last, *range(last)])
        ]
        alone = [relation(f"With sample {sample} alone", [sample]) for sample in (0, last)]
        groups["A sample's result is another when it is alone."] = alone
    for place, relations in groups.items():
        if (comparison := tested.compare(relations, "the result in the written batch")).mismatches:
            return tested.failure(comparison, relations, place, *_usual_causes(tested.model, axis))
    return tested.success(comparison, f"is the same for each sample along axis {axis}, whatever its batch")


def _usual_causes(model: Model, axis: int) -> Iterator[str]:
    """Layers of torch that mix samples when they are used in the wrong way."""
    layers = list(op.modules()) if isinstance(op := model.subject.model, torch.nn.Module) else []
    if any(isinstance(each, BatchNorm) and each.training for each in layers):
        yield "Batch norm mixes samples while it trains. To check the model as it predicts, set `eval: true`."
    if axis == 0 and any(getattr(each, "batch_first", None) is False for each in layers):
        yield (
            "A layer has `batch_first: false`, and so takes axis 1 for the samples. "
            "Give it `batch_first: true` or, if your inputs have the samples on axis 1, set `axis: 1`."
        )
