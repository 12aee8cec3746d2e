"""An RMS norm in Triton, with a backward, into which `fault` plants one bug."""

import torch
import triton
import triton.language as tl

EPSILON = 1e-6
ROWS, WIDEST = 8, 1024


@triton.jit
def _tile(rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, BLOCK)[None, :]
    return row * width + column, (row < rows) & (column < width)


# Each combination that Triton specialises on would cost a hunt another compilation.
@triton.jit(do_not_specialize=["rows", "width", "count"])
def _forward(x_start, y_start, rows, width, count, gain, epsilon, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    offsets, inside = _tile(rows, width, ROWS, BLOCK)
    x = tl.load(x_start + offsets, inside, 0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(x * x, 1)[:, None] / count + epsilon)
    tl.store(y_start + offsets, x * scale * gain, inside)


@triton.jit(do_not_specialize=["rows", "width"])
def _backward(
    x_start, dy_start, dx_start, rows, width, share, epsilon, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    offsets, inside = _tile(rows, width, ROWS, BLOCK)
    x = tl.load(x_start + offsets, inside, 0).to(tl.float32)
    dy = tl.load(dy_start + offsets, inside, 0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(x * x, 1)[:, None] / width + epsilon)
    y = x * scale
    tl.store(dx_start + offsets, scale * (dy - share * y * tl.sum(dy * y, 1)[:, None] / width), inside)


def _empty_like(x):
    # The interpreter cuts digits off where a GPU rounds to bfloat16, so there torch does the rounding.
    return torch.empty(x.shape, dtype=x.dtype if x.is_cuda else torch.float32, device=x.device)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fault):
        rows, width = x.shape
        if not (rows and 2 <= width <= WIDEST):
            raise ValueError(f"Rows must have 2 to {WIDEST} entries.")
        # Only a dense tensor, so that no fault reads memory that is not its own.
        if not (fault == "strides" and x.T.is_contiguous()):
            x = x.contiguous()
        y, block = _empty_like(x), triton.next_power_of_2(width)
        count = block if fault == "padding" else width
        gain = 1.05 if fault == "gain" else 1.0
        _forward[(triton.cdiv(rows, ROWS),)](x, y, rows, width, count, gain, EPSILON, ROWS, block)
        ctx.save_for_backward(x)
        ctx.share = 0.0 if fault == "backward" else 1.0
        return y.to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        (rows, width), dx = x.shape, _empty_like(x)
        block = triton.next_power_of_2(width)
        _backward[(triton.cdiv(rows, ROWS),)](
            x, dy.contiguous(), dx, rows, width, ctx.share, EPSILON, ROWS, block
        )
        return dx.to(x.dtype), None


def norm(x, fault=None):
    if x.dtype == torch.float64 or x.dim() != 2:
        raise TypeError("It takes a matrix in float32 or half precision.")
    return _Norm.apply(x, fault)


def reference(x, fault=None):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * (wide.square().mean(-1, keepdim=True) + EPSILON).rsqrt()).to(x.dtype)
