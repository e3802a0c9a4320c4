"""ONNX operators written as expressions. What nothing reads is left out later, so lowerings need not count uses."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from onnx import helper, numpy_helper

from tracer.backends.standard.versions import DEFAULT_OPSET
from tracer.ir import dims
from tracer.ir.dims import Dim, Factor, Shape, Symbol
from tracer.ir.graph import BOOL, FLOAT64, INT64, Array, DType, Node

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
INT32, UINT8 = np.dtype(np.int32), np.dtype(np.uint8)

# Constants up to this size are shared by value, and operators on them are computed at once.
_SMALL = 64
_NEVER_DROPPED = frozenset(["Floor", "Ceil", "Round", "Max", "Min"])
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.absolute,
    "Sign": np.sign,
    "Reciprocal": np.reciprocal,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
}
# For a provider that lacks these, or gets them wrong.
_SPELLED_OUT: dict[str, Callable[..., Tensor]] = {
    # WGSL lets a driver take `x == x` for true. But the shader of `Equal` reads two buffers, not knowing they are one.
    "IsNaN": lambda x: ~x.equals(x),
    "And": lambda a, b: (a.cast(FLOAT32) * b.cast(FLOAT32)).cast(BOOL),
    "Or": lambda a, b: (a.cast(FLOAT32) + b.cast(FLOAT32)).cast(BOOL),
    "Xor": lambda a, b: (a.cast(FLOAT32) - b.cast(FLOAT32)).cast(BOOL),
}


@dataclass(eq=False)
class Operation:
    """An ONNX node, made for the IR node `origin`. An input of None is an optional one left out."""

    op_type: str
    inputs: tuple[Tensor | None, ...]
    attrs: dict[str, Any]
    origin: Node | None
    outputs: tuple[Tensor, ...] = ()
    is_check: bool = False
    domain: str = ""


@dataclass(eq=False)
class Body:
    """An ONNX graph or subgraph."""

    inputs: list[Tensor] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Tensor:
    """An ONNX value. Python's operators stand for ONNX's, so `/` truncates integers, and `==` is identity.

    `shape` is known only for the values of the IR and for constants, `name` only for captured arrays. `is_finite`
    and `is_natural` are set where the ranges of a file's values show them.
    """

    emitter: Emitter
    dtype: DType
    made_by: Operation | None = None
    constant: Array | None = None
    shape: Shape | None = None
    name: str | None = None
    is_finite: bool = False
    is_natural: bool = False

    def op(self, op_type: str, *others: Operand, dtype: DType | None = None, **attrs: Any) -> Tensor:
        return self.emitter.op(op_type, self, *map(self.like, others), dtype=dtype, **attrs)

    def like(self, operand: Operand) -> Tensor:
        """A number becomes a constant of this tensor's dtype."""
        return operand if isinstance(operand, Tensor) else self.emitter.constant(operand, self.dtype)

    def always(self, test: Callable[[Array], Any]) -> bool:
        """Whether this is a constant whose elements all pass the test."""
        return self.constant is not None and bool(np.all(test(self.constant)))

    def cast(self, dtype: DType) -> Tensor:
        if dtype == self.dtype:
            return self
        if self.constant is not None and self.constant.size <= _SMALL:
            with np.errstate(all="ignore"):
                return self.emitter.constant(self.constant.astype(dtype), name=self.name)
        if dtype.kind in "iu" and dtype.itemsize < self.dtype.itemsize and self._may_be_rounded_by_a_cast():
            # onnxruntime skips a cast to a float if one to a narrower integer follows, and so loses its rounding.
            return (self.cast(INT32) & (1 << 8 * dtype.itemsize) - 1).cast(dtype)
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _may_be_rounded_by_a_cast(self) -> bool:
        """Most other operators can be optimized away, and float16 ones are followed by casts of onnxruntime's own."""
        if self.made_by is None:
            return False
        return self.dtype == FLOAT16 or (self.dtype == FLOAT32 and self.made_by.op_type not in _NEVER_DROPPED)

    def reshape(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        if self.constant is not None and self.constant.size <= _SMALL and not dims.symbols(*shape):
            reshaped = self.constant.reshape([dims.evaluate(dim, {}) for dim in shape])
            return self.emitter.constant(reshaped, name=self.name)
        if 0 not in shape:
            free = [dim for dim in shape if not isinstance(dim, int)]
            if len(free) == 1:
                return self.op("Reshape", self.emitter.sizes([dim if isinstance(dim, int) else -1 for dim in shape]))
            # A 0 stands for the operand's own size at that position.
            own = [0 if dim in free and (dim,) == (self.shape or ())[n : n + 1] else dim for n, dim in enumerate(shape)]
            if free and not dims.symbols(*own):
                return self.op("Reshape", self.emitter.sizes(own))
            if free and (added := _added_axes(self.shape, shape)):
                return self.unsqueeze(*added)
            if free and (dropped := _added_axes(shape, self.shape)):
                return self.op("Squeeze", self.emitter.sizes(dropped))
        return self.op("Reshape", self.emitter.sizes(shape), allowzero=1)

    def expand(self, shape: Shape) -> Tensor:
        if 0 in shape:
            # By default onnxruntime drops an `Expand` from 1 to 0.
            return self.emitter.empty(shape, self.dtype)
        return self if shape == self.shape or not shape else self.op("Expand", self.emitter.sizes(shape))

    def transpose(self, axes: Sequence[int]) -> Tensor:
        return self if list(axes) == sorted(axes) else self.op("Transpose", perm=tuple(axes))

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.op("Unsqueeze", self.emitter.sizes(axes))

    def take(self, indices: Tensor | Sequence[int], axis: int) -> Tensor:
        return self.op("Gather", indices if isinstance(indices, Tensor) else self.emitter.sizes(indices), axis=axis)

    def reduce(self, op_type: str, axes: Sequence[int] | None = None) -> Tensor:
        return self.op(op_type, *([] if axes is None else [self.emitter.sizes(axes)]), keepdims=0)

    def any(self) -> Tensor:
        return self.cast(UINT8).reduce("ReduceMax").cast(BOOL)

    def isnan(self) -> Tensor:
        return self.op("IsNaN", dtype=BOOL)

    def equals(self, other: Operand) -> Tensor:
        return self.op("Equal", other, dtype=BOOL)

    def __lt__(self, other: Operand) -> Tensor:
        return self.op("Less", other, dtype=BOOL)

    def __le__(self, other: Operand) -> Tensor:
        return self.op("LessOrEqual", other, dtype=BOOL)

    def __gt__(self, other: Operand) -> Tensor:
        return self.op("Greater", other, dtype=BOOL)

    def __ge__(self, other: Operand) -> Tensor:
        return self.op("GreaterOrEqual", other, dtype=BOOL)

    def __add__(self, other: Operand) -> Tensor:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self._as_factor().op("Mul", self.like(other)._as_factor())

    def _as_factor(self) -> Tensor:
        """onnxruntime turns `(1 / x) * y` into `y / x`, and cannot load the file if it also drops what made `y`."""
        one, x = self.made_by.inputs if self.made_by and self.made_by.op_type == "Div" else (None, None)
        return -one / -x if one and x and self.dtype.kind == "f" and one.always(lambda c: c == 1) else self

    def __truediv__(self, other: Operand) -> Tensor:
        if self.dtype.kind != "f" and self.constant is not None and self.constant.size == 1 and self.constant == 1:
            # By default onnxruntime turns `(1 / x) * y` into `y / x`, even for integers.
            return self.like(2).op("Div", other).op("Div", 2)
        return self.op("Div", other)

    def __radd__(self, other: float) -> Tensor:
        return self + other

    def __rsub__(self, other: float) -> Tensor:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Tensor:
        return self * other

    def __rtruediv__(self, other: float) -> Tensor:
        return self.like(other) / self

    def __neg__(self) -> Tensor:
        return 0 - self if self.dtype.kind == "u" else self.op("Neg")

    def __abs__(self) -> Tensor:
        return self if self.dtype.kind == "u" else self.op("Abs")

    def __and__(self, other: Operand) -> Tensor:
        return self.op("And" if self.dtype == BOOL else "BitwiseAnd", other)

    def __or__(self, other: Operand) -> Tensor:
        return self.op("Or" if self.dtype == BOOL else "BitwiseOr", other)

    def __xor__(self, other: Operand) -> Tensor:
        return self.op("Xor" if self.dtype == BOOL else "BitwiseXor", other)

    def __invert__(self) -> Tensor:
        if self.made_by and self.made_by.op_type == "Not" and (negated := self.made_by.inputs[0]):
            return negated
        return self.op("Not" if self.dtype == BOOL else "BitwiseNot")


def _almost_neutral(operands: Sequence[Tensor], neutral: int) -> int | None:
    """The position of a float64 constant that differs from `neutral`, but not in float32."""
    for place, x in enumerate(operands):
        if x.dtype == FLOAT64 and x.constant is not None and x.constant.size == 1 and 0 < abs(x.constant - neutral) < 1:
            return place if x.constant.astype(FLOAT32) == neutral else None
    return None


def _added_axes(short: Shape | None, long: Shape | None) -> list[int]:
    """The axes of size 1 that `long` has besides those of `short`, if that is all that differs."""
    rest, added = list(short or ()), []
    for axis, size in enumerate(long or ()):
        if rest[:1] == [size]:
            del rest[0]
        elif size == 1:
            added.append(axis)
        else:
            return []
    return [] if rest or short is None else added


Operand: TypeAlias = Tensor | float


class Emitter:
    """Appends operations to the innermost open body. One that this body or an outer one has is not repeated."""

    def __init__(
        self, opset: int = DEFAULT_OPSET, is_file: bool = False, is_on_device: bool = False, lacks: Collection[str] = ()
    ) -> None:
        self.opset, self.is_file, self.body = opset, is_file, Body()
        # On a device, float64 and uint8 are slow or missing, so lowerings do not bring them in.
        self.is_on_device, self._lacks = is_on_device, lacks
        # False while lowering a node of a file whose zeros may have either sign.
        self.keeps_zero_signs = True
        self.origin: Node | None = None
        # The int64 vector `[1]`, which exists only once every check so far has passed.
        self.passed: Tensor | None = None
        # For such a one that a kernel gives: that kernel, whose other results prove as much.
        self.proofs: dict[Tensor, Operation] = {}
        # Each symbol's value, as an int64 vector of one element.
        self.symbols: dict[Symbol, Tensor] = {}
        self._known: ChainMap[Hashable, Tensor] = ChainMap()
        self._constants: dict[Hashable, Tensor] = {}

    def input(self, dtype: DType, shape: Shape | None = None) -> Tensor:
        self.body.inputs.append(Tensor(self, dtype, shape=shape))
        return self.body.inputs[-1]

    def constant(self, value: Any, dtype: DType | None = None, name: str | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        key = (array.dtype, array.shape, array.tobytes(), name) if array.size <= _SMALL else id(array)
        return self._constants.setdefault(key, Tensor(self, array.dtype, constant=array, shape=array.shape, name=name))

    def full(self, shape: Shape, value: Any, dtype: DType) -> Tensor:
        return self.constant(value, dtype).expand(shape)

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        """An array without elements. OpenVINO cannot load a `Concat` or an `Identity` of an empty initializer."""
        zero = numpy_helper.from_array(np.zeros(1, dtype))
        return self.add("ConstantOfShape", [self.sizes(shape)], [dtype], value=zero).outputs[0]

    def add(self, op_type: str, inputs: Sequence[Tensor | None], dtypes: Sequence[DType], **attrs: Any) -> Operation:
        operation = Operation(op_type, tuple(inputs), attrs, self.origin)
        operation.outputs = tuple(Tensor(self, dtype, operation) for dtype in dtypes)
        self.body.operations.append(operation)
        return operation

    def op(self, op_type: str, *inputs: Tensor, dtype: DType | None = None, **attrs: Any) -> Tensor:
        if op_type in _FOLDS and all(x.constant is not None and x.constant.size <= _SMALL for x in inputs):
            with np.errstate(all="ignore"):
                return self.constant(_FOLDS[op_type](*(x.constant for x in inputs)))
        if op_type in self._lacks:
            return _SPELLED_OUT[op_type](*inputs)
        if op_type in _NEUTRAL and (place := _almost_neutral(inputs, _NEUTRAL[op_type])) is not None:
            # By default onnxruntime drops `x + 1e-300` and `x * (1 + 1e-9)`, since it reads the constant as a float32.
            x, constant = inputs[1 - place], inputs[place]
            if op_type in ("Mul", "Div"):
                return -self.op(op_type, *(x, -constant)[:: 1 if place else -1])
            if op_type == "Add" or place:
                return self.op("Sum", x, constant if op_type == "Add" else -constant)
        key = (op_type, inputs, *attrs.items())
        if key not in self._known:
            (self._known[key],) = self.add(
                op_type, inputs, [inputs[0].dtype if dtype is None else dtype], **attrs
            ).outputs
        return self._known[key]

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[Body]:
        outer = self.body, self._known, self.origin
        self.body, self._known = Body(), self._known.new_child()
        yield self.body
        self.body, self._known, self.origin = outer

    def loop(
        self,
        count: Tensor | None,
        going: Tensor | None,
        carried: Sequence[Tensor],
        step: Callable[..., Sequence[Tensor]],
    ) -> tuple[Tensor, ...]:
        """`step` maps the index and the carried values to their next values, then any values to stack.

        With `going`, the first thing that it returns is whether to go on.
        """
        with self.subgraph() as body:
            index, still_going = self.input(INT64, ()), self.input(BOOL, ())
            results = step(index, *(self.input(x.dtype, x.shape) for x in carried))
            body.outputs = [*results] if going else [still_going, *results]
        inputs = [count, going or self.constant(True), *carried]
        return self.add("Loop", inputs, [x.dtype for x in body.outputs[1:]], body=body).outputs

    def size(self, dim: Dim) -> Tensor:
        """The value of `dim`, as a scalar."""
        if isinstance(dim, int):
            return self.constant(dim, INT64)
        vector = self._vector(dim)
        if vector.made_by and vector.made_by.op_type == "Unsqueeze" and (scalar := vector.made_by.inputs[0]):
            return scalar
        return vector.op("Squeeze")

    def sizes(self, shape: Sequence[Dim]) -> Tensor:
        """The values of `shape`, as a vector."""
        if not dims.symbols(*shape):
            return self.constant(shape, INT64)
        runs = [(is_fixed, list(run)) for is_fixed, run in itertools.groupby(shape, lambda dim: isinstance(dim, int))]
        parts = [x for is_fixed, run in runs for x in ([self.sizes(run)] if is_fixed else map(self._vector, run))]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def arange(self, size: Dim) -> Tensor:
        return self.op("Range", self.size(0), self.size(size), self.size(1))

    def define(self, symbol: Symbol, scalar: Tensor) -> None:
        self.symbols[symbol] = scalar.unsqueeze(0)

    def _vector(self, dim: Dim) -> Tensor:
        if isinstance(dim, int):
            return self.sizes([dim])
        # The order of the terms depends on how the expression was built, and the file must not.
        terms = sorted(dim.terms.items(), key=lambda term: (term[1] < 0, not term[0], [f.name for f in term[0]]))
        total: Tensor | None = None
        for factors, coefficient in terms:
            scale = abs(coefficient) if total else coefficient
            parts = [*map(self._factor, factors), *([self._vector(scale)] if scale != 1 or not factors else [])]
            term = parts[0]
            for part in parts[1:]:
                term *= part
            total = term if total is None else total - term if coefficient < 0 else total + term
        assert total is not None
        return total

    def _factor(self, factor: Factor) -> Tensor:
        if isinstance(factor, Symbol):
            return self.symbols[factor]
        left, right = self._vector(factor.left), self._vector(factor.right)
        if factor.op != "//":
            return left.op(factor.op.capitalize(), right)
        if dims.proves(factor.left, 0) and dims.proves(factor.right, 0):
            return left / right
        exact = left - left.op("Mod", right)
        if dims.proves(factor.right, 0):
            return exact / right
        # Dividing the least integer by -1 would kill the process.
        return exact / abs(right) * right.op("Sign")
