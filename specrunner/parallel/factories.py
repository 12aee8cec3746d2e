"""`optimizer`, `scheduler` and `transform`: things that are called with one argument of ours."""

from __future__ import annotations

from typing import Any, TypeVar

from specrunner.build.errors import BuildError, spec_code
from specrunner.build.names import resolve
from specrunner.build.values import Values
from specrunner.model.values import Call, Name

Made = TypeVar("Made")


def make(key: str, factory: Name | Call, first: Any, values: Values, kind: type[Made]) -> Made:
    target = resolve(factory.dotted)
    args, kwargs = values.arguments_of(factory, key) if isinstance(factory, Call) else ([], {})
    with spec_code(f"The {key} `{factory.dotted}`"):
        made = target(first, *args, **kwargs)
    if not isinstance(made, kind):
        found = "nothing" if made is None else f"a {type(made).__name__}"
        raise BuildError(f"The {key} `{factory.dotted}` returns {found}, which is no {kind.__name__}.")
    return made
