"""Writes reference.md from the schema: `python docs/make_reference.py`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from specrunner.spec.help import Key, sections, walk

PAGE = Path(__file__).with_name("reference.md")

_INTRODUCTION = """\
<!-- Made by docs/make_reference.py from schema/spec.schema.json. Edit the schema, not this page. -->

# Reference

Every key of a spec. [The spec language](spec-language.md) explains how they work together, and
`specrunner explain KEY` prints one of these entries in the terminal."""


def page() -> str:
    blocks = [_INTRODUCTION]
    for heading, keys in sections().items():
        blocks.append(f"## {heading}")
        # Checks and values have a heading each, which a table above them would only repeat.
        if heading in ("File", "Test"):
            blocks.append(_table(keys, ""))
            keys = tuple(key for key in keys if key.children)
        for key in keys:
            blocks += _details(key)
    return "\n\n".join(blocks) + "\n"


def _details(key: Key) -> Iterator[str]:
    yield f"### `{key.path}`"
    yield _meaning(key)
    yield _table(walk(key.children), f"{key.path}.")


def _table(keys: Iterable[Key], prefix: str) -> str:
    rows = [(f"`{key.path.removeprefix(prefix)}`", _meaning(key).replace("|", r"\|")) for key in keys]
    return "\n".join(
        f"| {name} | {meaning} |" for name, meaning in [("Key", "Meaning"), ("---", "---"), *rows]
    )


def _meaning(key: Key) -> str:
    return " ".join([key.description, *key.facts])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
