"""Input that would take hours or all memory is refused by the name of its limit.

`benchmarks/validate_speed.py` times the refusals.
"""

import os

import pytest

from specrunner.plan import make_plan, rows
from tests.spec.samples import message, one_test, option, variants
from tests.support import cli


def nested(levels, inner="1"):
    return "[" * levels + inner + "]" * levels


def chain(links, step, first="1"):
    """Constants `v0` to `v<links>`, each made of the one before."""
    return f"vars:\n  v0: {first}\n" + "".join(
        f"  v{n + 1}: {step.replace('@', f'$v{n}')}\n" for n in range(links)
    )


def test_a_file_of_more_than_20_mb():
    assert "limit of 20 MB" in message(b"#" * 20_000_001)


@pytest.mark.parametrize("spec", [nested(101), nested(50_000), "- " * 50_000, "{a: " * 5000], ids=len)
def test_nesting_beyond_100(spec):
    assert "limit of 100 levels" in message(spec)


def test_nesting_of_100_is_read():
    # The file, `tests`, the test and `options` are four levels.
    assert str(option(nested(96))) == nested(96)
    assert "limit of 100 levels" in message(one_test(f"options: {{a: {nested(97)}}}"))


def test_nesting_through_aliases_and_variables():
    aliases = f"x-a: &a {nested(60)}\nx-b: {nested(60, '*a')}"
    assert "limit of 100 levels" in message(one_test("seed: 1", aliases))
    for step in ("[@]", "@ + 1", "@"):
        assert "limit of 100 levels" in message(one_test("options: {a: $v200}", chain(200, step)))


def test_the_deepest_value_in_the_deepest_place():
    head = f"vars: {{v: {nested(98)}}}"
    assert "limit of 100 levels" in message(
        one_test(f"options: {{a: {nested(96, '$w')}}}", head[:-1] + f", w: {nested(90, '$v')}}}")
    )
    assert str(option(nested(60, "$v"), f"vars: {{v: {nested(60)}}}")) == nested(120)


def test_aliases_that_expand_beyond_5_million_values():
    lines = [f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(9)]
    assert "limit of 5 million values" in message("\n".join(["x-0: &a0 1", *lines]))


def test_5_million_values_written_out():
    assert "limit of 5 million values" in message(b"[" + b"1," * 5_000_001 + b"]")


def test_variables_that_expand_beyond_5_million_values():
    assert "limit of 5 million values" in message(one_test("options: {a: $v30}", chain(30, "[@, @]")))


def test_a_variable_is_worked_out_once_however_often_it_is_used():
    assert option("$v20", chain(20, "@ + @")) == 2**20


@pytest.mark.parametrize(
    "keys",
    [
        "matrix: {n: {from: 0, to: 1000000}}",
        "matrix: {n: {from: 0, to: 1e300, step: 1e-300}}",
        "matrix: {n: {from: 1, to: 300000}}\ndtypes: [float32, float64]\nchecks: [runs, gradcheck]",
        "matrix: {n: {from: 1, to: 1e9}, sample: 600000}\nparallel: {mode: ddp, world_size: [2, 4]}",
    ],
)
def test_more_than_a_million_cases(keys):
    assert "limit of 1 million cases" in message(one_test(f"{keys}\nseed: $n"))


def test_the_limit_on_cases_is_for_the_whole_run(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_CASES", 5)
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).write_text(one_test("matrix: {seed: [1, 2, 3]}"))
    plan = make_plan([str(tmp_path)])
    assert len(plan.jobs) == 3
    assert [each.path[-6:] for each in plan.invalid] == ["b.yaml"]


def test_a_sample_of_a_huge_matrix_is_within_the_limit():
    assert (
        len(variants("matrix: {a: {from: 1, to: 1e9}, b: {from: 1, to: 1e9}, sample: 3}\nseed: $a + $b")) == 3
    )


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("9 ** 9 ** 9", "too large"),
        ("$n" + " + 1" * 3000, "limit of 10,000 characters"),
        ("$n" + "+1" * 3000, "limit of 100 levels"),
        ("(" * 500 + "$n" + ")" * 500, "limit of 100 levels"),
    ],
    ids=range(4),
)
def test_arithmetic_that_would_not_end(value, cause):
    assert cause in message(one_test(f"options:\n  a: {value}", "vars: {n: 1}"))


@pytest.mark.parametrize(
    ("keys", "limit"),
    [
        ("repeat: @", 1_000_000),
        ("retries: @", 1000),
        ("settings: {threads: @}", 1024),
        ("parallel: {mode: pool, samples: @}", 1_000_000),
        ("parallel: {mode: pool, workers_per_device: @}", 1024),
        ("parallel: {mode: ddp, world_size: @}", 1024),
        ("parallel: {mode: data_parallel, world_size: [2, 1 * @]}", 1024),
        ("parallel: {mode: bmuf, block_steps: @}", 1_000_000),
        ("parallel: {mode: ddp, barrier_timeout: @}", 10**9),
        ("parallel: {mode: ddp, fault: {rank: 0, action: delay, seconds: @}}", 10**9),
        ("train: {steps: @}\nchecks: runs", 1_000_000),
        ("train: {accumulate: @}\nchecks: runs", 1_000_000),
    ],
)
def test_a_count_beyond_its_limit(keys, limit):
    assert variants(keys.replace("@", str(limit)))
    assert f"limit of {limit:,}" in message(one_test(keys.replace("@", "$n"), f"vars: {{n: {limit + 1}}}"))


@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: path.symlink_to(os.devnull)], ids=["pipe", "device"]
)
def test_what_is_no_regular_file_is_refused_unread(tmp_path, make):
    make(tmp_path / "x.yaml")
    (tmp_path / "y.yaml").write_text(one_test("seed: 1", "vars: x.yaml"))
    (tmp_path / "z.yaml").write_text(one_test("seed: 1"))
    for target, problems in (("x.yaml", 1), ("y.yaml", 1), (".", 2)):
        done = cli(tmp_path, "validate", target, timeout=60)
        assert (done.returncode, done.stdout.count("x.yaml:1:1: This is not a regular file")) == (2, problems)


def test_a_spec_may_be_piped_in(tmp_path):
    assert cli(tmp_path, "validate", "/dev/stdin", stdin=one_test("seed: 1")).returncode == 0
