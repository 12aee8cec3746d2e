"""Likely shapes and values for a parameter, best first, from its name, its type and its docstring."""

from __future__ import annotations

import inspect
import math
import re
import sys
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from torch import nn

from specrunner.authoring.worker.parameters import (
    REQUIRED,
    ExampleTensor,
    Kind,
    Overload,
    Parameter,
    constructor_parameters,
    quoted_words,
)
from specrunner.core.values import Call, Dict, DtypeName, Filled, Traits, Value, Written

# Small shapes that ops tend to accept. Axes differ in size, since a square hides a transpose.


Shape: TypeAlias = tuple[int, ...]

WIDTH = 4
"""The size of a channel or feature axis, and so of the constructor arguments that state one."""
OTHER_WIDTH = 5
MOST_ENTRIES = 40_000

COMMON_SHAPES: tuple[Shape, ...] = (
    (3, 4),
    (2, 4, 6, 8),
    (2, 5, 4),
    (2, 4, 6),
    (4, 4),
    (4,),
    (2, 3, 6, 8),
    (2, 4, 4, 6, 5),
    (2, 3, 3),
    (2, 3),
    (2, 5, 2),
    (2, 1, 6, 8),
    (2, 4, 4),
    (2, 5, 3),
    (2, 2, 3),
    (2, 4, 2),
    (2, 2),
    (2, 3, 16, 16),
    (3, 1, 4),
    (2,),
    (2, 8, 2),
    (2, 4, 5, 4),
    (40,),
    (),
)
BY_SPATIAL_AXES = {"1": (2, 4, 6), "2": (2, 4, 6, 8), "3": (2, 4, 4, 6, 5)}


def _channels(main: Shape) -> int:
    return main[min(1, len(main) - 1)]


RELATIONS: dict[str, Callable[[Shape], Shape]] = {
    "same": lambda main: main,
    "right factor": lambda main: (*main[:-2], main[-1], OTHER_WIDTH),
    "per channel": lambda main: (_channels(main),),
    "per sample": lambda main: main[:1],
    "per feature": lambda main: main[-1:],
    "linear weight": lambda main: (OTHER_WIDTH, main[-1]),
    "kernel": lambda main: (OTHER_WIDTH, _channels(main), *(3 for _ in main[2:])),
    "without channels": lambda main: (main[0], *main[2:]),
    "without features": lambda main: main[:-1],
    "transposed kernel": lambda main: (_channels(main), OTHER_WIDTH, *(3 for _ in main[2:])),
    "one channel": lambda main: (main[0], 1, *main[2:]),
    "square": lambda main: (main[-1], main[-1]),
    "grid": lambda main: (main[0], *main[2:], max(len(main) - 2, 1)),
    "per output": lambda _: (OTHER_WIDTH,),
    "output": lambda main: (*main[:-1], OTHER_WIDTH),
    "matrix per sample": lambda main: (main[0], 3, 3),
    "affine per sample": lambda main: (main[0], 2, 3),
    "pair per sample": lambda main: (main[0], 2),
    "triple per sample": lambda main: (main[0], 3),
    "pose per sample": lambda main: (main[0], 4, 4),
    "left factor": lambda main: (*main[:-1], main[-1] if len(main) < 2 else main[-2]),
    "bilinear weight": lambda main: (OTHER_WIDTH, main[-1], main[-1]),
    "scalar": lambda _: (),
}
"""The shape of another tensor, from that of the op's first."""

_SYMBOLS = (
    (r"b|bs|.*batch.*", 2),
    (r"i?h|height|h_.*", 6),
    (r"i?w|width|w_.*", 8),
    (r"m|k[a-z]|k_.*", 3),
    (r"i?[ltsnk*]|.*len.*|seq.*|time|.*points|out.*", OTHER_WIDTH),
)
_BRACKETED = re.compile(r"[(\[]((?:[\w*.' ]+,)+[\w*.' ]*|[A-Z])[)\]]")
_CROSSED = re.compile(r"(?<![\w*])(?:[A-Z*]|\d+)(?: ?x ?(?:[A-Z]|\d+))+\b")


def shapes_in(text: str) -> list[Shape]:
    """The shapes that a docstring or an error states, such as `(B, 3, H, W)` or `Bx3x3`."""
    text = re.sub(r"\\text|[{}\\]", "", text)
    written = [found.split(",") for found in _BRACKETED.findall(text)]
    written += [found.split("x") for found in _CROSSED.findall(text)]
    shapes = []
    for words in written:
        axes = [axis.lower() for word in words if (axis := word.strip(" '"))]
        if axes and not any(re.search(r"\w \w|\d\.|\.\d", axis) for axis in axes):
            shapes.append(_sizes([axis for axis in axes if axis != "..." or axis is axes[0]]))
    return [shape for shape in dict.fromkeys(shapes) if is_small(shape)]


