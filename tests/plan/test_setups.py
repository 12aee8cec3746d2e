"""A test's keys, their defaults, and the file's `defaults`."""

from dataclasses import replace
from pathlib import Path

import pytest

from specrunner.core.cases import why_not_hunted
from specrunner.core.modes import Fault, Parallel
from specrunner.core.setups import Requirements, Setup, TorchSettings, Train
from specrunner.core.tolerances import Tolerance
from specrunner.core.values import Call, Name, Stored, Written
from specrunner.execute.tasks import device_used
from specrunner.plan import make_plan
from tests.spec.samples import cases, message, one_test, plan_of, setup, setups
from tests.support import write


def test_a_test_needs_only_a_name_and_an_op():
    (job,) = plan_of("tests: {name: a, op: abs}").jobs
    assert replace(job.setup, folder="", import_paths=()) == Setup(Name("abs"), "", ())
    assert [case.info.name for case in job.cases] == ["a[cpu,float64]::gradcheck"]


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        *(("timeout", typed, 90) for typed in ("90", "90s", "1.5min", "90000 ms", "45 * 2")),
        ("repeat", "3", 3),
        ("retries", "2", 2),
        ("weights", "random", "random"),
        ("weights", "w.pt", Stored("w.pt")),
        ("weights", "{file: w.pt, key: model}", Stored("w.pt", "model")),
        ("weights", "{0.weight: {values: [1]}, bias: 0}", {"0.weight": Written([1]), "bias": 0}),
        ("env", "{A: 1, B: '0,1', C: '', D: $$HOME}", {"A": "1", "B": "0,1", "C": "", "D": "$HOME"}),
        (
            "requires",
            '{gpus: 2, packages: [kornia], env: NAME, torch: ">=2.12"}',
            Requirements(2, ("kornia",), ("NAME",), ">=2.12"),
        ),
        (
            "settings",
            "{cudnn_benchmark: on, deterministic: true, tf32: no, threads: 2, autocast: true, "
            "default_dtype: half}",
            TorchSettings(True, True, False, 2, "bfloat16", "float16"),
        ),
        ("train", "{}", Train()),
        (
            "train",
            "{optimizer: {optim.SGD: {lr: 1}}, scheduler: lib.Slow, steps: 5, "
            "accumulate: 2, clip_grad_norm: 1}",
            Train(None, Call("optim.SGD", (), {"lr": 1}), Name("lib.Slow"), 5, 2, 1),
        ),
        (
            "parallel",
            "{mode: pool, samples: 3, workers_per_device: 1}",
            Parallel("pool", samples=3, workers_per_device=1),
        ),
        (
            "parallel",
            "{mode: ddp, backend: gloo, find_unused_parameters: true, broadcast_buffers: false, "
            "static_graph: true, bucket_cap_mb: 1, comm_hook: lib.hook}",
            Parallel("ddp", 2, 8, None, "gloo", True, False, True, 1, Name("lib.hook")),
        ),
        (
            "parallel",
            "{mode: fsdp, sync_batchnorm: true, transform: lib.f, barrier_timeout: 2s, "
            "fault: {rank: 1, action: delay, seconds: 1}}",
            Parallel(
                "fsdp",
                sync_batchnorm=True,
                transform=Name("lib.f"),
                barrier_timeout=2,
                fault=Fault(1, "delay", 1, step=1),
            ),
        ),
        (
            "parallel",
            "{mode: bmuf, world_size: 4, block_steps: 2, block_momentum: 0, block_lr: 2, nesterov: true}",
            Parallel("bmuf", 4, block_steps=2, block_momentum=0, block_lr=2, nesterov=True),
        ),
    ],
)
def test_a_key(key, typed, meant):
    assert getattr(setup(f"{key}: {typed}"), key) == meant


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("true", "no reason given"),
        ("no", None),
        ("too slow", "too slow"),
        ("{reason: r}", "r"),
        ("{reason: r, when: 1 > 2}", None),
    ],
)
def test_skip_and_known_failure(typed, reason):
    (case,) = cases(f"skip: {typed}\nknown_failure: {typed}")
    assert (case.skip, case.known_failure) == (reason, reason)


