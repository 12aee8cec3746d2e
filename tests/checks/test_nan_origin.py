"""`runs` names the operator and the line in which a NaN or an infinity began."""

import pytest

from tests.support import run_specs, write

OPS = """
    import numpy as np
    import torch

    def softmax(x):
        harmless = (x - x).log().clamp(min=0)
        raised = (1000 + x).exp()
        return raised / raised.sum() + harmless

    def distance(x):
        squares = (x - x.detach()).square().sum()
        root = squares.sqrt()
        return 2 * root

    def writes_rows(x):
        rows = torch.empty_like(x)
        rows[0] = (-x[0].abs()).log()
        rows[1] = x[1]
        return rows

    class Doubles(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, gradient):
            return gradient / 0

    def outside_torch(x):
        return 2 * torch.from_numpy(np.full(3, np.nan))
    """
ORIGINS = {
    "broken.softmax": ("an infinity from `exp` at ", "raised = (1000 + x).exp()"),
    "broken.distance": ("an infinity from `SqrtBackward0` at ", "root = squares.sqrt()"),
    "broken.writes_rows": ("a NaN from `log` at ", "rows[0] = (-x[0].abs()).log()"),
    "broken.Doubles": ("an infinity from `div` at ", "return gradient / 0"),
    "(x - x) / (x - x)": ("a NaN from `div`", "`div`."),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    tests = "".join(f"- {{name: '{op}', op: '{op}'}}\n" for op in (*ORIGINS, "broken.outside_torch"))
    spec = f"defaults: {{inputs: {{x: {{shape: [2, 3]}}}}, checks: [runs]}}\ntests:\n{tests}"
    return run_specs(write(tmp_path_factory.mktemp("nan"), {"broken.py": OPS, "nan.yaml": spec}), "nan.yaml")


@pytest.mark.parametrize("op", ORIGINS)
def test_the_operator_and_its_line_are_named(outcome, op):
    (origin,) = outcome.verdict(op).details
    start, end = ORIGINS[op]
    assert origin.startswith(f"It begins with {start}")
    assert origin.endswith(end)


def test_an_operator_that_only_passes_it_on_is_not_blamed(outcome):
    verdict = outcome.verdict("broken.outside_torch")
    assert (verdict.kind, verdict.details) == ("NotFinite", ())
