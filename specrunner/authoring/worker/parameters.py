"""The ways to build and call an op, from its signatures, its operator schemas and its docstring."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import doctest
import enum
import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import nn

from specrunner.runtime.ops import function_signature, python_names
from specrunner.runtime.torch_internals import operator_schemas

Kind: TypeAlias = Literal[
    "tensor", "tensors", "int", "ints", "float", "floats", "bool", "text", "module", "dtype"
]
REQUIRED: Any = inspect.Parameter.empty

_SEQUENCE = re.compile(r"(?:list|tuple|sequence|iterable)s?(?: of \w+|\[[^\]]*\])", re.IGNORECASE)
_ALONE: dict[Kind, str] = {
    "tensor": r"Tensor\b",
    "int": r"\bint\b|_size_|BroadcastingList",
    "float": r"\b(float|[Nn]umber|Scalar)\b",
    "bool": r"\bbool\b",
    "text": r"\bstr(ing)?\b|Literal",
    "module": r"\b(Module|Sequential|[Cc]allable|[Ff]unction)\b",
    "dtype": r"\b(dtype|ScalarType)\b",
    "ints": r"\bSize\b|_size_|BroadcastingList",
}
_IN_SEQUENCE: dict[Kind, str] = {"tensors": "[Tt]ensor", "ints": "[Ii]nt", "floats": "float"}
_FUNCTION_NAMES = re.compile(r"(\w+_)?(fn|fun|func|function|callable|callback|closure|module|model)s?")
_ABOUT_A_FUNCTION = re.compile(r"((an?|the) )?(python )?(function|callable) (that|which|to|taking)\b", re.I)
_NO_ARGUMENTS = frozenset({"out", "device", "inplace", "generator", "layout", "memory_format"})


@dataclass(frozen=True, slots=True)
class Parameter:
    """What is known about one parameter of a constructor or a call."""

    name: str
    kinds: tuple[Kind, ...] = ()
    """Empty when nothing says what it takes."""
    default: Any = REQUIRED
    by_position: bool = True
    by_name: bool = True
    of_constructor: bool = False
    annotation: Any = ""
    text: str = ""
    """What the docstring says about it."""
    examples: tuple[Any, ...] = ()

    @property
    def required(self) -> bool:
        """Whether it has no default."""
        return self.default is REQUIRED


@dataclass(frozen=True, slots=True)
class Overload:
    """One overload: the constructor's parameters, if the op is a module class, and then the call's."""

    name: str
    summary: str
    parameters: tuple[Parameter, ...]
    is_factory: bool = False
    """The op is a function that builds the module to test."""
    has_own_texts: bool = True
    """False where they come from the module that the docstring points to, whose `bias` may be a flag."""


def op_overloads(op: Any) -> list[Overload]:
    """The ways to build and call `op`, likeliest first."""
    if isinstance(op, torch.jit.ScriptModule):
        return [Overload("", "", tuple(_from_schema(op.forward.schema)[1:]))]  # type: ignore[attr-defined]
    is_class = inspect.isclass(op)
    name = getattr(op, "__name__", type(op).__name__)
    docstring = inspect.getdoc(op) or ""
    summary = _summary(docstring)
    if linked := re.search(r"See :class:`~?torch\.nn\.(\w+)`", docstring):
        more = inspect.getdoc(getattr(nn, linked[1], None)) or ""
        docstring, summary = f"{docstring}\n\n{more}", _summary(more)
    if (is_class and issubclass(op, nn.Module)) or isinstance(op, nn.Module):
        owner = op if is_class else type(op)
        built = constructor_parameters(op) if is_class else []
        signature = _without_self(_signature(owner.forward))
        about_call = f"{inspect.cleandoc(owner.forward.__doc__ or '')}\n\n{docstring}"
        calls = [_documented(_with_an_input(call), about_call, "forward") for call in _calls(signature)]
    else:
        built = []
        calls = [_documented(call, docstring, name.rpartition("_")[2], name) for call in _call_parameters(op)]
    called = _called_names(type(op) if isinstance(op, nn.Module) else op)
    overloads = [
        Overload(
            name,
            summary,
            tuple(_as_function(each, called) for each in (*built, *call)),
            has_own_texts=not linked,
        )
        for call in calls
    ]

    if inspect.isfunction(op) and _builds_a_module(op):
        own = (dataclasses.replace(each, of_constructor=True) for each in overloads[0].parameters)
        overloads.insert(0, Overload(name, summary, (*own, Parameter("x", by_name=False)), is_factory=True))
    return overloads


def _with_an_input(parameters: list[Parameter]) -> list[Parameter]:
    """A model that takes either `input_ids` or `inputs_embeds` has a default for each, and needs one."""
    if any(each.required for each in parameters):
        return parameters
    return [*(dataclasses.replace(each, default=REQUIRED) for each in parameters[:1]), *parameters[1:]]


def _called_names(op: Any) -> set[str]:
    """The names that the op's source calls, at once or after keeping them as attributes."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(_source(op)))))
    except SyntaxError:
        return set()
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    kept = (node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name))
    return called | {ast.unparse(node.value) for node in kept if ast.unparse(node.targets[0]) in called}


