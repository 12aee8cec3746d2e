"""The warnings that planning gives, and that every new kind of value is spelt as it is read."""

import textwrap

import pytest

from specrunner.spec.spelling import spelled_test
from tests.spec.samples import message, one_test, valid_plan


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("inputs: {x: {values: [1,200, 3,150]}}", "`1,200` is two numbers"),
        ("inputs: {x: {values: [[0,5, 1,5]]}}", "`0,5` is two numbers"),
        ("inputs: {x: {values: [100,200,300]}}", None),
        ("inputs: {x: {values: [[1,2], [3,4]]}}", None),
        ("inputs: {x: {values: [1, 200]}}", None),
        ('options: {dim: "1"}', '`"1"` is passed as text'),
        ('options: {mode: "same"}', None),
        ('checks: [expect: {equals: "1"}]', None),
    ],
)
def test_what_is_seldom_meant_gets_a_warning_and_stays_valid(keys, words):
    plan = valid_plan(one_test(keys))
    assert not any(case.problem for case in plan.cases())
    assert [words in each for each in plan.warnings] == [True] * bool(words)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("op: {nn.Linear: [2, 2], weights: w.pt}", "`weights` is a key of the test"),
        ("op: {file: m.pt2, weights: w.pt}", "It is a key of a test"),
        ("op: models/m.pt2", "{file: models/m.pt2}"),
        ("checks: [expect: 3]", "{equals: 3}"),
        ("checks: [expect: {decimals: 2, min: 0}]", "`decimals` works only together with `equals`"),
        ("inputs: {x: {file: a.png, normalize: true}}", "must be `imagenet`"),
    ],
)
def test_a_mistake_says_what_to_write(keys, words):
    assert words in message(one_test(keys))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("op: {file: m.pt2}\neval: false", "runs in evaluation mode"),
        ("checks: [expect: {equals: 1, decimals: 2, tolerance: {atol: 1}}]", "no effect beside `decimals`"),
        ("checks: [expect: {of: x, holds: output > 0}]", "`of` has no effect"),
        ("checks: [matches: {op: torch.cos, compare: class, gradients: true}]", "looks only at the output"),
        ("inputs: {x: {file: a.png, channels: 1, normalize: imagenet}}", "numbers for 3 channels"),
        ("inputs: {x: {file: a.png, resize: [1, 2, 3]}}", "a height and a width"),
        ("device_map: {a: cpu}\nparallel: {mode: fsdp}", "takes no `device_map`"),
        ("device_map: {a: cpu}\nparallel: {mode: ddp, backend: nccl}", "nccl cannot"),
    ],
)
def test_a_setting_that_cannot_work_makes_its_case_an_error(keys, words):
    (case,) = valid_plan(one_test(keys)).cases()
    assert words in case.problem.message


@pytest.mark.parametrize(
    "keys",
    [
        "op: {file: m.pt, trusted: true}",
        "op: [torch.sin, {file: my model.pt2}]\ndtype: half",
        "checks: [matches: {op: {file: m.onnx}, compare: class}]",
        "inputs: {x: {file: a.png, resize: 3x4, channels: 1, normalize: {mean: 0.5, std: [0.25]}}}",
        "inputs: {x: {file: a.png, resize: 8, normalize: imagenet}}",
        "inputs: {x: {file: a.ods, sheet: '2024', columns: [Age, 'Dose, in mg']}}",
        "op: {mylib.load: [$here, $here/a$$b.pt]}\neval: false",
        "checks: [expect: {class: [1, 2], holds: output > 0, equals: 1, decimals: 2}]",
    ],
)
def test_a_spelt_test_reads_back_the_same(keys):
    def read(spec):
        (job,) = valid_plan(spec).jobs
        assert not job.cases[0].problem
        return job.setup, job.cases[0].check

    first = read(one_test(keys))
    again = read("tests:\n" + textwrap.indent(spelled_test("t", *first), "  "))
    fields = ("op", "inputs", "dtype", "own_dtype", "eval")
    assert [getattr(again[0], name) for name in fields] == [getattr(first[0], name) for name in fields]
    assert again[1] == first[1]
