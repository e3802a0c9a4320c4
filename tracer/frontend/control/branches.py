"""Traces `if`, and everything else that picks one of two paths, as a `cond` node.

Both sides are traced from the same snapshot. Whatever either side changed becomes a result of the node. A variable that
ends up with different types on the two sides becomes a `Choice`.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CellType
from typing import Any, TypeAlias

import numpy as np

from tracer.frontend.control.aliasing import BranchAliases
from tracer.frontend.control.inference import SchemaInference
from tracer.frontend.control.schemas import Alternatives, Instance, Passage, Schema, Union, first_alike
from tracer.frontend.control.segments import StackedSegment, has_segments, length
from tracer.frontend.control.snapshots import UNBOUND, Sized, Slot, Snapshot
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Undecided, call, decided, on_known
from tracer.frontend.core.refusals import TooLarge, Unsupported, forget_refusals, genuine, refusal_count, refuse
from tracer.frontend.core.storage import Region, Storage
from tracer.frontend.core.trace import Callee, current
from tracer.frontend.core.user_code import TRACED_CODE, is_in_library, source_of
from tracer.frontend.core.values import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    Traced,
    TracedNumber,
    Wrapper,
    python_operator,
)
from tracer.frontend.numpy.basics.numbers import to_bool
from tracer.ir.graph import INT64, Graph, Source, Value

# A condition: a real bool where it is known during tracing, and otherwise a stand-in for one.
Truth: TypeAlias = bool | TracedNumber
_RAISE = dis.opmap["RAISE_VARARGS"]


class Exiting(Exception):
    """Carries an exception such as `SystemExit`, which would otherwise end the tracing itself."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(type(error).__name__)
        self.error = error


def truth(condition: Any) -> Any:
    """`bool(condition)`: a real bool if it is known during tracing, and otherwise a stand-in for one."""
    if isinstance(condition, Undecided):
        condition = condition.apply(truth)
    elif has_segments(condition):
        condition = length(condition) > 0
    elif isinstance(condition, Sized):
        condition = condition.count_() > 0
    elif isinstance(condition, Wrapper):
        condition = condition.truth_()
    if not isinstance(condition, Traced):
        return bool(condition)
    result = to_bool(condition)
    known = current().evaluate(result.value, through_loops=False) if isinstance(result, Traced) else result
    return result if known is None else bool(known)


def negated(condition: object) -> Any:
    return truth(condition) ^ True


def raised_at(error: BaseException) -> tuple[Source | None, bool]:
    """The last line of the user's that an exception passed, and whether a `raise` there began it."""
    frames, deliberate, step = [], False, error.__traceback__
    while step:
        code = step.tb_frame.f_code
        if dict.get(step.tb_frame.f_globals, TRACED_CODE):
            frames.append((step.tb_frame, step.tb_lineno))
        if dict.__contains__(step.tb_frame.f_globals, TRACED_CODE):
            deliberate = step.tb_next is None and code.co_code[step.tb_lasti] == _RAISE
        step = step.tb_next
    return source_of(frames), deliberate


def is_suspect(error: Exception) -> bool:
    """Whether an error may come from a stand-in behaving unlike the real object, so that Python might not raise it."""
    ours = isinstance(error, TypeError | AttributeError | NameError | RecursionError | NotImplementedError)
    return ours and not raised_at(error)[1] and not getattr(error, "is_genuine", False)


def require_genuine(error: Exception) -> None:
    """Refuses the trace if the error is suspect: traced code must not act on one that Python would not raise."""
    if is_suspect(error):
        refuse(as_reason(error), raised_at(error)[0])


def as_reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "its calls or its source nest too deeply to trace within `sys.getrecursionlimit()`"
    try:
        return f"tracing it raised {type(error).__name__}: {error}"
    except (Exception, Unsupported):
        # Its message holds computed values.
        return f"tracing it raised {type(error).__name__}"


@contextmanager
def undone(snapshot: Snapshot, region: Region) -> Iterator[dict[Storage, tuple[Value, str | None]]]:
    """Traces the block into `region`, and then undoes its changes to objects and arrays.

    It yields a dict, which on exit is filled with what the block left in each storage from before the region.
    """
    ends: dict[Storage, tuple[Value, str | None]] = {}
    try:
        with current().inside(region):
            yield ends
    finally:
        ends.update(region.roll_back())
        snapshot.restore()


def is_shared(snapshot: Snapshot) -> Callable[[Any], bool]:
    """A test of whether a container or an instance is in the snapshot, so that code outside the region can see it."""
    return lambda item: snapshot.holds(type(item)._fields_(item)[1] if isinstance(item, Instance) else item)


def require_bound(slot: Slot, schema: Schema) -> None:
    """Refuses a key or an attribute that exists on only some paths. Only a variable may be unbound on some."""
    options = schema.options if isinstance(schema, Union) else []
    if not isinstance(slot.container, CellType) and any(getattr(option, "item", None) is UNBOUND for option in options):
        refuse(f"whether {slot.key!r} is set depends on run-time values")


