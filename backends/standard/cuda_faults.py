"""The nodes that CUDA would get wrong. Some are kept on the CPU, and some are written another way.

Nothing here was seen on a GPU. The faults were read in onnxruntime's source, whose files are named from
onnxruntime/core/providers/cuda on, and in the machine code and the launches of onnxruntime-gpu 1.32.0 and cuDNN 9.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tracer.backends.providers import CPU, Provider, inference_session, runtime
from tracer.backends.standard.device_faults import FLOATS, Known, graphs_in, is_small
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Node, Value

# What follows a node's name in those of the nodes that correct it, check its size, and pass it an operand.
MENDS, WATCHES, PASSES = "/mended ", "/watched ", "/passed "
_ALL_FLOATS = {*FLOATS, TensorProto.DOUBLE}
_WIDE = {TensorProto.INT64, TensorProto.UINT64}
_EXTREMES, _SEARCHES = ("ReduceMax", "ReduceMin"), ("ArgMax", "ArgMin")
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_VIEWS = frozenset("Flatten Identity Reshape Squeeze Unsqueeze".split())
_MOVERS = _VIEWS | frozenset("Concat Expand Gather Slice Transpose Where".split())
_ELIMINATIONS = ("solve", "slogdet", "det")
_COUNT_BLOCKS_IN_FLOAT32 = frozenset("Clip DepthToSpace Gather Pad Softmax SpaceToDepth Transpose Trilu".split())
_MOST_AXES, _BLOCK, _LONGEST_SCAN, _LARGEST_PARTIAL_SORT = 8, 256, 4096, 4096
# The first opsets with `Where`, with the axes of `Squeeze` as an input, and with a `Softmax` along one axis.
_HAS_WHERE, _AXES_AS_INPUT, _SOFTMAX_TRANSPOSES = 9, 13, 13
_FATAL_ONLY = 4

# CUDA has kernels for these in float32 and float64, at every opset that we write.
_ALWAYS_THERE = _MOVERS | frozenset(
    """Abs Add Cast Clip Cos Div Exp Gemm Log MatMul Max Min Mul Neg Pow Reciprocal ReduceMax ReduceMin ReduceSum Sin
    Sqrt Sub Tanh""".split()
)
# onnxruntime moves these to the CPU where they work on sizes; the second kind only if its other operands are constants.
_FOLLOW_SIZES = frozenset(
    """Abs Add And Cast Concat Div Equal Gather GatherElements Greater GreaterOrEqual Identity Less LessOrEqual Max Min
    Mod Mul Neg Not Or Sign Sub Where Xor""".split()
)
_FOLLOW_FIRST_OPERAND = _VIEWS | {"Slice", "ReduceProd", *_EXTREMES}
# A model that we did not write gets only these: for any type, for floats, and for float32 and float16. In float64,
# math/softmax_warpwise_impl.cuh and nn/layer_norm_impl.cu do part of their work in float32.
_READ = _MOVERS | frozenset(
    """Abs Add And ArgMax ArgMin BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Clip Constant ConstantOfShape CumSum
    DepthToSpace Equal Greater GreaterOrEqual If IsInf IsNaN Less LessOrEqual Loop Max Min Mul Neg NonZero Not Or Pad
    Range ReduceMax ReduceMin Scan Shape Sign Size SpaceToDepth Split Sub Tile TopK Trilu Xor""".split()
)
_READ_FOR_FLOATS = frozenset(
    """AveragePool BatchNormalization Ceil Conv ConvTranspose Cos Div Elu Erf Exp Floor Gemm GlobalAveragePool
    HardSigmoid HardSwish LeakyRelu Log MatMul MaxPool Mod Pow PRelu Reciprocal ReduceMean ReduceProd ReduceSum
    ReduceSumSquare Relu Round Selu Sigmoid Sin Softplus Softsign Sqrt Sum Tanh""".split()
)
_READ_FOR_SHORT_FLOATS = frozenset("Attention Gelu LayerNormalization RMSNormalization Softmax".split())


def _attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attr.g for attr in node.attribute if attr.HasField("g")]


def _arrays(origin: Node | None) -> list[Value]:
    return [x for x in (*origin.inputs, *origin.outputs) if not x.type.is_stack] if origin else []


def _stops_short(count: int) -> bool:
    """Whether too few blocks of threads are started for so many elements, which leaves the last ones unwritten."""
    return math.ceil(float(np.float32(count)) / _BLOCK) * _BLOCK < count


def is_custom(node: onnx.NodeProto) -> bool:
    """Such an operator may exist on the device alone."""
    return node.domain not in ("", "ai.onnx")


class Faults:
    """Those of one model. Each test gives the reason for keeping a node on the CPU, or nothing."""

    def __init__(self, model: onnx.ModelProto, known: Known, opset: int) -> None:
        self.model, self.known, self.opset = model, known, opset
        self._makers = {name: node for graph in graphs_in(model.graph) for node in graph.node for name in node.output}
        self._has_cpu_kernel: dict[bytes, bool] = {}

    def type_of(self, name: str) -> int:
        return int(self.known.types[name].elem_type)

    def shape_of(self, name: str) -> list[int | None] | None:
        """None stands for a free size, and for an unknown rank."""
        found = self.known.types[name]
        sizes = [size.dim_value if size.HasField("dim_value") else None for size in found.shape.dim]
        return sizes if found.HasField("shape") else None

    def _fixed_part(self, name: str) -> int:
        return math.prod(size for size in self.shape_of(name) or () if size is not None)

    def _operand_shape(self, node: onnx.NodeProto, origin: Node | None) -> Sequence[Dim | None] | None:
        """Of a search, a sort or a scan. Inference loses the sizes that pass through a loop, and the IR has them."""
        is_as_traced = origin and origin.op.endswith(("argmax", "argmin", "sort", "partition", "top_k", "cumsum"))
        return origin.inputs[0].shape if origin and is_as_traced else self.shape_of(node.input[0])

    def _is_along_last_axis(self, node: onnx.NodeProto, origin: Node | None, default: int) -> bool:
        shape = self._operand_shape(node, origin) if node.op_type in _SEARCHES else self.shape_of(node.input[0])
        return _attribute(node, "axis", default) in (-1, len(shape or ()) - 1)

    def _is_narrow(self, name: str, depth: int = 6) -> bool:
        """Whether float64 holds each of these integers."""
        if self.type_of(name) not in {0, *_WIDE, *_ALL_FLOATS}:
            return True
        if self.known.always(name, lambda x: abs(x.astype(float)) < 2**53):
            return True
        if not depth or not (maker := self._makers.get(name)) or is_custom(maker):
            return False
        if maker.op_type in (*_SEARCHES, "NonZero", "Shape"):
            return True
        sources = {"Where": maker.input[1:], "Concat": maker.input}.get(maker.op_type, maker.input[:1])
        is_copy = maker.op_type in _MOVERS or (maker.op_type == "Cast" and self.type_of(name) == TensorProto.INT64)
        return is_copy and all(self._is_narrow(x, depth - 1) for x in sources)

    def _sorts_stably(self, node: onnx.NodeProto, origin: Node | None) -> bool:
        """Integers do where one block holds the axis, or so many are wanted that all of it is sorted."""
        if self.type_of(node.input[0]) in {0, *_ALL_FLOATS} or not _attribute(node, "sorted", 1):
            return False
        shape = self._operand_shape(node, origin)
        length = shape[_attribute(node, "axis", -1)] if shape else None
        is_long = any(self.known.always(count, lambda k: k > _LARGEST_PARTIAL_SORT) for count in node.input[1:])
        return is_long or (length is not None and dims.proves(_BLOCK, length))

    def _scans_quickly(self, node: onnx.NodeProto, origin: Node | None) -> bool:
        shape = self._operand_shape(node, origin) or ()
        if len(shape) == 1 and self.type_of(node.input[0]) == TensorProto.INT64:
            # These have a kernel of their own.
            return True
        lengths = [n for axis, n in enumerate(shape) if self.known.always(node.input[1], _names_axis(axis, len(shape)))]
        return any(n is not None and dims.proves(_LONGEST_SCAN, n) for n in lengths)

    def is_plain_clip(self, node: onnx.NodeProto) -> bool:
        """Whether it equals a `Max` and a `Min`. A `Clip` ignores a bound that is NaN."""
        has_bounds = len(node.input) == 3 and all(self.known.always(x, lambda x: x == x) for x in node.input[1:])
        return node.op_type == "Clip" and has_bounds and self.type_of(node.input[0]) in _ALL_FLOATS

    def stops_short(self, node: onnx.NodeProto, origin: Node | None) -> bool | None:
        """Whether the last elements of the result would be left unwritten. None if that depends on a free size.

        math/clip_impl.cu, tensor/gather_impl.cu and the like round the count to float32 before they divide it into
        blocks. Other operators call the transposition.
        """
        op = node.op_type
        if op not in _COUNT_BLOCKS_IN_FLOAT32:
            return False
        result, shape = node.output[0], self.shape_of(node.output[0])
        if op == "Softmax" and (self.opset < _SOFTMAX_TRANSPOSES or self._is_along_last_axis(node, origin, -1)):
            return False
        rank = len(_attribute(node, "perm", shape or ()))
        if op == "Transpose" and rank == 2 and self.type_of(result) in (TensorProto.FLOAT, TensorProto.DOUBLE):
            # cuBLAS does these.
            return False
        count = origin.output.size if origin and origin.op == op.lower() else None
        if shape is not None and None not in shape:
            count = self._fixed_part(result)
        if isinstance(count, int):
            return _stops_short(count)
        # float32 holds every multiple of 128 below 2**31.
        is_exact = count is not None and (count % 128 == 0 or dims.proves(2**24, count))
        return False if is_exact or self._fixed_part(result) % 128 == 0 else None

    def _past_a_limit(self, node: onnx.NodeProto, origin: Node | None) -> str:
        names, arrays = [name for name in (*node.input, *node.output) if name], _arrays(origin)
        if node.op_type in (*_VIEWS, "Constant", "Shape", "Size") or _subgraphs(node):
            return ""
        # cu_inc/common.cuh: CUDA_LONG. Most kernels would write nothing, or write out of bounds.
        if any(n >= 2**31 for n in (*map(self._fixed_part, names), *(dims.lower_bound(x.size) for x in arrays))):
            return "CUDA counts elements in 32 bits"
        # shared_inc/cuda_utils.h: TArray.
        ranks = [*(len(self.shape_of(name) or ()) for name in names), *(x.ndim for x in arrays)]
        if max(ranks, default=0) > _MOST_AXES:
            return "CUDA takes at most 8 axes"
        # nn/conv.cc and nn/pool.cc hand these to cuDNN as they are.
        if node.op_type in _WINDOWS:
            shape = self.shape_of(node.input[0]) or ()
            if len(_attribute(node, "kernel_shape", shape[2:])) > 3 or 0 in shape[1:]:
                return "cuDNN takes no empty image, and none with over three axes"
        if self.stops_short(node, origin) and not self.is_plain_clip(node):
            return "CUDA would leave out the last elements of an array of this size"
        return ""

    def on_cuda(self, node: onnx.NodeProto, origin: Node | None) -> str:
        op = node.op_type
        if why := self._past_a_limit(node, origin):
            return why
        # reduction/reduction_ops.cc casts integers to float64 for cuDNN.
        if op in _EXTREMES and self.type_of(node.input[0]) not in _ALL_FLOATS and not self._is_narrow(node.input[0]):
            return "CUDA compares 64-bit integers as floats"
        # reduction/reduction_ops.cc leaves other axes to cuDNN, which promises nothing for ties, and gives 2**31 - 1
        # where all are -inf. A pivot is never that, and any of equal ones will do.
        is_pivot = origin and origin.op in _ELIMINATIONS
        if op in _SEARCHES and not is_pivot and not self._is_along_last_axis(node, origin, 0):
            return "CUDA finds the first extreme only along the last axis"
        # math/topk_impl.cuh takes a NaN for equal to anything, and pads with the largest finite number, which comes
        # before an infinity. Its radix selection hands out equal elements by thread.
        if op == "TopK" and not self._sorts_stably(node, origin):
            return "CUDA misorders NaN, infinities and ties"
        # math/cumsum_impl.cu adds up each element of the result from the start.
        if op == "CumSum" and not self._scans_quickly(node, origin):
            return "CUDA takes quadratic time for a running sum"
        return ""

    def unread_on_cuda(self, node: onnx.NodeProto, origin: Node | None) -> str:
        """For a model that we did not write, which may hold any operator with any attributes."""
        op, data = node.op_type, self.known.data_types(node)
        is_read = op in _READ or (op in _READ_FOR_FLOATS and data <= _ALL_FLOATS)
        is_read = is_read or (op in _READ_FOR_SHORT_FLOATS and data <= FLOATS)
        has_more_results = any(node.output[1:])
        is_unusual = {
            "Attention": has_more_results or any(node.input[3:]),
            # nn/pool.cc: cuDNN would count the places past the padding.
            "AveragePool": _attribute(node, "ceil_mode") and _attribute(node, "count_include_pad"),
            "BatchNormalization": has_more_results,
            "ConvTranspose": _attribute(node, "output_shape") or _attribute(node, "auto_pad", b"NOTSET") != b"NOTSET",
            # math/cumsum_impl.cu keeps its total in the operand's type.
            "CumSum": TensorProto.FLOAT16 in data,
            # nn/pool.cc has cuDNN pass every NaN on. That stands, since the CPU does so only in some positions.
            "MaxPool": has_more_results,
            "Pad": _attribute(node, "mode", b"constant") != b"constant",
            # generator/range_impl.cu multiplies the step, where the CPU adds it up.
            "Range": data & _ALL_FLOATS,
            **dict.fromkeys(_EXTREMES, self.opset < _HAS_WHERE),
        }.get(op)
        # CUDA has no strings, and a value of no known type may be a sequence.
        is_unusual = is_unusual or TensorProto.STRING in data or (0 in data and (op == "Identity" or _subgraphs(node)))
        return "" if is_read and not is_unusual else "CUDA is not known to be right"

    def has_cpu_kernel(self, node: onnx.NodeProto) -> bool:
        """onnxruntime's list of kernels crashes the process where a provider cannot load, so this tries the node."""
        operands = [name and f"x{n}" for n, name in enumerate(node.input)]
        results = [name and f"y{n}" for n, name in enumerate(node.output)]
        types = {new: self.type_of(old) for new, old in zip(operands, node.input) if old}
        if _subgraphs(node) or 0 in types.values():
            return True
        alone = onnx.NodeProto(op_type=node.op_type, input=operands, output=results, attribute=node.attribute)
        inputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results if name]
        graph, opsets = helper.make_graph([alone], "probe", inputs, outputs), [helper.make_opsetid("", self.opset)]
        probe = helper.make_model(graph, opset_imports=opsets, ir_version=self.model.ir_version).SerializeToString()
        if probe not in self._has_cpu_kernel:
            self._has_cpu_kernel[probe] = _is_implemented(probe)
        return self._has_cpu_kernel[probe]

    def _made_on_device(self, graph: onnx.GraphProto, on_cpu: Container[str]) -> set[str]:
        """The values that onnxruntime is sure to compute there. It moves some that follow a node on the CPU."""
        made, found = {name for node in graph.node if node.op_type != "Constant" for name in node.output}, set[str]()
        for node in graph.node:
            types = self.known.data_types(node)
            is_float = types and types <= {TensorProto.FLOAT, TensorProto.DOUBLE}
            has_kernel = (node.op_type in _ALWAYS_THERE and is_float) or (node.op_type in _VIEWS and 0 not in types)
            is_fed = made.isdisjoint(node.input) or not found.isdisjoint(node.input)
            if is_custom(node) or (has_kernel and is_fed and node.name not in on_cpu):
                found.update(node.output)
        return found

    def out_of_order(self, node: onnx.NodeProto, on_cpu: Container[str]) -> str:
        """For an `If`, once the other nodes are placed. Before a node on the CPU, the device finishes its queue.

        gpu_data_transfer.cc is given no stream for a result that a branch makes on the CPU. So it writes at once, to
        memory that a queued kernel may still read.
        """
        branches = _subgraphs(node) if node.op_type == "If" else []
        is_safe = all({x.name for x in graph.output} <= self._made_on_device(graph, on_cpu) for graph in branches)
        return "" if is_safe else "CUDA copies the results of a branch out of order"