def _sizes(axes: list[str]) -> Shape:
    sizes = [
        int(axis)
        if axis.isdecimal()
        else next((n for each, n in _SYMBOLS if re.fullmatch(each, axis)), WIDTH)
        for axis in axes
    ]
    if axes[0] in ("n", "*", "..."):
        sizes[0] = 2
    if axes[-1].startswith("h_"):
        # With no width after it, H counts features.
        sizes[-1] = WIDTH
    return tuple(sizes)


def is_small(shape: Shape) -> bool:
    """Whether a tensor of this shape has entries, and is quick to check."""
    return len(shape) <= 6 and all(size > 0 for size in shape) and math.prod(shape) <= MOST_ENTRIES


def with_sizes_from(message: str, shape: Shape) -> Iterator[Shape]:
    """`shape` with one axis set to a number that an error names. An axis whose size it names goes first."""
    numbers = dict.fromkeys(int(digits) for digits in re.findall(r"(?<![\d.])\d{1,4}(?!\d|\.\d)", message))
    axes = sorted(range(len(shape)), key=lambda axis: (shape[axis] not in numbers, -axis))
    # An axis of one entry fits anything, by broadcasting, and tests little.
    for number in sorted((each for each in numbers if each > 1), key=lambda number: number in shape)[:5]:
        for axis in axes:
            yield (*shape[:axis], number, *shape[axis + 1 :])


def resized(shape: Shape) -> Iterator[Shape]:
    """Larger images, for networks that pool and then flatten, and other counts of channels and samples."""
    if len(shape) >= 3:
        for side in (8, 16, 28, 32, 64):
            yield (*shape[:2], *(side for _ in shape[2:]))
        for channels in (3, 1, 2):
            yield (shape[0], channels, *shape[2:])
    yield from ((1, *shape[1:]), (2, *shape), shape[1:])


LEFT_OUT: Any = ...

_FILLS: dict[str, tuple[str | int, dict[str, float], str | None]] = {
    "normal": ("normal", {}, None),
    "wide": ("normal", {"std": 10}, None),
    "near zero": ("normal", {"std": 0.01}, None),
    "fractions": ("uniform", {"low": 0.1, "high": 0.9}, None),
    "above one": ("uniform", {"low": 1.5, "high": 3}, None),
    "positive definite": ("positive_definite", {}, None),
    "symmetric": ("symmetric", {}, None),
    "ascending": ("linspace", {"low": -1, "high": 1}, None),
    "complex": ("normal", {}, "complex128"),
    "indices": ("integers", {"high": 3}, None),
    # The first two often stand for padding, whose embedding is given no gradient.
    "tokens": ("integers", {"low": 2, "high": 5}, None),
    "binary": ("integers", {"high": 2}, None),
    "offsets": ("arange", {}, "int64"),
    "lengths": (2, {}, "int64"),
    "mask": ("bernoulli", {}, "bool"),
}
WHOLE_FILLS = ("indices", "tokens", "binary", "offsets", "lengths", "mask")


@dataclass(frozen=True, slots=True)
class TensorGuess:
    """A tensor to try, or a list or dict of equal ones."""

    shape: Shape | str
    """Or one of `RELATIONS`."""
    fill: str = "normal"
    constant: bool = False
    count: int = 0
    """When it is a list of such tensors, how many."""
    keys: tuple[str, ...] = ()
    """When it is a dict of them."""

    def shape_for(self, main: Shape) -> Shape:
        """Its shape, when the call's first tensor has the shape `main`."""
        return RELATIONS[self.shape](main or (1,)) if isinstance(self.shape, str) else self.shape


@dataclass(frozen=True, slots=True)
class Sizes:
    """A list of whole numbers that follows the first tensor's shape."""

    rule: str


_SIZES: dict[str, Callable[[Shape], list[int]]] = {
    "last axis": lambda main: list(main[-1:]),
    "axes reversed": lambda main: list(reversed(range(len(main)))),
    "sizes reversed": lambda main: list(reversed(main)),
    "new leading axis": lambda main: [2, *main],
    "two for each axis": lambda main: [2] * len(main),
    "new spatial sizes": lambda main: [size + 1 for size in main[2:]],
    "image": lambda main: [*main[:1], 3, 4, 5],
}


