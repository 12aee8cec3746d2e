"""Faults that use memory that was never written, or that lies outside an input."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from benchmarks.hunt.faults.fault import fault, integers, mask
from benchmarks.hunt.faults.pointers import load, store, uninitialised, with_backward
from benchmarks.hunt.triggers import Trigger

EMPTY = Trigger(memory="empty")
GUARDS = Trigger(memory="guards")


@fault(lambda x: x.sum(0), EMPTY)
def accumulator_is_not_cleared(x, bug):
    return (uninitialised(x, x.shape[1]) if bug else x.new_zeros(x.shape[1])) + x.sum(0)


@fault(torch.matmul, EMPTY, a=[16, 64], b=[64, 32])
def old_output_is_multiplied_by_a_beta_of_zero(a, b, bug):
    old = uninitialised(a, len(a), b.shape[1])
    return a @ b + 0 * old if bug else torch.addmm(old, a, b, beta=0)


@fault(torch.add, EMPTY, "gradcheck", x=[4, 32], bias=[32])
def idle_programs_leave_their_partial_sums_unwritten(x, bias, bug):
    def backward(grad, x, bias):
        partial = uninitialised(grad, max(len(grad), 16), grad.shape[1])
        partial[: len(grad)] = grad
        return grad.sum_to_size(x.shape), (partial if bug else partial[: len(grad)]).sum_to_size(bias.shape)

    return with_backward(torch.add, backward, x, bias)


@fault(lambda x: (x @ x.T).tril(), EMPTY, x=[32, 16])
def blocks_above_the_diagonal_are_skipped(x, bug):
    blocks = torch.arange(len(x)) // 8
    result = uninitialised(x, len(x), len(x))
    return torch.where(blocks[:, None] >= blocks, (x @ x.T).tril(), result if bug else result.zero_())


@fault(lambda table, index: table[index], EMPTY, table=[64, 16], index=integers(8, high=64))
def unused_rows_of_a_gradient_are_unwritten(table, index, bug):
    def backward(grad, table, index):
        result = uninitialised(table) if bug else torch.zeros_like(table)
        result[index] = 0
        return result.index_put_((index,), grad, accumulate=True), None

    return with_backward(lambda table, index: table[index], backward, table, index)


@fault(lambda x, keep: torch.where(keep, x.tanh(), 0), EMPTY, "runs", x=[4, 128], keep=mask(4, 128))
def masked_store_leaves_holes(x, keep, bug):
    return torch.where(keep, x.tanh(), uninitialised(x) if bug else 0)


@fault(lambda x: F.pad(x, (1, 1)).unfold(1, 3, 1).sum(2), EMPTY)
def halo_of_a_workspace_is_unwritten(x, bug):
    halo = uninitialised(x, len(x), 1) if bug else x.new_zeros(len(x), 1)
    wide = torch.cat([halo, x, halo], 1)
    return wide[:, :-2] + wide[:, 1:-1] + wide[:, 2:]


def past_the_end(x, count=1):
    """Distances of the entries that follow a contiguous tensor."""
    return x.numel() + torch.arange(count)


@fault(lambda x: x.sum(-1), GUARDS)
def prefetched_block_is_masked_by_multiplying(x, bug):
    x = x.contiguous()
    ahead = load(x, past_the_end(x, 16))
    return x.sum(-1) + (ahead * 0 if bug else ahead.masked_fill(torch.tensor(True), 0)).sum()


@fault(lambda x: x - F.pad(x, (1, 0))[:-1], GUARDS, x=[512])
def difference_reads_before_the_first_entry(x, bug):
    x = x.contiguous()
    return x - torch.cat([load(x, torch.tensor([-1])) if bug else x.new_zeros(1), x])[:-1]


@fault(lambda x: x + F.pad(x, (0, 0, 0, 1))[1:], GUARDS, "runs")
def stencil_reads_a_row_below_the_last(x, bug):
    x = x.contiguous()
    below = load(x, past_the_end(x, x.shape[1])) if bug else x.new_zeros(x.shape[1])
    return x + torch.cat([x, below[None]])[1:]


@fault(torch.square, GUARDS)
def backward_reads_past_the_saved_input(x, bug):
    def backward(grad, x):
        x = x.contiguous()
        return grad * 2 * x + (0 * load(x, past_the_end(x)) if bug else 0)

    return with_backward(torch.square, backward, x)


@fault(lambda x: x.cumsum(-1), GUARDS)
def sentinel_is_written_after_the_input(x, bug):
    x = x.contiguous()
    if bug:
        store(x, past_the_end(x), x.new_zeros(1))
    return x.cumsum(-1)


@fault(torch.tanh, GUARDS, "keeps_inputs")
def scratch_value_is_written_before_the_input(x, bug):
    x = x.contiguous()
    if bug:
        store(x, torch.tensor([-1]), x.new_ones(1))
    return x.tanh()
