"""Test PyTorch code from YAML.

These names are the whole public API. Each is imported when first used, so that the command starts
quickly and only `gradcheck`, `gradgradcheck` and `Trial` bring in torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from specrunner.version import __version__

if TYPE_CHECKING:
    from specrunner.api import Runner as Runner
    from specrunner.api import run as run
    from specrunner.core.cases import Plan as Plan
    from specrunner.core.checks import Manifest as Manifest
    from specrunner.core.diagnostics import UsageError as UsageError
    from specrunner.core.results import CaseFinished as CaseFinished
    from specrunner.core.results import Result as Result
    from specrunner.core.results import Run as Run
    from specrunner.core.results import RunFinished as RunFinished
    from specrunner.core.results import RunStarted as RunStarted
    from specrunner.core.results import Status as Status
    from specrunner.core.results import Verdict as Verdict
    from specrunner.gradients import gradcheck as gradcheck
    from specrunner.gradients import gradgradcheck as gradgradcheck
    from specrunner.loading import load as load
    from specrunner.report.json_results import read_run as read_run
    from specrunner.runtime.trial import Trial as Trial

_NAMES_BY_MODULE = {
    "api": ("Runner", "run"),
    "runtime.trial": ("Trial",),
    "gradients": ("gradcheck", "gradgradcheck"),
    "loading": ("load",),
    "core.cases": ("Plan",),
    "core.diagnostics": ("UsageError",),
    "core.checks": ("Manifest",),
    "core.results": ("CaseFinished", "RunFinished", "RunStarted", "Result", "Run", "Status", "Verdict"),
    "report.json_results": ("read_run",),
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = ["__version__"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
