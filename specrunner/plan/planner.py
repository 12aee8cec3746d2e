"""Expands spec files into jobs: test × row × device × dtype × world size, with a case for each check."""

from __future__ import annotations

import gc
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, product
from typing import Any

from specrunner.core.cases import Case, CaseInfo, Job, Plan, Selection
from specrunner.core.diagnostics import Diagnostic, InvalidFile
from specrunner.core.hunts import Hunt, SizeVariable, Variant
from specrunner.core.modes import MULTI_RANK_MODES, TRAINING_MODES, Parallel
from specrunner.core.setups import DEFAULT_TIMEOUT, Setup
from specrunner.core.values import DeviceName, DtypeName, Filled, Name, parts_of
from specrunner.plan.consistency import (
    MAPPED_RANK_MODES,
    conflicts,
    ineffective_settings,
    misplaced_checks,
    missing_gradients,
    unknown_kept_names,
)
from specrunner.plan.rows import Row, Rows, rows_within_limit
from specrunner.plan.selection import conditions_of, selected, unmatched_filters
from specrunner.plan.setups import KEYS_OF_CASES, KeyReader, PlannedCheck, mode_in, read_replaced_defaults
from specrunner.plan.targets import find_targets
from specrunner.plan.usage import Usage
from specrunner.spec import words
from specrunner.spec.files import SpecFile, WrittenTest, read_spec
from specrunner.spec.language import language
from specrunner.spec.nodes import Node, Problem, Scalar
from specrunner.spec.scalar_readers import read_prose
from specrunner.spec.scope import FAILED, VARIABLES_TOO_DEEP, DeviceOrDtype, Scope, Undefined
from specrunner.spec.values import names_saved_model

_EVERYTHING = Selection()
_NO_REASON = "no reason given"
# One empty mapping for all setups, where each would otherwise make four.
_EMPTY: dict[str, Any] = {}
_UNWRITTEN: dict[str, Any] = dict.fromkeys(("inputs", "options", "given", "env", "device_map"), _EMPTY)


@dataclass(frozen=True, slots=True)
class _RunOptions:
    seed: int
    timeout: float
    hunt: bool | Container[str]


def make_plan(
    targets: Sequence[str],
    selection: Selection = _EVERYTHING,
    *,
    seed: int = 0,
    timeout: float | None = None,
    hunt: bool | Container[str] = False,
) -> Plan:
    """The cases of `targets` that `selection` keeps, and the problems of each invalid file.

    A target is a file, a folder, a case id, or the beginning of one: `FILE::TEST` or `FILE::TEST[VARIANT]`.
    One that names nothing raises `UsageError`. `seed` is added to each test's own, and `timeout` is for tests
    that have none. `hunt` is for tests that do not write that key: all their cases, or those with these ids.
    """
    options = _RunOptions(seed, DEFAULT_TIMEOUT if timeout is None else timeout, hunt)
    conditions = conditions_of(selection)
    jobs: list[Job] = []
    invalid, sources, titles = [], {}, {}
    every_case: list[CaseInfo] = []
    warnings: list[str] = []
    included: list[str] = []
    for target in find_targets(targets):
        with _without_garbage_collection():
            spec = read_spec(target.file, target.shown_path)
            expansion = _FileExpansion(spec, options, len(every_case))
            expanded = expansion.jobs()
        included += (source.text for source in spec.included)
        sources[target.shown_path] = spec.source.text
        if spec.title:
            titles[target.shown_path] = spec.title
        if spec.problems:
            invalid.append(_invalid(spec))
        else:
            every_case += (case.info for job in expanded for case in job.cases)
            jobs += (kept := list(selected(expanded, target, conditions)))
            warnings += expansion.usage.warnings({job.cases[0].info.test for job in kept})
            if kept:
                warnings += (
                    f"{path}:{line}: {text}" for (path, line), text in expansion.scope.warnings.items()
                )
    if every_case and not invalid:
        warnings += unmatched_filters(selection, every_case)
    return Plan(
        tuple(jobs), tuple(invalid), sources, titles, seed, warnings=tuple(warnings), included=tuple(included)
    )


