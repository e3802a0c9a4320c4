"""Outside state that a function reads and changes. A file takes it as inputs, and gives it back as outputs.

Only the end of a trace shows what was changed. So the function is traced again with those values as inputs, until
nothing new changes. A stored value that cannot be an input (a *misfit*) is left out of the file, provided that one more
trace shows that the next call does the same without it.

State is an array that is written in place, or an attribute, item, global or nonlocal that is rebound. Its inputs come
after the arguments, and are named for their paths, as in `self_layers_0_h` or `table_key`, with `_` added to a name
that is taken. A container that is replaced whole has an input for each array or number in it. A number or a bool is a
scalar input, so a branch on it is an `If`. An axis whose size a call changes is free, so a cache can grow from
`np.zeros((0, 64))`. An array that is overwritten before it is read is only an output, and a table that is made on first
use is a constant.

These cannot go from one run to the next, and raise `Stuck` whether or not the file is checked: None or a missing
attribute that becomes an array; a changed dtype or rank; a string or an enum that steers the code; a number whose value
Python needs; a container whose length changes; two names for one array that is changed in place; and a `deque`, a
`set`, an iterator, or an attribute of a class or a function.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from tracer.compiler.export.file_trace import FileTrace, tensor_name
from tracer.compiler.export.outputs import Output, as_output
from tracer.compiler.export.places import Place, stores
from tracer.compiler.export.sameness import Unknown, fingerprint, foreseen, inputs_read, summary
from tracer.compiler.export.sharing import shared_memory
from tracer.compiler.export.trees import Misfit, Tree
from tracer.frontend.attempt import Refused
from tracer.frontend.control.schemas import identity_of, number_type, opened
from tracer.frontend.core.paths import Constant, Path
from tracer.frontend.core.values import NUMBER_DTYPES, Traced, TracedArray
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.objects.proxies import python_type
from tracer.ir.graph import Array, Source, Value

# An array or a number of the state: its place, and the keys that lead to it there.
_Leaf: TypeAlias = tuple[Place, tuple[Any, ...]]
_Tracing: TypeAlias = Callable[["State"], FileTrace]
_MOST_TRACES = 64
_WHAT_TO_DO = (
    "Give it from the start an array or a number of the type that it will have, or call the function once before "
    "exporting, or make it an argument and a result"
)


class Stuck(Exception):
    """Some state cannot be carried from the outputs of one call to the inputs of the next."""

    def __init__(self, reason: str, source: Source | None = None) -> None:
        self.reason, self.source = reason, source


class State:
    """What the traces so far have shown to be state. `begin` makes that inputs of a trace, and `end` learns more."""

    def __init__(self) -> None:
        # The arrays that are written in place, by id, and the places that are rebound.
        self._written: dict[int, Array] = {}
        self._rebound: dict[Place, Tree] = {}
        self._growing: set[tuple[_Leaf, int]] = set()
        # Numbers that are Python numbers after some calls and NumPy scalars after others, and which they start as.
        self._mixed: set[_Leaf] = set()
        self._starts_as_python_numbers = False
        # The written arrays, by id, and the places whose old contents nothing reads.
        self._unread: set[int | Place] = set()
        # By place: why it cannot be an input, what a call leaves there, and what the next trace is to find there.
        self._misfits: dict[Place, str] = {}
        self._left: dict[Place, Any] = {}
        self._found: dict[Place, Any] = {}
        # The ids of the containers in rebound places that were seen to change in place too.
        self._changed_inside: set[int] = set()
        # In the present trace, the stand-in and the input for each array and number in the rebound places.
        self._inputs: dict[_Leaf, tuple[Any, Value]] = {}
        self._needs_retrace = False
        # Two names for something that the last trace changed in place.
        self._shared: tuple[str, str] | None = None
        # The outside objects that any trace met, by id, with their labels.
        self.objects: dict[int, tuple[Any, str]] = {}

    def _with(self, **changes: object) -> State:
        twin = State()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()}, **changes)
        return twin

    @property
    def left_out(self) -> list[str]:
        return [place.path.label for place in self._left]

    @property
    def arrays(self) -> list[Array]:
        """All that a call may write to."""
        held = (part.real for tree in self._rebound.values() for part in tree.numeric())
        return [x for x in (*self._written.values(), *held) if isinstance(x, np.ndarray) and x.flags.writeable]

    def takes(self, array: Array) -> bool:
        """Whether an outside array is state, and so has to be an input."""
        return id(array) in self._written and id(array) not in self._unread

    def begin(self, trace: FileTrace) -> None:
        self._inputs, self._left, self._needs_retrace = {}, {}, False
        for place, tree in self._rebound.items():
            place.put(trace, tree.stand_in(lambda part, place=place: self._stand_in(trace, place, part)))  # type: ignore[misc]
        for place, item in self._found.items():
            place.put(trace, item if isinstance(item, Unknown) else _admitted(trace, item, place.path))

    def _stand_in(self, trace: FileTrace, place: Place, part: Tree) -> Any:
        if not part.is_numeric:
            return _admitted(trace, part.real, part.path)
        leaf, start = (place, part.keys), part.real
        if leaf in self._mixed:
            start = np.asarray(start).item() if self._starts_as_python_numbers else np.asarray(start)[()]
        made = trace.state_input(start, part.path, [axis for other, axis in self._growing if other == leaf])
        self._inputs[leaf] = made, trace.graph_inputs[-1]
        return made

    def end(self, trace: FileTrace) -> list[Output]:
        """The outputs for all that the trace has changed, its arguments too."""
        met = trace.membrane.met()
        self.objects |= {id(real): (real, path.label) for real, _, path in met}
        reals = {id(stand_in): real for real, stand_in, _ in met} | trace.originals
        outputs, moves = list(self._written_outputs(trace)), list[tuple[Any, Any]]()

        def is_same(real: object, item: object) -> bool:
            if isinstance(real, tuple) and isinstance(item, tuple):
                return len(real) == len(item) and all(map(is_same, real, item))
            return reals.get(id(item), item) is real or identity_of(real) == identity_of(item)

        for place, item in list(stores(trace)):
            if place not in self._rebound and is_same(place.get(), item):
                continue
            if place not in self._misfits and place not in self._unread:
                try:
                    outputs += self._stored_outputs(trace, place, item, is_same, moves)
                    continue
                except Misfit as misfit:
                    self._misfits[place], self._needs_retrace = str(misfit), True
                    self._rebound.pop(place, None)
            self._left[place] = foreseen(trace, item, reals)
        self._forget_what_is_inside()
        self._shared = shared_memory(trace, moves) or self._shared_container(trace)
        return outputs

    def _written_outputs(self, trace: FileTrace) -> Iterator[Output]:
        held = [made.view_of.storage for made, _ in self._inputs.values() if isinstance(made, TracedArray)]
        for x in (x for x in trace.inputs.arrays if x.is_written and x.storage not in held):
            if x.memory is not None and id(x.memory) not in self._written:
                self._written[id(x.memory)], self._needs_retrace = x.memory, True
                continue
            contents = trace.reshape(x.storage.read(), x.initial.shape)
            origin, feeds = trace.given.get(x.initial, x.memory), x.initial if x.initial in trace.starts else None
            yield Output(f"{x.initial.name}_out", contents, (), origin, feeds)

    def _stored_outputs(
        self,
        trace: FileTrace,
        place: Place,
        item: object,
        is_same: Callable[[Any, Any], bool],
        moves: list[tuple[Any, Any]],
    ) -> list[Output]:
        tree = self._rebound.get(place) or Tree.of(place.get(), place.path)
        parts = tree.numeric()
        pairs = list(zip(parts, tree.matched(item, is_same)))
        for part, end in pairs:
            _require_like(part, end, is_exact=not trace.is_input(place.path))
        if trace.is_input(place.path):
            if fixed := [x.path.label for x in parts if not trace.is_input(x.path) or type(x.real) is bool]:
                raise Misfit(f"{fixed[0]} is fixed in the file")
            return [Output(f"{tensor_name(x.path)}_out", as_output(end), x.keys, place) for x, end in pairs]
        if place not in self._rebound:
            self._rebound[place], self._needs_retrace = tree, True
            self.objects |= {id(x.real): (x.real, x.path.label) for x in tree.walk() if x.parts is not None}
            return []
        outputs, known = [], len(self._growing) + len(self._mixed)
        for part, end in pairs:
            leaf, value = (place, part.keys), as_output(end)
            stand_in, start = self._inputs[leaf]
            moves.append((stand_in, end))
            self._growing.update((leaf, n) for n, size in enumerate(value.shape) if size != start.shape[n])
            if len({kind in NUMBER_DTYPES for kind in (type(part.real), *map(python_type, opened([end])))}) > 1:
                self._mixed.add(leaf)
            outputs.append(Output(f"{start.name}_out", value, part.keys, place, start))
        self._needs_retrace |= len(self._growing) + len(self._mixed) > known
        return outputs

    def _forget_what_is_inside(self) -> None:
        """Drops the state that lies inside a place which has just become an input, since that input covers it."""
        fresh = [tree for place, tree in self._rebound.items() if not any(place == leaf[0] for leaf in self._inputs)]
        inside = {id(part.real) for tree in fresh for part in tree.walk()}
        self._written = {key: array for key, array in self._written.items() if key not in inside}
        self._changed_inside.update(inside.intersection(id(place.owner) for place in self._rebound))
        self._rebound = {place: tree for place, tree in self._rebound.items() if id(place.owner) not in inside}

    def _shared_container(self, trace: FileTrace) -> tuple[str, str] | None:
        inside = {id(x.real): x.path.label for tree in self._rebound.values() for x in tree.walk()}
        for real, _, path in trace.membrane.met():
            if id(real) in self._changed_inside and inside.get(id(real), path.label) != path.label:
                return inside[id(real)], path.label
        return None

    def settled(self, traced: _Tracing, trace: FileTrace) -> FileTrace:
        """Traces again until the state is complete, and returns the last trace. Raises `Stuck`.

        `trace` is the first one, which had no inputs for state.
        """
        for _ in range(_MOST_TRACES):
            if not self._needs_retrace:
                if self._shared:
                    shared = "{} and {} share memory, which is changed in place".format(*self._shared)
                    raise Stuck(f"{shared}, and a file would keep them apart. Give each a copy of its own")
                if not self._drop_unread(trace):
                    self._require_same_types(traced, trace)
                    self._require_misfits_idle(traced, trace)
                    return trace
            try:
                trace = traced(self)
            except Refused as refusal:
                needed = [x for x in self._rebound if _try_trace(traced, self._without(x))]
                names = ", ".join(x.path.label for x in needed or self._rebound) or "an array that it writes to"
                raise Stuck(
                    f"{names} is read and changed, so it has to be an input of the file, but then {refusal.reason}. "
                    "Use it only as an array, an index into one, or a condition; or make it an argument",
                    refusal.source,
                ) from None
        raise Stuck("each trace of it changes more outside state")

    def _without(self, place: Place) -> State:
        return self._with(_unread={place}, _rebound={x: tree for x, tree in self._rebound.items() if x != place})

    def _drop_unread(self, trace: FileTrace) -> bool:
        """Stops taking as inputs the state that nothing reads, and says whether there was any.

        This is done only once, since state that only feeds dropped state is still read.
        """
        if self._unread or not trace.starts:
            return False
        read = inputs_read(trace.graph)
        places = {place for (place, _), (_, value) in self._inputs.items() if value in read}
        arrays = {id(trace.starts[value]) for value in read.intersection(trace.starts)}
        self._unread = {*(self._rebound.keys() - places), *(self._written.keys() - arrays)}
        self._rebound = {place: tree for place, tree in self._rebound.items() if place in places}
        return bool(self._unread)

    def _require_same_types(self, traced: _Tracing, trace: FileTrace) -> None:
        """Raises `Stuck` if the result types depend on whether some state is a Python number or a NumPy scalar.

        `np.float64` widens a float32 array, and `float` does not. A file cannot tell one from the other.
        """
        mixed = [part for x, tree in self._rebound.items() for part in tree.numeric() if (x, part.keys) in self._mixed]
        dtypes = [value.dtype for value in trace.graph.outputs]
        other = mixed and _try_trace(traced, self._with(_starts_as_python_numbers=True))
        if mixed and not (other and dtypes == [value.dtype for value in other.graph.outputs]):
            raise Stuck(
                f"{', '.join(part.path.label for part in mixed)} is a Python number in some calls and a NumPy scalar "
                "in others, and the types of the results depend on which. Keep it one or the other, as with float()"
            )

    def _require_misfits_idle(self, traced: _Tracing, trace: FileTrace) -> None:
        """Raises `Stuck` unless the next call computes the same despite the misfits, as when they are caches."""
        left = {place: item for place, item in self._left.items() if place in self._misfits}
        if not left:
            return
        wanted = fingerprint(trace), summary(left)

        def is_idle(found: dict[Place, Any]) -> bool:
            later = _try_trace(traced, twin := self._with(_found=found))
            again = {place: item for place, item in twin._left.items() if place not in self._unread}
            return later is not None and not twin._needs_retrace and (fingerprint(later), summary(again)) == wanted

        if not is_idle(left):
            place = next((place for place, item in left.items() if not is_idle({place: item})), next(iter(left)))
            raise Stuck(
                f"{place.path.label} is read and changed, but cannot be an input and an output of the file, since "
                f"{self._misfits[place]}. {_WHAT_TO_DO}"
            )


def _try_trace(traced: _Tracing, state: State) -> FileTrace | None:
    try:
        return traced(state)
    except Refused:
        return None


def _admitted(trace: FileTrace, real: object, path: Path) -> Any:
    return trace.admit(real, Constant(real).named(path.label))


def _require_like(part: Tree, end: Any, is_exact: bool) -> None:
    """Raises `Misfit` unless `end` is numeric. With `is_exact`, it also needs the dtype and rank of `part`."""
    start, label = np.asarray(part.real), part.path.label
    for option in opened([end]):
        if not isinstance(option, Traced) and not number_type(option):
            raise Misfit(f"a call stores a {python_type(option).__name__} in {label}")
        dtype, rank = tensor(option).dtype, tensor(option).ndim
        if is_exact and (dtype, rank) != (start.dtype.newbyteorder("="), start.ndim):
            before, after = (
                f"{a} with {b} axes" if b else f"one {a}" for a, b in [(start.dtype, start.ndim), (dtype, rank)]
            )
            raise Misfit(f"a call changes {label} from {before} to {after}")
