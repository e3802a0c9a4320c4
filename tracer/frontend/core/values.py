"""The stand-ins for arrays, NumPy scalars and Python numbers. What they can do comes from the tables of `dispatch`."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import operator
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import (
    ATTRIBUTES,
    METHODS,
    SIMPLE_TYPES,
    Overriding,
    Rebuilt,
    StandIn,
    Undecided,
    call,
    leaves,
    lowered,
    on_known,
)
from tracer.frontend.core.layers import PARTS
from tracer.frontend.core.layout import Strides
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.refusals import genuine, refuse
from tracer.frontend.core.storage import Storage, View
from tracer.frontend.core.trace import Args, Callee, Kwargs, active, current
from tracer.frontend.core.written import LONGEST_HISTORY, Reading, Step, replayed
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType, Value, next_node_id

BINARY_OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "matmul": np.matmul, "divmod": np.divmod},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
COMPARISONS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
UNARY_OPERATORS = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
NUMBER_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: np.dtype(complex)}


def python_operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    return function


class Recipe(NamedTuple):
    """How guards can compute a number from the call's arguments (`path`), and its value in this call (`example`)."""

    path: Path
    example: Any
    # How many calls the path makes, each time that guards evaluate it.
    calls: int = 0

    def hold(self) -> Any:
        """Returns the number's value in this call, and adds a guard that later calls have the same."""
        same, about = Call(_is_same_number, self.path, self.example), f"{self.path.label} is {self.example!r}"
        current().guards.require(same, "is", True, about, is_hold=True)
        return self.example


class Traced(StandIn):
    """A stand-in that is backed by a value of the graph: an array, a NumPy scalar or a Python number."""

    recipe: Recipe | None = None

    @property
    def value(self) -> Value:
        raise NotImplementedError

    @property
    def python_type(self) -> type:
        raise NotImplementedError

    def known(self) -> Any:
        """The real object, for a constant or for a number that a guard can fix. Anything else refuses the trace."""
        trace = current()
        if self.recipe:
            return self.recipe.hold()
        if (array := trace.evaluate(self.value)) is None:
            line = trace.line()
            hint = " (a branch on it needs the function's source)" * bool(
                line and not linecache.getline(line.file, line.line)
            )
            refuse(f"Python needs the value of {self.describe()}, which is known only at run time{hint}")
        return array if isinstance(self, TracedArray) else self.python_type(array[()])

    def describe(self) -> str:
        return f"a computed {self.python_type.__name__}"

    def __repr__(self) -> str:
        return repr(self.known()) if active() else f"<{self.describe()}>"

    # Python needs real objects from these.
    __str__ = on_known(str)
    __format__ = on_known(format)
    __bool__ = on_known(bool)
    __index__ = on_known(operator.index)
    __int__ = on_known(int)
    __float__ = on_known(float)
    __complex__ = on_known(complex)
    __hash__ = on_known(hash)

    def __copy__(self) -> Any:
        return call(np.copy, self) if isinstance(self, TracedArray) else self

    def __deepcopy__(self, memo: dict[int, object]) -> Any:
        return self.__copy__()

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Any:
        return np.array(self.known(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: object, **kwargs: object) -> Any:
        return call(ufunc if how == "__call__" else getattr(ufunc, how), *args, **kwargs)

    def __array_function__(self, function: Callee, types: Collection[type], args: Args, kwargs: Kwargs) -> Any:
        return call(function, *args, **kwargs)

    if TYPE_CHECKING:
        # The operators are set on the classes at the end of this file.
        def __add__(self, other: object) -> Any: ...
        def __neg__(self) -> Any: ...
        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...

        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __rmatmul__ = __add__
        __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = __lshift__ = __rshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __pos__ = __abs__ = __invert__ = __neg__


def _is_same_number(a: object, b: object) -> bool:
    """Unlike `==`, tells 1 from 1.0 and 0.0 from -0.0, and finds a NaN to be itself."""
    return type(a) is type(b) and repr(a) == repr(b)


class Tensor(Traced):
    """An array or a NumPy scalar. `dims` is its shape in the IR's terms, and `shape` the same as Python sees it."""

    dtype: DType
    dims: Shape
    strides_hint: Strides = ()

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(from_dim, self.dims))

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return from_dim(dims.product(self.dims))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.python_type, name):
            raise AttributeError(f"{self.python_type.__name__!r} object has no attribute {name!r}")
        if name in ATTRIBUTES:
            found = ATTRIBUTES[name](self)
            if isinstance(found, TracedArray):
                found.made_by(getattr, (self, name), {})
            return found
        original = getattr(self.python_type, name)
        if not callable(original):
            refuse(f"the attribute {name!r} of an array cannot be traced")
        return functools.partial(lowered, original, METHODS.get(name), self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return METHODS["__array_namespace__"](self, api_version=api_version)

    def __getitem__(self, key: object) -> Any:
        return lowered(operator.getitem, METHODS["__getitem__"], self, key)


class TracedScalar(Tensor):
    def __init__(self, value: Value, recipe: Recipe | None = None) -> None:
        self._value, self.dtype, self.dims, self.recipe = value, value.dtype, (), recipe

    @property
    def value(self) -> Value:
        return self._value

    @property
    def python_type(self) -> type:
        kind: type = self.dtype.type
        return kind

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"'numpy.{self.dtype}' object is not iterable")