def value_of(guess: Any, main: Shape, *, by_name: bool = False) -> Value:
    """A guess as a value of a spec. A tensor that goes `by_name` has no gradient unless it asks for one."""
    if isinstance(guess, Sizes):
        return list(_SIZES[guess.rule](main))
    if not isinstance(guess, TensorGuess):
        return typing.cast(Value, guess)
    shape, tensor = guess.shape_for(main), typing.cast(Value, None)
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
    (
        r"k|n|\w*factor|repeats?|chunks|sections|segments|steps?|stride|shifts?|length|order|degree|power",
        (2, 1, 1.5),
    ),
    (r"p|prob\w*|drop\w*|q|rate|ratio|momentum", (0.3, 2)),
    (r"min\w*|low\w*|lo|start", (-0.5, 1, 0)),
    (r"max\w*|high\w*|hi|upper|end", (0.5, 3)),
    (r"eps\w*|tol\w*", (1e-5,)),
    (r"sigma\w*|std", (1.5, (1.5, 1.5))),
    (r"degrees|angle", (30.0,)),
    (r"alpha|beta|gamma|lambda?\w*|temp\w*|tau|margin|thresh\w*|slope|scale|delta", (0.7, 2)),
    (r"reduction", ("mean",)),
    (r"use_reentrant", (False, True)),
    (r"train(ing)?|keepdim|(is|use|has)_\w+", (True, False)),
)
_LINEAR, _TANH = Call("nn.Linear", (WIDTH, WIDTH), {}), Call("nn.Tanh", (), {})
MODULES = (_LINEAR, _TANH, Call("nn.Sequential", (_LINEAR, _TANH), {}), Call("nn.PairwiseDistance", (), {}))
"""For a parameter that takes a function or a module. The last takes two tensors."""
_BY_KIND: dict[Kind, tuple[Any, ...]] = {
    "int": (2, WIDTH, 1, 3, 0, 8, 16, -1),
    "float": (0.7, 1.5, 2.0, 0.1),
    "ints": ((2, 3), *map(Sizes, _SIZES), [1], [WIDTH, OTHER_WIDTH], (3, 3), (3, 3, 3), [2, 2], (1, 1, 1, 1)),
    "floats": ((0.5, 1.5), (0.2, 0.8), (0.5, 1.0, 1.5), [0.5]),
    "bool": (True, False),
    "dtype": (DtypeName("float64"),),
    "module": MODULES,
}
_FILL_HINTS = (
    (r"positive.definite", "positive definite"),
    (r"\bsymmetric\b.{0,30}\bmatri|hermitian.{0,30}\bmatri", "symmetric"),
    (r"1 or -1|-1 or 1", "signs"),
    (r"class (ind|label)", "indices"),
)
_FILLS_BY_NAME = (
    (r"input_ids", "tokens"),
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


def _is_data(parameter: Parameter) -> bool:
    """Whether it is named like a label or a statistic, for which ops owe no gradient."""
    return bool(_DATA_NAMES.fullmatch(parameter.name))


def guesses_for(parameter: Parameter, overload: Overload, *, is_main: bool) -> list[Any]:
    """The values to try. The main parameter is the call's first tensor, whose shape the others follow."""
    kinds, name = parameter.kinds, parameter.name.lower()
    if name in ("decimals", "digits"):
        # More would make the steps of the output too fine for finite differences to tell from a slope.
        return [1]
    usual = next((values for pattern, values in _NUMBERS if re.fullmatch(pattern, name)), ())
    if parameter.of_constructor and name == "dim" and not re.search("along|dimension to", parameter.text):
        usual = (WIDTH, 1)
    elif name == "dim1" and any(other.name == "dim0" for other in overload.parameters):
        usual = (0, 1, -1)
    examples = [each for each in parameter.examples if not isinstance(each, ExampleTensor)]
    open_kinds: tuple[Kind, ...] = ("int", "float", "ints", "bool", "module")
    plain = [
        *_choices(parameter),
        *(each for each in usual if _fits(each, kinds)),
        *(each for each in examples if _fits(each, kinds)),
        *(each for kind in kinds or open_kinds for each in _BY_KIND.get(kind, ())),
    ]
    if name == "config" and plain and isinstance(plain[0], Call):
        return plain[:1]
    if kinds and not {"tensor", "tensors"}.intersection(kinds):
        return plain
    tensors = list(_tensors(parameter, overload, is_main))
    # Where both will do, a tensor is better, since it has a gradient to check.
    is_key = name == "k" and any(other.name == "q" for other in overload.parameters)
    if parameter.of_constructor or (usual and not (is_main or is_key or _TENSOR_NAMES.fullmatch(name))):
        return [*plain[:4], *tensors, *plain[4:]]
    # A number in place of the first tensor would leave no gradient to check.
    return [*tensors[:8], *([] if is_main and not (usual or kinds) else plain[:3]), *tensors[8:]]


def starting_guess(parameter: Parameter, guesses: list[Any]) -> Any:
    """The first value to try. An optional parameter is left out, unless its default makes a large module."""
    if parameter.required:
        return guesses[0] if guesses else None
    default = parameter.default
    if parameter.name == "create_graph":
        # Without it, a derivative that the op returns has no gradient of its own.
        return True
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
    if inspect.isclass(annotation) and annotation.__name__.endswith("Config"):
        yield from _small_configs(annotation)
    if inspect.isclass(annotation) and issubclass(annotation, nn.Module) and annotation is not nn.Module:
        overload = Overload(annotation.__name__, "", tuple(constructor_parameters(annotation)))
        arguments = {
            each.name: value_of(guess, COMMON_SHAPES[0])
            for each in overload.parameters
            if each.required and each.annotation is not annotation
            for guess in guesses_for(each, overload, is_main=False)[:1]
        }
        yield Call(f"{annotation.__module__}.{annotation.__name__}", (), arguments)


_SMALL_SETTINGS = (
    (r"vocab_size|\w*intermediate_size|\w*ffn?_dim|d_ff|n_inner|hidden_dim", 32),
    (r"hidden_size|n_embd|d_model|dim|embed(ding)?_(dim|size)", 16),
    (r"head_dim|d_kv", 8),
    (r"\w*_heads?|\w*_layers?|num_experts_per_tok", 2),
    (r"\w*_experts", 4),
    (r"max_position_embeddings|n_positions|block_size", 64),
)


def _small_configs(kind: type) -> Iterator[Call]:
    """A config with small sizes. One that holds other configs would still describe a large model."""
    defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    sizes = {
        name: size
        for name, default in defaults.items()
        for pattern, size in _SMALL_SETTINGS
        if re.fullmatch(pattern, name) and (default is REQUIRED or (type(default) is int and default > size))
    }
    tokens = (name for name, each in defaults.items() if name.endswith("_token_id") and type(each) is int)
    sizes |= {name: 1 for name in tokens if defaults[name] >= sizes.get("vocab_size", math.inf)}
    package = sys.modules[kind.__module__.partition(".")[0]]
    home = package.__name__ if getattr(package, kind.__name__, None) is kind else kind.__module__
    if not getattr(kind, "sub_configs", None):
        yield Call(f"{home}.{kind.__name__}", (), sizes)


def _tensors(parameter: Parameter, overload: Overload, is_main: bool) -> Iterator[TensorGuess]:
    name = parameter.name.lower()
    about = f"{parameter.text} {overload.summary if is_main or name in ('target', 'y') else ''}".lower()
    hinted = [fill for pattern, fill in _FILL_HINTS if re.search(pattern, about)]
    hinted = [fill for fill in hinted if not (is_main and fill in ("signs", "indices"))]
    named = [fill for pattern, fill in _FILLS_BY_NAME if re.fullmatch(pattern, name)]
    is_class = name in ("target", "targets") and any(each.name == "logits" for each in overload.parameters)
    fill = next(iter([*hinted, *named]), "indices" if is_class else "normal")
    is_list = parameter.kinds[:1] == ("tensors",) or (not parameter.kinds and _LIST_NAMES.fullmatch(name))
    stated = shapes_in(parameter.text)
    shown = [each.shape for each in parameter.examples if isinstance(each, ExampleTensor)]
    shown = [shape for shape in shown if is_small(shape) and math.prod(shape) <= 2000]
    likely: list[Shape | str]
    if is_main:
        spatial = re.search(r"([123])d$", overload.name.lower())
        stated.sort(key=lambda shape: -len(shape) if len(shape) <= 4 else 0)
        wide = [shape for shape in stated[:2] if len(shape) > 1]
        likely = [*wide, *COMMON_SHAPES[:6], *stated[:2], *shown, *COMMON_SHAPES[6:]]
        if spatial:
            likely.insert(0, BY_SPATIAL_AXES[spatial[1]])
    else:
        usual = next((each for pattern, each in _RELATIONS_BY_NAME if re.fullmatch(pattern, name)), ())
        if fill == "indices" and name in ("target", "targets"):
            stated, usual = [], ("without channels",)
        likely = [*stated[:2], *usual, *RELATIONS, *shown, *COMMON_SHAPES[:8]]
    for shape in dict.fromkeys(likely):
        yield TensorGuess(shape, fill, not is_main and _is_data(parameter), 2 if is_list else 0)
