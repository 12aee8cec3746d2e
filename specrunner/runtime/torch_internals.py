"""Every use of a private name of torch, so that a new torch release can break only this file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload, OpOverloadPacket
from torch.autograd.graph import _engine_run_backward
from torch.nn.modules import module as module_hooks
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

TORCH_FOLDER = Path(torch.__file__).parent
CALL_FORWARDING_FILES = frozenset(
    str(TORCH_FOLDER / name)
    for name in (
        "__init__.py",
        "_jit_internal.py",
        "_library/custom_ops.py",
        "_ops.py",
        "autograd/function.py",
        "nn/modules/container.py",
        "nn/modules/module.py",
        "nn/parallel/distributed.py",
        "nn/utils/stateless.py",
        "_functorch/functional_call.py",
        "utils/_contextlib.py",
    )
)
"""Files whose functions only pass a call on, and so are left out of the stacks that we show."""
OPTIMIZER_CAPTURE_CHECK = "_accelerator_graph_capture_health_check"
"""The method by which an optimizer asks whether a GPU is capturing a graph."""

# Autograd


def run_backward(
    outputs: tuple[Tensor, ...],
    gradients: tuple[Tensor, ...],
    inputs: Sequence[Tensor],
    *,
    create_graph: bool,
) -> Sequence[Tensor | None]:
    """`torch.autograd.grad` with `retain_graph` and `allow_unused`.

    The public function imports sympy, which takes as long as a thousand small checks, to compare shapes that
    the engine compares again.
    """
    return _engine_run_backward(
        outputs, gradients, True, create_graph, tuple(inputs), True, accumulate_grad=False
    )


def accumulate_gradients(outputs: tuple[Tensor, ...], gradients: tuple[Tensor, ...]) -> None:
    """`torch.autograd.backward`, likewise without the import."""
    _engine_run_backward(outputs, gradients, False, False, (), allow_unreachable=True, accumulate_grad=True)


def version_of(tensor: Tensor) -> int:
    """A count that goes up with each write to the tensor in place."""
    return tensor._version


def newest_node() -> int:
    """The sequence number of the last node that this thread added to an autograd graph."""
    return torch._C._autograd._get_sequence_nr() - 1


def running_node() -> tuple[str, int] | None:
    """In a backward, the name and sequence number of the node that is running."""
    node = torch._C._current_autograd_node()
    return (node.name(), node._sequence_nr()) if node else None


# Operators

Overload: TypeAlias = OpOverload


class Interceptor(TorchDispatchMode):
    """Inside a `with`, every operator goes through `call`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        """Runs the operator `op`, whose name is such as `add_`."""
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes a second, only to switch it off.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return self.call(func.overloadpacket.__name__, func, args, kwargs or {})


class OperatorNames(Interceptor):
    """Notes the name of each operator that runs."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        self.names.add(name)
        return op(*args, **kwargs)


def overloads_of(op: Any) -> list[Overload]:
    """The overloads of a registered operator or a `custom_op`, and none for anything else."""
    if isinstance(op, CustomOpDef):
        op = op._opoverload
    if isinstance(op, OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]
    return [op] if isinstance(op, OpOverload) else []


def schema_of(overload: Any) -> Any:
    """An overload's `FunctionSchema`, with its `arguments` and `is_mutable`."""
    return overload._schema


def operator_schemas(op: Any) -> list[Any]:
    """The schemas of an operator, or of the one behind a function such as `torch.add`. Else none."""
    if inspect.isbuiltin(op) and (op.__module__ or "").startswith("torch"):
        op = getattr(torch.ops.aten, op.__name__, None)
    return [schema_of(overload) for overload in overloads_of(op)]


# Pytrees


def pytree_children(value: Any) -> tuple[dict[str, Any], Callable[[list[Any]], Any]] | None:
    """For an instance of a class that is registered as a pytree node: its children, and how to rebuild it.

    Each child stands under the text that picks it, such as `.boxes`, or under `[0]` if the class has no keys.
    """
    if (node := pytree.SUPPORTED_NODES.get(type(value))) is None:
        return None
    if node.flatten_with_keys_fn:
        keyed, context = node.flatten_with_keys_fn(value)
        found = {str(key).replace("'", '"'): child for key, child in keyed}
    else:
        plain, context = node.flatten_fn(value)
        found = {f"[{index}]": child for index, child in enumerate(plain)}
    return found, lambda changed: node.unflatten_fn(changed, context)


