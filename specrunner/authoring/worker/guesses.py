"""Likely values for a parameter, best first, from its name, its type and its docstring."""

from __future__ import annotations

import inspect
import math
import re
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from specrunner.authoring.worker import shapes
from specrunner.authoring.worker.documentation import ExampleTensor, quoted_words
from specrunner.authoring.worker.parameters import Form, Kind, Parameter, constructor_parameters
from specrunner.authoring.worker.shapes import OTHER_WIDTH, WIDTH, Shape
from specrunner.core.values import Call, Dict, DtypeName, Filled, Traits, Value, Written

LEFT_OUT: Any = ...

_FILLS: dict[str, tuple[str | int, dict[str, float], str | None]] = {
    "normal": ("normal", {}, None),
    "fractions": ("uniform", {"low": 0.1, "high": 0.9}, None),
    "above one": ("uniform", {"low": 1.5, "high": 3}, None),
    "positive definite": ("positive_definite", {}, None),
    "symmetric": ("symmetric", {}, None),
    "ascending": ("linspace", {"low": -1, "high": 1}, None),
    "complex": ("normal", {}, "complex128"),
    "indices": ("integers", {"high": 3}, None),
    "binary": ("integers", {"high": 2}, None),
    "offsets": ("arange", {}, "int64"),
    "lengths": (2, {}, "int64"),
    "mask": ("bernoulli", {}, "bool"),
}
WHOLE_FILLS = ("indices", "binary", "offsets", "lengths", "mask")


@dataclass(frozen=True, slots=True)
class TensorGuess:
    shape: Shape | str
    """Or one of `shapes.RELATIONS`."""
    fill: str = "normal"
    constant: bool = False
    count: int = 0
    """When it is a list of such tensors, how many."""
    keys: tuple[str, ...] = ()
    """When it is a dict of them."""

    def shape_beside(self, lead: Shape) -> Shape:
        return shapes.RELATIONS[self.shape](lead or (1,)) if isinstance(self.shape, str) else self.shape


@dataclass(frozen=True, slots=True)
class Sizes:
    """A list of whole numbers that follows the first tensor's shape."""

    rule: str


_SIZES: dict[str, Callable[[Shape], list[int]]] = {
    "last axis": lambda lead: list(lead[-1:]),
    "axes reversed": lambda lead: list(reversed(range(len(lead)))),
    "sizes reversed": lambda lead: list(reversed(lead)),
    "new leading axis": lambda lead: [2, *lead],
    "two for each axis": lambda lead: [2] * len(lead),
    "new spatial sizes": lambda lead: [size + 1 for size in lead[2:]],
    "image": lambda lead: [*lead[:1], 3, 4, 5],
}


def value_of(guess: Any, lead: Shape, *, by_name: bool = False) -> Value:
    """A tensor under `options` has no gradient unless it asks for one."""
    if isinstance(guess, Sizes):
        return list(_SIZES[guess.rule](lead))
    if not isinstance(guess, TensorGuess):
        return typing.cast(Value, guess)
    shape, tensor = guess.shape_beside(lead), typing.cast(Value, None)
    if guess.fill == "signs":
        tensor = Written(np.resize([1, -1], shape).tolist(), Traits(requires_grad=False))
    else:
        fill, parameters, dtype = _FILLS[guess.fill]
        is_default = guess.fill in WHOLE_FILLS or guess.constant == by_name
        tensor = Filled(shape, fill, parameters, Traits(dtype, requires_grad=None if is_default else by_name))
    if guess.keys:
        return Dict(dict.fromkeys(guess.keys, tensor))
    return [tensor] * guess.count if guess.count else tensor


