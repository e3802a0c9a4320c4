"""Narrows a sort to the end of it that is read."""

from __future__ import annotations

from tracer.backends.standard.rewrite.context import Context, Rules, replaced, typical
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Node, Value

RULES, EXTREMES = Rules(), Rules()


def _depth(window: Node, axis: int, from_end: bool) -> Dim:
    """How far a slice reaches into its operand, from one end."""
    start, step, count = window.attrs["starts"][axis], window.attrs["steps"][axis], window.output.shape[axis]
    first, last = (start, start + step * (count - 1))[:: 1 if step > 0 else -1]
    depth: Dim = window.inputs[0].shape[axis] - first if from_end else last + 1
    return depth


def _within(depth: Dim, size: Dim) -> Dim:
    """A count that is at least `depth` and at most `size`, whatever the symbols are."""
    if dims.proves(depth, 0) and dims.proves(size, depth):
        return depth
    most = dims.upper_bound(depth)
    return dims.minimum(max(int(most), 0), size) if most < 2**62 else dims.minimum(dims.maximum(depth, 0), size)


@RULES.on("slice")
def sort_only_the_end(b: Context, node: Node) -> Value | None:
    """Only one end of a sort is read, which `TopK` finds without sorting the rest."""
    if not (sort := node.inputs[0].made_by("sort", "argsort", "partition", "argpartition")) or not b.is_local(sort):
        return None
    x, axis = sort.inputs[0], sort.attrs["axis"]
    readers, size = b.readers(sort.output), x.shape[axis]
    windows = [reader for reader in readers if reader and reader.op == "slice"]
    if not windows or len(windows) < len(readers) or 0 in x.shape:
        return None
    from_end = typical(_depth(node, axis, True)) < typical(_depth(node, axis, False))
    is_most = sum(typical(_depth(window, axis, from_end)) for window in windows) > typical(size) // 2
    if is_most and (isinstance(size, int) or len(windows) > 1):
        return None
    count = _within(_depth(node, axis, from_end), size)
    if dims.proves(count, size):
        return None

    def backwards(y: Value) -> Value:
        starts, steps = replaced((0,) * y.ndim, axis, size - 1), replaced((1,) * y.ndim, axis, -1)
        return b.emit("slice", y, starts=starts, steps=steps, shape=y.shape)

    wants_positions = sort.op.startswith("arg")
    # A stable sort ends in the last of equal elements, and `top_k` starts with the first.
    keys = backwards(x) if from_end and wants_positions else x
    found = b.node("top_k", keys, axis=axis, count=count, largest=int(from_end)).outputs[wants_positions]
    starts, steps = node.attrs["starts"], node.attrs["steps"]
    if from_end:
        found = b.emit("subtract", b.size(size - 1), found) if wants_positions else found
        starts, steps = replaced(starts, axis, size - 1 - starts[axis]), replaced(steps, axis, -steps[axis])
    return b.emit("slice", found, starts=starts, steps=steps, shape=node.output.shape)


@EXTREMES.on("max", "min")
def read_extreme_at_its_position(b: Context, node: Node) -> Value | None:
    """The position of the extreme is wanted too, so one search serves for both."""
    (x,), axes, found = node.inputs, node.attrs["axes"], b.original(node)
    search = f"arg{node.op}"
    others = b.readers_of_original(found.inputs[0]) if found else ()
    twins = [y for y in others if y and y.op == search and (y.attrs["axis"],) == axes]
    if not twins or x.dtype.kind != "f" or b.shows_zero_sign(node) or not dims.proves(x.shape[axes[0]], 1):
        return None
    position = b.reshape(b.emit(search, x, axis=axes[0]), replaced(x.shape, axes[0], 1))
    return b.reshape(b.emit("gather_elements", x, position, axis=axes[0]), node.output.shape)
