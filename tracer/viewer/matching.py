"""Finds which items of two unrelated sketches are the same, by what they do and by their neighbours.

Exporters number their nodes, so a name passes to another node as soon as one is put in before it. Names only break
ties.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from tracer.viewer.description import Item, Path, Sketch


class _Side:
    """One sketch, and for each item that is paired so far, the id in the older sketch that both go by."""

    def __init__(self, sketch: Sketch) -> None:
        self.sketch, self.shared = sketch, dict[str, str]()
        self.readers: dict[str, list[tuple[str, int]]] = {key: [] for key in sketch}
        for item in sketch.values():
            for position, edge in enumerate(item.inputs):
                self.readers[edge.origin].append((item.id, position))

    def does(self, item: Item) -> Hashable:
        """What an item does to its operands, with the values of its constants."""
        operands = (self.sketch[edge.origin] for edge in item.inputs)
        return item.role, item.op, item.content, tuple(x.content if x.floats else None for x in operands)

    def operands(self, item: Item) -> Hashable:
        """None unless it has operands besides constants, and all of them are paired."""
        found = [(self.shared.get(x.origin), x.port) for x in item.inputs if not self.sketch[x.origin].floats]
        return tuple(found) if found and all(origin for origin, _ in found) else None

    def uses(self, item: Item) -> list[Hashable]:
        return [(self.shared[key], position) for key, position in self.readers[item.id] if key in self.shared]


# Gives the keys under which an item looks for its partner.
_Rule = Callable[[_Side, Item], Iterable[Hashable]]


def _by_operands(kind: Callable[[_Side, Item], Hashable]) -> _Rule:
    return lambda side, item: [(kind(side, item), found)] if (found := side.operands(item)) else []


def _by_readers(kind: Callable[[_Side, Item], Hashable]) -> _Rule:
    return lambda side, item: [(kind(side, item), use) for use in side.uses(item)]


def _between(side: _Side, item: Item) -> Iterable[Hashable]:
    return [(found, use) for use in side.uses(item)] if (found := side.operands(item)) else []


def _operator(side: _Side, item: Item) -> Hashable:
    return item.role, item.op


# These follow the edges from what is paired, as far as nothing differs.
_SURE = [_by_operands(_Side.does), _by_readers(_Side.does)]
# When those are stuck, each of these in turn may get them past a difference.
_GUESSES: list[_Rule] = [
    lambda side, item: [side.does(item)],
    lambda side, item: [(_operator(side, item), key) for key in _between(side, item)],
    _between,
    _by_readers(_operator),
    _by_operands(_operator),
    lambda side, item: [(side.does(item), item.id)],
    lambda side, item: [(side.does(item), side.operands(item), item.types)],
]


class _Pairing:
    def __init__(self, new: Sketch, old: Sketch) -> None:
        self.new, self.old = _Side(new), _Side(old)

    def pair(self, new: str, old: str) -> None:
        self.new.shared[new] = self.old.shared[old] = old

    def apply(
        self, rule: _Rule, candidates: Iterable[tuple[_Side, str]], in_turn: bool = False
    ) -> list[tuple[str, str]]:
        """Pairs the items that alone on their sides have a key. With `in_turn`, those that share one go in order."""
        found: dict[Hashable, dict[_Side, list[str]]] = {}
        for side, key in dict.fromkeys(candidates):
            for mark in rule(side, side.sketch[key]) if key not in side.shared else ():
                found.setdefault(mark, {self.new: [], self.old: []})[side].append(key)
        made = []
        for news, olds in (sides.values() for sides in found.values()):
            for new, old in zip(news, olds) if in_turn or len(news) == len(olds) == 1 else ():
                if new not in self.new.shared and old not in self.old.shared:
                    self.pair(new, old)
                    made.append((new, old))
        return made

    def left(self, test: Callable[[Item], object]) -> list[tuple[_Side, str]]:
        sides = self.new, self.old
        return [(side, x.id) for side in sides for x in side.sketch.values() if x.id not in side.shared and test(x)]

    def spread(self, made: list[tuple[str, str]]) -> None:
        """Applies the sure rules around new pairs. Readers come first, since an operand may have several."""
        forwards, backwards = list(made), list(made)
        while forwards or backwards:
            is_forwards = bool(forwards)
            ends = list(zip((self.new, self.old), (forwards or backwards).pop()))
            if is_forwards:
                near = [(side, key) for side, end in ends for key, _ in side.readers[end]]
            else:
                near = [(side, edge.origin) for side, end in ends for edge in side.sketch[end].inputs]
            found = self.apply(
                _SURE[not is_forwards], [(side, key) for side, key in near if not side.sketch[key].floats]
            )
            forwards += found
            backwards += found


def _is_end(item: Item) -> bool:
    return item.role in ("input", "output")


def matched(sketch: Sketch, other: Sketch) -> Sketch:
    """`sketch`, with the ids of `other` for the items that both have, and ids of their own for the rest."""
    pairing = _Pairing(sketch, other)
    made = pairing.apply(lambda _, item: [item.id], pairing.left(_is_end))
    made += pairing.apply(lambda _, item: [(item.role, item.types)], pairing.left(_is_end), in_turn=True)
    made += pairing.apply(lambda _, item: [item.role], pairing.left(_is_end), in_turn=True)
    while True:
        pairing.spread(made)
        left = pairing.left(lambda item: not item.floats and not _is_end(item))
        tries = (pairing.apply(rule, left, in_turn=rule is _GUESSES[-1]) for rule in _GUESSES)
        if not (made := next(filter(None, tries), [])):
            break
    # A constant goes with one of equal value, and failing that with the one that its reader had before.
    constants: list[_Rule] = [_by_readers(_Side.does), lambda side, item: [side.does(item)], _by_readers(_operator)]
    for rule in constants:
        pairing.apply(rule, pairing.left(lambda item: item.floats), in_turn=True)
    return _renamed(sketch, {key: pairing.new.shared.get(key, f"new {key}") for key in sketch})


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