def whole_tail(slot: Slot, appended: Sequence[Any], inference: SchemaInference) -> Slot:
    """Extends a list's tail back over the items that fit the schema of those appended, so that all form one segment."""
    schema, start = inference.tail([list(appended)]), slot.key
    while start and schema.accepts([slot.container[start - 1]]):
        start -= 1
    return Slot(slot.container, start, is_tail=True)


@dataclass
class _Side:
    """What tracing one side of a branch gave: its result and its changes, or the error that it raised."""

    region: Region
    result: Any = None
    changes: dict[Slot, Any] = field(default_factory=dict)
    storages: dict[Storage, tuple[Value, str | None]] = field(default_factory=dict)
    error: Exception | None = None
    raises_itself: bool = False


def branch(
    condition: object, yes: Callable[[], Any] | None, no: Callable[[], Any] | None, dead: Collection[str] = ()
) -> Any:
    """Traces `yes() if condition else no()`. Variables named in `dead` are not read afterwards, and are not merged.

    If the sides cannot be merged but guards can compute the condition, it is guarded and only one side is traced.
    """
    holds, trace = truth(condition), current()
    if not isinstance(holds, bool) and holds.recipe and trace.has_guards and is_in_library():
        # A library mostly tests its parameters, which seldom change sides, and the other side is often untraceable.
        holds = holds.known()
    if not isinstance(holds, bool):
        mark, refusals = len(trace.graph.nodes), refusal_count()
        try:
            return _trace_both(holds.value, [yes, no], dead)
        except Unsupported as refusal:
            has_regions = any(node.regions for node in trace.graph.nodes[mark:])
            if holds.recipe is None or isinstance(refusal, TooLarge) or has_regions:
                raise
        forget_refusals(refusals)
        holds = holds.known()
    chosen = yes if holds else no
    return chosen() if chosen else None


def _trace_side(function: Callable[[], Any] | None, snapshot: Snapshot) -> _Side:
    trace = current()
    side = _Side(trace.new_region())
    with undone(snapshot, side.region) as side.storages:
        try:
            side.result = function() if function else None
        except Exception as error:
            require_genuine(error)
            side.error, side.raises_itself = error, trace.end_in_error(error)
        else:
            side.changes = snapshot.changes()
    return side


def _trace_both(condition: Value, functions: list[Callable[[], Any] | None], dead: Collection[str]) -> Any:
    trace, snapshot = current(), Snapshot(functions, dead)
    sides = [_trace_side(function, snapshot) for function in functions]
    failing = next((side for side in sides if side.error), None)
    if failing is None or failing.error is None:
        return _merge(condition, sides, snapshot)
    if failing.raises_itself:
        trace.node("cond", condition, regions=[s.region.graph if s is failing else Graph(name="region") for s in sides])
    else:
        trace.check(trace.emit("invert", condition) if failing is sides[0] else condition, failing.error)
    # Past the check, the other side is all that is left.
    other = sides[failing is sides[0]]
    trace.graph.nodes += other.region.graph.nodes
    trace.regions[-1].aliases += other.region.aliases
    for storage, state in other.storages.items():
        storage.set(*state)
    for slot, item in other.changes.items():
        slot.set(item)
    if other.error:
        raise other.error
    return other.result


def _take_tails(sides: list[_Side], inference: SchemaInference) -> dict[Slot, list[Any]]:
    """Finds one tail slot for each list whose end a side changed, and returns the items that each side has there.

    Changes to single items within a tail are removed from the sides, since the tail carries them.
    """
    starts: dict[int, Slot] = {}
    for slot in (slot for side in sides for slot in side.changes if slot.is_tail):
        starts[slot.identity] = min(starts.get(slot.identity, slot), slot, key=lambda slot: slot.key)
    tails = {}
    for slot in starts.values():
        ends = [list(slot.container) for _ in sides]
        for side, end in zip(sides, ends):
            for place in [place for place in side.changes if place.identity == slot.identity]:
                replace(place, container=end).set(side.changes[place])
        if _differ_in_length([end[slot.key :] for end in ends]):
            slot = whole_tail(slot, [item for end in ends for item in end[slot.key :]], inference)
        for side in sides:
            side.changes = {x: item for x, item in side.changes.items() if not slot.covers(x)}
        tails[slot] = [end[slot.key :] for end in ends]
    return tails


def _differ_in_length(lists: Sequence[list[Any]]) -> bool:
    return len(set(map(len, lists))) > 1 or any(map(has_segments, lists))


