"""Outputs that hold tensors in plain objects, or hold themselves."""

from types import SimpleNamespace

import pytest
import torch

from specrunner import gradcheck, gradgradcheck
from specrunner.gradients import GradientError
from tests.gradients.harness import normal, skewed


def cached(x, factor):
    cache = SimpleNamespace(layers=[{"keys": skewed(x, factor).cos()}], seen=x.detach() * 2)
    cache.itself = cache
    return x.sin(), cache


def test_a_tensor_in_a_cache(check):
    assert not check.passes(lambda x: cached(x, 1), normal(3)).notes
    check.fails(lambda x: cached(x, 2), normal(3), says='output[1].layers[0]["keys"]')


def test_a_cache_from_python():
    x = normal(3).requires_grad_()
    assert gradcheck(lambda x: cached(x, 1), x)
    assert gradgradcheck(lambda x: cached(x, 1), x)
    with pytest.raises(GradientError, match=r"output\[1\].layers\[0\]\['keys'\]"):
        gradcheck(lambda x: cached(x, 2), x)


def test_a_plain_object_as_the_whole_output(check):
    check.passes(lambda x: torch.distributions.Normal(x, x.exp()), normal(3))
    check.fails(lambda x: torch.distributions.Normal(x, skewed(x, 2).exp()), normal(3), says="output.scale")


def test_a_cache_does_not_excuse_a_detached_result(check):
    check.fails(lambda x: (x.detach(), cached(x, 1)[1]), normal(3), says="every output is detached")


def test_an_output_that_holds_itself(check):
    def cyclic(x, factor):
        output = {"values": [skewed(x, factor)]}
        output["values"].append(output)
        return output

    check.passes(lambda x: cyclic(x, 1), normal(3))
    check.fails(lambda x: cyclic(x, 2), normal(3), says="factor of 2")
