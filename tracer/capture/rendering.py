"""Writes the Python code that makes real objects out of traced ones, from arrays that the graph hands over."""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.backends.devices import adopted
from tracer.backends.stores import Window, store_changes
from tracer.capture.functions import Namespace
from tracer.capture.objects import Class, MadeObject, OutsideObject, real_class
from tracer.capture.proxies import Container, Proxy, python_type
from tracer.capture.sharing import Sharing
from tracer.capture.text import Deferred, is_object
from tracer.control.branches import Exiting
from tracer.control.forms import Alternatives, ArrayForm, Form, Number, Record, Same, Union
from tracer.control.runs import FixedRun, Spill
from tracer.control.state import UNBOUND, cell_content
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Array, Value
from tracer.tracing import layout
from tracer.tracing.dispatch import StandIn, leaves
from tracer.tracing.storage import Alias, Identities, Layer, Storage, View
from tracer.tracing.trace import Unsupported
from tracer.tracing.values import NUMBER_DTYPES, TracedArray, TracedNumber, TracedScalar

if TYPE_CHECKING:
    from tracer.capture.recording import Recording

_IMMUTABLE = (type(None), type(Ellipsis), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum)


class RuntimeObject:
    """An object that an effect makes anew in each call. `code` names it there."""

    code: str


class RaisedInPython(RuntimeError):
    """Stands for the exception of a call into Python, which waits under `code`."""

    def __init__(self, what: str, code: str) -> None:
        super().__init__(f"{what} raised an exception")
        self.code = code


def view_of(
    array: Array, base: Any, starts: Any, steps: Any, counts: Any, order: Any, shape: Any, spread: Any
) -> Array:
    """One layer of a view, on a real array."""
    spans = (slice(start, None, step) if count else slice(0) for start, step, count in zip(starts, steps, counts))
    ends = (slice(count) for count in counts)
    window: Any = array.reshape(base)
    window = window[(*spans, ...)][(*ends, ...)].transpose(order).reshape(shape)
    return np.asarray(window) if spread is None else np.broadcast_to(window, spread)


def write_back(target: Array, contents: Array, before: list[Array] | tuple[Window, ...] | None, is_last: bool) -> None:
    """`before` tells what may be stored: what differs from the array that a list holds, some windows, or everything."""
    if isinstance(before, tuple):
        for window in before:
            target[window] = contents[window]
    elif before:
        store_changes(target, before[0], contents)
        before[0] = contents if is_last else contents.copy()
    elif contents is not target:
        target[...] = contents.reshape(target.shape)


def _is_same(new: Any, old: Any) -> bool:
    if new is old or type(new) is not type(old):
        return new is old
    if isinstance(new, tuple):
        return len(new) == len(old) and all(map(_is_same, new, old))
    return isinstance(new, int | float | complex | np.number) and (new == old or new != new) and repr(new) == repr(old)


def is_due(made: dict[Any, Any], place: Any, stamp: Any, *new_and_old: Any) -> bool:
    """Whether to make a store, which must not undo what a thread or a handler has put there meanwhile.

    Not if this very store has been made, as `stamp` tells, or if it puts back what an untaken branch left alone.
    """
    if place in made:
        is_needed = stamp is None or made[place] is not stamp
    else:
        is_needed = not (new_and_old and _is_same(*new_and_old))
    made.update({place: stamp} if is_needed else {})
    return is_needed


def _journal_of(item: Any) -> Any:
    return item.fields_ if isinstance(item, OutsideObject) else item.stores_ if isinstance(item, Container) else item


def _storing(target: str, key: str, is_attribute: bool, code: str) -> str:
    return f"object.__setattr__({target}, {key}, {code})" if is_attribute else f"{target}[{key}] = {code}"


def recalled(known: dict[int, Array], identity: Array, array: Array) -> Array:
    """The array that was first made under this identity."""
    is_vague = identity & Identities.ANY_VIEW == Identities.ANY_VIEW
    return array if is_vague else known.setdefault(identity.item(), array)


def with_details(error: BaseException, attributes: dict[str, Any], cause: Any, context: Any, hides: bool) -> Any:
    for name, value in attributes.items():
        setattr(error, name, value)
    error.__cause__, error.__context__, error.__suppress_context__ = cause, context, hides
    return error


