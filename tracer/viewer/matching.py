"""Finds which items of two unrelated sketches are the same: by name first, and then by their neighbours."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable

from tracer.viewer.description import Item, Path, Sketch


def matched(sketch: Sketch, other: Sketch) -> Sketch:
    """`sketch`, with the ids of `other` for the items that both have, and ids of their own for the rest."""
    pairs: dict[str, str] = {}
    taken: set[str] = set()

    def pair(new: str, old: str) -> None:
        if new not in pairs and old not in taken and sketch[new].role == other[old].role:
            pairs[new] = old
            taken.add(old)

    def pair_by(key_of: Callable[[Item, Callable[[str], str | None]], Hashable]) -> None:
        """`key_of` gets an item, and a function from an id on its side to the id in `other`."""
        waiting: dict[Hashable, list[str]] = {}
        for item in reversed(other.values()):
            if item.id not in taken:
                waiting.setdefault(key_of(item, str), []).append(item.id)
        for item in sketch.values():
            if item.id not in pairs and (key := key_of(item, pairs.get)) is not None and waiting.get(key):
                pair(item.id, waiting[key].pop())

    def by_operands(item: Item, translated: Callable[[str], str | None]) -> Hashable:
        side = other if translated is str else sketch
        operands = tuple((translated(x.origin), x.port) for x in item.inputs if not side[x.origin].floats)
        return (item.op, operands) if operands else None

    def pair_operands() -> None:
        for item in reversed(sketch.values()):
            for new, old in zip(item.inputs, other[pairs[item.id]].inputs) if item.id in pairs else ():
                if sketch[new.origin].op == other[old.origin].op:
                    pair(new.origin, old.origin)

    pair_by(lambda item, _: None if _is_numbered(item) else (item.id, item.op))
    pair_by(lambda item, _: None if item.is_node or item.floats else (item.role, item.types))
    pair_by(by_operands)
    pair_operands()
    pair_by(lambda item, _: (item.id, item.op))
    pair_operands()
    pair_by(by_operands)
    pair_by(lambda item, _: item.id)
    pair_by(lambda item, _: (item.op, item.content) if item.floats else None)
    return _renamed(sketch, {key: pairs.get(key, f"new {key}") for key in sketch})


def _is_numbered(item: Item) -> bool:
    """A name such as `Add_7` passes to another node as soon as one is put in before it."""
    return item.is_node and bool(re.fullmatch(rf"(node_)?{re.escape(item.op)}_*\d*", item.name))


def _renamed(sketch: Sketch, ids: dict[str, str]) -> Sketch:
    def path(groups: Path) -> Path:
        keys = [ids.get(group.key, group.key) for group in groups]
        # The key of a side starts with that of its branch.
        for n, group in enumerate(groups):
            if group.kind == "side":
                keys[n] = keys[n - 1] + group.key.removeprefix(groups[n - 1].key)
        return tuple(group._replace(key=key) for group, key in zip(groups, keys))

    return {
        ids[key]: item._replace(
            id=ids[key],
            inputs=tuple(edge._replace(origin=ids[edge.origin]) for edge in item.inputs),
            regions=path(item.regions),
            groups=path(item.groups),
        )
        for key, item in sketch.items()
    }
