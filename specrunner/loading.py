"""The part of the Python API that reads specs. It stands apart so that `validate` loads no engine."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from specrunner.core.cases import Plan, Selection

DEFAULT_TARGET = "specs"
StrPath: TypeAlias = str | os.PathLike[str]


def load(
    *targets: StrPath,
    keywords: Sequence[str] = (),
    tags: Sequence[str] = (),
    devices: Sequence[str] = (),
    ids: Collection[str] | None = None,
    seed: int = 0,
    timeout: float | None = None,
    shard: tuple[int, int] | None = None,
    timings: Mapping[str, float] | None = None,
    hunt: bool | Collection[str] = False,
    exclude: Sequence[str] = (),
    exclude_tags: Sequence[str] = (),
) -> Plan:
    """Reads spec files, folders or case ids into a plan, and imports nothing that they name.

    A file with problems is in the plan's `invalid`. A target that does not exist raises `UsageError`.
    `shard=(2, 3)` keeps the second of three parts, balanced by `timings`: the seconds of each case, by id.
    `hunt` is for tests that do not write that key: true for all their cases, or the ids of some.
    """
    # Imported here, so that a fork server can be importing torch meanwhile.
    from specrunner.plan import make_plan

    if not targets and not Path(DEFAULT_TARGET).exists():
        return Plan((), seed=seed)
    selection = Selection(
        _several(keywords),
        _several(tags),
        _several(devices),
        None if ids is None else frozenset(_several(ids)),
        _several(exclude),
        _several(exclude_tags),
    )
    paths = [os.fspath(target) for target in targets] or [DEFAULT_TARGET]
    plan = make_plan(paths, selection, seed=seed, timeout=timeout, hunt=hunt)
    plan = dataclasses.replace(plan, folders=tuple(filter(os.path.isdir, paths)))
    if shard is None:
        return plan
    from specrunner.plan.shards import shard_of

    return shard_of(plan, *shard, timings or {})


def unfiltered(plan: Plan) -> Plan:
    """Every case of the spec files that `plan` was read from."""
    from specrunner.plan import make_plan

    return make_plan(list(plan.sources))


def _several(words: Collection[str]) -> tuple[str, ...]:
    """One string is one word, and not a sequence of letters."""
    return (words,) if isinstance(words, str) else tuple(words)
