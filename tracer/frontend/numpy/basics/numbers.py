"""Python's own arithmetic on traced numbers: its result types, its errors, and the `math` module."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import METHODS, NoLowering, StandIn, call, converting, implements, leaves
from tracer.frontend.core.paths import Call, Constant, Size
from tracer.frontend.core.refusals import Deoptimize, IntOverflow, refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Integer, PythonNumber
from tracer.frontend.core.values import (
    BINARY_OPERATORS,
    COMPARISONS,
    Recipe,
    Tensor,
    Traced,
    TracedArray,
    TracedNumber,
    from_dim,
    python_operator,
)
from tracer.frontend.numpy.basics.operands import is_integer, require, size_of, tensor, type_of
from tracer.frontend.numpy.basics.ufuncs import primitive, select
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import BOOL, FLOAT64, INT64

_LONGEST_RECIPE, _MOST_COORDINATES = 64, 4
# A function of sizes may stay symbolic, and unchecked, while it is this far from overflowing in the traced call.
_MODEST = 2**48


def genuine(error: TypeError) -> TypeError:
    """Marks an error that Python raises too, and that does not come from a stand-in behaving unlike its object."""
    vars(error)["is_genuine"] = True
    return error


def _recipe_of(x: object) -> Recipe | None:
    trace = current()
    if not isinstance(x, Traced):
        holds_traced = any(isinstance(leaf, StandIn) for leaf in leaves(x))
        return None if holds_traced else Recipe(Constant(x).named(repr(x)), x)
    if isinstance(x, TracedNumber) and x.dim is not None and (example := sizes.example(x.dim)) is not None:
        return Recipe(Size(x.dim, trace.size_paths), example)
    return x.recipe


def recipe(function: Callable[..., Any], *operands: object) -> Recipe | None:
    """The `Recipe` with which guards can compute `function(*operands)`, or None if an operand has none."""
    parts = [part for x in operands if (part := _recipe_of(x))]
    calls = 1 + sum(part.calls for part in parts)
    if len(parts) < len(operands) or calls > _LONGEST_RECIPE:
        return None
    try:
        with np.errstate(all="raise"):
            example = function(*(part.example for part in parts))
    except (ArithmeticError, ValueError, TypeError):
        return None
    label = f"{function.__name__.strip('_')}({', '.join(part.path.label for part in parts)})"
    return Recipe(Call(function, *(part.path for part in parts)).named(label), example, calls)


def number(value: ArrayLike, function: Callable[..., Any], *operands: object) -> TracedNumber:
    """`value` as a Python number. It equals `function(*operands)`, which lets guards compute it too."""
    return TracedNumber(tensor(value).value, recipe(function, *operands))


def kind_of(x: object) -> type:
    return x.kind if isinstance(x, TracedNumber) else type(x)


def _dim(x: object) -> Dim | None:
    return x.dim if isinstance(x, TracedNumber) else int(x) if isinstance(x, int) else None


def magnitude(dim: Dim) -> Dim | None:
    """A bound on the absolute value of every intermediate result of `dim`, in sizes that guards can read."""
    if isinstance(dim, int):
        return abs(dim)
    bounds: dict[dims.Factor, Dim] = {}
    for factor in dim.factors:
        if isinstance(factor, dims.Call):
            ends = [factor.left, factor.right]
        elif factor in current().examples:
            bounds[factor] = dims.maximum(factor.dim, -factor.dim) if factor.low is None else factor.dim
            continue
        elif factor.low is None:
            return None
        else:
            # Without an upper bound it is the length of something in memory.
            ends = [factor.low, 2**40 if factor.high is None else factor.high]
        parts = [part for end in ends if (part := magnitude(end)) is not None]
        if len(parts) < 2:
            return None
        bounds[factor] = parts[0] + parts[1]
    return dims.dot((dims.product(map(bounds.__getitem__, term)) for term in dim.terms), map(abs, dim.terms.values()))


def _stays_small(dim: Dim) -> bool:
    bound = magnitude(dim)
    return bound is not None and (sizes.example(bound) or 0) < _MODEST and sizes.surely(2**62, bound)


def _on_sizes(name: str, a: Dim, b: Dim) -> Any:
    """An operator on two symbolic sizes. It gives a size or a known bool, or None if the graph must compute it."""
    if name in ("eq", "ne"):
        same = sizes.equal(a, b)
        return same if same is None or name == "eq" else not same
    if name in COMPARISONS:
        return sizes.at_least(*{"ge": (a, b), "gt": (a - 1, b), "le": (b, a), "lt": (b - 1, a)}[name])
    if name in ("add", "sub", "mul") or (name in ("floordiv", "mod") and sizes.surely(b, 1)):
        dim = python_operator(name)(a, b)
    elif name == "pow" and isinstance(b, int) and 0 <= b <= 4:
        dim = dims.product([a] * b)
    else:
        return None
    return from_dim(dim) if _stays_small(dim) else None


def _checked_for_overflow(wrapped: Tensor, estimate: Tensor) -> Tensor:
    """Returns the int64 result `wrapped`, after checking against its float `estimate` that it did not overflow."""
    require(abs(estimate - wrapped) < 2.0**62, IntOverflow())
    return wrapped


def _range_of_other(name: str, a: Tensor, b: Tensor) -> tuple[Tensor, int, int] | None:
    """If one operand is a constant, gives the other and its least and greatest values that do not overflow."""
    known, other = (a, b) if b.value.constant is None else (b, a)
    if known.value.constant is None:
        return None
    number = int(known.value.constant)
    if name == "mul":
        slope, offset = number, 0
    else:
        slope, offset = (1, number) if name == "add" else (1, -number) if other is a else (-1, number)
    low, high = -(2**63) - offset, 2**63 - 1 - offset
    low, high = (low, high) if slope >= 0 else (-high, -low)
    return (other, -(-low // abs(slope)), high // abs(slope)) if slope else (other, low, high)


def _on_ints(name: str, a: Tensor, b: Tensor) -> Any:
    rough_a, rough_b = tensor(a, FLOAT64), tensor(b, FLOAT64)
    if name in ("floordiv", "mod", "truediv"):
        require(b != 0, ZeroDivisionError("division by zero"))
    if name in ("lshift", "rshift"):
        require(b >= 0, ValueError("negative shift count"))
    if name == "pow":
        require(b >= 0, Deoptimize("an int to a negative power is a float"))
        return _checked_for_overflow(primitive("power", a, b), primitive("power", rough_a, rough_b))
    exact = python_operator(name)(a, b)
    if name in ("add", "sub", "mul") and (limited := _range_of_other(name, a, b)):
        other, low, high = limited
        require(low <= -(2**63) or other >= low, IntOverflow(exact.value))
        require(high >= 2**63 - 1 or other <= high, IntOverflow(exact.value))
        return exact
    if name in ("add", "sub"):
        require(((a ^ exact) & ((b if name == "add" else ~b) ^ exact)) >= 0, IntOverflow(exact.value))
    elif name == "lshift":
        require((exact >> b) == a, IntOverflow())
    elif name == "floordiv" and b.value.constant in (None, -1):
        require((b != -1) | (a != -(2**63)), IntOverflow())
    return _checked_for_overflow(exact, rough_a * rough_b) if name == "mul" else exact


def _may_be_negative(x: Tensor) -> bool:
    value = cast.inputs[0] if (cast := x.value.made_by("astype")) else x.value
    if size := value.made_by("size"):
        return not sizes.surely(size.attrs["dim"], 0)
    return value.constant is None or bool(value.constant < 0)


def _on_floats(name: str, a: Tensor, b: Tensor) -> Any:
    if name in ("floordiv", "mod", "truediv"):
        require(b != 0, ZeroDivisionError("float division by zero"))
    if name != "pow":
        return python_operator(name)(a, b)
    power, known = primitive("power", a, b), current().evaluate(b.value, through_loops=False)
    finite = np.isfinite(a) & np.isfinite(b)
    if known is None or known < 0:
        require((a != 0) | ~(finite & (b < 0)), ZeroDivisionError("0.0 cannot be raised to a negative power"))
    if (known is None or known != np.floor(known)) and _may_be_negative(a):
        require(~(finite & np.isnan(power)), Deoptimize("a negative number to a fractional power is complex"))
    require(~(finite & np.isinf(power)), OverflowError("Numerical result out of range"))
    return power


def _is_exact_as_float(x: Any) -> bool:
    if kind_of(x) is not int:
        return True
    if type(x) is int:
        return float(x) == x or not -(2**63) <= x < 2**63
    bound = None if x.dim is None else magnitude(x.dim)
    return bound is not None and sizes.surely(2**53, bound)


def _compared_exactly(relation: Callable[..., Any], a: PythonNumber, b: PythonNumber) -> Tensor:
    """Compares an int with a float exactly, as Python does. If the int rounds to the float, ints decide."""
    rough_a, rough_b = tensor(a, FLOAT64), tensor(b, FLOAT64)
    as_ints = relation(tensor(tensor(a), INT64), tensor(tensor(b), INT64))
    tie = select(rough_a == 2.0**63, relation(*((0, 1) if kind_of(a) is int else (1, 0))), as_ints)
    return select(rough_a == rough_b, tie, relation(rough_a, rough_b))


def _binary(name: str, a: Any, b: Any) -> Any:
    function = python_operator(name)
    if name == "divmod":
        return a // b, a % b
    left, right = _dim(a), _dim(b)
    if left is not None and right is not None and (symbolic := _on_sizes(name, left, right)) is not None:
        return symbolic
    kinds = {kind_of(a), kind_of(b)}
    try:
        function(*(kind_of(x)(1) for x in (a, b)))
    except TypeError as error:
        # Python's own error for `1.5 & 1`.
        raise genuine(error) from None
    if any(type(x) is int and not -(2**63) <= x < 2**63 for x in (a, b)):
        if float not in kinds and name not in COMPARISONS and name != "truediv":
            refuse("a computed int meets one that does not fit in 64 bits")
        kinds.add(float)
    if name in COMPARISONS and kinds == {int, float} and not all(map(_is_exact_as_float, (a, b))):
        return number(_compared_exactly(function, a, b), function, a, b)
    if name == "truediv" and kinds == {int}:
        reason = "Python divides ints beyond 2**53 more precisely than floats"
        for x in (x for x in (a, b) if not _is_exact_as_float(x)):
            inexact = Deoptimize(reason, (tensor(x).value, 2**53))
            require((tensor(x) <= 2**53) & (tensor(x) >= -(2**53)), inexact)
    if float in kinds or (name == "pow" and type(b) is int and b < 0):
        return number(_on_floats(name, tensor(a, FLOAT64), tensor(b, FLOAT64)), function, a, b)
    dtype = BOOL if kinds == {bool} and name in ("and", "or", "xor") else INT64
    return number(_on_ints(name, tensor(a, dtype), tensor(b, dtype)), function, a, b)


def _unary(name: str, x: TracedNumber) -> Any:
    if x.kind is float:
        return number(python_operator(name)(tensor(x)), python_operator(name), x)
    if name != "abs":
        return {"neg": 0, "invert": -1}[name] - x if name != "pos" else x + 0
    if x.dim is not None:
        return from_dim(sizes.maximum(x.dim, -x.dim))
    return number(_checked_for_overflow(abs(tensor(x, INT64)), abs(tensor(x, FLOAT64))), abs, x)


for _name in BINARY_OPERATORS | COMPARISONS:
    METHODS[f"number.{_name}"] = functools.partial(_binary, _name)
for _name in ("neg", "pos", "abs", "invert"):
    METHODS[f"number.{_name}"] = functools.partial(_unary, _name)


def as_scalar(x: object) -> Tensor:
    if isinstance(x, list | tuple) or (isinstance(x, TracedArray) and x.ndim):
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return tensor(tensor(x)[()])


def _real_scalar(x: object) -> Tensor:
    value = as_scalar(x)
    if value.dtype.kind == "c" and not issubclass(x.python_type if isinstance(x, Traced) else type(x), np.generic):
        raise TypeError("a real number is required, not a complex one")
    return tensor(value, FLOAT64) if value.dtype.kind == "c" else value


def to_float(x: object, /) -> TracedNumber:
    return number(tensor(_real_scalar(x), FLOAT64), float, x)


def as_float64(x: object) -> Tensor:
    """An argument of a `math` function, converted as `float(x)` would."""
    return tensor(to_float(x))


def _rounded_to_int(rounding: np.ufunc, function: Callable[..., Any], x: object, /) -> TracedNumber:
    """`int(x)`, `math.floor(x)` and their kin. `rounding` is the ufunc that rounds as `function` does."""
    if isinstance(x, TracedNumber) and x.kind is int:
        return x
    value = _real_scalar(x)
    if value.dtype.kind == "f":
        value = rounding(tensor(value, FLOAT64))
        require(value == value, ValueError("cannot convert float NaN to integer"))
        require((value >= -(2.0**63)) & (value < 2.0**63), IntOverflow())
    elif value.dtype == np.uint64:
        require(value < 2**63, IntOverflow())
    return number(tensor(value, INT64), function, x)


def _require_method(x: object, name: str) -> None:
    if isinstance(x, Traced) and not hasattr(x.python_type, name):
        raise TypeError(f"type {x.python_type.__name__} doesn't define {name} method")


@implements(math.trunc)
def _trunc(x: ArrayLike, /) -> TracedNumber:
    _require_method(x, "__trunc__")
    return to_int(x)


to_int = implements(int)(functools.partial(_rounded_to_int, np.trunc, int))
implements(math.floor)(functools.partial(_rounded_to_int, np.floor, math.floor))
implements(math.ceil)(functools.partial(_rounded_to_int, np.ceil, math.ceil))


def to_bool(x: object, /) -> Any:
    if isinstance(x, TracedNumber):
        return x if x.kind is bool else x != 0
    if not isinstance(x, Tensor):
        return bool(x)
    error = ValueError("The truth value of an array without exactly one element is ambiguous.")
    sizes.require_equal(size_of(x), 1, error)
    return number(tensor(x.reshape(-1)[0] if x.ndim else x, BOOL), bool, x)


implements(float)(converting(to_float))
CONVERSIONS: dict[type, Callable[[Any], Any]] = {float: to_float, int: to_int, bool: to_bool}


@implements(round)
def _round(number: Traced, ndigits: Integer | None = None) -> Any:
    _require_method(number, "__round__")
    if ndigits is None:
        return _rounded_to_int(np.rint, round, number)
    if isinstance(number, TracedArray) or not isinstance(number, Tensor):
        raise NoLowering("decimal places of a Python number")
    return np.round(number, ndigits)


def _register_math(name: str, ufunc: Callable[..., Any], on_infinity: Exception | None, has_domain: bool) -> None:
    function = getattr(math, name)

    @implements(function)
    def _(*args: ArrayLike) -> Any:
        operands = [tensor(_real_scalar(x), FLOAT64) for x in args]
        if name == "log" and len(args) == 2:
            return _(args[0]) / _(args[1])
        if name == "hypot" and 2 < len(args) <= _MOST_COORDINATES:
            return number(functools.reduce(ufunc, operands), function, *args)
        if len(args) != getattr(ufunc, "nin", 2):
            raise NoLowering(f"{len(args)} arguments")
        value = ufunc(*operands)
        if has_domain:
            given_nan = functools.reduce(np.logical_or, map(np.isnan, operands))
            require(given_nan | (value == value), ValueError("math domain error"))
        if on_infinity:
            require(~(functools.reduce(np.logical_and, map(np.isfinite, operands)) & np.isinf(value)), on_infinity)
        return number(value, function, *args)


NUMPY_NAMES = {name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")}
for _names, _on_infinity, _has_domain in [
    ("atan atan2 tanh asinh cbrt fabs copysign degrees radians hypot isnan isinf isfinite", None, False),
    ("sqrt sin cos tan asin acos acosh fmod", None, True),
    ("log log2 log10 log1p atanh", ValueError("math domain error"), True),
    ("exp exp2 expm1 sinh cosh", OverflowError("math range error"), False),
]:
    for _name in _names.split():
        _register_math(_name, getattr(np, NUMPY_NAMES.get(_name, _name)), _on_infinity, _has_domain)
_register_math("pow", functools.partial(primitive, "power"), OverflowError("math range error"), True)


@implements(math.dist)
def _dist(p: ArrayLike, q: ArrayLike, /) -> Any:
    a, b = tensor(p, FLOAT64), tensor(q, FLOAT64)
    if (a.ndim, b.ndim) != (1, 1) or a.dims[0] not in range(2, _MOST_COORDINATES + 1):
        raise NoLowering("points with this number of coordinates")
    sizes.require_equal(a.dims[0], b.dims[0], ValueError("both points must have the same number of dimensions"))
    return call(math.hypot, *(a - b))


@implements(math.isqrt)
def _isqrt(n: ArrayLike, /) -> TracedNumber:
    if not is_integer(n) and type_of(n) is not bool:
        raise TypeError("only an integer has an integer square root")
    if tensor(n).dtype == np.uint64:
        raise NoLowering("uint64")
    whole = tensor(n, INT64)
    require(whole >= 0, ValueError("isqrt() argument must be nonnegative"))
    # Rounding can only carry the root of a float up to the next integer.
    root = tensor(np.sqrt(whole), INT64)
    return number(root - (root * root > whole), math.isqrt, n)


implements(math.prod)(lambda iterable, /, *, start=1: functools.reduce(python_operator("mul"), iterable, start))
