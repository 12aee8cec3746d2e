"""Readers of ops, calls, formulas and the values that an op is given. `tensors.py` reads tensors."""

from __future__ import annotations

import ast
import re
import unicodedata
from functools import lru_cache
from typing import Any

from specrunner.core.values import (
    RESULT_NAMES,
    Call,
    Chain,
    Computed,
    Dict,
    Formula,
    Here,
    Name,
    Op,
    Saved,
    Value,
)
from specrunner.spec import expressions, words
from specrunner.spec.expressions import MAX_LENGTH, STRING, BadExpression, is_well_formed, parse
from specrunner.spec.nodes import AlreadyReported, Entries, Items, Node, Problem, Scalar
from specrunner.spec.rules import (
    Rule,
    complete,
    mapping,
    no_value,
    read_all,
    read_entry,
    read_object,
)
from specrunner.spec.scope import FAILED, REFERENCE, DeviceOrDtype, HerePath, Scope
from specrunner.spec.tensors import tensor_from
from specrunner.spec.wording import all_of, closest, one_of, quoted, shown
from specrunner.spec.words import UNSIGNED

_SOURCES = ("shape", "values", "file", "formula", "dict")
_CALL = re.compile(r"[-(\s]*[\w.]+\(")
_PREDEFINED = re.compile(r"(?<![\w.$])(?:torch|nn|F|np|math)\.\w")
_MODEL_FILE = re.compile(r"[\w./-]*[/-][\w.-]+\.(?:pt2|pth?|onnx)")
_CALL_EXAMPLE = "{nn.Linear: {in_features: 4, out_features: 2}}"


def read_value(node: Node, scope: Scope, rule: Rule) -> Value:
    """Reads a scalar, a list, a tensor, a dict or a call."""
    if isinstance(node, HerePath):
        return Here(node.rest)
    if isinstance(node, Scalar):
        value: Value = expressions.free_value(node, scope)
        if not node.plain and words.number_in(node.text) is not None and rule.kind != "expected":
            scope.warn(node, f'`"{node.text}"` is passed as text. For the number, remove the quotes.')
        if type(value) is str and node.plain:
            if re.match(r"(?:shape|values|file|formula):\S", value):
                raise Problem(node, f"A colon needs a space after it. Write:\n{value.replace(':', ': ', 1)}")
            if cause := _why_not_meant_as_text(value):
                scope.case_errors.append(Problem(node, cause))
        return value
    if isinstance(node, Items):
        return read_all(rule.language["value"], node.items, scope)
    entries = mapping(node, rule)
    sources = [key for key in entries.keys if key in _SOURCES]
    if not sources and any("." in key or key.startswith("$") for key in entries.keys):
        return _call(entries, scope, rule)
    described = rule.language["described"]
    if len(sources) != 1 or (sources == ["dict"] and len(entries.keys) > 1):
        raise _no_single_source(entries, sources, scope, described)
    fields = read_object(entries, scope, described)
    return Dict(fields["dict"]) if "dict" in fields else tensor_from(fields, entries, scope)


def _no_single_source(entries: Entries, sources: list[str], scope: Scope, described: Rule) -> Exception:
    if len(sources) > 1:
        return Problem(entries.keys[sources[1]], f"A value takes only one of {all_of(sources)}.")
    if sources:
        return Problem(entries, "`dict` takes no other key beside it. Indent its entries under it.")
    unknown = [key for key in entries.keys if key not in described.properties]
    if any(closest(key, (*_SOURCES, "size", "dims")) for key in unknown):
        scope.attempt(read_object, entries, scope, described)
        return AlreadyReported()
    return Problem(
        entries,
        f"A tensor needs {one_of(_SOURCES[:-1])}, as in `{{shape: [3, 4]}}`. "
        "To pass a mapping itself, put it under `dict`:\n{dict: {key: value}}",
    )


def read_expected(node: Node, scope: Scope, rule: Rule) -> Value:
    """A value, where text that works with the test's values or with torch is a formula."""
    if isinstance(node, Items):
        return read_all(rule, node.items, scope)
    if type(node) is Scalar and _is_formula(node, scope):
        return Computed(read_formula(node, scope, rule))
    return read_value(node, scope, rule)


