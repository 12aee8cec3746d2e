"""Faults that need an earlier call, a later one, or another user of the same tensor."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from benchmarks.hunt.faults.fault import fault
from benchmarks.hunt.faults.pointers import with_backward
from benchmarks.hunt.triggers import PROCESS_STATE, Trigger

TWO_FORWARDS = Trigger(reuse="two forwards")
SHARED = Trigger(reuse="shared")


@fault(lambda x: (x / x.shape[1] ** 0.5).softmax(-1), Trigger(earlier={128: 65}))
def scale_is_cached_by_the_first_call(x, bug, state):
    return (x * state.setdefault("scale" if bug else x.shape[1], max(x.shape[1], 1) ** -0.5)).softmax(-1)


@fault(lambda x: x.sum(-1), Trigger(earlier={128: 257}))
def workspace_keeps_the_tail_of_a_wider_call(x, bug, state):
    old = state.get((len(x), x.dtype), x.new_zeros(len(x), 0))
    tail = old[:, x.shape[1] :]
    workspace = torch.cat([x, tail if bug else torch.zeros_like(tail)], 1)
    state[len(x), x.dtype] = workspace.detach()
    return workspace.sum(-1)


@fault(torch.tanh, Trigger(earlier={4: 3}))
def global_launch_grid_is_not_keyed_by_the_batch(x, bug):
    rows = PROCESS_STATE.setdefault(("grid", x.shape[1]), len(x)) if bug else len(x)
    return x.tanh() * (torch.arange(len(x)) < rows)[:, None]


@fault(lambda x: x + torch.arange(x.shape[1]).to(x.dtype).sin(), Trigger(earlier={128: 63}))
def table_of_positions_never_grows(x, bug, state):
    table = state.get(x.dtype)
    if table is None or (not bug and len(table) < x.shape[1]):
        table = state[x.dtype] = torch.arange(x.shape[1]).to(x.dtype).sin()
    return x + table[torch.arange(x.shape[1]).clamp(max=len(table) - 1)]


@fault(lambda x: x * torch.linspace(0, 1, x.shape[1], dtype=x.dtype), Trigger(earlier={128: 257}), "runs")
def longer_table_is_sliced_where_it_should_be_rebuilt(x, bug, state):
    table = state.get(x.dtype)
    if table is None or len(table) < x.shape[1] or not bug:
        table = state[x.dtype] = torch.linspace(0, 1, x.shape[1], dtype=x.dtype)
    return x * table[: x.shape[1]]


@fault(lambda x: F.rms_norm(x, x.shape[1:], eps=1e-6), TWO_FORWARDS)
def statistics_are_saved_on_the_op(x, bug, state):
    saved = state if bug else {}

    def forward(x):
        saved["rstd"] = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        return x * saved["rstd"]

    def backward(grad, x):
        unit = x * saved["rstd"]
        return saved["rstd"] * (grad - unit * (grad * unit).mean(-1, keepdim=True))

    return with_backward(forward, backward, x)


@fault(torch.sin, TWO_FORWARDS)
def slopes_are_saved_in_a_global(x, bug):
    saved = PROCESS_STATE if bug else {}
    saved["slopes"] = x.detach().cos()
    return with_backward(torch.sin, lambda grad, x: grad * saved["slopes"], x)


@fault(torch.tanh, TWO_FORWARDS, "runs")
def backward_takes_the_saved_tensor_away(x, bug, state):
    saved = state if bug else {}
    saved["output"] = x.detach().tanh()
    return with_backward(torch.tanh, lambda grad, x: grad * (1 - saved.pop("output").square()), x)


@fault(torch.sin, TWO_FORWARDS)
def output_buffer_is_reused(x, bug, state):
    def forward(x):
        buffer = (state if bug else {}).setdefault((x.shape, x.dtype), x.new_zeros(x.shape))
        return buffer.copy_(x.sin()).data

    return with_backward(forward, lambda grad, x: grad * x.cos(), x)


@fault(torch.sin, SHARED)
def backward_overwrites_its_incoming_gradient(x, bug):
    def backward(grad, x):
        return (grad.data.contiguous() if bug else grad.clone()).mul_(x.cos())

    return with_backward(torch.sin, backward, x)


@fault(lambda x, weight, bias: x * weight + bias, SHARED, is_module=True)
def module_scales_its_incoming_gradient_in_place(x, weight, bias, bug):
    def backward(grad, x, weight, bias):
        others = (grad * x).sum_to_size(weight.shape), grad.sum_to_size(bias.shape).clone()
        return (grad.data.contiguous() if bug else grad.clone()).mul_(weight).sum_to_size(x.shape), *others

    return with_backward(lambda x, weight, bias: x * weight + bias, backward, x, weight, bias)


@fault(torch.sigmoid, SHARED)
def backward_uses_the_output_as_scratch_space(x, bug):
    y = x.detach().sigmoid()

    def backward(grad, x):
        return (y.data if bug else y.clone()).mul_(1 - y) * grad

    return with_backward(lambda x: y.data, backward, x)
