"""Questions about symbolic sizes. Each is proved, or answered for this call and guarded, or left to run time."""

from __future__ import annotations

from tracer.frontend.core.guards import Relation
from tracer.frontend.core.paths import Size
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import current
from tracer.ir import dims
from tracer.ir.dims import Dim, Expr
from tracer.ir.graph import Value


def example(dim: Dim) -> int | None:
    """The value of a size in the traced call, or None if guards cannot compute it from the arguments."""
    examples = current().examples
    return dims.evaluate(dim, examples) if all(symbol in examples for symbol in dims.symbols(dim)) else None


def _guard(a: Dim, relation: Relation, b: Dim) -> None:
    trace = current()
    trace.guards.require(Size(a, trace.size_paths), relation, Size(b, trace.size_paths), f"{a} {relation} {b}")


def _worst_case(dim: Dim) -> Dim | None:
    """A lower bound on `dim` that guards can compute. Other symbols, such as loop indices, take their worst value."""
    while unknown := [symbol for symbol in dims.symbols(dim) if symbol not in current().examples]:
        symbol = max(unknown, key=lambda symbol: (symbol.depth, symbol.name))
        if (bound := dims.at_worst(dim, symbol)) is None:
            return None
        dim = bound
    return dim


def surely(greater: Dim, lesser: Dim) -> bool:
    """Whether `greater >= lesser` is proved, or holds in this call and is now guarded.

    False means only that it cannot be relied on, and adds no guard.
    """
    if dims.proves(greater, lesser):
        return True
    bound = _worst_case(greater - lesser)
    if bound is None or (example(bound) or 0) < 0:
        return False
    if isinstance(bound, Expr):
        _guard(bound, ">=", 0)
    return True


def at_least(greater: Dim, lesser: Dim) -> bool | None:
    """Whether `greater >= lesser`, or None if that is known only at run time. It may add a guard."""
    return True if surely(greater, lesser) else False if surely(lesser - 1, greater) else None


def equal(a: Dim, b: Dim) -> bool | None:
    """Whether `a == b`, or None if that is known only at run time. It may add a guard."""
    if a == b:
        return True
    if dims.proves(a - 1, b) or dims.proves(b - 1, a):
        return False
    if (difference := example(a - b)) is not None:
        _guard(a, "!=" if difference else "==", b)
        return not difference
    return False if surely(a - 1, b) or surely(b - 1, a) else None


def fixed(dim: Dim) -> int:
    """A size as an int, with a guard that it keeps that value. Refuses one that is known only at run time."""
    if isinstance(dim, int):
        return dim
    trace = current()
    if (value := example(dim)) is not None:
        _guard(dim, "==", value)
        return value
    if (known := trace.evaluate(trace.size(dim))) is None:
        refuse(f"Python needs the value of {dim}, which is known only at run time")
    return int(known)


def compare(op: str, a: Dim, b: Dim) -> Value:
    trace = current()
    return trace.emit(op, trace.size(a), trace.size(b))


def _require(known: bool | None, op: str, a: Dim, b: Dim, error: Exception) -> None:
    if known is None:
        current().check(compare(op, a, b), error)
    elif not known:
        current().fail(error)


def require_at_least(greater: Dim, lesser: Dim, error: Exception) -> None:
    _require(at_least(greater, lesser), "greater_equal", greater, lesser, error)


def require_equal(a: Dim, b: Dim, error: Exception) -> None:
    _require(equal(a, b), "equal", a, b, error)


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller size. If `a` is the smaller in this call, that may be guarded, and the result is then just `a`."""
    return a if surely(b, a) else dims.minimum(a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger size. If `a` is the larger in this call, that may be guarded, and the result is then just `a`."""
    return a if surely(a, b) else dims.maximum(a, b)


def broadcast_pair(a: Dim, b: Dim) -> Dim:
    """The size that `a` and `b` broadcast to, with the guards or the check that this takes."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    same = equal(a, b)
    if same is None:
        current().check(compare("equal", a, b), Deoptimize(f"the sizes {a} and {b} differ in a broadcast"))
    elif not same:
        if equal(a, 1):
            return b
        require_equal(b, 1, ValueError(f"operands could not be broadcast together with sizes {a} and {b}"))
        return a
    return b if isinstance(b, int) else a


def bind(value: Value, low: Dim | None, high: Dim | None) -> Dim:
    """Turns a computed int64 into a size. The caller must have made sure that it lies between `low` and `high`."""
    trace = current()

    def define() -> Dim:
        if made := value.made_by("size"):
            dim: Dim = made.attrs["dim"]
            if (low is None or dims.proves(dim, low)) and (high is None or dims.proves(high, dim)):
                return dim
        if (known := trace.evaluate(value, through_loops=False)) is not None:
            return int(known)
        symbol = trace.symbol("s", low, high)
        trace.emit("bind", value, defines=symbol)
        return symbol.dim

    result: Dim = trace.recall(("bind", value, low, high), define)
    return result


def conform(value: Value, shape: dims.Shape) -> Value:
    """`value` with `shape` as its type's shape. The sizes must be equal already, though their symbols may differ."""
    if value.shape == shape:
        return value
    return current().emit("slice", value, starts=(0,) * len(shape), steps=(1,) * len(shape), shape=shape)
