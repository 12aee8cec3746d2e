"""A cell of a gradient's map is dark exactly when it holds a wrong entry."""

import json

import numpy as np
import pytest
import torch

from specrunner.gradients.interface import Deadlines
from tests.gradients.harness import custom, normal, skewed, tampered, uniform


def maps(check, op, *inputs, **settings):
    found = check.fails(op, *inputs, error_maps=True, **settings).to_json()["error_maps"]
    return {each["name"]: each for each in json.loads(json.dumps(found, allow_nan=False))}


def dark(drawn):
    return np.array([[bool(cell["error"]) for cell in row] for row in drawn["cells"]])


def cells_holding(drawn, wrong):
    """Which cells hold a true entry of `wrong`, going by the map's own labels."""
    leading = wrong.shape[:-1] or (1,)
    rows = [np.ravel_multi_index(tuple(map(int, each.split(","))), leading) for each in drawn["row_starts"]]
    columns = list(map(int, drawn["column_starts"]))
    plane = wrong.reshape(-1, wrong.shape[-1]).numpy()
    return np.logical_or.reduceat(np.logical_or.reduceat(plane, rows, 0), columns, 1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("op", [torch.exp, lambda x: x.cumsum(-1), lambda x: x.exp().sum()])
@pytest.mark.parametrize(
    ("shape", "part"),
    [
        ((6, 7), np.s_[2:4, 3:]),
        ((64, 100), np.s_[16:32, 40:70]),
        ((4, 5, 130), np.s_[..., 128:]),
        ((3000,), np.s_[[5, 1700, 2999],]),
    ],
)
def test_wrong_cells_are_dark_and_no_others(check, shape, part, op, dtype):
    wrong = torch.zeros(shape, dtype=torch.bool)
    wrong[part] = True
    [drawn] = maps(
        check, lambda x: op(tampered(x, lambda g: torch.where(wrong, -g, g))), normal(*shape, dtype=dtype)
    ).values()
    assert (dark(drawn) == cells_holding(drawn, wrong)).all()
    for cell in (cell for row in drawn["cells"] for cell in row):
        sign = -1 if wrong[tuple(cell["index"])] else 1
        assert (sign < 0) == bool(cell["error"])
        assert float(cell["actual"]) == pytest.approx(sign * float(cell["expected"]), rel=1e-3, abs=1e-4)


def test_the_worst_entry_is_the_ringed_and_darkest_one(check):
    result = check.fails(lambda x: skewed(x, 2, slice(300, 900)).sin(), normal(40, 50), error_maps=True)
    [drawn] = result.error_maps
    row, column = drawn["worst"]
    worst = drawn["cells"][row][column]
    assert (tuple(worst["index"]), worst["error"]) == (result.worst[0].variable_index, 1)


def test_each_wrong_input_has_a_map_whatever_its_output(check):
    def op(x, y, z):
        return skewed(x, 2, 1) * y, skewed(z, 3, 4) + y

    found = maps(check, op, normal(6), normal(6), normal(6))
    assert {name: dark(each).nonzero()[1].tolist() for name, each in found.items()} == {
        "grad.x": [1],
        "grad.z": [4],
    }


def test_a_right_value_at_a_kink_is_never_dark(check):
    x = uniform(1, 2, 8).index_fill(0, torch.tensor([0, 1]), 0)
    [drawn] = maps(check, lambda x: skewed(x, 2, 5).relu(), x).values()
    assert [cell["error"] for cell in drawn["cells"][0]] == [None, None, 0, 0, 0, 1, 0, 0]


def test_a_missing_gradient_is_dark_where_it_should_not_be_zero(check):
    [drawn] = maps(check, custom(lambda x: x[:3] * 2, lambda g, x: torch.zeros_like(x)), normal(5)).values()
    assert dark(drawn).tolist() == [[True, True, True, False, False]]


def test_complex_and_symmetric_inputs_keep_their_indices(check):
    [drawn] = maps(check, lambda x: skewed(x, 2, 5) ** 2, normal(2, 4, dtype=torch.complex128)).values()
    assert np.argwhere(dark(drawn)).tolist() == [[1, 1]]
    a = normal(3, 3)
    [drawn] = maps(check, lambda x: skewed(x, 2, 2).exp(), a + a.T, symmetric=True).values()
    assert np.argwhere(dark(drawn)).tolist() == [[0, 2]]


def test_a_pass_makes_no_more_calls_for_them(check):
    calls, x = [], normal(50)
    result = check.passes(lambda x: calls.append(1) or x.sin(), x, error_maps=True)
    assert (len(calls), result.error_maps) == (result.calls.forward, ())


def test_lone_errors_in_every_cell_are_all_seen(check):
    [drawn] = maps(check, lambda x: skewed(x, 2, slice(3, None, 100)) * 3, normal(6400)).values()
    assert dark(drawn).all()


def test_no_map_is_made_once_the_time_is_up(check):
    assert maps(check, lambda x: skewed(x, 2), normal(5), deadlines=Deadlines(verdict=0)) == {}
