"""Tells whether a float32 computation runs in TensorFloat-32, as cuDNN's convolutions do by default."""

from __future__ import annotations

import re
from typing import Any

import torch

from specrunner.runtime.reruns import Computation
from specrunner.runtime.torch_internals import OperatorNames

_OPERATORS = {
    "conv": re.compile(r"convolution"),
    "rnn": re.compile(r"cudnn_rnn"),
    "matmul": re.compile(r"^(mm|addbmm|addmm|baddbmm|bmm|matmul|linear)_?$|attention"),
}


def kinds_in_tf32(device: torch.device) -> list[str]:
    """Those of `conv`, `rnn` and `matmul` that torch's switches now let this device round to 10 bits."""
    # TensorFloat-32 came with Ampere.
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] < 8:
        return []
    backends: Any = torch.backends
    switches = {"conv": backends.cudnn.conv, "rnn": backends.cudnn.rnn, "matmul": backends.cuda.matmul}
    return [kind for kind, switch in switches.items() if switch.fp32_precision == "tf32"]


def uses_tf32(computation: Computation) -> bool:
    """Whether it calls an operator of such a kind. It is run again to see, where any kind is."""
    if not (kinds := kinds_in_tf32(computation.subject.device)) or not (rerun := computation.in_own_dtype):
        return False
    rerun.attempt(context=(seen := OperatorNames()))
    return any(_OPERATORS[kind].search(name) for kind in kinds for name in seen.names)