# Modules

BatchNorm: TypeAlias = _BatchNorm
DDP_IGNORED = "_ddp_params_and_buffers_to_ignore"
"""The attribute of a module that names what DDP leaves alone."""


def check_batch_norm_input(layer: BatchNorm, tensor: Tensor) -> None:
    """Raises as the layer does for an input with the wrong number of axes."""
    layer._check_input_dim(tensor)


def child_slots(module: nn.Module) -> dict[str, nn.Module | None]:
    """The module's own table of layers. Unlike `named_children`, it has a shared layer under each name."""
    return module._modules


def buffer_slots(module: nn.Module) -> dict[str, Tensor | None]:
    """The module's own table of buffers, which can be written to."""
    return module._buffers


class _ScriptAttributes:
    """A TorchScript module keeps its parameters, buffers and other attributes together, in C++."""

    def __init__(self, module: Any) -> None:
        self._native = module._c

    def items(self) -> list[tuple[str, Any]]:
        return list(vars(torch._C)["_jit_debug_module_iterators"](self._native)["named_attributes"])

    def __getitem__(self, name: str) -> Any:
        return self._native.getattr(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._native.setattr(name, value)


_BOOKKEEPING = frozenset(vars(nn.Module()))


def attribute_slots(module: nn.Module) -> list[tuple[Any, str, Any]]:
    """A module's own parameters, buffers and plain attributes: a table to write to, a key, and the value."""
    tables: list[Any] = [module._parameters, module._buffers, vars(module)]
    if isinstance(module, torch.jit.ScriptModule):
        tables = [_ScriptAttributes(module)]
    return [
        (table, key, value) for table in tables for key, value in table.items() if key not in _BOOKKEEPING
    ]


def non_persistent_buffers(module: nn.Module) -> list[Tensor | None]:
    """The buffers of a module and its layers that its state dict leaves out."""
    return [
        layer._buffers.get(name) for layer in module.modules() for name in layer._non_persistent_buffers_set
    ]


def replicate(module: nn.Module, tensors: Mapping[int, Tensor]) -> nn.Module:
    """A replica as `nn.DataParallel` makes one. `tensors` has each parameter's and buffer's copy, by `id`."""
    copies: dict[int, Any] = {id(each): each._replicate_for_data_parallel() for each in module.modules()}
    copies |= tensors
    for layer in module.modules():
        replica = copies[id(layer)]
        for name, member in (*layer._modules.items(), *layer._parameters.items(), *layer._buffers.items()):
            if member is not None:
                setattr(replica, name, copies[id(member)])
            elif name in layer._parameters:
                replica.register_parameter(name, None)
    first: nn.Module = copies[id(module)]
    return first


# The state of the process


def autograd_uses_threads() -> bool:
    """What `torch.autograd.set_multithreading_enabled` sets."""
    return torch._C._is_multithreading_enabled()


def open_contexts() -> tuple[object, ...]:
    """Changes when code leaves a dual level, a saved-tensor hook, a mode or a global module hook behind."""
    hooks = ("_global_forward_hooks", "_global_forward_pre_hooks", "_global_backward_hooks")
    return (
        torch.autograd.forward_ad._current_level,
        torch._C._autograd._top_saved_tensors_default_hooks(False),
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        sum(len(getattr(module_hooks, name, ())) for name in hooks),
    )


_PRECISIONS = [
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
]
_SWITCHES = (
    "cublas_allow_fp16_accumulation",
    "cpu_allow_fp16_reduced_precision_reduction",
    "cudnn_enabled",
    "cudnn_deterministic",
    "cudnn_depthwise_kernel",
    "deterministic_fill_uninitialized_memory",
    "linalg_preferred_backend",
    "math_sdp_allow_fp16_bf16_reduction",
    "mkldnn_enabled",
    "mkldnn_deterministic",
    "nnpack_enabled",
    "onednn_allow_tf32",
    "qengine",
    "sdp_priority_order",
)


def backend_switches() -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
    """How to read and write each switch of precision, kernels and attention that this torch has.

    An `fp32_precision` comes before those that inherit from it. The public properties leave some of these
    out, and take ten times as long to read.
    """
    native = vars(torch._C)
    switches: dict[str, tuple[Any, Any]] = {
        f"fp32_precision_{backend}_{op}": (
            functools.partial(native["_get_fp32_precision_getter"], backend, op),
            functools.partial(native["_set_fp32_precision_setter"], backend, op),
        )
        for backend, op in _PRECISIONS
    }
    for name in _SWITCHES:
        switches[name] = native.get(f"_get_{name}"), native.get(f"_set_{name}")
    for kernel in ("flash", "mem_efficient", "math", "cudnn", "overrideable"):
        switches[f"{kernel}_sdp"] = native[f"_get_{kernel}_sdp_enabled"], native[f"_set_sdp_use_{kernel}"]
    for dtype in ("fp16", "bf16"):
        name = f"allow_{dtype}_reduced_precision_reduction"
        write = functools.partial(setattr, torch.backends.cuda.matmul, name)
        switches[name] = native[f"_get_cublas_{name}"], write
    return {name: accessors for name, accessors in switches.items() if all(accessors)}


_PRIVATE_BUT_PATCHABLE = ("torch._C", "torch._C._nn", "torch._tensor", "torch._VF")
_NEVER_PATCHED = ("torch.ops", "torch.classes")


def is_patchable(module: str) -> bool:
    """Whether this is a module of torch through which ops reach its functions and classes."""
    is_public = module.partition(".")[0] == "torch" and "._" not in module
    return (is_public and not module.startswith(_NEVER_PATCHED)) or module in _PRIVATE_BUT_PATCHABLE


def is_rebound_by_torch(owner: object, name: str, old: object, new: object) -> bool:
    """Whether torch itself makes this replacement while it is used, with no change in what an op computes."""
    if owner is torch and name == "Storage":
        return True  # It follows the default dtype.
    if not inspect.isfunction(new):
        return False
    if owner is nn.Module and new.__module__ == "torch._dynamo.mutation_guard":
        return True
    # The compiler keeps itself out of some functions, and each optimizer adds hooks to its own `step`.
    is_harmless = "_torchdynamo_disable" in vars(new) or (name == "step" and "hooked" in vars(new))
    return is_harmless and inspect.unwrap(new) is inspect.unwrap(old)  # type: ignore[arg-type]


# The compiler. It takes seconds to import, so each function imports what it needs.


def preload_for_training() -> None:
    """Imports what the first optimizer or DDP wrapper would, so that forked ranks need not."""
    dynamo = importlib.import_module("torch._dynamo")
    # Two things that some versions of torch do in each rank, which copy a sixth of the pages that it touches.
    with contextlib.suppress(ImportError):
        importlib.import_module("torch.profiler._cupti_monitor")
    with contextlib.suppress(AttributeError):
        dynamo.trace_rules.clear_lru_cache()


@contextlib.contextmanager
def compiling_like_eager() -> Iterator[None]:
    """Turns off the two features of the compiler that would make a comparison with eager code wrong."""
    from torch._functorch import config as functorch_config
    from torch._inductor import config as inductor_config

    with (
        # Inductor would draw other random numbers than eager code does from the same seed.
        inductor_config.patch(fallback_random=True),
        # The key of this cache misses an edit to the backward of a custom operator.
        functorch_config.patch(enable_autograd_cache=False),
    ):
        yield


def compiled_graphs() -> int:
    """How many graphs `torch.compile` has captured in this process."""
    from torch._dynamo.utils import counters

    return int(counters["stats"]["unique_graphs"])


def lacks_cxx_compiler(error: BaseException) -> bool:
    """Whether `torch.compile` raised this because it found no C++ compiler."""
    from torch._inductor.exc import InvalidCxxCompiler

    return InvalidCxxCompiler.__name__ in str(error)
