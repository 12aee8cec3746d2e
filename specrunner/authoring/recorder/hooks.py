"""Starts the recorder, and wraps the watched functions as their modules are imported."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from .names import ORIGINALS, is_under, named_by

if TYPE_CHECKING:
    from .calls import Recorder

_READ_THE_CALLERS_FRAME = frozenset({"_getframe", "currentframe"})


class Session:
    """What `record` asked for, and the folder in which each process leaves its lines."""

    def __init__(self, folder: str, targets: Sequence[str], most_calls: int, most_bytes: int) -> None:
        self.folder, self.targets = Path(folder), targets
        self.most_calls, self.most_bytes = most_calls, most_bytes
        self.recorder: Recorder | None = None

    def report(self, line: dict[str, Any], default: Callable[[Any], Any] | None = None) -> None:
        """Writes at once, since the script may end in a crash. A full disk must not disturb it."""
        text = json.dumps(line, default=default)
        with contextlib.suppress(OSError), (self.folder / f"{os.getpid()}.jsonl").open("a") as file:
            file.write(f"{text}\n")

    def start(self) -> None:
        """Watches imports from now on."""
        self.report({"started": True})
        sys.meta_path.insert(0, _Finder(self))
        for name, module in list(sys.modules.items()):
            if self.concerns(name):
                self.loaded(name, module)

    def concerns(self, module: str) -> bool:
        """Whether a module may define or export something that is watched."""
        package = module.partition(".")[0]
        return module == "torch" or any(is_under(target, package) for target in self.targets)

    def loaded(self, name: str, module: ModuleType) -> None:
        """Wraps a module's functions, before another module can import them by name."""
        if name == "torch":
            from .calls import Recorder

            self.recorder = Recorder(self)
        members = vars(module)
        for key, value in list(members.items()):
            # `isinstance` would ask for `__class__`, which makes a lazy or deprecated member act.
            if (
                type(value) is FunctionType
                and id(value) not in ORIGINALS
                and self._may_watch(name, key, value)
            ):
                members[key] = self._wrapper(value)
        for target in self.targets:
            if name in (target, target.rpartition(".")[0]) and (named := named_by(target)) is not None:
                is_known = inspect.ismodule(named) or inspect.isfunction(named) or inspect.isclass(named)
                self.report({"found": target, "unwatchable": "" if is_known else type(named).__name__})

    def _may_watch(self, module: str, key: str, function: Any) -> bool:
        """The last word is that of `is_watched`, at the first call, when the package has all its names."""
        is_lazy = inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function)
        if is_lazy or _READ_THE_CALLERS_FRAME.intersection(function.__code__.co_names):
            return False
        is_own = function.__module__ == module
        for target in self.targets:
            parent, _, name = target.rpartition(".")
            is_exported = module == target and key in vars(sys.modules[module]).get("__all__", ())
            if key == name and (module == parent or (is_own and is_under(module, parent))):
                return True
            if not key.startswith("_") and (is_exported or (is_own and is_under(module, target))):
                return True
        return False

    def _wrapper(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = self.recorder and self.recorder.begin(function, None, args, kwargs)
            output = function(*args, **kwargs)
            if call:
                call.end(output)
            return output

        # `torch.compile` keeps a limited number of graphs for each code object.
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
        functools.update_wrapper(wrapper, function)
        vars(wrapper).setdefault("__prepare_scriptable__", lambda: function)
        ORIGINALS[id(wrapper)] = function
        _KEPT.append(wrapper)
        return wrapper


_KEPT: list[Callable[..., Any]] = []
"""Every wrapper, so that no other object gets its `id`."""


class _Finder:
    def __init__(self, session: Session) -> None:
        self._session = session

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._session.concerns(name):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._session)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, session: Session) -> None:
        self._loader, self._session = loader, session

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if name in sys.modules:
            self._session.loaded(name, module)
