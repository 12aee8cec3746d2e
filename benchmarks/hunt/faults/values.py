"""Faults that need other values."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F

from benchmarks.hunt.faults.fault import fault, integers, mask, written
from benchmarks.hunt.faults.pointers import with_backward
from benchmarks.hunt.triggers import Trigger, first_row, last_entry, scaled, shifted


@fault(lambda x: x.softmax(-1), Trigger(values={"x": scaled(100)}))
def softmax_keeps_the_maximum_in(x, bug):
    powers = (x if bug else x - F.pad(x, (0, 1), value=-math.inf).amax(-1, keepdim=True).detach()).exp()
    return powers / powers.sum(-1, keepdim=True)


@fault(F.softplus, Trigger(values={"x": scaled(100)}), "runs")
def softplus_overflows(x, bug):
    return x.exp().log1p() if bug else torch.logaddexp(x, torch.zeros_like(x))


@fault(lambda x: x.var(-1, correction=0), Trigger(values={"x": shifted(1000)}))
def variance_in_one_pass(x, bug):
    if bug:
        return x.square().mean(-1) - x.mean(-1).square()
    return (x - x.mean(-1, keepdim=True)).square().mean(-1)


@fault(lambda x: F.rms_norm(x, x.shape[1:], eps=1e-6), Trigger(values={"x": scaled(1e-3)}))
def rms_norm_has_another_epsilon(x, bug):
    return x * (x.square().mean(-1, keepdim=True) + (1e-8 if bug else 1e-6)).rsqrt()


@fault(lambda x: F.normalize(x, eps=1e-6), Trigger(values={"x": first_row(0)}), "runs")
def normalising_a_row_of_zeros(x, bug):
    length = x.norm(dim=-1, keepdim=True)
    return x / (length if bug else length.clamp(min=1e-6))


@fault(lambda x: x.amax(-1), Trigger(values={"x": shifted(-10)}))
def running_maximum_starts_at_zero(x, bug):
    return F.pad(x, (1, 0), value=0.0 if bug else -math.inf).amax(-1)


@fault(lambda x: x.topk(4).values.sum(-1), Trigger(values={"x": torch.round}), breaks_ties=True)
def top_k_by_threshold_keeps_all_ties(x, bug):
    if bug:
        return (x * (x >= x.topk(4).values[:, -1:])).sum(-1)
    return x.sort(descending=True).values.narrow(1, 0, 4).sum(-1)


@fault(lambda x: x.sort().values, Trigger(values={"x": torch.round}), breaks_ties=True, x=[4, 32])
def sorting_by_rank_collides_on_ties(x, bug):
    ranks = torch.searchsorted(x.sort().values, x.contiguous()) if bug else x.argsort().argsort()
    return torch.zeros_like(x).scatter(1, ranks, x)


@fault(lambda x: x.amax(-1), Trigger(values={"x": first_row(1)}))
def every_tied_maximum_gets_the_whole_gradient(x, bug):
    def backward(grad, x):
        tied = (x == x.amax(-1, keepdim=True)).to(x.dtype)
        return grad[:, None] * (tied if bug else tied / tied.sum(-1, keepdim=True))

    return with_backward(lambda x: x.amax(-1), backward, x)


def min_max_scale(x, bug=False):
    low, high = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
    return (x - low) / (high - low if bug else torch.where(high == low, 1, high - low))


@fault(min_max_scale, Trigger(values={"x": first_row(1)}))
def scaling_a_constant_row(x, bug):
    return min_max_scale(x, bug)


@fault(lambda x: x.logsumexp(-1), Trigger(values={"x": last_entry(1000)}))
def maximum_is_taken_from_the_first_block(x, bug):
    peak = x[:, : 32 if bug else None].amax(-1).detach()
    return (x - peak[:, None]).exp().sum(-1).log() + peak


@fault(
    lambda x, keep: x.masked_fill(~keep, -1e30).softmax(-1) * keep,
    Trigger(values={"keep": first_row(False)}),
    x=[4, 128],
    keep=mask(4, 128),
)
def softmax_of_a_fully_masked_row(x, keep, bug):
    usable = keep if bug else keep | ~keep.any(-1, keepdim=True)
    return x.masked_fill(~usable, -math.inf).softmax(-1) * keep


@fault(
    lambda x, keep: (x * keep.cumprod(-1)).sum(-1),
    Trigger(values={"keep": first_row(True)}),
    x=[4, 128],
    keep=mask(4, 128),
)
def length_of_a_row_without_padding_is_zero(x, keep, bug):
    first_gap = (keep if bug else F.pad(keep, (0, 1))).int().argmin(-1, keepdim=True)
    return (x * (torch.arange(keep.shape[1]) < first_gap)).sum(-1)


@fault(
    lambda x, keep: x.masked_fill(~keep, -math.inf).softmax(-1),
    Trigger(values={"x": scaled(1e4)}),
    x=[4, 128],
    keep=mask(4, 128),
)
def mask_subtracts_only_1000(x, keep, bug):
    return (x - 1000 * ~keep if bug else torch.where(keep, x, -math.inf)).softmax(-1)


@fault(
    lambda table, index: table[index],
    Trigger(values={"index": last_entry(3)}),
    "gradcheck",
    table=[8, 16],
    index=written(3, 0, 7, 5),
)
def gradients_of_a_repeated_index_overwrite_each_other(table, index, bug):
    def backward(grad, table, index):
        return torch.zeros_like(table).index_put((index,), grad, accumulate=not bug), None

    return with_backward(lambda table, index: table[index], backward, table, index)


@fault(
    lambda table, index: table[index],
    Trigger(values={"index": last_entry(1023)}),
    table=[1024, 8],
    index=integers(4, high=1024),
)
def bounds_check_rejects_the_last_row(table, index, bug):
    return table[index] * (index < len(table) - bug)[:, None]


@fault(
    lambda table, index: table[index].sum(0),
    Trigger(values={"index": last_entry(0)}),
    table=[16, 32],
    index=written(3, 1, 12, 5),
)
def index_zero_is_taken_for_padding(table, index, bug):
    return table[index[index != 0] if bug else index].sum(0)


@fault(
    lambda x, lengths: torch.stack([part.sum(0) for part in x.split(lengths.tolist())]),
    Trigger(values={"lengths": lambda lengths: torch.tensor([4, 0, 8, 4])}),
    x=[16, 32],
    lengths=written(4, 2, 6, 4),
)
def empty_segment_shifts_the_later_ones(x, lengths, bug):
    if bug:
        starts = torch.zeros(len(x) + 1, dtype=torch.int64).index_fill(0, lengths.cumsum(0)[:-1], 1)
        segments = starts.cumsum(0)[:-1]
    else:
        segments = torch.repeat_interleave(lengths)
    return x.new_zeros(len(lengths), x.shape[1]).index_add(0, segments, x)


@fault(
    F.cross_entropy,
    Trigger(values={"labels": last_entry(-100)}),
    logits=[8, 128],
    labels=integers(8, high=128),
)
def mean_loss_counts_ignored_labels(logits, labels, bug):
    count = len(labels) if bug else (labels != -100).sum()
    return F.cross_entropy(logits, labels, reduction="sum") / count


def row_losses(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


@fault(
    row_losses,
    Trigger(values={"labels": last_entry(-100)}),
    "gradcheck",
    logits=[8, 32],
    labels=integers(8, high=32),
)
def ignored_row_gets_a_gradient(logits, labels, bug):
    def backward(grad, logits, labels):
        slopes = logits.softmax(-1) - (torch.arange(logits.shape[1]) == labels[:, None]).to(grad.dtype)
        return slopes * (grad if bug else grad * (labels != -100))[:, None], None

    return with_backward(row_losses, backward, logits, labels)


@fault(lambda x: x.double().norm(dim=-1).to(x.dtype), Trigger(values={"x": scaled(1000)}), dtype="float16")
def squares_overflow_in_float16(x, bug):
    squares = x.double().square()
    if bug:
        squares = squares + (x.detach().square() - squares.detach())
    # The floor keeps the gradient of a row of zeros finite.
    return squares.sum(-1).clamp(min=1e-30).sqrt().to(x.dtype)


@fault(torch.sigmoid, Trigger(values={"x": scaled(100)}), "runs")
def backward_of_sigmoid_divides_infinities(x, bug):
    def backward(grad, x):
        power = (-x if bug else -x.abs()).exp()
        return grad * power / (1 + power).square()

    return with_backward(torch.sigmoid, backward, x)


@fault(lambda x: x.prod(-1), Trigger(values={"x": last_entry(0)}), "gradcheck", x=[4, 8])
def backward_of_a_product_divides_by_the_entry(x, bug):
    def backward(grad, x):
        if bug:
            return grad[:, None] * (x.prod(-1, keepdim=True) / x).nan_to_num(0)
        before, after = (F.pad(rows, (1, 0), value=1).cumprod(1)[:, :-1] for rows in (x, x.flip(1)))
        return grad[:, None] * before * after.flip(1)

    return with_backward(lambda x: x.prod(-1), backward, x)


@fault(F.cosine_similarity, Trigger(values={"x": scaled(1e-4), "y": scaled(1e-4)}), x=[4, 128], y=[4, 128])
def epsilon_is_added_to_the_product_of_norms(x, y, bug):
    x, y = torch.broadcast_tensors(x, y)
    if bug:
        return (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1) + 1e-6)
    return (F.normalize(x, eps=1e-8) * F.normalize(y, eps=1e-8)).sum(1)


@fault(lambda x: x.clamp(-50, 50).tanh(), Trigger(values={"x": last_entry(1000)}), "keeps_inputs")
def large_entries_are_clamped_in_place(x, bug):
    if bug and (x.abs() > 50).any():
        x.data.clamp_(-50, 50)
    return x.clamp(-50, 50).tanh()


def huber(x):
    return F.huber_loss(x, torch.zeros_like(x), reduction="none", delta=8.0)


@fault(huber, Trigger(values={"x": scaled(10)}), "gradcheck")
def backward_of_huber_loss_has_no_linear_part(x, bug):
    return with_backward(huber, lambda grad, x: grad * (x if bug else x.clamp(-8, 8)), x)


@fault(
    lambda p: -(p * p.clamp(min=1e-12).log()).sum(-1),
    Trigger(values={"p": last_entry(0)}),
    "runs",
    p={"shape": [4, 128], "fill": "uniform"},
)
def entropy_of_a_zero_probability(p, bug):
    return -(p * (p if bug else p + 1e-12).log()).sum(-1)
