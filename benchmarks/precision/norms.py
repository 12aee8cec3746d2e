"""Fused norms, activations and reductions."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F

from benchmarks.precision.kernel import kernel, normal, running_sum, uniform


def llama_rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bug):
        square = x.float().square().mean(-1, keepdim=True)
        rstd = torch.rsqrt(square + (1e-3 if bug == "epsilon of 1e-3" else 1e-6))
        ctx.save_for_backward(x, weight, rstd)
        ctx.bug = bug
        return (x.float() * rstd * weight.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weight, rstd = ctx.saved_tensors
        unit, grad = x.float() * rstd, grad.float()
        scaled = grad if ctx.bug == "backward forgets the weight" else grad * weight.float()
        along = (scaled * unit).mean(-1, keepdim=True)
        if ctx.bug == "backward drops the projection":
            along = 0
        rows = (grad * unit)[: -1 if ctx.bug == "weight gradient misses the last row" else None]
        return (rstd * (scaled - unit * along)).to(x.dtype), rows.sum(0).to(x.dtype), None


@kernel(
    llama_rms_norm,
    [
        "epsilon of 1e-3",
        "backward forgets the weight",
        "backward drops the projection",
        "weight gradient misses the last row",
    ],
    x=normal(32, 384, std=0.1),
    weights={"weight": normal(384, mean=1, std=0.1)},
)
def rms_norm(x, weight, bug=""):
    return RMSNorm.apply(x, weight, bug)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, bug):
        mean = x.float().mean(-1, keepdim=True)
        centred = x.float() - (0 if bug == "variance about zero" else mean)
        rstd = torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5)
        ctx.save_for_backward(x, weight, mean, rstd)
        ctx.bug = bug
        return ((x.float() - mean) * rstd * weight.float() + bias.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weight, mean, rstd = ctx.saved_tensors
        if ctx.bug == "backward reads the next row's rstd":
            rstd = rstd.roll(-1, 0)
        unit, grad = (x.float() - mean) * rstd, grad.float()
        scaled = grad * weight.float()
        shift = 0 if ctx.bug == "backward drops the mean" else scaled.mean(-1, keepdim=True)
        grad_x = rstd * (scaled - shift - unit * (scaled * unit).mean(-1, keepdim=True))
        return grad_x.to(x.dtype), (grad * unit).sum(0).to(x.dtype), grad.sum(0).to(x.dtype), None


@kernel(
    lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    ["variance about zero", "backward drops the mean", "backward reads the next row's rstd"],
    x=normal(48, 256, mean=0.3),
    weight=normal(256, mean=1, std=0.2),
    bias=normal(256, std=0.2),
)
def layer_norm(x, weight, bias, bug=""):
    return LayerNorm.apply(x, weight, bias, bug)


@kernel(
    lambda x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt(),
    ["unbiased variance", "epsilon outside the root"],
    x=normal(16, 8, 20, std=0.012),
)
def head_norm(x, bug=""):
    variance, mean = torch.var_mean(x.float(), -1, correction=int(bug == "unbiased variance"), keepdim=True)
    rstd = 1 / (variance.sqrt() + 1e-5) if bug == "epsilon outside the root" else (variance + 1e-5).rsqrt()
    return ((x.float() - mean) * rstd).to(x.dtype)


@kernel(
    lambda x, residual, weight: (llama_rms_norm(x + residual, 1 + weight), x + residual),
    ["mean over the padded width", "residual output has no gradient"],
    x=normal(2, 12, 240),
    residual=normal(2, 12, 240, std=3),
    weight=normal(240, std=0.2),
)
def add_and_rms_norm(x, residual, weight, bug=""):
    total = x.float() + residual.float()
    width = 256 if bug == "mean over the padded width" else x.shape[-1]
    normed = total * torch.rsqrt(total.square().sum(-1, keepdim=True) / width + 1e-6) * (1 + weight.float())
    if bug == "residual output has no gradient":
        total = total.detach() + 0 * total
    return normed.to(x.dtype), total.to(x.dtype)


@kernel(
    lambda x, weight, bias: F.silu(F.group_norm(x, 8, weight, bias)),
    ["statistics of half of each group", "variance has no gradient"],
    x=normal(2, 32, 12, 12),
    weights={"weight": normal(32, mean=1, std=0.2), "bias": normal(32, std=0.2)},
)
def group_norm_and_silu(x, weight, bias, bug=""):
    groups = x.float().reshape(len(x), 8, -1)
    seen = groups[..., ::2] if bug == "statistics of half of each group" else groups
    variance, mean = torch.var_mean(seen, -1, correction=0, keepdim=True)
    if bug == "variance has no gradient":
        variance = variance.detach()
    unit = ((groups - mean) * (variance + 1e-5).rsqrt()).reshape(x.shape)
    return F.silu(unit * weight.float()[:, None, None] + bias.float()[:, None, None]).to(x.dtype)


@kernel(
    lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    ["unbiased variance", "mean has no gradient"],
    x=normal(20, 192, mean=1),
    weight=normal(192, mean=1, std=0.2),
    bias=normal(192, std=0.2),
)
def one_pass_batch_norm(x, weight, bias, bug=""):
    wide = x.float()
    mean = wide.mean(0)
    variance = wide.square().mean(0) - mean.square()
    if bug == "unbiased variance":
        variance = variance * len(x) / (len(x) - 1)
    if bug == "mean has no gradient":
        mean = mean.detach()
    return ((wide - mean) * (variance + 1e-5).rsqrt() * weight.float() + bias.float()).to(x.dtype)


@kernel(lambda x: F.normalize(x, dim=-1), ["norm has no gradient"], x=normal(64, 128))
def l2_normalize(x, bug=""):
    scale = x.float().square().sum(-1, keepdim=True).rsqrt()
    return (x.float() * (scale.detach() if bug else scale)).to(x.dtype)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, bug):
        ctx.save_for_backward(gate, up)
        ctx.bug = bug
        gated = F.hardswish(gate.float()) if bug == "hard sigmoid" else F.silu(gate.float())
        return gated.to(up.dtype) * up

    @staticmethod
    def backward(ctx, grad):
        gate, up = (saved.float() for saved in ctx.saved_tensors)
        sigmoid = gate.sigmoid()
        slope = sigmoid if ctx.bug == "backward drops a term" else sigmoid * (1 + gate * (1 - sigmoid))
        return (grad * up * slope).to(grad.dtype), (grad * gate * sigmoid).to(grad.dtype), None


@kernel(
    lambda gate, up: F.silu(gate) * up,
    ["hard sigmoid", "backward drops a term"],
    gate=normal(16, 688),
    up=normal(16, 688),
)
def swiglu(gate, up, bug=""):
    return SwiGLU.apply(gate, up, bug)


@kernel(
    lambda x, bias: F.gelu(x + bias, approximate="tanh"),
    ["no cubic term", "sigmoid with a slope of 1.5"],
    x=normal(24, 512, std=1.5),
    bias=normal(512, std=0.5),
)
def bias_and_gelu(x, bias, bug=""):
    z = x.float() + bias.float()
    if bug == "sigmoid with a slope of 1.5":
        return (z * torch.sigmoid(1.5 * z)).to(x.dtype)
    cubic = 0 if bug == "no cubic term" else 0.044715
    return (0.5 * z * (1 + torch.tanh(math.sqrt(2 / math.pi) * (z + cubic * z**3)))).to(x.dtype)


@kernel(lambda x: 30 * torch.tanh(x / 30), ["gradient passes straight through"], x=normal(16, 500, std=8))
def soft_cap(x, bug=""):
    wide = x.float()
    capped = 30 * (2 * torch.sigmoid(wide / 15) - 1) if x.itemsize == 2 else 30 * torch.tanh(wide / 30)
    return (wide + (capped - wide).detach() if bug else capped).to(x.dtype)


@kernel(lambda x: x.mean(0), ["last rows left out"], ["half accumulator"], x=uniform(3000, 8, high=2))
def column_mean(x, bug=""):
    if bug == "half accumulator":
        # No gradient goes through the loop, which would be slow.
        exact = x.float().mean(0)
        return (exact + (running_sum(x.detach(), x.dtype).float() / len(x) - exact).detach()).to(x.dtype)
    blocks = x.float().split(128)[: -2 if bug else None]
    return (sum(block.sum(0) for block in blocks) / len(x)).to(x.dtype)


@kernel(lambda x: x.sum(-1), ["one lane is left out"], x=normal(24, 1024))
def row_sum(x, bug=""):
    lanes = x.float().unflatten(-1, (-1, 128)).sum(-2)
    return lanes[:, 1 if bug else 0 :].sum(-1).to(x.dtype)


class BiasAdd(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias, bug):
        ctx.bug = bug
        return x + bias

    @staticmethod
    def backward(ctx, grad):
        return grad, running_sum(grad, grad.dtype if ctx.bug else torch.float32).to(grad.dtype), None


@kernel(torch.add, rounding_bugs=["half atomic adds in the backward"], x=normal(1024, 16), bias=normal(16))
def bias_add(x, bias, bug=""):
    return BiasAdd.apply(x, bias, bug)


@kernel(
    lambda x: x.var(-1, correction=0),
    rounding_bugs=["moments rounded before they are subtracted"],
    x=normal(32, 256, mean=8),
)
def row_variance(x, bug=""):
    wide = x.float()
    if bug:
        return wide.square().mean(-1).to(x.dtype) - wide.mean(-1).to(x.dtype).square()
    return (wide - wide.mean(-1, keepdim=True)).square().mean(-1).to(x.dtype)
