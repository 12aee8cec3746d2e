"""Results and runs for the tests of the reports."""

import io
from dataclasses import replace
from itertools import count, product

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from specrunner.core.cases import CaseInfo
from specrunner.core.diagnostics import Diagnostic, InvalidFile
from specrunner.core.results import (
    KNOWN_FAILURE,
    Baseline,
    CaseFinished,
    Change,
    FailOn,
    Result,
    Run,
    RunFinished,
    RunStarted,
    Status,
    Verdict,
)
from specrunner.report.baseline import compared
from specrunner.report.terminal import TerminalReport

START = 1_767_225_600.0  # 2026-01-01 00:00:00 UTC
SOURCE = """\
tests:
  - name: swish
    op: ops.swish
    inputs:
      x: {shape: [$batch, 4]}
"""
PASS = Verdict(Status.PASSED)
FAIL = Verdict(Status.FAILED, "The gradient for `x` has the wrong sign.", ("Worst entry: x[1].",), "Gradient")
SKIP = Verdict(Status.SKIPPED, "There is no cuda device.")
TYPO = Diagnostic("specs/bad.yaml", 9, 5, "`inpts` is not a key of a test.", "    inpts: {}", 5)
INVALID = InvalidFile("specs/bad.yaml", (TYPO,))


def result(verdict=PASS, *, test="swish", path="specs/ops.yaml", check="gradcheck", row=None, **fields):
    row = row or {}
    device, dtype = fields.pop("device", "cpu"), fields.pop("dtype", "float64")
    variant = ",".join([*(f"{name}={value}" for name, value in row.items()), device, dtype])
    case = CaseInfo(0, path, 2, 5, test, variant, check, device, dtype, row=row)
    return Result(case, verdict, **{"started": START + 1, "duration": 0.25, "devices": (device,), **fields})


def run_of(*results, **fields):
    ordered = tuple(replace(each, case=replace(each.case, order=n)) for n, each in zip(count(), results))
    defaults = {
        "started": START,
        "duration": 2.5,
        "host": "ci-7",
        "properties": {"specrunner": "0.1.0", "torch": "2.13.0", "devices": "cpu"},
        "sources": {"specs/ops.yaml": SOURCE},
    }
    return Run(ordered, **defaults | fields)


def matrix(fails, **axes):
    rows = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return [result(FAIL if fails(**row) else PASS, row=row) for row in rows]


def varied_run(**fields):
    """One case of each ending."""
    projection = {
        "variable": "x",
        "output": "output",
        "row_label": "axis 0",
        "column_label": "axis 1",
        "cells": [[0, 0.5, 1], [0, 0, 0.25]],
    }
    drift = {"distances": [[0, 1e-16, 1e-16], [1e-3, 0.5, None]]}
    measured = replace(PASS, data={"figures": {"median time (ms)": 1.25}}, notes=("emulated on a CPU",))
    return run_of(
        result(row={"batch": 1}),
        result(
            replace(FAIL, data={"gradient": {"error_map": projection}}), row={"batch": 2}, stdout="hello\n"
        ),
        result(Verdict(Status.ERROR, "Timed out after 5 s.", kind="Timeout"), test="hangs", stderr="stuck\n"),
        result(SKIP, test="on a GPU", device="cuda", started=0.0, duration=0.0, devices=()),
        result(Verdict(Status.SKIPPED, "Known failure: ties", kind=KNOWN_FAILURE), test="max"),
        result(test="unsteady", earlier_attempts=(FAIL,), pids=(41,)),
        result(measured, test="fast", path="specs/speed.yaml", check="budget"),
        result(Verdict(Status.FAILED, "Rank 1 drifts.", data=drift), test="ddp", path="specs/speed.yaml"),
        **fields,
    )


def changed_run():
    """One case of each change since a baseline, under `--fail-on new`."""

    def run(kornia, **verdicts):
        results = (result(verdict, test=test) for test, verdict in verdicts.items())
        return run_of(*results, properties={"kornia": kornia}, fail_on=FailOn.NEW)

    then = run("0.8", old=FAIL, broken=PASS, mended=FAIL, removed=PASS, same=PASS)
    now = run("0.9", old=FAIL, broken=FAIL, mended=PASS, added=PASS, same=PASS)
    return compared(now, then, "old.json", lambda _: True)


