"""`device_map`, with `meta` standing in for a GPU."""

import pytest
import torch
from torch import nn

from specrunner.runtime.device_maps import mapped_devices, move_at_borders, place_parts
from specrunner.runtime.errors import BuildError, DeviceAbsent

CPU, META = torch.device("cpu"), torch.device("meta")


def chain():
    return nn.Sequential(nn.Embedding(5, 3, sparse=True), nn.Linear(3, 2))


def test_a_table_stays_on_the_cpu_and_feeds_the_rest():
    model = chain()
    table = model[0].weight.detach().clone()
    place_parts(model, META, torch.float64, {"0": CPU})
    assert [(each.device, each.dtype) for each in model.parameters()] == [
        (device, torch.float64) for device in (CPU, META, META)
    ]
    # A visit to `meta` would have lost its entries.
    assert torch.equal(model[0].weight, table.double())
    seen = []
    model[1].register_forward_pre_hook(lambda _, args: seen.append(args[0].device))
    move_at_borders(model, META, {"0": CPU})
    assert model(torch.tensor([1, 2])).shape == (2, 2)
    assert seen == [META]


def test_arguments_by_position_and_by_name_are_moved_in():
    model = nn.ModuleDict({"far": nn.Bilinear(2, 2, 1)})
    place_parts(model, CPU, torch.float32, {"far": META})
    move_at_borders(model, META, {"far": META})
    seen = []
    model.far.register_forward_pre_hook(
        lambda _, *given: seen.extend([*given[0], *given[1].values()]), with_kwargs=True
    )
    model.far(torch.ones(2), input2=torch.ones(2))
    assert [each.device for each in seen] == [META, META]


@pytest.mark.parametrize(
    ("devices", "words"),
    [
        ({"tabel": CPU}, "Did you mean `table`"),
        ({"body": CPU, "body.0": CPU}, "which is inside it"),
        ({"table": CPU}, "are one weight"),
    ],
)
def test_a_map_that_cannot_work_is_an_error(devices, words):
    model = nn.ModuleDict({"table": nn.Embedding(5, 3), "head": nn.Linear(3, 5), "body": chain()})
    model.head.weight = model.table.weight
    with pytest.raises(BuildError, match=words):
        place_parts(model, META, torch.float32, devices)


def test_an_absent_device_skips_the_case():
    with pytest.raises(DeviceAbsent, match="cuda:63 for `head`"):
        mapped_devices({"head": "cuda:63"}, CPU)
