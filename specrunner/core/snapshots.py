"""Where a case's snapshot lies, and whose a file is. `runtime/snapshots.py` reads and writes the tensors."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from specrunner.core.cases import CaseInfo
from specrunner.core.checks import SNAPSHOT_FOLDER

KEY = "specrunner"
"""The one key of a snapshot's safetensors metadata."""
SUFFIX = ".safetensors"
_LONGEST_HEADER = 100_000_000
"""The limit of safetensors."""


def identity(case: CaseInfo, draw: int) -> str:
    """Names a case and draw, wherever the spec's folder is and wherever the run starts."""
    return f"{PurePosixPath(case.path).name}::{case.name}" + (f"::draw {draw + 1}" if draw else "")


def path_of(folder: str, case: CaseInfo, draw: int) -> Path:
    """The snapshot's file. A hash keeps apart names that differ only in case, accents or signs."""
    digest = hashlib.sha256(identity(case, draw).encode(errors="surrogatepass")).hexdigest()[:16]
    words = f"{PurePosixPath(case.path).stem[:24]} {case.test[:40]} {case.variant[:32]}"
    return Path(folder, SNAPSHOT_FOLDER, "-".join([*re.findall("[a-z0-9]+", words.lower()), digest]) + SUFFIX)


def raw_header(file: BinaryIO) -> Any:
    """The JSON under `KEY`, not yet validated."""
    length = min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)
    metadata = json.loads(file.read(length)).get("__metadata__") or {}
    return json.loads(metadata.get(KEY, "null"))
