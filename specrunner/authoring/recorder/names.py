"""Which functions and classes are watched, and the dotted names by which a spec can import them.

Names are looked up with `vars`, since an attribute of a lazy package may import something.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

ORIGINALS: dict[int, Any] = {}
"""The function that each wrapper stands for, by the wrapper's `id`."""


class Unwritable(Exception):
    """A spec cannot say this. The message continues a sentence, as in "is a DynamicCache"."""


def original(value: Any) -> Any:
    """The function behind one of our wrappers, and anything else as it is."""
    return ORIGINALS.get(id(value), value)


def is_under(module: str, package: str) -> bool:
    """Whether the module is that package, or inside it."""
    return f"{module}.".startswith(f"{package}.")


def named_by(dotted: str) -> Any:
    """What the name stands for among the modules that are loaded, or `None`."""
    parent, _, name = dotted.rpartition(".")
    return original(_members(parent).get(name, sys.modules.get(dotted)))


def is_watched(op: Any, targets: Sequence[str]) -> bool:
    """Whether a target names the op, or is a module or package in which the op is public."""
    for target in targets:
        named = named_by(target)
        if named is not None and not inspect.ismodule(named):
            if named is op:
                return True
        elif not op.__name__.startswith("_"):
            is_exported = op.__name__ in _members(target).get("__all__", ())
            if is_under(op.__module__, target) or (is_exported and named_by(f"{target}.{op.__name__}") is op):
                return True
    return False


def dotted_name(value: Any) -> str:
    """The shortest name that imports a function or a class."""
    value = original(value)
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    if module in ("__main__", "__mp_main__"):
        raise Unwritable(f"needs `{name}`, which is defined in the script itself. Move that to a module")
    words = module.split(".")
    for count in range(1, len(words) + 1):
        home = ".".join(words[:count])
        if not inspect.ismodule(named_by(home)):
            break
        if named_by(f"{home}.{name}") is value:
            return f"{home}.{name}"
    raise Unwritable(f"needs `{getattr(value, '__qualname__', name)}`, which cannot be imported by a name")


def _members(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def stand_in(wrapper: Any, function: Any) -> None:
    """Lets a wrapper pass for one of torch's functions.

    `torch.compile` decides by a function's file whether to compile its frame, and must decide as before.
    """
    functools.update_wrapper(wrapper, function)
    wrapper.__code__ = wrapper.__code__.replace(co_filename=f"{function.__code__.co_filename} (recorded)")
