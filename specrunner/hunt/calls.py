"""The `layouts`, `memory` and `reuse` families. They keep the numbers, and change how the op is called."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from specrunner.core.hunts import Variant
from specrunner.hunt.changes import Change, TensorChange, Variation, applied, joined, together_and_alone
from specrunner.hunt.described import Described, with_traits
from specrunner.hunt.sizes import Resize

_LAYOUTS = {
    # The words, and the fewest axes.
    "transposed": ("is transposed in memory", 2),
    "sliced": ("is a slice of a wider tensor", 2),
    "noncontiguous": ("has gaps between its entries", 1),
    "offset": ("starts one entry into its storage", 0),
    "channels_last": ("is channels-last", 4),
    "permuted": ("has its first two axes swapped in memory", 3),
    "huge_strides": ("has offsets that do not fit into 32 bits", 1),
}


@dataclass(frozen=True)
class Stressed(Change):
    """Sets one key under `stress`."""

    of_family: str
    key: str
    value: bool | str
    phrase: str

    @property
    def family(self) -> str:
        return self.of_family

    @property
    def target(self) -> Hashable:
        return self.key

    @property
    def words(self) -> str:
        return self.phrase

    def stress(self, written: Variant, variation: Variation) -> dict[str, Any]:
        return {self.key: self.value}


@dataclass(frozen=True)
class EarlierCall(Change):
    """The op is called once before, with these sizes in place of the variation's."""

    resizes: tuple[Resize, ...] = ()

    @property
    def family(self) -> str:
        return "reuse"

    @property
    def target(self) -> Hashable:
        return "after"

    @property
    def words(self) -> str:
        sizes = [f"{each.dimension.words} was {each.size:,}" for each in self.resizes]
        return (
            f"it follows a call in which {' and '.join(sizes)}"
            if sizes
            else "it follows a call on other values"
        )

    def stress(self, written: Variant, variation: Variation) -> dict[str, Any]:
        later = applied(written, variation).setup.named
        earlier = applied(written, joined(variation, self.resizes)).setup.named
        return {"after": {name: value for name, value in earlier.items() if value != later[name]}}

    def simpler(self) -> Iterator[Change]:
        for left_out in self.resizes:
            yield EarlierCall(tuple(each for each in self.resizes if each is not left_out))


NAN_IN_EMPTY = Stressed("memory", "empty", "nans", "`torch.empty` hands out NaN")
ZEROS_IN_EMPTY = Stressed("memory", "empty", "zeros", "`torch.empty` hands out zeros")
GUARD_BANDS = Stressed("memory", "guard_bands", True, "guard bands surround its tensors")
MEMORY: list[Variation] = [(NAN_IN_EMPTY,), (GUARD_BANDS,)]
REUSE: list[Variation] = [
    (Stressed("reuse", "shared", True, "another branch shares the output and the incoming gradient"),),
    (Stressed("reuse", "two_forwards", True, "a second forward runs before the backward"),),
    (EarlierCall(),),
]


def layout_variations(tensors: Sequence[Described], device: str) -> list[Variation]:
    """Each layout of the inputs that can take it, and of the incoming gradient."""

    def change(tensor: Described, layout: str) -> TensorChange:
        phrase = f"{{}} {_LAYOUTS[layout][0]}"
        return TensorChange(tensor.name, "layout", phrase, lambda value: with_traits(value, layout=layout))

    def takes(tensor: Described, layout: str) -> bool:
        if layout == "channels_last":
            return len(tensor.shape or ()) in (4, 5)
        has_axes = tensor.shape is None or len(tensor.shape) >= _LAYOUTS[layout][1]
        return has_axes and (device == "cpu" or layout != "huge_strides")

    plain = [each for each in tensors if each.value.traits.layout in (None, "contiguous")]
    inputs = together_and_alone(
        {layout: change(each, layout) for layout in _LAYOUTS if takes(each, layout)} for each in plain
    )
    phrases = {"expanded": "is expanded, as from `sum()`"}
    phrases |= {layout: _LAYOUTS[layout][0] for layout in ("transposed", "sliced", "noncontiguous")}
    if any(takes(each, "channels_last") for each in plain):
        phrases["channels_last"] = _LAYOUTS["channels_last"][0]
    gradients: list[Variation] = [
        (Stressed("layouts", "gradient_layout", layout, f"the incoming gradient {words}"),)
        for layout, words in phrases.items()
    ]
    return [*inputs[:2], *gradients[:2], *inputs[2 : len(_LAYOUTS)], *gradients[2:], *inputs[len(_LAYOUTS) :]]
