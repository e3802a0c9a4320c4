"""Broadcasting of shapes and values, where sizes may be symbolic."""

from __future__ import annotations

import functools

from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor
from tracer.frontend.numpy.basics.operands import matching
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Value


def broadcast_shapes(*shapes: Shape) -> Shape:
    if shapes and all(not shape or shape == shapes[0] for shape in shapes) and not dims.symbols(*shapes[0]):
        return shapes[0]
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(functools.reduce(_broadcast_pair, column) for column in zip(*padded))


def _is_open(a: Dim, b: Dim) -> bool:
    """Whether only the run can tell if the two sizes are equal, or if one is 1 and is stretched to the other."""
    return 1 not in (a, b) and current().stretches(a, b) and sizes.equal(a, b) is None


def _broadcast_pair(a: Dim, b: Dim) -> Dim:
    if not _is_open(a, b):
        return sizes.broadcast_pair(a, b)
    # `_stretched` checks each operand against the result.
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    # The same sizes give the same result in any order and however often they meet, so that a loop's shapes settle.
    members: dict[Dim, set[Dim]] = current().regions[0].memo.setdefault("broadcast sizes", {})
    met = members.get(a, {a}) | members.get(b, {b})
    ordered = sorted(met, key=str)
    size = functools.reduce(dims.maximum, ordered) * dims.minimum(functools.reduce(dims.minimum, ordered), 1)
    members[size] = met
    return size


def _stretched(value: Value, axis: int, size: Dim) -> Value:
    """`value` with `size` elements along `axis`, by a branch on whether it has that many already or only one."""
    trace, own = current(), value.shape[axis]
    fits, as_it_is, repeated = sizes.compare("equal", own, size), trace.new_region(), trace.new_region()
    error = ValueError(f"operands could not be broadcast together with sizes {own} and {size}")
    trace.check(trace.emit("bitwise_or", fits, sizes.compare("equal", own, 1)), error)
    before, after = value.shape[:axis], value.shape[axis + 1 :]
    with trace.inside(as_it_is):
        as_it_is.graph.outputs = [sizes.conform(value, (*before, size, *after))]
    with trace.inside(repeated):
        single = sizes.conform(value, (*before, 1, *after))
        repeated.graph.outputs = [trace.broadcast_to(single, (*before, size, *after))]
    return trace.node("cond", fits, regions=[as_it_is.graph, repeated.graph]).output


def spread_from(shape: Shape, target: Shape) -> Shape:
    """Checks that `shape` broadcasts to `target`, and rewrites each size as 1 or as the target's expression."""
    error = ValueError(f"could not broadcast input array from shape {shape} into shape {target}")
    if len(shape) > len(target):
        raise error
    spelled: list[Dim] = []
    for have, want in zip(shape, target[len(target) - len(shape) :]):
        same = have != 1 and sizes.equal(have, want)
        if same is None:
            current().check(sizes.compare("equal", have, want), Deoptimize(f"the size {have} is not {want}"))
        elif not same:
            sizes.require_equal(have, 1, error)
        spelled.append(1 if same is False else want)
    return tuple(spelled)


def spread(value: Value, shape: Shape) -> Value:
    """`value` broadcast to `shape`, or NumPy's error if it does not fit."""
    if value.shape == shape and not dims.symbols(*shape):
        return value
    for axis, size in zip(range(value.ndim)[::-1], shape[::-1]):
        if not isinstance(value.shape[axis], int) and _is_open(value.shape[axis], size):
            value = _stretched(value, axis, size)
    return current().broadcast_to(sizes.conform(value, spread_from(value.shape, shape)), shape)


def assignable(source: Tensor, shape: Shape) -> Value:
    """As `spread`, for the right side of an assignment, which may have extra leading axes of one element."""
    extra = max(0, source.ndim - len(shape))
    error = ValueError(f"could not broadcast input array from shape {source.dims} into shape {shape}")
    value = matching(source.value, (1,) * extra + source.dims[extra:], error)
    return spread(current().reshape(value, value.shape[extra:]), shape)


def elementwise(op: str, *operands: Tensor, **attrs: object) -> Value:
    """A primitive on operands that broadcast, and already have the dtypes that it takes."""
    shape = broadcast_shapes(*(x.dims for x in operands))
    return current().emit(op, *(spread(x.value, shape) if x.dims else x.value for x in operands), **attrs)
