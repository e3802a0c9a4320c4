"""Works out which results of a branch or a loop are, in Python, the same memory as other arrays.

Each array that comes out of a region gets a new storage. After `y = a if c else b`, a write to `y` must still reach `a`
or `b`, so the classes here record aliases between the new storages and the old ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from tracer.frontend.control.schemas import Passage, Schema
from tracer.frontend.control.segments import Tail
from tracer.frontend.core.identities import pass_on_escape
from tracer.frontend.core.refusals import Unsupported, refuse
from tracer.frontend.core.storage import Region, Storage, View, may_alias
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray, TracedNumber
from tracer.frontend.numpy.basics.operands import tensor
from tracer.ir.graph import Value

_BRANCH = "a branch on a run-time value chose between them"
_LOOP = "a loop passes one on as the other"


@dataclass
class Origins:
    """What an array at the end of a region may be in Python.

    `older` has the arrays from before the region, each with the condition under which it is that one, or None if that
    is unknown. `storages` has every storage that it may share, including those that the region made.
    """

    older: list[tuple[View, Value | None]] = field(default_factory=list)
    storages: set[Storage] = field(default_factory=set)


def origins(view: View, region: Region, given: Sequence[Storage] = ()) -> Origins:
    """Follows the region's aliases back from `view`. Call it inside the region. Storages in `given` count as older."""
    b, found = current(), Origins()
    pending: list[tuple[View, Value | None]] = [(view, b.recall(True, lambda: b.constant(True)))]
    # Many branches in a row give exponentially many ways back to one array.
    seen: set[tuple[View, Value | None]] = set()
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        view, when = state
        found.storages.add(view.storage)
        if region.is_older(view.storage) or view.storage in given:
            nameable = region.symbols.isdisjoint(view.symbols())
            found.older.append((view, when) if nameable else (View.of(view.storage), None))
        for alias in region.aliases:
            if alias.copy.storage is view.storage:
                both = when and alias.when and alias.copy == view and b.emit("bitwise_and", when, alias.when)
                pending.append((alias.original, both or None))
    return found


def _may_share_with(storage: Storage) -> set[Storage]:
    """The storage, and all that may share memory with it."""
    pairs = [{alias.copy.storage, alias.original.storage} for alias in current().aliases]
    found = {storage}
    while more := set().union(*(pair for pair in pairs if pair & found)) - found:
        found |= more
    return found


class BranchAliases:
    """The aliases of the results of a `cond`.

    Make it before the node, since it adds the condition of each alias to the results of both sides. Call `declare`
    after.
    """

    def __init__(self, regions: Sequence[Region], passages: Sequence[Passage]) -> None:
        b = current()
        self._older: list[tuple[Schema, View, int | None]] = []
        self._sharing: list[tuple[Schema, Schema]] = []
        self._origins: list[tuple[Schema, Origins]] = []
        for region, passage in zip(regions, passages):
            with b.inside(region):
                found = [(schema, origins(array.view_of, region)) for schema, array in passage.arrays]
            schemas = [schema for schema, _ in found]
            self._origins += found
            for schema, origin in found:
                for view, when in origin.older:
                    exact = when is not None and schemas.count(schema) == 1 and not isinstance(schema, Tail)
                    self._older.append((schema, view, len(passage.values) if exact else None))
                    for other_region, other in zip(regions, passages) if exact else ():
                        with b.inside(other_region):
                            other.values.append(when if when and other is passage else b.constant(False))
            for (one, a), (another, c) in itertools.combinations(found, 2):
                if one is not another and any(not region.is_older(storage) for storage in a.storages & c.storages):
                    self._sharing.append((one, another))

    def declare(self, results: Sequence[Value], lifted: Passage) -> None:
        """Records the aliases. `results` are the node's outputs, and `lifted` has the arrays made from them."""
        merged = {schema: array.view_of for schema, array in lifted.arrays}
        for schema, origin in self._origins:
            pass_on_escape(origin.storages, merged[schema].storage)
        for schema, view, position in self._older:
            may_alias(merged[schema], view, _BRANCH, None if position is None else results[position])
        for one, another in self._sharing:
            may_alias(merged[another], merged[one], _BRANCH)


class SharedWrite(Unsupported):
    """A loop writes to an array that several of its variables may hold. Peeling a step often settles that."""


