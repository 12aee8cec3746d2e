"""An op with its arguments, ready to be called."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import CoroutineType, GeneratorType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from specrunner.core.modes import TRAINING_MODES
from specrunner.core.setups import Setup
from specrunner.core.values import Formula, Stored, Value, saved_model_in
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.inputs import Arguments, Values
from specrunner.runtime.names import resolve, used_by
from specrunner.runtime.nested import leaves
from specrunner.runtime.ops import build_op
from specrunner.runtime.saved_models import in_own_dtype
from specrunner.runtime.seeds import derived_seed, seed_globals
from specrunner.runtime.tensors import dtype_named, is_inexact, name_of, widest
from specrunner.runtime.threads import THREADS
from specrunner.runtime.weights import load_weights, move_off_constants, training_mode_notes


class Subject:
    """A freshly built op and one draw of its arguments. The op is the same for every draw."""

    def __init__(
        self,
        setup: Setup,
        device: torch.device,
        draw: int = 0,
        op_seed: int | None = None,
        *,
        wide: bool = False,
    ) -> None:
        self.setup = setup = in_own_dtype(setup)
        self.device = device
        self.draw = draw
        for module in setup.imports:
            resolve(module.dotted)
        self.values = Values(setup, device, draw, wide=wide)
        self.arguments = Arguments.drawn(self.values)
        self.saved = saved_model_in(setup.op)
        if self.saved and not self.saved.has_gradients:
            self.arguments = self.arguments.map(lambda _, tensor: tensor.detach())
        seed_globals(setup.seed if op_seed is None else op_seed, device)
        self.model = build_op(setup.op, self.values if draw == 0 else Values(setup, device, 0, wide=wide))
        self.perturb: Callable[[Tensor], Tensor] | None = None
        """While noise is measured, this moves the tensors that a check makes, such as incoming gradients."""
        self.aliases: Mapping[str, str] = {}
        """Other names for its parameters and buffers: for a reference, those of the op."""
        self.output: Any = None
        """What `forward` last returned, for the debugger."""
        self._call = setup.call and self.values.function(setup.call, ["model", *self.arguments.named])
        self._prepare_modules()
        THREADS.take_if_large(self.tensors)

    def rebuilt(self, *, wide: bool) -> Subject:
        """The same op and arguments built anew. With `wide`, all are float64, and autocast is off."""
        setup = dataclasses.replace(self.setup, weights=None)
        if wide:
            dtype = dtype_named(setup.dtype)
            setup = dataclasses.replace(
                setup,
                dtype=name_of(widest(dtype) if is_inexact(dtype) else dtype),
                settings=dataclasses.replace(setup.settings, autocast=None),
            )
        subject = Subject(setup, self.device, self.draw, wide=wide)
        subject.aliases = self.aliases
        for old, new in zip(self.modules().values(), subject.modules().values(), strict=True):
            if not old.training:
                new.eval()
        return subject

    def next_draw(self, described: Mapping[str, Value] | None = None) -> Arguments:
        """The arguments of the next draw, with some of them described anew."""
        groups: dict[str, Any] = {
            group: {
                name: (described or {}).get(name, value) for name, value in getattr(self.setup, group).items()
            }
            for group in ("inputs", "options", "given")
        }
        setup = dataclasses.replace(self.setup, **groups)
        return Arguments.drawn(Values(setup, self.device, self.draw + 1, wide=self.values.maker.wide))

    def modules(self) -> dict[str, nn.Module]:
        """The op and any modules among its arguments, by the prefix of their parameters' names."""
        found = {"": self.model} if isinstance(self.model, nn.Module) else {}
        for name, value in self.arguments.named.items():
            found |= {f"{full}.": leaf for full, leaf in leaves(value, name) if isinstance(leaf, nn.Module)}
        return found

    def parameters(self) -> dict[str, Tensor]:
        """The parameters of the op and of any modules among its arguments."""
        return self._state(nn.Module.named_parameters)

    def buffers(self, *, saved_only: bool = False) -> dict[str, Tensor]:
        """The buffers of the op and of any modules among its arguments, or those that state dicts hold."""
        buffers = self._state(nn.Module.named_buffers)
        if not saved_only or not buffers:
            return buffers
        states = (module.state_dict(keep_vars=True) for module in self.modules().values())
        saved = {id(entry) for state in states for entry in state.values()}
        return {name: buffer for name, buffer in buffers.items() if id(buffer) in saved}

    def tensors(self) -> dict[str, Tensor]:
        """Arguments and parameters. A parameter with the name of an argument is `model.NAME`."""
        return self.arguments.tensors() | self.parameters()

    def variables(self) -> dict[str, Tensor]:
        """The arguments and parameters that need gradients."""
        return {name: tensor for name, tensor in self.tensors().items() if tensor.requires_grad}

    def move_off_constants(self) -> None:
        """Gives random values to weights that start as constants, unless the spec chose them."""
        if self.setup.weights is None and not self.saved:
            move_off_constants(self.parameters(), self.setup.seed)

    def seed_call(self, salt: str = "") -> None:
        """Seeds the global generators for a call. Another `salt` gives other numbers."""
        seed_globals(derived_seed(self.setup.seed, f"<call{salt}>", self.draw), self.device)

    def has_drawn(self) -> bool:
        """Whether a global generator has moved since the last call was seeded."""

        def next_numbers() -> tuple[float, ...]:
            tensors = (torch.rand((), device=device).item() for device in ("cpu", self.device))
            return (random.random(), np.random.random(), *tensors)

        found = next_numbers()
        self.seed_call()
        return found != next_numbers()

    @contextmanager
    def restoring_state(self) -> Iterator[None]:
        """Afterwards, parameters and saved buffers are as they were, as if a checkpoint had been loaded."""
        saved = {name: each.detach().clone() for name, each in self._saved_state().items()}
        try:
            yield
        finally:
            for name, tensor in self._saved_state().items():
                if name in saved and saved[name].shape == tensor.shape:
                    # Through `data`, since a graph that is still needed may hold the tensor.
                    tensor.data.copy_(saved[name])

    def _saved_state(self) -> dict[str, Tensor]:
        return self.parameters() | self.buffers(saved_only=True)

    def forward(self, arguments: Arguments | None = None, *, salt: str = "") -> Any:
        """Seeds the generators and calls the op, by default on copies of its arguments."""
        arguments = arguments or self.arguments.copies()
        self.seed_call(salt)
        with op_code("forward"):
            self.output = self.invoke(arguments)
        return self.output

    def invoke(self, arguments: Arguments, model: Callable[..., Any] | None = None) -> Any:
        """The bare call, with exceptions as they are. `model` stands in for the op: a wrapper, say."""
        model = self.model if model is None else model
        arguments = arguments.laid_out()
        with self.autocast():
            if self._call and self.setup.call:
                output = self._call(**used_by(self.setup.call, {"model": model, **arguments.named}))
            elif isinstance(self.setup.op, Formula):
                output = model(**used_by(self.setup.op, arguments.named))
            else:
                output = model(*arguments.inputs.values(), **arguments.options)
        if isinstance(output, nn.Module):
            raise BuildError(
                f"The op returns a module ({type(output).__name__}), and nothing ran it.",
                "To build a module and then test it, write a call: `op: {NAME: [ARGUMENTS]}`.",
            )
        if isinstance(output, GeneratorType | CoroutineType):
            raise BuildError(
                f"The op returns a {type(output).__name__}, and nothing ran its code.",
                "To test what a generator yields, write `call: list(model(x))`.",
            )
        return output

    def autocast(self) -> AbstractContextManager[Any]:
        """The autocast that the test's `settings` ask for, if any."""
        dtype = self.setup.settings.autocast
        return torch.autocast(self.device.type, dtype_named(dtype)) if dtype else nullcontext()

    def _state(self, named: Callable[[nn.Module], Any]) -> dict[str, Tensor]:
        taken = self.arguments.named
        state = {
            f"model.{name}" if prefix + name in taken else prefix + name: tensor
            for prefix, module in self.modules().items()
            for name, tensor in named(module)
        }
        return {self.aliases.get(name, name): each for name, each in state.items()} if self.aliases else state

    def _prepare_modules(self) -> None:
        setup, modules = self.setup, self.modules()
        if setup.eval and not modules:
            raise BuildError("`eval: true` has no effect, since the op is not a module. Remove it.")
        for module in modules.values():
            if setup.eval:
                module.eval()
        if any(map(nn.parameter.is_lazy, self.parameters().values() if modules else ())):
            # A lazy layer has no weights to check or set until it has seen an input.
            with torch.no_grad(), op_code("forward"):
                self.invoke(self.arguments.copies())
        if setup.weights is not None:
            if not isinstance(self.model, nn.Module):
                raise BuildError("`weights` has no effect, since the op is not a module. Remove it.")
            load_weights(self.model, setup.weights, Values(setup, self.device, 0))
            if isinstance(setup.weights, Stored) and setup.eval is None and setup.mode not in TRAINING_MODES:
                self.values.notes.update(training_mode_notes(self.model))
