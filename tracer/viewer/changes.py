"""Finds which items each pass removed, added or changed, why it did so, and which items took their place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tracer.viewer.description import Cause, Description, Edge, Item, Revision, Sketch

_MOST_COUNTERPARTS = 8


class Reason(NamedTuple):
    """Why an item changed. `step` is the position of the pass among the revisions."""

    step: int
    rule: str
    sentence: str


class Change(NamedTuple):
    status: Literal["removed", "added", "changed"]
    reason: Reason
    counterparts: tuple[str, ...]


class Difference(NamedTuple):
    """Two sketches, and their `changes` by item id. An item without a change is in both, and does the same in both."""

    before: Sketch
    after: Sketch
    changes: dict[str, Change]

    def tally(self) -> Counter[str]:
        """The number of changes by status. Weights that come or go are not nodes, and are counted apart."""
        is_weight = {
            key: c.status != "changed" and self.item(key).role == "captured" for key, c in self.changes.items()
        }
        return Counter("weights " * is_weight[key] + change.status for key, change in self.changes.items())

    def item(self, key: str) -> Item:
        return self.before.get(key) or self.after[key]

    def by_reason(self) -> dict[Reason, list[str]]:
        found: dict[Reason, list[str]] = {}
        for key, change in self.changes.items():
            found.setdefault(change.reason, []).append(key)
        return dict(sorted(found.items(), key=lambda pair: (pair[0].step, -len(pair[1]))))


def differences(description: Description) -> tuple[Difference, list[Difference]]:
    """The difference from the first sketch to the last, and that of each revision, of the lowered graph too."""
    steps: list[Difference] = []
    for part in filter(None, (description, description.lowered)):
        sketch = part.first
        for revision in part.revisions:
            steps.append(_across(sketch, revision, len(steps)))
            sketch = revision.sketch
    return _overall(description.first, description.last, steps[: len(description.revisions)]), steps


def _across(before: Sketch, revision: Revision, step: int) -> Difference:
    after = revision.sketch
    causes = {cause.item: cause for cause in revision.causes}
    makers = {new: cause for cause in revision.causes for new in cause.created}
    successors = _successors(before, after, causes)
    predecessors: dict[str, list[str]] = {}
    for key, found in successors.items():
        for new in found:
            predecessors.setdefault(new, []).append(key)

    def reason(cause: Cause | None) -> Reason:
        return Reason(step, cause.rule, cause.sentence) if cause else Reason(step, revision.name, revision.default)

    differs = _differs_between_files if revision.files else _differs
    changes: dict[str, Change] = {}
    for key, item in before.items():
        if item.role == "carried":
            continue
        if key not in after:
            changes[key] = Change("removed", reason(causes.get(key)), successors.get(key, ()))
        elif differs(item, after[key], before, after) or (key in causes and not item.floats):
            changes[key] = Change("changed", reason(causes.get(key) or makers.get(key)), (key,))
    for key, item in after.items():
        if key not in before and item.role != "carried":
            parent = [makers[key].item] if key in makers and makers[key].item in before else []
            origins = _first([*parent, *predecessors.get(key, ())])
            cause = makers.get(key) or next((causes[x] for x in (key, *origins) if x in causes), None)
            changes[key] = Change("added", reason(cause), origins)
    if revision.files:
        for key, change in changes.items():
            sentence = _what_differs(before.get(key), after.get(key), before, after, revision.files)
            changes[key] = change._replace(reason=Reason(step, "", sentence))
    return Difference(before, after, changes)


def _what_differs(old: Item | None, new: Item | None, before: Sketch, after: Sketch, files: tuple[str, str]) -> str:
    if old is None or new is None:
        return f"Only {files[old is None]} has it."

    def operands(item: Item, sketch: Sketch) -> str:
        origins = (sketch[edge.origin] for edge in item.inputs)
        names = (x.label if x.floats else x.name or x.op for x in origins)
        return ", ".join(f"result {x.port} of " * (x.port > 0) + name for x, name in zip(item.inputs, names))

    aspects = {
        "The operator is": (old.op, new.op),
        "The value is" if old.floats else "The attributes are": (old.detail, new.detail),
        **({} if old.content != new.content else {"It reads": (operands(old, before), operands(new, after))}),
        "It is": (old.form, new.form),
        "The type is": (", ".join(old.types), ", ".join(new.types)),
    }
    for subject, (a, b) in aspects.items():
        if a != b:
            return f"{subject} {a or 'none'} in {files[0]}, and {b or 'none'} in {files[1]}."
    if old.content == new.content:
        return "It reads another value, or lies elsewhere."
    return "Its values differ." if old.floats else "The values of its attributes, or the functions it calls, differ."


def _is_put_in(key: str, old: str, before: Sketch, after: Sketch) -> bool:
    """Whether `key` is the last of some new items that lead from `old`."""
    pending = [key] * (key not in before)
    for each in pending:
        origins = [edge.origin for edge in after[each].inputs]
        if old in origins:
            return True
        pending += [x for x in origins if x not in before and x not in pending][: _MOST_COUNTERPARTS - len(pending)]
    return False


def _differs(old: Item, new: Item, before: Sketch, after: Sketch) -> bool:
    """Whether an item has changed.

    Reading the replacement of a removed operand does not count, since that would mark nearly every node. Nor does
    reading a new node that was put in on the way from the old operand.
    """
    if (old.op, old.detail, old.content, len(old.inputs)) != (new.op, new.detail, new.content, len(new.inputs)):
        return True
    # A node's type follows from what it reads, so one changed size would mark all nodes after it.
    has_other_type = old.role not in ("operation", "carried") and any(
        x and y and x != y for x, y in zip(old.types, new.types)
    )
    if has_other_type or len(old.types) != len(new.types):
        return True
    if not old.floats and [region.key for region in old.regions] != [region.key for region in new.regions]:
        return True
    moved = [(x.origin, y.origin) for x, y in zip(old.inputs, new.inputs) if x.origin != y.origin]
    rewired = (after.get(x) for x, y in moved if not _is_put_in(y, x, before, after))
    return any(origin and origin.role != "carried" and not origin.has_contents for origin in rewired)


def _differs_between_files(old: Item, new: Item, before: Sketch, after: Sketch) -> bool:
    """Stricter than for a pass, which renumbers results and carried values without changing what they hold."""

    def read(edge: Edge, sketch: Sketch) -> object:
        origin = sketch[edge.origin]
        return (origin.regions[-1].key, origin.form) if origin.role == "carried" else (edge.origin, edge.port)

    moved = [(x.origin, y.origin) for x, y in zip(old.inputs, new.inputs) if read(x, before) != read(y, after)]
    is_rewired = any(
        (x in after or before[x].role == "carried") and not _is_put_in(y, x, before, after) for x, y in moved
    )
    return is_rewired or old.form != new.form or _differs(old, new, before, after)


def _successors(before: Sketch, after: Sketch, causes: dict[str, Cause]) -> dict[str, tuple[str, ...]]:
    """For removed items: what a rule made in their place, or else what their readers read now."""
    found = {
        key: _first(
            new
            for new in reversed(cause.created)
            if new in after and not (after[new].floats and len(cause.created) > 1)
        )
        for key, cause in causes.items()
    }
    found = {key: made for key, made in found.items() if made and key in before and key not in after}
    for key, item in reversed(before.items()):
        is_duplicate = key in causes and causes[key].rule == "common_subexpression"
        twin = after.get(found[key][0] if is_duplicate and key in found else key)
        if twin and len(twin.inputs) == len(item.inputs):
            for old, new in zip(item.inputs, twin.inputs):
                if old.origin not in after:
                    found.setdefault(old.origin, (new.origin,))
    return found


def _first(keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(keys))[:_MOST_COUNTERPARTS]


def _followed(keys: tuple[str, ...], steps: Iterable[Difference], status: str) -> tuple[str, ...]:
    """What became of some items, or with the steps backwards, what they came from."""
    for step in steps:
        if not keys:
            break
        changes = ((key, step.changes.get(key)) for key in keys)
        keys = _first(x for key, c in changes for x in (c.counterparts if c and c.status == status else (key,)))
    return keys


def _overall(first: Sketch, last: Sketch, steps: Sequence[Difference]) -> Difference:
    changes: dict[str, Change] = {}
    for n, step in enumerate(steps):
        for key, change in step.changes.items():
            if change.status == "removed" and key in first and key not in last:
                found = _followed(change.counterparts, steps[n + 1 :], "removed")
                changes[key] = change._replace(counterparts=tuple(x for x in found if x in last))
            elif change.status == "added" and key in last and key not in first:
                found = _followed(change.counterparts, reversed(steps[:n]), "added")
                changes[key] = change._replace(counterparts=tuple(x for x in found if x in first))
            elif change.status == "changed" and key in first and key in last:
                changes[key] = change
    # What was folded into a constant that was folded again has ended up in the last one.
    fixed: set[str] = set()
    for key, item in first.items():
        fixed.update([key] * (item.is_node and fixed.issuperset(edge.origin for edge in item.inputs)))
    for key in (key for key in reversed(first) if key in fixed and key in changes and key not in last):
        found = tuple(x for x in changes[key].counterparts if last[x].role == "constant")
        for origin in (edge.origin for edge in first[key].inputs):
            if origin in changes and origin not in last and not changes[origin].counterparts:
                changes[origin] = changes[origin]._replace(counterparts=found)
    return Difference(first, last, {key: changes[key] for key in first | last if key in changes})
