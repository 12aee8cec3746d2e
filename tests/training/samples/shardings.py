"""Ways to shard a module over a mesh. Most take the name of a silent bug to plant."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


class Block(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)
        self.drop = nn.Dropout(0.0)
        nn.init.zeros_(self.up.bias)

    def forward(self, x):
        return x + self.drop(self.down(F.gelu(self.up(self.norm(x)))))


class Model(nn.Module):
    def __init__(self, tied=False, dropout=0.0):
        super().__init__()
        self.embed = nn.Embedding(12, 8)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(8, 12, bias=False)
        self.blocks[0].drop.p = dropout
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


class _Sum(torch.autograd.Function):
    """Sums over the group in the forward, in the backward, or in both."""

    @staticmethod
    def forward(ctx, x, group, forward, backward):
        ctx.group, ctx.sums = group, backward
        x = x.clone()
        if forward:
            dist.all_reduce(x, group=group)
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        if ctx.sums:
            dist.all_reduce(gradient, group=ctx.group)
        return gradient, None, None, None


class _Columns(nn.Module):
    def __init__(self, layer, rows, group, bug):
        super().__init__()
        self.weight, self.bias = (nn.Parameter(each[rows].clone()) for each in (layer.weight, layer.bias))
        self.group, self.bug = group, bug

    def forward(self, x):
        x = _Sum.apply(x, self.group, False, self.bug != "no sum of the input's gradient")
        return F.linear(x, self.weight, self.bias)


class _Rows(nn.Module):
    def __init__(self, layer, columns, group, bug):
        super().__init__()
        self.weight, self.bias = nn.Parameter(layer.weight[:, columns].clone()), layer.bias
        self.group, self.bug = group, bug

    def forward(self, x):
        early = self.bug == "a bias on every rank"
        share = F.linear(x, self.weight, self.bias if early else None)
        total = _Sum.apply(share, self.group, self.bug != "no sum of the output", self.bug == "two sums")
        return total if early else total + self.bias


def by_hand(model, mesh, bug=None):
    """Tensor parallelism with plain tensors, in which each rank takes every n-th feature."""
    axis = mesh["tensor"] if mesh.ndim > 1 else mesh
    rank, size = axis.get_local_rank(), axis.size()
    for block in model.blocks:
        own = torch.arange(block.up.out_features)[rank::size]
        other = own.flip(0) if bug == "shards in another order" else own
        block.up = _Columns(block.up, own, axis.get_group(), bug)
        block.down = _Rows(block.down, other, axis.get_group(), bug)
    if mesh.ndim > 1:
        group = mesh.get_group("tensor" if bug == "the wrong group" else "data")
        _average(model.parameters(), group, mesh.size() if bug == "the wrong divisor" else group.size())
    return model


def _average(parameters, group, divisor):
    def exchange(parameter):
        dist.all_reduce(parameter.grad, group=group)
        parameter.grad /= divisor

    for parameter in parameters:
        parameter.register_post_accumulate_grad_hook(exchange)


def data_parallel(model, mesh, bug=None):
    left_out = model.blocks[1].norm.weight if bug == "a weight left out" else None
    _average([each for each in model.parameters() if each is not left_out], mesh.get_group(), mesh.size())
    if bug == "one rank's gradient" and mesh.get_local_rank() == 1:
        model.head.weight.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", p.grad.flip(0)))
    if bug == "a fresh layer":
        with torch.no_grad():
            model.head.weight += mesh.get_local_rank()
    return model


def ddp(model, mesh):
    return DistributedDataParallel(model, process_group=mesh.get_group())


def fsdp(model, mesh):
    """A unit for each block, with recomputation, and tensor parallelism if the mesh has an axis for it."""
    for index, block in enumerate(model.blocks):
        if mesh.ndim > 1:
            parallelize_module(block, mesh["tensor"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
        model.blocks[index] = fully_shard(checkpoint_wrapper(block), mesh=mesh["data"])
    return fully_shard(model, mesh=mesh["data"])


def vocabulary(model, mesh, tie_again):
    plan = {
        "embed": RowwiseParallel(input_layouts=Replicate()),
        "head": ColwiseParallel(output_layouts=Replicate()),
    }
    parallelize_module(model, mesh, plan)
    if tie_again:
        model.head.weight = model.embed.weight
    return model


def sequences(model, mesh, sums):
    """Each rank normalises its own positions, so the norm's gradient must be summed."""
    norm, group = model.blocks[0].norm, mesh.get_group()

    def own_positions(_, __, output):
        own = torch.arange(output.shape[1]) % mesh.size() == mesh.get_local_rank()
        return _Sum.apply(output * own[:, None], group, True, False)

    norm.register_forward_pre_hook(lambda _, args: _Sum.apply(args[0], group, False, True))
    norm.register_forward_hook(own_positions)
    if sums:
        _average(norm.parameters(), group, 1)
    return model


def clips_own_shards(model, optimizer, tokens):
    loss = F.cross_entropy(model(tokens).mT, tokens)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
    optimizer.zero_grad()
    return loss


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(6, 4)
        self.experts = nn.ModuleList(nn.Linear(6, 3) for _ in range(4))
        self.first, self.group = 0, None

    def forward(self, x):
        scores = self.router(x).softmax(-1)
        if self.group:
            x, scores = (_Sum.apply(each, self.group, False, True) for each in (x, scores))
        share = sum(scores[:, [self.first + i]] * expert(x) for i, expert in enumerate(self.experts))
        return _Sum.apply(share, self.group, True, False) if self.group else share


def experts(model, mesh, bug=None):
    """Each rank keeps its own experts, under other numbers."""
    count = len(model.experts) // mesh.size()
    model.first, model.group = count * mesh.get_local_rank(), mesh.get_group()
    model.experts = model.experts[model.first : model.first + count]
    if bug == "averaged experts":
        _average(model.experts.parameters(), model.group, mesh.size())
    return model


def waits_in_vain(model, mesh):
    """On a group of the mesh, each rank waits for a message that its peer never sends."""
    group = mesh.get_group("tensor")
    dist.recv(torch.zeros(1), group=group, group_src=1 - group.rank())


def forgets_to_return(model, mesh):
    pass


def adds_a_parameter(model, mesh):
    model.gain = nn.Parameter(torch.ones(1))
    return model


def raises(model, mesh):
    raise KeyError("planted")
