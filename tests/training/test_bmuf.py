"""With blocks of one step, BMUF is momentum SGD. samples/modes.yaml has the numbers worked by hand."""

import json

import pytest
import torch

from tests.support import run_specs, write

STEPS = 5


def momentum_sgd(weight, x, y, **settings):
    weight = weight.clone().requires_grad_()
    optimizer = torch.optim.SGD([weight], **settings)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (x @ weight.T - y).square().mean().backward()
        optimizer.step()
    return weight.tolist()


@pytest.mark.slow
def test_blocks_of_one_step_equal_momentum_sgd(tmp_path):
    generator = torch.Generator().manual_seed(0)
    weight, x, y = (torch.randn(shape, generator=generator).double() for shape in ((2, 3), (7, 3), (7, 2)))
    rows = {
        "default": ({}, {"lr": 0.1, "momentum": 2 / 3}),
        "plain": ({"block_momentum": 0.8, "block_lr": 0.5}, {"lr": 0.05, "momentum": 0.8}),
        "nesterov": (
            {"block_momentum": 0.8, "nesterov": True},
            {"lr": 0.1, "momentum": 0.8, "nesterov": True},
        ),
        "control": ({"block_momentum": 0.8, "nesterov": True}, {"lr": 0.1, "momentum": 0.8}),
    }
    tests = [
        {
            "name": name,
            "op": {"nn.Linear": {"args": [3, 2], "bias": False}},
            "weights": {"weight": {"values": weight.tolist()}},
            "inputs": {"x": {"values": x.tolist()}},
            "given": {"y": {"values": y.tolist()}},
            "parallel": {"mode": "bmuf", "world_size": 3, **block},
            "train": {"loss": "F.mse_loss(output, y)", "steps": STEPS},
            "tolerance": {"rtol": 0, "atol": 1e-12},
            "checks": [{"expect": {"of": "model.weight", "equals": momentum_sgd(weight, x, y, **sgd)}}],
        }
        for name, (block, sgd) in rows.items()
    ]
    outcome = run_specs(write(tmp_path, {"spec.yaml": json.dumps({"tests": tests})}), "spec.yaml")
    assert [outcome.verdict(name).status for name in rows] == ["passed", "passed", "passed", "failed"]
