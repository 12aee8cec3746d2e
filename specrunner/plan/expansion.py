"""Expands the tests of one file into jobs: test × row × device × dtype × world size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, product
from typing import Any

from specrunner.model.cases import Case, CaseInfo, Job
from specrunner.model.setups import MULTI_RANK_MODES, Parallel, Setup
from specrunner.model.values import DeviceName, DtypeName
from specrunner.plan import effects
from specrunner.plan.rows import MAX_CASES, Row, Rows
from specrunner.plan.setups import KeyReader, PlannedCheck, RunOptions
from specrunner.plan.usage import Usage, conflicts
from specrunner.spec.collection_readers import items_of
from specrunner.spec.files import SpecFile, WrittenTest
from specrunner.spec.language import language
from specrunner.spec.nodes import Entries, Node, Problem, Scalar
from specrunner.spec.scope import FAILED, CaseWord, Scope
from specrunner.spec.simple_readers import read_prose

_NOT_IN_SETUP = ("checks", "parallel", "tags", "skip", "known_failure")


def expand(spec: SpecFile, options: RunOptions, earlier_cases: int) -> list[Job]:
    """The file's jobs. They are of no use if there are `spec.problems` afterwards."""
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

    def jobs(self) -> list[Job]:
        tests = self.scope.attempt(self.tests_within_limit)
        if tests is FAILED:
            return []
        jobs = {test: _TestExpansion(self, test, rows).jobs() for test, rows in tests}
        for test, problem in self.usage.problems().items():
            diagnostic = problem.diagnostic()
            jobs[test] = [
                replace(
                    job, cases=tuple(replace(case, problem=case.problem or diagnostic) for case in job.cases)
                )
                for job in jobs[test]
            ]
        return [job for each in jobs.values() for job in each]

    def tests_within_limit(self) -> list[tuple[WrittenTest, Rows]]:
        """Counts the cases before any is made, so that a huge matrix is refused at once."""
        tests, total = [], self.earlier_cases
        for test in self.spec.tests:
            self.scope.variables = test.constants
            if (rows := self.scope.attempt(Rows, test, self.scope)) is FAILED:
                continue
            total += rows.count * self.cases_per_row(test, rows)
            if total > MAX_CASES:
                raise Problem(
                    test.place("matrix"),
                    "With this test, the run is over the limit of 1 million cases. "
                    "Use fewer values, or let `sample: 100` under `matrix` pick some.",
                )
            tests.append((test, rows))
        return tests

    def cases_per_row(self, test: WrittenTest, rows: Rows) -> int:
        quiet = Scope([])
        quiet.variables = test.constants
        lists = [
            test.get("checks"),
            *(test.get(f"{key}s") for key in ("device", "dtype") if key not in rows.places),
        ]
        if (parallel := test.get("parallel")) and isinstance(
            parallel := quiet.attempt(quiet.follow, parallel), Entries
        ):
            lists.append(parallel.values.get("world_size"))
        cases = 1
        for node in filter(None, lists):
            items = quiet.attempt(lambda each: items_of(quiet.follow(each)), node)
            cases *= 1 if items is FAILED else max(len(items), 1)
        return cases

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
        scope, test = self.scope, self.test
        scope.problems, scope.used = self.file.spec.problems, set()
        if node := test.get("description"):
            rule = language()["test"].properties["description"]
            self.description = "" if type(node) is Node else scope.attempt(read_prose, node, scope, rule)
        jobs: list[Job] = []
        problems = _RowProblems()
        for row in self.rows:
            if not self.rows.excludes(row):
                scope.problems = []
                jobs += self.jobs_of_row(row)
                problems.add(scope.problems, row)
        self.file.spec.problems += problems.worded()
        if not jobs and not self.file.spec.problems:
            self.file.spec.problems.append(Problem(test.place("matrix"), "`exclude` leaves no row to run."))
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
                if self.is_sound(fields):
                    for parallel in fields.get("parallel") or [None]:
                        yield self.job(row, self.setup(fields, device, dtype, parallel), fields)

    def is_sound(self, fields: dict[str, Any]) -> bool:
        problems = self.scope.problems
        problems += conflicts(self.test, fields)
        parallels, checks = fields.get("parallel"), fields["checks"]
        if parallels is not FAILED and checks is not FAILED:
            mode = parallels[0].mode if parallels else "train" if fields.get("train") else "single"
            problems += effects.misplaced_checks(checks, mode)
        return not problems and "op" in fields and all(value is not FAILED for value in fields.values())

    def setup(self, fields: dict[str, Any], device: str, dtype: str, parallel: Parallel | None) -> Setup:
        options = self.file.options
        written = {key: value for key, value in fields.items() if key not in _NOT_IN_SETUP}
        written["seed"] = written.get("seed", 0) + options.seed
        return Setup(
            **_UNWRITTEN | {"timeout": options.timeout} | written,
            run_seed=options.seed,
            folder=self.file.spec.folder,
            import_paths=self.test.import_paths,
            device=device,
            dtype=dtype,
            parallel=parallel,
        )

    def job(self, row: Row, setup: Setup, fields: dict[str, Any]) -> Job:
        test = self.test
        checks: tuple[PlannedCheck, ...] = fields["checks"]
        ranks = setup.parallel.world_size if setup.parallel and setup.mode in MULTI_RANK_MODES else None
        variant = ",".join([*row.labels, setup.device, setup.dtype, *([f"ranks={ranks}"] if ranks else ())])
        if variant in self.variants:
            message = f"Two cases of this test would have the same id, `[{variant}]`."
            advice = "Remove the value that is listed twice, or give each row an `id` of its own."
            self.scope.problems.append(Problem(test.place("name"), f"{message} {advice}"))
        self.variants.add(variant)
        self.file.usage.note_setup(test, setup, checks)
        doubt = self.scope.doubts[0] if self.scope.doubts else next(effects.idle_settings(test, setup), None)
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
            problem = doubt or each.doubt
            diagnostic = problem.diagnostic() if problem else None
            cases.append(Case(info, each.check, fields.get("skip"), fields.get("known_failure"), diagnostic))
        return Job(setup, tuple(cases))


_EMPTY: dict[str, Any] = {}
_UNWRITTEN: dict[str, Any] = dict.fromkeys(("inputs", "options", "given", "env"), _EMPTY)
"""One empty mapping for all setups, where each would otherwise make four."""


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
            for problem in problems:
                is_computed = isinstance(problem.node, Scalar) and problem.node.has_dollar
                if row.labels and (
                    rows < self._rows or (is_computed and "is not defined" not in problem.message)
                ):
                    others = f" and {rows - 1:,} more" if rows > 1 else ""
                    problem = Problem(
                        problem.node, f"In the row [{','.join(row.labels)}]{others}: {problem.message}"
                    )
                yield problem
