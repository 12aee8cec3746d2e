"""Loads `op: {file: ...}`: a `.pt2` file, TorchScript, ONNX, a Hugging Face folder or a pickled module."""

from __future__ import annotations

import copy
import dataclasses
import functools
import importlib
import importlib.util
import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.core.setups import Setup
from specrunner.core.values import Saved, saved_model_in
from specrunner.core.wording import counted, listed
from specrunner.runtime.errors import BuildError, describe, is_out_of_memory
from specrunner.runtime.files import archive_entries, existing, refuse_lfs_pointer
from specrunner.runtime.names import resolve
from specrunner.runtime.onnx_models import OnnxModel, open_session
from specrunner.runtime.signatures import Wanted, require_fit
from specrunner.runtime.tensors import name_of

_CPU = torch.device("cpu")
_CLASS_MODULE = re.compile(rb'\\"type\\": \\"([\w.]+)\.\w+\\"')
_HAS_MODES = re.compile(r"aten[.:]+(dropout_?|feature_dropout_?|batch_norm)\b")
_KINDS = "A saved model is a `.pt2` file, TorchScript, an `.onnx` file or a Hugging Face folder."


@dataclass(frozen=True, slots=True)
class SavedModel:
    """A file that has been read."""

    fresh: Callable[[], nn.Module]
    """Gives a module that shares no tensor with an earlier one."""
    dtype: str
    wanted: tuple[Wanted, ...] = ()
    """Its tensor inputs, where the format records them."""
    was_training: bool = False
    """Dropout or batch statistics are part of its graph, and no switch turns them off."""


def saved_model(saved: Saved, folder: str, device: torch.device = _CPU) -> SavedModel:
    """Reads the file, or finds it among the last that were read."""
    path = existing(saved.path, folder, or_folder=True)
    stamp = tuple((each.stat().st_mtime_ns, each.stat().st_size) for each in (path, *path.glob("*")))
    return _read(saved, path, device, stamp)


def in_own_dtype(setup: Setup) -> Setup:
    """The setup with the dtype of its saved model, if the author wrote none."""
    if not setup.own_dtype or not (saved := saved_model_in(setup.op)):
        return setup
    for module in setup.imports:
        resolve(module.dotted)
    return dataclasses.replace(setup, dtype=saved_model(saved, setup.folder).dtype, own_dtype=False)


# Two, for an op and its reference.
@functools.lru_cache(maxsize=2)
def _read(saved: Saved, path: Path, device: torch.device, stamp: object) -> SavedModel:
    with _loading(saved.path):
        if path.is_dir():
            return _hugging_face(path, saved)
        refuse_lfs_pointer(path, f"`{saved.path}`")
        if not saved.has_gradients:
            return _onnx(path, saved, device)
        names = {name.partition("/")[2] for name in archive_entries(path)}
        if "constants.pkl" in names:
            return _script(path)
        if "archive_format" in names:
            return _exported(path, saved, device)
        return _pickled(path, saved)


