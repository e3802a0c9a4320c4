"""Code for index arithmetic, and for loading and storing one element per lane."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from tracer.backends.kernels.llvm import division, halves
from tracer.backends.kernels.llvm.builder import Function, Reg, Type
from tracer.backends.kernels.llvm.conversions import register_type, small_to_double, small_to_integer
from tracer.ir import dims
from tracer.ir.dims import Dim, Factor, Symbol
from tracer.ir.graph import DType

# Up to this stride, one wide load and a shuffle beat a load per lane.
WIDEST_SHUFFLE = 4
_STREAMED_ALIGNMENT = 16


def integer(fn: Function, dim: Dim, values: Mapping[Symbol, Reg]) -> Reg:
    if isinstance(dim, int):
        return fn.constant(dim)

    def factor(part: Factor) -> Reg:
        if isinstance(part, Symbol):
            return values[part]
        left, right = fn.unify(integer(fn, part.left, values), integer(fn, part.right, values))
        if part.op != "//":
            return fn.intrinsic("s" + part.op, left, right)
        if left.type.lanes > 1 and not isinstance(part.right, int):
            return _quotient_of_positions(left, right)
        if dims.proves(part.left, 0) and dims.proves(part.right, 1):
            return fn.binary("udiv", left, right)
        return division.floor_divide(left, right)

    # Sorted, so that equal expressions give equal code.
    terms = sorted(dim.terms.items(), key=lambda term: [part.name for part in term[0]])
    products = [functools.reduce(Reg.__mul__, map(factor, parts), fn.constant(scale)) for parts, scale in terms]
    return functools.reduce(Reg.__add__, products)


def _quotient_of_positions(dividend: Reg, divisor: Reg) -> Reg:
    """Vectors have no integer division. Positions in an array are far below 2**51, where that of floats is exact."""
    a, b = small_to_double(dividend), small_to_double(divisor.eq(0).select(1, divisor))
    return small_to_integer(a.fn.intrinsic("floor", a / b))


def stored_type(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else "i16" if dtype == "float16" else register_type(dtype)


def _decoded(raw: Reg, dtype: DType) -> Reg:
    return raw.ne(0) if dtype.kind == "b" else halves.from_bits(raw) if dtype == "float16" else raw


def _encoded(value: Reg, dtype: DType) -> Reg:
    return value.convert("zext", "i8") if dtype.kind == "b" else halves.to_bits(value) if dtype == "float16" else value


class Place:
    """An element for each lane: `stride` apart from `offset` on, or where `offset` is a vector, at its lanes.

    Those count elements, or with `is_bytewise`, bytes.
    """

    def __init__(
        self,
        base: Reg,
        dtype: DType,
        offset: Reg | int = 0,
        lanes: int = 1,
        stride: Reg | int = 1,
        is_bytewise: bool = False,
    ) -> None:
        self._base, self._dtype, self._lanes, self._stride = base, dtype, lanes, stride
        self._offset = base.fn.constant(offset)
        self._scalar = stored_type(dtype)
        self._unit = "i8" if is_bytewise else self._scalar
        self._step = stride if isinstance(stride, int) and self._offset.type.lanes == 1 and not is_bytewise else None

    def _pointer(self, lane: int) -> Reg:
        if self._offset.type.lanes > 1:
            return self._base.at(self._offset.lane(lane), self._unit)
        first = self._base.at(self._offset, self._unit)
        return first.at(self._stride * lane, self._unit) if lane else first

    def _positions(self, step: int) -> Sequence[int]:
        """Where each lane lies, counted from the lowest address."""
        return range(0, abs(step) * self._lanes, abs(step))[:: 1 if step > 0 else -1]

    def load(self) -> Reg:
        step, lanes = self._step, self._lanes
        if step and abs(step) <= WIDEST_SHUFFLE:
            lowest = self._pointer(0 if step > 0 else lanes - 1)
            raw = lowest.load(Type(self._scalar, abs(step) * (lanes - 1) + 1))
            return _decoded(raw if step == 1 else raw.shuffle(self._positions(step)), self._dtype)
        raw = Reg(self._base.fn, Type(self._scalar, lanes), "poison")
        for lane in range(lanes):
            raw = raw.with_lane(lane, self._pointer(lane).load(Type(self._scalar)))
        return _decoded(raw, self._dtype)

    def prefetch(self, distance: int) -> None:
        """Asks for the lines that lie `distance` bytes after these consecutive elements."""
        first, line = self._pointer(0), self._base.fn.module.target.cache_line_bytes
        for offset in range(0, self._lanes * self._dtype.itemsize, line):
            first.at(distance + offset).prefetch()

    def lane(self, lane: int) -> Place:
        return Place(self._pointer(lane), self._dtype)

    def load_interleaved(self) -> list[Reg]:
        """Loads strided elements together with those in the gaps, such as the channels of pixels: a vector for each."""
        assert self._step
        raw, positions = (
            self._pointer(0).load(Type(self._scalar, self._step * self._lanes)),
            self._positions(self._step),
        )
        return [_decoded(raw.shuffle([n + shift for n in positions]), self._dtype) for shift in range(self._step)]

    def store_interleaved(self, values: Sequence[Reg]) -> None:
        lanes, parts = self._lanes, [_encoded(value.spread(self._lanes), self._dtype) for value in values]
        while len(parts) > 2:
            parts = [a.shuffle(range(2 * a.type.lanes), b) for a, b in zip(parts[::2], [*parts[1::2], parts[-1]])]
        order = [part * lanes + lane for lane in range(lanes) for part in range(len(values))]
        self._pointer(0).store(parts[0].shuffle(order, parts[1]))

    def store_where(self, mask: Reg, value: Reg) -> None:
        """Leaves the other lanes' elements untouched: even to write them back would undo another thread's store."""
        raw, fn = _encoded(value.spread(self._lanes), self._dtype), value.fn
        if self._step == 1 and self._lanes > 1:
            self._pointer(0).store_masked(raw, mask)
            return
        nowhere = fn.stack(Type(self._scalar))
        for lane in range(self._lanes):
            mask.lane(lane).select(self._pointer(lane), nowhere).store(raw.lane(lane))

    def store(self, value: Reg, is_streamed: Reg | None = None) -> None:
        raw, fn = _encoded(value.spread(self._lanes), self._dtype), value.fn
        fills_a_line = raw.type.bits * self._lanes >= 8 * fn.module.target.cache_line_bytes
        if self._step == 1 and is_streamed is not None and fills_a_line:
            target = self._pointer(0)
            is_streamed &= (target.convert("ptrtoint", "i64") & _STREAMED_ALIGNMENT - 1).eq(0)
            with fn.when(is_streamed):
                target.store_past_caches(raw, _STREAMED_ALIGNMENT)
            with fn.when(~is_streamed):
                target.store(raw)
        elif self._step == 1:
            self._pointer(0).store(raw)
        elif self._step == -1:
            self._pointer(self._lanes - 1).store(raw.shuffle(self._positions(-1)))
        else:
            for lane in range(self._lanes):
                self._pointer(lane).store(raw.lane(lane))
