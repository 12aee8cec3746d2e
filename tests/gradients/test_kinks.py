"""At a kink any value between the slopes is right, and a kink excuses nothing else."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.gradients.harness import custom, edges, normal, skewed, uniform, values

pytestmark = pytest.mark.slow

KINKED = {
    "relu": F.relu,
    "abs": torch.abs,
    "clamp": lambda x: x.clamp(-1, 1),
    "hardtanh": F.hardtanh,
    "leaky relu": F.leaky_relu,
    "where": lambda x: torch.where(x > 0, x, 0.1 * x),
    "opaque relu": custom(lambda x: torch.from_numpy(x.detach().numpy().clip(0)), lambda g, x: g * (x > 0)),
    "amax": lambda x: x.amax(-1),
    "max": lambda x: x.max(-1).values,
    "max of all": torch.max,
    "maximum": lambda x: torch.maximum(x, x.flip(0)),
    "median": lambda x: x.median(-1).values,
    "sort": lambda x: x.sort(-1).values,
    "topk": lambda x: x.topk(2).values,
    "cummax": lambda x: x.cummax(-1).values,
    "max pool": lambda x: F.max_pool2d(x[None], 2),
    "l1 norm": lambda x: x.abs().sum(),
    "l1 loss": lambda x: F.l1_loss(x, x.detach().new_ones(x.shape)),
    "hinge": lambda x: (1 - x).relu().mean(0),
    "total variation": lambda x: x.diff().abs().sum(),
    "norm of pairs": lambda x: x.unflatten(-1, (-1, 2)).norm(dim=-1),
    "huber": lambda x: F.huber_loss(x, torch.zeros_like(x), reduction="none"),
    "relu then softmax": lambda x: x.relu().softmax(-1),
    "relu of relu": lambda x: x.relu().relu().abs(),
    "relu squared": lambda x: x.relu().square(),
    "signed square": lambda x: x * x.abs(),
    "elu": F.elu,
    "selu": F.selu,
}


@pytest.mark.parametrize("shape", [(4, 6), (40, 60)], ids=str)
@pytest.mark.parametrize("op", KINKED)
def test_on_kinks_and_ties(check, op, shape):
    x = edges(*shape)
    check.passes(KINKED[op], x)
    check.fails(lambda x: KINKED[op](skewed(x, -3)), x)


@pytest.mark.parametrize("shape", [(4, 6), (40, 60)], ids=str)
@pytest.mark.parametrize("op", KINKED)
def test_all_inputs_equal(check, op, shape):
    for value in (0.0, 1.0):
        check.passes(KINKED[op], torch.full(shape, value, dtype=torch.float64))


@pytest.mark.parametrize("shape", [(4, 6), (40, 60)], ids=str)
@pytest.mark.parametrize("op", KINKED)
def test_near_kinks(check, op, shape):
    check.tells_apart(KINKED[op], normal(*shape))


@pytest.mark.parametrize("size", [6, 2000])
@pytest.mark.parametrize("reduce", [torch.clone, torch.sum])
def test_the_value_at_a_kink(check, reduce, size):
    def relu(slope):
        return lambda x: reduce(custom(F.relu, lambda g, x: g * torch.where(x == 0, slope, x > 0))(x))

    x = normal(size)
    x[::2] = 0
    for slope in (0.0, 0.3, 1.0):
        check.passes(relu(slope), x)
    for slope in (-0.1, 1.1):
        check.fails(relu(slope), x, says="the slopes at this kink are 0 and 1")
    check.fails(relu(float("nan")), x, says="NaN")


@pytest.mark.parametrize("size", [6, 2000])
@pytest.mark.parametrize("reduce", [torch.clone, torch.sum])
def test_one_fault_among_kinks(check, reduce, size):
    x = edges(size)
    x[3], x[4] = 0.0, 0.7
    for entry, factor in ((3, 3), (4, 1.05)):
        op = lambda x: reduce(F.leaky_relu(skewed(x, factor, entry), 0.5))  # noqa: B023, E731
        assert check.fails(op, x).worst[0].variable_index == (entry,)


@pytest.mark.parametrize("size", [6, 2000])
def test_a_fault_at_one_special_value(check, size):
    x = normal(size)
    x[3] = 0
    op = custom(torch.sin, lambda g, x: g * x.cos() * (x != 0))
    assert check.fails(op, x).worst[0].variable_index == (3,)
    check.fails(lambda x: x.relu() - (-x).relu(), x)


@pytest.mark.parametrize("gap", [1e-5, 1e-7, 1e-9, 1e-12])
def test_a_hair_from_a_kink(check, gap):
    x = values(gap, -gap, 1, -1)
    for x in (x, torch.cat([x, normal(3000)])):  # noqa: B020
        check.passes(F.relu, x)
        check.passes(lambda x: x.abs().sum(), x)
        check.passes(lambda x: (x + 1).clamp(min=1), x)


@pytest.mark.parametrize("size", [6, 2000])
def test_jumps(check, size):
    check.passes(lambda x: x.floor() + x.sin(), 3 * normal(size))
    check.tells_apart(lambda x: x % 1, 3 * normal(size))
    check.passes(lambda x: F.threshold(x, 0.5, 3), normal(size))
    check.fails(lambda x: x + (x.round() - x).detach(), 3 * normal(size))


@pytest.mark.parametrize("size", [6, 2000])
def test_exactly_on_a_jump(check, size):
    x = edges(size)
    x[0] = 1
    for op in (torch.sign, torch.floor, torch.frac, lambda x: torch.where(x > 1, 5 * x, x)):
        check.passes(op, x)
    check.fails(lambda x: skewed(x, 2).frac(), x)


def test_pieces_that_no_single_input_reaches(check):
    check.passes(lambda x: x.clamp(max=1).max(), values(1, 1, 1, 1, 1, 0))
    check.passes(torch.median, values(2, 2, 2))
    check.fails(lambda x: skewed(x, 4).median(), values(2, 2, 2))


@pytest.mark.parametrize("rows", [2, 1000])
def test_a_backward_that_breaks_ties_in_its_own_way(check, rows):
    def shared(g, x):
        top = x == x.amax(-1, keepdim=True)
        return g[:, None] * top / top.sum(-1, keepdim=True)

    check.passes(custom(lambda x: x.max(-1).values, shared), edges(rows, 4))


def test_a_network_on_its_kinks(check):
    pooled = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2)).double()
    check.passes(pooled, torch.ones(2, 1, 16, 16, dtype=torch.float64))


def test_sampling_on_grid_lines(check):
    def warp(image, theta):
        grid = F.affine_grid(theta, list(image.shape), align_corners=True)
        return F.grid_sample(image, grid, align_corners=True)

    for side in (4, 30):
        check.passes(warp, uniform(0, 1, 1, 1, side, side), torch.eye(2, 3, dtype=torch.float64)[None])


@pytest.mark.parametrize("size", [20, 2000])
@pytest.mark.parametrize("decimals", [3, 5])
def test_stairs_that_are_as_fine_as_noise(check, size, decimals):
    x = 3 * normal(size)
    check.passes(lambda x: x.round(decimals=decimals), x, says="all zero")
    check.tells_apart(lambda x: (x * 10**decimals).floor_() / 10**decimals + x.sin(), x)


@pytest.mark.parametrize("size", [20, 2000])
def test_stairs_elsewhere_do_not_excuse_a_gradient_that_is_dropped_at_a_cast(check, size):
    through_single = custom(
        lambda x: torch.from_numpy(x.numpy().astype("float32").astype(float)), lambda g, _: 0 * g
    )
    check.fails(lambda x: through_single(x) + x.floor(), 3 * normal(size), says="missing")
