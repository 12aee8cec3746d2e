"""The checks of a model that its signature suggests, such as `causal`, each tried before it is written.

A promise that the signature states, by a padding mask or a cache, is written even if the module breaks it.
One that it only hints at is written if it holds, and is otherwise named in a comment.
"""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.authoring.new import Promise, Promises
from specrunner.authoring.worker.attempts import CPU, verdict_for
from specrunner.core.checks import Check
from specrunner.core.findings import Raised
from specrunner.core.results import Status
from specrunner.core.setups import Setup
from specrunner.core.values import Filled, Formula, Saved, Traits, Value
from specrunner.execute.worker.calls import Steps
from specrunner.runtime.errors import BuildError, OpRaised
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.subject import Subject

_BATCH, _LENGTH, _MOST_TOKENS = 2, 8, 32
_CAUSAL = re.compile(r"(?<!Non)Causal|Autoregressive")
_DECODER = re.compile(r"Decoder|GPT|LM")
_CACHE = re.compile(r"past(_key_values?|_kv)?|(kv_)?cache(_params)?")
_STATE = re.compile(r"hx|hidden|states?")
_PADDING_MASK = re.compile(r"attention_mask|(\w+_)?padding_mask")
_SECOND_OUTPUT = Formula("output[1]", "output[1]", {}, frozenset({"output"}))


@dataclass(frozen=True, slots=True)
class _Way:
    """One way to write a check."""

    settings: Mapping[str, Any]
    options: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Suggestion:
    check: str
    ways: Sequence[_Way]
    """The usual one first."""
    stated_by: str = ""
    """What in the signature states the promise. Empty for a hint."""


def promises_of(steps: Steps, setup: Setup) -> Promises | None:
    """The promises of the module that `setup` builds and calls, or `None` for any other op."""
    if steps.begin(f"promises {setup}", 6 * setup.timeout):
        return None
    if not isinstance(module := Subject(setup, CPU).model, nn.Module):
        return None
    model = _Model(module, setup)
    setup, kept, left_out = model.setup, [], []
    for suggestion in model.suggestions():
        promise, options = _tried(steps, setup, suggestion)
        # An op that raises for a padding mask of the usual shape takes some other kind of mask.
        is_misread = suggestion.check == "ignores_padding" and isinstance(promise.verdict.finding, Raised)
        is_broken = promise.verdict.status is Status.FAILED and suggestion.stated_by and not is_misread
        if promise.verdict.status is Status.PASSED or is_broken:
            kept.append(promise)
            setup = dataclasses.replace(setup, options={**setup.options, **options})
        elif promise.verdict.status is Status.FAILED or suggestion.stated_by:
            left_out.append(promise)
    return Promises(setup.inputs, setup.options, bool(setup.eval), tuple(kept), tuple(left_out))


def _tried(steps: Steps, setup: Setup, suggestion: _Suggestion) -> tuple[Promise, Mapping[str, Value]]:
    """The first way that passes, or else the usual one, and the options that it adds."""
    results = []
    for way in suggestion.ways:
        changed = dataclasses.replace(setup, options={**setup.options, **way.options})
        verdict = verdict_for(steps, changed, Check(suggestion.check, way.settings))
        results.append((Promise(suggestion.check, way.settings, suggestion.stated_by, verdict), way.options))
        if verdict.status is Status.PASSED:
            return results[-1]
    return results[0]


def _results(setup: Setup) -> list[Tensor]:
    """The tensors of the output, or none if the op raises."""
    try:
        return list(tensors_in(Subject(setup, CPU).forward(), "output").values())
    except (BuildError, OpRaised):
        return []


