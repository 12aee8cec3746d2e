"""The files that a project starts with."""

from __future__ import annotations

import json
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path
from urllib.parse import unquote, urlsplit

from specrunner.authoring import files
from specrunner.loading import DEFAULT_TARGET
from specrunner.spec import schema_text

DISTRIBUTION = "torch-specrunner"
EXAMPLE = Path(DEFAULT_TARGET, "example.yaml")
CI_FILES = {"github": Path(".github", "workflows", "specs.yml"), "gitlab": Path(".gitlab-ci.yml")}
SOURCE_VARIABLE = "SPECRUNNER_SOURCE"


def starting_files(ci: str | None, source: str | None) -> Iterator[tuple[Path, str]]:
    """`source` is what the CI job hands to pip to install specrunner."""
    yield EXAMPLE, f"{files.editor_line(EXAMPLE.parent)}\n{_template('example.yaml')}"
    yield files.SCHEMA_FILE, schema_text()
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
