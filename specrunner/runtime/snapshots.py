"""What a snapshot's file holds. `core/snapshots.py` says where it lies.

Format 1 is a safetensors file. Its tensors are the results by name, such as `output[0]` or `grad.x`, with
complex ones as pairs of reals. Its metadata has the one key `specrunner`, whose text is JSON of the shape
`_HEADER`. One key, since safetensors writes several in no fixed order.
"""

from __future__ import annotations

import io
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from specrunner.core.snapshots import KEY, raw_header
from specrunner.core.snapshots import identity as identity
from specrunner.core.snapshots import path_of as path_of
from specrunner.runtime.errors import BuildError, describe, spec_code
from specrunner.runtime.files import refuse_lfs_pointer
from specrunner.runtime.nested import leaves
from specrunner.runtime.tensors import as_entries, is_inexact, name_of, widened

FORMAT = 1
_FINGERPRINTS = {
    "additionalProperties": {
        "type": "object",
        "required": ["kind", "sums"],
        "properties": {"sums": {"type": "array", "items": {"type": "number"}}},
    },
    "type": "object",
}
_HEADER = {
    "required": ["case", "complex", "others", "gradients", "inputs", "weights"],
    "properties": {
        "complex": {"type": "array", "items": {"type": "string"}},
        "others": {"type": "object", "additionalProperties": {"type": ["string", "null"]}},
        "inputs": _FINGERPRINTS,
        "weights": _FINGERPRINTS,
    },
}


class Unreadable(BuildError):
    """The file holds nothing of this case's, so recording anew loses nothing."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One case's results, and fingerprints of what they were computed from."""

    case: str
    results: Mapping[str, Tensor | str | None]
    gradients: bool
    inputs: Mapping[str, Any]
    weights: Mapping[str, Any]
    """Fingerprints of the weights, as `inputs` holds those of the inputs."""


def write(path: Path, snapshot: Snapshot) -> None:
    """Writes the file in one step, so that readers and other writers never see half of it."""
    # Not at the top, since a script from `export --full` loads every check with only torch and numpy.
    import safetensors.torch

    tensors = {name: result for name, result in snapshot.results.items() if isinstance(result, Tensor)}
    header = {
        "format": FORMAT,
        "case": snapshot.case,
        "complex": [name for name, tensor in tensors.items() if tensor.is_complex()],
        "others": {name: result for name, result in snapshot.results.items() if name not in tensors},
        "gradients": snapshot.gradients,
        "objects": True,
        "inputs": snapshot.inputs,
        "weights": snapshot.weights,
    }
    with spec_code("Storing the output as safetensors"):
        plain = {name: _storable(tensor) for name, tensor in tensors.items()}
        content = safetensors.torch.save(plain, {KEY: json.dumps(header)})
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BuildError(
            f"The snapshot cannot be written: {error.strerror}.", f"Its file is {path}."
        ) from error


def read(path: Path, case: str) -> Snapshot:
    """Reads the snapshot of `case`. Raises `Unreadable` for a damaged file or that of another case."""
    import safetensors.torch

    try:
        refuse_lfs_pointer(path, "The snapshot file")
        # In one go: `safe_open` opens a file twice, and another run may replace it in between.
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
        header = _header(path, content)
        tensors |= {name: torch.view_as_complex(tensors[name]) for name in header["complex"]}
    except OSError as error:
        raise BuildError(
            f"The snapshot cannot be opened: {describe(error)}", f"Its file is {path}."
        ) from error
    except (safetensors.SafetensorError, ValueError, KeyError, RuntimeError) as error:
        raise _unreadable(path, f"is damaged, or is no safetensors file: {describe(error)}") from error
    if header["case"] != case:
        raise _unreadable(path, f"was recorded for another case, {header['case']}")
    results = dict(sorted((tensors | header["others"]).items()))
    return Snapshot(case, results, bool(header["gradients"]), header["inputs"], header["weights"])


def looks_into_objects(path: Path) -> bool:
    """False for a file without the header's `objects`, whose writer left out what custom classes hold."""
    try:
        with path.open("rb") as file:
            return "objects" in raw_header(file)
    except (OSError, ValueError, TypeError, AttributeError):
        # `read` says what is wrong with it.
        return True


def _header(path: Path, content: bytes) -> dict[str, Any]:
    from jsonschema import Draft202012Validator

    header = raw_header(io.BytesIO(content))
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise _unreadable(path, "was not written by specrunner")
    if header["format"] > FORMAT:
        raise BuildError(
            f"The snapshot has format {header['format']}, and this specrunner reads up to {FORMAT}.",
            f"Upgrade specrunner, or delete {path} and record it anew.",
        )
    if not Draft202012Validator(_HEADER).is_valid(header):
        raise _unreadable(path, "is damaged: its description is incomplete")
    return header


def _unreadable(path: Path, problem: str) -> Unreadable:
    return Unreadable(
        f"The snapshot file {problem}.",
        f"Restore {path}, or record it anew with `specrunner run --update-snapshots`.",
    )


def stored_entries(value: Any) -> Tensor | None:
    """`as_entries`, but a nested tensor is padded, as fingerprints and older snapshots have it."""
    is_nested = isinstance(value, Tensor) and value.is_nested
    return as_entries(torch.nested.to_padded_tensor(value.detach(), 0.0) if is_nested else value)


def _storable(tensor: Tensor) -> Tensor:
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    # safetensors refuses tensors that share memory or have gaps.
    return real.as_subclass(Tensor).clone(memory_format=torch.contiguous_format)


_FREQUENCIES = (1.0, 2.3, 3.7)


def fingerprints(named: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """A few numbers for each value, as strict JSON: enough to tell later whether it has changed.

    A hash would be smaller, but random draws and formulas round differently from machine to machine.
    """
    return {full: _fingerprint(leaf) for name, value in named.items() for full, leaf in leaves(value, name)}


def changed(now: Mapping[str, Any], recorded: Mapping[str, Any]) -> list[str]:
    """The names that are new, gone or different."""
    return [
        name
        for name in {**now, **recorded}
        if name not in now or name not in recorded or not _same_fingerprint(now[name], recorded[name])
    ]


def _fingerprint(value: Any) -> dict[str, Any]:
    tensor = stored_entries(value) if isinstance(value, Tensor) else None
    if tensor is None:
        # The text of any other object may hold its address.
        plain = isinstance(value, int | float | complex | str | torch.dtype | None)
        return {"kind": repr(value) if plain else type(value).__name__, "sums": [], "noise": 0.0}
    wide = widened(tensor).reshape(-1)
    entries = (torch.view_as_real(wide).reshape(-1) if wide.is_complex() else wide).nan_to_num(0.5, 2.5, -2.5)
    # Or one entry such as a mask's -1e308 would overflow the sums, and drown all the others.
    entries = entries.asinh().nan_to_num()
    places = torch.arange(1, entries.numel() + 1, dtype=torch.float64)
    roundoff = 16 * torch.finfo(tensor.dtype).eps if is_inexact(tensor.dtype) else 0.0
    return {
        "kind": f"{name_of(tensor.dtype)}{list(tensor.shape)}",
        "sums": [float(entries @ (frequency * places).cos()) for frequency in _FREQUENCIES],
        "noise": float(entries.norm()) * min(max(roundoff, 1e-11), 1e-3),
    }


def _same_fingerprint(now: Mapping[str, Any], recorded: Mapping[str, Any]) -> bool:
    return now["kind"] == recorded["kind"] and all(
        math.isclose(own, other, rel_tol=0, abs_tol=now["noise"])
        for own, other in zip(now["sums"], recorded["sums"], strict=False)
    )
