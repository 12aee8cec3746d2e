"""Pairs the outputs of a model with those of its export, which may have lost their names or their nesting."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from specrunner.core.wording import listed
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.onnx_models import OnnxModel
from specrunner.runtime.subject import Subject


@dataclass(frozen=True, slots=True)
class OutputPairs:
    """The tensors to compare, as the op and as its reference name them."""

    names: tuple[list[str], list[str]]
    left_over: list[str]

    def picked(self, output: Any, side: int) -> Any:
        """One side's tensors, in the same form as the other's."""
        tensors = tensors_in(output, "output")
        found = [tensors.get(name) for name in self.names[side]]
        return found[0] if len(found) == 1 else found

    def notes(self) -> list[str]:
        """Says what was paired with what."""
        pairs = ", ".join(f"`{ours}` with `{theirs}`" for ours, theirs in zip(*self.names, strict=True))
        unpaired = f" Only one side has {listed(self.left_over)}." if self.left_over else ""
        return [f"The two sides return their results in different forms. Compared: {pairs}.{unpaired}"]


def output_pairs(subjects: tuple[Subject, Subject], outputs: tuple[Any, Any]) -> OutputPairs | None:
    """Pairs by name, or else in order. `None` if there is no need, or no sure way."""
    ours, theirs = (list(tensors_in(output, "output")) for output in outputs)
    if not any(each.saved for each in subjects) or set(ours) == set(theirs) or not ours or not theirs:
        return None
    own_keys, other_keys = (_by_key(*side) for side in zip(subjects, (ours, theirs), strict=True))
    if shared := [key for key in own_keys if key in other_keys and key.startswith('output["')]:
        names = [own_keys[key] for key in shared], [other_keys[key] for key in shared]
        left_over = [name for name in ours if name not in names[0]]
        return OutputPairs(names, left_over + [name for name in theirs if name not in names[1]])
    return OutputPairs((ours, theirs), []) if len(ours) == len(theirs) else None


def _by_key(subject: Subject, names: list[str]) -> dict[str, str]:
    """An ONNX model's only output has a name too."""
    if isinstance(subject.model, OnnxModel) and names == ["output"] and not subject.setup.call:
        return {f'output["{subject.model.output_names[0]}"]': "output"}
    return {name: name for name in names}
