"""A training step and a wrapper, as a project would have its own."""

import torch.distributed as dist
import torch.nn.functional as F


def step(model, optimizer, x, labels):
    """Accumulates two micro-batches, each divided by the count of the whole batch's labels."""
    optimizer.zero_grad()
    count, total = (labels != -100).sum(), 0.0
    for part, wanted in zip(x.chunk(2), labels.chunk(2), strict=True):
        loss = F.cross_entropy(model(part), wanted, reduction="sum") / count
        loss.backward()
        total += loss.item()
    optimizer.step()
    return total


def average_gradients(module, mesh):
    """Data parallelism without DDP."""

    def average(parameter):
        dist.all_reduce(parameter.grad, group=mesh.get_group())
        parameter.grad /= mesh.size()

    for parameter in module.parameters():
        parameter.register_post_accumulate_grad_hook(average)
    return module
