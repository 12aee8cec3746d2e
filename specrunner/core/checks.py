"""The definition of each check, and one check as a test asks for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeAlias

from specrunner.core import tolerances
from specrunner.core.modes import (
    ALL_MODES,
    MULTI_RANK_MODES,
    ONE_PROCESS_MODES,
    RANK_PROCESS_MODES,
    TRAINING_MODES,
)
from specrunner.core.setups import Setup
from specrunner.core.tolerances import Bounds, Tolerance, ToleranceRule
from specrunner.core.values import RESULT_NAMES, Value, names_in

Settings: TypeAlias = Mapping[str, Any]

ANY_DTYPE = "*"
ENTRY_POINT_GROUP = "specrunner.checks"
SNAPSHOT_FOLDER = "__snapshots__"


@dataclass(frozen=True, slots=True)
class Manifest:
    """What the stages that import no torch know about a check."""

    name: str
    module: str
    """Where the check's code is. Only workers import it."""
    modes: frozenset[str] = ONE_PROCESS_MODES
    judges_training: bool = False
    """In a mode that trains, the check judges that training, where others examine the untrained op."""
    alone: bool = False
    """The check needs its device to itself."""
    settings_schema: Mapping[str, Any] | None = None
    """For a check from another package. The settings of built-in checks are in the spec schema."""
    tolerance: ToleranceRule | Callable[[Settings, str], ToleranceRule | None] | None = None
    """Its default bounds, or a function that picks them from its settings and the mode."""
    conflicts: Callable[[Settings], Iterable[str]] | None = None
    """Gives a message for each setting that has no effect, or that contradicts another."""
    folder: str | None = None
    """A folder beside the spec in which the check keeps files. A cluster is sent a copy."""
    compares_samples: bool = False
    """In a pool, workers call its `record_sample`, and then one other process its `compare_sample`."""
    has_fixed_answer: bool | Callable[[Settings], bool] = False
    """What it expects holds for the written inputs only, so a hunt does not vary them."""
    has_reference: bool = False
    """Its module has `run_reference(trial)`, by which a hunt tells whether the op must take a variation."""
    allows_rounding: bool | Callable[[Settings, str], bool] = False
    """With no written tolerance, a difference passes if rounding explains it.

    A function decides that from the check's settings and the mode.
    """


def _built_in(name: str, modes: frozenset[str] = ONE_PROCESS_MODES, **traits: Any) -> Manifest:
    return Manifest(name, f"specrunner.checks.{name}", modes, **traits)


def _on_training(name: str, modes: frozenset[str], **traits: Any) -> Manifest:
    return _built_in(name, modes, judges_training=True, **traits)


def _property(name: str) -> Manifest:
    return _built_in(name, tolerance=tolerances.CLOSE_TO_REFERENCE, allows_rounding=True)


def _gradient_tolerance(settings: Settings, mode: str) -> ToleranceRule:
    return tolerances.GRADIENT if settings.get("method", "auto") == "auto" else tolerances.TORCH_GRADIENT


def _equals_within_tolerance(settings: Settings) -> bool:
    return "equals" in settings and "decimals" not in settings


def _expect_tolerance(settings: Settings, mode: str) -> ToleranceRule | None:
    if _equals_within_tolerance(settings):
        return tolerances.CLOSE
    return tolerances.EXACT if settings.keys() & {"min", "max"} else None


def _single_run_tolerance(settings: Settings, mode: str) -> ToleranceRule:
    return tolerances.CLOSE_IN_TRAINING if mode in TRAINING_MODES else tolerances.CLOSE


def _expects_fixed_answer(settings: Settings) -> bool:
    return bool(settings.keys() & {"shape", "min", "max", "class", "holds", "decimals"})


def _follows_the_op(expected: Value, setup: Setup) -> bool:
    """Whether `expected` is worked out from something that the op is given or gives, as `x * 2` is."""

    def reached(values: Iterable[Any]) -> set[str]:
        names = names_in(values)
        while more := names_in(setup.given[name] for name in names & setup.given.keys()) - names:
            names |= more
        return names

    passed = {**setup.inputs, **setup.options}
    given_to_op = reached([setup.op, setup.call, *passed.values()]) & setup.given.keys()
    return not reached([expected]).isdisjoint({*passed, *given_to_op, *RESULT_NAMES})


