"""What every report says about one case."""

from __future__ import annotations

import shlex

from specrunner.core.cases import CaseInfo
from specrunner.core.results import Result, Verdict
from specrunner.report.text import one_line, printable


def rerun_command(case: CaseInfo, seed: int) -> str:
    words = ["specrunner", "run"]
    if seed:
        words += ["--seed", str(seed)]
    if case.id.startswith("-"):
        words.append("--")
    return " ".join([*words, _quoted(case.id)])


def _quoted(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    # Control characters cannot be shown or pasted as they are. Bash and zsh read them in this form.
    return "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "'\\":
        return character
    # A file name's undecodable byte goes back to being that byte.
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors=errors))


def figures(verdict: Verdict) -> list[str]:
    """Such as `median time (ms): 1.25`."""
    return [f"{label}: {_figure(value)}" for label, value in verdict.data.get("figures", {}).items()]


def _figure(value: object) -> str:
    if not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def remarks(result: Result) -> list[str]:
    """The paragraphs that follow a case's headline."""
    verdict = result.verdict
    paragraphs = [*verdict.details, *figures(verdict), *(f"Note: {note}" for note in verdict.notes)]
    if result.earlier_attempts:
        paragraphs.append(f"This was attempt {len(result.earlier_attempts) + 1}.")
    return paragraphs


def failure_body(result: Result, seed: int) -> str:
    """All that a reader needs where nothing else of the run is in sight."""
    case = result.case
    paragraphs = [
        result.verdict.headline,
        f"{case.path}:{case.line}",
        *remarks(result),
        f"Rerun: {rerun_command(case, seed)}",
    ]
    return printable("\n".join(paragraphs))