def _as_function(parameter: Parameter, called: set[str]) -> Parameter:
    """One that takes a function is given only modules. An op may accept a tensor there, and ignore it."""
    is_described = _FUNCTION_NAMES.fullmatch(parameter.name) or _ABOUT_A_FUNCTION.match(parameter.text)
    if not parameter.kinds and (is_described or parameter.name in called):
        return dataclasses.replace(parameter, kinds=("module",))
    return parameter


def _builds_a_module(function: Any) -> bool:
    returns = _signature(function).return_annotation
    pattern = r"return (model$|net$|module$|(torch\.)?(nn\.)?[A-Z]\w+\()"
    return _annotation_text(returns) == "Module" or bool(re.search(pattern, _source(function), re.MULTILINE))


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def constructor_parameters(kind: type) -> list[Parameter]:
    """The parameters of a module class. One that only hands `*args` on takes what its base takes."""
    for owner in kind.__mro__[: kind.__mro__.index(nn.Module)]:
        if "__init__" not in vars(owner):
            continue
        signature = _without_self(_signature(vars(owner)["__init__"]))
        named = _named(signature)
        if named or not signature.parameters:
            docstring = f"{inspect.getdoc(kind) or ''}\n\n{inspect.cleandoc(owner.__init__.__doc__ or '')}"  # type: ignore[misc]
            documented = _documented(named, docstring, kind.__name__)
            if owner is not next(base for base in kind.__mro__ if "__init__" in vars(base)):
                # The subclass may supply some of them itself, and its docstring lists the others.
                documented = [each for each in documented if each.text] or documented
            classes = {"config": kind.config_class} if getattr(kind, "config_class", None) else {}  # type: ignore[attr-defined]
            return [
                dataclasses.replace(
                    each, of_constructor=True, annotation=classes.get(each.name, each.annotation)
                )
                for each in documented
            ]
    return []


def _call_parameters(op: Any) -> list[list[Parameter]]:
    if inspect.isclass(op) and issubclass(op, torch.autograd.Function):
        return [_as_saved(call, op.forward) for call in _calls(function_signature(op))]
    try:
        signature = inspect.signature(op)
    except (TypeError, ValueError):
        signature = inspect.signature(lambda *inputs: None)
    schemas = operator_schemas(op)
    home = getattr(op, "__module__", None) or getattr(op, "__objclass__", type(op)).__module__
    if not schemas and not _named(signature) and home.startswith("torch"):
        # torch's methods, and its thin wrappers in Python, are named after their operators.
        schemas = operator_schemas(getattr(torch.ops.aten, getattr(op, "__name__", ""), None))
    found = [_from_schema(schema) for schema in schemas if not any(a.is_out for a in schema.arguments)]
    found.sort(key=_preference)
    return [*found, *_calls(signature)]


def _signature(function: Any) -> inspect.Signature:
    """With the classes that annotations in quotes name, where those can be found."""
    try:
        return inspect.signature(function, eval_str=True)
    except Exception:
        return inspect.signature(function)


