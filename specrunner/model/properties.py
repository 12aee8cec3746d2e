"""The properties of a run that several machines shared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping


def joined(lists: Iterable[str]) -> str:
    """The union of comma-separated lists, such as each machine's devices."""
    return ", ".join(dict.fromkeys(item for each in lists for item in each.split(", ") if item))


def joined_properties(properties: Collection[Mapping[str, str]]) -> dict[str, str]:
    names = dict.fromkeys(name for each in properties for name in each)
    return {name: joined(each.get(name, "") for each in properties) for name in names}


def differing_versions(
    by_place: Mapping[str, Mapping[str, str]],
) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Each package that has several versions, with the places of each. CPU and GPU builds count as one."""
    for package in ("specrunner", "torch"):
        places = defaultdict(list)
        for place, properties in by_place.items():
            # A machine that had no case starts no worker, and so knows no torch.
            if package in properties:
                places[properties[package].partition("+")[0]].append(place)
        if len(places) > 1:
            yield package, places
