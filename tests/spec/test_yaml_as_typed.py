"""Scalars, spellings and encodings, as people and their editors write them."""

import json
import math
from dataclasses import replace

import pytest

from specrunner.core.values import DtypeName
from tests.spec.samples import (
    cases,
    diagnostics,
    message,
    one_test,
    option,
    settings,
    setup,
    valid_plan,
    variants,
)

CLEAN = """\
title: Größen 尺寸
tests:
  - name: größer 🙂
    op: F.softmax
    inputs:
      größe: {shape: [3, 4]}
    options:
      dim: 1
"""


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1e-6", 1e-6),
        ("1E6", 1e6),
        ("-.5", -0.5),
        ("010", 10),
        ("0x1F", 31),
        ("1_000", 1000),
        ("2j", 2j),
        ("yes", True),
        ("On", True),
        ("no", False),
        ("OFF", False),
        ("True", True),
        ('"no"', "no"),
        ("none", "none"),
        ("n", "n"),
        ("None", None),
        ("null", None),
        ("~", None),
        ("'None'", "None"),
        ("inf", math.inf),
        ("-inf", -math.inf),
        (".inf", math.inf),
        ('"inf"', "inf"),
        ('"1"', "1"),
        ("!!str 1", "1"),
        ("1:30", "1:30"),
        ("2026-01-05", "2026-01-05"),
        ("1.2.3", "1.2.3"),
        ("ij,jk->ik", "ij,jk->ik"),
        ("b c -> (b c)", "b c -> (b c)"),
        ('"torch.randn(3)"', "torch.randn(3)"),
        ("(3, 3)", (3, 3)),
        ("((1, 2), None)", ((1, 2), None)),
        ("[1, [no, a]]", [1, [False, "a"]]),
        ("torch.half", DtypeName("float16")),
    ],
)
def test_a_scalar_for_the_op(typed, meant):
    value = option(typed)
    assert (type(value), value) == (type(meant), meant)


def test_nan_is_a_float_unless_quoted():
    assert math.isnan(option("nan"))
    assert option('"nan"') == "nan"


@pytest.mark.parametrize("name", ["2026-01-05", "2.10", "1:30", "no", "null", "1e3", "costs $5", "$unknown"])
def test_a_name_stays_as_typed(name):
    assert cases(f"name: {name}")[0].info.test == name


def test_yes_and_no_are_text_as_keys_and_switches_where_one_is_wanted():
    read = setup("options: {on: 1, no: 2}\neval: yes\nsettings: {tf32: off}\nenv: {FLAG: no, LEVEL: 2.10}")
    assert read.options == {"on": 1, "no": 2}
    assert (read.eval, read.settings.tf32) == (True, False)
    assert read.env == {"FLAG": "no", "LEVEL": "2.10"}


def test_a_version_keeps_its_zero():
    assert setup("requires: {torch: 2.10}").requires.torch == ">=2.10"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((each, (3, 4)) for each in ("(3, 4)", "3x4", "3 × 4", "3, 4", '["3", 4.0]', '"[3, 4]"', "$n x 4")),
        *((each, (3, 4)) for each in ("($n, 4)", "$n, ($n + 1)", "$sizes", "[$n, 8 / 2]")),
        *((each, (5,)) for each in ("5", "(5,)", "(5)", "$n + 2")),
        ("0x4", (0, 4)),
        ("[]", ()),
        ("()", ()),
    ],
)
def test_a_shape(typed, meant):
    assert option(f"\n    shape: {typed}", "vars: {n: 3, sizes: [3, 4]}").shape == meant


def test_a_list_may_be_one_value_or_words_with_commas():
    found = cases("tags: slow, gpu\ndevices: cpu, cuda\ndtype: float32\nchecks: runs, gradcheck")
    assert [case.info.name for case in found] == [
        f"t[{device},float32]::{check}" for device in ("cpu", "cuda") for check in ("runs", "gradcheck")
    ]
    assert found[0].info.tags == ("slow", "gpu")
    assert setup("requires:\n  packages: kornia>=0.7,<1, entmax").requires.packages == (
        "kornia>=0.7,<1",
        "entmax",
    )


def test_words_in_any_letter_case():
    assert variants("devices: [CPU, gpu, GPU:1]\ndtype: Float32") == [
        "cpu,float32",
        "cuda,float32",
        "cuda:1,float32",
    ]
    assert cases("checks: [GradCheck]")[0].check.name == "gradcheck"
    assert [setup(f"parallel: {{mode: {mode}}}").mode for mode in ("DDP", "DataParallel")] == [
        "ddp",
        "data_parallel",
    ]