def _gradient_conflicts(settings: Settings) -> Iterator[str]:
    if "linear" in settings and settings.get("method", "auto") != "auto":
        yield "`linear` has no effect with torch's own method. Remove it, or use `method: auto`."


def _runs_conflicts(settings: Settings) -> Iterator[str]:
    if settings.get("every_parameter") and settings.get("backward") is False:
        yield "`every_parameter` has no effect with `backward: false`, since no gradient is computed."


def _expect_conflicts(settings: Settings) -> Iterator[str]:
    if {"min", "max"} <= settings.keys() and settings["min"] > settings["max"]:
        yield "`min` is above `max`, so no value can pass. Swap them."
    if settings.keys() == {"of", "holds"}:
        yield "`of` has no effect on `holds`. Write its formula in the condition."


def _by_class(settings: Settings) -> bool:
    return settings.get("compare") == "class"


def _matches_conflicts(settings: Settings) -> Iterator[str]:
    if settings.get("numpy") and settings.get("gradients"):
        yield "`gradients: true` has no effect with `numpy: true`, since numpy computes no gradients."
    if settings.get("numpy") and "autocast" in settings:
        yield "`autocast` has no effect with `numpy: true`, since it casts only torch's operators."
    if _by_class(settings) and settings.get("gradients"):
        yield "`gradients: true` has no effect with `compare: class`, which looks only at the output."
    if not settings.keys() - {"numpy", "gradients", "compare"}:
        yield "With `compile: false`, nothing differs in the reference, so `matches` would compare nothing."


_GRADIENT: dict[str, Any] = {"tolerance": _gradient_tolerance, "conflicts": _gradient_conflicts}
_MANIFESTS = (
    _built_in("gradcheck", ONE_PROCESS_MODES | {"data_parallel"}, **_GRADIENT),
    _built_in("gradgradcheck", **_GRADIENT),
    _on_training("runs", ALL_MODES, conflicts=_runs_conflicts),
    _on_training(
        "expect",
        ALL_MODES,
        tolerance=_expect_tolerance,
        conflicts=_expect_conflicts,
        has_fixed_answer=_expects_fixed_answer,
        allows_rounding=lambda settings, mode: (
            _equals_within_tolerance(settings) and mode not in TRAINING_MODES
        ),
    ),
    _on_training("raises", ALL_MODES, has_fixed_answer=True),
    _built_in(
        "matches",
        tolerance=lambda settings, _: None if _by_class(settings) else tolerances.CLOSE_TO_REFERENCE,
        conflicts=_matches_conflicts,
        has_reference=True,
        allows_rounding=lambda settings, _: not _by_class(settings),
    ),
    _built_in("repeatable", tolerance=tolerances.EXACT),
    _built_in("keeps_inputs", tolerance=tolerances.EXACT),
    _built_in(
        "snapshot",
        tolerance=tolerances.CLOSE,
        folder=SNAPSHOT_FOLDER,
        has_fixed_answer=True,
        allows_rounding=True,
    ),
    _on_training("budget", ALL_MODES, alone=True, has_fixed_answer=True),
    _property("invariant"),
    _property("causal"),
    _property("ignores_padding"),
    _property("same_with_cache"),
    _property("independent_samples"),
    _property("reloads"),
    _property("monotonic"),
    _built_in("opcheck", tolerance=tolerances.CLOSE),
    _on_training(
        "same_as_single",
        MULTI_RANK_MODES | {"pool"},
        tolerance=_single_run_tolerance,
        compares_samples=True,
        allows_rounding=lambda settings, mode: mode == "pool",
    ),
    _on_training("trains_like", frozenset({"train"}), tolerance=tolerances.CLOSE_IN_TRAINING),
    _on_training("ranks_agree", RANK_PROCESS_MODES, tolerance=tolerances.BETWEEN_RANKS),
    _on_training("checkpoint", TRAINING_MODES, tolerance=tolerances.CLOSE_IN_TRAINING),
    _on_training("placement", MULTI_RANK_MODES),
    _on_training("loss_decreases", TRAINING_MODES, tolerance=tolerances.FALL_OF_LOSS),
)
BUILT_IN = {manifest.name: manifest for manifest in _MANIFESTS}


@dataclass(frozen=True, slots=True)
class Plugins:
    """The checks of installed packages."""

    manifests: Mapping[str, Manifest]
    broken: Mapping[str, str]
    """Why an entry point gives no manifest, by its name. It must not stop specs that do without it."""


