"""Each mistake of `mistakes.txt` gets the message that stands under it.

After a change of wording, `python -m tests.spec.test_mistakes` rewrites the messages there. Read the diff.
"""

import re

import pytest

from tests.spec.samples import MISTAKES, mistakes, printed_problems


@pytest.mark.parametrize("mistake", mistakes(), ids=lambda each: each.title)
def test_a_mistake_is_located_underlined_and_explained(mistake):
    printed = printed_problems(mistake.spec)
    assert re.search(r"^spec\.yaml:\d+:\d+: .+\n +\d+ \| .+\n +\| +\^+", printed, re.MULTILINE)
    assert printed == mistake.printed


if __name__ == "__main__":
    entries = [f"## {each.title}\n{each.typed}-->\n{printed_problems(each.spec)}\n" for each in mistakes()]
    MISTAKES.write_text("\n".join(entries), encoding="utf-8")
