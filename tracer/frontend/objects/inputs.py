"""Turns the arrays and numbers that traced code meets into inputs of the graph, each with its guards."""

from __future__ import annotations

import copy
import operator
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.backends.strides import ByteStrides, SwappedStrides
from tracer.frontend.core import layout
from tracer.frontend.core.paths import NOWHERE, Call, Path, weak
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.spec import Spec, is_constant
from tracer.frontend.core.storage import Storage, View
from tracer.frontend.core.trace import Trace
from tracer.frontend.core.values import Recipe, TracedArray, TracedNumber, TracedScalar
from tracer.frontend.numpy.basics import creation
from tracer.frontend.numpy.basics.operands import as_dtype
from tracer.frontend.numpy.basics.shapes import arranged
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Array, DType, TensorType, Value
from tracer.ir.primitives import ELEMENTWISE, family


@dataclass
class History:
    """What a function's earlier traces saw. An int or a size is fixed in a trace until it is seen to vary."""

    first_seen: dict[Any, int] = field(default_factory=dict)
    varying: set[Any] = field(default_factory=set)
    # By function and line, the library calls that took long to be refused, and why. A function's pieces share it.
    refused_calls: dict[Any, str] = field(default_factory=dict)

    def varies(self, key: object, value: int) -> bool:
        if self.first_seen.setdefault(key, value) != value:
            self.varying.add(key)
        return key in self.varying


@dataclass
class OutsideArray:
    """An array from outside the function. `position` is that of its input in the graph, if it has one.

    `memory` is the real array, transposed so that its axes are in their order in memory. `storage.path` leads to that.
    """

    storage: Storage
    memory: Array | None
    position: int | None
    # Whether the graph's input is that very memory, and the graph may write to it.
    is_direct: bool = False
    # Whether an effect stores its contents before the graph has finished.
    is_stored_midway: bool = False
    # Whether a call into Python is handed the real array, which the graph then must not write ahead of time.
    is_lent: bool = False

    def __post_init__(self) -> None:
        self.initial = self.storage.value

    @property
    def is_written(self) -> bool:
        return self.storage.value is not self.initial or bool(self.storage.stale)


def identifier(label: str) -> str:
    return re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_") or "x"


def _kept(dtype: DType) -> DType:
    """The dtype for a guard to keep. The fields of a structured one can be renamed in place, so that is copied."""
    return copy.deepcopy(dtype) if dtype.names else dtype


def _is_nested(memory: Array, shape: Shape, strides: Shape | None) -> bool:
    """Whether the strides are fixed, and each steps forward over all that the later axes span, in every call."""
    spans = [size * stride for size, stride in zip(memory.shape[1:], memory.strides[1:])] + [memory.itemsize]
    is_fixed = strides is not None and not dims.symbols(*shape[1:], *strides)
    return is_fixed and all(stride >= span for stride, span in zip(memory.strides, spans))


def _in_bytes(memory: Array, shape: Shape, strides: Shape | None) -> ByteStrides | None:
    """The strides by which a kernel can read an array that would otherwise be converted, if the guards fix them."""
    if strides == ():
        strides = tuple(step * memory.itemsize for step in dims.dense_strides(shape))
    elif dims.symbols(*strides or ()):
        return None
    else:
        strides = memory.strides
    kind = ByteStrides if memory.dtype.isnative else SwappedStrides
    return kind(strides) if memory.dtype.kind != "c" and strides and strides[-1] != 1 else None


