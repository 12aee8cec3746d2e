"""Tensors from data files, read so that no code in a file can run."""

from __future__ import annotations

import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from specrunner.core.tables import TABLE_SUFFIXES, TableError, is_table, read_table
from specrunner.core.values import IMAGE_SUFFIXES, SOUND_SUFFIXES, Stored
from specrunner.core.wording import listed, suggestion
from specrunner.runtime.errors import BuildError, describe
from specrunner.runtime.media import read_image, read_sound

_LFS_POINTER = b"version https://git-lfs"


def read_tensor(stored: Stored, folder: str) -> Tensor:
    """The one tensor in a file, or the one under its `key`."""
    content = _read(stored, folder)
    if isinstance(content, Mapping) and len(content) == 1:
        (content,) = content.values()
    if isinstance(content, Mapping):
        raise BuildError(f"`{stored.path}` holds {listed(content)}. Choose one with `key:`.")
    if not isinstance(content, Tensor):
        raise BuildError(f"`{stored.path}` holds a {type(content).__name__} where a tensor is wanted.")
    return content.detach()


def read_state(stored: Stored, folder: str) -> dict[str, Tensor]:
    """A state dict from a file."""
    content = _read(stored, folder)
    if not isinstance(content, Mapping):
        raise BuildError(f"`{stored.path}` is not a state dict: it does not hold tensors by name.")
    if others := [name for name, entry in content.items() if not isinstance(entry, Tensor)]:
        raise BuildError(
            f"`{stored.path}` is not a state dict: its entry `{others[0]}` is no tensor.",
            f"It holds {listed(content)}. If the weights are one of these, write "
            f"`weights: {{file: {stored.path}, key: NAME}}`.",
        )
    return dict(content)


def _read(stored: Stored, folder: str) -> Any:
    reader = _reader(stored)
    path = existing(stored.path, folder)
    try:
        content = reader(path)
    except BuildError:
        raise
    except TableError as error:
        raise BuildError(str(error)) from error
    except (MemoryError, PermissionError, ImportError) as error:
        raise BuildError(f"`{stored.path}` cannot be read: {describe(error)}") from error
    except Exception as error:
        raise _unreadable(path, stored.path, error) from error
    return content if stored.key is None else _entry(content, stored.key, stored.path)


def _reader(stored: Stored) -> Callable[[Path], Any]:
    if is_table(stored.path):
        return lambda path: _columns(path, stored)
    if stored.is_image:
        return lambda path: read_image(path, stored.reading)
    if (reader := _READERS.get(Path(stored.path).suffix.lower())) is None:
        kinds = ", ".join([*_READERS, *IMAGE_SUFFIXES, *TABLE_SUFFIXES])
        raise BuildError(f"`{stored.path}` is not a kind of file that can be read: {kinds}.")
    return reader


def _columns(path: Path, stored: Stored) -> Tensor:
    headers = stored.reading.get("columns", ())
    table = read_table(path, stored.path, stored.reading.get("sheet"), headers)
    if not headers:
        known = [each for each in table.headers if each]
        raise BuildError(f"Say which `columns` of `{stored.path}` to take. It has {listed(known, 12)}.")
    columns = list(map(table.column, headers))
    rows = [[table.number(row, column) for column in columns] for row in table.rows]
    is_mask = all(type(each) is bool for row in rows for each in row)
    return torch.tensor(rows, dtype=torch.bool if is_mask else torch.float64).squeeze(1)


def existing(written: str, folder: str, *, or_folder: bool = False) -> Path:
    """The path that the author wrote, which must be that of a regular file."""
    path = Path(folder, written)
    if not (path.is_file() or (or_folder and path.is_dir())):
        neighbours = (neighbour.name for neighbour in path.parent.glob("*"))
        raise BuildError(
            f"There is no file `{written}`.{suggestion(path.name, neighbours)}",
            f"A relative path starts at the spec's folder, so this one is {path}.",
        )
    return path


def archive_entries(path: Path) -> list[str]:
    """The names inside a zip file, as torch writes them; none for any other file."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()


def _pickle_protocol(path: Path) -> int:
    """That of a file from `torch.save` whose pickle is whole, and otherwise 0."""
    try:
        if names := [name for name in archive_entries(path) if name.endswith("/data.pkl")]:
            with zipfile.ZipFile(path) as archive:
                start = archive.read(names[0])[:2]
        else:
            with path.open("rb") as file:
                start = file.read(2)
    except zipfile.BadZipFile:
        return 0
    return start[1] if len(start) == 2 and start[:1] == pickle.PROTO else 0


def refuse_lfs_pointer(path: Path, shown: str) -> None:
    """Raises for the few lines of text that a checkout without Git LFS has in place of a large file."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise BuildError(f"{shown} is a Git LFS pointer, not the data. Run `git lfs pull`.")


def _unreadable(path: Path, shown: str, error: Exception) -> BuildError:
    refuse_lfs_pointer(path, f"`{shown}`")
    if isinstance(error, pickle.UnpicklingError) and (protocol := _pickle_protocol(path)) in (4, 5):
        return BuildError(
            f"`{shown}` was saved with pickle protocol {protocol}, which torch cannot load safely.",
            "Save it again with `torch.save` and no `pickle_protocol`, or as `.safetensors`.",
        )
    # The libraries' own messages tell the reader how to load the file unsafely.
    if isinstance(error, pickle.UnpicklingError) or re.search("allow_pickle|weights_only", str(error)):
        return BuildError(
            f"`{shown}` is damaged, or holds pickled objects or code, which are never loaded.",
            "Save an array of numbers, a tensor or a `state_dict()`. A whole model goes under `op`.",
        )
    if path.suffix.lower() in (*IMAGE_SUFFIXES, *SOUND_SUFFIXES):
        return BuildError(f"`{shown}` cannot be read as a {path.suffix} file: {describe(error)}")
    return BuildError(f"`{shown}` is not a whole {path.suffix} file of numbers: {describe(error)}")


def _entry(content: Any, key: str, path: str) -> Any:
    if not isinstance(content, Mapping):
        raise BuildError(f"`{path}` has no named entries, so `key: {key}` picks nothing.")
    if key not in content:
        raise BuildError(f"`{path}` has no entry `{key}`. It holds {listed(content)}.")
    return content[key]


def _numpy(path: Path) -> Tensor | dict[str, Tensor]:
    def tensor(array: Any) -> Tensor:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))

    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return tensor(content)
        return {name: tensor(array) for name, array in content.items()}


def _safetensors(path: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    return load_file(path)


def _torch(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npy": _numpy,
    ".npz": _numpy,
    ".safetensors": _safetensors,
    ".pt": _torch,
    ".pth": _torch,
    ".bin": _torch,
    **dict.fromkeys(SOUND_SUFFIXES, read_sound),
}
