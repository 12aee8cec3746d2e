"""Says what an author probably meant by a key that does not belong where it stands."""

from __future__ import annotations

from specrunner.spec.nodes import Problem, Scalar
from specrunner.spec.rules import Rule
from specrunner.spec.wording import closest, listed, quoted

# Words from other tools and from plain speech, which no spelling distance would find.
_SYNONYMS = {
    synonym: key
    for key, synonyms in {
        "op": "function func fn module model layer operator operation",
        "inputs": "args arguments data",
        "options": "kwargs params parameters",
        "checks": "assert asserts assertions",
        "shape": "size dims dimensions",
        "fill": "distribution init",
        "low": "min minimum",
        "high": "max maximum",
        "equals": "value values expected",
        "dtype": "type precision",
        "world_size": "ranks gpus processes nprocs",
        "known_failure": "xfail expected_failure",
        "steps": "epochs iterations",
        "eps": "epsilon delta",
        "message": "match text",
        "timeout": "time_limit",
        "tolerance": "tol",
        "atol": "abs absolute",
        "rtol": "rel relative",
        "vars": "variables constants",
        "name": "title id test",
        "matrix": "parametrize sweep",
    }.items()
    for synonym in synonyms.split()
}


def unknown_key(key: Scalar, rule: Rule) -> Problem:
    where = rule.schema.get("title", rule.label)
    return Problem(key, f"{quoted(key.text)} is not a key of {where}. {_advice(key.text, rule)}")


def _advice(key: str, rule: Rule) -> str:
    known = rule.properties
    if _SYNONYMS.get(key.lower()) in known:
        return f"Did you mean `{_SYNONYMS[key.lower()]}`?"
    return _home(key, rule) or (
        f"Did you mean `{match}`?" if (match := closest(key, known)) else f"It takes {listed(known, 'and')}."
    )


def _home(key: str, rule: Rule) -> str | None:
    """Where the key does belong, if it is spelt right and only indented wrongly."""
    language = rule.language
    test = language["test"].properties
    if key in language["checkSettings"].properties:
        return f"It is a check, so it goes in the list under `checks`:\nchecks:\n  - {key}"
    for name, inner in rule.properties.items():
        if key in inner.properties and name != "defaults":
            return f"It goes under `{name}`:\n{name}: {{{key}: ...}}"
    if closest(key, rule.properties):
        return None
    if key in test:
        return "It is a key of a test: line it up with that test's `name`."
    if key in language.schema["properties"]:
        return "It is a key of the file: start it at the left margin."
    if "inputs" in rule.properties:
        if key in language["described"].properties:
            return f"It describes a tensor:\ninputs:\n  x: {{{key}: ...}}"
        for name, check in language["checkSettings"].properties.items():
            if key in check.properties:
                return f"It is a setting of a check:\nchecks:\n  - {name}: {{{key}: ...}}"
        return f"If it is for the op, put it under `inputs` or `options`:\noptions: {{{key}: ...}}"
    return None
