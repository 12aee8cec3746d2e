"""The layer alone, with a thread for each rank. samples/ddp.yaml runs it on gloo."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from specrunner.training.simulated_group import SimulatedGroup
from specrunner.training.sync_batchnorm import SyncBatchNorm


def on_ranks(layer, x, incoming, sizes, steps=1):
    """The joined output and input gradient, and each rank's layer."""
    group = SimulatedGroup(torch.device("cpu"), len(sizes))
    layers = [SyncBatchNorm(copy.deepcopy(layer), context) for context in group.contexts]
    inputs = [part.clone().requires_grad_() for part in x.split(sizes)]
    outputs = [None] * len(sizes)

    def part(rank):
        for _ in range(steps):
            outputs[rank] = layers[rank](inputs[rank])
        outputs[rank].backward(incoming.split(sizes)[rank])

    group.run([functools.partial(part, rank) for rank in range(len(sizes))])
    return torch.cat(outputs), torch.cat([each.grad for each in inputs]), layers


def drawn(*shape, seed=0):
    return torch.randn(2, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def test_against_the_formulas():
    (x, incoming), (weight, bias) = drawn(7, 3), drawn(3, seed=1)
    layer = nn.BatchNorm1d(3, eps=0.01, momentum=0.3).double()
    layer.load_state_dict({"weight": weight, "bias": bias}, strict=False)
    output, gradient, layers = on_ranks(layer, x, incoming, [4, 2, 1])

    mean = x.sum(0) / 7
    variance = (x - mean).square().sum(0) / 7
    normed = (x - mean) / (variance + 0.01).sqrt()
    along = incoming - incoming.mean(0) - normed * (incoming * normed).mean(0)
    assert_close(output, weight * normed + bias)
    assert_close(gradient, weight * along / (variance + 0.01).sqrt())
    assert_close(sum(each.weight.grad for each in layers), (incoming * normed).sum(0))
    assert_close(sum(each.bias.grad for each in layers), incoming.sum(0))
    for each in layers:
        assert_close(each.running_mean, 0.3 * mean)
        assert_close(each.running_var, 0.7 + 0.3 * variance * 7 / 6)


@pytest.mark.parametrize("sizes", [[5], [3, 2], [1, 0, 4]])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.BatchNorm1d(3), (3,)),
        (nn.BatchNorm1d(3, momentum=None), (3, 4)),
        (nn.BatchNorm2d(3, affine=False), (3, 2, 2)),
        (nn.BatchNorm3d(3, track_running_stats=False).eval(), (3, 2, 1, 2)),
        (nn.BatchNorm2d(3).eval(), (3, 2, 2)),
    ],
)
def test_against_one_device(layer, shape, sizes):
    x, incoming = drawn(5, *shape)
    single = copy.deepcopy(layer).double()
    output, gradient, layers = on_ranks(single, x, incoming, sizes, steps=2)
    single(x)
    expected = single(x.requires_grad_())
    assert_close(output, expected, rtol=0, atol=1e-13)
    assert_close(gradient, torch.autograd.grad(expected, x, incoming)[0], rtol=0, atol=1e-13)
    for each in layers:
        assert_close(each.state_dict(), single.state_dict(), rtol=0, atol=1e-13)


def test_a_large_mean_keeps_its_variance_in_float32():
    x, incoming = drawn(64, 3)
    output, _, _ = on_ranks(nn.BatchNorm1d(3), (x + 1000).float(), incoming.float(), [32, 32])
    assert_close(output.double(), nn.BatchNorm1d(3).double()(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("shape", "message"), [((1, 3), "more than 1 value"), ((1, 3, 2, 2), "2D or 3D")])
def test_it_refuses_what_the_plain_layer_refuses(shape, message):
    x, incoming = drawn(*shape)
    with pytest.raises(ValueError, match=message):
        on_ranks(nn.BatchNorm1d(3).double(), x, incoming, [1, 0])
