"""The nodes that CUDA would get wrong. These are kept on the CPU, and `cuda_corrections` rewrites others.

Nothing here was seen on a GPU. The faults were read in onnxruntime's source, whose files are named from
onnxruntime/core/providers/cuda on, and in the machine code and the launches of onnxruntime-gpu 1.32.0 and cuDNN 9.

cuDNN may choose an algorithm for a convolution that spreads a NaN beyond its window. Only hardware can show that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from tracer.backends.providers import CPU, Provider, inference_session, runtime
from tracer.backends.standard.device_faults import FLOATS, WIDE, Known, nodes_in, subgraphs
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Node, Value

ALL_FLOATS = {*FLOATS, TensorProto.DOUBLE}
EXTREMES, _SEARCHES = ("ReduceMax", "ReduceMin"), ("ArgMax", "ArgMin")
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
VIEWS = frozenset("Flatten Identity Reshape Squeeze Unsqueeze".split())
_MOVERS = VIEWS | frozenset("Concat Expand Gather Slice Transpose Where".split())
_ELIMINATIONS = ("solve", "slogdet", "det")
_COUNT_BLOCKS_IN_FLOAT32 = frozenset("Clip DepthToSpace Gather Pad Softmax SpaceToDepth Transpose Trilu".split())
_MOST_AXES, BLOCK, _LONGEST_SCAN, _LARGEST_PARTIAL_SORT = 8, 256, 4096, 4096
# The first opsets with `Where`, with the axes of `Squeeze` as an input, and with a `Softmax` along one axis.
HAS_WHERE, AXES_AS_INPUT, _SOFTMAX_TRANSPOSES = 9, 13, 13
_FATAL_ONLY = 4

# CUDA has kernels for these in float32 and float64, at every opset that we write.
_ALWAYS_THERE = _MOVERS | frozenset(
    """Abs Add Cast Clip Cos Div Exp Gemm Log MatMul Max Min Mul Neg Pow Reciprocal ReduceMax ReduceMin ReduceSum Sin
    Sqrt Sub Tanh""".split()
)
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


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)


def arrays_of(origin: Node | None) -> list[Value]:
    return [x for x in (*origin.inputs, *origin.outputs) if not x.type.is_stack] if origin else []


def _stops_short(count: int) -> bool:
    """Whether too few blocks of threads are started for so many elements, which leaves the last ones unwritten."""
    return math.ceil(float(np.float32(count)) / BLOCK) * BLOCK < count


def is_custom(node: onnx.NodeProto) -> bool:
    """Such an operator may exist on the device alone."""
    return node.domain not in ("", "ai.onnx")


class Faults:
    """Those of one model. Each test gives the reason for keeping a node on the CPU, or nothing."""

    def __init__(self, model: onnx.ModelProto, known: Known, opset: int) -> None:
        self.model, self.known, self.opset = model, known, opset
        self._makers = {name: node for node in nodes_in(model.graph) for name in node.output}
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
        return attribute(node, "axis", default) in (-1, len(shape or ()) - 1)

    def _is_narrow(self, name: str, depth: int = 6) -> bool:
        """Whether float64 holds each of these integers."""
        if self.type_of(name) not in {0, *WIDE, *ALL_FLOATS}:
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
        if self.type_of(node.input[0]) in {0, *ALL_FLOATS} or not attribute(node, "sorted", 1):
            return False
        shape = self._operand_shape(node, origin)
        length = shape[attribute(node, "axis", -1)] if shape else None
        is_long = any(self.known.always(count, lambda k: k > _LARGEST_PARTIAL_SORT) for count in node.input[1:])
        return is_long or (length is not None and dims.proves(BLOCK, length))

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
        return node.op_type == "Clip" and has_bounds and self.type_of(node.input[0]) in ALL_FLOATS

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
        rank = len(attribute(node, "perm", shape or ()))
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
        names, arrays = [name for name in (*node.input, *node.output) if name], arrays_of(origin)
        if node.op_type in (*VIEWS, "Constant", "Shape", "Size") or subgraphs(node):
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
            if len(attribute(node, "kernel_shape", shape[2:])) > 3 or 0 in shape[1:]:
                return "cuDNN takes no empty image, and none with over three axes"
        if self.stops_short(node, origin) and not self.is_plain_clip(node):
            return "CUDA would leave out the last elements of an array of this size"
        return ""

    def on_cuda(self, node: onnx.NodeProto, origin: Node | None) -> str:
        op = node.op_type
        if why := self._past_a_limit(node, origin):
            return why
        # reduction/reduction_ops.cc casts integers to float64 for cuDNN.
        if op in EXTREMES and self.type_of(node.input[0]) not in ALL_FLOATS and not self._is_narrow(node.input[0]):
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
        is_read = op in _READ or (op in _READ_FOR_FLOATS and data <= ALL_FLOATS)
        is_read = is_read or (op in _READ_FOR_SHORT_FLOATS and data <= FLOATS)
        has_more_results = any(node.output[1:])
        is_unusual = {
            "Attention": has_more_results or any(node.input[3:]),
            # nn/pool.cc: cuDNN would count the places past the padding.
            "AveragePool": attribute(node, "ceil_mode") and attribute(node, "count_include_pad"),
            "BatchNormalization": has_more_results,
            "ConvTranspose": attribute(node, "output_shape") or attribute(node, "auto_pad", b"NOTSET") != b"NOTSET",
            # math/cumsum_impl.cu keeps its total in the operand's type.
            "CumSum": TensorProto.FLOAT16 in data,
            # nn/pool.cc has cuDNN pass every NaN on. That stands, since the CPU does so only in some positions.
            "MaxPool": has_more_results,
            "Pad": attribute(node, "mode", b"constant") != b"constant",
            # generator/range_impl.cu multiplies the step, where the CPU adds it up.
            "Range": data & ALL_FLOATS,
            **dict.fromkeys(EXTREMES, self.opset < HAS_WHERE),
        }.get(op)
        # CUDA has no strings, and a value of no known type may be a sequence.
        is_unusual = is_unusual or TensorProto.STRING in data or (0 in data and (op == "Identity" or subgraphs(node)))
        return "" if is_read and not is_unusual else "CUDA is not known to be right"

    def has_cpu_kernel(self, node: onnx.NodeProto) -> bool:
        """onnxruntime's list of kernels crashes the process where a provider cannot load, so this tries the node."""
        operands = [name and f"x{n}" for n, name in enumerate(node.input)]
        results = [name and f"y{n}" for n, name in enumerate(node.output)]
        types = {new: self.type_of(old) for new, old in zip(operands, node.input) if old}
        if subgraphs(node) or 0 in types.values():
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
            has_kernel = (node.op_type in _ALWAYS_THERE and is_float) or (node.op_type in VIEWS and 0 not in types)
            is_fed = made.isdisjoint(node.input) or not found.isdisjoint(node.input)
            if is_custom(node) or (has_kernel and is_fed and node.name not in on_cpu):
                found.update(node.output)
        return found

    def out_of_order(self, node: onnx.NodeProto, on_cpu: Container[str]) -> str:
        """For an `If`, once the other nodes are placed. Before a node on the CPU, the device finishes its queue.

        gpu_data_transfer.cc is given no stream for a result that a branch makes on the CPU. So it writes at once, to
        memory that a queued kernel may still read.
        """
        branches = subgraphs(node) if node.op_type == "If" else []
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
