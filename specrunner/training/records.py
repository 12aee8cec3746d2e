"""What ranks tell the evaluators, and how its tensors travel.

Tensors travel apart from the record, under the hash of their bytes. What ranks agree on is sent once.
"""

from __future__ import annotations

import hashlib
import io
import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

Kind: TypeAlias = Literal["gradients", "parameters", "buffers", "optimizer", "attributes"]
Named: TypeAlias = dict[str, Tensor]


@dataclass(slots=True)
class LossAndGradients:
    """What one forward and backward of a step gave."""

    loss: float | None
    """Weighted, so that the mean over the ranks is the whole batch's. `None` within the user's own step."""
    gradients: Named


@dataclass(slots=True)
class Step:
    """One rank after one step, with the kinds of tensor that some check asked for. Step 0 is the start."""

    number: int
    synchronised: bool = True
    evaluations: list[LossAndGradients] = field(default_factory=list)
    """One, unless the optimizer asks for the loss again."""
    state: dict[Kind, Named] = field(default_factory=dict)
    loss: float = math.nan
    """The weighted loss with which the step began."""


@dataclass(frozen=True, slots=True)
class Trained:
    """The training that the checks share has ended."""

    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Report:
    """What one check's recorder has found on one rank."""

    case: int
    content: Any
    clipping: tuple[float, float] | None = None
    """If the check's training clips gradients: the limit, and the largest norm."""


Record: TypeAlias = Step | Trained | Report


def pack(record: Record) -> tuple[bytes, dict[bytes, bytes]]:
    """The record, and its tensors by their hashes."""
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(record)
    return file.getvalue(), packer.blobs


def unpack(packed: list[bytes], blobs: Mapping[bytes, bytes]) -> list[Record]:
    """The records that `pack` packed. Equal tensors come out as one object."""
    tensors = {digest: _tensor(pickle.loads(blob)) for digest, blob in blobs.items()}
    return [_Unpacker(each, tensors).load() for each in packed]


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.blobs: dict[bytes, bytes] = {}

    def persistent_id(self, value: object) -> bytes | None:
        if not isinstance(value, Tensor):
            return None
        blob = pickle.dumps(_plain(value.detach().cpu()), pickle.HIGHEST_PROTOCOL)
        digest = hashlib.sha256(blob).digest()
        self.blobs[digest] = blob
        return digest


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, tensors: Mapping[bytes, Tensor]) -> None:
        super().__init__(io.BytesIO(packed))
        self._tensors = tensors

    def persistent_load(self, digest: bytes) -> Tensor:
        return self._tensors[digest]


def _plain(tensor: Tensor) -> tuple[Any, ...]:
    """`torch.save` would take ten times as long for a small tensor, and give equal ones different bytes."""
    if tensor.is_sparse:
        tensor = tensor.coalesce()
        return None, tuple(tensor.shape), (_plain(tensor.indices()), _plain(tensor.values()))
    dense = (tensor.dequantize() if tensor.is_quantized else tensor).to_dense().resolve_conj().resolve_neg()
    flat = dense.contiguous().as_strided((dense.numel(),), (1,))
    return dense.dtype, tuple(dense.shape), flat.view(torch.uint8).numpy().tobytes()


def _tensor(plain: tuple[Any, ...]) -> Tensor:
    dtype, shape, content = plain
    if dtype is None:
        indices, values = map(_tensor, content)
        return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=True, check_invariants=False)
    flat = torch.empty(len(content) // dtype.itemsize, dtype=dtype)
    flat.view(torch.uint8).numpy()[:] = np.frombuffer(content, np.uint8)
    return flat.reshape(shape)
