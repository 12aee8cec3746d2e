"""Unquoted text that would reach the op as text, though its author surely meant something else."""

from __future__ import annotations

import re

from specrunner.spec.wording import quoted
from specrunner.spec.words import UNSIGNED

_SIGNED = f"[-+]?(?>{UNSIGNED})"
_LOOKALIKES = [
    (re.compile(pattern), advice)
    for pattern, advice in (
        (
            r"[-+*/(\d. ]*(?:torch|nn|F|optim|np|math)\.\w.*",
            "To have it worked out, write on a line of its own:\nformula: {}",
        ),
        (rf"{_SIGNED}(?:[ ;]+{_SIGNED})+", "Put commas between numbers, and no spaces inside one."),
        (r"(?=.*\d)[-+\d.eE]*[−–][-−–+\d.eE]+", "Its minus sign is a typeset one. Type `-`."),
        (r"(?:shape|values) ?=? ?[\[(].*", "A tensor is written with a colon:\n{{shape: [3, 4]}}"),
    )
]


def why_doubtful(text: str) -> str | None:
    for pattern, advice in _LOOKALIKES:
        if pattern.fullmatch(text[:200]):
            return f"{quoted(text)} is passed as text. If you mean that, quote it. {advice.format(text)}"
    return None
