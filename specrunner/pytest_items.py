"""A spec file and its cases as pytest sees them. The cases run in specrunner's own workers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import pytest

from specrunner.api import Runner
from specrunner.core.cases import Case, Job, Plan
from specrunner.core.results import KNOWN_FAILURE, Result, Status
from specrunner.loading import load
from specrunner.report.diagnostics import format_diagnostic
from specrunner.report.outcomes import failure_body
from specrunner.report.text import printable

_RUNNER = pytest.StashKey[Runner]()


class SpecFile(pytest.File):
    """A spec file, whose cases are pytest's items."""

    plan: Plan
    _results: dict[int, Result]

    def collect(self) -> Iterator[SpecCase]:
        self.plan, self._results = load(self.path), {}
        if problems := [problem for file in self.plan.invalid for problem in file.diagnostics]:
            raise self.CollectError("\n\n".join(map(format_diagnostic, problems)))
        for case in self.plan.cases():
            item = SpecCase.from_parent(self, name=case.info.name)
            item.file, item.case = self, case
            item.extra_keyword_matches.update(case.info.tags)
            yield item

    def result_of(self, item: SpecCase) -> Result:
        """The result of a case. The first that is asked for runs all selected cases of the file at once."""
        if item.case.info.order not in self._results:
            # Under xdist, other processes have some of the session's items.
            items = [item] if hasattr(self.config, "workerinput") else self.session.items
            self._run(
                {each.case.info.order for each in items if isinstance(each, SpecCase) and each.file is self}
            )
        return self._results[item.case.info.order]

    def _run(self, orders: set[int]) -> None:
        if _RUNNER not in self.config.stash:
            self.config.stash[_RUNNER] = Runner()
            self.config.add_cleanup(self.config.stash[_RUNNER].close)
        jobs = (
            Job(job.setup, tuple(c for c in job.cases if c.info.order in orders)) for job in self.plan.jobs
        )
        plan = dataclasses.replace(self.plan, jobs=tuple(job for job in jobs if job.cases))
        run = self.config.stash[_RUNNER].run(plan)
        if run.signal:
            raise KeyboardInterrupt
        if run.fatal:
            pytest.fail(printable(run.fatal), pytrace=False)
        self._results |= {result.case.order: result for result in run.results}


class SpecCase(pytest.Item):
    """One case, which passes, fails or is skipped as its result says."""

    file: SpecFile
    case: Case

    def runtest(self) -> None:
        result = self.file.result_of(self)
        verdict = result.verdict
        self.add_report_section("call", "stdout", printable(result.stdout))
        self.add_report_section("call", "stderr", printable(result.stderr))
        if verdict.kind == KNOWN_FAILURE:
            pytest.xfail(printable(verdict.headline))
        if verdict.status is Status.SKIPPED:
            # Without this, pytest would give a line of this file as the place of the skip.
            raise pytest.skip.Exception(printable(verdict.headline), _use_item_location=True)
        if verdict.status.is_bad:
            pytest.fail(printable(failure_body(result, self.file.plan.seed)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.case.info.line - 1, self.name