def _merge(condition: Value, sides: list[_Side], snapshot: Snapshot) -> Any:
    """Adds the `cond` node, assigns its outputs to all that either side changed, and returns the merged result."""
    trace, regions = current(), [side.region for side in sides]
    inference = SchemaInference(is_shared(snapshot), regions[0].symbols | regions[1].symbols, Choice)
    result = Slot([None], 0)
    tails = _take_tails(sides, inference)
    ends: dict[Slot, list[Any]] = {result: [side.result for side in sides]}
    ends |= {slot: tails.pop(slot) for slot, items in list(tails.items()) if not _differ_in_length(items)}
    for slot in dict.fromkeys(slot for side in sides for slot in side.changes):
        ends[slot] = [UNBOUND if snapshot.is_dead(slot) else side.changes.get(slot, slot.get()) for side in sides]
        if not all(slot in side.changes for side in sides):
            trace.optional_stores.add((slot.identity, slot.key))
    # Variables that hold one object on each side go on holding one.
    groups: dict[tuple[int, ...], tuple[Schema, list[Any], list[Slot]]] = {}
    for slot, items in ends.items():
        schema, _, slots = groups.setdefault(tuple(map(id, items)), (inference.schema(items), items, []))
        require_bound(slot, schema)
        slots.append(slot)
    for slot, items in tails.items():
        groups[id(slot), id(items)] = inference.tail(items), items, [slot]
    storages = list(dict.fromkeys(storage for side in sides for storage in side.storages))
    passages = [Passage(), Passage()]
    for number, (side, passage) in enumerate(zip(sides, passages)):
        with undone(snapshot, side.region):
            for storage, state in side.storages.items():
                storage.set(*state)
            for storage in storages:
                passage.values.append(
                    trace.reshape(storage.value, side.region.undo.get(storage, (storage.value,))[0].shape)
                )
            for schema, items, _ in groups.values():
                schema.lower(items[number], passage)
    aliases = BranchAliases(regions, passages)
    for region, passage in zip(regions, passages):
        region.graph.outputs = passage.values
    outputs = trace.node("cond", condition, regions=[region.graph for region in regions]).outputs
    values, lifted = (outputs[position] for position in first_alike(*passages)), Passage()
    for storage in storages:
        stale = [side.storages.get(storage, (None, storage.stale))[1] for side in sides]
        storage.set(next(values), stale[0] or stale[1])
    for schema, _, slots in groups.values():
        item = schema.lift(values, lifted)
        for slot in slots:
            slot.set(item)
    aliases.declare(outputs, lifted)
    return result.get()


class Choice(Alternatives):
    """A stand-in for one of several objects of different types. Each use of it is traced as a branch on which it is.

    After `total = 0` and `if c: total += 0.5`, `total` is a choice between an int and a float, as it is in Python.
    """

    def apply(self, function: Callable[[Any], Any]) -> Any:
        def on(option: object) -> Any:
            if option is UNBOUND:
                raise genuine(UnboundLocalError("a variable is read before it has a value"))
            return function(option)

        def from_position(position: int) -> Any:
            if position == len(self.options) - 1:
                return on(self.options[position])
            b = current()
            chosen = TracedNumber(b.emit("equal", self.tag, b.constant(position, INT64)))
            return branch(chosen, lambda: on(self.options[position]), lambda: from_position(position + 1))

        return from_position(0)

    def known(self) -> Any:
        if any(map(has_segments, self.options)):
            refuse(StackedSegment.UNUSABLE)
        return self.options[sizes.fixed(sizes.bind(self.tag, 0, None))]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        traced = [option for option in self.options if isinstance(option, Traced)]
        if traced and all(callable(getattr(option.python_type, name, None)) for option in traced):
            return lambda *args, **kwargs: self.apply(lambda option: _attribute(option, name)(*args, **kwargs))
        return self.apply(lambda option: _attribute(option, name))

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("tag", "options"):
            self.__dict__[name] = value
        else:
            self.apply(lambda option: setattr(option, name, value))

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: object, **kwargs: object) -> Any:
        return call(ufunc if how == "__call__" else getattr(ufunc, how), *args, **kwargs)


def _attribute(option: object, name: str) -> Any:
    try:
        return getattr(option, name)
    except AttributeError as error:
        raise genuine(error) if option is None or type(option) in (int, float, complex) else error from None


def _operating(function: Callee, reflected: bool = False) -> Callable[..., Any]:
    """Makes a special method of `Choice` that applies the operator `function` to each alternative."""

    def on_options(*args: object) -> Any:
        if any(arg is None for arg in args[:2]) and function not in (operator.eq, operator.ne, operator.getitem):
            raise genuine(TypeError("unsupported operand type: 'NoneType'"))
        return function(*args)

    return lambda *args: decided(on_options, *(args[::-1] if reflected else args))


for _name in [*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS, "getitem", "setitem"]:
    setattr(Choice, f"__{_name}__", _operating(python_operator(_name)))
for _name in BINARY_OPERATORS:
    setattr(Choice, f"__r{_name}__", _operating(python_operator(_name), reflected=True))
    if _name != "divmod":
        setattr(Choice, f"__i{_name}__", _operating(python_operator("i" + _name)))
for _function in (bool, len, iter, hash, str, repr, format, int, float, complex, operator.index):
    setattr(Choice, f"__{_function.__name__}__", on_known(_function))
Choice.__call__ = lambda self, *args, **kwargs: self.apply(lambda option: option(*args, **kwargs))  # type: ignore
