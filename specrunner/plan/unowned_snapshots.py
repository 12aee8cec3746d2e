"""Finds, and removes, the snapshot files that no case owns.

A file names the case that it was recorded for. It is judged only when the run selected every case of that
spec. If the spec itself is gone, the run must have searched its folder and left out no case there.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from specrunner.core.cases import Plan
from specrunner.core.checks import SNAPSHOT_FOLDER
from specrunner.core.snapshots import SUFFIX, identity, raw_header
from specrunner.core.wording import counted, listed
from specrunner.plan.dependencies import normal
from specrunner.plan.targets import searched_folders, shown_path


@dataclass(frozen=True, slots=True)
class UnownedSnapshots:
    """The files that no case owns, and the specs whose files could not be judged."""

    files: Mapping[Path, str]
    """Each with the case that it was recorded for."""
    partly_selected: tuple[str, ...]

    def listed(self) -> Iterator[str]:
        """A warning that names the files."""
        if self.files:
            count = counted(len(self.files), "snapshot file")
            yield self._with_files(f"No case owns {count}, which --prune-snapshots removes:", [*self.files])

    def prune(self) -> Iterator[str]:
        """Removes the files, and says what was and was not removed."""
        removed = []
        for file in self.files:
            try:
                file.unlink(missing_ok=True)
                removed.append(file)
            except OSError as error:
                yield f"Cannot remove {shown_path(file)}: {error.strerror}."
        if removed:
            yield self._with_files(
                f"Removed {counted(len(removed), 'snapshot file')} that no case owns:", removed
            )
        if self.partly_selected:
            yield (
                f"No snapshot of {listed(self.partly_selected)} was pruned: "
                "that needs a run of all its cases, with no filter or shard, and no mistake in the spec."
            )

    def _with_files(self, heading: str, files: list[Path]) -> str:
        return "\n".join([heading, *(f"{shown_path(file)}  ({self.files[file]})" for file in files)])


def find_unowned(plan: Plan, whole: Plan) -> UnownedSnapshots:
    """Judges the files beside the specs of `plan`. `whole` has every case of those specs."""
    selected, existing = (Counter(case.info.path for case in each.cases()) for each in (plan, whole))
    invalid = {file.path for file in (*plan.invalid, *whole.invalid)}
    # A table that cannot be read leaves one case in the place of all its rows.
    invalid |= {case.info.path for case in whole.cases() if case.problem}
    partial = {
        normal(path): path
        for path in plan.sources
        if plan.shard or path in invalid or selected[path] < existing[path]
    }
    complete = set(map(normal, plan.sources)) - partial.keys()
    searched = {normal(each) for top in plan.folders for each, _ in searched_folders(Path(top))}
    settled = set() if plan.shard else searched - {spec.parent for spec in partial}
    owned = {
        (normal(case.info.path).parent, identity(case.info, draw))
        for job in whole.jobs
        for case in job.cases
        if case.check.name == "snapshot"
        for draw in range(job.setup.repeat)
    }
    files: dict[Path, str] = {}
    unjudged: dict[str, None] = {}
    for folder in sorted(searched | {spec.parent for spec in (*complete, *partial)}):
        for file, case in _recorded_cases(folder / SNAPSHOT_FOLDER):
            # A file's name may hold `::` too, so each place where it could end is tried.
            parts = case.split("::")
            specs = [folder / "::".join(parts[:count]) for count in range(1, len(parts))]
            if (folder, case) in owned:
                continue
            if not complete.isdisjoint(specs) or (folder in settled and not any(map(os.path.lexists, specs))):
                files[file] = case
            unjudged |= {partial[spec]: None for spec in specs if spec in partial}
    return UnownedSnapshots(files, tuple(unjudged))


def _recorded_cases(folder: Path) -> Iterator[tuple[Path, str]]:
    """A file that does not say whose it is, such as a Git LFS pointer, is left alone."""
    # Specs in other folders may keep their snapshots behind the same link.
    for file in () if folder.is_symlink() else sorted(folder.glob(f"*{SUFFIX}")):
        try:
            with file.open("rb") as stream:
                case = raw_header(stream)["case"]
        except (OSError, ValueError, TypeError, AttributeError, KeyError):
            continue
        if isinstance(case, str):
            yield file, case
