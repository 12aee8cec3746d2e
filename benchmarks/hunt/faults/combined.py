"""Faults that need conditions of two families at once."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F

from benchmarks.hunt.faults.fault import fault, integers, mask
from benchmarks.hunt.faults.pointers import (
    as_if_contiguous,
    dense_offsets,
    load,
    padded,
    uninitialised,
    with_backward,
)
from benchmarks.hunt.faults.values import row_losses
from benchmarks.hunt.triggers import (
    Trigger,
    channels_last,
    first_row,
    last_entry,
    scaled,
    shifted,
    sliced,
    transposed,
)

RAGGED = {128: 127}


@fault(lambda x: x.amax(-1), Trigger(sizes=RAGGED, values={"x": shifted(-10)}))
def maximum_sees_zeros_in_the_padding(x, bug):
    return padded(x, 32, 0.0 if bug else -math.inf).amax(-1)


@fault(lambda x: x.amax(-1) - x.amin(-1), Trigger(sizes=RAGGED, values={"x": shifted(10)}))
def range_sees_zeros_in_the_padding(x, bug):
    return padded(x, 32, -math.inf).amax(-1) - padded(x, 32, 0.0 if bug else math.inf).amin(-1)


@fault(lambda x: x.var(-1, correction=0), Trigger(sizes=RAGGED, values={"x": shifted(10)}))
def variance_subtracts_the_mean_from_the_padding(x, bug):
    mean = x.mean(-1, keepdim=True)
    return (padded(x, 32) - mean if bug else padded(x - mean, 32)).square().sum(-1) / x.shape[1]


@fault(lambda x: x.logsumexp(-1), Trigger(sizes=RAGGED, values={"x": scaled(1000)}))
def maximum_leaves_out_the_tail(x, bug):
    peak = x[:, : x.shape[1] // 64 * 64 or None if bug else None].amax(-1).detach()
    return (x - peak[:, None]).exp().sum(-1).log() + peak


@fault(F.softplus, Trigger(sizes={128: 2049}, values={"x": scaled(100)}), "runs")
def kernel_for_long_rows_overflows(x, bug):
    return x.exp().log1p() if bug and x.shape[1] > 1024 else -F.logsigmoid(-x)


@fault(lambda x: x.square().sum(), Trigger(sizes={512: 511}, memory="guards"), x=[512])
def last_block_is_loaded_without_a_mask(x, bug):
    x = x.contiguous()
    beyond = len(x) + torch.arange(-len(x) % 64 if bug else 0)
    return torch.cat([x, load(x, beyond)]).square().sum()


@fault(lambda x: x.sum(-1), Trigger(sizes=RAGGED, memory="empty"))
def padding_of_a_workspace_is_unwritten(x, bug):
    padding = uninitialised(x, len(x), -x.shape[1] % 32)
    return torch.cat([x, padding if bug else padding.zero_()], 1).sum(-1)


@fault(torch.tanh, Trigger(sizes=RAGGED, layouts={"x": transposed}))
def loop_over_the_tail_ignores_strides(x, bug):
    body = x.shape[1] // 8 * 8
    return torch.cat([x[:, :body], (as_if_contiguous(x) if bug else x)[:, body:]], 1).tanh()


@fault(lambda x: x.softmax(-1), Trigger(sizes={128: 2049}, layouts={"x": sliced}))
def kernel_for_long_rows_ignores_strides(x, bug):
    return (as_if_contiguous(x) if bug and x.shape[1] > 1024 else x).softmax(-1)


@fault(torch.sin, Trigger(sizes={4: 1}, expanded_gradient=True))
def backward_for_one_row_ignores_strides(x, bug):
    def backward(grad, x):
        return (load(grad, dense_offsets(grad)) if bug and len(x) == 1 else grad) * x.cos()

    return with_backward(torch.sin, backward, x)


@fault(torch.sigmoid, Trigger(sizes={8: 7}, layouts={"x": channels_last}), x=[2, 8, 16, 16])
def kernel_for_channels_last_needs_groups_of_four(x, bug):
    is_last = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
    done = x.shape[1] // 4 * 4 if bug and is_last else x.shape[1]
    return torch.cat([x[:, :done].sigmoid(), x[:, done:]], 1)


@fault(lambda x: x.log_softmax(-1), Trigger(values={"x": scaled(100)}, layouts={"x": transposed}))
def fallback_for_strided_rows_overflows(x, bug):
    return x - x.exp().sum(-1, keepdim=True).log() if bug and x.stride(1) != 1 else x.log_softmax(-1)


@fault(
    lambda x, keep: (x * keep).sum(-1),
    Trigger(values={"keep": first_row(False)}, memory="empty"),
    x=[4, 128],
    keep=mask(4, 128),
)
def fully_masked_row_returns_early(x, keep, bug):
    sums = (x * keep).sum(-1)
    return torch.where(keep.any(-1), sums, uninitialised(sums) if bug else 0)


@fault(
    row_losses,
    Trigger(values={"labels": last_entry(-100)}, memory="empty"),
    logits=[8, 128],
    labels=integers(8, high=128),
)
def gradient_of_an_ignored_row_is_unwritten(logits, labels, bug):
    def backward(grad, logits, labels):
        slopes = logits.softmax(-1) - (torch.arange(logits.shape[1]) == labels[:, None]).to(grad.dtype)
        rest = uninitialised(logits) if bug else 0
        return torch.where((labels != -100)[:, None], slopes * grad[:, None], rest), None

    return with_backward(row_losses, backward, logits, labels)


@fault(torch.square, Trigger(sizes=RAGGED, reuse="two forwards"))
def padded_copy_is_saved_in_a_shared_workspace(x, bug, state):
    saved = state if bug and x.shape[1] % 32 else {}
    saved["copy"] = padded(x.detach(), 32)
    return with_backward(torch.square, lambda grad, x: grad * 2 * saved["copy"][:, : x.shape[1]], x)
