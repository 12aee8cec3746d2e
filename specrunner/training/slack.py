"""How far rounding alone can move a step, found by repeating it with its numbers moved a little."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from specrunner.runtime.torch_internals import buffer_slots
from specrunner.training.batches import Slice
from specrunner.training.comparison import distance, largest
from specrunner.training.loop import Training
from specrunner.training.records import Named
from specrunner.training.step_comparison import Slack

_ROUNDINGS = (4, 16, 64, 64)
"""How far each pair moves a float32, in units of its `eps`. A long sum, as in batch norm, is off by many."""
_MARGIN = 2
# An op that jumps, such as one with exact ties, moves by far more than rounding ever does.
_MOST_OF_LOSS, _MOST_OF_GRADIENT = 0.01, 0.05


def rounding_slack(
    training: Training,
    slices: Sequence[Slice],
    seed: Callable[[], None],
    least_precise: torch.dtype | None = None,
) -> Slack:
    """How far rounding alone can move a step's loss and gradients, found by trying.

    In float32, a network with a million ReLUs soon has one whose input rounds to the other side of zero on a
    rank, and an ill-conditioned one loses digits. No fixed tolerance fits both these and real mistakes. So
    the step is repeated with its weights and inputs moved by a few roundings, in opposite pairs so that one
    of each pair crosses any kink that is that near. The training is left as it was found.

    `least_precise` is for two trainings in different precisions. Its roundings are the ones that count, and
    what they do has no limit: in half precision, a few ReLUs flip in most batches.
    """

    def evaluate(pair: int, sign: int) -> tuple[float, Named]:
        generator = torch.Generator().manual_seed(pair)
        roundings = sign * _ROUNDINGS[pair]
        with _restored(training), torch.enable_grad():
            with torch.no_grad():
                for parameter in training.subject.parameters().values():
                    parameter.copy_(_moved(parameter, roundings, generator, least_precise))
            moved = [
                dataclasses.replace(
                    part,
                    drawn=part.drawn.map(lambda _, each: _moved(each, roundings, generator, least_precise)),
                )
                for part in slices
            ]
            seed()
            return training.find_gradients(moved), training.gradients()

    base_loss, base = evaluate(0, 0)
    loss, gradients = 0.0, dict.fromkeys(base, 0.0)
    for pair in range(len(_ROUNDINGS)):
        for sign in (1, -1):
            other_loss, other = evaluate(pair, sign)
            loss = max(loss, abs(other_loss - base_loss))
            for name in gradients.keys() & other.keys():
                gradients[name] = max(gradients[name], distance(other[name], base[name]))
    if not math.isclose(evaluate(0, 0)[0], base_loss, rel_tol=1e-6):
        # The op has state that we cannot restore, so what moved was not rounding.
        return Slack()
    most = _MOST_OF_GRADIENT * max(map(largest, base.values()), default=0)
    if least_precise and least_precise.itemsize < 4:
        most = math.inf
    return Slack(
        min(_MARGIN * loss, _MOST_OF_LOSS * abs(base_loss)),
        {name: min(_MARGIN * spread, most) for name, spread in gradients.items()},
    )


def _moved(tensor: Tensor, roundings: int, generator: torch.Generator, dtype: torch.dtype | None) -> Tensor:
    if not tensor.is_floating_point() or tensor.layout is not torch.strided:
        return tensor
    # Half precision adds up in float32, so it rounds only once.
    format_ = torch.finfo(dtype or tensor.dtype)
    size = (max(-1, min(roundings, 1)) if format_.bits < 32 else roundings) * format_.eps
    directions = 2 * torch.randint(2, tensor.shape, generator=generator).to(tensor) - 1
    own = tensor.detach()
    # Masks and labels hold whole numbers, which an op may test for equality.
    moved = own if torch.equal(own, own.round()) else own.clone().add_(own * size * directions)
    return moved.requires_grad_(tensor.requires_grad)


@contextmanager
def _restored(training: Training) -> Iterator[None]:
    subject = training.subject
    tensors = [(each, each.detach().clone()) for each in (subject.parameters() | subject.buffers()).values()]
    gradients = [(each, each.grad) for each in subject.parameters().values()]
    layers = [
        (layer, dict(vars(layer)), dict(buffer_slots(layer))) for layer in training.mode.replica.modules()
    ]
    try:
        yield
    finally:
        for layer, attributes, buffers in layers:
            vars(layer).update(attributes)
            buffer_slots(layer).update(buffers)
        with torch.no_grad():
            for tensor, value in tensors:
                tensor.copy_(value)
        for parameter, gradient in gradients:
            parameter.grad = gradient
