"""Tells new calls from repeated ones, and reports the new.

A repeated call costs one look-up of its shapes and options. Its entries are read again only at the 4th, the
16th, the 64th such call and so on, to widen the ranges. Where an op is called so often that even the look-up
would show, most of its calls pass unseen.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
import itertools
import os
import sys
import time
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from .descriptions import LONGEST_LIST, PLAIN_TENSORS, Describer, as_json, construction_of, note_constructions
from .names import Unwritable, dotted_name, is_watched, stand_in
from .tensors import is_finite

_THEMSELVES = frozenset({int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size})
_MOST_CALLS_WITHOUT_TENSORS = 6
_BLOCK, _SECONDS_OF_FAST_BLOCK, _BLOCKS_PASSED_OVER = 2000, 0.1, 15
_FILES = itertools.count()


class Session(Protocol):
    """What the recorder needs of `hooks.Session`."""

    folder: Path
    targets: Any
    most_calls: int
    most_bytes: int

    def report(self, line: dict[str, Any], default: Any = None) -> None:
        """Hands a line to `record`."""


@dataclass(slots=True)
class _Watch:
    """What is known of one function or class."""

    is_on: bool
    counts: dict[Hashable, int] = field(default_factory=dict)
    without_tensors: int = 0
    looked_at: int = 0
    block_start: float = 0.0
    to_pass_over: int = 0
    is_sampled: bool = False


class Recorder:
    """Watches the calls of modules and of `autograd.Function`s, and those that wrappers hand it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.bytes_left = session.most_bytes
        self.reported: set[Any] = set()
        self._watches: dict[Any, _Watch] = {}
        note_constructions()
        self._watch_classes()

    def _watch_classes(self) -> None:
        """Through their bases, which leaves each `forward` as TorchScript and signatures expect it."""
        call_module, apply = nn.Module.__call__, vars(torch.autograd.Function)["apply"].__func__

        def watched_call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            call = self.begin(type(module), module, args, kwargs)
            output = call_module(module, *args, **kwargs)
            if call:
                call.end(output)
            return output

        def watched_apply(kind: type, /, *args: Any, **kwargs: Any) -> Any:
            call = self.begin(kind, None, args, kwargs)
            output = apply(kind, *args, **kwargs)
            if call:
                call.end(output)
            return output

        stand_in(watched_call, call_module)
        stand_in(watched_apply, apply)
        nn.Module.__call__ = watched_call  # type: ignore[method-assign]
        torch.autograd.Function.apply = classmethod(watched_apply)  # type: ignore[assignment, method-assign]

    def begin(self, op: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        """The call, if it is to be reported. It never raises."""
        if torch.compiler.is_compiling():
            return None
        try:
            if (watch := self._watches.get(op)) is None:
                watch = self._watches[op] = _Watch(is_watched(op, self.session.targets))
            if watch.to_pass_over > 0:
                watch.to_pass_over -= 1
                return None
            if not watch.is_on or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
                return None
            watch.looked_at += 1
            if not watch.looked_at % _BLOCK:
                self._end_block(op, watch)
            built = None if module is None else (construction_of(module).key, module.training)
            key = _key(args), _key(kwargs) if kwargs else None, built, torch.is_grad_enabled()
            if not (count := watch.counts.get(key, 0)) and not self._has_room(op, watch, [args, kwargs]):
                return None
            watch.counts[key] = count = count + 1
            is_power_of_four = not count & (count - 1) and count.bit_length() % 2
            return Call(self, op, module, args, kwargs, is_first=count == 1) if is_power_of_four else None
        except Exception as error:
            self._watches[op] = _Watch(False)
            self.leave_out(op, _reason(error))
            return None

    def _end_block(self, op: Any, watch: _Watch) -> None:
        start, watch.block_start = watch.block_start, time.monotonic()
        blocks = 1 + _BLOCKS_PASSED_OVER * watch.is_sampled
        was_sampled, watch.is_sampled = (
            watch.is_sampled,
            watch.block_start - start < blocks * _SECONDS_OF_FAST_BLOCK,
        )
        watch.to_pass_over = _BLOCKS_PASSED_OVER * _BLOCK * watch.is_sampled
        if watch.is_sampled and not was_sampled:
            self.leave_out(
                op, "it was called over 20,000 times a second, so only one call in 16 was looked at"
            )

    def _has_room(self, op: Any, watch: _Watch, arguments: Any) -> bool:
        if next(_tensors(arguments), None) is None:
            self.note_no_tensors(op)
            return False
        if len(watch.counts) >= self.session.most_calls:
            watch.is_on = False
            self.session.report({"op": _label(op), "capped": True})
        return watch.is_on

    def note_no_tensors(self, op: Any) -> None:
        """A function that keeps taking or returning none is a helper, and is watched no longer."""
        watch = self._watches[op]
        watch.without_tensors += 1
        if watch.without_tensors == 1:
            self.session.report({"op": _label(op), "no_tensors": True})
        if watch.without_tensors >= _MOST_CALLS_WITHOUT_TENSORS and op not in self.reported:
            watch.is_on = False

    def leave_out(self, op: Any, reason: str) -> None:
        """Reports why a call is not written down."""
        self.session.report({"op": _label(op), "left_out": reason})

    def reserve(self, tensors: Mapping[str, Any]) -> bool:
        """Whether these tensors are to be saved. If so, they count against the limit."""
        if not self.bytes_left or any(type(each) not in PLAIN_TENSORS for each in tensors.values()):
            return False
        size = sum(each.numel() * each.element_size() for each in tensors.values())
        if fits := size <= self.bytes_left:
            self.bytes_left -= size
        return fits

    def save(self, copies: Mapping[str, Tensor]) -> str:
        """The name of a new file that holds them."""
        torch.save(dict(copies), self.session.folder / (name := f"{os.getpid()}_{next(_FILES)}.pt"))
        return name


class Call:
    """One call, described before the op can change its arguments."""

    def __init__(
        self, recorder: Recorder, op: Any, module: Any, args: Any, kwargs: Mapping[str, Any], is_first: bool
    ) -> None:
        self._recorder, self._op = recorder, op
        self._line: dict[str, Any] = {}
        self._copies: dict[str, dict[str, Tensor]] = {}
        self._problem = ""
        try:
            describer = self._describe(module, args, kwargs)
        except Exception as error:
            self._problem = _reason(error)
            return
        if is_first and recorder.bytes_left:
            is_whole = module is not None and all(type(each) is nn.Parameter for each in module.parameters())
            weights = module.state_dict() if is_whole else {}
            for name, tensors in (("values", describer.tensors), ("weights", weights)):
                if tensors and recorder.reserve(tensors):
                    self._copies[name] = {key: x.detach().to("cpu", copy=True) for key, x in tensors.items()}

    def _describe(self, module: Any, args: Any, kwargs: Mapping[str, Any]) -> Describer:
        op, describer = self._op, Describer()
        parameters = _parameters(op)
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        names += (f"argument_{number + 1}" for number in range(len(names), len(args)))
        required = {each.name for each in parameters if each.default is each.empty}
        line: dict[str, Any] = {"op": dotted_name(op), "inputs": {}, "options": {}, "notes": []}
        for group, values in (("inputs", dict(zip(names, args, strict=False))), ("options", kwargs)):
            for name, value in values.items():
                try:
                    line[group][name] = describer.describe(value, name)
                except Unwritable as error:
                    if group == "inputs" or name in required:
                        raise Unwritable(f"its `{name}` {error}") from None
                    line["notes"].append(f"`{name}` is not passed, since it {error}")
        if not describer.tensors:
            raise Unwritable("none of its tensors can be written down")
        tensors = list(describer.tensors.values())
        if module is not None:
            line |= {"built": construction_of(module).described(), "eval": not module.training}
            line["has_weights"] = next(module.parameters(), None) is not None
            tensors[:0] = itertools.islice((x for x in module.parameters() if x.is_floating_point()), 1)
        main = next((each for each in tensors if each.is_floating_point()), None)
        device = (tensors[0] if main is None else main).device.type
        autocast = torch.is_autocast_enabled(device) and str(torch.get_autocast_dtype(device))
        dtype = str(torch.get_default_dtype() if main is None else main.dtype)
        self._line = line | {
            "dtype": dtype,
            "device": device,
            "autocast": autocast,
            "home": _home(op.__module__),
        }
        return describer

    def end(self, output: Any) -> None:
        """Reports the call, which has returned. It never raises."""
        try:
            if not (results := list(_tensors(output))):
                self._recorder.note_no_tensors(self._op)
            elif self._problem:
                self._recorder.leave_out(self._op, self._problem)
            elif not all(map(is_finite, results)):
                self._recorder.leave_out(self._op, "its output was not finite, which `runs` would fail")
            else:
                # An initialiser hands back a parameter, which needs a gradient and yet was not computed.
                has_gradient = torch.is_grad_enabled() and any(each.grad_fn is not None for each in results)
                self._recorder.reported.add(self._op)
                files = {name: self._recorder.save(copies) for name, copies in self._copies.items()}
                self._recorder.session.report(self._line | files | {"gradient": has_gradient}, as_json)
        except Exception as error:
            self._recorder.leave_out(self._op, _reason(error))


def _key(value: Any) -> Any:
    kind: Any = type(value)
    if kind is Tensor or kind is nn.Parameter:
        if value.layout is torch.strided and not value.is_nested:
            return value.shape, value.stride(), value.dtype, value.requires_grad
        return value.layout, value.dtype, None if value.is_nested else value.shape
    if kind in _THEMSELVES or isinstance(value, enum.Enum):
        return value
    if (kind is tuple or kind is list) and len(value) <= LONGEST_LIST:
        return tuple(map(_key, value))
    if kind is dict and len(value) <= LONGEST_LIST:
        return tuple(value), tuple(map(_key, value.values()))
    return getattr(value, "__qualname__", kind) if inspect.isroutine(value) else kind


def _tensors(value: Any, depth: int = 0) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif depth < 6:
        if isinstance(value, Mapping | list | tuple):
            parts = value.values() if isinstance(value, Mapping) else value
        else:
            parts = getattr(value, "__dict__", {}).values() if dataclasses.is_dataclass(value) else ()
        for part in itertools.islice(parts, LONGEST_LIST):
            yield from _tensors(part, depth + 1)


@functools.cache
def _parameters(op: Any) -> list[inspect.Parameter]:
    if inspect.isfunction(op):
        return list(inspect.signature(op).parameters.values())
    has_first = issubclass(op, nn.Module) or op.setup_context is torch.autograd.Function.setup_context
    return list(inspect.signature(op.forward).parameters.values())[has_first:]


@functools.cache
def _home(module: str) -> str:
    """The folder that a module's package came from, if that is the script's own or inside the working one."""
    package = sys.modules[module.partition(".")[0]]
    home = (
        Path(next(iter(getattr(package, "__path__", ())), None) or package.__file__ or "").absolute().parent
    )
    is_own = home.is_relative_to(Path.cwd()) or home == Path(sys.path[0]).absolute()
    return str(home) if is_own and not home.name.endswith("-packages") else ""


def _label(op: Any) -> str:
    with contextlib.suppress(Unwritable):
        return dotted_name(op)
    return f"{op.__module__}.{op.__qualname__}"


def _reason(error: Exception) -> str:
    if isinstance(error, Unwritable):
        return str(error) if str(error).startswith(("it", "none")) else f"it {error}"
    return f"reading it raised {type(error).__name__}: {str(error).partition(chr(10))[0]}"
