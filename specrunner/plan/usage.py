"""Finds what a spec defines and never uses: a variable, a named value, or `train`."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any

from specrunner.core import wording
from specrunner.core.modes import TRAINING_MODES
from specrunner.core.setups import Setup, Train
from specrunner.core.values import Formula, names_in
from specrunner.plan.consistency import GROUPS, place_of
from specrunner.plan.setups import PlannedCheck
from specrunner.spec.files import WrittenTest
from specrunner.spec.nodes import Entries, Node, Problem
from specrunner.spec.wording import closest, quoted


class Usage:
    """What was defined and what was used, over all rows of all tests of a file.

    One row need not use everything, nor one test all of `defaults`. So a thing is unused only if no row of
    its test uses it or, for an inherited one, no test at all.
    """

    def __init__(self) -> None:
        self._used: set[tuple[Any, ...]] = set()
        self._unused: dict[WrittenTest, dict[tuple[Any, ...], Problem]] = {}
        self._inherits_train: dict[WrittenTest, bool] = {}
        """For each test that takes `train` from `defaults`, whether one of its checks looks at training."""

    def suspects(self, test: WrittenTest) -> bool:
        """Whether `test` may turn out to have `problems`."""
        return test in self._unused

    def problems(self) -> dict[WrittenTest, list[Problem]]:
        """What nothing used, by test. Complete only once every test has been noted."""
        return {
            test: problems
            for test, unused in self._unused.items()
            if (problems := [problem for thing, problem in unused.items() if thing not in self._used])
        }

    def warnings(self, selected: Container[str]) -> Iterator[str]:
        """Names those of the `selected` tests that have no use for a default `train`, which others use."""
        idle: dict[Node, list[str]] = {}
        for test, trains in self._inherits_train.items():
            if not trains and test.name in selected and self._thing(test, "train", "") in self._used:
                idle.setdefault(test.place("train"), []).append(test.name)
        for place, names in idle.items():
            tests = wording.listed(names, most=3)
            yield (
                f"{place.source.path}:{place.line + 1}: `train` has no effect on {tests}, where every check "
                "looks at the untrained op. Add a check such as `loss_decreases`, or `train: null`."
            )

    def certain_despite(self, mistakes: list[Problem]) -> list[Problem]:
        """The problems that lie inside tests with none of the `mistakes`, since a mistake can hide a use."""
        lines_with_mistakes = {mistake.node.line for mistake in mistakes}
        return [
            problem
            for test, problems in self.problems().items()
            if lines_with_mistakes.isdisjoint(lines := range(test.node.line, test.node.last_line + 1))
            for problem in problems
            if problem.node.line in lines
        ]

    def note_variables(self, test: WrittenTest, places: Mapping[str, Node], used: set[str]) -> None:
        """Records which of the variables that the test's rows define are among the `used`."""
        for name, place in places.items():
            matrix = test.get("matrix")
            key = "matrix" if isinstance(matrix, Entries) and name in matrix.keys else "cases"
            if self._is_new_and_unused(test, key, name, name in used or name in ("device", "dtype", "seed")):
                advice = f"Write `${name}` where its value belongs, or remove it."
                self._record(test, key, name, Problem(place, f"Nothing uses the variable `{name}`. {advice}"))

    def note_unread(self, test: WrittenTest) -> None:
        """A row that cannot be read may be the one that uses something from `defaults`."""
        for key, node in test.defaults.values.items():
            names = node.keys if isinstance(node, Entries) else ()
            self._used.update(self._thing(test, key, name) for name in ("", *names))

    def note_setup(self, test: WrittenTest, setup: Setup, checks: tuple[PlannedCheck, ...]) -> None:
        """Records whether one setup and its checks use `train` and each named value."""
        can_train = setup.mode in TRAINING_MODES
        trains = can_train and any(each.check.manifest.judges_training for each in checks)
        if setup.train and "train" not in test.own:
            self._inherits_train[test] = trains or self._inherits_train.get(test, False)
        if setup.train and self._is_new_and_unused(test, "train", "", trains):
            advice = (
                "no check here looks at training" if can_train else f"`mode: {setup.mode}` does not train"
            )
            message = (
                f"`train` has no effect, since {advice}. Remove it, or use a check such as `loss_decreases`."
            )
            self._record(test, "train", "", Problem(test.place("train"), message))

        is_passed = setup.call is None and not isinstance(setup.op, Formula)
        if is_passed and not setup.given and not test.defaults.values:
            return
        train = [getattr(setup.train, name) for name in Train.__slots__] if setup.train else []
        settings = [each.check.settings for each in checks]
        names = names_in([*(getattr(setup, name) for name in Setup.__slots__), *train, *settings])
        for group in GROUPS:
            for name in getattr(setup, group):
                is_used = name in names or (is_passed and group != "given")
                if self._is_new_and_unused(test, group, name, is_used):
                    self._record(
                        test, group, name, Problem(place_of(test, group, name), _unused(group, name, setup))
                    )

    def _is_new_and_unused(self, test: WrittenTest, key: str, name: str, is_used: bool) -> bool:
        thing = self._thing(test, key, name)
        if is_used:
            self._used.add(thing)
        return not is_used and thing not in self._unused.get(test, ())

    def _record(self, test: WrittenTest, key: str, name: str, problem: Problem) -> None:
        self._unused.setdefault(test, {})[self._thing(test, key, name)] = problem

    @staticmethod
    def _thing(test: WrittenTest, key: str, name: str) -> tuple[Any, ...]:
        return test if key in test.own else test.defaults, key, name


def _unused(group: str, name: str, setup: Setup) -> str:
    if group == "given":
        return (
            f"No formula uses {quoted(name)}, and the op does not receive what is under `given`. "
            "Move it to `inputs` or `options`, or remove it."
        )
    formula = setup.call or setup.op
    text = formula.text if isinstance(formula, Formula) else ""
    what = "input" if group == "inputs" else "option"
    message = f"The {what} {quoted(name)} is unused: the formula {quoted(text)} does not name it."
    if setup.call is None and text.startswith(("nn.", "torch.nn.")) and "functional" not in text:
        return f"{message} To build a module and call it, write it like `{{nn.Linear: [4, 2]}}`."
    if isinstance(formula, Formula) and (typo := closest(name, formula.names - {*setup.inputs})):
        return f"{message} Did you mean `{name}` where it says `{typo}`?"
    return f"{message} Use it there, or remove it."