def _names_axis(axis: int, rank: int) -> Callable[[Any], Any]:
    return lambda given: given % rank == axis


def _is_implemented(model: bytes) -> bool:
    options = runtime().SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
    try:
        inference_session(model, options, [Provider(CPU)])
    except Exception as error:  # onnxruntime's exceptions share no narrower base.
        return "NOT_IMPLEMENTED" not in str(error)
    return True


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
    is_filled = origin and all(isinstance(x.size, int) and x.size for x in _arrays(origin))
    return not is_filled and (shape is None or not all(shape))


def _reduced(faults: Faults, out: _Writer, node: onnx.NodeProto, operand: str, may_be_empty: bool) -> str:
    """reduction/reduction_ops.cc fails on an empty axis, unless it is to be kept."""
    if not may_be_empty:
        return out.like(node, operand)
    kept, axes = out.like(node, operand, keepdims=1), _attribute(node, "axes")
    if axes and faults.opset < _AXES_AS_INPUT:
        return out.op("Squeeze", kept, axes=axes)
    return out.op("Squeeze", kept, *([out.constant(axes)] if axes else filter(None, node.input[1:])))


def _mend(faults: Faults, out: _Writer, node: onnx.NodeProto, origin: Node | None) -> None:
    """Writes nodes that CUDA gets right and whose last result is `node`'s, or none if `node` will do."""
    op, x = node.op_type, node.input[0]
    dtype = helper.tensor_dtype_to_np_dtype(faults.type_of(x)) if faults.type_of(x) in _ALL_FLOATS else None
    if op.startswith("Reduce"):
        drops_axes = not _attribute(node, "keepdims", 1) and not _attribute(node, "noop_with_empty_axes")
        may_be_empty = drops_axes and _may_be_empty(faults, node, origin)
        if op in _EXTREMES and dtype and faults.opset >= _HAS_WHERE:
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
    """Fails the run if `_stops_short` holds for one of these, since `Gather` on the CPU fails past the end."""
    count, last, block = out.op("Concat", *counts, axis=0), out.constant(_BLOCK - 1), out.constant(_BLOCK)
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
    return [node, *(x for outer in _subgraphs(node) for graph in graphs_in(outer) for x in graph.node)]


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
        for graph in _subgraphs(owner):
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