def _as_saved(parameters: list[Parameter], forward: Any) -> list[Parameter]:
    """An `autograd.Function` keeps tensors with `save_for_backward`, and other values as attributes."""
    source = _source(forward)
    saved = re.findall(r"\w+", " ".join(re.findall(r"save_for_backward\((.*)", source)))
    kept = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*ctx\.[\w., ]+= ([\w, ]+)$", source)))
    kinds: dict[str, tuple[Kind, ...]] = dict.fromkeys(kept, ("float", "int", "ints", "bool", "text"))
    kinds |= dict.fromkeys([*saved, *(each.name for each in parameters[:1])], ("tensor",))
    return [dataclasses.replace(each, kinds=each.kinds or kinds.get(each.name, ())) for each in parameters]


def _preference(parameters: Sequence[Parameter]) -> tuple[bool, int, int]:
    """Overloads on tensors come first, and among them the plainest."""
    required = [each for each in parameters if each.required]
    tensors = sum(each.kinds[:1] in (("tensor",), ("tensors",)) for each in required)
    return not tensors, len(required), -tensors


def _from_schema(schema: Any) -> list[Parameter]:
    return [
        Parameter(
            name,
            ("int", "ints")
            if argument.N and "int" in str(argument.type)
            else _kinds(str(argument.real_type)),
            argument.default_value if argument.has_default_value() else REQUIRED,
            by_position=not argument.kwarg_only,
        )
        for name, argument in zip(python_names(schema), schema.arguments, strict=True)
        if argument.name not in _NO_ARGUMENTS
    ]


def _calls(signature: inspect.Signature) -> Iterator[list[Parameter]]:
    named = _named(signature)
    is_open = any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
    if not is_open or any(each.required and each.by_position for each in named):
        yield named
    for count in (1, 2, 3) if is_open else ():
        free = [name for name in ("x", "y", "z", "u", "v", "w") if name not in signature.parameters]
        rest = [Parameter(name, by_name=False) for name in free[:count]]
        yield sorted([*named, *rest], key=lambda each: not each.by_position)


def _named(signature: inspect.Signature) -> list[Parameter]:
    return [
        Parameter(
            name,
            _kinds(_annotation_text(each.annotation)) or _kinds(type(each.default).__name__),
            each.default,
            by_position=each.kind is not each.KEYWORD_ONLY,
            by_name=each.kind is not each.POSITIONAL_ONLY,
            annotation=each.annotation,
        )
        for name, each in signature.parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and (name not in _NO_ARGUMENTS or each.default is REQUIRED)
    ]


def _without_self(signature: inspect.Signature) -> inspect.Signature:
    parameters = list(signature.parameters.values())
    has_self = bool(parameters) and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL
    return signature.replace(parameters=parameters[has_self:])


def _annotation_text(annotation: Any) -> str:
    if inspect.isclass(annotation) and issubclass(annotation, nn.Module):
        return "Module"
    return "" if annotation is REQUIRED or isinstance(annotation, enum.EnumType) else str(annotation)


def _kinds(type_text: str) -> tuple[Kind, ...]:
    """A type as Python, an operator schema or a docstring spells it."""
    type_text = re.sub(r"Callable\[.*\]", "Callable", type_text)
    sequences, alone = " ".join(_SEQUENCE.findall(type_text)), _SEQUENCE.sub("", type_text)
    kinds = [kind for kind, pattern in _ALONE.items() if re.search(pattern, alone)]
    kinds += [kind for kind, pattern in _IN_SEQUENCE.items() if re.search(pattern, sequences)]
    return tuple(dict.fromkeys(kinds))


def _documented(parameters: Sequence[Parameter], docstring: str, *names: str) -> list[Parameter]:
    notes = _notes(docstring)
    calls = [call for name in dict.fromkeys(names) for call in _example_calls(docstring, name)]
    documented = []
    for position, each in enumerate(parameters):
        is_first_input = position == 0 and names == ("forward",)
        fallback = notes.get("input") if is_first_input else None
        note = notes.get(each.name.lower()) or fallback or ParameterDoc()
        examples = tuple(call[key] for call in calls for key in (position, each.name) if key in call)
        kinds = each.kinds or _kinds(note.type)
        documented.append(dataclasses.replace(each, kinds=kinds, text=note.text, examples=examples))
    return documented


