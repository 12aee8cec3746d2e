"""`keeps_inputs`: forward leaves its inputs, and backward its incoming gradient, unchanged."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from specrunner.core.mismatches import GoneOrNew, Part
from specrunner.core.results import Verdict
from specrunner.runtime.backward import differentiable_outputs, random_gradients, send_back
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError
from specrunner.runtime.nested import contents, frozen
from specrunner.runtime.torch_internals import version_of
from specrunner.runtime.trial import Trial


def check(trial: Trial) -> Verdict:
    """Compares the inputs before and after a forward, and again after its backward."""
    subject = trial.subject()
    arguments = subject.arguments.copies()
    before = _contents(arguments.named)
    if not any(isinstance(part, Tensor | np.ndarray | list) for part in before.values()):
        raise BuildError("`keeps_inputs` has nothing to watch: the op is given no tensor.")
    comparison = Comparison(trial.bounds, "its earlier value", nan_equals_nan=True)
    tensors = arguments.tensors()
    versions = {name: version_of(tensor) for name, tensor in tensors.items()}

    output = subject.forward(arguments)
    _compare(comparison, _contents(arguments.named), before, "The forward changed its input {}, which")
    if not comparison.mismatches and (outputs := differentiable_outputs(output)):
        incoming = random_gradients(subject, outputs)
        sent = _contents(incoming)
        send_back(subject, outputs, incoming)
        _compare(
            comparison, incoming, sent, "The backward changed the incoming gradient of {}, which", "grad."
        )
        _compare(comparison, _contents(arguments.named), before, "The backward changed the input {}, which")
    if comparison.mismatches:
        return comparison.verdict()
    return comparison.verdict(
        notes=[
            f"The op writes to `{name}` in place, though these numbers came out unchanged."
            for name, tensor in tensors.items()
            if version_of(tensor) != versions[name]
        ]
    )


def _contents(named: Mapping[str, Any]) -> dict[str, Any]:
    """Flat, so that the record outlasts an op that adds to a list or takes from a dict."""
    return {
        full: frozen(leaf)
        for name, value in named.items()
        for full, leaf in contents(value, name).items()
        if isinstance(leaf, Tensor | np.ndarray | set | bytearray | int | float | str)
    }


def _compare(
    comparison: Comparison, now: Mapping[str, Any], before: Mapping[str, Any], phrase: str, prefix: str = ""
) -> None:
    for name in {**before, **now}:
        if name in before and name in now:
            comparison.add(name, now[name], before[name], phrase, prefix)
        else:
            comparison.mismatches.append(GoneOrNew(Part(name, phrase), comparison.other, name in before))
