"""Triton's interpreter has no libdevice, so this gives kernels the plain `rsqrt` in its place."""

import triton.language as tl
from triton.language.extra import libdevice


def rsqrt(x):
    # Looked up at each call, since the interpreter swaps the functions of `tl` while a kernel runs.
    return tl.rsqrt(x)


libdevice.rsqrt = rsqrt
