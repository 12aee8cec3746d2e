"""Any input gives a spec or a diagnostic."""

import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from specrunner.spec import schema_text
from specrunner.spec.schema import definition
from tests.fuzz import targets
from tests.spec.samples import mistakes, option

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)

TOKENS = """
    $n $t $half $word $sizes $train $train.lr $f $device $dtype $nothing $$ x y torch.sin
    0 1 010 1e400 .5 2j inf nan + - * / // % ** ^ ( ) [ ] , . : == < = ' " # { } “ \\
    and or not in is if else lambda for __a
"""
expressions = st.lists(st.sampled_from([" ", *TOKENS.split()]), max_size=9).map("".join)
words = st.sampled_from(sorted(set(re.findall(r'"(\w+)"', schema_text())))) | st.sampled_from(
    ["nn.Linear", "$n", "x"]
)
values = st.recursive(
    words | expressions | st.integers(-1, 4) | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@seeded
@given(st.binary(max_size=100) | st.text(max_size=100).map(str.encode))
def test_any_bytes(folder, data):
    targets.any_file(data, folder)


@seeded
@given(
    st.sampled_from([each.spec for each in mistakes()]), st.integers(0, 200), st.integers(0, 5), expressions
)
def test_any_slip_of_the_hand(folder, spec, start, deleted, typed):
    targets.any_file((spec[:start] + typed + spec[start + deleted :]).encode(), folder)


@seeded
@given(
    st.dictionaries(st.sampled_from(list(definition("testKeys")["properties"])), values, max_size=3), values
)
def test_any_value_under_any_key(folder, keys, constant):
    spec = {"vars": {"n": constant}, "tests": [{"name": "t", "op": "abs", **keys}]}
    targets.any_file(yaml.safe_dump(spec).encode(), folder)


@seeded
@given(expressions)
def test_any_arithmetic(folder, text):
    targets.any_arithmetic(text, folder)


@seeded
@given(expressions)
def test_any_formula(folder, text):
    targets.any_formula(text, folder)


@seeded
@given(
    st.recursive(
        st.sampled_from(["$n", "$m", "7", "0.5"]),
        lambda inner: st.tuples(
            st.sampled_from(["{} + {}", "{} - {}", "{} * {}", "({}) / 4 - ({})"]), inner, inner
        ).map(lambda parts: parts[0].format(*parts[1:])),
        max_leaves=8,
    )
)
def test_arithmetic_agrees_with_python(text):
    assert option(text, "vars: {n: 3, m: -2}") == eval(text.replace("$", ""), {"n": 3, "m": -2})
