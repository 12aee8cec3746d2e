"""A test's loss on one slice: its own formula, or the distance from a random target."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from specrunner.core.values import Formula
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.inputs import Arguments
from specrunner.runtime.names import used_by
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.seeds import derived_seed
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import is_inexact
from specrunner.training.batches import Slice
from specrunner.training.context import RankContext


class Loss:
    """Computes the loss of one slice from the op's output."""

    def __init__(
        self,
        formula: Formula | None,
        subject: Subject,
        context: RankContext,
        whole: Callable[[Tensor], Tensor] = lambda tensor: tensor,
    ) -> None:
        """`whole` gathers an output or a loss that is sharded."""
        self._whole = whole
        self._formula = formula
        self._subject = subject
        self._place = {"rank": context.rank, "world_size": context.world_size}
        names = dict.fromkeys(["output", "model", *self._place, *subject.arguments.named])
        self._function = subject.values.function(formula, names) if formula else None
        self.needs_output = formula is None or "output" in formula.names
        self.calls_model = self.needs_output or bool(formula and re.search(r"\bmodel\s*\(", formula.code))
        """False for a formula that reaches it some other way: `model.encode(x)`, `mylib.loss(model)`."""
        self.targets: dict[tuple[str, int], Tensor] = {}
        """Those of the default loss, by the name and width of the output."""

    def __call__(self, part: Slice, arguments: Arguments, model: Callable[..., Any], output: Any) -> Tensor:
        if not (self._formula and self._function):
            return self._distance_from_target(part, output)
        scope = {**self._place, **arguments.named, "output": output, "model": model}
        with op_code("loss"), self._subject.autocast():
            loss = self._function(**used_by(self._formula, scope))
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.is_floating_point():
            found = f"a {loss.dtype} of shape {list(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
            raise BuildError(
                f"The loss must be a tensor with one real number, but `{self._formula.text}` is {found:.60}.",
                "End it with `.mean()`.",
            )
        return self._whole(loss).sum()

    def _distance_from_target(self, part: Slice, output: Any) -> Tensor:
        outputs = {name: t for name, t in tensors_in(output, "output").items() if is_inexact(t.dtype)}
        if not outputs:
            raise BuildError("The output has no floating tensor to train on. Write a `loss` under `train`.")
        distances = []
        for name, tensor in outputs.items():
            dense = self._whole(tensor).to_dense().to(torch.promote_types(tensor.dtype, torch.float32))
            target = self._target(name, 1 if _ends_with_samples(dense, part) else dense.shape[-1])
            difference = dense - target.to(dense.device, dense.dtype)
            distances.append(difference.abs().square().sum() / max(difference.numel(), 1))
        return sum(distances[1:], distances[0])

    def _target(self, name: str, width: int) -> Tensor:
        """It varies along the last axis only, since nothing says which other one holds the samples."""
        if (name, width) not in self.targets:
            random = np.random.RandomState(derived_seed(self._subject.setup.seed, f"<target {name}>", 0))
            self.targets[name, width] = torch.from_numpy(random.standard_normal(width))
        return self.targets[name, width]


def _ends_with_samples(output: Tensor, part: Slice) -> bool:
    """The answer must be the same for a slice as for the whole batch."""
    tensors = part.drawn.tensors()
    if output.dim() < 2 or any(0 < axis == tensors[name].dim() - 1 for name, axis in part.axes.items()):
        return True
    *others, last = output.shape
    return last == part.size > 0 and all(size % last for size in others)
