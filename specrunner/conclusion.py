"""What is added to a run after its last case: versions, the comparison with a baseline, unowned snapshots.

`plan` and `report` are imported only when needed, since a script from `export --full` runs without them.
"""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from specrunner.core.cases import Plan
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import NOT_RUN, Event, FailOn, Result, Run, RunFinished, Subscriber
from specrunner.loading import StrPath, unfiltered


@dataclass(frozen=True, slots=True)
class Policy:
    """What a run is compared with, and which results make it fail."""

    baseline: Run | None = None
    baseline_name: str = ""
    fail_on: FailOn = FailOn.ANY
    fail_on_flaky: bool = False

    @classmethod
    def of(cls, baseline: StrPath | None, fail_on: str, fail_on_flaky: bool) -> Policy:
        """Reads the baseline. Raises `UsageError` if it cannot be read, or is needed and not named."""
        if fail_on not in list(FailOn):
            raise UsageError(f"--fail-on takes `any` or `new`, not `{fail_on}`.")
        if baseline is None:
            if fail_on == FailOn.NEW:
                raise UsageError("--fail-on new needs earlier results to compare with: --baseline FILE.")
            return cls(fail_on_flaky=fail_on_flaky)
        if not Path(baseline).exists():
            raise UsageError(
                f"There is no baseline {baseline}. Make one on your main branch, with "
                f"`specrunner run --json {shlex.quote(os.fspath(baseline))}`."
            )
        from specrunner.report.json_results import read_run

        return cls(read_run(Path(baseline)), os.fspath(baseline), FailOn(fail_on), fail_on_flaky)

    def failure_test(self) -> Callable[[Result], bool]:
        """A function that says, while the run goes on, whether a result makes it fail."""
        run = Run((), fail_on=self.fail_on, fail_on_flaky=self.fail_on_flaky)
        if self.baseline is None:
            return run.counts_against
        from specrunner.report.baseline import marked

        earlier = {result.case.id: result for result in self.baseline.results}
        return lambda result: run.counts_against(marked(run, result, earlier.get(result.case.id)))

    def applied(self, run: Run, is_gone: Callable[[Result], bool]) -> Run:
        """The run under this policy. `is_gone` says whether a case of the baseline no longer exists."""
        run = replace(run, fail_on=self.fail_on, fail_on_flaky=self.fail_on_flaky)
        if self.baseline is None:
            return run
        from specrunner.report.baseline import compared

        return compared(run, self.baseline, self.baseline_name, is_gone)


class Conclusion:
    """Completes the run of one plan, once, for the subscribers and the caller alike."""

    def __init__(self, plan: Plan, policy: Policy, *, list_snapshots: bool, prune_snapshots: bool) -> None:
        self._plan = plan
        self._policy = policy
        self._prune_snapshots = prune_snapshots
        self._judges_snapshots = list_snapshots or prune_snapshots
        # Both are read now, since files may be edited or upgraded while the cases run.
        self._versions = _package_versions(plan)
        self._whole = unfiltered(plan) if policy.baseline or self._judges_snapshots else plan
        self._run: Run | None = None

    def before(self, subscriber: Subscriber) -> Subscriber:
        """A subscriber that passes each event on, the last one with the completed run."""

        def pass_on(event: Event) -> None:
            subscriber(RunFinished(self.of(event.run)) if isinstance(event, RunFinished) else event)

        return pass_on

    def of(self, run: Run) -> Run:
        """The completed run."""
        if self._run is None:
            versions = {name: each for name, each in self._versions.items() if name not in run.properties}
            warnings = (*run.warnings, *self._snapshot_warnings(run))
            run = replace(run, properties={**run.properties, **versions}, warnings=warnings)
            self._run = self._policy.applied(run, _gone_from(self._whole))
        return self._run

    def _snapshot_warnings(self, run: Run) -> Iterator[str]:
        if not self._judges_snapshots:
            return
        from specrunner.plan.unowned_snapshots import find_unowned

        unowned = find_unowned(self._plan, self._whole)
        if not self._prune_snapshots:
            yield from unowned.listed()
        elif run.signal or run.fatal or any(result.verdict.kind == NOT_RUN for result in run.results):
            yield "No snapshot was pruned, since the run did not finish."
        else:
            yield from unowned.prune()


def _package_versions(plan: Plan) -> dict[str, str]:
    if not plan.sources:
        return {}
    from specrunner.plan.packages import package_versions

    return package_versions(plan.jobs)


def _gone_from(whole: Plan) -> Callable[[Result], bool]:
    """Tells whether a result's case no longer exists. `whole` has every case of the specs that were read."""
    read = whole.sources.keys() - {file.path for file in whole.invalid}
    ids = functools.cache(lambda: {case.info.id for case in whole.cases()})
    exists = functools.cache(os.path.exists)
    return lambda old: old.case.id not in ids() if old.case.path in read else not exists(old.case.path)
