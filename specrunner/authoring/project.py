"""The files that `init` starts a project with, and what all written specs share. No file is overwritten."""

from __future__ import annotations

import json
import os
import textwrap
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path
from urllib.parse import unquote, urlsplit

from specrunner.core.diagnostics import UsageError
from specrunner.loading import DEFAULT_TARGET
from specrunner.report.text import one_line, shorten
from specrunner.spec import schema_text

DISTRIBUTION = "torch-specrunner"
SCHEMA_FILE = Path("schema", "spec.schema.json")
EXAMPLE = Path(DEFAULT_TARGET, "example.yaml")
CI_FILES = {"github": Path(".github", "workflows", "specs.yml"), "gitlab": Path(".gitlab-ci.yml")}
SOURCE_VARIABLE = "SPECRUNNER_SOURCE"
HUNT_LINE = "hunt: true  # also try other sizes, values and memory layouts"


def starting_files(ci: str | None, source: str | None) -> Iterator[tuple[Path, str]]:
    """The path and text of each file. `source` is what the CI job hands to pip to install specrunner."""
    yield EXAMPLE, f"{editor_line(EXAMPLE.parent)}\n{_template('example.yaml')}"
    yield SCHEMA_FILE, schema_text()
    if ci:
        quoted = (source or "").replace("'", "''")
        yield CI_FILES[ci], _template(f"{ci}.yml").replace("@SOURCE@", quoted)


def install_source() -> str | None:
    """Where this copy was installed from, if a CI job could install from there too."""
    records = (each.read_text("direct_url.json") for each in metadata.distributions(name=DISTRIBUTION))
    origin = json.loads(next(records, None) or "{}")
    url = urlsplit(origin.get("url", ""))
    if url.scheme in ("http", "https", "ssh") and "vcs_info" in origin:
        return f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    if url.scheme in ("http", "https"):
        return str(origin["url"])
    path = Path(unquote(url.path))
    if url.scheme == "file" and path.exists() and path.is_relative_to(Path.cwd()) and path != Path.cwd():
        return f"./{path.relative_to(Path.cwd()).as_posix()}"
    return None


def _template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def require_absent(path: Path) -> None:
    """Raises `UsageError` if anything is at `path`."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists, and is never overwritten. Name another file with --output.")


def create(path: Path, text: str) -> None:
    """Writes a new file and its folders, or raises `UsageError`."""
    require_absent(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        cause = "a file stands where its folder would be" if isinstance(error, FileExistsError) else None
        raise UsageError(f"Cannot write {path}: {cause or error.strerror}.") from error


def relative(path: Path | str, folder: Path) -> str:
    """`path` as seen from `folder`, with forward slashes."""
    return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(folder))).as_posix()


def editor_line(folder: Path) -> str:
    """The comment that tells an editor where the schema is, for a spec in `folder`."""
    return f"# yaml-language-server: $schema={relative(SCHEMA_FILE, folder)}"


def comment_lines(words: str) -> list[str]:
    """Any text as a comment in YAML."""
    return [f"# {line}" for line in textwrap.wrap(one_line(shorten(words, 400)), 100)]
