import io
from dataclasses import replace

import pytest

from specrunner.core.diagnostics import Diagnostic
from specrunner.report.diagnostics import format_diagnostic, print_diagnostics
from tests.report.samples import TYPO


def underlining(word, line):
    return Diagnostic("a.yaml", 1, line.index(word) + 1, "Wrong.", line, len(word))


def test_the_line_is_underlined_and_the_right_spelling_follows():
    stream = io.StringIO()
    print_diagnostics([replace(TYPO, message="Wrong. Write:\ninputs: {}")], stream)
    assert stream.getvalue().split("\n") == [
        "specs/bad.yaml:9:5: Wrong. Write:",
        "    9 |     inpts: {}",
        "      |     ^^^^^",
        "  inputs: {}",
        "",
        "",
    ]


def test_a_problem_with_the_whole_file_has_no_excerpt():
    assert format_diagnostic(Diagnostic("a.yaml", 1, 1, "It is empty.")) == "a.yaml:1:1: It is empty."


@pytest.mark.parametrize(
    ("line", "word", "underline"),
    [
        ("名前: 誤り", "誤り", "      ^^^^"),
        ("e\u0301: bad", "bad", "   ^^^"),
        ("\ta: bad", "bad", "       ^^^"),
        ("\ta: 1", "\t", "^^^^"),
        ("\x1b: bad", "bad", "      ^^^"),
    ],
)
def test_the_underline_follows_what_is_shown(line, word, underline):
    assert format_diagnostic(underlining(word, line)).endswith(f"\n      | {underline}")


def test_the_underline_follows_the_escapes_of_an_ascii_terminal():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_diagnostics([underlining("bad", "é: bad")], stream)
    assert b"| \\xe9: bad\n      |       ^^^\n" in stream.buffer.getvalue()


@pytest.mark.parametrize(("before", "after"), [(0, 5000), (5000, 5000), (5000, 0)])
def test_a_long_line_is_windowed(before, after):
    _, source, underline = format_diagnostic(underlining("BAD", "x" * before + "BAD" + "x" * after)).split(
        "\n"
    )
    assert len(source) < 120
    assert source.index("BAD") == underline.index("^^^")
    assert (source.startswith("    1 | ..."), source.endswith("...")) == (before > 0, after > 0)


def test_a_column_past_the_end_points_just_after_it():
    assert format_diagnostic(Diagnostic("a.yaml", 1, 99, "Wrong.", "a: [1")).endswith("|      ^")
