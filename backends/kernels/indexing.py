"""Loop variables, and the element of its operand that each element of a view reads."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator
from typing import TypeAlias

from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Node
from tracer.ir.primitives import family

Index: TypeAlias = tuple[Dim, ...]
VIEWS = family("view") | {"read_stack"}

# Axes this short are written out, so that a longer axis can take the vector lanes.
_SHORT_AXIS, _MOST_UNROLLED, SHORT_REDUCTION = 4, 16, 8


@functools.lru_cache(maxsize=1024)
def _variable(ordinal: int, extent: Dim) -> Symbol:
    return Symbol(f"#{ordinal}<{extent}", 0, extent - 1)


def loop_variable(extent: Dim, taken: Collection[Symbol]) -> Symbol:
    """The first variable of that extent that is not taken.

    Loops of one extent thus share a variable wherever they can, and what they compute alike is one term.
    """
    return next(v for ordinal in itertools.count() if (v := _variable(ordinal, extent)) not in taken)


def is_loop_variable(symbol: Symbol) -> bool:
    return symbol.name.startswith("#")


def is_size(symbol: Symbol) -> bool:
    """Whether a symbol is the graph's, and so stays the same throughout a nest of loops."""
    return symbol.name[0] not in "#?"


def extent(variable: Symbol) -> Dim:
    assert variable.high is not None
    return variable.high + 1


@functools.lru_cache(maxsize=1024)
def identity_index(shape: Shape) -> Index:
    index: list[Dim] = []
    for size in shape:
        index.append(0 if size == 1 else loop_variable(size, dims.symbols(*index)).dim)
    return tuple(index)


def short_axes(shape: Shape) -> list[int]:
    """The trailing axes that are unrolled."""
    axes: list[int] = []
    copies = 1
    for axis, size in reversed(list(enumerate(shape))):
        if not isinstance(size, int) or size > _SHORT_AXIS or copies * size > _MOST_UNROLLED:
            break
        axes.append(axis)
        copies *= size
    return axes


def is_short_reduction(length: Dim) -> bool:
    return isinstance(length, int) and length <= SHORT_REDUCTION


def reduced_axis(node: Node) -> int:
    axis: int = node.attrs["axis"] if "axis" in node.attrs else node.attrs.get("axes", [0])[0]
    return axis


def inserted(index: Index, axis: int, position: Dim) -> Index:
    return (*index[:axis], position, *index[axis:])


def replaced(index: Index, axis: int, position: Dim) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])


def unravel(flat: Dim, shape: Shape) -> Index:
    index: list[Dim] = []
    for size in reversed(shape[1:]):
        index.append(flat % size)
        flat //= size
    return (flat, *reversed(index)) if shape else ()


def through_view(node: Node, index: Index) -> Index:
    shape = node.inputs[0].shape
    if node.op == "broadcast_to":
        return tuple(0 if size == 1 else i for size, i in zip(shape, index[len(index) - len(shape) :]))
    if node.op == "transpose":
        return tuple(index[node.attrs["axes"].index(axis)] for axis in range(len(shape)))
    if node.op == "reshape":
        return _through_reshape(shape, node.output.shape, index)
    if node.op == "read_stack":
        return (dims.dot(index, dims.dense_strides(node.output.shape)),)
    return window(node, index)


def window(node: Node, index: Index) -> Index:
    """Where an element of a slice, or of an update, lies in the whole array."""
    if node.op == "push":
        return (node.attrs["start"] + dims.dot(index, dims.dense_strides(node.inputs[1].shape)),)
    return tuple(start + step * i for start, step, i in zip(node.attrs["starts"], node.attrs["steps"], index))


def _through_reshape(old: Shape, new: Shape, index: Index) -> Index:
    result: list[Dim] = []
    index = tuple(0 if size == 1 else i for size, i in zip(new, index))
    for old_axes, new_axes in _matching_groups(old, new):
        flat = dims.dot(index[new_axes], dims.dense_strides(new[new_axes]))
        result += unravel(flat, old[old_axes])
    return tuple(0 if size == 1 else i for size, i in zip(old, result))


def _matching_groups(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """Runs of axes that hold the same elements in both shapes. Axes that a reshape leaves alone keep their index."""
    ends = {dims.product(new[:end]): end for end in range(1, len(new))}
    old_start = new_start = 0
    for old_end in range(1, len(old)):
        if (new_end := ends.get(dims.product(old[:old_end]), 0)) > new_start:
            yield slice(old_start, old_end), slice(new_start, new_end)
            old_start, new_start = old_end, new_end
    yield slice(old_start, None), slice(new_start, None)


def parts(node: Node) -> list[tuple[Dim, Dim]]:
    """The start and the end of each operand of a concatenation."""
    ends = list(itertools.accumulate(part.shape[node.attrs["axis"]] for part in node.inputs))
    return list(zip([0, *ends], ends))


def unit_step(position: Dim) -> tuple[Symbol, int, Dim] | None:
    """`variable`, a step of 1 or -1, and `rest`, if `position` is `step * variable + rest` for its one variable."""
    variables = [symbol for symbol in dims.symbols(position) if not is_size(symbol)]
    if len(variables) != 1 or not is_loop_variable(variables[0]):
        return None
    step, rest = dims.linear(position, variables[0]) or (0, 0)
    return (variables[0], step, rest) if isinstance(step, int) and abs(step) == 1 else None


def affine(offset: Dim, index: Index) -> tuple[Dim, Shape] | None:
    """A start and a stride for each position of an identity index, if that is all there is to `offset`."""
    strides: list[Dim] = []
    for position in index:
        variable = dims.as_symbol(position)
        if (found := dims.linear(offset, variable) if variable else (0, offset)) is None:
            return None
        strides.append(found[0])
        offset = found[1]
    return (offset, tuple(strides)) if all(map(is_size, dims.symbols(*strides))) else None


def computed_position(tag: object, size: Dim) -> Symbol:
    """Stands in an index for a position that is read from an array."""
    return Symbol(f"?{tag}", 0, size - 1)
