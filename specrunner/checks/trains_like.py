"""`trains_like`: a second training, which differs as the check's settings say, takes the same steps."""

from __future__ import annotations

import dataclasses
from contextlib import nullcontext
from typing import Any

from specrunner.core.results import Status, Verdict, errored
from specrunner.core.setups import Setup, Train
from specrunner.runtime.compiling import fresh_compiler
from specrunner.runtime.errors import BuildError, OpRaised
from specrunner.runtime.references import as_reference, share_weights, use_names_of, with_op
from specrunner.runtime.torch_internals import compiled_graphs
from specrunner.runtime.trial import Trial
from specrunner.training.causes import gradient_factor
from specrunner.training.comparison import changes_precision, distance, largest
from specrunner.training.following import generators
from specrunner.training.lockstep import Evidence, Lockstep, with_cause
from specrunner.training.loop import Training
from specrunner.training.modes.base import Mode
from specrunner.training.modes.compiled import compiled_mode
from specrunner.training.rank import Rank, RankRecorder
from specrunner.training.records import Kind, Named, Step
from specrunner.training.second_training import SecondTraining
from specrunner.training.state import state_of
from specrunner.training.sync_batchnorm import batch_norms_in_use

_KINDS: frozenset[Kind] = frozenset({"gradients", "parameters", "buffers"})
_OF_OUR_STEP = ("loss", "accumulate", "clip_grad_norm")
_OF_TRAIN = (*_OF_OUR_STEP, "step", "optimizer", "scheduler", "steps")


class Recorder(RankRecorder):
    """Runs both trainings side by side, apart from the one that other checks share."""

    shares_training = False
    _first: Training
    _second: SecondTraining
    _earlier: Named
    """The first training's gradients of the step before."""
    _random_state: list[Any]
    """As the first training's step has left it."""

    def report(self, rank: Rank) -> Verdict:
        settings = self.trial.settings
        with fresh_compiler() if settings.get("compile") else nullcontext():
            graphs = compiled_graphs()
            verdict = self._compare(rank)
            if settings.get("compile") and verdict.status is Status.PASSED and compiled_graphs() == graphs:
                raise BuildError(
                    "`torch.compile` compiled nothing, so the training was compared with itself."
                )
        if not settings.get("compile") and _second_setup(self.trial) == self.trial.setup:
            note = "Nothing differs in the second training, so this only shows that the training repeats."
            return dataclasses.replace(verdict, notes=(*verdict.notes, note))
        return verdict

    def _compare(self, rank: Rank) -> Verdict:
        subject, setup = rank.build(), _second_setup(self.trial)
        with as_reference():
            other = rank.build(dataclasses.replace(setup, weights=None))
        use_names_of(subject, other, self.trial.settings.get("rename", {}))
        # Before the optimizers exist, since one may keep a copy of the weights.
        share_weights(subject, other)
        first = self._first = rank.start(subject)
        backend = self.trial.settings.get("compile")
        with as_reference():
            training = Training(other, rank.context, compiled_mode(backend) if backend else Mode)
        first.clips_first = training.clips_first = bool(first.settings.step or training.settings.step)
        second = self._second = SecondTraining(self.trial, first, training)
        lockstep = Lockstep(self.trial, second, 1, self._explained)
        try:
            self._train(rank, lockstep)
        except (OpRaised, BuildError):
            # Later steps were only measured, and a wrong one may well end in an exception.
            if not lockstep.has_differed:
                raise
        return lockstep.verdict()

    def _train(self, rank: Rank, lockstep: Lockstep) -> None:
        first, second, self._earlier = self._first, self._second, {}
        lockstep.see([Step(0, state=state_of(first, _KINDS))])
        for number in range(1, second.trainings[0].settings.steps + 1):
            step = rank.recorded_step(first, number, _KINDS, batch=second.prepare(number))
            self._random_state = generators(rank.context.device)
            with as_reference():
                lockstep.see([step])
            self._earlier = step.evaluations[-1].gradients if step.evaluations else {}

    def _explained(self, evidence: Evidence, verdict: Verdict) -> Verdict:
        first, second, kind = self._first, self._second.trainings[0], evidence.first.kind
        cuts_otherwise = any(
            getattr(first.settings, key) != getattr(second.settings, key) for key in ("accumulate", "step")
        )
        if self._second.drew_random_numbers and kind == "loss":
            is_alike = self._random_state == generators(first.context.device)
            if cuts_otherwise or not is_alike or changes_precision(self.trial):
                headline = (
                    "The op draws random numbers, as dropout does, and the two trainings may not draw "
                    "the same. "
                    "Set `eval: true`, or turn the randomness off."
                )
                return errored(headline, verdict.headline, kind="RandomOp")
        if evidence.step == 0:
            return verdict
        if self._keeps_old_gradients(evidence):
            return with_cause(
                verdict, "One side adds to the gradients of the step before: look for `zero_grad`."
            )
        if factor := gradient_factor(evidence):
            return with_cause(verdict, f"The gradients are off by a factor of {factor:.4g}.")
        if kind == "parameter" and self._second.updates():
            advice = (
                "Both made this update from the same weights and gradients: "
                "look at the optimizer, its learning "
            )
            return with_cause(verdict, "The update differs.", f"{advice}rate, and clipping.")
        if cuts_otherwise and (norms := batch_norms_in_use(first.subject)):
            return with_cause(
                verdict, "", f"Batch norm, as in `{norms[0]}`, sees only one micro-batch at a time."
            )
        advice = (
            "A mean of the micro-batches' means is not the batch's mean if they count different "
            "numbers of labels, "
            "as with `ignore_index` or a mask. Divide each one's sum by the whole batch's count."
        )
        return with_cause(verdict, "", advice * (cuts_otherwise and kind == "loss"))

    def _keeps_old_gradients(self, evidence: Evidence) -> bool:
        name, ours = evidence.first.name, evidence.ranks.get(0, {})
        if evidence.first.kind != "gradient" or any(
            name not in each for each in (ours, evidence.expected, self._earlier)
        ):
            return False
        gap, earlier = ours[name].to_dense() - evidence.expected[name].to_dense(), self._earlier[name]
        return min(distance(gap, earlier), distance(-gap, earlier)) < 0.05 * largest(earlier)


def _second_setup(trial: Trial) -> Setup:
    settings, setup = trial.settings, trial.setup
    train, changes = setup.train or Train(), {key: settings[key] for key in _OF_TRAIN if key in settings}
    ours = [key for key in _OF_OUR_STEP if key in changes]
    if "step" in changes:
        if ours:
            raise BuildError(f"`{ours[0]}` has no effect beside `step`, which does the whole step.")
        changes |= {key: getattr(Train(), key) for key in _OF_OUR_STEP}
    elif train.step and ours:
        if "loss" not in changes:
            raise BuildError(
                f"`{ours[0]}` has no effect on the test's own `step`.",
                "Give `trains_like` a `loss` too, and the second training takes the built-in step.",
            )
        changes["step"] = None
    setup = dataclasses.replace(
        with_op(setup, settings["op"]) if "op" in settings else setup,
        train=dataclasses.replace(train, **changes),
        dtype=settings.get("dtype", setup.dtype),
    )
    if "autocast" in settings:
        setup = dataclasses.replace(
            setup, settings=dataclasses.replace(setup.settings, autocast=settings["autocast"])
        )
    if settings.get("autocast") and setup.dtype in ("float64", "complex128"):
        raise BuildError(
            f"`autocast` has no effect on {setup.dtype}, which it never casts. Set `dtype: float32`."
        )
    return setup
