"""Collects `*.spec.yaml` files in pytest. Until it meets one, it imports no more of specrunner than this."""

from __future__ import annotations

from pathlib import Path

import pytest


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """pytest's hook for each file that it finds."""
    if not file_path.name.endswith((".spec.yaml", ".spec.yml")):
        return None
    from specrunner.pytest_items import SpecFile

    return SpecFile.from_parent(parent, path=file_path)
