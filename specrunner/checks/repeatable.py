"""`repeatable`: runs from different global seeds give identical outputs and gradients."""

from __future__ import annotations

from specrunner.core.results import Verdict
from specrunner.runtime.backward import Observation, compare_gradients, has_written_nan, observe
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.nested import frozen
from specrunner.runtime.subject import Subject
from specrunner.runtime.trial import Trial

# Two runs of an op that drops a layer one time in five will mostly agree, by chance.
_RERUNS_OF_A_RANDOM_OP = 30


def check(trial: Trial) -> Verdict:
    """Runs the op again from other seeds, and compares each run with the first."""
    subject = trial.subject()
    state = frozen(subject.parameters() | subject.buffers())

    def run(salt: str) -> Observation:
        # Running statistics and the like are meant to move, and a checkpoint would bring them back.
        for name, tensor in (subject.parameters() | subject.buffers()).items():
            if name in state and state[name].shape == tensor.shape:
                tensor.detach().copy_(state[name])
        return observe(subject, subject.forward(salt=salt), backward=True)

    def compared_with_first(other: Observation) -> Comparison:
        comparison = Comparison(trial.bounds, "the first run", nan_equals_nan=has_written_nan(subject))
        comparison.add("output", other.output, first.output)
        compare_gradients(comparison, other.gradients, first.gradients)
        return comparison

    first = run("")
    is_random = subject.has_drawn()
    for number in range(_RERUNS_OF_A_RANDOM_OP if is_random else 1):
        comparison = compared_with_first(run(f" again {number}"))
        if comparison.mismatches:
            return comparison.verdict(_cause(subject, not compared_with_first(run("")).mismatches))
    return comparison.verdict()


def _cause(subject: Subject, same_from_same_seed: bool) -> str:
    if not same_from_same_seed:
        return (
            "It differs from the same seed too. Look for a NaN, state kept between calls, memory that is "
            "never written, a generator of its own, or a kernel that needs `settings: {deterministic: true}`."
        )
    in_training = any(module.training for module in subject.modules().values())
    advice = " For dropout and the like, set `eval: true`." if in_training else ""
    return f"From the same seed it is the same, so the op draws random numbers.{advice}"
