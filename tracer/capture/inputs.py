"""Turns the arrays and numbers that traced code meets into inputs of the graph, each with its guards."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Array, DType, TensorType, Value
from tracer.ir.primitives import ELEMENTWISE, family
from tracer.numpy_api import creation
from tracer.numpy_api.operands import as_dtype
from tracer.numpy_api.shapes import arranged
from tracer.spec import Spec, is_constant
from tracer.tracing import layout
from tracer.tracing.guards import Path
from tracer.tracing.storage import Storage, View
from tracer.tracing.trace import Trace, Unsupported
from tracer.tracing.values import Recipe, TracedArray, TracedNumber, TracedScalar


@dataclass
class History:
    """What a function's earlier traces saw. An int or a size is fixed in a trace until it is seen to vary."""

    first_seen: dict[Any, int] = field(default_factory=dict)
    varying: set[Any] = field(default_factory=set)

    def varies(self, key: Any, value: int) -> bool:
        if self.first_seen.setdefault(key, value) != value:
            self.varying.add(key)
        return key in self.varying


@dataclass
class OutsideArray:
    """`storage.path` leads to `memory`, the array with its axes in the order in which they lie in memory."""

    storage: Storage
    memory: Array | None
    position: int | None
    # Whether the graph's input is that very memory, in one piece.
    is_direct: bool = False
    # Whether an effect stores its contents while the graph has yet to go on.
    is_stored_midway: bool = False

    def __post_init__(self) -> None:
        self.initial = self.storage.value

    @property
    def is_written(self) -> bool:
        return self.storage.value is not self.initial or bool(self.storage.stale)


def identifier(label: str) -> str:
    return re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_") or "x"


