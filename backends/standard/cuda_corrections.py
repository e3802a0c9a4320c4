"""Rewrites a model so that CUDA gets it right: single nodes, what enters a subgraph, and the marks for the CPU.

As in `cuda_faults`, files are named from onnxruntime/core/providers/cuda on.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tracer.backends.standard.cuda_faults import (
    ALL_FLOATS,
    AXES_AS_INPUT,
    BLOCK,
    EXTREMES,
    HAS_WHERE,
    VIEWS,
    Faults,
    arrays_of,
    attribute,
    is_custom,
)
from tracer.backends.standard.device_faults import graphs_in, is_small, nodes_in, subgraphs
from tracer.ir.graph import Node

# What follows a node's name in those of the nodes that correct it, check its size, and pass it an operand.
MENDS, WATCHES, PASSES = "/mended ", "/watched ", "/passed "
# onnxruntime moves these to the CPU where they work on sizes; the second kind only if its other operands are constants.
_FOLLOW_SIZES = frozenset(
    """Abs Add And Cast Concat Div Equal Gather GatherElements Greater GreaterOrEqual Identity Less LessOrEqual Max Min
    Mod Mul Neg Not Or Sign Sub Where Xor""".split()
)
_FOLLOW_FIRST_OPERAND = VIEWS | {"Slice", "ReduceProd", *EXTREMES}


class _Writer:
    """Collects the nodes that are to stand in one node's place."""

    def __init__(self, stem: str, numbers: Iterator[int]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._stem, self._numbers = stem, numbers

    def op(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        name = f"{self._stem}{next(self._numbers)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attrs))
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def like(self, node: onnx.NodeProto, operand: str, **changed: Any) -> str:
        attrs = {x.name: helper.get_attribute_value(x) for x in node.attribute if x.ints or x.type != x.INTS}
        return self.op(node.op_type, operand, *node.input[1:], **(attrs | changed))


def _may_be_empty(faults: Faults, node: onnx.NodeProto, origin: Node | None) -> bool:
    shape = faults.shape_of(node.input[0])
    # A free size that a lowering brings in may be 0, even where the operand has elements.
    is_filled = origin and all(isinstance(x.size, int) and x.size for x in arrays_of(origin))
    return not is_filled and (shape is None or not all(shape))


def _reduced(faults: Faults, out: _Writer, node: onnx.NodeProto, operand: str, may_be_empty: bool) -> str:
    """reduction/reduction_ops.cc fails on an empty axis, unless it is to be kept."""
    if not may_be_empty:
        return out.like(node, operand)
    kept, axes = out.like(node, operand, keepdims=1), attribute(node, "axes")
    if axes and faults.opset < AXES_AS_INPUT:
        return out.op("Squeeze", kept, axes=axes)
    return out.op("Squeeze", kept, *([out.constant(axes)] if axes else filter(None, node.input[1:])))


def _mend(faults: Faults, out: _Writer, node: onnx.NodeProto, origin: Node | None) -> None:
    """Writes nodes that CUDA gets right and whose last result is `node`'s, or none if `node` will do."""
    op, x = node.op_type, node.input[0]
    dtype = helper.tensor_dtype_to_np_dtype(faults.type_of(x)) if faults.type_of(x) in ALL_FLOATS else None
    if op.startswith("Reduce"):
        drops_axes = not attribute(node, "keepdims", 1) and not attribute(node, "noop_with_empty_axes")
        may_be_empty = drops_axes and _may_be_empty(faults, node, origin)
        if op in EXTREMES and dtype and faults.opset >= HAS_WHERE:
            # reduction/reduction_ops.cc calls cuDNN, whose maximum starts from the least finite number, and stays there
            # if all are -inf. Once the operand is halved, nothing else gives a result so low. The minimum is alike.
            end = float(np.finfo(dtype).min if op == "ReduceMax" else np.finfo(dtype).max)
            of_halves = _reduced(faults, out, node, out.op("Mul", x, out.constant(0.5, dtype)), may_be_empty)
            is_past = out.op("Less" if end < 0 else "Greater", of_halves, out.constant(end * 0.75, dtype))
            result = _reduced(faults, out, node, x, may_be_empty)
            out.op("Where", is_past, out.constant(end * math.inf, dtype), result)
        elif may_be_empty:
            _reduced(faults, out, node, x, may_be_empty)
    elif op == "Sign" and dtype and dtype != np.float16:
        # cu_inc/common.cuh gives 0 for a NaN. So does the CPU for float16, which we widen first.
        out.op("Where", out.op("IsNaN", x), x, out.op("Sign", x))
    elif faults.is_plain_clip(node) and faults.stops_short(node, origin) is not False:
        out.op("Min", out.op("Max", x, node.input[1]), node.input[2])


def _check_counts(out: _Writer, counts: Sequence[str]) -> None:
    """Fails the run if `Faults.stops_short` holds for one of these, since `Gather` on the CPU fails past the end."""
    count, last, block = out.op("Concat", *counts, axis=0), out.constant(BLOCK - 1), out.constant(BLOCK)
    rounded = out.op("Cast", out.op("Cast", count, to=TensorProto.FLOAT), to=TensorProto.INT64)
    needed, started = (out.op("Div", out.op("Add", n, last), block) for n in (count, rounded))
    out.op("Gather", out.constant([0]), out.op("Sub", needed, started))
    out.nodes[-1].name += " (CUDA would leave out the last elements of an array of this size)"


def mend(faults: Faults, origin_of: Callable[[str], Node | None], on_cpu: Container[str]) -> dict[str, str]:
    """Corrects the nodes that stay on the device. Gives the reason for each new node that has to run on the CPU."""
    numbers, reasons = itertools.count(), {}
    # A subgraph comes before the graph around it, whose nodes may be copied.
    for graph in reversed(list(graphs_in(faults.model.graph))):
        counts, added = [], 0
        for position, node in enumerate(list(graph.node)):
            if is_custom(node) or node.name in on_cpu or not any(node.input[:1]):
                continue
            origin, result = origin_of(node.name), node.output[0]
            _mend(faults, out := _Writer(node.name + MENDS, numbers), node, origin)
            if out.nodes:
                last = out.nodes.pop()
                last.name, last.output[0], last.doc_string = node.name, result, node.doc_string
                node.CopyFrom(last)
            elif faults.stops_short(node, origin) is None:
                out, position = _Writer(node.name + WATCHES, numbers), position + 1
                counts.append(out.op("ReduceProd", out.op("Shape", result)))
                reasons[out.nodes[-1].name] = "it checks a size"
            for new in out.nodes:
                graph.node.insert(position + added, new)
                added += 1
        if counts:
            _check_counts(out := _Writer(WATCHES, numbers), counts)
            graph.node.extend(out.nodes)
            reasons |= {node.name: "it checks a size" for node in out.nodes}
    return reasons


def _reads(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The node, and those inside it, which may read values from around it."""
    return [node, *(x for outer in subgraphs(node) for x in nodes_in(outer))]


def enter_on_device(faults: Faults, on_cpu: Container[str]) -> None:
    """Has the subgraphs of the device's nodes read each value from around them through an `Identity`.

    gpu_data_transfer.cc is given no stream for one that a node on the CPU reads directly, and so fetches it before
    the queued kernels have made it. An `Identity` copies nothing, and what is fetched from it waits its turn.
    """
    graphs, numbers = list(graphs_in(faults.model.graph)), itertools.count()
    nodes = [node for graph in graphs for node in graph.node]
    ready = {"", *(x.name for graph in graphs for x in graph.initializer)}
    ready |= {x for node in nodes if node.op_type in ("Constant", "Shape") or node.name in on_cpu for x in node.output}
    for owner in (node for node in nodes if node.name not in on_cpu):
        for graph in subgraphs(owner):
            readers, inner = [x for node in graph.node for x in _reads(node)], list(graphs_in(graph))[1:]
            own = {x for node in readers for x in node.output} | {x.name for each in inner for x in each.input}
            # A loop makes its index and its condition on the host.
            own |= {x.name for x in graph.input[: 2 * (owner.op_type == "Loop")]}
            read = dict.fromkeys([*(x for node in readers for x in node.input), *(x.name for x in graph.output)])
            out = _Writer(f"{PASSES}in ", numbers)
            entered = {x: out.op("Identity", x) for x in read if x not in own and x not in ready}
            for node in readers:
                node.input[:] = [entered.get(x, x) for x in node.input]
            for result in graph.output:
                result.name = entered.get(result.name, result.name)
            for old, new in zip(entered, out.nodes):
                faults.known.types[new.output[0]] = faults.known.types[old]
                graph.node.insert(0, new)


def _follows_sizes(faults: Faults, node: onnx.NodeProto, sizes: set[str], small: set[str], given: set[str]) -> bool:
    """Whether onnxruntime is sure to move it to the CPU, as it has those that made `sizes`."""
    types = {faults.type_of(name) for name in node.input}
    if node.op_type == "Shape":
        return all(0 <= dtype <= TensorProto.UINT64 and dtype != TensorProto.STRING for dtype in types)
    if sizes.isdisjoint(node.input) or not types.isdisjoint({TensorProto.FLOAT16, TensorProto.BFLOAT16}):
        return False
    if node.op_type in _FOLLOW_FIRST_OPERAND:
        return small.issuperset(node.input[1:])
    return node.op_type in _FOLLOW_SIZES and all(x in sizes or x in small or x in given for x in node.input)


def marked_for_cpu(faults: Faults, on_cpu: Collection[str], is_first: bool) -> set[str]:
    """Those of the nodes to run on the CPU that may be marked so. `is_first` says that no provider comes before CUDA.

    core/framework/fallback_cpu_capability.cc follows each `Shape` to move arithmetic on sizes to the CPU, and crashes
    the process if it meets a marked node. So a node that it is sure to move gets no mark. Any other that it might meet
    reads through a `Reshape` on the device, where it stops.
    """
    graphs, marked, numbers = list(graphs_in(faults.model.graph)), set(on_cpu), itertools.count()
    small = {x.name for graph in graphs for x in graph.initializer if is_small(x)}
    constants = (node for graph in graphs for node in graph.node if node.op_type == "Constant")
    small |= {x.output[0] for x in constants if all(a.HasField("t") and is_small(a.t) for a in x.attribute)}
    for graph in graphs:
        # The search sees the results of marked nodes as inputs of the graph.
        sizes, given, reached, added = set[str](), {x.name for x in graph.input}, set[str](), 0
        stopped: dict[str, str] = {}
        for position, node in enumerate(list(graph.node)):
            met = dict.fromkeys(x for reader in _reads(node) for x in reader.input if x in reached)
            is_moved = is_first and not is_custom(node) and _follows_sizes(faults, node, sizes, small, given)
            if is_moved and (met or node.name not in marked):
                marked.discard(node.name)
                sizes.update(node.output)
            if node.name not in marked:
                # A custom operator may give its results on the host too.
                if met or node.op_type in ("Shape", "Size") or is_custom(node):
                    reached.update(filter(None, node.output))
                continue
            given.update(node.output)
            out = _Writer(node.name + PASSES, numbers)
            stopped |= {x: out.op("Reshape", x, out.op("Shape", x)) for x in met if x not in stopped}
            for reader in _reads(node) if met else ():
                reader.input[:] = [stopped.get(x, x) for x in reader.input]
            for new in out.nodes:
                graph.node.insert(position + added, new)
                added += 1
    return marked
