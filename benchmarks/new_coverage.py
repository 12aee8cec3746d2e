"""Counts the ops for which `specrunner new OP --yes` writes a spec that `specrunner run` then passes.

    python -m benchmarks.new_coverage [--list NAME] [--keep FOLDER] [--hunt N] [OP ...]

The lists are in new_coverage.txt. The specs are written by the code behind `new`, from one fork server.
Their hunts take seconds for each case, so they are off unless `--hunt` gives a number of trials.
"""

from __future__ import annotations

import argparse
import configparser
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import specrunner
from specrunner.authoring import project
from specrunner.authoring.new import Draft, Request
from specrunner.authoring.project import HUNT_LINE
from specrunner.execute.worker_calls import worker_caller


def op_lists() -> dict[str, list[str]]:
    """The ops of each list, by its name."""
    lists = configparser.ConfigParser()
    lists.read(Path(__file__).with_suffix(".txt"))
    return {name: ops.split() for name, ops in lists["ops"].items()}


def score(label: str, ops: list[str], folder: Path, trials: int) -> None:
    """Writes and runs a spec for each op, and prints those that do not pass."""
    drafts: dict[Path, Draft] = {}
    seconds, problems = [], {}
    hunt = f"hunt: {{trials: {trials}}}" if trials else "hunt: false"
    with worker_caller() as runner:
        for op in ops:
            request, started = Request.of(op, folder / f"{op}.yaml"), time.monotonic()
            try:
                drafts[request.output] = draft = runner.run(request.worker_call({}))
            except specrunner.UsageError as error:
                problems[op] = f"refused: {error}"
                continue
            seconds.append(time.monotonic() - started)
            project.create(request.output, request.text(draft).replace(HUNT_LINE, hunt))
    finished = specrunner.run(*drafts, jobs=1)
    for file in finished.invalid:
        draft = drafts[Path(file.path).absolute()]
        problems[draft.op] = f"to fill in: {draft.problem}" if draft.problem else file.diagnostics[0].message
    for result in finished.results:
        if result.verdict.status is not specrunner.Status.PASSED:
            problems[Path(result.case.path).stem] = f"{result.verdict.status}: {result.verdict.headline}"
    for op, problem in problems.items():
        print(f"  {op}: {problem[:200]}")
    unchecked = [draft.op for draft in drafts.values() if draft.no_gradient and draft.op not in problems]
    print(f"  with no gradient to check: {' '.join(unchecked) or 'none'}")
    promised = [each.check for draft in drafts.values() if draft.promises for each in draft.promises.kept]
    print(f"  checks of models: {dict(Counter(promised))}")
    passed = len(ops) - len(problems)
    print(
        f"{label}: {passed} of {len(ops)} pass, {passed - len(unchecked)} with gradcheck; "
        f"median {statistics.median(seconds):.2f} s an op, at most {max(seconds):.1f} s"
    )


def main() -> None:
    """Scores the lists or the ops that the command line names."""
    lists = op_lists()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", help="these ops in place of the lists")
    parser.add_argument("--list", choices=lists, help="only this list")
    parser.add_argument("--keep", type=Path, help="write the specs to this new folder")
    parser.add_argument("--hunt", type=int, default=0, metavar="N", help="hunt with this many trials")
    arguments = parser.parse_args()
    chosen = {name: ops for name, ops in lists.items() if arguments.list in (None, name)}
    with tempfile.TemporaryDirectory() as scratch:
        for name, ops in ({"named": arguments.ops} if arguments.ops else chosen).items():
            score(name, ops, Path(arguments.keep or scratch, name).absolute(), arguments.hunt)


if __name__ == "__main__":
    main()
