"""Writes what follows from the schema: `python docs/make_reference.py`.

That is reference.md, and the schema's own `checkName`, from which editors complete a check without settings.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from specrunner.spec.help import Key, sections, walk

PAGE = Path(__file__).with_name("reference.md")
SCHEMA = Path(__file__).parents[1] / "schema" / "spec.schema.json"

_INTRODUCTION = """\
<!-- Made by docs/make_reference.py from schema/spec.schema.json. Edit the schema, not this page. -->

# Reference

Every key of a spec. [The spec language](spec-language.md) explains how they work together, and
`specrunner explain KEY` prints one of these entries in the terminal.

Each check that compares numbers also takes a [`tolerance`](#tolerance), which wins over the test's."""


def schema() -> str:
    """The text of the schema, with `checkName` made from `checkSettings`."""
    text = SCHEMA.read_text(encoding="utf-8")
    checks = json.loads(text)["$defs"]["checkSettings"]["properties"]
    names = ",\n".join(
        f"        {json.dumps({'const': name, 'description': check['description']}, ensure_ascii=False)}"
        for name, check in checks.items()
    )
    comment = "Made by docs/make_reference.py from checkSettings. Do not edit."
    body = f'      "$comment": "{comment}",\n      "anyOf": [\n{names}\n      ]\n'
    return re.sub(r'(?ms)(?<=^    "checkName": \{\n).*?(?=^    \})', lambda _: body, text, count=1)


def page() -> str:
    """The text of reference.md."""
    blocks = [_INTRODUCTION, f"Every key that takes a dtype accepts the same ones. {_dtype_choices()}"]
    for heading, keys in sections().items():
        blocks.append(f"## {heading}")
        # Checks and values have a heading each, which a table above them would only repeat.
        if heading in ("File", "Test"):
            blocks.append(_table(map(_linked, keys), ""))
            keys = tuple(key for key in keys if key.children)
        for key in keys:
            blocks += _details(key)
    return "\n\n".join(blocks) + "\n"


def _details(key: Key) -> Iterator[str]:
    yield f"### `{key.path}`"
    yield _meaning(key)
    if children := [child for child in walk(key.children) if child.name != "tolerance"]:
        yield _table(children, f"{key.path}.")


def _linked(key: Key) -> Key:
    """A key with a section of its own is described there."""
    return Key(key.path, f"See [below](#{key.path}).") if key.children else key


def _dtype_choices() -> str:
    return next(key.facts[0] for key in sections()["Test"] if key.path == "dtypes")


def _table(keys: Iterable[Key], prefix: str) -> str:
    rows = [(f"`{key.path.removeprefix(prefix)}`", _meaning(key).replace("|", r"\|")) for key in keys]
    return "\n".join(
        f"| {name} | {meaning} |" for name, meaning in [("Key", "Meaning"), ("---", "---"), *rows]
    )


def _meaning(key: Key) -> str:
    return " ".join([key.description, *(fact for fact in key.facts if fact != _dtype_choices())])


if __name__ == "__main__":
    SCHEMA.write_text(schema(), encoding="utf-8")
    PAGE.write_text(page(), encoding="utf-8")