@contextmanager
def _loading(shown: str) -> Iterator[None]:
    """Whatever a loader raises, no op has run yet."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except BuildError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise BuildError(f"`{shown}` cannot be loaded: {describe(error)}") from error


def _package(name: str, extra: str, shown: str) -> Any:
    if importlib.util.find_spec(name) is None:
        raise BuildError(
            f'`{shown}` needs the package {name}. Install it with: pip install "torch-specrunner[{extra}]"'
        )
    return importlib.import_module(name)


def _first_floating(dtypes: Iterable[torch.dtype | None]) -> str:
    return name_of(next((each for each in dtypes if each and each.is_floating_point), torch.float32))


def _dtype_of(module: nn.Module) -> str:
    return _first_floating(each.dtype for each in (*module.parameters(), *module.buffers()))


def _copies(module: nn.Module) -> SavedModel:
    module.eval()
    return SavedModel(lambda: copy.deepcopy(module), _dtype_of(module))


def _script(path: Path) -> SavedModel:
    def load() -> nn.Module:
        # The parameters of a copy would be no leaves, so each module comes from the file.
        with _loading(path.name):
            module: nn.Module = torch.jit.load(path, map_location="cpu")
        return module.eval()

    module: Any = load()
    nodes = module.inlined_graph.nodes() if hasattr(module, "forward") else ()

    def arguments(node: Any) -> list[Any]:
        # Only constants have a value, and running statistics are none.
        return [each.toIValue() if each.node().kind() == "prim::Constant" else each for each in node.inputs()]

    calls = ((node.kind(), arguments(node)) for node in nodes if _HAS_MODES.match(node.kind()))
    return SavedModel(load, _dtype_of(module), was_training=any(_is_training(*call) for call in calls))


def _exported(path: Path, saved: Saved, device: torch.device) -> SavedModel:
    program = _program(path, saved)
    if device.type != "cpu":
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(program, device)
    examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    wanted = tuple(
        Wanted(name, tuple(size if isinstance(size, int) else None for size in example.shape), example.dtype)
        for name in program.graph_signature.user_inputs
        if isinstance(name, str) and isinstance(example := examples.get(name), Tensor)
    )
    in_spec = program.call_spec.in_spec
    slots, named_slots = in_spec.unflatten([None] * in_spec.num_leaves)

    def check_arguments(_: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        if len(args) != len(slots) or kwargs.keys() != named_slots.keys():
            raise BuildError(
                f"`{saved.path}` takes {counted(len(slots), 'value')} under `inputs`, and "
                f"{listed(named_slots, 12)} under `options`. "
                f"The test has {len(args)}, and {listed(kwargs, 12)}."
            )
        is_flat = all(each is None for each in (*slots, *named_slots.values()))
        if is_flat and len(wanted) == in_spec.num_leaves:
            require_fit(saved.path, wanted, [*args, *(kwargs[name] for name in named_slots)])

    original = program.module()

    def fresh() -> nn.Module:
        with _loading(saved.path):
            module: Any = copy.deepcopy(original)
        # torch's own two raise, since the mode was fixed at export.
        module.train = lambda mode=True: nn.Module.train(module, mode)
        module.eval = lambda: module.train(False)
        module.register_forward_pre_hook(check_arguments, prepend=True, with_kwargs=True)
        evaluating: nn.Module = module.eval()
        return evaluating

    dtype = _first_floating(
        [*(each.dtype for each in original.parameters()), *(each.dtype for each in wanted)]
    )
    calls = ((str(node.target), node.args) for node in program.graph.nodes)
    return SavedModel(
        fresh, dtype, wanted, any(_is_training(*call) for call in calls if _HAS_MODES.match(call[0]))
    )


def _program(path: Path, saved: Saved) -> Any:
    """A class that the program takes or returns must be registered with torch before it loads."""
    with zipfile.ZipFile(path) as archive:
        graphs = b"".join(
            archive.read(name) for name in archive.namelist() if re.search(r"/models/.*json$", name)
        )
    modules = sorted({each.decode() for each in _CLASS_MODULE.findall(graphs)} - {"builtins", "collections"})
    for module in modules:
        if module.startswith("transformers."):
            _package("transformers", "huggingface", saved.path)
            importlib.import_module(module)
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except RuntimeError as error:
        if "error when deserializing" not in str(error):
            raise
        hint = [f"It uses classes from {listed(modules)}. Name what registers them under `imports`."]
        raise BuildError(
            f"`{saved.path}` cannot be loaded by torch {torch.__version__}. "
            "It is damaged, comes from another "
            "version, or needs a module that registers an operator or a class.",
            *hint * bool(modules),
        ) from error


def _is_training(operator: str, args: Sequence[Any]) -> bool:
    """For a call of dropout or batch norm. Without running statistics, batch norm has only one mode."""
    return (
        bool(args[1]) and args[2] is True
        if "dropout" in operator
        else args[3] is not None and args[5] is True
    )


def _onnx(path: Path, saved: Saved, device: torch.device) -> SavedModel:
    session = open_session(_package("onnxruntime", "onnx", saved.path), path, device)
    model = OnnxModel(session, saved.path).eval()
    dtype = _first_floating(each.dtype for each in (*model.wanted, *model.outputs))
    return SavedModel(lambda: copy.deepcopy(model), dtype, tuple(model.wanted))


def _hugging_face(path: Path, saved: Saved) -> SavedModel:
    if not (path / "config.json").is_file():
        raise BuildError(f"`{saved.path}` is a folder with no `config.json`. {_KINDS}")
    for file in (*path.glob("*.safetensors"), *path.glob("*.bin")):
        refuse_lfs_pointer(file, f"`{file.name}` in `{saved.path}`")
    transformers = _package("transformers", "huggingface", saved.path)
    config = json.loads((path / "config.json").read_bytes())
    own_code = [name for name in config.get("auto_map", ()) if name.startswith("AutoModel")]
    # The class that it was saved from has its head, which `AutoModel` would drop.
    known = [name for name in config.get("architectures") or () if hasattr(transformers, name)]
    if own_code and not known and not saved.trusted:
        raise _untrusted(saved, "brings code of its own")
    kind = known[0] if known else max(own_code, key=len, default="AutoModel")
    transformers.utils.logging.disable_progress_bar()
    module, found = getattr(transformers, kind).from_pretrained(
        path, dtype="auto", local_files_only=True, trust_remote_code=saved.trusted, output_loading_info=True
    )
    if missing := sorted(found["missing_keys"]):
        raise BuildError(
            f"`{saved.path}` lacks weights of {kind}, which would be random: {listed(missing, 3)}."
        )
    return _copies(module)


def _pickled(path: Path, saved: Saved) -> SavedModel:
    content: Any = {}
    with path.open("rb") as file:
        is_pickle = bool(archive_entries(path)) or file.read(1) == pickle.PROTO
    if path.suffix.lower() != ".safetensors":
        if not is_pickle:
            raise BuildError(f"`{saved.path}` is damaged, or is no saved model. {_KINDS}")
        try:
            content = torch.load(path, map_location="cpu", weights_only=not saved.trusted)
        except pickle.UnpicklingError as error:
            if saved.trusted:
                raise
            raise _untrusted(saved, "holds pickled objects, and loading those can run any code") from error
    if not isinstance(content, nn.Module):
        raise BuildError(
            f"`{saved.path}` holds weights or other data, and no model that can run.",
            (
                f"Name the model's class under `op`, and write `weights: {saved.path}` and `eval: "
                "true` below it."
            ),
        )
    return _copies(content)


def _untrusted(saved: Saved, cause: str) -> BuildError:
    return BuildError(
        f"`{saved.path}` {cause}. If you trust where it comes from, write `trusted: true` beside `file`."
    )
