"""What a setup needs and a machine lacks, found without importing any of it."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from importlib.machinery import PathFinder

from specrunner.core.setups import Setup
from specrunner.core.wording import counted
from specrunner.execute.process.messages import Accelerator
from specrunner.execute.scheduler import matching_devices
from specrunner.execute.tasks import is_rank_group

_DOUBLE_PRECISION = ("float64", "complex128")
_DEVICES_OF_GLOO = ("cpu", "cuda")


def reason_to_skip(setup: Setup, accelerators: Mapping[str, Accelerator], torch_version: str) -> str | None:
    """Why a machine with these accelerators and this torch cannot run the setup, if so."""
    missing = [*filter(None, [missing_device(setup, accelerators)]), *_missing_software(setup, torch_version)]
    if missing:
        return f"Needs {' and '.join(missing)}."
    if is_rank_group(setup) and setup.device_kind not in _DEVICES_OF_GLOO:
        return f"Ranks talk over gloo or nccl, and neither takes tensors on {setup.device_kind}."
    for name in matching_devices(setup.device, accelerators):
        if setup.dtype in _DOUBLE_PRECISION and not accelerators[name].has_float64:
            return f"{name} has no {setup.dtype}. Write `dtype: float32` to run there."
    return None


def missing_device(setup: Setup, accelerators: Collection[str]) -> str | None:
    """The device or the number of GPUs that the setup needs, if `accelerators` does not hold it."""
    if setup.requires.gpus > len(accelerators):
        return f"{counted(setup.requires.gpus, 'GPU')} ({len(accelerators)} available)"
    if setup.device != "cpu" and not matching_devices(setup.device, accelerators):
        kind = "a CUDA GPU" if setup.device == "cuda" else f"the device {setup.device}"
        return f"{kind} (available: {', '.join(['cpu', *accelerators])})"
    return None


def _missing_software(setup: Setup, torch_version: str) -> Iterator[str]:
    requires = setup.requires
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