class TracedArray(Tensor):
    """The stand-in for an `np.ndarray`: a view of a storage.

    `path` leads to the real array if this is the very object that the caller gave, and not a view of it. `origin` is
    set if this is a copy where NumPy gives a view. It holds the call that made it, so that NumPy can make the real
    view.
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, view: View, strides: Strides, writeable: bool = True) -> None:
        self.__dict__.update(
            view_of=view, strides_hint=strides, writeable=writeable, path=None, origin=None, step_=None
        )
        self.__dict__.update(dtype=view.dtype, dims=view.shape)

    view_of: View
    writeable: bool
    path: Path | None
    origin: tuple[Any, Any, Any] | None
    step_: Step | None

    def viewed_(self, strides: Strides, method: str, *arguments: object) -> TracedArray:
        """The view that this method of `View` makes. It remembers how and where it was written."""
        trace, earlier, layers = current(), self.step_, self.view_of.layers
        view = TracedArray(getattr(self.view_of, method)(*arguments), strides, self.writeable and method != "spread")
        source, change = trace.line(), (method, arguments)
        if not earlier and not source and view.view_of.layers == layers:
            return view
        if earlier and earlier.moment >= trace.call_began and earlier.source == source and trace.calls:
            vars(view)["step_"] = dataclasses.replace(earlier, changes=(*earlier.changes, change))
        elif earlier and earlier.length < LONGEST_HISTORY:
            vars(view)["step_"] = Step(earlier, (change,), source, next_node_id(), earlier.length + 1)
        elif not any(layer.part for layer in layers):
            vars(view)["step_"] = Step(layers, (change,), source, next_node_id(), 1)
        return view

    def made_by(self, function: Callee, args: Args, kwargs: Kwargs) -> None:
        if self.view_of.storage.mirrors and not any(self is leaf for leaf in leaves((args, kwargs))):
            self.__dict__["origin"] = function, args, kwargs

    def __setattr__(self, name: str, value: object) -> None:
        if name == "shape":
            self._reshape_in_place(value)
        elif name in PARTS and self.dtype.kind == "c":
            getattr(self, name)[...] = value
        elif not hasattr(np.ndarray, name):
            raise genuine(AttributeError(f"'numpy.ndarray' object has no attribute {name!r}"))
        else:
            refuse(f"setting an array's {name!r} cannot be traced")

    def _reshape_in_place(self, shape: object) -> None:
        trace, storage = current(), self.view_of.storage
        may_be_another = any(
            storage in (alias.copy.storage, alias.original.storage) for alias in trace.regions[-1].aliases
        )
        is_older = trace.in_region and trace.regions[-1].is_older(storage)
        if storage.path or storage.escaped or is_older or may_be_another or trace.regions[-1].is_loop:
            refuse("setting the shape of an array that was not just made here cannot be traced")
        new = self.reshape(shape)
        if new.view_of.storage is not storage:
            raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
        self.__dict__.update(view_of=new.view_of, strides_hint=new.strides_hint, dims=new.dims, step_=None)

    @property
    def value(self) -> Value:
        if (step := self.step_) is None:
            return self.view_of.read()
        trace, base = current(), self.view_of.storage.read()
        start, around, trace.source = len(trace.graph.nodes), trace.source, step.source
        try:
            value = self.view_of.read()
        finally:
            trace.source = around
        if value.node and (count := len(trace.graph.nodes) - start):
            value.node.note = Reading(step, count)
            for node in trace.graph.nodes[start:]:
                node.source = step.source_of(node.op)
        elif value is base and step.length > 1 and not trace.is_constant(base):
            # Views that undo each other leave no node to hold a note, so they are left for the passes to cancel.
            value = trace.recall((step, base), lambda: replayed(trace, step, base, {}, {}))
        return value

    @property
    def python_type(self) -> type:
        return np.ndarray

    def describe(self) -> str:
        return "a computed array"

    def assign(self, value: Value) -> None:
        """Replaces all elements with those of a value of this array's type."""
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        self.view_of.write(value)

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("len() of unsized object")
        return sizes.fixed(self.dims[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __setitem__(self, key: object, value: object) -> None:
        lowered(operator.setitem, METHODS["__setitem__"], self, key, value)

    def __contains__(self, item: object) -> bool:
        return bool(call(np.any, self == item))


class TracedNumber(Traced):
    """A Python number. An int that is an expression over sizes has a `dim`, and gets a value only when needed."""

    def __init__(self, content: Value | dims.Expr, recipe: Recipe | None = None) -> None:
        self._content, self.recipe = content, recipe
        self.dim = content if isinstance(content, dims.Expr) else None
        self.kind: type = int if isinstance(content, dims.Expr) else type(content.dtype.type().item())

    @property
    def value(self) -> Value:
        content, trace = self._content, current()
        value: Value = content if isinstance(content, Value) else trace.recall(content, lambda: trace.size(content))
        return value

    @property
    def python_type(self) -> type:
        return self.kind

    def known(self) -> Any:
        return super().known() if self.dim is None else sizes.fixed(self.dim)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        if self.kind is complex:
            return ATTRIBUTES[f"complex.{name}"](self)
        return self if name == "real" and self.kind is not bool else getattr(self.known(), name)


class Wrapper(Overriding, Rebuilt):
    """The stand-in for an array or a NumPy scalar whose class or dtype the IR lacks. It wraps plain traced arrays.

    This is what the rest of the front end needs of it, and `frontend/dtypes/` has the implementations. `path_` leads to
    the real array if this is the very object that the caller gave.
    """

    path_: Path | None = None

    @property
    def dims_(self) -> Shape:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(from_dim, self.dims_))

    @property
    def ndim(self) -> int:
        return len(self.dims_)

    def __getitem__(self, key: object) -> Any:
        return lowered(operator.getitem, None, self, key)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def truth_(self) -> Any:
        """A plain array or number that has the same truth."""
        refuse("the truth of this array cannot be traced")

    def snapshot_(self) -> Any:
        """A stand-in with the present contents, which later writes leave alone."""
        raise NotImplementedError

    def require_class_(self) -> None:
        """Makes sure of the exact class, where that may be either `np.ndarray` or a subclass."""


def from_dim(dim: Dim) -> Any:
    """A size as traced code sees it: an int, or a stand-in for one."""
    return dim if isinstance(dim, int) else TracedNumber(dim)


SIMPLE_TYPES.update((TracedArray, TracedScalar, TracedNumber))


def new_array(value: Value, strides: Strides = ()) -> TracedArray:
    """A fresh array, in C order unless `strides` says otherwise."""
    storage = Storage(value)
    storage.strides = layout.in_order(value.shape) if strides == () else strides
    return TracedArray(View.of(storage), storage.strides)


def result(value: Value, strides: Strides = ()) -> Tensor:
    """Wraps a value as NumPy's functions return it: as a scalar if it has no axes, and otherwise as a new array."""
    return new_array(value, strides) if value.shape else TracedScalar(value)


def _kind(x: object) -> type:
    return x.python_type if isinstance(x, Traced) else type(x)


def _on_numbers(name: str, *operands: object) -> Callable[..., Any]:
    return METHODS[f"{'complex' if complex in map(_kind, operands) else 'number'}.{name}"]


def _as_python_sees(name: str, left: Any, right: Any) -> tuple[Any, Any]:
    """`np.float64` is a `float`, so a Python complex on its left does the arithmetic itself, and NumPy is not asked."""
    if (_kind(left), _kind(right)) == (complex, np.float64) and name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "pow",
        "eq",
        "ne",
    ):
        return left, TracedNumber(right.value) if isinstance(right, Traced) else float(right)
    return left, right


