"""`same_as_single` in a pool: each worker records its samples, and one other process repeats them all."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch

from specrunner.core.results import Verdict, failed, passed
from specrunner.runtime.backward import has_written_nan
from specrunner.runtime.comparison import Comparison, bounds_for
from specrunner.runtime.errors import spec_code
from specrunner.runtime.nested import leaves
from specrunner.runtime.tensors import as_entries
from specrunner.runtime.trial import Trial


def record(trial: Trial, folder: str) -> Verdict:
    outputs = _outputs(trial)
    with spec_code("Storing the sample's output"):
        torch.save(outputs, _path(trial, folder))
    return passed()


def compare(trial: Trial, folder: str) -> Verdict:
    pooled, single = torch.load(_path(trial, folder), weights_only=True), _outputs(trial)
    if pooled.keys() != single.keys():
        return failed(f"The pool gave {', '.join(pooled)}, but one process gave {', '.join(single)}.")
    bounds = functools.partial(bounds_for, trial.check, trial.setup.dtype)
    comparison = Comparison(bounds, "the single run", nan_equals_nan=has_written_nan(trial.subjects[-1]))
    for name, value in pooled.items():
        comparison.add(name, value, single[name])
    return comparison.verdict()


def _outputs(trial: Trial) -> dict[str, Any]:
    """The output's numbers and text, by name."""
    found: dict[str, Any] = {}
    for name, leaf in leaves(trial.subject().forward(), "output"):
        if (tensor := as_entries(leaf)) is not None:
            found[name] = tensor.as_subclass(torch.Tensor)
        elif isinstance(leaf, str):
            found[name] = str(leaf)
    return found


def _path(trial: Trial, folder: str) -> Path:
    return Path(folder, f"{trial.draw}.pt")
