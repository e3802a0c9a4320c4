"""Writes the Python code that makes real objects out of traced ones, from arrays that the graph hands over."""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tracer.backends.devices import adopted
from tracer.frontend.control.branches import Exiting
from tracer.frontend.control.members import Member, PackedItem, member_of
from tracer.frontend.control.schemas import Alternatives, ArraySchema, Number, Record, Same, Schema, Union
from tracer.frontend.control.segments import FixedSegment, StackedSegment
from tracer.frontend.control.snapshots import UNBOUND, cell_content
from tracer.frontend.control.windows import Window
from tracer.frontend.core import layout
from tracer.frontend.core.dispatch import Rebuilt, StandIn, leaves
from tracer.frontend.core.identities import Identities
from tracer.frontend.core.layers import Layer
from tracer.frontend.core.paths import Size, weak
from tracer.frontend.core.pure_functions import is_immutable
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import Alias, Storage, View
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.values import NUMBER_DTYPES, TracedArray, TracedNumber, TracedScalar
from tracer.frontend.objects.capture import Capture
from tracer.frontend.objects.classes import is_slot, own_dict_path
from tracer.frontend.objects.functions import Namespace
from tracer.frontend.objects.instances import Class, MadeObject, OutsideObject, real_class
from tracer.frontend.objects.proxies import Container, Proxy, RuntimeObject, python_type
from tracer.frontend.objects.text import Deferred, is_object
from tracer.frontend.recording import packed
from tracer.frontend.recording.rebuilding import is_due, rebuilt, recalled, unbound, view_of, with_details
from tracer.frontend.recording.sharing import Sharing, require_own_records
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Value

_IMMUTABLE = (type(None), type(Ellipsis), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum)
# The arrays of one storage that leave, each with its variable.
_Members: TypeAlias = list[tuple[str, TracedArray]]


class RaisedInPython(RuntimeError):
    """Stands for the exception that a call into Python raised at run time. `code` is the expression for it."""

    def __init__(self, what: str, code: str) -> None:
        super().__init__(f"{what} raised an exception")
        self.code = code


class Lent(TracedArray):
    """A view of an outside array that still has its first contents. A pure function is handed the real one."""


def _journal_of(item: OutsideObject | Container | Namespace) -> Any:
    return item.fields_ if isinstance(item, OutsideObject) else item.stores_ if isinstance(item, Container) else item


def _storing(target: str, key: str, is_slot: bool, code: str) -> str:
    return f"object.__setattr__({target}, {key}, {code})" if is_slot else f"{target}[{key}] = {code}"


def _is_scattered(array: TracedArray) -> bool:
    """Whether the array is a view with gaps, repeats or reversed axes, unlike a dense copy of it."""
    if array.strides_hint is None:
        return False
    dense = layout.in_order(array.dims, layout.order_of(array.dims, array.strides_hint))
    return any(size != 1 and a != b for size, a, b in zip(array.dims, array.strides_hint, dense))


def _is_broadcast(array: TracedArray) -> bool:
    return array.strides_hint is not None and any(layer.spread is not None for layer in array.view_of.layers)


def _selecting(tag: str, options: Sequence[str]) -> str:
    """The code for `options[tag]`, which evaluates only that option."""
    return f"({''.join(f'{code} if {tag} == {n} else ' for n, code in enumerate(options[:-1]))}{options[-1]})"


