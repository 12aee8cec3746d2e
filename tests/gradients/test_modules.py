"""Modules that read their parameters again in the backward, write to them, are scripted, or keep state."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from specrunner import gradcheck
from specrunner.gradients import GradientError
from tests.gradients.harness import normal, skewed

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
by_dtype = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)


class Layer(nn.Linear):
    """The gradient for its weight is off by `factor`."""

    def __init__(self, factor=1.0):
        super().__init__(4, 3, dtype=torch.float64)
        self.factor = factor

    def forward(self, x):
        weight = self.factor * self.weight + (1 - self.factor) * self.weight.detach()
        return F.linear(x, weight, self.bias).tanh()


class Around(nn.Module):
    def __init__(self, call, body):
        super().__init__()
        self.call, self.body = call, body
        self.listed = tuple(body.parameters())

    def forward(self, x):
        return self.call(self, x)


class Adjoint(torch.autograd.Function):
    """Runs the body again, and returns the gradients for its parameters or, given none, accumulates them."""

    @staticmethod
    def forward(ctx, body, x, *parameters):
        ctx.body = body
        ctx.save_for_backward(x, *parameters)
        return body(x)

    @staticmethod
    @torch.enable_grad()
    def backward(ctx, gradient):
        x, *parameters = ctx.saved_tensors
        x = x.detach().requires_grad_()
        if parameters:
            return None, *torch.autograd.grad(ctx.body(x), [x, *parameters], gradient)
        ctx.body(x).backward(gradient)
        return None, x.grad


RUNS_AGAIN = {
    "reentrant checkpoint": lambda m, x: checkpoint(m.body, x, use_reentrant=True),
    "reentrant checkpoint of a constant": lambda m, x: (
        x.sum() + checkpoint(m.body, x.new_ones(4).requires_grad_(), use_reentrant=True)
    ),
    "checkpoint": lambda m, x: checkpoint(m.body, x, use_reentrant=False),
    "adjoint": lambda m, x: Adjoint.apply(m.body, x, *m.body.parameters()),
    "adjoint with a kept tuple": lambda m, x: Adjoint.apply(m.body, x, *m.listed),
    "a backward of its own": lambda m, x: Adjoint.apply(m.body, x),
}


@by_dtype
@pytest.mark.parametrize("kind", RUNS_AGAIN)
def test_a_backward_that_runs_the_module_again(check, kind, dtype):
    x = normal(5, 4, dtype=dtype)
    right, wrong = (Around(RUNS_AGAIN[kind], Layer(factor)).to(dtype) for factor in (1.0, 1.02))
    assert not check.passes(right, x).unreached
    assert all(parameter.grad is None for parameter in right.parameters())
    check.fails(wrong, x, says="`body.weight` is off by a constant factor of 1.02")


@pytest.mark.parametrize("kind", RUNS_AGAIN)
def test_the_same_from_python(kind):
    x = normal(5, 4).requires_grad_()
    assert gradcheck(Around(RUNS_AGAIN[kind], Layer()), x)
    with pytest.raises(GradientError, match="factor of 2"):
        gradcheck(Around(RUNS_AGAIN[kind], Layer(2.0)), x)


def test_second_derivatives_through_a_checkpoint(check):
    check.passes(Around(RUNS_AGAIN["checkpoint"], Layer()), normal(5, 4), second=True)
    check.fails(Around(RUNS_AGAIN["checkpoint"], Layer(2.0)), normal(5, 4), second=True)


def halve_once(module):
    if not hasattr(module, "is_ready"):
        module.body.weight /= 2
        module.is_ready = True


def renormalise(module):
    module.body.weight.data = F.normalize(module.body.weight.data)


WRITES = {
    "once": halve_once,
    "at every call": lambda m: m.body.weight.mul_(0.9),
    "through data": lambda m: m.body.weight.data.clamp_(-0.1, 0.1),
    "with new data": renormalise,
}


@by_dtype
@pytest.mark.parametrize("kind", WRITES)
def test_a_weight_that_is_rescaled_in_place(check, kind, dtype):
    def call(module, x):
        with torch.no_grad():
            WRITES[kind](module)
        return module.body(x)

    x, right = normal(5, 4, dtype=dtype), Around(call, Layer()).to(dtype)
    before = right.body.weight.clone()
    check.passes(right, x, says="changes `body.weight` in place")
    assert torch.equal(right.body.weight, before)
    check.fails(Around(call, Layer(1.02)).to(dtype), x, says="factor of 1.02")


@pytest.mark.parametrize("kind", WRITES)
def test_a_rescaled_weight_from_python(kind):
    def call(module, x):
        with torch.no_grad():
            WRITES[kind](module)
        return module.body(x)

    with pytest.warns(UserWarning, match="in place"):
        assert gradcheck(Around(call, Layer()), normal(5, 4).requires_grad_())


def test_an_embedding_with_max_norm(check):
    check.passes(nn.Embedding(5, 4, max_norm=1.0).double(), torch.tensor([0, 2, 2]), says="in place")


def test_a_weight_that_is_rescaled_after_its_use(check):
    def call(module, x):
        y = F.linear(x, module.body.weight)
        module.body.weight.data.mul_(0.5)
        return y

    check.fails(Around(call, Layer()), normal(5, 4), says="`x` is off by a constant factor of 0.5")


@by_dtype
@pytest.mark.parametrize("how", ["scripted", "traced", "loaded", "inside another"])
def test_torchscript(check, tmp_path, how, dtype):
    x = normal(5, 4, dtype=dtype)

    def built(factor):
        module = nn.Sequential(nn.BatchNorm1d(4), Layer(factor)).to(dtype)
        script = torch.jit.trace(module, x) if how == "traced" else torch.jit.script(module)
        if how == "loaded":
            script.save(tmp_path / "module.pt")
            return torch.jit.load(tmp_path / "module.pt")
        return nn.Sequential(script) if how == "inside another" else script

    assert not check.passes(built(1.0), x).unreached
    check.fails(built(1.02), x, says="1.weight` is off by a constant factor of 1.02")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.GRU(3, 2, dtype=torch.float64)

    def forward(self, x):
        return self.body(x)


def test_a_scripted_module_that_lists_its_weights(check):
    assert not check.passes(torch.jit.script(Recurrent()), normal(4, 1, 3)).unreached


def running_mean(module, x):
    module.mean = 0.9 * getattr(module, "mean", 0.0) + 0.1 * x.detach()
    return x - module.mean


def last_input(module, x):
    last, module.last = getattr(module, "last", x.detach()), x.detach()
    return x + last


def counter(module, x):
    module.count = getattr(module, "count", 0) + 1
    return x * (1 + module.count / 1000)


@by_dtype
@pytest.mark.parametrize("call", [running_mean, last_input, counter])
def test_state_in_a_plain_attribute_is_named_early(check, call, dtype):
    result = check.has_no_verdict(Around(call, nn.Identity()), normal(10, dtype=dtype), says="two calls")
    assert result.calls.forward <= 16


def test_state_that_settles_in_the_first_call(check):
    def call(module, x):
        is_first, module.is_ready = not hasattr(module, "is_ready"), True
        return module.body(x + is_first)

    check.passes(Around(call, Layer()), normal(5, 4))
    check.fails(Around(call, Layer(2.0)), normal(5, 4), says="factor of 2")


def test_faint_noise_is_not_taken_for_state(check):
    generator = torch.Generator()

    def noisy(x):
        return x.sin() + 1e-11 * torch.rand(x.shape, generator=generator)

    check.passes(noisy, normal(6))
    check.fails(lambda x: noisy(skewed(x, 1.02, 3)), normal(6))
