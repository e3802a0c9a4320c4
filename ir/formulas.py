"""Values with NumPy's operators, so that rules which build graphs read as array code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, DType, Value


def _operator(op: str, swapped: bool = False) -> Callable[[Formula, Any], Formula]:
    return lambda self, other: apply(op, other, self) if swapped else apply(op, self, other)


class Formula:
    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value, self.dtype, self.shape, self.ndim = b, value, value.dtype, value.shape, value.ndim

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __pow__, __and__, __or__ = _operator("power"), _operator("bitwise_and"), _operator("bitwise_or")
    __lt__, __gt__, equals = _operator("less"), _operator("greater"), _operator("equal")

    def __neg__(self) -> Formula:
        return self.op("negative")

    def __matmul__(self, other: Formula) -> Formula:
        return self.op("matmul", other)

    def op(self, op: str, /, *others: Formula | Value, **attrs: Any) -> Formula:
        """The first result of a primitive."""
        operands = (x.value if isinstance(x, Formula) else x for x in others)
        return Formula(self.b, self.b.node(op, self.value, *operands, **attrs).outputs[0])

    def astype(self, dtype: DType) -> Formula:
        return self if dtype == self.dtype else self.op("astype", dtype=dtype)

    def reshape(self, shape: Sequence[Dim]) -> Formula:
        return Formula(self.b, self.b.reshape(self.value, tuple(shape)))

    def spread(self, shape: Sequence[Dim]) -> Formula:
        return Formula(self.b, self.b.broadcast_to(self.value, tuple(shape)))

    def transpose(self, axes: Sequence[int]) -> Formula:
        return Formula(self.b, self.b.transpose(self.value, axes))

    @property
    def T(self) -> Formula:
        return self.transpose([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def part(self, axis: int, start: Dim, count: Dim) -> Formula:
        return Formula(self.b, self.b.slice_axis(self.value, axis, start, count))

    def flipped(self, axis: int) -> Formula:
        starts, steps = (placed((usual,) * self.ndim, axis, own) for usual, own in ((0, self.shape[axis] - 1), (1, -1)))
        return self.op("slice", starts=starts, steps=steps, shape=self.shape)

    def written(self, axis: int, start: Dim, update: Formula) -> Formula:
        return self.op("update_slice", update, starts=placed((0,) * self.ndim, axis, start), steps=(1,) * self.ndim)

    def filled(self, number: float, shape: Shape | None = None) -> Formula:
        return Formula(self.b, self.b.constant(number, self.dtype)).spread(self.shape if shape is None else shape)

    def summed_to(self, shape: Shape) -> Formula:
        """Undoes a broadcast."""
        padded = (1,) * (self.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != self.shape[axis])
        return (self.op("sum", axes=axes) if axes else self).reshape(shape)

    def positions(self, axis: int) -> Formula:
        """For each element, its index along an axis."""
        count = Formula(self.b, self.b.emit("arange", size=self.shape[axis]))
        return count.reshape(placed((1,) * self.ndim, axis, self.shape[axis])).spread(self.shape)


def placed(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def apply(op: str, *operands: Any) -> Formula:
    """An elementwise primitive. Operands broadcast, and a Python number takes the dtype of the last array."""
    arrays = [x for x in operands if isinstance(x, Formula)]
    b, rank = arrays[0].b, max(x.ndim for x in arrays)
    dtype = next((x.dtype for x in reversed(arrays) if x.dtype != BOOL), BOOL)
    columns = zip(*((1,) * (rank - x.ndim) + x.shape for x in arrays))
    shape = tuple(next((size for size in column if size != 1), 1) for column in columns)
    values = [
        (x.spread(shape) if x.shape else x).value if isinstance(x, Formula) else b.constant(x, dtype) for x in operands
    ]
    return Formula(b, b.emit(op, *values))


def plus(a: Formula, b: Formula) -> Formula:
    """Also for complex numbers."""
    return apply("complex", *(a.op(part) + b.op(part) for part in ("real", "imag"))) if a.dtype.kind == "c" else a + b


def size_of(x: Formula) -> Dim:
    return dims.product(x.shape)


def diagonal_mask(x: Formula) -> Formula:
    return x.positions(x.ndim - 2).equals(x.positions(x.ndim - 1))


def solution(a: Formula, right: Formula, triangle: str = "") -> Formula:
    """That of `a @ x == right`. With `triangle`, the rest of `a` is known to be zero."""
    return a.op("solve", right, **{"triangle": triangle} if triangle else {})


def branch(condition: Formula, *sides: Callable[[], Sequence[Formula]]) -> list[Formula]:
    def values_of(side: Callable[[], Sequence[Formula]]) -> Callable[[], list[Value]]:
        return lambda: [x.value for x in side()]

    return [Formula(condition.b, value) for value in condition.b.branch(condition.value, *map(values_of, sides))]