class Inputs:
    """`codes` computes each input of the graph in a call. `strides` has those that are not in C order."""

    def __init__(self, trace: Trace, history: History) -> None:
        self._trace, self._history, self._guards = trace, history, trace.guards
        self.codes: list[str] = []
        self.strides: dict[int, Shape] = {}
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

    def add(self, type: TensorType, code: str, label: str, example: Any = None) -> Value:
        name = label if label.isidentifier() else identifier(label)
        while name in self._names:
            name += "_"
        self._names.add(name)
        self.codes.append(code)
        with self._trace.at_top():
            value = self._trace.input(type, name)
        if example is not None:
            self._trace.samples[value] = np.asarray(example, type.dtype)
        return value

    def _scalar(self, number: Any, path: Path) -> Value:
        dtype = as_dtype(np.asarray(number).dtype)
        code = f"{self._guards.constant(np.array)}({path.code}, {self._guards.constant(dtype)})"
        return self.add(TensorType(dtype), code, path.label, number)

    def number(self, number: Any, path: Path) -> TracedNumber | TracedScalar:
        """A number that may differ in each call. Its type is already guarded."""
        kind = TracedScalar if isinstance(number, np.generic) else TracedNumber
        return kind(self._scalar(number, path), Recipe(path.code, path.label, number))

    def integer(self, number: Any, path: Path) -> Any:
        trace, guards = self._trace, self._guards
        if abs(int(number)) >= 2**62 or not self._history.varies(path.label, int(number)):
            guards.require(f"{path.code} == {guards.constant(int(number))}", f"{path.label} is {number}")
            return number
        if isinstance(number, np.generic):
            return self.number(number, path)
        if number in self._sizes:
            return TracedNumber(self._same_size(self._sizes[number], path))
        low = 0 if number >= 0 else None
        guards.require(f"{-(2**62) if low is None else low} <= {path.code} < {2**62}", f"{path.label} keeps its sign")
        with trace.at_top():
            symbol = self._symbol(identifier(path.label), low, path.code, number)
            trace.emit("bind", self._scalar(number, path), defines=symbol)
        return TracedNumber(symbol.dim)

    def _symbol(self, stem: str, low: int | None, code: str, example: int | None) -> Symbol:
        with self._trace.at_top():
            symbol = self._trace.symbol(
                stem if re.fullmatch(r"[A-Za-z]\w*", stem) and stem not in _RESERVED else "n", low
            )
        self._trace.size_code[symbol] = code
        if example is not None:
            self._trace.examples[symbol] = example
        return symbol

    def _same_size(self, symbol: Symbol, path: Path) -> dims.Expr:
        self._guards.require(f"{path.code} == {self._trace.size_code[symbol]}", f"{path.label} is {symbol}")
        return symbol.dim

    def free_size(self, wanted: int | str | None, path: Path) -> Dim:
        """A size of a `Spec`. No guard may depend on it, since one trace has to serve all its values."""
        if isinstance(wanted, int):
            return wanted
        if wanted in self._sizes:
            return self._sizes[wanted].dim
        symbol = self._symbol(identifier(wanted or path.label), 0, path.code, None)
        if wanted:
            self._sizes[wanted], self.size_names[symbol] = symbol, wanted
        return symbol.dim

    def _shape(self, array: Array | DeviceArray, path: Path, spec: Spec | None) -> Shape:
        guards = self._guards
        guards.require(f"{path.code}.dtype == {guards.constant(array.dtype)}", f"{path.label} is {array.dtype}")
        if spec is not None:
            parts = (Path(f"{path.code}.shape[{axis}]", f"{path.label}_{axis}") for axis in range(array.ndim))
            declared = tuple(map(self.free_size, spec.shape, parts))
            self.first_sizes.update((s, n) for dim, n in zip(declared, array.shape) if (s := dims.as_symbol(dim)))
            return declared
        # Sizes of 0 and 1 change what broadcasting and reductions do, so they are always fixed.
        free = [self._history.varies((path.label, array.ndim, axis), n) and n > 1 for axis, n in enumerate(array.shape)]
        if not any(free):
            guards.require(f"{path.code}.shape == {array.shape}", f"{path.label} has shape {array.shape}")
            return tuple(array.shape)
        whole = guards.follow(f"{path.code}.shape", f"{path.label}.shape")
        guards.require(f"len({whole.code}) == {array.ndim}", f"{path.label} has {array.ndim} axes")
        shape: list[Dim] = []
        for axis, size in enumerate(array.shape):
            part = Path(f"{whole.code}[{axis}]", f"{whole.label}[{axis}]")
            if not free[axis]:
                guards.require(f"{part.code} == {size}", f"{part.label} is {size}")
            elif size not in self._sizes:
                guards.require(f"{part.code} > 1", f"{part.label} is more than 1")
                self._sizes[size] = self._symbol("n", 2, part.code, size)
            shape.append(self._same_size(self._sizes[size], part) if free[axis] else size)
        return tuple(shape)

    def array(self, array: Array, path: Path, spec: Spec | None = None) -> TracedArray:
        trace, guards = self._trace, self._guards
        dtype = as_dtype(array.dtype.newbyteorder("="))
        if is_constant(array):
            guards.require(f"{path.code} is {guards.weak_constant(array)}", f"{path.label} is the same constant")
            with trace.at_top():
                return creation.frozen(trace.emit("constant", value=array.astype(dtype, copy=False)))
        shape = self._shape(array, path, spec)
        order = list(range(array.ndim) if array.flags.c_contiguous else layout.order_of(array.shape, array.strides))
        memory, where = array.transpose(order), path
        if order != sorted(order):
            where = guards.follow(f"{path.code}.transpose({tuple(order)})", path.label)
        laid_out = tuple(shape[axis] for axis in order)
        strides = self._strides(memory, where, laid_out)
        self._swapped.update({} if array.dtype.isnative else {dtype: path.label})
        is_converted = not array.dtype.isnative or strides is None
        code = f"{where.code}.astype({guards.constant(dtype)}, 'C')" if is_converted else where.code
        value = self.add(TensorType(dtype, laid_out), code, path.label, memory)
        if strides and not is_converted:
            self.strides[len(self.codes) - 1] = strides
        hint = layout.in_order(laid_out) if strides == () else tuple(s // array.itemsize for s in memory.strides)
        whole = self._outside(OutsideArray(self._storage(value, where), memory, len(self.codes) - 1), hint)
        self.arrays[-1].is_direct = strides == () and not is_converted
        result = arranged(whole, [order.index(axis) for axis in range(array.ndim)])
        result.__dict__.update(path=path, writeable=array.flags.writeable)
        return result

    def require_known_byte_order(self, array: TracedArray) -> None:
        """The graph holds a byte-swapped array as a native one, which arithmetic gives too, but a copy does not."""
        if (made := array.view_of.storage.first_value) in self.unseen:
            return
        while view := made.made_by("reshape", "transpose"):
            made = view.inputs[0]
        if (label := self._swapped.get(array.dtype)) and made.op not in _ARITHMETIC:
            raise Unsupported(f"{label} is byte-swapped, and the byte order of an array made from it would show")

    def device_array(self, array: DeviceArray, path: Path, spec: Spec | None) -> TracedArray:
        """It is in C order and cannot change, so neither its layout nor its overlaps need a guard."""
        type = TensorType(as_dtype(array.dtype), self._shape(array, path, spec))
        self.device_arrays.add(len(self.codes))
        with self._trace.at_top():
            result = creation.frozen(self.add(type, path.code, path.label, array))
        result.view_of.storage.serial = -1
        result.__dict__.update(path=path)
        return result

    def _strides(self, memory: Array, path: Path, shape: Shape) -> Shape | None:
        """In elements: () for C order, and None where they are not whole elements."""
        guards, size = self._guards, memory.itemsize
        if memory.flags.c_contiguous:
            guards.require(f"{path.code}.flags.c_contiguous", f"{path.label} is contiguous")
            return ()
        uneven = any(stride % size for stride in memory.strides)
        if uneven or not (dims.symbols(*shape) or self._history.varies((path.label, "strides"), hash(memory.strides))):
            guards.require(f"{path.code}.strides == {memory.strides}", f"{path.label} has strides {memory.strides}")
            return None if uneven else tuple(stride // size for stride in memory.strides)
        guards.require(f"not {path.code}.flags.c_contiguous", f"{path.label} is not contiguous")
        strides: list[Dim] = []
        for axis, stride in enumerate(memory.strides):
            code, is_fixed = f"{path.code}.strides[{axis}]", abs(stride) <= size
            guards.require(
                f"{code} == {stride}" if is_fixed else f"{code} % {size} == 0", f"{path.label} keeps its layout"
            )
            strides.append(stride // size if is_fixed else self._symbol("stride", None, code, None).dim)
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
        shape = tuple(self.free_size(size, Path("", f"{label}_{axis}")) for axis, size in enumerate(spec.shape))
        value = self.add(TensorType(as_dtype(spec.dtype.newbyteorder("=")), shape), "", label)
        return self._exported(value, label, start, len(self.codes) - 1)

    def frozen(self, array: Array, path: Path) -> TracedArray:
        """A captured array in an exported graph, which holds its present contents."""
        contents = np.ascontiguousarray(array, as_dtype(array.dtype.newbyteorder("="))).reshape(array.shape)
        with self._trace.at_top():
            value = self._trace.emit("constant", value=contents)
        value.name = identifier(path.label)
        return self._exported(value, path.label, array, None)

    def _exported(self, value: Value, label: str, array: Array | None, position: int | None) -> TracedArray:
        order = range(value.ndim) if array is None else layout.order_of(array.shape, array.strides)
        outside = OutsideArray(self._storage(value, Path("", label)), array, position)
        return self._outside(outside, layout.in_order(value.shape, order))


_ARITHMETIC = (ELEMENTWISE | family("reduction") | family("scan") | family("contraction")) - {"copy"}
_RESERVED = {"min", "max", *(np.dtype(code).name for code in "?bBhHiIlLefd")}
