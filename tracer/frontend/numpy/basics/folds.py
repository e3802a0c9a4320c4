"""Builds branches and loops of the graph for lowerings, above all for those that combine elements in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.frontend.core import sizes
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor, result
from tracer.frontend.numpy.basics.broadcasting import elementwise
from tracer.frontend.numpy.basics.operands import tensor
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Value

Combine = Callable[[Any, Any], Any]


def either(condition: Tensor, yes: Callable[[], Tensor], no: Callable[[], Tensor]) -> Tensor:
    """`yes() if condition else no()` as a branch of the graph. Neither side may write to an outside array."""
    trace = current()
    regions = [trace.new_region(), trace.new_region()]
    for region, side in zip(regions, (yes, no)):
        with trace.inside(region):
            region.graph.outputs = [side().value]
    return result(trace.node("cond", condition.value, regions=[region.graph for region in regions]).output)


def repeated(count: Dim, step: Callable[..., list[Value]], *initial: Value) -> list[Value]:
    """A loop of the graph that does `values = step(index, *values)`, `count` times.

    `step` must not write to an array from outside the loop.
    """
    if dims.proves(0, count):
        return list(initial)
    trace = current()
    region = trace.new_region(is_loop=True)
    with trace.inside(region):
        index = trace.symbol("i", 0, count - 1)
        region.graph.outputs = step(index.dim, *(trace.input(value.type) for value in initial))
    return list(trace.node("for", *initial, regions=[region.graph], count=count, defines=index).outputs)


def row(x: Value, index: Dim) -> Value:
    b = current()
    return b.reshape(b.slice_axis(x, 0, index, 1), x.shape[1:])


def with_row(x: Value, index: Dim, new: Value) -> Value:
    b, starts = current(), (index, *[0] * new.ndim)
    return b.emit("update_slice", x, b.reshape(new, (1, *new.shape)), starts=starts, steps=(1,) * x.ndim)


def _combined(combine: Combine, total: Value, item: Value) -> Value:
    return tensor(combine(result(total), result(item)), total.dtype).value


def _as_rows(x: Value, axes: tuple[int, ...]) -> Value:
    """With `axes` joined into the first axis."""
    b, kept = current(), [axis for axis in range(x.ndim) if axis not in axes]
    shape = dims.product(x.shape[axis] for axis in axes), *(x.shape[axis] for axis in kept)
    return b.reshape(b.transpose(x, [*axes, *kept]), shape)


def folded(combine: Combine, x: Tensor, axes: tuple[int, ...], start: Tensor | None, mask: Value | None) -> Value:
    """Reduces `axes` with `combine`, one element after another, skipping those where `mask` is false.

    Without `start` it begins with the first element, and the caller must have checked that there is one.
    """
    rows, chosen = _as_rows(x.value, axes), mask and _as_rows(mask, axes)
    skipped = int(start is None)

    def step(index: Dim, total: Value) -> list[Value]:
        new = _combined(combine, total, row(rows, index + skipped))
        return [elementwise("where", *map(result, (row(chosen, index), new, total))) if chosen else new]

    first = row(rows, 0) if start is None else current().broadcast_to(start.value, rows.shape[1:])
    return repeated(rows.shape[0] - skipped, step, first)[0]


def accumulated(combine: Combine, x: Tensor, axis: int) -> Value:
    """The running results of `combine` along `axis`, as `ufunc.accumulate` gives them."""
    rows = _as_rows(x.value, (axis,))

    def step(index: Dim, totals: Value) -> list[Value]:
        return [with_row(totals, index + 1, _combined(combine, row(totals, index), row(totals, index + 1)))]

    (totals,) = repeated(sizes.maximum(rows.shape[0] - 1, 0), step, rows)
    return current().transpose(totals, [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)])
