"""The likeliest inputs for a saved model: those that its file records, or that its first layer takes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from specrunner.authoring.worker.parameters import op_overloads
from specrunner.core.values import Filled, Traits, Value
from specrunner.runtime.saved_models import SavedModel
from specrunner.runtime.signatures import Wanted
from specrunner.runtime.tensors import name_of

_SIDES = (32, 28, 224, 8, 64, 96, 128, 256, 299, 384, 512)
"""For an axis that is not the batch. A network that flattens its image takes only one."""


def likely_inputs(model: SavedModel) -> Iterator[tuple[dict[str, Value], dict[str, Value]]]:
    """Pairs of `inputs` and `options`, best first."""
    wanted = model.wanted or _of_first_layer(model.fresh())
    is_image = any(len(each.shape or ()) > 3 for each in wanted)
    for side in (_SIDES if is_image else (8, *_SIDES)) if wanted else ():
        for batch in (2, 1):
            tensors = [(each.name, _tensor(each, batch, side, model.dtype)) for each in wanted]
            # A program does not say which of them it takes by name.
            for count in range(len(tensors), -1, -1) if model.wanted else (1,):
                inputs = {re.sub(r"\W|^(?=\d)", "_", name): each for name, each in tensors[:count]}
                yield inputs, dict(tensors[count:])


def _of_first_layer(module: nn.Module) -> Sequence[Wanted]:
    required = [each.name for each in op_overloads(module)[0].parameters if each.required]
    weight = next((each for each in module.parameters() if each.dim() > 1), None)
    if required == ["input_ids"]:
        return [Wanted("input_ids", (None, None), torch.int64)]
    if len(required) != 1 or weight is None:
        return []
    shape = (None, weight.shape[1], *(None for _ in weight.shape[2:]))
    return [Wanted(required[0], shape, None)]


def _tensor(wanted: Wanted, batch: int, side: int, model_dtype: str) -> Value:
    sizes = enumerate(wanted.shape or ())
    shape = tuple(size if size is not None else side if axis else batch for axis, size in sizes)
    dtype = name_of(wanted.dtype) if wanted.dtype else model_dtype
    traits = Traits(None if dtype == model_dtype else dtype)
    if "float" in dtype or "complex" in dtype:
        return Filled(shape, "normal", {}, traits)
    if "mask" in wanted.name or dtype == "bool" or math.prod(shape) == 1:
        return Filled(shape, "ones", {}, traits)
    if "type" in wanted.name:
        return Filled(shape, "zeros", {}, traits)
    high = 256 if dtype == "uint8" else 5 if "ids" in wanted.name else 2
    return Filled(shape, "integers", {"high": high}, Traits() if dtype == "int64" else traits)
