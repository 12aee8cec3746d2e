"""From a plan to a script: which cases can go in, and the code of each."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from specrunner.authoring.export.script import CaseCode, script_text
from specrunner.core.cases import Case, Job, Plan
from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import how_it_ended
from specrunner.core.results import Status, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.worker_calls import WorkerCall, worker_caller

_IN_ONE_PROCESS = ("gradcheck", "gradgradcheck", "runs", "expect", "raises", "matches")
_COVERED = (
    f"`export` covers {', '.join(f'`{name}`' for name in _IN_ONE_PROCESS)} in one process, "
    "and `same_as_single` with `mode: ddp`."
)
_OWN_PROCESS = "its `env` or its import folders differ from the first case's. Export it by its id."
_ERRORS_TO_REPEAT = ("Undecided", "Crash", "Timeout", "SystemExit")


@dataclass(frozen=True, slots=True)
class Export:
    script: str
    left_out: tuple[str, ...]
    """A sentence for each case that the script lacks."""


def export(plan: Plan, *, full: bool = False) -> Export:
    """Runs the plan's cases, since only a verdict shows whether a short script repeats it."""
    left_out: dict[str, str] = {}
    jobs = list(_exportable(plan, left_out))
    codes: list[CaseCode] = []
    first: Setup | None = None
    if jobs:
        with worker_caller() as runner:
            verdicts = runner.verdicts(jobs)
            for setup, case in ((job.setup, case) for job in jobs for case in job.cases):
                verdict = verdicts[case.info.id]
                if reason := _nothing_to_repeat(verdict):
                    left_out[case.info.id] = reason
                elif first and (first.env, first.import_paths) != (setup.env, setup.import_paths):
                    left_out[case.info.id] = _OWN_PROCESS
                else:
                    first = setup
                    function = "specrunner.authoring.worker.exporting:case_code"
                    errand = WorkerCall(function, (setup, case, verdict, full), setup.import_paths, setup.env)
                    codes.append(runner.run(errand))
    sentences = tuple(f"{case} is left out: {reason}" for case, reason in left_out.items())
    if not first:
        raise UsageError("\n".join(("No case can be exported.", *sentences, *[_COVERED] * (not jobs))))
    return Export(script_text(codes, first.env, sentences), sentences)


def _exportable(plan: Plan, left_out: dict[str, str]) -> Iterator[Job]:
    for job in plan.jobs:
        cases = []
        for case in job.cases:
            if reason := _refusal(case, job.setup):
                left_out[case.info.id] = reason
            else:
                # A known failure is just what a bug report is about.
                cases.append(dataclasses.replace(case, known_failure=None))
        if cases:
            yield Job(dataclasses.replace(job.setup, retries=0), tuple(cases))


def _refusal(case: Case, setup: Setup) -> str | None:
    name = case.check.name
    if case.skip is not None:
        return f"it is skipped. {case.skip}"
    if case.problem:
        return f"it has a mistake. {case.problem.message}"
    if setup.mode == "ddp" and name == "same_as_single":
        return "`fault` cannot be exported." if setup.parallel and setup.parallel.fault else None
    if name not in (*_IN_ONE_PROCESS, "same_as_single"):
        return f"`{name}` cannot be exported."
    if setup.parallel:
        return f"`{name}` with `mode: {setup.mode}` cannot be exported."
    if setup.train and case.check.manifest.judges_training:
        return f"`{name}` with `train` cannot be exported."
    return None


def _nothing_to_repeat(verdict: Verdict) -> str | None:
    if verdict.status is Status.SKIPPED:
        return f"it is skipped here. {verdict.headline}"
    # A script whose op ends the process with 0 would look as if it had passed.
    is_silent = verdict.kind == "Crash" and how_it_ended(0) in verdict.headline
    if verdict.status is Status.ERROR and (is_silent or verdict.kind not in _ERRORS_TO_REPEAT):
        return f"it ends in an error. {verdict.headline}"
    return None
