"""Puts items in groups until no group is too long to read: first by repetition, and then in parts of equal length."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from tracer.viewer.description import Cause, Group, Item, Path, Sketch

_MOST_CHILDREN, _PART_LENGTH, _MOST_ENDS = 48, 16, 12
_FEWEST_REPEATED_NODES, _MOST_PERIODS_TRIED = 16, 48
_STRUCTURAL = ("loop", "branch", "side")


@dataclass(eq=False)
class _Tree:
    group: Group
    children: list[_Tree | Item] = field(default_factory=list)
    weight: int = 0


def arranged(sketch: Sketch, finds_repeats: bool = True) -> Sketch:
    """The same items, with groups added to those that they have."""
    trees = _trees(sketch)
    for tree in reversed(trees):
        if finds_repeats:
            tree.children = [_unwrapped(child) for child in tree.children]
            _fold_repeats(tree)
        _cut_in_parts(tree)
    paths = dict(_paths(trees[0]))
    for role in ("input", "output"):
        ends = [item.id for item in sketch.values() if item.role == role]
        paths |= dict.fromkeys(ends, (Group(role, "part", f"{role}s"),) if len(ends) > _MOST_ENDS else ())
    for item in sketch.values():
        for edge in item.inputs:
            paths.setdefault(edge.origin, paths.get(item.id, ()) if item.role != "output" else ())
    return {key: item._replace(groups=paths.get(key, ())) for key, item in sketch.items()}


def inherited(sketch: Sketch, earlier: Sketch, causes: Sequence[Cause] = ()) -> Sketch:
    """`sketch`, grouped as `earlier` is so that the two look alike.

    A new item goes where the item that it replaces was, or else with what reads it.
    """
    placed: Sketch = {}
    parents = {new: cause.item for cause in causes for new in cause.created if new not in earlier}
    known = {key: earlier[old].groups for key in sketch if (old := parents.get(key, key)) in earlier}
    homes: dict[Path, Path] = {(): ()}
    # Backwards, so that a loop is placed before its contents, and a new item after those that read it.
    for item in reversed(sketch.values()):
        path = known.get(item.id, ())
        for edge in item.inputs:
            known.setdefault(edge.origin, path)
        if item.regions not in homes:
            homes[item.regions] = (*homes[item.regions[:-1]], item.regions[-1])
        keys = [group.key for group in path]
        if item.regions:
            path = path[keys.index(item.regions[-1].key) + 1 :] if item.regions[-1].key in keys else ()
        own = item.groups[-1:] if item.has_contents else ()
        path = (*homes[item.regions], *(group for group in path if group.kind not in _STRUCTURAL), *own)
        if own:
            homes[(*item.regions, *own)] = path
        placed[item.id] = item._replace(groups=path)
    return arranged({key: placed[key] for key in sketch}, finds_repeats=False)


def _trees(sketch: Sketch) -> list[_Tree]:
    """Every group, each before its children. Inputs, outputs and the constants that something reads are left out."""
    read = {edge.origin for item in sketch.values() for edge in item.inputs}
    trees = [_Tree(Group("", "part", ""))]
    found: dict[tuple[_Tree, str], _Tree] = {}
    for item in sketch.values():
        if item.role in ("input", "output") or (item.floats and item.id in read):
            continue
        tree = trees[0]
        for group in item.groups:
            if (tree, group.key) not in found:
                trees.append(found.setdefault((tree, group.key), _Tree(group)))
                tree.children.append(trees[-1])
            tree = found[tree, group.key]
            tree.weight += 1
        tree.children.append(item)
    return trees


def _unwrapped(child: _Tree | Item) -> _Tree | Item:
    """The only node of a group in place of the group, since a frame round one node says less than the node."""
    if isinstance(child, _Tree) and child.weight == 1 and child.group.kind in ("call", "check", "sweep"):
        return child.children[0]
    return child


def _weight(children: Sequence[_Tree | Item]) -> int:
    return sum(child.weight if isinstance(child, _Tree) else 1 for child in children)


def _shape(child: _Tree | Item) -> Hashable:
    """A key that is equal for children which count as repetitions of each other."""
    if isinstance(child, _Tree):
        return child.group.title if child.group.shape is None else child.group.shape
    return child.op, child.source and child.source.line


def _key(child: _Tree | Item) -> str:
    return child.group.key if isinstance(child, _Tree) else child.id


def _wrapped(group: Group, children: list[_Tree | Item]) -> _Tree:
    return _Tree(group, children, _weight(children))


def _longest_repetition(shapes: list[int], following: list[int], start: int) -> tuple[int, int]:
    """The period and the count of the repetition from `start` that covers most."""
    best, other = (1, 1), start
    for _ in range(_MOST_PERIODS_TRIED):
        other = following[other]
        if (period := other - start) * 2 > len(shapes) - start:
            break
        if period < best[0] * best[1] and period % best[0] == 0 and best[1] > 1:
            continue
        end = other
        while end < len(shapes) and shapes[end] == shapes[end - period]:
            end += 1
        if (count := (end - start) // period) > 1 and period * count > best[0] * best[1]:
            best = period, count
    return best


def _fold_repeats(tree: _Tree) -> None:
    numbers: dict[Hashable, int] = defaultdict(lambda: len(numbers))
    children, shapes = tree.children, [numbers[_shape(child)] for child in tree.children]
    following, seen = [len(shapes)] * len(shapes), dict[int, int]()
    for position in reversed(range(len(shapes))):
        following[position], seen[shapes[position]] = seen.get(shapes[position], len(shapes)), position
    tree.children, start = [], 0
    while start < len(children):
        period, count = _longest_repetition(shapes, following, start)
        segment = children[start : start + period * count]
        if count == 1 or _weight(segment) < _FEWEST_REPEATED_NODES:
            tree.children.append(children[start])
            start += 1
            continue
        start += len(segment)
        turns = segment if period == 1 else list(_turns(segment, period))
        if len(segment) == len(children) and tree.group.kind == "call":
            # Calls from one line, with nothing between them, cannot be told apart in any other way.
            note = f"{count:,} {'alike' if period == 1 else 'times'}"
            tree.group, tree.children = tree.group._replace(kind="repeat", note=note), turns
        else:
            repeat = _wrapped(
                Group(f"repeat {_key(segment[0])}", "repeat", _segment_title(segment), f"{count:,} times"), turns
            )
            _cut_in_parts(repeat)
            tree.children.append(repeat)


def _turns(segment: list[_Tree | Item], period: int) -> Iterator[_Tree | Item]:
    count = len(segment) // period
    for n in range(count):
        turn = _wrapped(Group(f"turn {n}", "turn", f"{n + 1} of {count}"), segment[n * period : (n + 1) * period])
        _cut_in_parts(turn)
        yield turn


def _segment_title(segment: list[_Tree | Item]) -> str:
    """The names of the parts with most nodes, or of the first and the last part where they are numbered."""
    weights: dict[str, int] = defaultdict(int)
    for child in segment:
        is_kernel = isinstance(child, _Tree) and child.group.kind == "kernel"
        title = "kernel" if is_kernel else child.group.title if isinstance(child, _Tree) else child.op
        weights[title] += _weight([child])
    if len(weights) == len(segment) and len({_shape(child) for child in segment}) == 1:
        return f"{next(iter(weights))} to {next(reversed(weights))}"
    titles = sorted(weights, key=lambda title: -weights[title])
    return ", ".join([*titles[:2], *["…"] * (len(titles) > 2)])


def _cut_in_parts(tree: _Tree) -> None:
    total, span = len(tree.children), 1
    while len(tree.children) > (_MOST_CHILDREN if span == 1 else _PART_LENGTH):
        parts: list[_Tree | Item] = []
        for start in range(0, len(tree.children), _PART_LENGTH):
            part = tree.children[start : start + _PART_LENGTH]
            title = f"{start * span + 1:,} to {min(total, (start + _PART_LENGTH) * span):,} of {total:,}"
            parts.append(_wrapped(Group(f"part {title}", "part", title), part) if len(part) > 1 else part[0])
        tree.children, span = parts, span * _PART_LENGTH


def _paths(root: _Tree) -> Iterator[tuple[str, Path]]:
    pending: list[tuple[_Tree, Path]] = [(root, ())]
    while pending:
        tree, path = pending.pop()
        for child in tree.children:
            if isinstance(child, _Tree):
                pending.append((child, (*path, child.group)))
            else:
                yield child.id, path