class Inputs:
    """The inputs of the graph. `paths` tells how each call finds them.

    `strides` has the strides of the inputs that are not contiguous, by position.
    """

    def __init__(self, trace: Trace, history: History) -> None:
        self._trace, self.history, self._guards = trace, history, trace.guards
        self.paths: list[Path] = []
        self.strides: dict[int, Shape] = {}
        # By position, the inputs that each call converts, and the array that it converts.
        self.converted: dict[int, Path] = {}
        # The strides of those that a kernel could also take as they are.
        self.unconverted_strides: dict[int, ByteStrides] = {}
        # By position, the inputs that each call makes from a number, and that number.
        self.numbers: dict[int, Path] = {}
        # The positions of the inputs that are device arrays.
        self.device_arrays: set[int] = set()
        self.arrays: list[OutsideArray] = []
        self.size_names: dict[Symbol, str] = {}
        # What the sizes of a `Spec` are in the traced call. Only tuning may depend on them.
        self.first_sizes: dict[Symbol, int] = {}
        self._sizes: dict[int | str, Symbol] = {}
        self._names: set[str] = set()
        # The labels of the arrays that are byte-swapped, by the dtype that they have in the graph.
        self._swapped: dict[DType, str] = {}
        # Results that only tracer reads, so that their byte order does not matter.
        self.unseen: set[Value] = set()
        # The inputs that a gradient may be taken for, which must not reach a call into Python past the graph.
        self.differentiated: set[Value] = set()

    def add(self, type: TensorType, path: Path, example: object = None) -> Value:
        name = path.label if path.label.isidentifier() else identifier(path.label)
        while name in self._names:
            name += "_"
        self._names.add(name)
        self.paths.append(path)
        with self._trace.at_top():
            value = self._trace.input(type, name)
        if example is not None:
            self._trace.samples[value] = np.asarray(example, type.dtype)
        return value

    def _scalar(self, number: object, path: Path) -> Value:
        dtype, self.numbers[len(self.paths)] = as_dtype(np.asarray(number).dtype), path
        return self.add(TensorType(dtype), Call(np.array, path, dtype).named(path.label), number)

    def number(self, number: object, path: Path) -> TracedNumber | TracedScalar:
        """An input for a number that may differ in each call. Its type must be guarded already."""
        kind = TracedScalar if isinstance(number, np.generic) else TracedNumber
        return kind(self._scalar(number, path), Recipe(path, number))

    def integer(self, number: Any, path: Path) -> Any:
        """An int as a guarded constant. Once earlier traces have seen it vary, it is an input instead."""
        trace, guards = self._trace, self._guards
        if abs(int(number)) >= 2**62 or not self.history.varies(path.label, int(number)):
            guards.require(path, "==", int(number), f"{path.label} is {number}")
            return number
        if isinstance(number, np.generic):
            return self.number(number, path)
        if number in self._sizes:
            return TracedNumber(self._same_size(self._sizes[number], path))
        low = 0 if number >= 0 else None
        guards.require(path, ">=", -(2**62) if low is None else low, f"{path.label} keeps its sign")
        guards.require(path, "<", 2**62, f"{path.label} keeps its sign")
        with trace.at_top():
            symbol = self._symbol(identifier(path.label), low, path, number)
            trace.emit("bind", self._scalar(number, path), defines=symbol)
        return TracedNumber(symbol.dim)

    def _symbol(self, stem: str, low: int | None, path: Path, example: int | None) -> Symbol:
        with self._trace.at_top():
            symbol = self._trace.symbol(
                stem if re.fullmatch(r"[A-Za-z]\w*", stem) and stem not in _RESERVED else "n", low
            )
        self._trace.size_paths[symbol] = path
        if example is not None:
            self._trace.examples[symbol] = example
        return symbol

    def _same_size(self, symbol: Symbol, path: Path) -> dims.Expr:
        self._guards.require(path, "==", self._trace.size_paths[symbol], f"{path.label} is {symbol}")
        return symbol.dim

    def free_size(self, wanted: int | str | None, path: Path) -> Dim:
        """A size of a `Spec`. No guard may depend on it, since one trace has to serve all its values."""
        if isinstance(wanted, int):
            return wanted
        if wanted in self._sizes:
            return self._sizes[wanted].dim
        symbol = self._symbol(identifier(wanted or path.label), 0, path, None)
        if wanted:
            self._sizes[wanted], self.size_names[symbol] = symbol, wanted
        return symbol.dim

    def shape(self, array: Array | DeviceArray, path: Path, spec: Spec | None = None) -> Shape:
        """Guards the dtype and the shape of an array, and returns its sizes."""
        guards = self._guards
        guards.require(path.attr("dtype"), "==", _kept(array.dtype), f"{path.label} is {array.dtype}")
        if spec is not None:
            parts = (path.attr("shape").item(axis).named(f"{path.label}_{axis}") for axis in range(array.ndim))
            declared = tuple(map(self.free_size, spec.shape, parts))
            self.first_sizes.update((s, n) for dim, n in zip(declared, array.shape) if (s := dims.as_symbol(dim)))
            return declared
        # Sizes of 0 and 1 change what broadcasting and reductions do, so they are always fixed.
        free = [self.history.varies((path.label, array.ndim, axis), n) and n > 1 for axis, n in enumerate(array.shape)]
        if not any(free):
            guards.require(path.attr("shape"), "==", array.shape, f"{path.label} has shape {array.shape}")
            return tuple(array.shape)
        whole = guards.follow(path.attr("shape"))
        guards.require(Call(len, whole), "==", array.ndim, f"{path.label} has {array.ndim} axes")
        shape: list[Dim] = []
        for axis, size in enumerate(array.shape):
            part = whole.item(axis)
            if not free[axis]:
                guards.require(part, "==", size, f"{part.label} is {size}")
            elif size not in self._sizes:
                guards.require(part, ">", 1, f"{part.label} is more than 1")
                self._sizes[size] = self._symbol("n", 2, part, size)
            shape.append(self._same_size(self._sizes[size], part) if free[axis] else size)
        return tuple(shape)

    def array(self, array: Array, path: Path, spec: Spec | None = None, shape: Shape | None = None) -> TracedArray:
        """An input for an array. `shape` is given for a field of records, whose guards ensure it and the dtype."""
        trace, guards = self._trace, self._guards
        dtype = as_dtype(array.dtype.newbyteorder("="))
        if is_constant(array):
            guards.require(path, "is", weak(array), f"{path.label} is the same constant")
            with trace.at_top():
                return creation.frozen(trace.emit("constant", value=array.astype(dtype, copy=False)))
        is_field = shape is not None and dtype.kind != "c"
        shape = self.shape(array, path, spec) if shape is None else shape
        order = list(range(array.ndim) if array.flags.c_contiguous else layout.order_of(array.shape, array.strides))
        memory, where = array.transpose(order), path
        if order != sorted(order):
            where = guards.follow(Call(path.attr("transpose"), tuple(order)).named(path.label))
        laid_out = tuple(shape[axis] for axis in order)
        strides = self._strides(memory, where, laid_out, is_field)
        self._swapped.update({} if array.dtype.isnative else {dtype: path.label})
        is_converted = not array.dtype.isnative or strides is None
        given = Call(where.attr("astype"), dtype, "C").named(path.label) if is_converted else where
        value = self.add(TensorType(dtype, laid_out), given, memory)
        if strides and not is_converted:
            self.strides[len(self.paths) - 1] = strides
        if is_converted:
            self.converted[len(self.paths) - 1] = where
            if in_bytes := _in_bytes(memory, laid_out, strides):
                self.unconverted_strides[len(self.paths) - 1] = in_bytes
        hint = layout.in_order(laid_out) if strides == () else layout.in_elements(memory.strides, array.itemsize)
        whole = self._outside(OutsideArray(self._storage(value, where), memory, len(self.paths) - 1), hint)
        whole.view_of.storage.strides = hint if strides == () else None
        is_writable_in_place = strides == () or (is_field and _is_nested(memory, laid_out, strides))
        self.arrays[-1].is_direct = is_writable_in_place and not is_converted
        result = arranged(whole, [order.index(axis) for axis in range(array.ndim)])
        result.__dict__.update(path=path, writeable=array.flags.writeable)
        return result

    def require_known_byte_order(self, array: TracedArray) -> None:
        """Refuses an array whose byte order is unknown because an input is byte-swapped.

        The graph holds all arrays in native order. NumPy's arithmetic gives that too, but its copies keep the swapped
        one.
        """
        if (made := array.view_of.storage.first_value) in self.unseen:
            return
        while view := made.made_by("reshape", "transpose"):
            made = view.inputs[0]
        if (label := self._swapped.get(array.dtype)) and made.op not in _ARITHMETIC:
            refuse(f"{label} is byte-swapped, and the byte order of an array made from it would show")

    def device_array(self, array: DeviceArray, path: Path, spec: Spec | None) -> TracedArray:
        """An input for a device array. Those are read-only and in C order, so layout and overlap need no guards."""
        type = TensorType(as_dtype(array.dtype), self.shape(array, path, spec))
        self.device_arrays.add(len(self.paths))
        with self._trace.at_top():
            result = creation.frozen(self.add(type, path, array))
        result.view_of.storage.serial = -1
        result.__dict__.update(path=path)
        return result

    def _strides(self, memory: Array, path: Path, shape: Shape, is_field: bool) -> Shape | None:
        """Guards the layout and returns the strides in elements, or () for C order.

        If they are not whole, those of a field are in bytes, and those of any other array are None.
        """
        guards, size, is_contiguous = self._guards, memory.itemsize, path.attr("flags").attr("c_contiguous")
        if memory.flags.c_contiguous:
            guards.require(is_contiguous, "is", True, f"{path.label} is contiguous")
            return ()
        uneven = any(stride % size for stride in memory.strides)
        # The strides of a field do not depend on the number of records.
        free = dims.symbols(*(shape[1:] if is_field else shape))
        if uneven or not (free or self.history.varies((path.label, "strides"), hash(memory.strides))):
            guards.require(path.attr("strides"), "==", memory.strides, f"{path.label} has strides {memory.strides}")
            if uneven:
                return ByteStrides(memory.strides) if is_field and memory.strides[-1] != 1 else None
            return tuple(stride // size for stride in memory.strides)
        guards.require(is_contiguous, "is", False, f"{path.label} is not contiguous")
        strides: list[Dim] = []
        for axis, stride in enumerate(memory.strides):
            step, about = path.attr("strides").item(axis), f"{path.label} keeps its layout"
            if abs(stride) <= size:
                guards.require(step, "==", stride, about)
                strides.append(stride // size)
            else:
                guards.require(Call(operator.mod, step, size), "==", 0, about)
                strides.append(self._symbol("stride", None, step, None).dim)
        return tuple(strides)

    def _storage(self, value: Value, path: Path) -> Storage:
        storage = Storage(value, path)
        # It was there before any region, even if one is the first to meet it.
        storage.serial = -1
        return storage

    def _outside(self, array: OutsideArray, strides: layout.Strides) -> TracedArray:
        self.arrays.append(array)
        return TracedArray(View.of(array.storage), strides)

    def declared(self, spec: Spec, label: str, start: Array | None = None) -> TracedArray:
        """An input of an exported graph. `start` is the captured array that it stands for, if it is state."""
        shape = tuple(self.free_size(size, NOWHERE.named(f"{label}_{axis}")) for axis, size in enumerate(spec.shape))
        value = self.add(TensorType(as_dtype(spec.dtype.newbyteorder("=")), shape), NOWHERE.named(label))
        return self._exported(value, label, start, len(self.paths) - 1)

    def frozen(self, array: Array, path: Path) -> TracedArray:
        """A captured array as a constant of an exported graph, with the contents that it has now."""
        contents = np.ascontiguousarray(array, as_dtype(array.dtype.newbyteorder("="))).reshape(array.shape)
        with self._trace.at_top():
            value = self._trace.emit("constant", value=contents)
        value.name = identifier(path.label)
        return self._exported(value, path.label, array, None)

    def _exported(self, value: Value, label: str, array: Array | None, position: int | None) -> TracedArray:
        order = range(value.ndim) if array is None else layout.order_of(array.shape, array.strides)
        outside = OutsideArray(self._storage(value, NOWHERE.named(label)), array, position)
        return self._outside(outside, layout.in_order(value.shape, order))


_ARITHMETIC = (ELEMENTWISE | family("reduction") | family("scan") | family("contraction")) - {"copy"}
_RESERVED = {"min", "max", *(np.dtype(code).name for code in "?bBhHiIlLefd")}
