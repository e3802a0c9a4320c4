"""How the members of packed containers leave a trace, how changes to them land, and the guards that this takes.

A column holds copies. They are right only if nothing that the call changes is also reached in another way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.members import Member
from tracer.frontend.core.paths import Call, Path, Tuple
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import Storage
from tracer.frontend.objects import packing
from tracer.frontend.objects.capture import Capture
from tracer.frontend.objects.columns import Arrays, Numbers, Rows, Strings
from tracer.frontend.objects.functions import Namespace
from tracer.frontend.objects.indexed import Found
from tracer.frontend.objects.instances import OutsideObject
from tracer.frontend.objects.proxies import Container
from tracer.frontend.recording import rewinding


def source_of(trace: Capture, member: Member, render: Callable[[object], str], keeps_identity: bool) -> str:
    """The code for the real list of a column's items. Unless `keeps_identity`, Python is going to look into them."""
    trace.shows_members |= not keeps_identity and not isinstance(member.column, Strings)
    real = member.column.real_items()
    return trace.guards.code(real) if isinstance(real, Path) else render(real)


def require_no_copy(trace: Capture, storage: Storage) -> None:
    """Refuses to let an array leave that may lie in the memory of a member, since the graph has only a copy of that."""
    reached = {storage}
    # A copy is younger than its original.
    for alias in reversed(trace.aliases) if trace.packed_arrays else ():
        reached.update([alias.original.storage] * (alias.copy.storage in reached))
    for column in filter(None, map(trace.packed_arrays.get, reached)):
        trace.read_through_columns(column.root)
        refuse(f"a view of an array in {column.label}, a long container, cannot leave a trace")


def extension(trace: Capture, target: Path, render: Callable[[object], str], made: str) -> str:
    """The statement that appends to the outside list at `target` what the graph has collected for it."""
    (items, (start,)), code = trace.collected[target], trace.guards.code
    return f"{code(rewinding.extend)}({made}, {code(target)}, {render(start)}, {render(list(items))})"


def landing(trace: Capture, written: Collection[Storage], render: Callable[[object], str]) -> Iterator[str]:
    """The statements that extend outside lists, and store the inputs just `written` in the items that they copy."""
    for target in (target for target, collected in trace.collected.items() if collected.items):
        # A call that has never handed over any items may have no `made`.
        yield extension(trace, target, render, "made" if trace.has_handed_over else "{}")
    for column in trace.columns:
        if isinstance(column, Numbers | Arrays) and column.array.view_of.storage in written:
            new = column.packed.path
            old = trace.guards.follow(Call(np.copy, new).named(new.label))
            if isinstance(column, Arrays):
                yield trace.guards.code(Call(packing.store_in_arrays, column.source.path, old, new))
            else:
                assert column.home
                home = (x.path if isinstance(x, Found) else x for x in column.home)
                yield trace.guards.code(Call(*home, old, new, column.kind))


def guard_columns(trace: Capture) -> None:
    """Adds the guards. Call it once the function has returned, when all its writes and stores are known."""
    written = [x for x in trace.columns if isinstance(x, Numbers | Arrays) and x.is_written]
    if trace.has_packed_objects and trace.has_unrewritten_code:
        refuse("a function whose source is not available may be given the items of a long container")
    if trace.shows_members and trace.has_changes():
        refuse("Python is shown the items of a long container while the function is changing things")
    if written and (trace.shown_objects or any(x.is_looked_up for x in written)):
        refuse(f"{written[0].label} is changed, and may be read before the graph runs")
    if trace.converted_lists and any(isinstance(x, Numbers) and isinstance(x.parent, Rows | None) for x in written):
        refuse(f"{written[0].label} is changed, and may be part of {trace.converted_lists[0].label}")
    trace.packed_items += sum(len(column.source.real) for column in written)
    _guard_owners(trace)
    _guard_memory(trace)
    for column in written:
        if owners := column.source if isinstance(column, Arrays) else column.parent and column.parent.owners:
            trace.guards.follow(Call(packing.Changed, owners.path).named(column.label))


def _group(found: Sequence[Found]) -> Found:
    return Found(tuple(x.real for x in found), Tuple(x.path for x in found))


def _require(trace: Capture, test: Callable[..., bool], groups: Sequence[Sequence[Found]], roots: set[str]) -> None:
    given = [*map(_group, groups)]
    names = " and ".join(sorted(roots))
    if not test(*(x.real for x in given)):
        for root in roots:
            trace.read_through_columns(root)
        refuse(f"something that is changed is also reached in another way, through {names}")
    trace.guards.require(Call(test, *(x.path for x in given)), "is", True, f"what is changed is not also in {names}")


def _listed(function: Callable[[Any], list[Any]], found: Sequence[Found]) -> list[Found]:
    """One list for all the single objects that were `found`, or no list if there are none."""
    group = _group(found)
    return [Found(function(group.real), Call(function, group.path))] if found else []


def _guard_owners(trace: Capture) -> None:
    """A list, a dict or an object that is changed must not be in a column, or in one twice, or also be met singly."""
    columns = [x for x in trace.columns if x.owners]
    changed = [found for x in columns if x.is_changed for found in x.all_owners()]
    is_changed = set(map(id, trace.changed()))
    met = [
        Found(real, path)
        for real, item, path in trace.membrane.met()
        if isinstance(item, Container | OutsideObject | Namespace) and (changed or id(real) in is_changed)
    ]
    stored = _listed(packing.with_dicts, [x for x in met if id(x.real) in is_changed])
    if columns and (changed or stored):
        read = _listed(packing.with_dicts, [x for x in met if id(x.real) not in is_changed])
        unchanged = [found for x in columns if not x.is_changed for found in x.all_owners()]
        _require(trace, packing.are_distinct, [changed + stored, unchanged + read], {x.root for x in columns})


def _guard_memory(trace: Capture) -> None:
    columns = [x for x in trace.columns if isinstance(x, Arrays)]
    outside = [x for x in trace.inputs.arrays if x.storage not in trace.packed_arrays and x.memory is not None]
    for column in (x for x in columns if x.is_written):
        if not packing.are_writeable(column.source.real):
            refuse(f"an array in {column.label} is read-only")
        about = f"the arrays in {column.label} are writeable"
        trace.guards.require(Call(packing.are_writeable, column.source.path), "is", True, about)
    if columns and any([x.is_written for x in columns] + [x.is_written for x in outside]):
        groups = [
            [x.source for x in columns if x.is_written is wanted]
            + _listed(list, [Found(x.memory, _path(x.storage)) for x in outside if x.is_written is wanted])
            for wanted in (True, False)
        ]
        _require(trace, packing.have_own_memory, groups, {x.root for x in columns})


def _path(storage: Storage) -> Path:
    assert storage.path
    return storage.path
