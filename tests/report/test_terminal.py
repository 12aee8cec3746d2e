import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from specrunner.core.results import (
    NOT_RUN,
    CaseFinished,
    Result,
    RunFinished,
    RunStarted,
    Status,
    Verdict,
    passed,
)
from specrunner.report import progress
from specrunner.report.outcomes import rerun_command
from specrunner.report.terminal import TerminalReport
from tests.report.samples import (
    FAIL,
    INVALID,
    PASS,
    SKIP,
    Terminal,
    for_any_text,
    matrix,
    printed,
    publish,
    result,
    run_of,
    run_saying,
    varied_run,
)

ROOT = Path(__file__).parents[2]
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def test_a_green_run_is_short():
    assert printed(run_of(result())) == "Running 1 case\n\n1 passed in 2.5 s\n"


def test_a_failure_has_its_place_spec_line_details_output_and_rerun_command():
    expected = """
FAILED specs/ops.yaml:2  swish[cpu,float64]  gradcheck
    2 |   - name: swish
  The gradient for `x` has the wrong sign.
  Worst entry: x[1].
  Captured stdout:
    red
    again
  Rerun: specrunner run --seed 7 'specs/ops.yaml::swish[cpu,float64]::gradcheck'

1 failed in 2.5 s (seed 7)
"""
    assert printed(run_of(result(FAIL, stdout="\x1b[31mred\x1b[0m\ragain\r\n"), seed=7)).endswith(expected)


def test_the_summary_has_all_that_is_worth_knowing():
    slow = result(test="slow", duration=75.0)
    text = printed(run_of(*varied_run().results, slow, warnings=("Mind the gap.",)), durations=1)
    assert "unsteady[cpu,float64]::gradcheck passed on attempt 2, after: The gradient" in text
    assert "Figures\n  specs/speed.yaml::fast[cpu,float64]::budget  median time (ms): 1.25\n" in text
    assert "Notes\n  emulated on a CPU" in text
    assert "Known failures\n  Known failure: ties" in text
    assert "Skipped\n  There is no cuda device." in text
    assert "  specs/speed.yaml  1 failed, 1 passed\n" in text
    assert "Slowest cases\n  1 min 15 s  specs/ops.yaml::slow[cpu,float64]::gradcheck\n\n" in text
    assert "Warning: Mind the gap." in text
    assert text.endswith("2 failed, 1 error, 3 passed, 1 flaky, 1 known failure, 1 skipped in 2.5 s\n")


def test_skips_and_notes_are_grouped():
    noted = [result(replace(PASS, notes=(f"The floor is {n}e-4.",)), row={"n": n}) for n in range(30)]
    text = printed(run_of(*noted, *[result(SKIP)] * 40))
    assert text.count("The floor is") == text.count("no cuda device") == 1
    assert "and 29 more with other numbers" in text
    assert "(40 cases in specs/ops.yaml)" in text


def test_the_words_around_a_number_do_not_split_a_cause():
    amounts = ("its only entry", "all 2 entries", "1 of 1,000 entries", "900 µs", "1.2 ms", "3 MB")
    rows = [result(replace(FAIL, headline=f"Off by {each}."), row={"n": each}) for each in amounts]
    assert printed(run_of(*rows)).count("FAILED") == 1


def test_one_cause_across_rows_is_printed_once_and_another_cause_too():
    rows = [result(replace(FAIL, headline=f"`x` is off in {n} entries."), row={"n": n}) for n in range(200)]
    others = [result(replace(FAIL, headline=f"`{n}.bias` is off."), row={"n": -n}) for n in (1, 2)]
    text = printed(run_of(*rows, *others))
    assert text.count("FAILED") == text.count("Rerun") == 3
    assert "The same, with other numbers, in 199 more cases" in text
    assert "    [n=199,cpu,float64] `x` is off in 199 entries." in printed(run_of(*rows), verbosity=1)


def test_a_sweep_is_drawn_unless_it_would_wrap(monkeypatch):
    run = run_of(*matrix(lambda batch, size: batch > 1, batch=[1, 2, 4], size=[8, 16]))
    expected = """
SWEEP specs/ops.yaml:2  swish  gradcheck
  4 of 6 cases went wrong. Fails only when batch > 1.
    size \\ batch  1   2     4
    8             ok  FAIL  FAIL
    16            ok  FAIL  FAIL
"""
    assert expected in printed(run)
    monkeypatch.setenv("COLUMNS", "20")
    narrow = Terminal()
    publish(run, TerminalReport(stream=narrow))
    assert "Fails only when batch > 1." in narrow.getvalue()
    assert "size \\ batch" not in narrow.getvalue()
    assert f" {rerun_command(run.results[2], 0)}\n" in narrow.getvalue()


def test_long_output_keeps_its_ends_and_verbose_keeps_it_all():
    run = run_of(result(FAIL, stderr="".join(f"line {n}\n" for n in range(500))))
    assert [f"line {n}\n" in printed(run) for n in (0, 250, 499)] == [True, False, True]
    assert "line 250\n" in printed(run, verbosity=1)


