"""Losses, most with one number as their output, and layers built on matrix products."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from benchmarks.precision.kernel import integers, kernel, normal


def padded_labels():
    return torch.randint(500, (32,)).index_fill(0, torch.tensor([31]), -100)


class CrossEntropy(torch.autograd.Function):
    """Stores the gradient in the logits' dtype during the forward, and scales it in the backward."""

    @staticmethod
    def forward(ctx, logits, labels, bug):
        counts = (labels >= 0)[:, None]
        count = len(labels) if bug == "mean counts the ignored label" else counts.sum()
        log_p = logits.float().log_softmax(-1)
        hard = torch.zeros_like(log_p).scatter(1, labels.clamp(min=0)[:, None], 1)
        target = 0.9 * hard + 0.1 / logits.shape[-1]
        grad = log_p.exp() - (hard if bug == "backward forgets the smoothing" else target)
        if bug != "ignored row gets a gradient":
            grad = grad * counts
        ctx.save_for_backward((grad / count).to(logits.dtype))
        return (-(target * log_p * counts).sum() / count).to(logits.dtype)

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors[0] * grad, None, None


@kernel(
    lambda logits, labels: F.cross_entropy(logits, labels, label_smoothing=0.1),
    ["mean counts the ignored label", "backward forgets the smoothing", "ignored row gets a gradient"],
    logits=normal(32, 500, std=2),
    labels=padded_labels,
)
def cross_entropy(logits, labels, bug=""):
    return CrossEntropy.apply(logits, labels, bug)


@kernel(
    lambda x, labels, weight: F.cross_entropy(F.linear(x, weight), labels),
    ["mean of the chunks' means", "last chunk gives the weight no gradient"],
    x=normal(60, 48),
    labels=integers(60, high=256),
    weights={"weight": normal(256, 48, std=0.15)},
)
def chunked_linear_cross_entropy(x, labels, weight, bug=""):
    total = 0
    for rows, targets in zip(x.split(16), labels.split(16), strict=True):
        frozen = bug == "last chunk gives the weight no gradient" and len(rows) < 16
        logits = F.linear(rows, weight.detach() if frozen else weight).float()
        count = 4 * len(rows) if bug == "mean of the chunks' means" else len(x)
        total = total + F.cross_entropy(logits, targets, reduction="sum") / count
    return total.to(x.dtype)


@kernel(
    lambda student, teacher: F.kl_div(
        student.log_softmax(-1), teacher.log_softmax(-1), reduction="batchmean", log_target=True
    ),
    ["divides by one row too few"],
    student=normal(24, 300),
    teacher=normal(24, 300),
)
def distillation_loss(student, teacher, bug=""):
    log_q, log_p = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
    return ((log_p.exp() * (log_p - log_q)).sum() / (len(student) - bool(bug))).to(student.dtype)


def eager_focal_loss(logits, labels):
    labels = labels.to(logits.dtype)
    missed = logits.sigmoid() * (1 - labels) + (1 - logits.sigmoid()) * labels
    return (F.binary_cross_entropy_with_logits(logits, labels, reduction="none") * missed**2).sum()


@kernel(eager_focal_loss, ["factor has no gradient"], logits=normal(64, 80), labels=integers(64, 80, high=2))
def focal_loss(logits, labels, bug=""):
    margin = logits.float() * (1 - 2 * labels)
    factor = margin.sigmoid().square()
    return (F.softplus(margin) * (factor.detach() if bug else factor)).sum().to(logits.dtype)


@kernel(F.mse_loss, ["last block is left out"], ["half accumulator"], x=normal(64, 128), y=normal(64, 128))
def squared_error(x, y, bug=""):
    blocks = (x.float() - y.float()).square().view(-1, 256).sum(-1)
    exact = blocks[: -1 if bug == "last block is left out" else None].sum()
    if bug == "half accumulator":
        total = x.new_zeros(())
        for term in (x - y).detach().square().view(-1, 4).sum(-1):
            total = total + term
        exact = exact + (total - exact).detach()
    return (exact / x.numel()).to(x.dtype)


def eager_contrastive_loss(images, texts):
    logits = F.normalize(images, dim=-1) @ F.normalize(texts, dim=-1).T / 0.07
    labels = torch.arange(len(logits))
    return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2


@kernel(eager_contrastive_loss, ["one direction only"], images=normal(48, 96), texts=normal(48, 96))
def contrastive_loss(images, texts, bug=""):
    logits = F.normalize(images.float(), dim=-1) @ F.normalize(texts.float(), dim=-1).T / 0.07
    spread = (logits.logsumexp(1) + logits.logsumexp(1 if bug else 0)) / 2
    return (spread - logits.diagonal()).mean().to(images.dtype)


@kernel(
    lambda logits, tokens: logits.log_softmax(-1).gather(-1, tokens[..., None]).squeeze(-1),
    ["vocabulary cut to a multiple of 64"],
    logits=normal(2, 16, 400),
    tokens=integers(2, 16, high=400),
)
def token_log_probabilities(logits, tokens, bug=""):
    chosen = logits.float().gather(-1, tokens[..., None]).squeeze(-1)
    return (chosen - logits.float()[..., : 384 if bug else None].logsumexp(-1)).to(logits.dtype)


@kernel(
    torch.matmul,
    ["last step of the inner loop is left out"],
    ["operands in float8"],
    a=normal(32, 264),
    b=normal(264, 40),
)
def split_matmul(a, b, bug=""):
    left, right = a.float(), b.float()
    if bug == "operands in float8":
        left, right = (t + (t.to(torch.float8_e4m3fn).float() - t).detach() for t in (left, right))
    parts = [x @ y for x, y in zip(left.split(64, 1), right.split(64), strict=True)]
    return sum(parts[: -1 if bug == "last step of the inner loop is left out" else None]).to(a.dtype)


@kernel(
    lambda x, weight, down, up: F.linear(x, weight) + 2 * F.linear(F.linear(x, down), up),
    ["input gradient skips the adapter", "adapter is not scaled"],
    x=normal(32, 96),
    weights={
        "weight": normal(64, 96, std=0.1),
        "down": normal(8, 96, std=0.1),
        "up": normal(64, 8, std=0.02),
    },
)
def merged_lora(x, weight, down, up, bug=""):
    update = (1 if bug == "adapter is not scaled" else 2) * up.float() @ down.float()
    if bug == "input gradient skips the adapter":
        return (x.float() @ weight.float().T + x.float().detach() @ update.T).to(x.dtype)
    return (x.float() @ (weight.float() + update).T).to(x.dtype)


@kernel(
    lambda x, gate, up, down: x + (F.silu(x @ gate) * (x @ up)) @ down,
    ["one hidden unit is left out"],
    x=normal(24, 48),
    weights={"gate": normal(48, 96, std=0.2), "up": normal(48, 96, std=0.2), "down": normal(96, 48, std=0.1)},
)
def gated_feed_forward(x, gate, up, down, bug=""):
    gates, ups = (x @ torch.cat([gate, up], 1)).float().chunk(2, 1)
    hidden, units = (F.silu(gates) * ups).to(x.dtype), slice(-1 if bug else None)
    return torch.addmm(x, hidden[:, units], down[units])


@kernel(
    lambda tokens, table: F.embedding(tokens, table).mean(1),
    ["last token is left out"],
    tokens=integers(32, 30, high=100),
    table=normal(100, 64),
)
def embedding_bag(tokens, table, bug=""):
    return (table.float()[tokens[:, : -1 if bug else None]].sum(1) / tokens.shape[1]).to(table.dtype)
