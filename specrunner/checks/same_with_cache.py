"""`same_with_cache`: feeding a sequence in pieces, with a cache, equals feeding it whole."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from specrunner.core.results import Verdict
from specrunner.core.values import Formula
from specrunner.runtime.errors import BuildError
from specrunner.runtime.nested import frozen
from specrunner.runtime.properties import Model, Piece, Property, Relation
from specrunner.runtime.trial import Trial

_USUAL_NAMES = ("cache", "past_key_values", "cache_params", "state")
_MOST_STEPS = 24


def check(trial: Trial) -> Verdict:
    """Feeds the sequence one token at a time, and in chunks after a prefix."""
    feeder = _Feeder(trial)
    tested, length = feeder.tested, feeder.tested.length
    prefix, short = max(length // 2, length - _MOST_STEPS), max(1, length // 4)
    singly = [
        feeder.relation("Fed one token at a time", range(min(length, _MOST_STEPS) + 1)),
        feeder.relation(
            f"Fed one token at a time after a prefix of {prefix}", [0, *range(prefix, length + 1)]
        ),
    ]
    chunks = [
        feeder.relation(
            f"Fed as a prefix of {start} and chunks of {size}", [0, *range(start, length, size), length]
        )
        for start, size in dict.fromkeys([(prefix, 2), (short, length - short)])
        if 2 <= size <= length - start
    ]
    comparison = tested.compare(singly, "the whole sequence")
    if comparison.mismatches:
        return tested.failure(comparison, singly, "The cache changes the result.")
    if not chunks:
        tested.notes.append("The sequence is too short for a chunk of 2 after a cache, so none was tried.")
    elif (in_chunks := tested.compare(chunks, "the whole sequence")).mismatches:
        return tested.failure(
            in_chunks, chunks, "The cache changes the result, only for chunks of 2 or more after a cache."
        )
    return tested.success(comparison, f"is the same with `{feeder.argument}`")


class _Feeder:
    def __init__(self, trial: Trial) -> None:
        self.axis, self.returned = trial.settings.get("axis", 1), trial.settings.get("returned")
        self.tested = tested = Property(trial, axis=self.axis)
        tested.require_axis()
        tested.require_repeatable()
        if tested.length < 2:
            raise BuildError("Nothing was proved: a sequence of one position cannot be fed in pieces.")
        model = tested.model
        self.switch = {"use_cache": True} if model.takes("use_cache") else {}
        output = model.output(**self.switch)
        names = [trial.settings["argument"]] if "argument" in trial.settings else _USUAL_NAMES
        # The output may answer to an older name as well, which the op no longer takes.
        found = (
            name
            for name in sorted(names, key=model.takes, reverse=True)
            if self._cache_in(output, name, model) is not None
        )
        self.argument: str = next(found, "")
        if not self.argument:
            raise BuildError(
                (
                    "Nothing was proved: "
                    f"the output has no `{self.returned.text if self.returned else names[len(names) > 1]}`."
                ),
                "Say which argument takes the cache, and where the output has it: "
                '`same_with_cache: {argument: cache, returned: "output[1]"}`.',
            )
        if not model.takes(self.argument) and (trial.setup.call or isinstance(trial.setup.op, Formula)):
            raise BuildError(
                f"The formula does not pass `{self.argument}` on. "
                "Use it there, and write it under `given` as null."
            )

    def relation(self, circumstance: str, borders: Sequence[int]) -> Relation:
        """Feeds the pieces between these positions."""

        def in_pieces(model: Model) -> list[Piece]:
            pieces, cache = [], None
            for start, end in itertools.pairwise(borders):
                tensors = {
                    # A mask covers the cached positions too.
                    name: model.tensors[name].narrow(
                        self.axis, first := 0 if "mask" in name else start, end - first
                    )
                    for name in self.tested.carriers
                }
                named: dict[str, Any] = {**self.switch, **({self.argument: cache} if start else {})}
                if start and model.takes("cache_position"):
                    named["cache_position"] = torch.arange(start, end, device=model.subject.device)
                output = model.output(tensors, **named)
                pieces.append(Piece(frozen(model.looked_at(model.subject, output)), end - start))
                cache = self._cache_in(output, self.argument, model)
            return pieces

        length = self.tested.length
        return Relation(
            circumstance, in_pieces, lambda model: [Piece(model.plain, length, range(borders[-1]))]
        )

    def _cache_in(self, output: Any, name: str, model: Model) -> Any:
        if self.returned:
            return model.subject.values.evaluate(self.returned, {"output": output})
        return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