def test_quiet_and_verbose():
    quiet, verbose = (printed(varied_run(), verbosity=level) for level in (-1, 1))
    assert "wrong sign" in quiet
    assert "Rerun:" in quiet
    assert not any(word in quiet for word in ("Running", "Worst entry", "Skipped", "SWEEP"))
    assert "PASSED   250 ms  specs/ops.yaml::swish[batch=1,cpu,float64]::gradcheck\n" in verbose
    assert "    5 |       x: {shape: [$batch, 4]}" in verbose


def test_diagnostics_are_printed_once_with_or_without_a_start():
    run = run_of(result(), invalid=(INVALID,))
    merged = io.StringIO()
    TerminalReport(stream=merged)(RunFinished(run))
    for text in (printed(run), merged.getvalue()):
        assert text.count("specs/bad.yaml:9:5:") == 1
        assert text.endswith("1 passed, 1 invalid file in 2.5 s\n")


@pytest.mark.parametrize(
    ("run", "says"),
    [
        (run_of(), "Nothing ran: no case was found or selected. `specrunner list`"),
        (run_of(result(SKIP)), "every case was skipped. If that is expected, add --allow-empty.\n"),
        (run_of(result(SKIP), allow_empty=True), "every case was skipped.\n"),
        (run_of(fatal="No worker starts.\nImportError"), "could not go on: No worker starts.\n  ImportError"),
        (
            run_of(result(), result(Verdict(Status.SKIPPED, kind=NOT_RUN)), signal=15),
            "interrupted by SIGTERM, with 1 of 2 cases unfinished.\n1 passed, 1 not run",
        ),
    ],
)
def test_an_unusual_end_is_explained(run, says):
    assert says in printed(run)


def test_a_log_gets_plain_lines_with_the_time_left(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    log = io.StringIO()
    report = TerminalReport(stream=log)
    report(RunStarted(10))
    for now[0], verdict in ((2.0, PASS), (6.0, FAIL), (10.0, PASS), (14.0, PASS)):
        report(CaseFinished(result(verdict)))
    assert log.getvalue() == "Running 10 cases\n[ 30%] 3/10  1 failed, 2 passed  about 28.0 s left\n"


def on_a_terminal(run, **options):
    terminal = Terminal()
    publish(run, TerminalReport(stream=terminal, **options))
    return terminal.getvalue()


def test_a_terminal_gets_a_bar_and_loses_no_line_to_it():
    threads = threading.active_count()
    text = COLOUR.sub("", on_a_terminal(run_of(*[result()] * 300), verbosity=1))
    assert "━  300/300  300 passed" in text
    assert text.count("PASSED") == 300
    assert threading.active_count() == threads


def test_live_off_draws_nothing_but_colour():
    text = on_a_terminal(varied_run(), live=False)
    assert COLOUR.search(text)
    assert COLOUR.sub("", text) == printed(varied_run())


def test_no_color_is_honoured(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert not COLOUR.search(on_a_terminal(varied_run()))


def test_a_terminal_that_is_not_utf8_gets_escapes():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    stream.isatty = lambda: True
    publish(run_of(result(FAIL, test="café")), TerminalReport(stream=stream))
    assert b"caf\\xe9[cpu,float64]" in stream.buffer.getvalue()
    assert b"\\u2501" not in stream.buffer.getvalue()


@for_any_text
def test_no_text_acts_on_a_terminal_or_on_github(monkeypatch, text):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    shown = printed(run_saying(text), verbosity=1, durations=3)
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", shown)
    assert "##[" not in shown
    assert not any(line.lstrip().startswith("::") for line in shown.splitlines())


def test_markup_stays_text_above_the_bar():
    assert "::[red]x[/] :smile:[cpu" in on_a_terminal(run_of(result(test="[red]x[/] :smile:")), verbosity=1)


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")
@pytest.mark.parametrize("name", ['it\'s $HOME `id` "é" *!', "two\nlines\t\x1b[0m 'q' \\ é\udcff"])
def test_a_shell_reads_the_rerun_command_back(name):
    case = result(test=name).case
    script = f'specrunner() {{ printf %s "$2"; }}; {rerun_command(Result(case, passed()), 0)}'
    assert os.fsdecode(subprocess.check_output(["bash", "-c", script])) == case.id


def test_an_id_that_looks_like_a_flag_is_set_apart():
    case = result(path="-a.yaml").case
    assert shlex.split(rerun_command(Result(case, passed()), 0))[2:] == ["--", case.id]


def test_a_closed_pipe_spares_the_other_reports_and_the_exit_code(tmp_path):
    script = """
import sys
from pathlib import Path
from specrunner.report.json_results import JsonReport, read_run
from specrunner.report.terminal import TerminalReport
from specrunner.core.results import RunFinished
import specrunner.report.html, specrunner.report.junit

event = RunFinished(read_run(Path("tests/report/results-v1.json")))
TerminalReport()(event)
JsonReport(Path(sys.argv[1]))(event)
assert not {"rich", "jinja2", "torch"} & sys.modules.keys()
"""
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", script, tmp_path / "run.json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "run.json").exists()


def test_files_in_which_nothing_ran_share_a_line():
    run = run_of(result(), *(result(SKIP, path=f"slow/{n}.yaml") for n in range(10)))
    assert "  10 files in which nothing ran  10 skipped\n" in printed(run)
    assert "slow/" not in printed(run)
    assert "  slow/9.yaml     1 skipped\n" in printed(run, verbosity=1)
