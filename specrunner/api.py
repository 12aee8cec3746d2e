"""The Python API, which the command line uses too."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

from specrunner.core.cases import Plan
from specrunner.core.results import Run, Subscriber
from specrunner.execute.engines.local import LocalEngine
from specrunner.execute.interface import Engine, EngineOptions
from specrunner.execute.ranks.launch import Launch
from specrunner.execute.session import Session
from specrunner.loading import StrPath, load

T = TypeVar("T")


def file_reports(
    *,
    junit: StrPath | None = None,
    junit_strict: bool = False,
    json: StrPath | None = None,
    html: StrPath | None = None,
) -> list[Subscriber]:
    """Subscribers that write these files. A path that cannot be written is refused now, before the run."""
    from specrunner.report.files import HTML, JSON, JUNIT, ensure_writable

    for path, kind in ((junit, JUNIT), (json, JSON), (html, HTML)):
        if path:
            ensure_writable(Path(path), kind)
    reports: list[Subscriber] = []
    if junit:
        from specrunner.report.junit import JUnitReport

        reports.append(JUnitReport(Path(junit), junit_strict))
    if json:
        from specrunner.report.json_results import JsonReport

        reports.append(JsonReport(Path(json)))
    if html:
        from specrunner.report.html import HtmlReport

        reports.append(HtmlReport(Path(html)))
    return reports


class Runner:
    """Runs plans, each in fresh workers from one warm fork server. Use it in a `with` statement."""

    def __init__(
        self,
        *,
        jobs: int | None = None,
        gpus: Sequence[int] | None = None,
        workers_per_gpu: int | None = None,
        update_snapshots: bool = False,
        in_process: bool = False,
        pdb: bool = False,
        cluster: str | None = None,
        cluster_wait: float = 60.0,
        torchrun: Launch | None = None,
        prune_snapshots: bool = False,
    ) -> None:
        self._update_snapshots = update_snapshots
        self._prune_snapshots = prune_snapshots
        options = EngineOptions(
            jobs=jobs,
            gpus=None if gpus is None else tuple(gpus),
            workers_per_gpu=workers_per_gpu,
            update_snapshots=update_snapshots,
            in_process=in_process,
            pdb=pdb,
        )
        self._engine = _engine(options, cluster, cluster_wait, torchrun)
        # A loop of its own, which leaves the thread's current one as it is.
        self._loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def run(
        self,
        plan: Plan,
        subscribers: Sequence[Subscriber] = (),
        *,
        max_failures: int | None = None,
        allow_empty: bool = False,
        baseline: StrPath | None = None,
        fail_on: str = "any",
        fail_on_flaky: bool = False,
    ) -> Run:
        """Runs a plan, and sends its events to the subscribers. Stops after `max_failures` failures.

        `baseline` is the JSON results of an earlier run. With `fail_on="new"`, failures that it has too do
        not count, towards `max_failures` either.
        """
        from specrunner.conclusion import Conclusion, Policy

        policy = Policy.of(baseline, fail_on, fail_on_flaky)
        conclusion = Conclusion(
            plan,
            policy,
            list_snapshots=self._update_snapshots,
            prune_snapshots=self._prune_snapshots,
        )
        told = [conclusion.before(subscriber) for subscriber in subscribers]
        session = Session(
            plan, told, max_failures=max_failures, is_failure=policy.failure_test(), allow_empty=allow_empty
        )
        ended: list[Run] = []

        async def run_session() -> None:
            # As the task's result, the whole run would be formatted when asyncio restores its signal handler.
            ended.append(await session.run(self._engine))

        _outside_any_loop(lambda: self._loop.run(run_session()), session.interrupt)
        return conclusion.of(ended[0])

    def close(self) -> None:
        """Ends the runner's processes, and removes its temporary files."""

        def close() -> None:
            with self._loop:
                self._loop.run(self._engine.close())

        _outside_any_loop(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _engine(
    options: EngineOptions, cluster: str | None, cluster_wait: float, torchrun: Launch | None
) -> Engine:
    if torchrun is not None:
        from specrunner.execute.engines.torchrun import TorchrunEngine

        return TorchrunEngine(options, torchrun)
    if cluster is not None:
        from specrunner.execute.engines.dask import ClusterEngine

        return ClusterEngine(cluster, options, cluster_wait)
    return LocalEngine(options)


def _outside_any_loop(work: Callable[[], T], interrupt: Callable[[int], None] = lambda _: None) -> T:
    """A notebook's thread already runs an event loop, and a thread can run only one."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        is_taken = False
    else:
        is_taken = True
    if not is_taken:
        return work()
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(work)
        try:
            return future.result()
        except KeyboardInterrupt:
            interrupt(signal.SIGINT)
            return future.result()


def run(
    *targets: StrPath | Plan,
    jobs: int | None = None,
    seed: int = 0,
    junit: StrPath | None = None,
    json: StrPath | None = None,
    html: StrPath | None = None,
    subscribers: Sequence[Subscriber] = (),
    baseline: StrPath | None = None,
    fail_on: str = "any",
    fail_on_flaky: bool = False,
) -> Run:
    """Runs specs, or one plan from `load`, and prints nothing. `Runner` has the other options."""
    paths = [target for target in targets if not isinstance(target, Plan)]
    plan = next((target for target in targets if isinstance(target, Plan)), None)
    if plan is not None and (len(targets) > 1 or seed):
        raise TypeError('Pass a plan alone, and give its seed to `load`, as in `run(load("specs", seed=1))`.')
    reports = file_reports(junit=junit, json=json, html=html)
    with Runner(jobs=jobs) as runner:
        return runner.run(
            plan or load(*paths, seed=seed),
            [*reports, *subscribers],
            baseline=baseline,
            fail_on=fail_on,
            fail_on_flaky=fail_on_flaky,
        )
