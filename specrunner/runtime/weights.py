"""Setting a module's parameters as the spec asks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.core.setups import Weights
from specrunner.core.values import Stored
from specrunner.core.wording import listed, suggestion
from specrunner.runtime.errors import BuildError, spec_code
from specrunner.runtime.files import read_state
from specrunner.runtime.inputs import Values
from specrunner.runtime.seeds import derived_seed, stream


@torch.no_grad()
def load_weights(module: nn.Module, weights: Weights, values: Values) -> None:
    """Applies the `weights` key: a file, `random`, or values by name."""
    if isinstance(weights, Stored):
        _load_file(module, read_state(weights, values.setup.folder), weights.path)
    elif isinstance(weights, str):
        _randomise(module, values.setup.seed)
    else:
        state = module.state_dict()
        for name, value in weights.items():
            if name not in state:
                hint = suggestion(name, state) or f" It has: {', '.join(list(state)[:12]) or 'none'}."
                raise BuildError(f"`weights` names `{name}`, which the module does not have.{hint}")
            _assign(state[name], values.build(value, f"weights.{name}"), name)


@torch.no_grad()
def move_off_constants(parameters: Mapping[str, Tensor], seed: int) -> None:
    """Gives random values to parameters whose entries are all the same.

    Weights that start as all ones or all zeros can hide a wrong backward.
    """
    for name, parameter in parameters.items():
        if not parameter.requires_grad or not parameter.numel() or parameter.layout is not torch.strided:
            continue
        first = parameter[(0,) * parameter.dim()].item()
        if bool((parameter == first).all()):
            random = stream(derived_seed(seed, f"weights.{name}", 0))
            share = torch.as_tensor(random.uniform(0.1, 0.4, tuple(parameter.shape)), dtype=torch.float64)
            # Towards zero from a constant and upwards from zero, so that scales and probabilities stay valid.
            parameter.copy_(first * (1 - share) if first else share)


def training_mode_notes(module: nn.Module) -> Iterator[str]:
    """Warns if the module has a layer that acts as in training."""
    for name, layer in module.named_modules():
        kind = type(layer).__name__
        is_dropout = "Dropout" in kind and getattr(layer, "p", 1) > 0
        if layer.training and (is_dropout or "BatchNorm" in kind):
            yield (
                f"{f'`{name}`' if name else 'The op'} is a {kind} in training mode. "
                "Write `eval: true` to run the model as it is used, or `eval: false` if you mean this."
            )
            return


def _load_file(module: nn.Module, state: dict[str, Tensor], path: str) -> None:
    own = {name: entry for name, entry in module.state_dict().items() if isinstance(entry, Tensor)}
    # safetensors keeps one name for weights that are tied.
    loaded = {own[name].data_ptr() for name in state if name in own}
    missing = [name for name, tensor in own.items() if name not in state and tensor.data_ptr() not in loaded]
    foreign = [name for name in state if name not in own]
    if missing or foreign:
        problems = [
            f"{label} {listed(names, 3)}"
            for label, names in (("lacks", missing), ("holds the unknown", foreign))
            if names
        ]
        wrapped = bool(foreign) and all(name.removeprefix("module.") in own for name in foreign)
        hint = ["It was saved from a parallel wrapper. Save `wrapper.module.state_dict()`."] * wrapped
        raise BuildError(f"`{path}` does not fit the module: it {' and '.join(problems)}.", *hint)
    with spec_code(f"Loading `{path}` into the module"):
        for name, tensor in state.items():
            _assign(own[name], tensor, name)


def _randomise(module: nn.Module, seed: int) -> None:
    if next(module.parameters(), None) is None:
        raise BuildError("`weights: random` has no effect, since the module has no parameters. Remove it.")
    for name, parameter in module.named_parameters():
        drawn = stream(derived_seed(seed, f"weights.{name}", 0)).standard_normal(tuple(parameter.shape))
        # Dividing by the root of the fan-in keeps a deep stack's activations near 1.
        parameter.copy_(torch.as_tensor(drawn) / math.sqrt(max(math.prod(parameter.shape[1:]), 1)))


def _assign(target: Tensor, value: Any, name: str) -> None:
    with spec_code(f"Setting the weight `{name}`"):
        source = value if isinstance(value, Tensor) else torch.as_tensor(value, dtype=target.dtype)
        if source.shape != target.shape and not isinstance(value, int | float):
            raise BuildError(
                f"The weight `{name}` has shape {list(target.shape)}, but is given {list(source.shape)}."
            )
        target.copy_(source)