# What an op's docstring says about its parameters. Examples are read, and never run.


_ENTRY = re.compile(
    r"^(?P<indent> *)(?:- |:param )?[*`]*(?P<name>\w+)[*`]*(?: *\((?P<type>[^\n:]*(?::\w+:[^\n:]*)*)\))? *:"
    r"(?P<text>.*(?:\n(?P=indent) +\S.*)*)",
    re.MULTILINE,
)
_FACTORIES = frozenset({"rand", "randn", "ones", "zeros", "empty"})


@dataclass(frozen=True, slots=True)
class ParameterDoc:
    """A parameter's entry in a docstring."""

    type: str = ""
    text: str = ""


@dataclass(frozen=True, slots=True)
class ExampleTensor:
    """A tensor that an example in a docstring passes."""

    shape: tuple[int, ...]


def _notes(docstring: str) -> dict[str, ParameterDoc]:
    """By name in lower case, from lists such as `Args:` and `Shape:`."""
    found: dict[str, ParameterDoc] = {}
    for line in re.finditer(r"^", docstring, re.MULTILINE):
        if entry := _ENTRY.match(docstring, line.start()):
            earlier = found.get(name := entry["name"].lower(), ParameterDoc())
            text = " ".join([*earlier.text.split(), *entry["text"].split()])
            found[name] = ParameterDoc(earlier.type or entry["type"] or "", text)
    return found


def _summary(docstring: str) -> str:
    """What stands before the first formula or list."""
    return " ".join(re.split(r"\n\s*(?:\.\. |Args:|Parameters|>>>)", docstring)[0].split())[:300]


def in_plain_words(text: str) -> str:
    """The first sentence, without markup."""
    sentence = re.split(r"(?<!e\.g)(?<!i\.e)\.(?: |$)", text)[0]
    return re.sub(r":\w+:|\\(?:text|mathrm|times)|[`{}\\~]", "", sentence).strip()


def quoted_words(text: str) -> list[str]:
    """The words in quotes, which are often the choices for a string."""
    return list(dict.fromkeys(re.findall(r"""(?<!\w)['"]([A-Za-z][\w-]{0,24})['"]""", text)))


def _example_calls(docstring: str, name: str) -> list[dict[int | str, Any]]:
    """For each call of `name`, the arguments that are literals or plain tensors, by position or keyword."""
    known: dict[str, Any] = {}
    calls = []
    for node in (node for tree in _examples(docstring) for node in ast.walk(tree)):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            known[node.targets[0].id] = _value(node.value, known)
        elif isinstance(node, ast.Call) and _called(node) == name:
            written: list[tuple[int | str, ast.expr]] = [
                *enumerate(node.args),
                *((each.arg or "", each.value) for each in node.keywords),
            ]
            values = {place: _value(argument, known) for place, argument in written}
            calls.append({place: value for place, value in values.items() if value is not None})
    return calls


def _examples(docstring: str) -> list[ast.Module]:
    trees = []
    with contextlib.suppress(ValueError):
        for example in doctest.DocTestParser().get_examples(docstring):
            with contextlib.suppress(SyntaxError):
                trees.append(ast.parse(example.source))
    return trees


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _value(node: ast.expr, known: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return known.get(node.id)
    if not isinstance(node, ast.Call):
        try:
            literal = ast.literal_eval(node)
        except (ValueError, TypeError):
            return None
        return literal if isinstance(literal, int | float | str | tuple | list) else None
    arguments = [_value(argument, known) for argument in node.args]
    first = arguments[0] if arguments else None
    if _called(node) in _FACTORIES:
        sizes = first if isinstance(first, tuple | list) else arguments
        return ExampleTensor(tuple(sizes)) if all(type(size) is int for size in sizes) else None
    if _called(node) == "tensor" and isinstance(first, list):
        shape = []
        while isinstance(first, list) and first:
            shape.append(len(first))
            first = first[0]
        return ExampleTensor(tuple(shape))
    return None
