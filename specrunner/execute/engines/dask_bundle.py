"""The files that a run needs on a cluster. No disk is shared, so the client packs them for each worker."""

from __future__ import annotations

import dataclasses
import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Result, Verdict
from specrunner.core.values import Saved, Stored
from specrunner.plan.dependencies import files_by_spec, installed_from_here, written_in

LARGEST_BUNDLE = 10**9


@dataclasses.dataclass(frozen=True, slots=True)
class Bundle:
    """The files that a run needs, packed for another machine."""

    archive: bytes
    """A zip file, in which each entry has its absolute path, so that relative paths go on working."""
    working_folder: str
    import_paths: tuple[str, ...]
    """Where the sender's own Python finds modules of the project."""
    names_absolute_files: bool


def pack(jobs: Sequence[Job]) -> Bundle:
    """Packs the specs' modules and data, and the folders of their checks."""
    files = {file for used in files_by_spec(jobs, {}).values() for file in used}
    folders = {(job.setup.folder, case.check.manifest.folder) for job in jobs for case in job.cases}
    files.update(file for parent, name in folders if name for file in Path(parent, name).rglob("*"))
    sizes = {file: file.stat().st_size for file in sorted(files) if file.is_file()}
    if sum(sizes.values()) > LARGEST_BUNDLE:
        largest = max(sizes, key=sizes.__getitem__)
        raise UsageError(
            f"The specs use {sum(sizes.values()) // 10**6:,} MB of files, and at most "
            f"{LARGEST_BUNDLE // 10**6:,} MB are sent to a cluster. The largest is {largest}."
        )
    buffer = io.BytesIO()
    try:
        with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
            for path in (*{Path.cwd(), *(Path(job.setup.folder) for job in jobs)}, *sizes):
                archive.write(path)
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be sent to the cluster: {error.strerror}.") from error
    names_absolute_files = any(map(_is_absolute, written_in(jobs)))
    return Bundle(buffer.getvalue(), str(Path.cwd()), installed_from_here(), names_absolute_files)


def _is_absolute(value: object) -> TypeGuard[Stored | Saved]:
    return isinstance(value, Stored | Saved) and Path(value.path).is_absolute()


class UnpackedBundle:
    """A bundle's files under `root`. It translates paths between the client's and those."""

    def __init__(self, bundle: Bundle, root: str) -> None:
        with zipfile.ZipFile(io.BytesIO(bundle.archive)) as archive:
            archive.extractall(root)
        self._root = root
        self._bundle = bundle
        self.working_folder = root + bundle.working_folder

    def job(self, job: Job) -> Job:
        """The job, with its folders and files pointing into `root`."""
        if self._bundle.names_absolute_files:
            job = self._with_files_moved(job)
        folders = dict.fromkeys((*job.setup.import_paths, *self._bundle.import_paths))
        setup = dataclasses.replace(
            job.setup,
            folder=self._root + job.setup.folder,
            import_paths=tuple(self._root + folder for folder in folders),
        )
        return Job(setup, job.cases)

    def _with_files_moved(self, value: Any) -> Any:
        move = self._with_files_moved
        if _is_absolute(value):
            return dataclasses.replace(value, path=self._root + value.path)
        if isinstance(value, list | tuple):
            return type(value)(map(move, value))
        if isinstance(value, Mapping):
            return {key: move(item) for key, item in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = {field.name: move(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return dataclasses.replace(value, **parts)
        return value

    def with_original_paths(self, result: Result) -> Result:
        """The result, with stacks and messages that name the client's files."""
        earlier = tuple(map(self._verdict, result.earlier_attempts))
        return dataclasses.replace(result, verdict=self._verdict(result.verdict), earlier_attempts=earlier)

    def _verdict(self, verdict: Verdict) -> Verdict:
        headline, *details = (text.replace(self._root, "") for text in (verdict.headline, *verdict.details))
        return dataclasses.replace(verdict, headline=headline, details=tuple(details))
