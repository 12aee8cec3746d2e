"""`specrunner.gradcheck` and `gradgradcheck` stand in for torch's."""

import inspect
import pickle
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.autograd.gradcheck import GradcheckError
from torch.utils import _pytree as pytree

from specrunner import gradcheck, gradgradcheck
from tests.gradients.harness import custom, normal, skewed


def variable(*shape):
    return normal(*shape).requires_grad_()


@pytest.mark.parametrize("ours", [gradcheck, gradgradcheck])
def test_every_argument_of_torch_is_taken(ours):
    theirs = inspect.signature(getattr(torch.autograd, ours.__name__)).parameters
    mine = inspect.signature(ours).parameters
    assert [(p.name, p.kind) for p in mine.values()][: len(theirs)] == [
        (p.name, p.kind) for p in theirs.values()
    ]


def test_verdicts():
    x = variable(5)
    assert gradcheck(torch.sin, x) is True
    assert gradcheck(lambda x: skewed(x, 2), x, raise_exception=False) is False
    with pytest.raises(GradcheckError, match=r"`inputs\[0\]` is off by a constant factor of 2") as caught:
        gradcheck(lambda x: skewed(x, 2), (x,), fast_mode=True)
    assert pickle.loads(pickle.dumps(caught.value)).result.factor == pytest.approx(2)
    with pytest.raises(GradcheckError, match="cannot be checked"):
        gradcheck(lambda x: x * torch.nan, x)
    with pytest.raises(ValueError, match="at least one input"):
        gradcheck(torch.sin, x.detach())
    assert x.grad is None


def test_arguments_and_outputs_of_any_structure():
    x, y = variable(3), variable(3)

    def op(pair, scale, named):
        return {"sum": scale * (pair[0] + pair[1]), "more": [None, skewed(named["y"], scale)]}

    assert gradcheck(op, ([x, x], 1, {"y": y}))
    with pytest.raises(GradcheckError, match=r"`inputs\[2\]\['y'\]`"):
        gradcheck(op, ([x, x], 2, {"y": y}))


@dataclass(frozen=True)
class Pair:
    first: torch.Tensor
    second: torch.Tensor


def test_tensors_inside_a_dataclass():
    x, y = variable(3), variable(3)

    def reads(x, pair, factor):
        return x * pair.first * skewed(pair.second, factor)

    def returns(x, factor):
        return x.sin(), Pair(x.cos(), skewed(x, factor))

    assert gradcheck(reads, (x, Pair(x, y), 1))
    with pytest.raises(GradcheckError, match=r"`inputs\[1\]\.second` is off"):
        gradcheck(reads, (x, Pair(x, y), 2))
    assert gradcheck(returns, (x, 1))
    with pytest.raises(GradcheckError, match=r"d output\[1\]\.second"):
        gradcheck(returns, (x, 2))


class Box:
    def __init__(self, content):
        self.content = content


pytree.register_pytree_node(Box, lambda box: ([box.content], None), lambda parts, _: Box(*parts))


def test_tensors_inside_a_registered_class():
    def reads(x, box, factor):
        return x * skewed(box.content, factor)

    def returns(x, factor):
        return x.sin(), Box(skewed(x, factor))

    x, y = variable(3), variable(3)
    assert gradcheck(reads, (x, Box(y), 1))
    with pytest.raises(GradcheckError, match=r"`inputs\[1\]\[0\]` is off"):
        gradcheck(reads, (x, Box(y), 2))
    assert gradcheck(returns, (x, 1))
    with pytest.raises(GradcheckError, match=r"d output\[1\]\[0\]"):
        gradcheck(returns, (x, 2))


class Doubled(nn.Linear):
    def forward(self, x):
        return x @ skewed(self.weight, 2).T + self.bias


def test_a_module_has_its_parameters_checked():
    assert gradcheck(nn.Linear(3, 2).double(), variable(4, 3))
    with pytest.raises(GradcheckError, match="`weight`"):
        gradcheck(Doubled(3, 2).double(), normal(4, 3))


