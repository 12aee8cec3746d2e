"""Ops, values, formulas and the settings of checks."""

import pytest

from specrunner.core.values import Call, Chain, Computed, Dict, Filled, Name, Stored, Traits, Written
from tests.spec.samples import cases, message, one_test, option, settings, setup

LINEAR = Call("nn.Linear", (4, 2), {})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("mylib.ops.swish", Name("mylib.ops.swish")),
        ("abs", Name("abs")),
        ("{nn.Linear: [4, 2]}", LINEAR),
        ("{nn.Linear: {in_features: 4, bias: no}}", Call("nn.Linear", (), {"in_features": 4, "bias": False})),
        ("{nn.Linear: {args: [4, 2], bias: true}}", Call("nn.Linear", (4, 2), {"bias": True})),
        ("{nn.LayerNorm: 4}", Call("nn.LayerNorm", (4,), {})),
        ("{nn.LayerNorm: [[4, 2]]}", Call("nn.LayerNorm", ([4, 2],), {})),
        ("{lib.Block: [{nn.Linear: [4, 2]}]}", Call("lib.Block", (LINEAR,), {})),
        ("[{nn.Linear: [4, 2]}, nn.Tanh]", Chain((LINEAR, Name("nn.Tanh")))),
    ],
)
def test_an_op(typed, meant):
    assert setup(f"op: {typed}").op == meant


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("x", {"x"}),
        ("x.T", {"x"}),
        ("torch.distributions.Normal(x, scale=2).log_prob(x)", {"torch", "x"}),
        ("x[..., 1:, None] @ mylib.w if len(x) else -x", {"x", "mylib", "len"}),
        ("(x > 0) ^ (x > 1)", {"x"}),
        ("x.sum(dim=0, keepdim=true).clamp(max=inf)", {"x", "math"}),
        ("x._base", {"x"}),
        ("|\n  x.sin()\n  + 1", {"x"}),
    ],
)
def test_a_formula_knows_the_names_that_it_needs(formula, names):
    assert setup(f"op: {formula}").op.names == names


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("sum(v for v in x)", "comprehension"),
        ("f(lambda: x)", "lambda"),
        ("(y := x)", "assignment"),
        ("__import__('os')", "two underscores"),
        ("f'{x.__dict__}'", "two underscores"),
        ("x._＿class__", "two underscores"),
        ("os.__dict__", "two underscores"),
        ("import os", "cannot be worked out"),
        ("x; x", "semicolon"),
        ("f(x, a=1, a=2)", "repeated"),
    ],
)
def test_what_a_formula_cannot_hold(formula, cause):
    assert cause in message(one_test(f'op: "{formula}"'))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("{shape: [3, 4]}", Filled((3, 4), "normal", {})),
        ("{shape: 2, mean: 1, std: 0.1}", Filled((2,), "normal", {"mean": 1, "std": 0.1})),
        ("{shape: 2, fill: uniform, low: -1}", Filled((2,), "uniform", {"low": -1})),
        ("{shape: 2, fill: integers, high: 5}", Filled((2,), "integers", {"high": 5})),
        ("{shape: 2, fill: bernoulli, p: 1 / 4}", Filled((2,), "bernoulli", {"p": 0.25})),
        ("{shape: 2, fill: linspace, low: 1, high: 0}", Filled((2,), "linspace", {"low": 1, "high": 0})),
        ("{shape: 2, fill: -1.5}", Filled((2,), -1.5, {})),
        ("{values: [[1, 2], [3, 1 / 2]]}", Written([[1, 2], [3, 0.5]])),
        ("{values: 3, dtype: long}", Written(3, Traits(dtype="int64"))),
        ("{values: []}", Written([])),
        ("{file: data/x.npz, key: 0}", Stored("data/x.npz", "0")),
        ("{dict: {shape: [1], a.b: {values: 1}}}", Dict({"shape": [1], "a.b": Written(1)})),
        ("{dict: {}}", Dict({})),
        ("{nn.ReLU: []}", Call("nn.ReLU", (), {})),
        ("[{values: 1}, null]", [Written(1), None]),
    ],
)
def test_a_value(typed, meant):
    assert option(typed) == meant


