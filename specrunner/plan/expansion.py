"""Expands the tests of one file into jobs: test × row × device × dtype × world size."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, product
from typing import Any

from specrunner.core.cases import Case, CaseInfo, Job
from specrunner.core.diagnostics import Diagnostic
from specrunner.core.modes import MULTI_RANK_MODES, Parallel
from specrunner.core.setups import Setup
from specrunner.core.values import DeviceName, DtypeName
from specrunner.plan import effects
from specrunner.plan.counting import rows_within_limit
from specrunner.plan.row_problems import RowProblems
from specrunner.plan.rows import Row, Rows
from specrunner.plan.setups import KeyReader, PlannedCheck, RunOptions, read_replaced_defaults
from specrunner.plan.usage import Usage, conflicts
from specrunner.spec.files import SpecFile, WrittenTest
from specrunner.spec.language import language
from specrunner.spec.nodes import Node, Problem
from specrunner.spec.scope import FAILED, VARIABLES_TOO_DEEP, CaseWord, Scope
from specrunner.spec.simple_readers import read_prose

_NOT_IN_SETUP = ("checks", "parallel", "tags", "skip", "known_failure")
# One empty mapping for all setups, where each would otherwise make four.
_EMPTY: dict[str, Any] = {}
_UNWRITTEN: dict[str, Any] = dict.fromkeys(("inputs", "options", "given", "env"), _EMPTY)


def expand(spec: SpecFile, options: RunOptions, earlier_cases: int) -> list[Job]:
    """The file's jobs, or none if there are `spec.problems` afterwards. Uses up `spec.tests`."""
    return _FileExpansion(spec, options, earlier_cases).jobs()


class _FileExpansion:
    def __init__(self, spec: SpecFile, options: RunOptions, earlier_cases: int) -> None:
        self.spec = spec
        self.options = options
        self.earlier_cases = earlier_cases
        self.orders = count(earlier_cases)
        self.scope = Scope(spec.problems)
        self.usage = Usage()
        self.words: dict[str, CaseWord] = {}
        self.doubts: dict[Node, Problem] = {}
        """The first at each place, for the report on a file that turns out to be invalid."""

    def jobs(self) -> list[Job]:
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
            spec.problems += [*self.doubts.values(), *self.usage.certain_despite(spec.problems)]
            return []
        for test, unused in self.usage.problems().items():
            jobs[spans[test]] = [
                replace(job, cases=tuple(_with_doubts(case, unused) for case in job.cases))
                for job in jobs[spans[test]]
            ]
        return jobs

    def note_doubts(self, doubts: Iterable[Problem]) -> None:
        for doubt in doubts:
            self.doubts.setdefault(doubt.node, doubt)

    def word(self, name: DeviceName | DtypeName) -> CaseWord:
        """One node for each device and dtype, so that what was read with it is found again."""
        if name not in self.words:
            self.words[name] = CaseWord(self.spec.source, text=name)
        return self.words[name]


class _TestExpansion:
    def __init__(self, file: _FileExpansion, test: WrittenTest, rows: Rows) -> None:
        self.file = file
        self.test = test
        self.rows = rows
        self.scope = file.scope
        self.keys = KeyReader(test, file.scope)
        self.variants: set[str] = set()
        self.description = ""

    def jobs(self) -> list[Job]:
        scope, test, spec = self.scope, self.test, self.file.spec
        scope.begin_test(test.constants, spec.problems)
        if node := test.get("description"):
            rule = language()["test"].properties["description"]
            self.description = scope.attempt(read_prose, scope.constant_or_self(node), scope, rule)
        jobs: list[Job] = []
        problems = RowProblems()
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
        dtypes = self.keys.listed("dtypes", bound.get("dtype"), "float64")
        from_row = {**row.marks, "seed": bound["seed"]} if "seed" in bound else row.marks
        for device, dtype in product(devices, dtypes):
            if not self.rows.excludes(row, device=device, dtype=dtype):
                variables["device"] = self.file.word(DeviceName(device))
                variables["dtype"] = self.file.word(DtypeName(dtype))
                self.scope.doubts = []
                fields = self.keys.fields(from_row)
                self.scope.doubts += conflicts(self.test, fields)
                if self.is_sound(fields):
                    for parallel in fields.get("parallel") or [None]:
                        yield self.job(row, self.setup(fields, device, dtype, parallel), fields)
                else:
                    self.file.note_doubts(self.scope.doubts)

    def is_sound(self, fields: dict[str, Any]) -> bool:
        parallels, checks = fields.get("parallel"), fields["checks"]
        if parallels is not FAILED and checks is not FAILED:
            mode = parallels[0].mode if parallels else "train" if fields.get("train") else "single"
            self.scope.problems += effects.misplaced_checks(checks, mode)
        is_complete = self.rows.is_sound and "op" in fields
        return is_complete and not self.scope.problems and FAILED not in fields.values()

    def setup(self, fields: dict[str, Any], device: str, dtype: str, parallel: Parallel | None) -> Setup:
        options = self.file.options
        written = {key: value for key, value in fields.items() if key not in _NOT_IN_SETUP}
        written["seed"] = written.get("seed", 0) + options.seed
        written.setdefault("timeout", options.timeout)
        return Setup(
            **_UNWRITTEN | written,
            folder=self.file.spec.folder,
            import_paths=self.test.import_paths,
            device=device,
            dtype=dtype,
            parallel=parallel,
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
        doubts = [*self.scope.doubts, *effects.idle_settings(test, setup, checks)]
        if setup.train and setup.mode == "pool":
            setup = replace(setup, train=None)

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
            case = Case(info, each.check, fields.get("skip"), fields.get("known_failure"))
            if (doubts or each.doubts) and not case.skip:
                self.file.note_doubts([*doubts, *each.doubts])
                case = _with_doubts(case, [*doubts, *each.doubts])
            cases.append(case)
        return Job(setup, tuple(cases))

    def repeated(self, variant: str) -> Problem:
        key = next((key for key in ("cases", "matrix") if self.test.get(key)), "name")
        return Problem(
            self.test.place(key),
            f"Two cases of this test would have the same id, `[{variant}]`. "
            "Remove the value that is listed twice, or give each row an `id` of its own.",
        )


def _with_doubts(case: Case, doubts: list[Problem]) -> Case:
    """A case has room for one diagnostic, so any others follow in its message."""
    problem: Diagnostic | None = case.problem
    for doubt in doubts:
        if problem is None:
            problem = doubt.diagnostic()
        else:
            also = f"Also, on line {doubt.node.line + 1}: {doubt.message}"
            problem = replace(problem, message=f"{problem.message}\n{also}")
    return replace(case, problem=problem)