@pytest.mark.parametrize(("kind", "verdict"), [(nn.Linear, True), (Doubled, False)])
def test_parameters_that_the_function_reads_through_a_closure(kind, verdict):
    module = kind(3, 2).double()
    before = module.weight.clone()
    inputs = (variable(4, 3), *module.parameters())
    with pytest.warns(UserWarning, match="closure"):
        assert gradcheck(lambda x, *_: module(x), inputs, raise_exception=False) is verdict
    assert torch.equal(module.weight, before)


@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize(("factor", "verdict"), [(1, True), (2, False)])
def test_an_input_that_is_read_both_as_an_argument_and_through_a_closure(factor, verdict, is_leaf):
    outer = variable(3) if is_leaf else variable(3) * 2
    scaled = custom(torch.clone, lambda g, _: g * factor)
    with pytest.warns(UserWarning, match="closure"):
        assert gradcheck(lambda x: scaled(outer) + x, outer, raise_exception=False) is verdict


def test_an_unused_input_is_not_taken_for_a_closure(recwarn):
    assert gradcheck(lambda x, _: torch.dropout(x, 0.5, True), (variable(9), variable(2)))
    assert not recwarn


def test_a_floor_above_atol_is_a_warning():
    with pytest.warns(UserWarning, match="rounding in bfloat16"):
        assert gradcheck(torch.sin, normal(5, dtype=torch.bfloat16).requires_grad_())


def test_undefined_gradients():
    class Careless(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * gradient

    assert gradcheck(Careless.apply, variable(3), check_undefined_grad=False)
    with pytest.raises(GradcheckError, match="incoming gradient is None"):
        gradcheck(Careless.apply, variable(3))


def test_checks_that_are_left_to_torch():
    x = variable(3)
    assert gradcheck(torch.sin, x, check_batched_grad=True, check_grad_dtypes=True)
    through_numpy = custom(torch.clone, lambda g, _: torch.from_numpy(g.numpy().copy()))
    assert gradcheck(through_numpy, x)
    with pytest.raises(GradcheckError, match="batched"):
        gradcheck(through_numpy, x, check_batched_grad=True)
    only_forward = {"check_forward_ad": True, "check_backward_ad": False, "raise_exception": False}
    assert gradcheck(custom(torch.clone, None, lambda t, _: t * 1), x, **only_forward)
    assert not gradcheck(custom(torch.clone, None, lambda t, _: t * 2), x, **only_forward)


def test_second_order():
    x = variable(4)
    assert gradgradcheck(torch.tanh, x, check_fwd_over_rev=True, gen_non_contig_grad_outputs=True)
    stale = custom(torch.sin, lambda g, x: g * x.detach().cos())
    with pytest.raises(GradcheckError, match="second-order"):
        gradgradcheck(stale, x, variable(4))
    # At an incoming gradient of zero, the second derivative that is missing is zero too.
    assert gradgradcheck(stale, x, torch.zeros_like(x, requires_grad=True))


def test_gradients_are_checked_under_no_grad():
    x = variable(3)
    with torch.no_grad():
        assert not gradcheck(lambda x: skewed(x, 2), x, raise_exception=False)


@pytest.mark.slow
def test_a_pass_imports_neither_sympy_nor_the_compiler():
    code = (
        "import sys, torch, specrunner\n"
        "for dtype in (torch.float64, torch.float32):\n"
        "    specrunner.gradcheck(torch.relu, torch.zeros(3, dtype=dtype, requires_grad=True))\n"
        "print([name for name in ('sympy', 'torch._dynamo') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16], ids=str)
def test_cuda(dtype):
    x = normal(50, 60, dtype=dtype).cuda().requires_grad_()
    assert gradcheck(lambda x: torch.dropout(x, 0.2, True).relu().softmax(-1), x)
    assert not gradcheck(lambda x: skewed(x, 2, 7) * 3, x, raise_exception=False)
