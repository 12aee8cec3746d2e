"""Batch norm over the samples of all ranks. torch's own runs only on accelerators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.runtime.errors import BuildError
from specrunner.runtime.subject import Subject
from specrunner.runtime.torch_internals import BatchNorm, check_batch_norm_input, child_slots
from specrunner.training.context import ProcessGroupContext, RankContext


def synchronise_batch_norms(subject: Subject, context: RankContext) -> None:
    """Replaces the op's batch norms with ones that take their statistics over all ranks."""
    model = subject.model
    if not isinstance(model, nn.Module) or not any(isinstance(each, BatchNorm) for each in model.modules()):
        raise BuildError("`sync_batchnorm` has no effect, since the op has no batch norm. Remove it.")
    if isinstance(context, ProcessGroupContext) and context.device.type != "cpu":
        subject.model = nn.SyncBatchNorm.convert_sync_batchnorm(model, context.group)
    elif context.in_group or context.world_size > 1:
        subject.model = _converted(model, context)


def batch_norms_in_use(subject: Subject) -> list[str]:
    """The layers that take their statistics from the batch."""
    return [
        prefix + name or type(layer).__name__
        for prefix, module in subject.modules().items()
        for name, layer in module.named_modules()
        if isinstance(layer, BatchNorm) and _uses_the_batch(layer)
    ]


class SyncBatchNorm(BatchNorm):
    """Takes over a layer's parameters, buffers and hooks.

    It sums twice, for the mean and then for the squares around it: one pass over raw squares loses all
    digits of the variance in float32 when the mean is large.
    """

    def __init__(self, layer: BatchNorm, context: RankContext) -> None:
        nn.Module.__init__(self)
        vars(self).update(vars(layer))
        self.context = context
        # In a tuple, or the layer would become a child, with its state under two names.
        self.original = (layer,)

    def forward(self, input: Tensor) -> Tensor:
        check_batch_norm_input(self.original[0], input)
        if not _uses_the_batch(self):
            statistics = (self.running_mean, self.running_var)
            return nn.functional.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)
        wide = input.to(torch.promote_types(input.dtype, torch.float32))
        axes = [0, *range(2, input.dim())]
        by_channel = [1, input.shape[1]] + [1] * (input.dim() - 2)
        own_count = wide.new_full((1,), input.numel() // input.shape[1])
        sums = _total(torch.cat([wide.sum(axes), own_count]), self.context)
        if (count := sums[-1].item()) < 2:
            raise ValueError(f"Expected more than 1 value per channel when training, got {count:g} in all")
        mean = sums[:-1] / count
        centred = wide - mean.view(by_channel)
        variance = _total(centred.square().sum(axes), self.context) / count
        if self.training and self.track_running_stats:
            self._track(mean, variance * count / (count - 1))
        output: Tensor = centred * (variance + self.eps).rsqrt().view(by_channel)
        if self.weight is not None:
            output = output * self.weight.view(by_channel)
        if self.bias is not None:
            output = output + self.bias.view(by_channel)
        return output.to(input.dtype)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None or self.num_batches_tracked is None:
            return
        self.num_batches_tracked.add_(1)
        share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        for running, new in ((self.running_mean, mean), (self.running_var, variance)):
            running.lerp_(new.to(running.dtype), share)


class _Total(torch.autograd.Function):
    """Every rank's loss depends on the sum, so each term's gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, context: RankContext) -> Tensor:
        ctx.context = context
        return context.total(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _total(gradient, ctx.context), None


_total: Callable[[Tensor, RankContext], Tensor] = _Total.apply


def _uses_the_batch(layer: BatchNorm) -> bool:
    return layer.training or layer.running_mean is None


def _converted(module: nn.Module, context: RankContext) -> nn.Module:
    if isinstance(module, BatchNorm):
        return SyncBatchNorm(module, context)
    for name, child in list(child_slots(module).items()):
        if child is not None:
            module.add_module(name, _converted(child, context))
    return module
