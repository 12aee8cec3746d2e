"""The readers and jsonschema agree, and jsonschema has the last word."""

import random
from collections import Counter

import pytest
import yaml
from jsonschema import Draft202012Validator

from specrunner.core.checks import BUILT_IN
from specrunner.spec import files
from specrunner.spec import schema as schema_module
from specrunner.spec.schema import definition, flattened, spec_schema, written_modes
from tests.spec.samples import diagnostics, one_test, plan_of, valid_plan

VALIDATOR = Draft202012Validator(spec_schema())
SEED, SPECS = 0, 400

# For each definition that has a reader of its own: right values, and then wrong ones.
LEAVES = {
    "boolean": ([True, False], ["maybe", 2, [True]]),
    "prose": (["some words", 3], [["a"], {"a": 1}]),
    "text": (["word", 3], [{"a": 1}]),
    "dtype": (["float32", "torch.half"], ["float31", 32]),
    "device": (["cpu", "cuda:1"], ["tpu", "cuda:x"]),
    "duration": (["90s", 2.5], [0, "soon"]),
    "size": (["2MB", 100], [-1, "large"]),
    "formula": (["output.sum()"], [["x"], {"a": 1}]),
    "condition": ([True, "2 > 1"], [{"a": 1}]),
    "op": (["torch.sin", {"nn.Linear": [2, 2]}, ["nn.Tanh", "abs"]], [[], 3, {"Linear": [1]}]),
    "factory": (["optim.SGD", {"optim.SGD": {"lr": 1}}], [["optim.SGD"], {"SGD": []}]),
    "dottedName": (["a.b"], [{"a": 1}]),
    "package": (["numpy>=1"], [{"a": 1}]),
    "versions": ([">=2", 2.1], [["2"]]),
    "shape": ([[2, 2], 3, []], [[-1], [1.5], {"a": 1}]),
    "fill": (["normal", "uniform", "integers", "bernoulli", 2], ["noise", ["ones"]]),
    "axis": ([0, -1, False], ["first", 0.5]),
    "autocast": ([True, False, "bfloat16"], ["sometimes"]),
    "compiler": ([True, "eager"], [["eager"]]),
    "mode": (list(written_modes()), ["cluster"]),
    "tolerance": ([{"atol": 1}, {"half": {"rtol": 0}}], [{}, 1, {"atol": -1}, {"half": {"tol": 1}}]),
    "weights": (["random", {"bias": {"shape": [2]}}], [{}, ["random"]]),
    "environment": ([{"A": 1}], [{"A": [1]}, ["A"]]),
    "matrix": ([{"seed": [1, 2]}, {"seed": {"from": 1, "to": 2}}], [{}, {"seed": []}, {"seed": {"to": 2}}]),
    "row": ([{"id": "a", "skip": True}], [3, {"id": ["a"]}]),
}
# The schema leaves these rules to the readers: a tensor has one source, and a check suits its mode.
OTHER_SOURCES = ("values", "file", "formula", "dict")
SET_APART = ("name", "op", "checks", "parallel", "train", "device", "dtype")


class Author(random.Random):
    """Follows the schema in the usual spellings, and now and then makes a mistake."""

    def slips(self):
        return self.random() < 0.04

    def write(self, written):
        """A value, or `None` for a kind that this class does not know."""
        schema, names = flattened(written, spec_schema())
        if leaf := next((name for name in names if name in LEAVES), None):
            return self.choice(LEAVES[leaf][self.slips()])
        if {"integer", "number"} & set(names):
            low, high = schema.get("minimum", schema.get("exclusiveMinimum", 0)), schema.get("maximum", 9)
            return self.choice(
                [low - 1, low, low + 0.5, high + 1, "many"] if self.slips() else [low + 1, high]
            )
        if "value" in names:
            return self.mapping(definition("described"), OTHER_SOURCES) | {"shape": [2, 2]}
        if {"inputs", "namedValues"} & set(names):
            return {"x": self.write({"$ref": "#/$defs/value"})}
        if "properties" in schema:
            return self.mapping(schema)
        if "enum" in schema:
            return "other" if self.slips() else self.choice(schema["enum"])
        if schema.get("type") == "array":
            return [] if self.slips() else [self.write(schema["items"])]
        return self.write(schema["anyOf"][0]) if "anyOf" in schema else None

    def mapping(self, schema, without=()):
        keys = [key for key in schema["properties"] if key not in without]
        chosen = self.sample(keys, min(len(keys), self.randint(1, 3)))
        chosen += [] if self.slips() else schema.get("required", [])
        values = {key: self.write(schema["properties"][key]) for key in chosen}
        known = {key: value for key, value in values.items() if value is not None}
        return known | ({"unheard_of": 1} if self.slips() else {})

    def spec(self):
        check = self.choice(list(BUILT_IN.values()))
        mode = self.choice(sorted(check.modes))
        settings = self.write(definition("checkSettings")["properties"][check.name])
        test = {"name": "t", "op": "abs", "checks": [{check.name: settings}]}
        test |= self.mapping(definition("testKeys"), SET_APART)
        if mode == "train":
            test["train"] = self.mapping(definition("train"), ()) | {"steps": 2}
        elif mode != "single":
            parallel = definition("parallel")
            others = parallel["properties"].keys() - written_modes()[mode]["propertyNames"]["enum"]
            test["parallel"] = self.mapping(parallel, () if self.slips() else others) | {"mode": mode}
        return {"tests": [test]}


@pytest.mark.slow
def test_they_agree_on_generated_specs(monkeypatch):
    refused_normal_forms = []
    # With nothing reported from jsonschema, each verdict is the readers' own.
    monkeypatch.setattr(files, "report", lambda found, *_: refused_normal_forms.extend(found))
    author, verdicts = Author(SEED), Counter()
    for _ in range(SPECS):
        spec = author.spec()
        text = yaml.safe_dump(spec, sort_keys=False)
        plan = plan_of(text)
        verdicts[is_valid := VALIDATOR.is_valid(spec)] += 1
        if is_valid:
            assert not plan.invalid, text
        else:
            assert plan.invalid or all(case.problem or case.skip for case in plan.cases()), text
        assert not refused_normal_forms, text
    assert min(verdicts[True], verdicts[False]) > SPECS / 4


@pytest.fixture
def limit_length(monkeypatch):
    """Adds a keyword that no reader knows to a part of the schema."""
    schema_module._validation.cache_clear()
    yield lambda part: monkeypatch.setitem(part, "maxLength", 9)
    schema_module._validation.cache_clear()


@pytest.mark.parametrize(
    ("keys", "head"),
    [
        ("seed: 1", "title: @"),
        ("name: @", ""),
        ("description: @", ""),
        ("tags: a, @", ""),
        ("seed: 1", "defaults: {tags: @}"),
        ("tags: a", "defaults: {tags: @}"),
        ("cases: [{id: @}]", ""),
        ("cases: [{known_failure: {message: @}}]", ""),
        ("matrix: {text: [a, @]}\nchecks: [{raises: {message: $text}}]", ""),
        ("inputs: {x: {file: $path}}", "vars: {path: @}"),
        ("op: {nn.Linear: [{file: @}]}", ""),
    ],
)
def test_a_keyword_that_the_readers_ignore_still_holds(limit_length, keys, head):
    limit_length(definition("text"))
    spec = one_test(keys, head)
    valid_plan(spec.replace("@", "abcdefghi"))
    (problem,) = diagnostics(spec.replace("@", "abcdefghij"))
    assert "'abcdefghij' is too long" in problem.message
    assert "abcdefghij" in problem.source_line
