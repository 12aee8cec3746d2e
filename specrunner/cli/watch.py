"""`specrunner run --watch`."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Sequence

from specrunner.core.cases import Plan
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import ExitCode, Run, RunFinished, Subscriber
from specrunner.report.text import printable
from specrunner.watching import LatestResults, affected_plans


def keep_running(
    load: Callable[[], Plan], targets: Sequence[str], run: Callable[[Plan], Run], files: Sequence[Subscriber]
) -> ExitCode:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(ExitCode.TERMINATED))
    latest = LatestResults()
    try:
        for plan, affected in affected_plans(load, targets, _show):
            part = run(affected)
            if files:
                whole = RunFinished(latest.whole_run(plan, part))
                for report in files:
                    report(whole)
            if part.signal:
                return part.exit_code
            print("Watching for changes. Ctrl-C stops.\n", flush=True)
    except KeyboardInterrupt:
        pass
    return ExitCode.INTERRUPTED


def _show(error: UsageError) -> None:
    print(f"error: {printable(str(error))}", file=sys.stderr, flush=True)
