"""Softmax, attention, rotary embeddings and scans."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F

from benchmarks.precision.kernel import kernel, normal, uniform


class OnlineSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bug):
        peak, total = x.float()[:, :1], 0
        for block in x.float().split(128, -1)[: -1 if bug == "sum misses the tail" else None]:
            higher = torch.maximum(peak, block.amax(-1, keepdim=True))
            rescale = 1 if bug == "sum is not rescaled" else (peak - higher).exp()
            peak, total = higher, total * rescale + (block - higher).exp().sum(-1, keepdim=True)
        y = ((x.float() - peak).exp() / total).to(x.dtype)
        ctx.save_for_backward(y)
        ctx.bug = bug
        return y

    @staticmethod
    def backward(ctx, grad):
        y = ctx.saved_tensors[0].float()
        dot = 0 if ctx.bug == "backward drops the dot product" else (y * grad).sum(-1, keepdim=True)
        return (y * (grad - dot)).to(grad.dtype), None


@kernel(
    lambda x: x.softmax(-1),
    ["sum misses the tail", "sum is not rescaled", "backward drops the dot product"],
    x=normal(24, 400),
)
def online_softmax(x, bug=""):
    return OnlineSoftmax.apply(x, bug)


@kernel(lambda x: x.log_softmax(-1), ["log2(e) taken as 1.4"], x=normal(16, 1000, std=2))
def log_softmax_in_base_two(x, bug=""):
    shifted = (x.float() - x.float().amax(-1, keepdim=True).detach()) * (1.4 if bug else math.log2(math.e))
    return ((shifted - shifted.exp2().sum(-1, keepdim=True).log2()) * math.log(2)).to(x.dtype)


def future(length, diagonal=1):
    return torch.ones(length, length, dtype=torch.bool).triu(diagonal)


def eager_attention(q, k, v):
    scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(future(q.shape[-2]), -math.inf)
    return scores.softmax(-1) @ v


class FlashAttention(torch.autograd.Function):
    """Probabilities are rounded before each matrix product, as tensor cores need."""

    @staticmethod
    def forward(ctx, q, k, v, bug):
        ctx.scale = (q.shape[-1] + (4 if bug == "scale of a padded head" else 0)) ** -0.5
        scores = q.float() @ k.float().mT * ctx.scale
        scores = scores.masked_fill(future(q.shape[-2], 2 if bug == "sees one key ahead" else 1), -math.inf)
        peak, total, output = scores[..., :1], 0, 0
        for block, values in zip(scores.split(32, -1), v.float().split(32, -2), strict=True):
            higher = torch.maximum(peak, block.amax(-1, keepdim=True))
            p, rescale = (block - higher).exp(), (peak - higher).exp()
            peak, total = higher, total * rescale + p.sum(-1, keepdim=True)
            kept = output if bug == "output is not rescaled" else output * rescale
            output = kept + p.to(q.dtype).float() @ values
        output = (output / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, output, scores - peak - total.log())
        ctx.bug = bug
        return output

    @staticmethod
    def backward(ctx, grad):
        q, k, v, output, log_p = (saved.float() for saved in ctx.saved_tensors)
        dtype, grad, p = grad.dtype, grad.float(), log_p.exp()
        delta = 0 if ctx.bug == "backward drops delta" else (grad * output).sum(-1, keepdim=True)
        grad_scores = (p * (grad @ v.mT - delta) * ctx.scale).to(dtype).float()
        rows = slice(-4 if ctx.bug == "key gradient misses the last queries" else None)
        grad_k = grad_scores[..., rows, :].mT @ q[..., rows, :]
        return (grad_scores @ k).to(dtype), grad_k.to(dtype), (p.to(dtype).float().mT @ grad).to(dtype), None


@kernel(
    eager_attention,
    [
        "scale of a padded head",
        "sees one key ahead",
        "output is not rescaled",
        "backward drops delta",
        "key gradient misses the last queries",
    ],
    q=normal(1, 2, 80, 48),
    k=normal(1, 2, 80, 48),
    v=normal(1, 2, 80, 48),
)
def flash_attention(q, k, v, bug=""):
    return FlashAttention.apply(q, k, v, bug)


@kernel(
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
    ["last key is left out", "splits are averaged"],
    q=normal(2, 4, 1, 32),
    k=normal(2, 2, 128, 32),
    v=normal(2, 2, 128, 32),
)
def split_decoding(q, k, v, bug=""):
    keys, values = (t.float().repeat_interleave(2, 1).unflatten(2, (4, -1)) for t in (k, v))
    scores = q.float()[:, :, None] @ keys.mT / math.sqrt(q.shape[-1])
    if bug == "last key is left out":
        scores = scores.masked_fill(torch.arange(128).view(4, 1, 32) == 127, -math.inf)
    shares = 0.25 if bug == "splits are averaged" else scores.logsumexp(-1, keepdim=True).softmax(2)
    return (scores.softmax(-1) @ values * shares).sum(2).to(q.dtype)


@kernel(
    lambda q, k, v: (q @ k.mT).tril() @ v,
    ["state forgets 5% at each chunk"],
    q=normal(2, 96, 32, std=0.4),
    k=normal(2, 96, 32, std=0.4),
    v=normal(2, 96, 32),
)
def chunked_linear_attention(q, k, v, bug=""):
    state, outputs = q.float().new_zeros(len(q), 32, 32), []
    for queries, keys, values in zip(*(t.float().split(16, 1) for t in (q, k, v)), strict=True):
        outputs.append(queries @ state + (queries @ keys.mT).tril() @ values)
        state = state * (0.95 if bug else 1) + keys.mT @ values
    return torch.cat(outputs, 1).to(q.dtype)


def angles(x, base=10_000.0, start=0):
    length, width = x.shape[-2:]
    positions = torch.arange(start, start + length, dtype=torch.float32)
    return positions[:, None] * base ** (-torch.arange(0, width, 2, dtype=torch.float32) / width)


def eager_rotary(x):
    both = angles(x, start=2000).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * both.cos().to(x.dtype) + torch.cat([-second, first], -1) * both.sin().to(x.dtype)


@kernel(
    eager_rotary,
    ["positions off by one", "base of 10,010"],
    ["angles in half precision"],
    x=normal(1, 4, 48, 64),
)
def rotary(x, bug=""):
    angle = angles(
        x, 10_010.0 if bug == "base of 10,010" else 10_000.0, 2000 + (bug == "positions off by one")
    )
    if bug == "angles in half precision":
        angle = angle.to(x.dtype).float()
    first, second = x.float().chunk(2, -1)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


@kernel(
    lambda x: x.cumsum(-1),
    ["carry misses a block's last entry"],
    ["half carry"],
    x=uniform(4, 4096),
)
def blocked_cumsum(x, bug=""):
    within = x.float().unflatten(-1, (-1, 4 if bug == "half carry" else 32)).cumsum(-1)
    totals = within[..., -2 if bug == "carry misses a block's last entry" else -1]
    carries = F.pad(totals.cumsum(-1), (1, -1))
    if bug == "half carry":
        rounded = [totals.new_zeros(len(x), dtype=x.dtype)]
        for total in totals.detach().to(x.dtype).unbind(-1)[:-1]:
            rounded.append(rounded[-1] + total)
        carries = carries + (torch.stack(rounded, -1) - carries).detach()
    return (within + carries[..., None]).flatten(-2).to(x.dtype)


def eager_recurrence(decay, x):
    states = [x[0]]
    for kept, added in zip(decay[1:], x[1:], strict=True):
        states.append(kept * states[-1] + added)
    return torch.stack(states)


@kernel(
    eager_recurrence,
    ["one doubling too few"],
    decay=uniform(32, 128, low=0.7, high=0.99),
    x=normal(32, 128),
)
def parallel_scan(decay, x, bug=""):
    kept, state = decay.float(), x.float()
    for step in (1, 2, 4, 8, 16)[: -1 if bug else None]:
        state = state + kept * F.pad(state, (0, 0, step, -step))
        kept = kept * F.pad(kept, (0, 0, step, -step), value=1)
    return state.to(x.dtype)


@kernel(
    lambda x, weight: F.silu(F.conv1d(F.pad(x, (3, 0)), weight[:, None], groups=len(weight))),
    ["padding wraps around"],
    x=normal(2, 48, 100),
    weights={"weight": normal(48, 4, std=0.5)},
)
def causal_convolution(x, weight, bug=""):
    padded = F.pad(x.float(), (3, 0), mode="circular" if bug else "constant")
    return F.silu((padded.unfold(-1, 4, 1) * weight.float()[:, None]).sum(-1)).to(x.dtype)