# What each name usually stands for, across torch and the code that follows its habits.
_NUMBERS: tuple[tuple[str, tuple[Any, ...]], ...] = (
    (r"(dim|axis)[0a]?|start_dim|source|dim1", (1, 0, -1)),
    (r"(dim|axis)[2b]|destination", (0, 1, -1)),
    (r"dims|axes|perm(utation)?", (Sizes("axes reversed"), [1], 1)),
    (r"normalized_shape", (Sizes("last axis"), WIDTH)),
    (r"(\w+_)?(n|num|n_|num_)?_?(heads?|groups?)", (2, 1)),
    (r"(n|num)_\w*(layers?|blocks?|levels?)|depth|layers|max_level", (2, 1)),
    (r"(n|num)_(classes|embeddings|tokens)|vocab\w*|n?tokens?", (OTHER_WIDTH, WIDTH)),
    (r"(kernel|window|patch)_?size|ksize|kernel", (3, 2, (3, 3), (3, 3, 3), 5)),
    (r"output_size|dsize|out_size|size", (3, (4, 5), Sizes("new spatial sizes"), (3, 4, 5), Sizes("image"))),
    (r"shape|sizes|\w+_shape", (Sizes("sizes reversed"), Sizes("new leading axis"), [2, 2])),
    (r"pad(ding)?", (1, [1, 2], [1, 2, 1, 2])),
    (r"(out|hidden|hid|ff|mlp)_?\w*|\w+_(out|hidden|ff|feedforward)", (OTHER_WIDTH, WIDTH)),
    (r"\w*(features|channels?|_dim|_size|planes|width|_ch)|d_\w+|(in|dim|embed)_\w+|\w+_in", (WIDTH, 3)),
    (r"h|height|rows|max_len\w*|seq_len\w*", (6,)),
    (r"w|cols", (8,)),
    (r"k|n|\w*factor|repeats?|chunks|sections|steps?|stride|shifts?|length|order|degree|power", (2, 1, 1.5)),
    (r"p|prob\w*|drop\w*|q|rate|ratio|momentum", (0.3, 2)),
    (r"min\w*|low\w*|lo|start", (-0.5, 1, 0)),
    (r"max\w*|high\w*|hi|upper|end", (0.5, 3)),
    (r"eps\w*|tol\w*", (1e-5,)),
    (r"sigma\w*|std", (1.5, (1.5, 1.5))),
    (r"degrees|angle", (30.0,)),
    (r"alpha|beta|gamma|lambda?\w*|temp\w*|tau|margin|thresh\w*|slope|scale|delta", (0.7, 2)),
    (r"reduction", ("mean",)),
    (r"train(ing)?|keepdim|(is|use|has)_\w+", (True, False)),
)
_BY_KIND: dict[Kind, tuple[Any, ...]] = {
    "int": (2, WIDTH, 1, 3, 0, 8, 16, -1),
    "float": (0.7, 1.5, 2.0, 0.1),
    "ints": ((2, 3), *map(Sizes, _SIZES), [1], [WIDTH, OTHER_WIDTH], (3, 3), (3, 3, 3), [2, 2], (1, 1, 1, 1)),
    "floats": ((0.5, 1.5), (0.2, 0.8), (0.5, 1.0, 1.5), [0.5]),
    "bool": (True, False),
    "dtype": (DtypeName("float64"),),
    "module": (Call("nn.Linear", (WIDTH, WIDTH), {}), Call("nn.Tanh", (), {})),
}
_FILL_HINTS = (
    (r"positive.definite", "positive definite"),
    (r"\bsymmetric\b.{0,30}\bmatri|hermitian.{0,30}\bmatri", "symmetric"),
    (r"1 or -1|-1 or 1", "signs"),
    (r"class (ind|label)", "indices"),
)
_FILLS_BY_NAME = (
    (r"\w*(index|indices|idx|ids|tokens)|labels?", "indices"),
    (r"offsets", "offsets"),
    (r"\w*(lengths|lens)", "lengths"),
    (r"\w*mask|cond(ition)?", "mask"),
    (r"\w*(var|std|sigma|probs?)|im(age|g)s?\d?|rgb|depth", "fractions"),
)
_RELATIONS_BY_NAME = (
    (r"w|\w*weights?|kernel|filters?", ("linear weight", "kernel", "per channel", "per feature")),
    (r"bias|running_\w+|gamma|beta", ("per channel", "per output", "per feature")),
    (r"\w*(lengths|lens|offsets)", ("per sample",)),
    (r"labels?", ("without channels", "without features")),
)
_DATA_NAMES = re.compile(r"\w*(targets?|labels?|mask)|running_\w+|y_true|gt|truth")
_TENSOR_NAMES = re.compile(r"[hqw]|(\w+_)?(probs?|states?)|features|hidden|out(put)?s?|kernel")
_LIST_NAMES = re.compile(r"\w*(tensors|list)|xs|operands")


def is_data(parameter: Parameter) -> bool:
    """Whether it is named like a label or a statistic, for which ops owe no gradient."""
    return bool(_DATA_NAMES.fullmatch(parameter.name))


def guesses_for(parameter: Parameter, form: Form, *, is_lead: bool) -> list[Any]:
    """The lead is the call's first tensor, whose shape the others follow."""
    kinds, name = parameter.kinds, parameter.name.lower()
    usual = next((values for pattern, values in _NUMBERS if re.fullmatch(pattern, name)), ())
    if parameter.of_constructor and name == "dim" and not re.search("along|dimension to", parameter.text):
        usual = (WIDTH, 1)
    elif name == "dim1" and any(other.name == "dim0" for other in form.parameters):
        usual = (0, 1, -1)
    examples = [each for each in parameter.examples if not isinstance(each, ExampleTensor)]
    open_kinds: tuple[Kind, ...] = ("int", "float", "ints", "bool", "module")
    plain = [
        *_choices(parameter),
        *(each for each in usual if _fits(each, kinds)),
        *(each for each in examples if _fits(each, kinds)),
        *(each for kind in kinds or open_kinds for each in _BY_KIND.get(kind, ())),
    ]
    if kinds and not {"tensor", "tensors"}.intersection(kinds):
        return plain
    tensors = list(_tensors(parameter, form, is_lead))
    # Where both will do, a tensor is better, since it has a gradient to check.
    is_key = name == "k" and any(other.name == "q" for other in form.parameters)
    if parameter.of_constructor or (usual and not (is_lead or is_key or _TENSOR_NAMES.fullmatch(name))):
        return [*plain[:4], *tensors, *plain[4:]]
    # A number in place of the first tensor would leave no gradient to check.
    return [*tensors[:8], *([] if is_lead and not (usual or kinds) else plain[:3]), *tensors[8:]]