def _invalid(spec: SpecFile) -> InvalidFile:
    diagnostics = dict.fromkeys(problem.diagnostic() for problem in spec.problems)
    path = spec.source.path
    in_order = sorted(diagnostics, key=lambda each: (each.path != path, each.path, each.line, each.column))
    return InvalidFile(path, tuple(in_order))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Planning makes many objects that live on, and the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _FileExpansion:
    """Expands the tests of one file."""

    def __init__(self, spec: SpecFile, options: _RunOptions, earlier_cases: int) -> None:
        self.spec = spec
        self.options = options
        self.earlier_cases = earlier_cases
        self.orders = count(earlier_cases)
        self.scope = Scope(spec.problems)
        self.usage = Usage()
        self.words: dict[str, DeviceOrDtype] = {}
        self.case_errors: dict[Node, Problem] = {}
        """The first at each place, for the report on a file that turns out to be invalid."""

    def jobs(self) -> list[Job]:
        """The file's jobs, or none if there are `spec.problems` afterwards. Uses up `spec.tests`."""
        spec = self.spec
        all_rows = self.scope.attempt(rows_within_limit, spec.tests, self.scope, self.earlier_cases)
        if all_rows is FAILED:
            return []
        read_replaced_defaults(spec.tests, self.scope)
        # Each test's YAML is let go once it is expanded, or a huge file would be in memory twice.
        waiting = deque(zip(spec.tests, all_rows, strict=True))
        spec.tests.clear()
        all_rows.clear()
        jobs: list[Job] = []
        spans: dict[WrittenTest, slice] = {}
        while waiting:
            test, rows = waiting.popleft()
            start = len(jobs)
            jobs += _TestExpansion(self, test, rows).jobs()
            if self.usage.suspects(test):
                spans[test] = slice(start, len(jobs))
        if spec.problems:
            spec.problems += [*self.case_errors.values(), *self.usage.certain_despite(spec.problems)]
            return []
        for test, unused in self.usage.problems().items():
            jobs[spans[test]] = [
                replace(job, cases=tuple(_with_errors(case, unused) for case in job.cases))
                for job in jobs[spans[test]]
            ]
        return jobs

    def note_case_errors(self, case_errors: Iterable[Problem]) -> None:
        for error in case_errors:
            self.case_errors.setdefault(error.node, error)

    def word(self, name: DeviceName | DtypeName) -> DeviceOrDtype:
        """One node for each device and dtype, so that what was read with it is found again."""
        if name not in self.words:
            self.words[name] = DeviceOrDtype(self.spec.source, text=name)
        return self.words[name]


