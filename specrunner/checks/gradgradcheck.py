"""`gradgradcheck`: the gradient check, applied to the backward itself."""

from __future__ import annotations

from specrunner import gradients
from specrunner.checks.gradcheck import examine
from specrunner.core.results import Verdict
from specrunner.runtime.trial import Trial


def check(trial: Trial) -> Verdict:
    """Checks the second derivatives."""
    return examine(trial, gradients.check_second_gradients)
