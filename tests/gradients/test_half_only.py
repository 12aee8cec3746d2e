"""Kernels that take half precision only, so that no float64 reference can be had."""

import pytest
import torch
import torch.nn.functional as F

from tests.gradients.harness import custom, normal, skewed

pytestmark = pytest.mark.slow


def kernel(forward, differentiated=None):
    """Works in float32 inside. Its backward is that of `differentiated`, if there is one."""

    def narrow(x):
        if x.element_size() != 2:
            raise TypeError("half precision only")
        return forward(x.float()).to(x.dtype)

    @torch.enable_grad()
    def backward(gradient, x):
        wide = x.detach().float().requires_grad_()
        return torch.autograd.grad((differentiated or forward)(wide), wide, gradient.float())[0].to(x.dtype)

    return custom(narrow, backward)


def rms(x):
    return x.square().mean(-1, keepdim=True).sqrt()


# Each with a version whose backward lacks a term.
OPS = {
    "softmax": (lambda x: x.softmax(-1), lambda x: x.exp() / x.exp().sum(-1, keepdim=True).detach()),
    "log softmax": (lambda x: x.log_softmax(-1), lambda x: x - x.logsumexp(-1, keepdim=True).detach()),
    "rms norm": (lambda x: x / rms(x), lambda x: x / rms(x).detach()),
    "cross entropy": (lambda x: F.cross_entropy(x, torch.arange(len(x))), lambda x: -x.diagonal().mean()),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(4, 128), (16, 256)], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_right_and_wrong_kernels(check, name, shape, dtype):
    (op, lacking), x = OPS[name], normal(*shape, dtype=dtype)
    check.passes(kernel(op), x, says="could go unseen")
    check.fails(kernel(op, lambda x: op(skewed(x, 1.3))), x, says="The gradient for `x`")
    check.fails(kernel(op, lacking), x, says="The gradient for `x`")


@pytest.mark.parametrize(
    "op",
    [lambda x: x.sort().values, lambda x: x.topk(3).values, lambda x: x * (x > 0.5), torch.frac, F.relu],
    ids=["sort", "topk", "threshold", "frac", "relu"],
)
def test_kinks_and_jumps_within_a_step_are_no_failure(check, op):
    for x in (normal(8, 96), normal(3, 6)):
        assert check(kernel(op), x.bfloat16()).verdict != "failed"


def test_no_pass_if_rounding_hides_the_sums_too(check):
    check.has_no_verdict(kernel(lambda x: x + 3000), normal(4, 6, dtype=torch.bfloat16), says="Noise hides")