def rebuilt(cls: Any, fields: dict[str, Any]) -> Any:
    instance = cls.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def unbound() -> Any:
    raise UnboundLocalError("a variable is read before it has a value")


class Renderer:
    """Each of `values` arrives as the variable of the same position in `names`. `lines()` then builds the objects.

    With `keeps_identity`, arrays share memory as they did in the trace; without, each is a copy of its present value.
    With `keeps_on_device`, the arrays that the trace made are device arrays, from the values at the positions `kept`.
    With `borrows`, the variables are the graph's own memory, so the code copies what it uses.
    """

    def __init__(
        self, trace: Recording, prefix: str, keeps_identity: bool, keeps_on_device: bool = False, borrows: bool = False
    ) -> None:
        self._keeps_on_device, self._borrows = keeps_on_device, borrows
        self.kept: list[int] = []
        self._trace, self._prefix, self._keeps_identity = trace, prefix, keeps_identity
        self.constant = trace.guards.constant
        self.values: list[Value] = []
        self.names: list[str] = []
        # For each outside array that was written to, the position of its contents in `values`.
        self.written: dict[Storage, int] = {}
        self._writes: list[str] = []
        self._statements: list[str] = []
        self._done: dict[int, tuple[Any, str]] = {}
        self._arrays: dict[Storage, list[tuple[str, TracedArray]]] = {}
        self._runs: list[Spill] = []
        self._uses = collections.Counter[int]()
        self._viewed_anew: list[TracedArray] = []
        self._count = 0
        # Whether anything rendered may differ from call to call.
        self.varies = False
        # The outside objects that the code uses, and whether the trace's stores will have landed by then.
        self.objects: list[Proxy | MadeObject] = []
        self.follows_stores = False
        # Whether it hands out the real state while the graph is still running.
        self._lands_midway = keeps_identity and borrows
        # Whether its arrays may be ones that were appended to a list outside, earlier in the call.
        self.recalls_appended = False

    def _fresh(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"

    def _borrowed(self, value: Value) -> str:
        self.values.append(value)
        self.names.append(self._fresh())
        return self.names[-1]

    def value(self, value: Value) -> str:
        return self._borrowed(value) + ".copy()" * self._borrows

    def made(self) -> list[tuple[Any, str]]:
        """Each array and container that the code makes, and its variable."""
        return list(self._done.values())

    def _dim(self, dim: Dim) -> str:
        code = self._trace.size_code
        known = all(symbol in code for symbol in dims.symbols(dim))
        return f"({dims.as_python(dim, code)})" if known else f"int({self.value(self._trace.size(dim))})"

    def _named(self, item: Any, expression: str) -> str:
        name = self._fresh()
        self._done[id(item)] = item, name
        self._statements.append(f"{name} = {expression}")
        return name

    def render(self, item: Any) -> str:
        self._uses[id(item)] += 1
        if id(item) in self._done:
            return self._done[id(item)][1]
        if self._keeps_identity and id(item) in self._trace.known_objects:
            return self._trace.known_objects[id(item)][1]
        self.varies |= isinstance(item, StandIn)
        if isinstance(item, _IMMUTABLE) or (isinstance(item, type) and not isinstance(item, Class)):
            return self.constant(item)
        if isinstance(item, TracedNumber | TracedScalar):
            return self._number(item)
        if isinstance(item, TracedArray):
            return self._array(item)
        if isinstance(item, Class):
            return self._trace.guards.weak_constant(real_class(item))
        if isinstance(item, Proxy):
            if self._keeps_identity and self._trace.library.is_folded(item):
                raise Unsupported(f"a {type(item.real_).__name__} cannot leave a trace")
            self.objects += [item] * is_object(item)
            return item.path_.code
        if isinstance(item, RuntimeObject | RaisedInPython):
            return item.code
        if isinstance(item, Alternatives):
            options = [f"{self.constant(unbound)}()" if x is UNBOUND else self.render(x) for x in item.options]
            tag = self.value(item.tag)
            return f"({''.join(f'{code} if {tag} == {n} else ' for n, code in enumerate(options[:-1]))}{options[-1]})"
        if isinstance(item, Deferred):
            item.require_unchanged(self.follows_stores)
            return self.call(item.function, item.args, item.kwargs)
        return self._named(item, self._compound(item))

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        arguments = [*map(self.render, args), *([f"**{self.render(kwargs)}"] if kwargs else [])]
        return f"{self.constant(function)}({', '.join(arguments)})"

    def _number(self, number: TracedNumber | TracedScalar) -> str:
        if number.recipe and not self._trace.in_region:
            return number.recipe.code
        if isinstance(number, TracedScalar):
            return f"{self._borrowed(number.value)}[()]"
        return f"{self._borrowed(number.value)}.item()" if number.dim is None else self._dim(number.dim)

    def _compound(self, item: Any) -> str:
        kind = python_type(item)
        if isinstance(item, list | tuple):
            items = f"[{', '.join(f'*{self._run(x)}' if isinstance(x, Spill) else self.render(x) for x in item)}]"
            return items if kind is list else f"tuple.__new__({self._trace.guards.weak_constant(kind)}, {items})"
        if kind in (dict, collections.OrderedDict):
            pairs = f"{{{', '.join(f'{self.render(key)}: {self.render(x)}' for key, x in item.items())}}}"
            return pairs if kind is dict else f"{self.constant(kind)}({pairs})"
        if kind in (set, frozenset):
            return self.call(kind, [list(item)], {})
        if kind is slice:
            return self.call(slice, [item.start, item.stop, item.step], {})
        if isinstance(item, MadeObject):
            self.objects.append(item)
            return f"{self.constant(rebuilt)}({self._trace.guards.weak_constant(kind)}, {self.render(item.fields_)})"
        if isinstance(item, BaseException):
            return self._exception(item)
        raise Unsupported(f"a {kind.__name__} cannot leave a trace")

    def _exception(self, item: BaseException) -> str:
        error = item.error if isinstance(item, Exiting) else item
        # An `OSError` keeps its file's name apart from its `args`, and an `ImportError` its module's.
        recipe: Any = (type(error), error.args, vars(error)) if hasattr(error, "is_unbuilt") else error.__reduce__()
        state = {key: x for key, x in (*recipe[2:], {})[0].items() if key not in ("is_unbuilt", "is_genuine")}
        details = map(self.render, (state, item.__cause__, item.__context__, item.__suppress_context__))
        return f"{self.constant(with_details)}({self.call(type(error), recipe[1], {})}, {', '.join(details)})"

    def _run(self, run: Spill) -> str:
        run.witness.storage.read()
        self._runs.append(run)
        return self._rows(run.item, [self.value(column) for column in run.columns], run.count, "row")

    def _rows(self, form: Form, columns: list[str], count: Dim, index: str) -> str:
        if isinstance(form, Number):
            return columns[0] + ".tolist()" * (form.kind in NUMBER_DTYPES)
        item = self._row(form, (f"{column}[{index}, ...]" for column in columns))
        return f"[{item} for {index} in range({self._dim(count)})]"

    def _row(self, form: Form, cells: Iterator[str]) -> str:
        """One item of a run, from an array for each of its values."""
        if isinstance(form, Same):
            return self.render(form.item)
        if isinstance(form, Number):
            return next(cells) + (".item()" if form.kind in NUMBER_DTYPES else "[()]")
        if isinstance(form, ArrayForm):
            row = f"{next(cells)}.copy()"
            return f"{self._prefix}_known.setdefault({next(cells)}.item(), {row})" if form.has_identity else row
        if isinstance(form, FixedRun):
            return "*" + self._rows(form.item, [next(cells) for _ in form.types()], form.count, "place")
        if isinstance(form, Union):
            tag, *shared = (next(cells) for _ in form.types())
            options = [self._row(x, (shared[place] for place in form.places(x))) for x in form.options]
            return f"({''.join(f'{code} if {tag} == {n} else ' for n, code in enumerate(options[:-1]))}{options[-1]})"
        if not isinstance(form, Record) or not isinstance(form.kind[0], type):
            raise Unsupported("a list whose length is known only at run time holds objects that cannot leave a trace")
        (cls, keys), parts = form.kind, f"[{', '.join(self._row(part, cells) for part in form.parts)}]"
        if cls is dict:
            return f"dict(zip({self.constant(keys)}, {parts}))"
        return parts if cls is list else f"tuple.__new__({self.constant(getattr(cls, 'stands_for_', cls))}, {parts})"

    def _array(self, array: TracedArray) -> str:
        if not self._keeps_identity:
            return self._named(array, self.value(array.value))
        storage = array.view_of.storage
        is_current = storage.mirrors and not storage.mirrors.storage.stale and not storage.stale
        if array.origin and is_current and not self._keeps_on_device:
            # NumPy makes the view anew, from the real array.
            self._viewed_anew += [x for x in leaves(array.origin) if isinstance(x, TracedArray)]
            return self._named(array, self.call(*array.origin))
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
                code = f"{code}.reshape(({''.join(f'{self._dim(d)}, ' for d in layer.base)})).{layer.part}"
                continue
            unspread = tuple(1 if axis is None else layer.counts[axis] for axis in layer.axes)
            parts = layer.base, layer.starts, layer.steps, layer.counts, layer.order, unspread, layer.spread
            texts = ("None" if part is None else f"({''.join(f'{self._dim(d)}, ' for d in part)})" for part in parts)
            code = f"{self.constant(view_of)}({code}, {', '.join(texts)})"
        return code

    def _outside(self, view: View) -> str:
        """The caller's array, or the view of it, that `view` is."""
        assert view.storage.path
        met = self._trace.membrane.met()
        whole = next((x for _, x, _ in met if isinstance(x, TracedArray) and x.view_of == view and x.path), None)
        return self._viewed(view.storage.path.code, view.layers) if whole is None else whole.path.code

    def _originals(self, aliases: Sequence[Alias], lines: list[str]) -> dict[View, str]:
        """For each array that a region gave: a variable for the caller's array that it is in this call, or for None."""
        found: dict[View, str] = {}
        for copy, original, when, _ in aliases:
            code = self._outside(original) if original.storage.path else found.get(original)
            if when and code:
                lines.append(f"{(name := self._fresh())} = {code} if {self._borrowed(when)} else {found.get(copy)}")
                found[copy] = name
        return found

    def _laid_out(self, value: Value, strides: layout.Strides) -> str:
        """A dense array whose axes lie in the order of `strides`."""
        order = layout.order_of(value.shape, strides)
        code = self.value(self._trace.transpose(value, order))
        return code + f".transpose({tuple(np.argsort(order).tolist())})" * (list(order) != sorted(order))

    def _require_true_layouts(self) -> None:
        """A strided view of the function's own array comes out dense, so its `ravel` would be a view and not a copy."""
        for x in self._viewed_anew:
            members = 0 if x.view_of.storage.path else len(self._arrays.get(x.view_of.storage, ()))
            dense = layout.in_order(x.dims, layout.order_of(x.dims, x.strides_hint))
            is_alone_and_strided = members == 1 and self._uses[id(x)] > 1 and x.strides_hint != dense
            if is_alone_and_strided or (members > 1 and x.strides_hint is None):
                raise Unsupported("whether two results share memory depends on the layout of one of them")

    def _define_arrays(self, are_results: bool) -> list[str]:
        trace, known, lines = self._trace, f"{self._prefix}_known", list[str]()
        leaving = [array.view_of for members in self._arrays.values() for _, array in members]
        sharing = Sharing(leaving, self._runs)
        if are_results and not self._keeps_on_device:
            self._require_true_layouts()
            sharing.require_exact()
        elif self._lands_midway:
            sharing.require_identities()
        originals = self._originals(sharing.aliases, lines) if not trace.identities else {}
        wholes = {view.storage: view for view in originals}
        if trace.identities:
            outside = ", ".join(f"{n}: {self._outside(x)}" for n, x in trace.identities.outside.items())
            appended = "made.setdefault('known', {})"
            if self._lands_midway:
                # These arrays may yet change, so they are not kept for later.
                lines.append(f"{known} = {self.constant(collections.ChainMap)}({{}}, {appended})")
            else:
                lines.append(f"{known} = {appended if self.recalls_appended else {}}")
            lines.append(f"{known}.update({{{outside}}})")
        # An array that a region gave may be one of the others, so those come first.
        for storage, members in sorted(self._arrays.items(), key=lambda pair: bool(pair[0].identity)):
            (name, array), base = members[0], storage.path.code if storage.path else None
            whole = storage.identity[1] if storage.identity else wholes.get(storage)
            if base is None and self._keeps_on_device:
                for name, array in members:
                    self.kept.append(len(self.values))
                    lines.append(f"{name} = {self.constant(adopted)}({self.value(array.value)})")
                    if array.view_of == whole and (original := originals.get(whole)):
                        lines.append(f"{name} = {name} if {original} is None else {original}")
                continue
            if base is None and len(members) == 1 and not whole:
                lines.append(f"{name} = {self._laid_out(array.value, array.strides_hint)}")
            else:
                if whole:
                    own = self.value(whole.read())
                    if storage.identity:
                        own = f"{self.constant(recalled)}({known}, {self._borrowed(storage.identity[0])}, {own})"
                    else:
                        own = f"{own} if {originals[whole]} is None else {originals[whole]}"
                    lines.append(f"{(base := self._fresh())} = {own}")
                elif base is None:
                    contents = trace.reshape(storage.read(), storage.first_value.shape)
                    lines.append(f"{(base := self._fresh())} = {self._laid_out(contents, storage.strides)}")
                for name, x in members:
                    code = (
                        x.path.code if x.path else base if x.view_of == whole else self._viewed(base, x.view_of.layers)
                    )
                    lines.append(f"{name} = {code}")
            for name, x in members if not whole and not storage.path else ():
                if trace.identities and (are_results or x.view_of.is_whole or not self.recalls_appended):
                    identity = self._borrowed(trace.identities.of(x.view_of))
                    if len(members) == 1:
                        lines.append(f"{name} = {self.constant(recalled)}({known}, {identity}, {name})")
                    lines.append(f"{known}[{identity}.item()] = {name}")
        return lines

    def commit(self, is_last: bool = True) -> None:
        """Adds the statements that make the trace's writes and stores real. `is_last`: the graph does not go on."""
        trace, stores = self._trace, []
        for outside in trace.inputs.arrays:
            storage = outside.storage
            if storage.path and outside.is_written:
                self.written[storage] = len(self.values)
                outside.is_stored_midway |= not is_last
                contents = self._borrowed(trace.reshape(storage.read(), outside.initial.shape))
                self._writes.append(
                    f"{self.constant(write_back)}({storage.path.code}, {contents}, before{outside.position}, {is_last})"
                )
        for real, stand_in, path in trace.membrane.met():
            if isinstance(real, types.CellType):
                initial = next(content for cell, content in trace.cells if cell is stand_in)
                if (content := cell_content(stand_in)) is UNBOUND and initial is not UNBOUND:
                    raise Unsupported(f"deleting {path.label} cannot be traced")
                if content is not initial or (id(stand_in), None) in trace.early_stores:
                    store = f"{path.code}.cell_contents = ".__add__
                    stores.append(self._store(store, (id(stand_in), None), content, initial, is_last))
            elif isinstance(stand_in, OutsideObject | Container | Namespace):
                journal, is_object = _journal_of(stand_in), isinstance(stand_in, OutsideObject)
                for key, item in dict.items(journal):
                    if key not in journal.untouched:
                        store = functools.partial(_storing, path.code, self.constant(key), is_object)
                        found = journal.found.get(key, UNBOUND)
                        stores.append(self._store(store, (id(journal), key), item, found, is_last))
        self._statements += stores
        self.follows_stores = True

    def _store(self, store: Callable[[str], str], place: Any, item: Any, found: Any, is_last: bool) -> str:
        """The statement that puts `item` in a place that held `found`, if the function did and that has yet to land."""
        trace, code = self._trace, self.render(item)
        trace.early_stores.update([] if is_last else [place])
        is_optional = place in trace.optional_stores and found is not UNBOUND
        if not is_optional and place not in trace.early_stores:
            return store(code)
        # A constant may be stored twice over, and a region may run again.
        stamp = (
            None if trace.in_region or not isinstance(item, TracedNumber | TracedScalar) else self.constant(item.value)
        )
        arguments = "made" if place in trace.early_stores else "{}", self.constant(place), str(stamp)
        old = f", {code}, {self.render(found)}" if is_optional else ""
        return f"if {self.constant(is_due)}({', '.join(arguments)}{old}): {store(code)}"

    def lines(self, are_results: bool = False) -> list[str]:
        """With `are_results`, the arrays are sure to share memory just as Python's would, or the trace is refused."""
        return [*self._writes, *self._define_arrays(are_results), *self._statements]