def _is_formula(node: Scalar, scope: Scope) -> bool:
    text = node.text[:MAX_LENGTH]
    if words.number_in(text) is not None or words.dtype_named(text) or expressions.is_arithmetic(node):
        return False
    first_words = re.findall(r"(?<![\w.$])[^\W\d]\w*", text)
    known = [word in RESULT_NAMES or scope.is_named_value(word) for word in first_words]
    if node.plain:
        return any(known) or bool(_CALL.match(text) or _PREDEFINED.search(text))
    # Inside { } a formula with a comma needs quotes. `"x"` and `"x-ray"` are text all the same.
    if re.search(r"\w[(\[]", text):
        return (any(known) or bool(_PREDEFINED.search(text))) and is_well_formed(text)
    return bool(known) and all(known) and not text.isidentifier() and is_well_formed(text)


def read_named_values(node: Node, scope: Scope, rule: Rule) -> dict[str, Value]:
    """Reads a mapping of names to values, such as `inputs`."""
    entries = mapping(node, rule)
    value = rule.language["value"]
    for key, place in entries.keys.items():
        if key.startswith("$"):
            scope.problems.append(Problem(place, f"A variable cannot be a name. Write `name: {key}`."))
    values = complete([read_entry(entries, key, value, scope) for key in entries.keys])
    return dict(zip(map(name_in_formulas, entries.keys), values, strict=True))


def name_in_formulas(key: str) -> str:
    """The name as Python reads it, which turns the micro sign into mu, for example."""
    return unicodedata.normalize("NFKC", key) if key.isidentifier() else key


def read_op(node: Node, scope: Scope, rule: Rule) -> Op:
    """Reads a dotted name, a call, a chain or a formula."""
    if isinstance(node, Items):
        if not node.items:
            raise Problem(node, f"{rule.label} is an empty list. List the layers to apply, or name one op.")
        return Chain(tuple(read_all(rule.language["op"], node.items, scope)))
    if isinstance(node, Entries) and "file" in node.keys:
        fields = read_object(node, scope, rule.language["savedModel"])
        return Saved(fields["file"], fields.get("trusted", False))
    if not isinstance(node, Scalar):
        return _call(mapping(node, rule), scope, rule)
    text = expressions.prose_of(node).strip()
    if _MODEL_FILE.fullmatch(text) and not scope.is_named_value(re.split(r"\W", text)[0]):
        raise Problem(node, f"A saved model is named with `file`:\n{{file: {text}}}")
    if not text or (node.plain and text in words.NULLS):
        raise rule.mismatch(node, "a name such as `torch.sin`")
    if DOTTED.fullmatch(text) and not scope.is_named_value(name_in_formulas(text.partition(".")[0])):
        return read_dotted_name(node, scope, rule)
    if re.fullmatch(r"[\w./\\-]+\.py\b[\w:.]*|[\w.]+::?[\w.]+", text):
        dotted = re.sub(r"(?:\.py)?:+", ".", re.split(r"[/\\]", text)[-1])
        raise Problem(node, f"An op is named with dots, and its folder goes under `paths`:\n{dotted}")
    formula = read_formula(node, scope, rule)
    if not formula.names and not formula.variables:
        raise rule.mismatch(node, "a name such as `torch.sin`, or a formula over the inputs")
    return formula


def names_saved_model(node: Node | None, scope: Scope) -> bool:
    """Whether an op, which is yet to be read, is a saved model or has one in its chain."""
    quiet = Scope([], scope.variables)
    found = quiet.attempt(quiet.follow, node) if node and node.has_dollar else node
    if isinstance(found, Items):
        return any(names_saved_model(item, scope) for item in found.items)
    return isinstance(found, Entries) and "file" in found.keys


def read_dotted_name(node: Node, scope: Scope, rule: Rule) -> Name:
    """Reads a name such as `mylib.ops.swish`."""
    text = expressions.text_of(node).strip() if isinstance(node, Scalar) else ""
    if not DOTTED.fullmatch(text) or isinstance(node, DeviceOrDtype):
        raise rule.mismatch(node, "a dotted name, such as `mylib.ops.swish`")
    if any(part.startswith("__") for part in text.split(".")):
        raise Problem(node, f"No part of {quoted(text)} may start with two underscores.")
    return Name(text)