def _binary(name: str, reflected: bool) -> Callable[[Traced, Any], Any]:
    ufunc = (BINARY_OPERATORS | COMPARISONS)[name]

    def implementation(a: object, b: object) -> Any:
        return METHODS["__pow__"](a, b) if name == "pow" else call(ufunc, a, b)

    def method(self: Traced, other: object) -> Any:
        other = current().plain(other)
        operands = _as_python_sees(name, *((other, self) if reflected else (self, other)))
        if all(isinstance(x, TracedNumber) or type(x) in NUMBER_DTYPES for x in operands):
            return lowered(python_operator(name), _on_numbers(name, *operands), *operands)
        extends_a_number = isinstance(other, int | float | complex) and not isinstance(other, np.generic)
        if isinstance(self, TracedNumber) and extends_a_number:
            refuse(f"arithmetic between a computed number and a {type(other).__name__} cannot be traced")
        numeric = isinstance(other, Traced | np.generic | np.ndarray | int | float | complex)
        sequence = isinstance(other, list | tuple | range) and isinstance(self, Tensor)
        repeats = name == "mul" and isinstance(self, TracedScalar)
        if numeric or (sequence and not repeats):
            return lowered(python_operator(name), implementation, *operands)
        if name in ("eq", "ne") and isinstance(self, TracedArray) and not isinstance(other, Undecided | Overriding):
            refuse(f"comparing an array with {type(other).__name__} cannot be traced")
        return NotImplemented

    return method


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: object) -> Any:
        result = call(BINARY_OPERATORS[name], self, other, out=self)
        return result if isinstance(other, Overriding | Undecided) else self

    return method


def _unary(name: str) -> Callable[[Traced], Any]:
    def method(self: Traced) -> Any:
        return _on_numbers(name, self)(self) if isinstance(self, TracedNumber) else call(UNARY_OPERATORS[name], self)

    return method


for _name in BINARY_OPERATORS | COMPARISONS:
    setattr(Traced, f"__{_name}__", _binary(_name, reflected=False))
for _name in BINARY_OPERATORS:
    setattr(Traced, f"__r{_name}__", _binary(_name, reflected=True))
    setattr(TracedArray, f"__i{_name}__", _in_place(_name))
for _name in UNARY_OPERATORS:
    setattr(Traced, f"__{_name}__", _unary(_name))
