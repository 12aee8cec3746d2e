"""`batch_independent`: a sample's output is the same alone as in its batch."""

import torch

from specrunner import Status, Trial, Verdict


def check(trial: Trial) -> Verdict:
    axis = trial.settings.get("axis", 0)
    subject = trial.subject()
    whole = subject.forward()
    if whole.shape[axis] < 2:
        return Verdict(Status.ERROR, "One sample has no others to depend on. Make the batch larger.")
    first = subject.arguments.copies().map(lambda _, tensor: tensor.narrow(axis, 0, 1))
    written = trial.check.tolerance(trial.setup.dtype)
    rtol = 1e-5 if written.rtol is None else written.rtol
    atol = 1e-8 if written.atol is None else written.atol
    if torch.allclose(subject.forward(first), whole.narrow(axis, 0, 1), rtol, atol):
        return Verdict(Status.PASSED)
    return Verdict(Status.FAILED, "The first sample's output depends on the rest of its batch.")