class _Model:
    """What a module's signature says about it, and a setup on which that can be checked."""

    def __init__(self, module: nn.Module, setup: Setup) -> None:
        self.module = module
        is_script = isinstance(module, torch.jit.ScriptModule)
        self.parameters = [] if is_script else list(inspect.signature(module.forward).parameters)
        flags = (getattr(each, "batch_first", None) for each in module.modules())
        inner = next((each for each in flags if isinstance(each, bool)), None)
        # A module of the user's may well transpose for a layer inside it.
        is_torchs = type(module).__module__.startswith("torch.nn.")
        self.batch_first = inner if is_torchs else getattr(module, "batch_first", None)
        self.batch_axis, self.axis = (1, 0) if self.batch_first is False else (0, 1)
        self.setup = setup
        self.tensors = {name: each for name, each in setup.inputs.items() if isinstance(each, Filled)}
        self.data = [name for name in self.tensors if "mask" not in name]
        self.has_sequences = bool(self.data) and self._suggests_sequences() and self._take_sequences()
        evaluating = dataclasses.replace(self.setup, eval=True)
        pairs = zip(_results(self.setup), _results(evaluating), strict=False)
        if not all(torch.equal(first.to_dense(), second.to_dense()) for first, second in pairs):
            self.setup = evaluating

    def suggestions(self) -> Iterator[_Suggestion]:
        if self.has_sequences:
            yield from self._causal()
            yield from self._padding()
            yield from self._cache()
        if self.data:
            stated_by = "it takes a batch of sequences" * (self.has_sequences and self._states_batch_axis())
            axis = {"axis": self.batch_axis} if self.batch_axis else {}
            yield _Suggestion("independent_samples", [_Way(axis)], stated_by)
        has_state = self.module.state_dict() or any(True for _ in self.module.buffers())
        if has_state and not isinstance(self.setup.op, Saved):
            yield _Suggestion("reloads", [_Way({})], "it has weights or buffers")

    def _named(self, pattern: re.Pattern[str]) -> str:
        return next((name for name in self.parameters if pattern.fullmatch(name)), "")

    def _states_batch_axis(self) -> bool:
        return self.batch_first is not None or "input_ids" in self.parameters

    def _suggests_sequences(self) -> bool:
        is_named = any(map(self._named, (_CACHE, _STATE, _PADDING_MASK))) or "mask" in self.parameters
        is_decoder = self._why_causal() or _DECODER.search(type(self.module).__name__)
        return bool(is_named or is_decoder or self._states_batch_axis())

    def _take_sequences(self) -> bool:
        """Gives the inputs a batch and a length, if the op takes them and its output follows."""
        is_convolution = any(isinstance(each, nn.Conv1d) for each in self.module.modules())
        has_tokens = self.tensors[self.data[0]].fill == "integers"
        for axis in (2, self.axis) if is_convolution and not has_tokens else (self.axis,):
            for widths in (-1, 1) if axis == 1 else (1, -1) if axis == 2 else (-1,):
                setup, longer = (self._with_length(n, axis, widths) for n in (_LENGTH, _LENGTH + 3))
                results, other = _results(setup), _results(longer)
                is_pooled = results and results[0].dim() < 3 and results[0].shape[:1] == (_BATCH,)
                follows = other and other[0].shape[axis : axis + 1] == (_LENGTH + 3,)
                is_fixed = results and not other and results[0].shape[axis : axis + 1] == (_LENGTH,)
                if results and (follows or (axis == self.axis and (is_pooled or is_fixed))):
                    self.setup, self.axis = setup, axis
                    return True
        return False

    def _with_length(self, length: int, axis: int, width_axis: int) -> Setup:
        """`width_axis` is where the inputs that were found have their features."""
        leading = (length, _BATCH) if axis == 0 else (_BATCH, length)
        table = next((each for each in self.module.modules() if isinstance(each, nn.Embedding)), None)
        inputs = dict(self.setup.inputs)
        for name, tensor in self.tensors.items():
            if name not in self.data:
                marks_padding = name.endswith("padding_mask")
                inputs[name] = Filled(
                    (_BATCH, length), "zeros" if marks_padding else "ones", {}, Traits("bool")
                )
            elif tensor.fill == "integers":
                tokens = {"high": min(table.num_embeddings, _MOST_TOKENS)} if table else tensor.parameters
                inputs[name] = dataclasses.replace(tensor, shape=leading, parameters=tokens)
            else:
                width = tensor.shape[width_axis if len(tensor.shape) > 1 else 0] if tensor.shape else 1
                shape = (_BATCH, width, length) if axis == 2 else (*leading, width)
                inputs[name] = dataclasses.replace(tensor, shape=shape)
        return dataclasses.replace(self.setup, inputs=inputs)

    def _along(self, **settings: Any) -> dict[str, Any]:
        return {**settings, **({} if self.axis == 1 else {"axis": self.axis})}

    def _why_causal(self) -> str:
        module = self.module
        for flag in ("causal", "is_causal"):
            if isinstance(value := getattr(module, flag, None), bool):
                return f"its `{flag}` is true" * value
        if isinstance(module, nn.RNNBase):
            return "it runs in one direction" * (not module.bidirectional)
        # An encoder with the head of a language model is causal only if it is configured as a decoder.
        is_encoder = getattr(getattr(module, "config", None), "is_decoder", None) is False
        return "its name says so" * bool(_CAUSAL.search(type(module).__name__) and not is_encoder)

    def _returns_cache(self) -> bool:
        name = self._named(_CACHE)
        if not name or "decoder_input_ids" in self.parameters:
            return False
        switch = {"use_cache": True} if "use_cache" in self.parameters else {}
        try:
            setup = dataclasses.replace(self.setup, options={**self.setup.options, **switch})
            output = Subject(setup, CPU).forward()
        except (BuildError, OpRaised):
            return False
        if isinstance(output, tuple):
            return len(output) == 2 and output[1] is not None
        return (output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)) is not None

    def _causal(self) -> Iterator[_Suggestion]:
        stated_by = self._why_causal() or "it returns a cache" * self._returns_cache()
        if stated_by or _DECODER.search(type(self.module).__name__):
            only_first = {"inputs": (self.data[0],)} if len(self.data) > 1 else {}
            yield _Suggestion("causal", [_Way(self._along()), _Way(self._along(**only_first))], stated_by)

    def _padding(self) -> Iterator[_Suggestion]:
        stated = self._named(_PADDING_MASK)
        if not (name := stated or "mask" * ("mask" in self.parameters)):
            return
        settings = self._along(**{} if name == "attention_mask" else {"mask": name})
        if (covered := name.removesuffix("_key_padding_mask")) in self.data and len(self.data) > 1:
            settings["inputs"] = (covered,)
        ways = [_Way(settings)]
        if name not in self.setup.inputs:
            # True at real positions, true at padding, and added to the scores.
            masks = (("ones", "bool"), ("zeros", "bool"), ("zeros", None))
            shape = _BATCH, _LENGTH
            ways += (_Way(settings, {name: Filled(shape, fill, {}, Traits(dtype))}) for fill, dtype in masks)
        # The decoder of an encoder-decoder has masks of its own, so no one mask keeps the padding out.
        has_decoder = "decoder_input_ids" in self.parameters or isinstance(self.module, nn.Transformer)
        yield _Suggestion("ignores_padding", ways, f"it takes `{name}`" * bool(stated and not has_decoder))

    def _cache(self) -> Iterator[_Suggestion]:
        is_recurrent = isinstance(self.module, nn.RNNBase)
        name = self._named(_CACHE) if self._returns_cache() else self._named(_STATE)
        if not name or name in self.setup.inputs or (is_recurrent and not self._why_causal()):
            return
        if isinstance(Subject(self.setup, CPU).forward(), tuple):
            settings = self._along(argument=name, returned=_SECOND_OUTPUT)
        else:
            settings = self._along(**{} if name == "past_key_values" else {"argument": name})
        is_stated = is_recurrent or _CACHE.fullmatch(name)
        yield _Suggestion("same_with_cache", [_Way(settings)], f"it takes `{name}`" * bool(is_stated))