@pytest.mark.parametrize(
    "fill",
    [
        "edges",
        "zeros",
        "ones",
        "eye",
        "arange",
        "symmetric",
        "positive_definite",
        "orthogonal",
        "unit",
        "simplex",
    ],
)
def test_a_fill_without_settings(fill):
    assert option(f"{{shape: [2, 2], fill: {fill}}}").fill == fill


def test_the_keys_of_every_tensor():
    keys = (
        "dtype: half, seed: 7, device: gpu, requires_grad: no, layout: sparse_csr, density: 0.5, split: false"
    )
    traits = Traits("float16", 7, "cuda", False, "sparse_csr", 0.5, None)
    for source in ("shape: [2, 2]", "values: [[1]]", "file: x.npy", "formula: x + 1"):
        assert option(f"{{{source}, {keys}}}").traits == traits


def test_inputs_keep_their_order_and_may_have_any_name():
    (case,) = cases("op: torch.zeros(shape) + b\ninputs: {b: 1}\ngiven: {shape: [3, 4]}")
    assert not case.problem
    assert not cases("op: torch.zeros\ninputs: {shape: [3, 4]}\nchecks: runs")[0].problem
    assert list(setup("inputs: {z: 1, values: 2, a: 3}").inputs) == ["z", "values", "a"]


@pytest.mark.parametrize(
    "typed",
    [
        "x",
        "2 * x",
        "{formula: 1}",
        "grad.x",
        "model.weight",
        "rank + 1",
        "torch.pi",
        "mylib.f(1)",
        '"x.clamp(0, 1)"',
        '"2 * x"',
    ],
)
def test_equals_takes_a_formula(typed):
    assert isinstance(settings(f"expect: {{equals: {typed}}}")["equals"], Computed)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("mean", "mean"),
        ('"x"', "x"),
        ('"x-ray"', "x-ray"),
        ("1 / 4", 0.25),
        ("null", None),
        ("torch.float", "float32"),
        ("[1e-3, inf]", [1e-3, float("inf")]),
    ],
)
def test_equals_takes_a_plain_value(typed, meant):
    assert settings(f"expect: {{equals: {typed}}}")["equals"] == meant


def test_equals_takes_formulas_in_a_list():
    formula, number = settings("expect: {equals: [2 * x, 1]}")["equals"]
    assert (formula.formula.text, number) == ("2 * x", 1)


@pytest.mark.parametrize(
    ("check", "meant"),
    [
        (
            "gradcheck: {wrt: x, eps: 1e-6, forward_ad: yes, nondet_tol: 0, linear: no, method: auto}",
            {
                "wrt": ("x",),
                "eps": 1e-6,
                "forward_ad": True,
                "nondet_tol": 0,
                "linear": False,
                "method": "auto",
            },
        ),
        ("gradgradcheck: {method: torch_fast}", {"method": "torch_fast"}),
        ("runs: {every_parameter: true}", {"every_parameter": True}),
        (
            "expect: {shape: 2x3, dtype: $dtype, min: -inf, max: 1, finite: true}",
            {"shape": (2, 3), "dtype": "float64", "min": -float("inf"), "max": 1, "finite": True},
        ),
        (
            "matches: {op: np.sin, options: {}, device: CPU, dtype: double, "
            "layout: noncontiguous, numpy: true}",
            {
                "op": Name("np.sin"),
                "options": {},
                "device": "cpu",
                "dtype": "float64",
                "layout": "noncontiguous",
                "numpy": True,
            },
        ),
        ("matches: {compile: true, gradients: false}", {"compile": True, "gradients": False}),
        ("matches: {compile: aot_eager}", {"compile": "aot_eager"}),
        ("raises: {type: ValueError, message: 404}", {"type": "ValueError", "message": "404"}),
        ("snapshot: {gradients: true}", {"gradients": True}),
        (
            "budget: {time: 20ms, memory: 200MB, backward: true, relative_to: torch.cos, max_ratio: 2}",
            {
                "time": 0.02,
                "memory": 200_000_000,
                "backward": True,
                "relative_to": Name("torch.cos"),
                "max_ratio": 2,
            },
        ),
        *((f"{name}: {{tolerance: {{atol: 1}}}}", {}) for name in ("repeatable", "keeps_inputs", "opcheck")),
    ],
)
def test_the_settings_of_a_check(check, meant):
    assert settings(check) == meant
