"""Whether this machine has what a setup needs, found without importing any of it."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.machinery import PathFinder

from specrunner.core.setups import Setup


def unmet(setup: Setup, accelerators: Sequence[str], torch_version: str) -> str | None:
    """The reason to skip the setup's cases, if there is one."""
    missing = list(_missing(setup, accelerators, torch_version))
    return f"Needs {' and '.join(missing)}." if missing else None


def missing_device(device: str, accelerators: Sequence[str]) -> str | None:
    if device == "cpu" or any(device in (name, name.partition(":")[0]) for name in accelerators):
        return None
    kind = "a CUDA GPU" if device == "cuda" else f"the device {device}"
    return f"{kind} (available: {', '.join(['cpu', *accelerators])})"


def _missing(setup: Setup, accelerators: Sequence[str], torch_version: str) -> Iterator[str]:
    requires = setup.requires
    if requires.gpus > len(accelerators):
        yield f"{requires.gpus} GPU{'s' * (requires.gpus > 1)} ({len(accelerators)} available)"
    elif device := missing_device(setup.device, accelerators):
        yield device
    for package in requires.packages:
        if problem := _missing_package(package, setup.import_paths):
            yield problem
    for name in requires.env:
        if not (setup.env.get(name) or os.environ.get(name)):
            yield f"the environment variable {name}"
    if requires.torch and not _satisfies(torch_version, requires.torch):
        yield f"torch {requires.torch} (found {torch_version})"


@cache
def _missing_package(requirement: str, import_paths: tuple[str, ...]) -> str | None:
    from importlib import metadata

    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    specifier = requirement.removeprefix(name).strip()
    top = name.partition(".")[0]
    if not specifier and (PathFinder.find_spec(top, import_paths) or importlib.util.find_spec(top)):
        return None
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return f"the package {requirement}"
    return None if _satisfies(version, specifier) else f"the package {requirement} (found {version})"


@cache
def _satisfies(version: str, specifier: str) -> bool:
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    # A nightly or a vendor's build of 2.12 counts as 2.12.
    return SpecifierSet(specifier).contains(Version(version).base_version)
