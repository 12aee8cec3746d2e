"""However much an op's exception says, every report stays small and tells how much was cut."""

import pickle
import re
from dataclasses import replace

import pytest

from specrunner.core.findings import Raised
from specrunner.core.results import Status, Verdict, verdict_of
from tests.support import run_specs, write

LONG = "start" + "x" * 1_000_000 + "end"
CUT = re.compile(r" \[\.\.\. ([\d,]+) characters cut \.\.\.\] ")
FILES = {
    "specs/ops.py": """
        import torch

        def one_line(x):
            raise ValueError("start " + "x" * 15_000_000 + " middle " + "x" * 15_000_000 + " end")

        def many_lines(x):
            raise ValueError("start\\n" + "a line\\n" * 4_000_000 + "end")

        class Net(torch.nn.Linear):
            def forward(self, x):
                return one_line(x)
    """,
    "specs/a.yaml": """
        defaults: {op: ops.one_line, inputs: {x: {shape: [2, 2]}}, checks: [runs]}
        tests:
          - {name: one line, retries: 1, checks: [runs, gradcheck, raises: {type: KeyError}]}
          - {name: many lines, op: ops.many_lines}
          - {name: known, known_failure: it says too much}
          - {name: expected, checks: [raises: {message: middle}]}
          - {name: pool, parallel: {mode: pool, samples: 2}}
          - {name: ranks, op: {ops.Net: [2, 2]}, parallel: {mode: ddp}}
    """,
}


def length_before_the_cut(text):
    start, count, end = CUT.split(text)
    return len(start) + int(count.replace(",", "")) + len(end)


def test_each_text_keeps_its_ends_and_counts_the_rest():
    verdict = Verdict(Status.FAILED, LONG, (LONG, "The stack."), notes=(LONG,))
    assert verdict.details[1] == "The stack."
    for text in (verdict.headline, verdict.details[0], verdict.notes[0]):
        assert (text[:6], text[-4:], length_before_the_cut(text)) == ("startx", "xend", len(LONG))
        assert len(text) < 20_000


def test_words_added_later_leave_the_count_right():
    verdict = Verdict(Status.FAILED, LONG)
    assert replace(verdict, headline=f"Rank 1: {verdict.headline}").headline == f"Rank 1: {verdict.headline}"


def test_very_many_paragraphs_are_cut_as_one():
    lines = tuple(f"Line {number}." for number in range(100_000))
    (text,) = Verdict(Status.FAILED, "Wrong.", lines).details
    assert len(text) < 20_000
    assert length_before_the_cut(text) == len("\n".join(lines))


def test_text_up_to_the_limits_is_whole():
    texts = ("h" * 4_000, ("d" * 32_000,) * 4)
    verdict = Verdict(Status.FAILED, *texts)
    assert (verdict.headline, verdict.details) == texts


def test_the_finding_does_not_carry_the_text_to_another_process():
    verdict = verdict_of(Raised("forward", LONG, (LONG,)))
    assert verdict.finding.stage == "forward"
    assert len(pickle.dumps(verdict)) < 100_000


@pytest.mark.slow
def test_every_report_of_a_real_run_is_small(tmp_path):
    outcome = run_specs(write(tmp_path, FILES), "-v", "--junit", "junit.xml", "--html", "report.html")
    assert [result.verdict.status for result in outcome.run.results] == [
        *["failed"] * 4,
        *["skipped", "passed", "failed", "failed"],
    ]
    for result in outcome.run.results:
        for verdict in (result.verdict, *result.earlier_attempts):
            cut = CUT.search("\n".join((verdict.headline, *verdict.details)))
            assert 27_000_000 < int(cut[1].replace(",", "")) < 30_000_000, result.case.id
    files = [(tmp_path / name).read_text() for name in ("results.json", "junit.xml", "report.html")]
    for text in (outcome.output, *files):
        assert CUT.search(text)
        assert len(text) < 300_000