@cache
def plugins() -> Plugins:
    """Loads the entry points. A plugin's check takes the place of a built-in one of the same name."""
    from importlib.metadata import entry_points

    manifests, broken = {}, {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            manifest = entry.load()
        except Exception as error:
            broken[entry.name] = f"The check `{entry.name}` from `{entry.value}` cannot be loaded: {error}"
            continue
        if isinstance(manifest, Manifest):
            manifests[manifest.name] = manifest
        else:
            broken[entry.name] = (
                f"The entry point `{entry.name}` must name a Manifest, and `{entry.value}` is none."
            )
    return Plugins(manifests, broken)


@dataclass(frozen=True, slots=True)
class Check:
    """One entry of a test's `checks`."""

    name: str
    settings: Settings = field(default_factory=dict)
    """Only the keys that the author wrote, less `tolerance`, typed as the schema says.

    Ops, values and formulas are those of `core.values`; times are seconds, sizes are bytes, dtypes and
    devices are canonical names, shapes and lists of names are tuples.
    """
    own_tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    """By dtype name, or `ANY_DTYPE`."""
    test_tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    plugin: Manifest | None = None
    """For a check from another package. It travels with the case, so that no worker looks it up again."""

    @property
    def manifest(self) -> Manifest:
        """The check's definition."""
        return self.plugin or BUILT_IN[self.name]

    def has_fixed_answer(self, setup: Setup) -> bool:
        """Whether what it expects holds only for the written inputs, as `equals: [1, 2]` does."""
        has_equals = self.manifest is BUILT_IN["expect"] and "equals" in self.settings
        if has_equals and not _follows_the_op(self.settings["equals"], setup):
            return True
        answer = self.manifest.has_fixed_answer
        return answer(self.settings) if callable(answer) else answer

    def allows_rounding(self, setup: Setup) -> bool:
        """Whether a difference outside the case's bounds can still pass because rounding explains it."""
        allows = self.manifest.allows_rounding
        is_allowed = allows(self.settings, setup.mode) if callable(allows) else allows
        return is_allowed and self.bounds(setup, setup.dtype).written == tolerances.UNWRITTEN

    def with_plain_reference(self, stress: Settings, *, has_layouts: bool) -> Check:
        """A `matches` that runs the op under `stress`, and its reference plainly on contiguous inputs.

        For any other check than `matches`, the op is its own reference.
        """
        check = (
            self if self.manifest is BUILT_IN["matches"] else Check("matches", {}, {}, self.test_tolerances)
        )
        settings = {"layout": "contiguous"} if has_layouts else {}
        stressed = {"stress": {**check.settings.get("stress", {}), **stress}} if stress else {}
        return replace(check, settings={**check.settings, **settings, **stressed})

    def tolerance(self, *dtypes: str) -> Tolerance:
        """What the author wrote. The check's bounds win over the test's, and the first dtype over others."""
        written = [
            by_dtype[dtype]
            for by_dtype in (self.own_tolerances, self.test_tolerances)
            for dtype in (*dtypes, ANY_DTYPE)
            if dtype in by_dtype
        ]
        return Tolerance(
            rtol=next((each.rtol for each in written if each.rtol is not None), None),
            atol=next((each.atol for each in written if each.atol is not None), None),
        )

    def tolerance_rule(self, setup: Setup) -> ToleranceRule | None:
        """The rule for its default bounds, or `None` for a check that has no use for a tolerance."""
        rule = self.manifest.tolerance
        return rule(self.settings, setup.mode) if callable(rule) else rule

    def compared_dtype(self, setup: Setup, *dtypes: str) -> str:
        """The dtype whose bounds apply when values of `dtypes` are compared."""
        rule = self.tolerance_rule(setup)
        if rule and rule.by_arithmetic and any(map(tolerances.epsilon, dtypes)):
            others = (self.settings.get("dtype"), self.settings.get("autocast"), setup.settings.autocast)
            dtypes += (setup.dtype, *filter(None, others))
        return tolerances.least_precise(*dtypes)

    def bounds(self, setup: Setup, *dtypes: str) -> Bounds:
        """The bounds for comparing values of `dtypes`: what the author wrote, over the check's defaults."""
        dtype = self.compared_dtype(setup, *dtypes)
        rule = self.tolerance_rule(setup) or tolerances.EXACT
        return rule.bounds(dtype, self.tolerance(dtype, setup.dtype))


AGAINST_FLOAT64 = Check("matches", {"dtype": "float64"})