def read_factory(node: Node, scope: Scope, rule: Rule) -> Name | Call:
    """Reads a dotted name with or without arguments, as `optimizer` takes."""
    if isinstance(node, Entries):
        return _call(node, scope, rule)
    if not (isinstance(node, Scalar) and DOTTED.fullmatch(node.text)):
        raise rule.mismatch(node, "a dotted name, or one with its arguments, as in `{optim.SGD: {lr: 0.1}}`")
    return read_dotted_name(node, scope, rule)


def read_function_or_formula(node: Node, scope: Scope, rule: Rule) -> Name | Formula:
    """Reads a dotted name. Any other text is a formula, as is a name that starts with `model`."""
    text = node.text.strip() if isinstance(node, Scalar) else ""
    if DOTTED.fullmatch(text) and text.partition(".")[0] != "model":
        return read_dotted_name(node, scope, rule)
    formula = read_formula(node, scope, rule)
    if formula.names.isdisjoint(("model", "optimizer", "scheduler", "path")):
        raise rule.mismatch(node, "a dotted name, or a formula that uses `model` or `optimizer`")
    return formula


def read_factory_or_formula(node: Node, scope: Scope, rule: Rule) -> Name | Call | Formula:
    """Reads `optimizer` or `scheduler`."""
    if isinstance(node, Scalar) and re.search(r"\b(model|optimizer)\b", node.text):
        return read_function_or_formula(node, scope, rule)
    return read_factory(node, scope, rule)


def _call(entries: Entries, scope: Scope, rule: Rule) -> Call:
    test_keys = rule.language["test"].properties
    if len(entries.keys) > 1 and (misplaced := [key for key in entries.keys if key in test_keys]):
        raise Problem(
            entries.keys[misplaced[0]],
            f"`{misplaced[0]}` is a key of the test: line it up with the test's `name`. "
            "If it is an argument of the call, indent it under the dotted name.",
        )
    if len(entries.keys) != 1:
        raise Problem(
            entries,
            "A call has one key, the dotted name, with its arguments indented under it. "
            f"Several ops in a row go in a list.\n{_CALL_EXAMPLE}",
        )
    (key,), (arguments,) = entries.keys.values(), entries.values.values()
    name = scope.attempt(read_dotted_name, scope.follow(key), scope, rule.language["dottedName"])
    if name is not FAILED and "." not in name.dotted:
        example = "{optim.SGD: {lr: 0.1}}" if rule.label == "`optimizer`" else _CALL_EXAMPLE
        raise Problem(
            key, f"{shown(key)} does not say where it comes from. Write its dotted name:\n{example}"
        )
    if isinstance(arguments, Scalar) and arguments.is_empty:
        raise Problem(key, f"{no_value(key).message} For no arguments, write:\n{key.text}: []")
    args, kwargs = _arguments(scope.follow(arguments), scope, rule)
    complete([name])
    return Call(name.dotted, args, kwargs)


def _arguments(node: Node, scope: Scope, rule: Rule) -> tuple[tuple[Value, ...], dict[str, Any]]:
    if isinstance(node, Entries):
        kwargs = read_named_values(node, scope, rule.language["arguments"])
        args = kwargs.pop("args", [])
        return tuple(args) if isinstance(args, list | tuple) else (args,), kwargs
    args = read_value(node, scope, rule)
    if isinstance(args, tuple) and args and isinstance(node, Scalar):
        inner = node.text[1:-1]
        raise Problem(
            node, f"Arguments go in square brackets:\n[{inner}] for several, or [[{inner}]] for one"
        )
    return tuple(args) if isinstance(args, list | tuple) else (args,), {}


DOTTED = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")

_WORDS = {"true": "True", "false": "False", "null": "None", "inf": "math.inf", "nan": "math.nan"}
_TOKEN = re.compile(rf"{STRING}|{REFERENCE.pattern}|(?<![\w.])({'|'.join(_WORDS)})\b(?!\s*=[^=])")
_FORBIDDEN: dict[type, str] = {
    ast.Lambda: "a lambda",
    ast.comprehension: "a comprehension",
    ast.NamedExpr: "an assignment",
    ast.Await: "`await`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield`",
}