def starting_guess(parameter: Parameter, guesses: list[Any]) -> Any:
    """An optional parameter is left out, unless its default would make a large module."""
    if parameter.required:
        return guesses[0] if guesses else None
    default = parameter.default
    if parameter.of_constructor and type(default) is int and guesses:
        is_count = re.search("head|layers|blocks|depth", parameter.name) and default > 2
        is_width = re.search("features|channels|dim|hidden|^d_", parameter.name) and default >= 32
        if is_count or is_width:
            return guesses[0]
    return LEFT_OUT


def _fits(value: Any, kinds: tuple[Kind, ...]) -> bool:
    accepting: set[Kind]
    if isinstance(value, Sizes | tuple | list):
        whole = isinstance(value, Sizes) or all(type(item) is int for item in value)
        accepting = {"ints", "floats"} if whole else {"floats"}
    else:
        by_type: dict[type, set[Kind]] = {bool: {"bool"}, int: {"int", "float"}, float: {"float"}}
        accepting = by_type.get(type(value), {"text"})
    return not kinds or bool(accepting.intersection(kinds))


def _choices(parameter: Parameter) -> Iterator[Any]:
    annotation = parameter.annotation
    if "Literal" in str(annotation) or "text" in parameter.kinds or not parameter.kinds:
        yield from quoted_words(f"{annotation if 'Literal' in str(annotation) else ''} {parameter.text}")
    if inspect.isclass(annotation) and issubclass(annotation, nn.Module) and annotation is not nn.Module:
        form = Form(annotation.__name__, "", tuple(constructor_parameters(annotation)))
        arguments = {
            each.name: value_of(guess, shapes.COMMON[0])
            for each in form.parameters
            if each.required and each.annotation is not annotation
            for guess in guesses_for(each, form, is_lead=False)[:1]
        }
        yield Call(f"{annotation.__module__}.{annotation.__name__}", (), arguments)


def _tensors(parameter: Parameter, form: Form, is_lead: bool) -> Iterator[TensorGuess]:
    name = parameter.name.lower()
    about = f"{parameter.text} {form.summary if is_lead or name in ('target', 'y') else ''}".lower()
    hinted = [fill for pattern, fill in _FILL_HINTS if re.search(pattern, about)]
    hinted = [fill for fill in hinted if not (is_lead and fill in ("signs", "indices"))]
    named = [fill for pattern, fill in _FILLS_BY_NAME if re.fullmatch(pattern, name)]
    is_class = name in ("target", "targets") and any(each.name == "logits" for each in form.parameters)
    fill = next(iter([*hinted, *named]), "indices" if is_class else "normal")
    is_list = parameter.kinds[:1] == ("tensors",) or (not parameter.kinds and _LIST_NAMES.fullmatch(name))
    stated = shapes.shapes_in(parameter.text)
    shown = [each.shape for each in parameter.examples if isinstance(each, ExampleTensor)]
    shown = [shape for shape in shown if shapes.is_small(shape) and math.prod(shape) <= 2000]
    likely: list[Shape | str]
    if is_lead:
        spatial = re.search(r"([123])d$", form.name.lower())
        stated.sort(key=lambda shape: -len(shape) if len(shape) <= 4 else 0)
        wide = [shape for shape in stated[:2] if len(shape) > 1]
        likely = [*wide, *shapes.COMMON[:6], *stated[:2], *shown, *shapes.COMMON[6:]]
        if spatial:
            likely.insert(0, shapes.BY_SPATIAL_AXES[spatial[1]])
    else:
        usual = next((each for pattern, each in _RELATIONS_BY_NAME if re.fullmatch(pattern, name)), ())
        if fill == "indices" and name in ("target", "targets"):
            stated, usual = [], ("without channels",)
        likely = [*stated[:2], *usual, *shapes.RELATIONS, *shown, *shapes.COMMON[:8]]
    for shape in dict.fromkeys(likely):
        yield TensorGuess(shape, fill, not is_lead and is_data(parameter), 2 if is_list else 0)
