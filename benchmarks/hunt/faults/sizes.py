"""Faults that need another size."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F

from benchmarks.hunt.faults.fault import fault, integers
from benchmarks.hunt.faults.pointers import padded, with_backward
from benchmarks.hunt.triggers import Trigger


@fault(lambda x: x.sum(-1), Trigger(sizes={128: 129}))
def sum_drops_the_last_partial_block(x, bug):
    if bug:
        x = x[:, : x.shape[1] // 64 * 64]
    return padded(x, 64).unflatten(1, (math.ceil(x.shape[1] / 64), 64)).sum(2).sum(1)


@fault(lambda x: x.softmax(-1), Trigger(sizes={128: 65}))
def softmax_pads_with_zero(x, bug):
    return padded(x, 32, 0.0 if bug else -math.inf).softmax(-1)[:, : x.shape[1]]


@fault(lambda x: F.rms_norm(x, x.shape[1:], eps=1e-6), Trigger(sizes={128: 127}))
def rms_norm_divides_by_the_block_size(x, bug):
    count = 1 << (x.shape[1] - 1).bit_length() if bug else x.shape[1]
    return x * (x.square().sum(-1, keepdim=True) / count + 1e-6).rsqrt()


@fault(lambda x: x.logsumexp(-1), Trigger(sizes={4: 1}))
def squeeze_drops_a_batch_of_one(x, bug):
    kept = x.logsumexp(-1, keepdim=True)
    return kept.squeeze() if bug else kept.squeeze(-1)


@fault(lambda x: x.square().sum((1, 2)), Trigger(sizes={4: 0}), x=[4, 8, 16])
def reshape_of_an_empty_batch(x, bug):
    return (x.reshape(len(x), -1) if bug else x.flatten(1)).square().sum(1)


@fault(lambda x: x.log_softmax(-1), Trigger(sizes={128: 3000}))
def block_size_is_capped_at_2048(x, bug):
    return x - x[:, : 2048 if bug else None].logsumexp(-1, keepdim=True)


@fault(torch.sigmoid, Trigger(sizes={4: 2000}))
def grid_is_capped_at_1024_rows(x, bug):
    y = x.sigmoid()
    return torch.cat([y[:1024], 0 * y[1024:]]) if bug else y


@fault(torch.mul, Trigger(sizes={8: 9}), "gradcheck", x=[8, 32], weight=[32])
def weight_gradient_drops_leftover_rows(x, weight, bug):
    def backward(grad, x, weight):
        rows = (grad * x)[: len(x) // 4 * 4 if bug else None]
        return (grad * weight).sum_to_size(x.shape), rows.sum_to_size(weight.shape)

    return with_backward(torch.mul, backward, x, weight)


@fault(F.silu, Trigger(sizes={4: 3, 128: 127}))
def pairs_skip_the_last_entry(x, bug):
    flat = x.flatten()
    done = len(flat) // 2 * 2 if bug else len(flat)
    return torch.cat([flat[:done] * flat[:done].sigmoid(), flat[done:]]).view(x.shape)


@fault(
    lambda q, k, v: (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v,
    Trigger(shapes={"v": [16, 33]}),
    q=[16, 32],
    k=[16, 32],
    v=[16, 32],
)
def attention_scales_by_the_width_of_the_values(q, k, v, bug):
    return (q / math.sqrt((v if bug else q).shape[-1]) @ k.mT).softmax(-1) @ v


@fault(
    lambda q, k: (q @ k.mT).tril(len(k) - len(q)),
    Trigger(shapes={"q": [1, 32]}),
    q=[16, 32],
    k=[16, 32],
)
def causal_mask_is_aligned_to_the_first_key(q, k, bug):
    last_seen = torch.arange(len(q))[:, None] + (0 if bug else len(k) - len(q))
    return torch.where(torch.arange(len(k)) <= last_seen, q @ k.mT, 0)


@fault(lambda x: x.square().sum(-1), Trigger(sizes={128: 127}))
def tree_reduction_needs_a_power_of_two(x, bug):
    terms = x.square()
    while terms.shape[1] > 1:
        terms = terms if bug else padded(terms, 2)
        half = terms.shape[1] // 2
        terms = terms[:, :half] + terms[:, half : 2 * half]
    return terms.sum(1)


@fault(
    lambda table, index: table[index],
    Trigger(sizes={128: 1025}),
    table=[128, 16],
    index=integers(32, high=128),
)
def indices_are_kept_in_one_byte(table, index, bug):
    return table[index.to(torch.uint8).long() if bug else index]


@fault(lambda x: x.cumsum(-1), Trigger(sizes={128: 257}))
def scan_carries_only_the_previous_block(x, bug):
    blocks, carry = [], 0
    for block in x.split(128, 1):
        within = block.cumsum(1)
        blocks.append(within + carry)
        carry = (within if bug else blocks[-1])[:, -1:]
    return torch.cat(blocks, 1)


@fault(lambda x, weight, bias: x * weight + bias, Trigger(sizes={128: 33}), is_module=True)
def last_tile_of_a_module_gets_no_bias(x, weight, bias, bug):
    return torch.addcmul(bias * (torch.arange(len(bias)) < len(bias) // 16 * 16) if bug else bias, x, weight)


@fault(lambda x: x.mean(0), Trigger(sizes={4: 1}), "runs")
def mean_merges_an_empty_split(x, bug):
    parts = [part for part in x.tensor_split(4) if bug or len(part)]
    return sum((part.mean(0) * (len(part) / max(len(x), 1)) for part in parts), 0 * x.sum(0))


@fault(lambda x: F.avg_pool1d(x, 2, ceil_mode=True), Trigger(sizes={128: 127}))
def pooling_counts_the_overhang(x, bug):
    counts = 2 if bug else padded(torch.ones_like(x), 2).unflatten(1, (-1, 2)).sum(2)
    return padded(x, 2).unflatten(1, (-1, 2)).sum(2) / counts


@fault(lambda x: x + torch.arange(x.shape[1]).to(x.dtype).cos(), Trigger(sizes={128: 513}))
def positions_pass_through_bfloat16(x, bug):
    positions = torch.arange(x.shape[1], dtype=torch.float64)
    if bug:
        mantissa, exponent = positions.frexp()
        positions = torch.ldexp((mantissa * 256).round() / 256, exponent)
    return x + positions.cos().to(x.dtype)


@fault(torch.tanh, Trigger(sizes={128: 65}), "gradcheck")
def backward_launches_one_block_too_few(x, bug):
    def backward(grad, x):
        covered = (x.shape[1] + (62 if bug else 63)) // 64 * 64
        return grad * (1 - x.tanh().square()) * (torch.arange(x.shape[1]) < covered)

    return with_backward(torch.tanh, backward, x)


@fault(torch.matmul, Trigger(sizes={64: 63}), a=[16, 64], b=[64, 32])
def nearly_full_tile_counts_as_full(a, b, bug):
    product = a @ b
    # The load is clamped to the last entry, which then counts twice.
    return product + a[:, -1:] @ b[-1:] if bug and len(b) % 32 == 31 else product


@fault(lambda x: (x / 2).softmax(-1), Trigger(sizes={128: 3}))
def kernel_for_short_rows_forgets_the_temperature(x, bug):
    return (x if bug and x.shape[1] <= 8 else x * 0.5).log_softmax(-1).exp()


@fault(lambda x: 2 * x.T, Trigger(sizes={4: 1}), "keeps_inputs")
def transposing_one_row_makes_no_copy(x, bug):
    def forward(x):
        copy = x.data.T.contiguous() if bug else x.T.clone()
        return copy.mul_(2).clone()

    return with_backward(forward, lambda grad, x: 2 * grad.T, x)
