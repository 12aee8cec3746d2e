"""`mode: tensor_parallel`: the op is sharded by a `plan`, or by the user's `wrap`."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

from specrunner.core.wording import suggestion
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.nested import map_tensors
from specrunner.training.modes.custom import Custom


class TensorParallel(Custom):
    """Applies the `plan` with torch's own styles."""

    def wrap(self, module: nn.Module) -> nn.Module:
        if not self.settings.plan:
            return super().wrap(module)
        mesh = self.context.mesh
        mesh = mesh[self.settings.plan_axes[0]] if mesh.ndim > 1 else mesh
        styles = _styles(module, self.settings.plan)
        head = _head(module, styles)
        for name, word in styles.items():
            layer = module.get_submodule(name)
            if word == "sequence":
                _keep_whole_outside(layer, mesh)
                style: ParallelStyle = SequenceParallel()
            else:
                style = _style(name, layer, word, mesh.size(), is_head=name == head)
            with op_code(f"sharding of `{name}`"):
                parallelize_module(layer, mesh, style, src_data_rank=None)
        self.context.along_data.average_gradients(module.parameters())
        return module


def _styles(module: nn.Module, plan: Mapping[str, str]) -> dict[str, str]:
    """The style of each layer that the plan names. torch would only warn of a name that fits none."""
    names = [name for name, _ in module.named_modules()]
    found: dict[str, str] = {}
    for pattern, style in plan.items():
        wanted = pattern.split(".")
        fitting = [
            name
            for name in names
            if len(parts := name.split(".")) == len(wanted) and all(map(fnmatchcase, parts, wanted))
        ]
        if not fitting:
            raise BuildError(
                f"The `plan` names `{pattern}`, which is no layer of the op.{suggestion(pattern, names)}"
            )
        found |= dict.fromkeys(fitting, style)
    return found


def _head(module: nn.Module, styles: Mapping[str, str]) -> str | None:
    """The op's last layer with weights, unless a `rowwise` one beside it may take its output."""
    last = next(name for name, _ in reversed(list(module.named_parameters(remove_duplicate=False))))
    layer = last.rpartition(".")[0]
    parent = layer.rpartition(".")[0]
    has_partner = any(
        style == "rowwise"
        and name.rpartition(".")[0] == parent
        and isinstance(module.get_submodule(name), nn.Linear)
        for name, style in styles.items()
    )
    is_in_order = isinstance(module.get_submodule(parent), nn.Sequential)
    return None if has_partner and not is_in_order else layer


def _style(name: str, layer: nn.Module, word: str, ranks: int, *, is_head: bool) -> ParallelStyle:
    if not isinstance(layer, nn.Linear | nn.Embedding):
        raise BuildError(
            f"`{word}` is for `nn.Linear` and `nn.Embedding`, but `{name}` is a {type(layer).__name__}.",
            "Name the layers inside it, or shard it with `wrap`.",
        )
    if isinstance(layer, nn.Embedding) or (is_head and word == "colwise"):
        kind = ColwiseParallel if word == "colwise" else RowwiseParallel
        return kind(input_layouts=Replicate(), output_layouts=Replicate())
    features = layer.out_features if word == "colwise" else layer.in_features
    if features % ranks:
        raise BuildError(f"`{name}` cannot be `{word}`: {ranks} ranks do not divide its {features} features.")
    return ColwiseParallel() if word == "colwise" else RowwiseParallel()


def _keep_whole_outside(layer: nn.Module, mesh: DeviceMesh) -> None:
    """Its neighbours in a plan work on whole sequences, so the layer cuts its input and joins its output."""

    def replicated(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return DTensor.from_local(args[0], mesh, [Replicate()], run_check=False), *args[1:]

    def joined(_: str, tensor: Tensor) -> Tensor:
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    layer.register_forward_pre_hook(replicated)
    layer.register_forward_hook(lambda _, __, output: map_tensors(joined, output, ""))
