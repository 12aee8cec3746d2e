"""Faults that need the same values in another place or order in memory."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from benchmarks.hunt.faults.fault import fault, integers
from benchmarks.hunt.faults.pointers import (
    as_if_contiguous,
    dense_offsets,
    load,
    offsets,
    read,
    store,
    with_backward,
)
from benchmarks.hunt.triggers import Trigger, channels_last, far_apart, offset, sliced, stepped, transposed


@fault(F.gelu, Trigger(layouts={"x": transposed}))
def strides_are_ignored(x, bug):
    return F.gelu(as_if_contiguous(x) if bug else x)


@fault(lambda x: x.softmax(-1), Trigger(layouts={"x": sliced}))
def row_stride_is_taken_for_the_width(x, bug):
    x = x if x.stride(1) == 1 else x.contiguous()
    return read(x, offsets(x.shape, (x.shape[1] if bug else x.stride(0), 1))).softmax(-1)


@fault(torch.tanh, Trigger(layouts={"x": offset}))
def storage_offset_is_ignored(x, bug):
    x = x.contiguous()
    return read(x, dense_offsets(x) - (x.storage_offset() if bug else 0)).tanh()


@fault(torch.sin, Trigger(layouts={"x": offset}))
def vector_load_rounds_the_address_down(x, bug):
    x = x.contiguous()
    return read(x, dense_offsets(x) - (x.storage_offset() % 4 if bug else 0)).sin()


@fault(lambda x: x.mean((2, 3)), Trigger(layouts={"x": channels_last}), x=[2, 8, 16, 16])
def channels_last_counts_as_contiguous(x, bug):
    if not (bug and x.is_contiguous(memory_format=torch.channels_last)):
        x = x.contiguous()
    return as_if_contiguous(x).flatten(2).mean(2)


@fault(
    lambda x, bias: F.silu(x + bias[:, None, None]),
    Trigger(layouts={"x": channels_last}),
    x=[2, 8, 16, 16],
    bias=[8],
)
def kernel_for_channels_last_forgets_the_bias(x, bias, bug):
    if x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous():
        return F.silu(x.permute(0, 2, 3, 1) + (0 * bias if bug else bias)).permute(0, 3, 1, 2)
    return F.silu(x + bias[:, None, None])


@fault(torch.sin, Trigger(expanded_gradient=True))
def backward_ignores_the_strides_of_its_gradient(x, bug):
    def backward(grad, x):
        return (load(grad, dense_offsets(grad)) if bug else grad) * x.cos()

    return with_backward(torch.sin, backward, x)


@fault(torch.square, Trigger(expanded_gradient=True))
def backward_takes_the_column_stride_for_one(x, bug):
    def backward(grad, x):
        return load(grad, offsets(grad.shape, (grad.stride(0), 1 if bug else grad.stride(1)))) * 2 * x

    return with_backward(torch.square, backward, x)


@fault(torch.sin, Trigger(expanded_gradient=True), "runs")
def backward_writes_to_a_buffer_with_the_strides_of_its_gradient(x, bug):
    def backward(grad, x):
        result = torch.empty_strided(x.shape, grad.stride(), dtype=x.dtype) if bug else x.new_empty(x.shape)
        return result.copy_(grad * x.cos())

    return with_backward(torch.sin, backward, x)


@fault(F.silu, Trigger(layouts={"x": far_apart(2**31)}))
def offsets_overflow_int32(x, bug):
    return F.silu(read(x, offsets(x.shape, x.stride()).to(torch.int32 if bug else torch.int64)))


@fault(lambda x: x.sum(-1), Trigger(layouts={"x": far_apart(2**32)}))
def offsets_overflow_uint32(x, bug):
    distances = offsets(x.shape, x.stride())
    return read(x, distances % 2**32 if bug else distances).sum(-1)


@fault(torch.cos, Trigger(layouts={"x": far_apart(2**31)}))
def offsets_overflow_only_in_the_backward(x, bug):
    def backward(grad, x):
        return -grad * load(x, offsets(x.shape, x.stride()).to(torch.int32 if bug else torch.int64)).sin()

    return with_backward(torch.cos, backward, x)


@fault(lambda x: x.flatten(0, 1).softmax(-1), Trigger(layouts={"x": transposed}), x=[4, 8, 32])
def view_where_reshape_is_needed(x, bug):
    shape = x.shape[0] * x.shape[1], x.shape[2]
    return (x.view(shape) if bug else x.reshape(shape)).softmax(-1)


@fault(torch.tanh, Trigger(layouts={"x": transposed}))
def output_inherits_strides_that_the_kernel_ignores(x, bug):
    def forward(x):
        y = torch.zeros_like(x) if bug else x.new_zeros(x.shape)
        store(y, dense_offsets(x), x.tanh())
        return y

    return with_backward(forward, lambda grad, x: grad * (1 - x.tanh().square()), x)


@fault(lambda gate, up: F.silu(gate) * up, Trigger(layouts={"up": transposed}), gate=[4, 128], up=[4, 128])
def second_input_is_read_with_the_strides_of_the_first(gate, up, bug):
    gate, up = torch.broadcast_tensors(gate, up)
    return F.silu(gate) * read(up, offsets(up.shape, (gate if bug else up).stride()))


@fault(torch.mul, Trigger(layouts={"weight": stepped}), x=[4, 128], weight=[128])
def only_the_first_input_is_made_contiguous(x, weight, bug):
    return as_if_contiguous(x.contiguous()) * as_if_contiguous(weight if bug else weight.contiguous())


@fault(torch.sin, Trigger(layouts={"x": transposed}))
def input_is_saved_before_it_is_made_contiguous(x, bug):
    def backward(grad, x):
        return grad * load(x if bug else x.contiguous(), dense_offsets(x)).cos()

    return with_backward(lambda x: x.contiguous().sin(), backward, x)


@fault(lambda x: x.T + 1, Trigger(layouts={"x": transposed}), "keeps_inputs")
def contiguous_is_trusted_to_copy(x, bug):
    def forward(x):
        return (x.data.T.contiguous() if bug else x.T.clone()).add_(1).clone()

    return with_backward(forward, lambda grad, x: grad.T, x)


@fault(lambda x: x.softmax(-1), Trigger(layouts={"x": sliced}), "runs", x=[2, 4, 16, 32])
def head_stride_is_worked_out_from_the_sizes(x, bug):
    batch, head, row, column = x.stride()
    return read(x, offsets(x.shape, (batch, x.shape[2] * x.shape[3] if bug else head, row, column))).softmax(
        -1
    )


@fault(
    lambda table, index: table[index],
    Trigger(layouts={"index": transposed}),
    table=[64, 16],
    index=integers(4, 8, high=64),
)
def strides_of_the_indices_are_ignored(table, index, bug):
    return table[load(index, dense_offsets(index)) if bug else index]