def read_formula(node: Node, scope: Scope, rule: Rule) -> Formula:
    """Parses a formula and binds its variables, without running it."""
    if not isinstance(node, Scalar):
        raise rule.mismatch(node, "a formula (in quotes, if it starts with a bracket)")
    if isinstance(node, DeviceOrDtype):
        return Formula(str(node.text), "_word", {"_word": node.text}, frozenset())
    text = node.text.strip()
    variables: dict[str, Value] = {}

    def as_python(token: re.Match[str]) -> str:
        if token[1]:
            is_called = text.startswith("(", token.end())
            return _bind(token[1], is_called, variables, node, scope, rule)
        if token[2] and not scope.is_named_value(token[2]):
            return _WORDS[token[2]]
        if token[0][1:].startswith("$here/") and isinstance(scope.lookup("here", node), HerePath):
            folder = _bind("here", False, variables, node, scope, rule)
            return f"({folder} + {token[0].replace('$here', '', 1).replace('$$', '$')})"
        return token[0].replace("$$", "$")

    try:
        if re.search(r"[\w.]\$", re.sub(STRING, "''", text[:MAX_LENGTH])):
            raise BadExpression("a variable cannot be part of a name. Let it hold the whole name")
        code = _TOKEN.sub(as_python, text) if len(text) <= MAX_LENGTH else text
        code = f"({code}\n)" if "\n" in code else code
        return Formula(text, code, variables, free_names(code).difference(variables))
    except BadExpression as cause:
        raise cause.problem(node) from None


def _bind(
    reference: str, is_called: bool, variables: dict[str, Value], place: Scalar, scope: Scope, rule: Rule
) -> str:
    """The Python that stands for `$reference`. What follows a mapping's keys is an attribute: `$x.sum`."""
    node, attributes = scope.reach(reference, place)
    node = scope.follow(node)
    if is_called and type(node) is Scalar and DOTTED.fullmatch(node.text) and not attributes:
        return node.text
    if attributes and isinstance(node, Entries) and not _is_value(node, rule):
        scope.lookup(reference, place)
    name = f"_variable_{len(variables)}"
    variables[name] = rule.language["value"].read(node, scope)
    return ".".join([name, *attributes])


def _is_value(node: Entries, rule: Rule) -> bool:
    return all(key in rule.language["described"].properties or "." in key for key in node.keys)


@lru_cache(maxsize=4096)
def free_names(code: str) -> frozenset[str]:
    """The names that `code` uses, once it is known to keep to the formula grammar."""
    names = set()
    for node in ast.walk(parse(code)):
        if type(node) in _FORBIDDEN:
            raise BadExpression(f"a formula cannot hold {_FORBIDDEN[type(node)]}. Move that into a function")
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                if name.startswith("__"):
                    raise BadExpression("a name in a formula cannot start with two underscores")
                if isinstance(node, ast.Name):
                    names.add(name)
    return frozenset(names)


_SIGNED = f"[-+]?(?>{UNSIGNED})"
_LOOKALIKES = [
    (re.compile(pattern), advice)
    for pattern, advice in (
        (
            r"[-+*/(\d. ]*(?:torch|nn|F|optim|np|math)\.\w.*",
            "To have it worked out, write on a line of its own:\nformula: {}",
        ),
        (rf"{_SIGNED}(?:[ ;]+{_SIGNED})+", "Put commas between numbers, and no spaces inside one."),
        (r"(?=.*\d)[-+\d.eE]*[−–][-−–+\d.eE]+", "Its minus sign is a typeset one. Type `-`."),
        (r"(?:shape|values) ?=? ?[\[(].*", "A tensor is written with a colon:\n{{shape: [3, 4]}}"),
    )
]


def _why_not_meant_as_text(text: str) -> str | None:
    for pattern, advice in _LOOKALIKES:
        if pattern.fullmatch(text[:200]):
            return f"{quoted(text)} is passed as text. If you mean that, quote it. {advice.format(text)}"
    return None