def test_an_own_key_replaces_a_default_but_three_merge():
    head = """
defaults:
  devices: [cpu, cuda]
  options: {a: 1}
  parallel: {mode: ddp}
  env: {A: 1, B: 1}
  settings: {threads: 2, tf32: true}
  tolerance: {atol: 1, rtol: 1}
"""
    keys = "device: mps\noptions: {b: 2}\nparallel: null\n"
    keys += "env: {B: 2}\nsettings: {tf32: false}\ntolerance: {rtol: 2}"
    read = setup(keys, head)
    assert (read.device, read.options, read.mode) == ("mps", {"b": 2}, "single")
    assert (read.env, read.settings) == ({"A": "1", "B": "2"}, TorchSettings(threads=2, tf32=False))
    assert cases(keys, head)[0].check.tolerance("float64") == Tolerance(rtol=2, atol=1)


def test_the_nearest_tolerance_wins_bound_by_bound():
    head = "defaults: {tolerance: {half: {atol: 1, rtol: 1}}}"
    (case,) = cases(
        "tolerance: {rtol: 2, torch.float: {rtol: 3}}\nchecks: [{runs: {tolerance: {double: {atol: 4}}}}]",
        head,
    )
    found = [case.check.tolerance(dtype) for dtype in ("float16", "float32", "float64")]
    assert found == [Tolerance(2, 1), Tolerance(3, None), Tolerance(2, 4)]


def test_defaults_are_read_with_each_tests_own_variables():
    spec = """
        defaults: {op: abs, options: {a: $n}}
        tests:
          - {name: a, cases: {n: 1}}
          - {name: b, cases: {n: 2}}
          - {name: c, options: {}}
          - {name: d, cases: {n: 3}}
    """
    assert [job.setup.options for job in plan_of(spec).jobs] == [{"a": 1}, {"a": 2}, {}, {"a": 3}]


def test_autocast_takes_each_devices_usual_dtype():
    found = setups("devices: cpu, cuda\ndtype: float32\nsettings: {autocast: true}")
    assert [each.settings.autocast for each in found] == ["bfloat16", "float16"]


def test_both_spellings_of_a_key_are_refused():
    assert "are one key" in message(one_test("dtype: float\ndtypes: [half]"))


def test_the_runs_seed_is_added_and_its_timeout_only_replaces_the_default():
    spec = "tests: [{name: a, op: abs}, {name: b, op: abs, seed: 2, timeout: 1}]"
    assert [(job.setup.seed, job.setup.timeout) for job in plan_of(spec, seed=5, timeout=9).jobs] == [
        (5, 9),
        (7, 1),
    ]


def test_import_folders_start_at_the_spec(tmp_path):
    write(tmp_path, {"specs/a.yaml": one_test("seed: 0", "paths: ../src"), "src/ops.py": ""})
    (job,) = make_plan([str(tmp_path / "specs")]).jobs
    assert job.setup.import_paths == (str(tmp_path / "specs"), str(tmp_path / "src"), str(Path.cwd()))


@pytest.mark.parametrize(
    ("keys", "equals", "is_hunted"),
    [
        ("given: {want: {values: [1, 2]}}", "want", False),
        ("given: {one: {values: [1]}, want: {formula: one * 2}}", "want", False),
        ("", "F.relu(torch.ones(2))", False),
        ("", "mylib.table()", False),
        ("", "F.relu(x)", True),
        ("", "output.flip(0)", True),
        ("given: {want: {formula: x * 2}}", "want", True),
        ("given: {w: {shape: [2]}}\n    call: model(x, w)", "w * 2", True),
    ],
)
def test_equals_is_hunted_only_if_it_follows_the_op(keys, equals, is_hunted):
    (job,) = plan_of(
        "tests:\n  - name: a\n    op: ops.f\n    hunt: true\n    inputs: {x: {shape: [2]}}\n"
        f"    {keys}\n    checks:\n      - expect:\n          equals: {equals}"
    ).jobs
    assert job.cases[0].problem is None
    assert (why_not_hunted(job.setup, job.cases[0]) is None) == is_hunted


@pytest.mark.parametrize("written", ["%s", "[%s]", "{dict: {a: %s}}"])
def test_a_tensor_on_a_gpu_is_found_at_any_depth(written):
    value = written % "{shape: [2], device: cuda}"
    (job,) = plan_of(f"tests: {{name: a, op: abs, inputs: {{x: {value}}}}}").jobs
    assert device_used(job.setup, job.cases[0]) == "cuda"