class _TestExpansion:
    """Expands one test, row by row."""

    def __init__(self, file: _FileExpansion, test: WrittenTest, rows: Rows) -> None:
        self.file = file
        self.test = test
        self.rows = rows
        self.scope = file.scope
        self.keys = KeyReader(test, file.scope)
        self.variants: set[str] = set()
        self.description = ""
        self.own_dtype = False
        """`Setup.own_dtype` for the current row."""

    def jobs(self) -> list[Job]:
        scope, test, spec = self.scope, self.test, self.file.spec
        scope.begin_test(test.constants, spec.problems)
        if node := test.get("description"):
            rule = language()["test"].properties["description"]
            self.description = scope.attempt(read_prose, scope.constant_or_self(node), scope, rule)
        if not spec.problems and (
            keys := self.rows.normal_form | ({"description": self.description} if node else {})
        ):
            test.validate(keys, scope)
        if self.rows.table:
            spec.included.append(self.rows.table.source)
        jobs: list[Job] = []
        problems = _RowProblems()
        for row in self.rows:
            if not self.rows.excludes(row):
                scope.problems = []
                try:
                    jobs += self.jobs_of_row(row)
                except RecursionError:
                    # Each part kept to the limit, but one stands deep inside another.
                    scope.problems.append(Problem(test.node, VARIABLES_TOO_DEEP))
                problems.add(scope.problems, row)
        spec.problems += problems.worded()
        if not jobs and not spec.problems:
            spec.problems.append(Problem(test.place("matrix"), "`exclude` leaves no row to run."))
        if jobs:
            self.file.usage.note_variables(test, self.rows.places, scope.used)
        return jobs

    def jobs_of_row(self, row: Row) -> Iterator[Job]:
        bound = {name: choice.node for name, choice in row.choices.items()}
        variables = self.scope.variables = self.test.constants | bound
        devices = self.keys.listed("devices", bound.get("device"), "cpu")
        is_saved = names_saved_model(self.test.get("op"), self.scope)
        self.own_dtype = is_saved and not (bound.get("dtype") or self.test.get("dtypes"))
        # Most saved models are float32, and planning opens none of them.
        dtypes = self.keys.listed("dtypes", bound.get("dtype"), "float32" if is_saved else "float64")
        from_row = {**row.marks, "seed": bound["seed"]} if "seed" in bound else row.marks
        for device, dtype in product(devices, dtypes):
            if not self.rows.excludes(row, device=device, dtype=dtype):
                variables["device"] = self.file.word(DeviceName(device))
                variables["dtype"] = self.file.word(DtypeName(dtype))
                self.scope.case_errors = []
                if self.rows.table or self.rows.unreadable:
                    fields, errors = self.fields_from_files(row, from_row)
                    if errors:
                        yield self.job_in_error(row, fields, device, dtype, errors)
                        continue
                else:
                    fields = self.keys.fields(from_row)
                self.scope.case_errors += conflicts(self.test, fields)
                self.scope.case_errors += unknown_kept_names(self.test, fields, variables)
                if self.is_valid(fields):
                    for parallel in fields.get("parallel") or [None]:
                        job = self.job(row, self.setup(fields, device, dtype, parallel), fields)
                        yield self.hunted(job, fields, from_row)
                else:
                    self.file.note_case_errors(self.scope.case_errors)

    def fields_from_files(
        self, row: Row, from_row: Mapping[str, Node]
    ) -> tuple[dict[str, Any], list[Problem]]:
        """The row's fields, and the mistakes in its table. Those leave the spec valid."""
        scope, table = self.scope, self.rows.table
        used_before, scope.used = scope.used, {"device", "dtype", "seed"}
        fields = self.keys.fields(from_row)
        used, scope.used = scope.used, scope.used | used_before
        if self.rows.unreadable or table is None:
            return fields, list(filter(None, [self.rows.unreadable]))
        errors = [
            Problem(table.place, cause)
            for cause in dict.fromkeys(cause for name, cause in row.unusable.items() if name in used)
        ]
        errors += (table.reworded(each) for each in scope.problems if each.node.source is table.source)
        scope.problems = [
            Problem(each.node, table.missing(each.name), in_any_row=True)
            if isinstance(each, Undefined)
            else each
            for each in scope.problems
            if each.node.source is not table.source
        ]
        return fields, errors

    def job_in_error(
        self, row: Row, fields: dict[str, Any], device: str, dtype: str, errors: list[Problem]
    ) -> Job:
        """Cases that keep their ids and tags, and never run."""
        self.file.usage.note_unread(self.test)
        kept = {key: value for key, value in fields.items() if key in KEYS_OF_CASES and value is not FAILED}
        kept["checks"] = kept.get("checks") or self.keys.named_checks()
        self.scope.case_errors = errors
        return self.job(row, self.setup({"op": Name("nn.Identity")}, device, dtype, None), kept)

    def is_valid(self, fields: dict[str, Any]) -> bool:
        mode, checks = mode_in(fields), fields["checks"]
        if mode and checks is not FAILED:
            self.scope.problems += misplaced_checks(checks, mode)
        is_complete = self.rows.is_valid and "op" in fields
        return is_complete and not self.scope.problems and FAILED not in fields.values()

    def setup(self, fields: dict[str, Any], device: str, dtype: str, parallel: Parallel | None) -> Setup:
        options = self.file.options
        written = {key: value for key, value in fields.items() if key not in KEYS_OF_CASES}
        if (
            parallel
            and parallel.backend == "auto"
            and written.get("device_map")
            and parallel.mode in MAPPED_RANK_MODES
        ):
            # nccl carries nothing that is on a CPU.
            parallel = replace(parallel, backend="gloo")
        written["parallel"] = parallel
        written["seed"] = written.get("seed", 0) + options.seed
        written.setdefault("timeout", options.timeout)
        return Setup(
            **_UNWRITTEN | written,
            folder=self.file.spec.folder,
            import_paths=self.test.import_paths,
            device=device,
            dtype=dtype,
            own_dtype=self.own_dtype,
            run_seed=options.seed,
        )

    def job(self, row: Row, setup: Setup, fields: dict[str, Any]) -> Job:
        test = self.test
        checks: tuple[PlannedCheck, ...] = fields["checks"]
        ranks = setup.parallel.world_size if setup.parallel and setup.mode in MULTI_RANK_MODES else None
        variant = ",".join([*row.labels, setup.device, setup.dtype, *([f"ranks={ranks}"] if ranks else ())])
        if variant in self.variants:
            self.scope.problems.append(self.repeated(variant))
        self.variants.add(variant)
        self.file.usage.note_setup(test, setup, checks)
        case_errors = [*self.scope.case_errors, *ineffective_settings(test, setup, checks)]
        if setup.train and setup.mode not in TRAINING_MODES:
            setup = replace(setup, train=None)

        skip, known_failure = _reason(fields.get("skip")), _reason(fields.get("known_failure"))
        known_message = fields["known_failure"].get("message") if known_failure else None
        cases = []
        for each in checks:
            info = CaseInfo(
                next(self.file.orders),
                self.file.spec.source.path,
                test.node.line + 1,
                test.node.last_line + 1,
                test.name,
                variant,
                each.label,
                setup.device,
                setup.dtype,
                ranks,
                row.reported,
                fields.get("tags", ()),
                self.description,
            )
            case = Case(info, each.check, skip, known_failure, known_message=known_message)
            errors = [*case_errors, *each.case_errors, *missing_gradients(setup, each)]
            if errors and not case.skip:
                self.file.note_case_errors(errors)
                case = _with_errors(case, errors)
            cases.append(case)
        return Job(setup, tuple(cases))

    def hunted(self, job: Job, fields: dict[str, Any], from_row: Mapping[str, Node]) -> Job:
        """The job, with a hunt for each case that the test or the run wants one for."""
        flag = self.file.options.hunt
        if not fields.get("hunt", flag):
            return job
        hunt = fields.get("hunt") or Hunt()
        others = dict(self.size_variables(job.setup, from_row)) if "sizes" in hunt.vary else {}

        def hunted(index: int, case: Case) -> Case:
            if "hunt" not in fields and not isinstance(flag, bool) and case.info.id not in flag:
                return case
            variables = (
                SizeVariable(
                    name, value, *(Variant(setup, checks[index].check) for setup, checks in readings)
                )
                for (name, value), readings in others.items()
            )
            return replace(case, hunt=replace(hunt, variables=tuple(variables)))

        return Job(job.setup, tuple(hunted(*each) for each in enumerate(job.cases)))

    def size_variables(
        self, setup: Setup, from_row: Mapping[str, Node]
    ) -> Iterator[tuple[tuple[str, int], list[tuple[Setup, tuple[PlannedCheck, ...]]]]]:
        """Each variable that sets an input's size, with the test read at twice and three times its value."""
        for name, node in self.scope.variables.items():
            if name not in self.scope.used or type(node) is not Scalar or node.has_dollar:
                continue
            if type(value := words.number_in(node.text)) is not int or value < 1:
                continue
            readings = []
            for factor in (2, 3):
                scope = Scope([], self.scope.variables | {name: node.piece(str(factor * value))})
                fields = KeyReader(self.test, scope).fields(from_row)
                if not scope.problems and FAILED not in fields.values():
                    other = self.setup(fields, setup.device, setup.dtype, setup.parallel)
                    readings.append((other, fields["checks"]))
            if len(readings) == 2 and _shapes(readings[0][0]) != _shapes(setup):
                yield (name, value), readings

    def repeated(self, variant: str) -> Problem:
        key = next((key for key in ("cases", "matrix") if self.test.get(key)), "name")
        return Problem(
            self.test.place(key),
            f"Two cases of this test would have the same id, `[{variant}]`. "
            "Remove the value that is listed twice, or give each row an `id` of its own.",
        )


