"""`gradgradcheck`: the gradient check, applied to the backward itself."""

from __future__ import annotations

from specrunner import gradients
from specrunner.checks.gradcheck import examine
from specrunner.checks.trial import Trial
from specrunner.model.results import Verdict


def check(trial: Trial) -> Verdict:
    return examine(trial, gradients.check_second_gradients)