def test_other_names_of_dtypes():
    found = variants("dtypes: [float, double, half, long, torch.bfloat16]")
    assert found == [f"cpu,{name}" for name in ("float32", "float64", "float16", "int64", "bfloat16")]


def test_a_quoted_number_where_only_a_number_fits():
    assert setup('seed: "3"').seed == 3
    assert settings("gradcheck: {eps: '1e-6'}") == {"eps": 1e-6}
    assert option('{values: ["1", 2]}').values == [1, 2]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        f"%YAML 1.2\n---\n{CLEAN}...\n---\n".encode(),
        CLEAN.replace("tests:", "---\ntests:").encode(),
        CLEAN.replace("dim: 1", "dim:\t1  \t# rows").encode(),
        '{\n\t"title":"Größen 尺寸",\n\t"tests":[{"name":"größer 🙂","op":"F.softmax",'
        '"inputs":{"größe":{"shape":[3,4]}},"options":{"dim":1}}]}'.encode(),
    ],
    ids=[
        "BOM",
        "UTF-16",
        "UTF-16 BE",
        "CRLF",
        "CR",
        "no last newline",
        "markers",
        "documents",
        "tabs",
        "JSON",
    ],
)
def test_the_same_as_a_clean_file(data):
    def meaning(plan):
        (job,) = plan.jobs
        return replace(job.setup, folder="", import_paths=()), job.cases[0].info.name, [*plan.titles.values()]

    assert meaning(valid_plan(data)) == meaning(valid_plan(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_places_count_characters_in_any_encoding(encoding):
    (problem,) = diagnostics("tests:\r\n  - {name: é🙂, op: torch.sin, sed: 1}\r\n".encode(encoding))
    assert (problem.line, problem.column, problem.width) == (2, 31, 3)
    assert problem.source_line[30:33] == "sed"


def test_anchors_and_merge_keys():
    plan = valid_plan("""
        x-common: &common {op: torch.add, seed: 1, inputs: &pair {a: 1, b: 2}}
        x-more: &more {seed: 2, repeat: 2}
        tests:
          - {<<: [*common, *more], name: first wins}
          - {seed: 3, <<: *common, name: own wins, inputs: {<<: *pair, a: 5, c: 3}}
    """)
    first, second = (job.setup for job in plan.jobs)
    assert (first.seed, first.repeat, second.seed) == (1, 2, 3)
    assert list(second.inputs.items()) == [("a", 5), ("b", 2), ("c", 3)]


def test_later_documents_keep_constants_and_defaults():
    plan = valid_plan("""
        vars: {n: 4}
        defaults: {op: torch.sin}
        tests: [{name: a}]
        ---
        tests: [{name: b, seed: $n}]
    """)
    assert [(job.setup.op.dotted, job.setup.seed) for job in plan.jobs] == [
        ("torch.sin", 0),
        ("torch.sin", 4),
    ]


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (CLEAN.replace("    op", "\u00a0\u00a0\u00a0\u00a0op").encode(), 4, "no-break space"),
        (CLEAN.replace("op: ", "op:\u00a0").encode(), 4, "no-break space"),
        (CLEAN.replace("name: ", "name:\u00a0").encode(), 3, "no-break space"),
        (CLEAN.replace("- name", "-\u00a0name").encode(), 3, "no-break space"),
        (CLEAN.replace("F.softmax", "größe\u00a0+ 1").encode(), 4, "no-break space"),
        (CLEAN.replace("options", "options\u200b").encode(), 7, "`options<U+200B>`"),
        (CLEAN.replace("      dim", "    \tdim").encode(), 8, "a tab"),
        (CLEAN.replace("größer 🙂", "“größer”").encode(), 3, "Curly quotes"),
        (CLEAN.encode("cp1252", "ignore"), 1, "not Unicode"),
        (CLEAN.replace("dim", "\0").encode(), 8, "control character U+0000"),
        (b"", 1, "no tests"),
    ],
)
def test_characters_that_look_right_and_are_not(data, line, cause):
    (problem,) = diagnostics(data)
    assert problem.line == line
    assert cause in problem.message


def test_a_key_twice_gives_both_lines_at_any_depth():
    assert "on line 6 and on line 8" in message(one_test("options:\n  a: 1\n  b: 2\n  a: 3"))


def test_json_as_python_writes_it():
    texts = ["größe 👩‍🔬", "\\ud83d\\ude00", "\\😀"]
    spec = {"tests": [{"name": "t", "op": "abs", "options": {"texts": texts}}]}
    assert valid_plan(json.dumps(spec)).jobs[0].setup.options["texts"] == texts


def test_a_comment_with_slashes():
    assert "A comment starts with `#`" in message('// made by a script\n{\n  "tests": []\n}')
