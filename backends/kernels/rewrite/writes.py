"""Rewrites writes to slices, so that no element is stored twice.

A stencil writes a second array and trades places with it, instead of copying back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container

from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.footprints import window_box
from tracer.ir.primitives import ELEMENTWISE, LOOPS, VIEWS, family

_SHORT_ROW, _SMALLEST_FRAMED, _MOST_LOOKED_AT = 16, 2048, 256
_SMALLEST_SEPARATED = 1 << 17


def tidy_writes(graph: Graph, sizes: Sizes, read_only: Container[Value], partial: Collection[Value]) -> None:
    """`read_only` holds the inputs that may not be written in place, and `partial` those that must be."""
    for inner in list(graph.graphs()):
        if any(node.op == "update_slice" for node in inner.nodes):
            _Writes(inner, sizes, read_only).tidy(set(partial))


def separate_fills(graph: Graph, sizes: Sizes) -> None:
    """Gives each write, loop and result that starts from a large constant array one of its own.

    The passes merge equal arrays, such as two of `np.zeros(n)`, but to fill a second costs less than to copy the first.
    """

    def own(b: Builder, x: Value) -> Value:
        fill = x.made_by("broadcast_to")
        is_large = fill and not fill.inputs[0].shape and sizes(x.size) >= _SMALLEST_SEPARATED
        return b.emit("broadcast_to", *fill.inputs, **fill.attrs) if fill and is_large else x

    for inner in list(graph.graphs()):
        nodes, inner.nodes, b = inner.nodes, [], Builder(inner)
        for node in nodes:
            b.source, count = node.source, len(node.inputs) if node.op in LOOPS else node.op in family("update")
            node.inputs = (*(own(b, x) for x in node.inputs[:count]), *node.inputs[count:])
            inner.nodes.append(node)
        inner.outputs = [own(b, x) for x in inner.outputs] if inner is graph else inner.outputs


class _Writes:
    def __init__(self, graph: Graph, sizes: Sizes, read_only: Container[Value]) -> None:
        self._graph, self._nodes, self._sizes, self._read_only = graph, graph.nodes, sizes, read_only
        self._uses: dict[Value, list[int]] = defaultdict(list)
        self._overwritten_at: dict[Value, int] = {}
        for position, node in enumerate(graph.nodes):
            for value in node.reads():
                self._uses[value].append(position)
            for value in node.reads() if node.regions else node.inputs[:1] if node.op in family("update") else ():
                self._overwritten_at.setdefault(value, position)
        for value in graph.outputs:
            self._uses[value].append(len(graph.nodes))

    def tidy(self, partial: set[Value]) -> None:
        self._graph.nodes, b = [], Builder(self._graph)
        for position, node in enumerate(self._nodes):
            if node.op != "update_slice":
                b.graph.nodes.append(node)
                continue
            b.source, value, attrs = node.source, node.inputs[1], node.attrs
            if node.inputs[0] in partial:
                partial.add(node.output)
            elif self._fills_most(node) and not self._can_be_in_place(node, position):
                node.op, node.inputs, node.attrs = "copy", (_framed(b, node),), {}
            b.graph.nodes.append(node)
            if attrs["steps"][-1:] == (1,) and (readers := self._later_readers(value, node, position)):
                window = b.emit("slice", node.output, shape=value.shape, **attrs)
                for reader in readers:
                    reader.inputs = tuple(window if x is value else x for x in reader.inputs)

    def _later_readers(self, value: Value, write: Node, position: int) -> list[Node]:
        """The nodes that read `value` after `write` has stored it in an array, and can read it from there instead.

        Returns none unless all of them can, since `value` then needs a buffer of its own anyway.
        """
        if value.op not in ELEMENTWISE or self._sizes(value.shape[-1]) <= _SHORT_ROW:
            return []
        later = [at for at in self._uses[value] if at > position]
        end = self._overwritten_at.get(write.output, len(self._nodes))
        return (
            [self._nodes[at] for at in later] if all(at < end and not self._nodes[at].regions for at in later) else []
        )

    def _fills_most(self, write: Node) -> bool:
        base, value = write.inputs
        margins = (m for (low, high), n in zip(window_box(write), base.shape) for m in (low, n - 1 - high))
        return (
            4 * self._sizes(value.size) >= 3 * max(self._sizes(base.size), _SMALLEST_FRAMED)
            and self._sizes(value.shape[-1]) > _SHORT_ROW
            and set(write.attrs["steps"]) == {1}
            and all(isinstance(margin, int) for margin in margins)
            and all(dims.proves(size, 1) for size in value.shape)
        )

    def _can_be_in_place(self, write: Node, position: int) -> bool:
        base, value = write.inputs
        if base in self._read_only or base.op == "broadcast_to" or self._uses[base][-1] > position:
            return False
        pending, seen = [value], {value}
        while pending and len(seen) < _MOST_LOOKED_AT:
            node = pending.pop().node
            if node and node.op == "slice" and node.inputs[0] is base:
                if node.output.shape == value.shape and node.attrs["starts"] != write.attrs["starts"]:
                    return False
            elif node and (node.op in ELEMENTWISE or node.op in VIEWS):
                pending += set(node.inputs) - seen
                seen.update(node.inputs)
        return True


def _framed(b: Builder, write: Node) -> Value:
    """The result of `write` as a concatenation of the new part and the old elements around it.

    It is stored in a second array. In a loop, the two arrays then swap after each step.
    """
    (base, whole), starts = write.inputs, write.attrs["starts"]
    for axis in reversed(range(base.ndim)):
        end, corner = starts[axis] + whole.shape[axis], (0,) * (base.ndim - axis - 1)
        before, after = (
            [
                b.emit(
                    "slice",
                    base,
                    starts=(*starts[:axis], start, *corner),
                    steps=(1,) * base.ndim,
                    shape=(*whole.shape[:axis], count, *whole.shape[axis + 1 :]),
                )
            ]
            if count != 0
            else []
            for start, count in ((0, starts[axis]), (end, base.shape[axis] - end))
        )
        whole = b.emit("concatenate", *before, whole, *after, axis=axis) if before or after else whole
    return whole