class Renderer:
    """Writes the code that builds real objects from stand-ins.

    `render(item)` returns an expression for an object, and `lines()` the statements that must run before it. The code
    needs the graph's `values`, each in the variable at the same position of `names`.

    With `keeps_identity`, arrays share memory as they did in the trace; without, each is a copy of its present value.
    With `keeps_on_device`, the arrays that the trace made are device arrays, from the values at the positions `kept`.
    With `borrows`, the variables are the graph's own memory, so the code copies what it uses.
    """

    def __init__(
        self, trace: Capture, prefix: str, keeps_identity: bool, keeps_on_device: bool = False, borrows: bool = False
    ) -> None:
        self._keeps_on_device, self._borrows = keeps_on_device, borrows
        self.kept: list[int] = []
        self._trace, self._prefix, self._keeps_identity = trace, prefix, keeps_identity
        self.code = trace.guards.code
        self.values: list[Value] = []
        self.names: list[str] = []
        # For each outside array that was written to, the position of its contents in `values`.
        self.written: dict[Storage, int] = {}
        self._writes: list[str] = []
        self._statements: list[str] = []
        self._done: dict[int, tuple[Any, str]] = {}
        self._arrays: dict[Storage, _Members] = {}
        self._segments: list[StackedSegment] = []
        self._uses = collections.Counter[int]()
        self._viewed_anew: list[TracedArray] = []
        self._count, self._known = 0, f"{prefix}_known"
        # Whether anything rendered may differ from call to call.
        self.varies = False
        # The outside objects that the code uses, and whether the trace's stores will have landed by then.
        self.objects: list[Proxy | MadeObject] = []
        self.follows_stores = False
        # Whether it hands out the real state while the graph is still running.
        self._lands_midway = keeps_identity and borrows
        # Whether its arrays may be ones that were appended to a list outside, earlier in the call.
        self.recalls_appended = False
        # If set, the graph's run hands over numbers as such, not as arrays. It has the type of each, by position.
        self.numbers: dict[int, type] | None = None

    def _fresh(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"

    def _borrowed(self, value: Value) -> str:
        self.values.append(value)
        self.names.append(self._fresh())
        return self.names[-1]

    def value(self, value: Value) -> str:
        """The code for an array that holds `value`, and that the code may keep."""
        return self._borrowed(value) + ".copy()" * self._borrows

    def made(self) -> list[tuple[Any, str]]:
        """Each array and container that the code makes, and its variable."""
        return list(self._done.values())

    def _dim(self, dim: Dim) -> str:
        paths = self._trace.size_paths
        if dims.symbols(dim) <= paths.keys():
            return self.code(Size(dim, paths))
        return f"int({self.value(self._trace.size(dim))})"

    def _shape(self, sizes: Sequence[Dim]) -> str:
        return f"({''.join(f'{self._dim(size)}, ' for size in sizes)})"

    def _named(self, item: object, expression: str) -> str:
        name = self._fresh()
        self._done[id(item)] = item, name
        self._statements.append(f"{name} = {expression}")
        return name

    def render(self, item: object) -> str:
        """The code for the real object that `item` stands for."""
        self._uses[id(item)] += 1
        if id(item) in self._done:
            return self._done[id(item)][1]
        if self._keeps_identity and id(item) in self._trace.known_objects:
            return self._trace.known_objects[id(item)][1]
        self.varies |= isinstance(item, StandIn)
        if isinstance(item, _IMMUTABLE) or (isinstance(item, type) and not isinstance(item, Class)):
            return self.code(item)
        if (member := member_of(item)) and (self._keeps_identity or not isinstance(item, TracedArray)):
            position = self._dim(PackedItem.origin_(item).position)
            return f"{self._source(member)}[{position}]"
        if isinstance(item, TracedNumber | TracedScalar):
            return self._number(item)
        if isinstance(item, TracedArray):
            return self._array(item)
        if isinstance(item, Rebuilt):
            return self._named(item, self.call(*item.rebuild_()))
        if isinstance(item, Class):
            return self.code(weak(real_class(item)))
        if isinstance(item, Proxy):
            if self._keeps_identity and self._trace.is_folded(item) and not is_immutable(item.real_):
                refuse(f"a {type(item.real_).__name__} cannot leave a trace")
            self.objects += [item] * is_object(item)
            return self.code(item.path_)
        if isinstance(item, RuntimeObject | RaisedInPython):
            return item.code
        if isinstance(item, Alternatives):
            options = [f"{self.code(unbound)}()" if x is UNBOUND else self.render(x) for x in item.options]
            return _selecting(self.value(item.tag), options)
        if isinstance(item, Deferred):
            item.require_unchanged(self.follows_stores)
            return self.call(item.function, item.args, item.kwargs)
        return self._named(item, self._compound(item))

    def _source(self, member: Member) -> str:
        return packed.source_of(self._trace, member, self.render, self._keeps_identity)

    def call(self, function: Callee, args: Args, kwargs: Kwargs) -> str:
        arguments = [*map(self.render, args), *([f"**{self.render(kwargs)}"] if kwargs else [])]
        return f"{self.code(function)}({', '.join(arguments)})"

    def _number(self, number: TracedNumber | TracedScalar) -> str:
        if number.recipe and not self._trace.in_region:
            return self.code(number.recipe.path)
        if isinstance(number, TracedNumber) and number.dim is not None:
            return self._dim(number.dim)
        if self.numbers is None or number.value.dtype.kind == "c":
            return self._borrowed(number.value) + ("[()]" if isinstance(number, TracedScalar) else ".item()")
        self.numbers[len(self.values)] = number.python_type
        return self._borrowed(number.value)

    def _compound(self, item: Any) -> str:
        kind = python_type(item)
        if isinstance(item, list | tuple):
            parts = (f"*{self._segment(x)}" if isinstance(x, StackedSegment) else self.render(x) for x in item)
            items = "".join(f"{part}, " for part in parts)
            if kind in (list, tuple):
                return f"[{items}]" if kind is list else f"({items})"
            return f"tuple.__new__({self.code(weak(kind))}, ({items}))"
        if kind in (dict, collections.OrderedDict, collections.Counter):
            pairs = f"{{{', '.join(f'{self.render(key)}: {self.render(x)}' for key, x in item.items())}}}"
            return pairs if kind is dict else f"{self.code(kind)}({pairs})"
        if kind in (set, frozenset):
            return self.call(kind, [list(item)], {})
        if kind is slice:
            return self.call(slice, [item.start, item.stop, item.step], {})
        if isinstance(item, MadeObject):
            self.objects.append(item)
            return f"{self.code(rebuilt)}({self.code(weak(kind))}, {self.render(item.fields_)})"
        if isinstance(item, BaseException):
            return self._exception(item)
        refuse(f"a {kind.__name__} cannot leave a trace")

    def _exception(self, item: BaseException) -> str:
        error = item.error if isinstance(item, Exiting) else item
        # An `OSError` keeps its file's name apart from its `args`, and an `ImportError` its module's.
        recipe: Any = (type(error), error.args, vars(error)) if hasattr(error, "is_unbuilt") else error.__reduce__()
        state = {key: x for key, x in (*recipe[2:], {})[0].items() if key not in ("is_unbuilt", "is_genuine")}
        details = map(self.render, (state, item.__cause__, item.__context__, item.__suppress_context__))
        return f"{self.code(with_details)}({self.call(type(error), recipe[1], {})}, {', '.join(details)})"

    def _segment(self, segment: StackedSegment) -> str:
        segment.witness.storage.read()
        self._segments.append(segment)
        if self._keeps_identity:
            packed.require_no_copy(self._trace, segment.witness.storage)
        item, columns = segment.item, [self.value(column) for column in segment.columns]
        if isinstance(item, Window):
            known = self._known if item.has_identity else None
            return f"{self.code(item.rebuilder())}({self.render(item.whole)}, {known}, {', '.join(columns)})"
        return self._rows(item, columns, segment.count, "row")

    def _rows(self, schema: Schema, columns: list[str], count: Dim, index: str) -> str:
        if isinstance(schema, Number):
            return columns[0] + ".tolist()" * (schema.kind in NUMBER_DTYPES)
        if isinstance(schema, Member):
            return f"map({self._source(schema)}.__getitem__, {columns[0]}.tolist())"
        item = self._row(schema, (f"{column}[{index}, ...]" for column in columns))
        return f"[{item} for {index} in range({self._dim(count)})]"

    def _row(self, schema: Schema, cells: Iterator[str]) -> str:
        """The code for one item of a segment. `cells` has the code for its row of each column."""
        if isinstance(schema, Same):
            return self.render(schema.item)
        if isinstance(schema, Number):
            return next(cells) + (".item()" if schema.kind in NUMBER_DTYPES else "[()]")
        if isinstance(schema, Member):
            return f"{self._source(schema)}[{next(cells)}]"
        if isinstance(schema, ArraySchema):
            row = f"{next(cells)}.copy()"
            return f"{self._known}.setdefault({next(cells)}.item(), {row})" if schema.has_identity else row
        if isinstance(schema, FixedSegment):
            return "*" + self._rows(schema.item, [next(cells) for _ in schema.types()], schema.count, "place")
        if isinstance(schema, Union):
            tag, *shared = (next(cells) for _ in schema.types())
            options = [self._row(x, (shared[place] for place in schema.places(x))) for x in schema.options]
            return _selecting(tag, options)
        if isinstance(schema, Record) and (make := getattr(schema.kind[0], "maker_", None)):
            return f"{self.code(make)}({', '.join(self._row(part, cells) for part in schema.parts)})"
        if not isinstance(schema, Record) or not isinstance(schema.kind[0], type):
            refuse("a list whose length is known only at run time holds objects that cannot leave a trace")
        (cls, keys), parts = schema.kind, f"[{', '.join(self._row(part, cells) for part in schema.parts)}]"
        if cls is dict:
            return f"dict(zip({self.code(keys)}, {parts}))"
        return parts if cls is list else f"tuple.__new__({self.code(getattr(cls, 'stands_for_', cls))}, {parts})"

    def _array(self, array: TracedArray) -> str:
        if isinstance(array, Lent):
            return self._outside(array.view_of)
        if not self._keeps_identity:
            return self._named(array, self.value(array.value))
        storage = array.view_of.storage
        storage.leaving.append(array)
        is_current = storage.mirrors and not storage.mirrors.storage.stale and not storage.stale
        if array.origin and is_current and not self._keeps_on_device:
            # NumPy makes the view anew, from the real array.
            self._viewed_anew += [x for x in leaves(array.origin) if isinstance(x, TracedArray)]
            return self._named(array, self.call(*array.origin))
        if array.origin and array.view_of.layers[-1].spread is not None and not self._keeps_on_device:
            return self._named(array, self.call(*array.origin))
        packed.require_no_copy(self._trace, storage)
        if not storage.path:
            self._trace.inputs.require_known_byte_order(array)
            was_part = self._trace.appended_arrays.get(storage)
            if was_part is not None and (was_part or array.view_of.is_part or not self._trace.identities):
                self._trace.prefer_python(f"an array shares its memory with another after {storage.escaped}")
        name = self._fresh()
        self._done[id(array)] = array, name
        self._arrays.setdefault(storage, []).append((name, array))
        return name

    def _viewed(self, code: str, layers: Sequence[Layer]) -> str:
        for layer in layers:
            if layer.part:
                code = f"{code}.reshape({self._shape(layer.base)}).{layer.part}"
                continue
            parts = layer.base, layer.starts, layer.steps, layer.counts, layer.order, layer.unspread_shape, layer.spread
            texts = ("None" if part is None else self._shape(part) for part in parts)
            code = f"{self.code(view_of)}({code}, {', '.join(texts)})"
        return code

    def _outside(self, view: View) -> str:
        """The code for `view`, which is one of the caller's arrays or a view of one."""
        assert view.storage.path
        met = self._trace.membrane.met()
        given = next((x.path for _, x, _ in met if isinstance(x, TracedArray) and x.view_of == view and x.path), None)
        return self.code(given) if given else self._viewed(self.code(view.storage.path), view.layers)

    def _originals(self, aliases: Sequence[Alias], lines: list[str]) -> dict[View, str]:
        """Maps each result of a region to a variable that holds the caller's array that it is at run time, or None.

        The lines that set those variables are appended to `lines`.
        """
        found: dict[View, str] = {}
        for copy, original, when, _ in aliases:
            code = self._outside(original) if original.storage.path else found.get(original)
            if when and code:
                lines.append(f"{(name := self._fresh())} = {code} if {self._borrowed(when)} else {found.get(copy)}")
                found[copy] = name
        return found

    def _laid_out(self, value: Value, strides: layout.Strides) -> str:
        """The code for `value` as a dense array whose axes lie in memory in the order of `strides`."""
        order = layout.order_of(value.shape, strides)
        code = self.value(self._trace.transpose(value, order))
        return code + f".transpose({tuple(np.argsort(order).tolist())})" * (list(order) != sorted(order))

    def _require_true_layouts(self) -> None:
        """Refuses a view that NumPy would make anew from an array whose layout differs from Python's.

        A strided view of the function's own array leaves the trace dense, so its `ravel` would be a view and not a
        copy.
        """
        for x in self._viewed_anew:
            members = 0 if x.view_of.storage.path else len(self._arrays.get(x.view_of.storage, ()))
            dense = layout.in_order(x.dims, layout.order_of(x.dims, x.strides_hint))
            is_alone_and_strided = members == 1 and self._uses[id(x)] > 1 and x.strides_hint != dense
            if is_alone_and_strided or (members > 1 and x.strides_hint is None):
                refuse("whether two results share memory depends on the layout of one of them")

    def _define_arrays(self, are_results: bool) -> list[str]:
        leaving = [array.view_of for members in self._arrays.values() for _, array in members]
        sharing, lines = Sharing(leaving, self._segments), list[str]()
        if are_results and not self._keeps_on_device:
            self._require_true_layouts()
            require_own_records(self._segments, (item for item, _ in self._done.values()))
            sharing.require_exact()
        elif self._lands_midway:
            sharing.require_identities()
        if identities := self._trace.identities:
            originals, lines = {}, self._define_known(identities)
        else:
            originals = self._originals(sharing.aliases, lines)
        wholes = {view.storage: view for view in originals}
        # An array that a region gave may be one of the others, so those come first.
        for storage, members in sorted(self._arrays.items(), key=lambda pair: bool(pair[0].identity)):
            whole = storage.identity[1] if storage.identity else wholes.get(storage)
            original = originals.get(whole) if whole else None
            if self._keeps_on_device and not storage.path:
                lines += self._define_on_device(members, whole, original)
                continue
            lines += self._define_on_host(storage, members, whole, original)
            if identities and not whole and not storage.path:
                lines += self._add_to_known(identities, members, are_results)
        return lines

    def _define_known(self, identities: Identities) -> list[str]:
        """The lines that make a dict of the real arrays so far, by their run-time identities."""
        outside = ", ".join(f"{n}: {self._outside(x)}" for n, x in identities.outside.items())
        appended = "made.setdefault('known', {})"
        if self._lands_midway:
            # These arrays may yet change, so they are not kept for later.
            start = f"{self.code(collections.ChainMap)}({{}}, {appended})"
        else:
            start = appended if self.recalls_appended else "{}"
        return [f"{self._known} = {start}", f"{self._known}.update({{{outside}}})"]

    def _add_to_known(self, identities: Identities, members: _Members, are_results: bool) -> Iterator[str]:
        for name, x in members:
            if are_results or x.view_of.is_whole or not self.recalls_appended:
                identity = self._borrowed(identities.of(x.view_of))
                if len(members) == 1:
                    yield f"{name} = {self.code(recalled)}({self._known}, {identity}, {name})"
                yield f"{self._known}[{identity}.item()] = {name}"

    def _define_on_device(self, members: _Members, whole: View | None, original: str | None) -> Iterator[str]:
        for name, array in members:
            self.kept.append(len(self.values))
            yield f"{name} = {self.code(adopted)}({self.value(array.value)})"
            if original and array.view_of == whole:
                yield f"{name} = {name} if {original} is None else {original}"

    def _require_known_layout(self, shape: Sequence[Dim], strides: layout.Strides) -> None:
        """Past a break, the layout of an array decides whether Python's `reshape` gives a view of it."""
        if self._trace.is_piece and strides is None and sum(size != 1 for size in shape) > 1:
            refuse("Python would get an array whose layout in memory is not known")

    def _stays_a_view(self, array: TracedArray) -> bool:
        """Whether an array leaves as a view of its storage even if it is the only one, and not as a dense copy."""
        return _is_broadcast(array) or (self._trace.is_piece and _is_scattered(array))

    def _define_on_host(
        self, storage: Storage, members: _Members, whole: View | None, original: str | None
    ) -> Iterator[str]:
        """The arrays of one storage, as views of one base.

        `whole` is that base if a region gave it, and `original` the variable for the caller's array that it may be.
        """
        owner = None
        if whole:
            self._require_known_layout(whole.shape, storage.strides)
            own = self.value(whole.read())
            if storage.identity:
                own = f"{self.code(recalled)}({self._known}, {self._borrowed(storage.identity[0])}, {own})"
            else:
                own = f"{own} if {original} is None else {original}"
            yield f"{(base := self._fresh())} = {own}"
        elif storage.path:
            base = self.code(storage.path)
        elif len(members) == 1 and not self._stays_a_view(members[0][1]):
            ((name, array),) = members
            self._require_known_layout(array.dims, array.strides_hint)
            yield f"{name} = {self._laid_out(array.value, array.strides_hint)}"
            return
        else:
            contents = self._trace.reshape(storage.read(), storage.first_value.shape)
            self._require_known_layout(contents.shape, storage.strides)
            yield f"{(base := self._fresh())} = {self._laid_out(contents, storage.strides)}"
            # The array that the function made owns the memory, as it does in Python.
            owner = next((x for _, x in members if x.view_of.layers == (Layer.whole(contents.shape),)), None)
        for name, x in members:
            view = x.view_of
            code = (
                self.code(x.path)
                if x.path
                else base
                if view == whole or x is owner
                else self._viewed(base, view.layers)
            )
            yield f"{name} = {code}"

    def commit(self, is_last: bool = True) -> None:
        """Adds the statements that make the trace's writes and stores real. `is_last`: the graph does not go on."""
        trace, stores = self._trace, []
        for outside in trace.inputs.arrays:
            storage = outside.storage
            if storage.path and outside.is_written:
                self.written[storage] = len(self.values)
                outside.is_stored_midway |= not is_last
                contents = self._borrowed(trace.reshape(storage.read(), outside.initial.shape))
                self._writes.append(f"writer{outside.position}.write({self.code(storage.path)}, {contents}, {is_last})")
        for real, stand_in, path in trace.membrane.met():
            if isinstance(real, types.CellType):
                initial = next(content for cell, content in trace.cells if cell is stand_in)
                if (content := cell_content(stand_in)) is UNBOUND and initial is not UNBOUND:
                    refuse(f"deleting {path.label} cannot be traced")
                if content is not initial or (id(stand_in), None) in trace.early_stores:
                    store = f"{self.code(path)}.cell_contents = ".__add__
                    stores.append(self._store(store, (id(stand_in), None), content, initial, is_last))
            elif isinstance(stand_in, OutsideObject | Container | Namespace):
                journal, is_object = _journal_of(stand_in), isinstance(stand_in, OutsideObject)
                for key, item in dict.items(journal):
                    if key not in journal.untouched:
                        # The store goes past `__setattr__` and any descriptor, which have been traced.
                        in_slot = is_object and is_slot(type(real), key)
                        target = own_dict_path(type(real), path) if is_object and not in_slot else path
                        store = functools.partial(_storing, self.code(target), self.code(key), in_slot)
                        found = journal.found.get(key, UNBOUND)
                        stores.append(self._store(store, (id(journal), key), item, found, is_last))
        stores += packed.landing(trace, self.written, self.render)
        self._statements += stores
        self.follows_stores = True

    def _store(
        self, store: Callable[[str], str], place: tuple[int, object], item: object, found: object, is_last: bool
    ) -> str:
        """The statement that stores `item` in `place`, which held `found` before the call.

        It is conditional if a branch may have skipped the store, or an earlier effect may have made it.
        """
        trace, code = self._trace, self.render(item)
        trace.early_stores.update([] if is_last else [place])
        is_optional = place in trace.optional_stores and found is not UNBOUND
        if not is_optional and place not in trace.early_stores:
            return store(code)
        # A constant may be stored twice over, and a region may run again.
        stamp = None if trace.in_region or not isinstance(item, TracedNumber | TracedScalar) else self.code(item.value)
        arguments = "made" if place in trace.early_stores else "{}", self.code(place), str(stamp)
        old = f", {code}, {self.render(found)}" if is_optional else ""
        return f"if {self.code(is_due)}({', '.join(arguments)}{old}): {store(code)}"

    def lines(self, are_results: bool = False) -> list[str]:
        """The statements to run first. With `are_results`, arrays must share memory exactly as they do in Python."""
        return [*self._writes, *self._define_arrays(are_results), *self._statements]