class LoopAliases:
    """The aliases of the arrays that a loop carries.

    Each carried array has a storage of its own in the body, though in Python several variables may hold one array. That
    is right if the body writes to none of them, if they only swap (`a, b = b, a`), or if nothing else can see the
    arrays that they began as. Any other case raises `SharedWrite`.

    Make it inside the body, from the arrays before the loop, at the head of a step, and at its end.
    """

    def __init__(self, region: Region, before: Passage, head: Passage, end: Passage, is_peeled: bool) -> None:
        self._initial = [(schema, array.view_of) for schema, array in before.arrays]
        self._heads = {schema: array.view_of.storage for schema, array in head.arrays}
        self._ends = [
            (schema, array, origins(array.view_of, region, [*self._heads.values()])) for schema, array in end.arrays
        ]
        self.swaps: list[dict[Schema, Schema]] = []
        self._consumed: list[Storage] = []
        self._unwritten: list[tuple[list[Schema], set[Storage]]] = []
        for group in self._groups():
            schemas = [schema for schema, storage in self._heads.items() if storage in group]
            watched = [*filter(region.is_older, group), *(self._heads[schema] for schema in schemas)]
            if any(storage in region.undo for storage in watched):
                self._classify_written(region, schemas, is_peeled)
            else:
                ends = (view.storage for schema, _, found in self._ends if schema in schemas for view, _ in found.older)
                self._unwritten.append((schemas, set(ends)))

    def _groups(self) -> list[set[Storage]]:
        """Partitions the storages into groups, such that those which may be one array in Python are together."""
        links = [{self._heads[schema], view.storage} for schema, view in self._initial]
        links += [{self._heads[schema], *found.storages} for schema, _, found in self._ends]
        groups: list[set[Storage]] = []
        for link in links:
            joined = link.union(*(group for group in groups if group & link))
            groups = [*(group for group in groups if not group & link), joined]
        return groups

    def _classify_written(self, region: Region, schemas: list[Schema], is_peeled: bool) -> None:
        """Accepts a group that the body writes to, as a swap or as using up its initial arrays, or refuses it."""
        initial = [view for schema, view in self._initial if schema in schemas]
        ends = [(schema, array, found) for schema, array, found in self._ends if schema in schemas]
        everything = [storage for _, _, found in ends for storage in found.storages]
        given = [storage for view in initial for storage in _may_share_with(view.storage)]
        exclusive = (
            not any(isinstance(schema, Tail) for schema in schemas)
            and len(set(given)) == len(given)
            and region.touched.isdisjoint(given)
            and len(set(everything)) == len(everything)
            and not any(region.is_older(storage) or storage.escaped for storage in everything)
        )
        roles = {storage: schema for schema, storage in self._heads.items()}
        views = [(schema, array.view_of) for schema, array, _ in ends]
        swap = {schema: roles[x.storage] for schema, x in views if x.storage in roles and x == View.of(x.storage)}
        if exclusive and len(swap) == len(schemas) == len(initial) and len({view.shape for view in initial}) == 1:
            self.swaps.append(swap)
        elif exclusive and is_peeled and not any(storage.path for storage in given):
            self._consumed += given
        else:
            refuse("a loop writes to an array that several of its variables may hold", kind=SharedWrite)

    def declare(self, lifted: Passage, steps: int | TracedNumber, known_to_run: bool) -> None:
        """Records the aliases of the loop's results, which are in `lifted`. `steps` is how many steps the loop took."""
        after = {schema: array for schema, array in lifted.arrays}
        for storage in self._consumed:
            storage.set(storage.value, _LOOP)
        self.unswap(lifted, steps)
        for schema, _, found in self._ends:
            pass_on_escape(found.storages, after[schema].view_of.storage)
        for schema, view in self._initial:
            pass_on_escape([self._heads[schema]], view.storage)
        heads = {storage: schema for schema, storage in self._heads.items()}
        for schemas, sources in self._unwritten:
            kept = {heads[storage] for storage in sources if storage in heads}
            for schema in schemas:
                view, is_tail = after[schema].view_of, isinstance(schema, Tail)
                for start, initial in self._initial:
                    if start in kept and start in schemas:
                        may_alias(view, initial, _LOOP)
                    elif start is schema and (is_tail or not known_to_run):
                        may_alias(view, initial, _LOOP, None if is_tail else tensor(steps == 0).value)
                for storage in sources.difference(heads):
                    may_alias(view, View.of(storage), _LOOP)
            if kept or len(schemas) > 1:
                self._declare_sharing(schemas, after)

    def _declare_sharing(self, schemas: list[Schema], after: dict[Schema, TracedArray]) -> None:
        ends = [(schema, found.storages) for schema, _, found in self._ends if schema in schemas]
        for (one, a), (another, b) in itertools.combinations(ends, 2):
            if one is not another and a & b:
                may_alias(after[another].view_of, after[one].view_of, _LOOP)

    def swaps_outside(self) -> bool:
        """Whether any of the swapped buffers may be an array of the caller's."""
        swapped = (view.storage for schema, view in self._initial if any(schema in swap for swap in self.swaps))
        return any(storage.path for each in swapped for storage in _may_share_with(each))

    def unswap(self, lifted: Passage, steps: int | TracedNumber) -> None:
        """Copies each swapped buffer back to the array that it is in Python after `steps` steps."""
        for swap in self.swaps:
            self._declare_swap(swap, dict(lifted.arrays), steps)

    def _declare_swap(
        self, swap: dict[Schema, Schema], after: dict[Schema, TracedArray], steps: int | TracedNumber
    ) -> None:
        b, initial = current(), dict(self._initial)
        phases = [{schema: schema for schema in swap}]
        while (following := {schema: phases[-1][swap[schema]] for schema in swap}) != phases[0]:
            phases.append(following)
        reached = [(held, steps % len(phases) == number) for number, held in enumerate(phases)]
        cases = [(held, tensor(when).value) for held, when in reached if when is not False]
        for start in swap:
            first, *others = [
                (after[schema].value, when) for held, when in cases for schema in swap if held[schema] is start
            ]
            content = first[0]
            for value, when in others:
                content = b.emit("where", when, value, content)
            initial[start].write(content, is_blend=True)
        for held, when in cases:
            for schema in swap:
                may_alias(after[schema].view_of, initial[held[schema]], _LOOP, when)