def _shapes(setup: Setup) -> list[tuple[int, ...]]:
    return [part.shape for part in parts_of(setup.named.values()) if isinstance(part, Filled)]


def _reason(mark: dict[str, Any] | None) -> str | None:
    """The author's reason, if this `skip` or `known_failure` applies."""
    return (mark.get("reason") or _NO_REASON) if mark and mark.get("when", True) else None


def _with_errors(case: Case, case_errors: list[Problem]) -> Case:
    """A case has room for one diagnostic, so any others follow in its message."""
    problem: Diagnostic | None = case.problem
    for error in case_errors:
        if problem is None:
            problem = error.diagnostic()
        else:
            also = f"Also, on line {error.node.line + 1}: {error.message}"
            problem = replace(problem, message=f"{problem.message}\n{also}")
    return replace(case, problem=problem)


class _RowProblems:
    """Keeps the problems of the first row that has one at each place, and names that row where it matters."""

    def __init__(self) -> None:
        self._first: dict[tuple[Any, ...], tuple[Row, list[Problem]]] = {}
        self._rows_at: Counter[tuple[Any, ...]] = Counter()
        self._rows = 0

    def add(self, problems: list[Problem], row: Row) -> None:
        self._rows += 1
        by_place: dict[tuple[Any, ...], list[Problem]] = {}
        for problem in problems:
            node = problem.node
            by_place.setdefault((node.source, node.line, node.column), []).append(problem)
        for place, found in by_place.items():
            self._first.setdefault(place, (row, found))
            self._rows_at[place] += 1

    def worded(self) -> Iterator[Problem]:
        for place, (row, problems) in self._first.items():
            rows = self._rows_at[place]
            others = f" and {rows - 1:,} more" if rows > 1 else ""
            for problem in problems:
                if row.labels and (rows < self._rows or _is_about_a_value(problem)):
                    message = f"In the row [{','.join(row.labels)}]{others}: {problem.message}"
                    yield Problem(problem.node, message)
                else:
                    yield problem


def _is_about_a_value(problem: Problem) -> bool:
    is_computed = isinstance(problem.node, Scalar) and problem.node.has_dollar
    return is_computed and not problem.in_any_row