def table(is_bad, rows=30):
    """A test whose rows are those of a table. A bad row gives 1 too much."""

    def verdict(dose):
        return replace(FAIL, data={"mismatch": {"actual": str(dose + 1), "expected": str(dose)}})

    rows = [{"age": 20 + n, "dose": n * 7 % rows} for n in range(rows)]
    return [result(verdict(row["dose"]) if is_bad(**row) else PASS, row=row) for row in rows]


def error_map(name="output", label="the reference"):
    """For a shape of [2, 3], in which two entries of the last column are wrong."""
    cells = [
        [
            {"error": error, "index": [y, x], "actual": f"{y}.{x}", "expected": "9"}
            for x, error in enumerate(row)
        ]
        for y, row in enumerate([[0, 0, 0.01], [0, 0, 1]])
    ]
    labels = {
        "row_label": "axis 0",
        "column_label": "axis 1",
        "actual_label": "the op",
        "expected_label": label,
    }
    starts = {"row_starts": ["0", "1"], "column_starts": ["0", "1", "2"]}
    return {"name": name, "shape": [2, 3], **labels, **starts, "cells": cells, "worst": [1, 2]}


def publish(run, *subscribers):
    events = [RunStarted(len(run.results), run.invalid), *map(CaseFinished, run.results), RunFinished(run)]
    for event in events:
        for subscriber in subscribers:
            subscriber(event)


def printed(run, **options):
    stream = io.StringIO()
    publish(run, TerminalReport(stream=stream, **options))
    return stream.getvalue()


_TROUBLE = [
    *"\0\x1b\r\n\t\x85\x9b\u2028\u202e\udc80\uffff<>&'\"%\\",
    *(
        "]]>",
        "</script>",
        "<!--",
        "<script>",
        "<img src=x>",
        "{{ 1 }}",
        "[red]",
        "\x1b[2J",
        "\n::error::",
        "##[",
    ),
]
_ANY_TEXT = st.lists(st.sampled_from(_TROUBLE) | st.text(min_size=1, max_size=4), min_size=1, max_size=6).map(
    "".join
)


def run_saying(text):
    """A run with the text in every place that a user can fill."""
    data = {
        "figures": {text: 1},
        "error_maps": [error_map(text, text)],
        "divergence": {"quantity": text, "step": 1, "bounds": [1], "ranks": {text: [2]}},
        "layers": {"direction": text, "first": text, "layers": [{"name": text, "error": 1, "differs": True}]},
        "image": {"name": text, "data_uri": text},
        "hunt": {"test": text},
        "mismatch": {"actual": text, "expected": text},
    }
    bad, good, skipped = (
        Verdict(status, text, (text,), f"K{text}", data, (text,))
        for status in (Status.FAILED, Status.PASSED, Status.SKIPPED)
    )
    shared = {"test": text, "path": text, "check": text, "stdout": text, "stderr": text, "host": text}
    shared |= {"change": Change.NEWLY_FAILING, "before": text}
    results = [
        result(verdict, row={text: f"{text}{n}"}, devices=(text,), earlier_attempts=(bad,), **shared)
        for n, verdict in enumerate((bad, bad, good, skipped))
    ]
    return run_of(
        *(replace(r, case=replace(r.case, line=1, tags=(text,), description=text)) for r in results),
        result(),
        invalid=(InvalidFile(text, (Diagnostic(text, 1, 2, text, text, 3),)),),
        host=text,
        properties={text: text},
        sources={text: text},
        titles={text: text},
        warnings=(text,),
        fatal=text,
        baseline=Baseline(text, (text,), {text: (text, text)}),
    )


def for_any_text(test):
    seeded = settings(
        max_examples=40,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    return seeded(example(text="".join(_TROUBLE))(given(text=_ANY_TEXT)(test)))


class Terminal(io.StringIO):
    def isatty(self):
        return True
