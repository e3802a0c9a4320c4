"""Turns a graph into a standard ONNX model.

A symbolic size is a `dim_param`, which is read from the first input that has it. Unused inputs stay. Constants are
initializers, and control flow is `If` and `Loop`.

Checks fail in program order, and one in a branch or a loop runs only when it is reached. But a runtime may reach a
guarded operation first, and report that failure instead. A runtime that does not check the indices of `GatherElements`,
such as onnxruntime's WebGPU provider, skips the checks.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import onnx

from tracer.backends.providers import CPU, WEBGPU
from tracer.backends.standard import collecting
from tracer.backends.standard.device_faults import MISSING_ON_WEBGPU
from tracer.backends.standard.lowering.convolutions import WINDOWS
from tracer.backends.standard.lowering.elementwise import ELEMENTWISE, lower_elementwise
from tracer.backends.standard.lowering.emitter import Body, Emitter, Tensor
from tracer.backends.standard.lowering.operators import OPERATORS
from tracer.backends.standard.lowering.reductions import REDUCTIONS, mean_in_float32
from tracer.backends.standard.lowering.routines import ROUTINES
from tracer.backends.standard.lowering.stacks import STACKS, new_stack, with_stacked
from tracer.backends.standard.lowering.structure import SOURCES, STRUCTURE
from tracer.backends.standard.names import Names
from tracer.backends.standard.rewrite.context import typical
from tracer.backends.standard.rewrite.zeros import signs_read
from tracer.backends.standard.versions import DEFAULT_OPSET
from tracer.backends.standard.writer import Writer
from tracer.ir import dims
from tracer.ir.dims import Shape
from tracer.ir.graph import BOOL, INT64, Graph, Node, Value
from tracer.ir.passes.appends import appended, counters
from tracer.ir.passes.builtin.complex_parts import split_complex
from tracer.ir.passes.builtin.composites import expand_composites
from tracer.ir.passes.ranges import Ranges
from tracer.ir.primitives import NATIVE, has_effect


class Converted(NamedTuple):
    """A model. By the names of its nodes: the `assert` behind each check, and the node behind each node."""

    model: onnx.ModelProto
    checks: dict[str, Node]
    origins: dict[str, Node]


class Finishing(NamedTuple):
    """Whether to write Gemm for a product and its bias, lowerings for callbacks by slot, and what edits the model.

    With no `opset` it is the default one, which `edit` may raise. With `is_file`, a run fails where inputs give one
    size different values, and a zero may have the other sign where nothing reads that.
    """

    remaps: bool = False
    callbacks: Mapping[int, Callable[..., Sequence[Tensor]]] = MappingProxyType({})
    edit: Callable[[onnx.ModelProto], onnx.ModelProto] | None = None
    opset: int | None = None
    is_file: bool = False
    # onnxruntime lets any array stand for a scalar input, and a kernel would read it as one.
    checks_scalars: bool = False
    # The provider that is to run the model, where it is not a file.
    provider: str = CPU


AS_WRITTEN = Finishing()
_SHORT_RUN = 8
_LOWERINGS = ChainMap(STRUCTURE, WINDOWS, REDUCTIONS, OPERATORS)


def to_onnx(
    graph: Graph, output_names: Sequence[str] | None = None, finishing: Finishing = AS_WRITTEN
) -> onnx.ModelProto:
    """A model must have an output, so a graph with none gets `done`, which is always 0."""
    return convert(graph, output_names, finishing).model


def convert(graph: Graph, output_names: Sequence[str] | None = None, finishing: Finishing = AS_WRITTEN) -> Converted:
    _refuse_callbacks(graph, finishing)
    graph, names = collecting.collected(expand_composites(split_complex(graph))), Names()
    inputs = [names.unique(value.name or f"input_{position}") for position, value in enumerate(graph.inputs)]
    outputs = _output_names(names, len(graph.outputs), output_names)
    converter = _Converter(finishing)
    writer = Writer(names, converter.emitter.opset)
    shapes = [_declared_shape(value) for value in graph.outputs] or [()]
    model = writer.model(graph.name, converter.main(graph), inputs, outputs, shapes)
    return Converted(finishing.edit(model) if finishing.edit else model, writer.checks, writer.origins)


def _refuse_callbacks(graph: Graph, finishing: Finishing) -> None:
    for node in graph.walk():
        if node.op in NATIVE or (node.op == "callback" and node.attrs["slot"] not in finishing.callbacks):
            place = f" at {node.source}" if node.source else ""
            raise ValueError(f"{node.attrs['what']}{place} runs in Python, which an ONNX model cannot do")


def _declared_shape(value: Value) -> Shape | None:
    return None if value.type.is_stack else value.shape


def _output_names(names: Names, count: int, given: Sequence[str] | None) -> list[str]:
    if given is not None and len(given) != count:
        raise ValueError(f"{len(given)} output names were given for {count} outputs")
    if not given:
        defaults = ["output"] if count == 1 else [f"output_{position}" for position in range(count)] or ["done"]
        return [names.unique(name) for name in defaults]
    for name in given:
        if not name or names.unique(name) != name:
            raise ValueError(f"an output cannot be named {name!r}: each input and output needs a name of its own")
    return list(given)


def _broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((dim for dim in column if dim != 1), 1) for column in zip(*padded))


def _fusable_products(graph: Graph) -> set[Value]:
    reads = Counter(value for node in graph.walk() for value in node.inputs)
    reads.update(value for region in graph.graphs() for value in region.outputs)
    found: set[Value] = set()
    for region in graph.graphs():
        products = {
            node.output for node in region.nodes if node.op in ("matmul", "convolve") and reads[node.output] == 1
        }
        for operands in (node.inputs for node in region.nodes if node.op == "add"):
            found.update(x for x, bias in (operands, operands[::-1]) if x in products and _takes_bias(x, bias))
    return found


def _takes_bias(product: Value, bias: Value) -> bool:
    if product.op == "matmul":
        return product.ndim == 2 and product.dtype.name in ("float32", "float64")
    spread, for_each_channel = bias.made_by("broadcast_to"), (product.shape[1], *(1,) * (product.ndim - 2))
    shape = spread.inputs[0].shape if spread else ()
    return product.dtype.name == "float32" and shape in (for_each_channel, (1, *for_each_channel))


class _Converter:
    def __init__(self, finishing: Finishing) -> None:
        lacks = MISSING_ON_WEBGPU if finishing.provider == WEBGPU else ()
        self.emitter = Emitter(finishing.opset or DEFAULT_OPSET, finishing.is_file, finishing.provider != CPU, lacks)
        self.finishing = finishing
        # The matrix products and convolutions that only an addition beside them reads.
        self.fusable: set[Value] = set()
        self.tensors: dict[Value, Tensor] = {}
        # For a broadcast value: what it was broadcast from, and the shape of that.
        self.compact: dict[Value, tuple[Tensor, Shape]] = {}
        self.ranges: Ranges | None = None
        self.signs_read: set[Value] = set()

    def main(self, graph: Graph) -> Body:
        inputs = [self.emitter.input(value.dtype, _declared_shape(value)) for value in graph.inputs]
        for symbol, (position, axis) in graph.input_symbols().items():
            self.emitter.symbols[symbol] = inputs[position].op("Shape", dtype=INT64, start=axis, end=axis + 1)
        if self.finishing.checks_scalars:
            inputs = [x.op("Reshape", self.emitter.sizes([])) if x.shape == () else x for x in inputs]
        if self.finishing.is_file:
            self.ranges, self.signs_read = Ranges(graph), signs_read(graph)
            self._check_sizes(graph, inputs)
        self.fusable = _fusable_products(graph) if self.finishing.remaps else set()
        results = self._inline(graph, inputs)
        self.emitter.origin = None
        self.emitter.body.outputs = self._after_checks(graph, results)
        return self.emitter.body

    def _check_sizes(self, graph: Graph, inputs: Sequence[Tensor]) -> None:
        firsts = graph.input_symbols()
        for position, value in enumerate(graph.inputs):
            for axis, symbol in enumerate(map(dims.as_symbol, value.shape)):
                if symbol and (first := firsts[symbol]) != (position, axis):
                    other = f"axis {first[1]} of {graph.inputs[first[0]].name}"
                    attrs = {
                        "error": "ValueError",
                        "message": f"axis {axis} of {value.name} differs in size from {other}",
                    }
                    node = self.emitter.origin = Node("assert", (), attrs)
                    size = inputs[position].op("Shape", dtype=INT64, start=axis, end=axis + 1)
                    self.lower_assert(node, size.equals(self.emitter.symbols[symbol]))

    def _inline(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.tensors.update(zip(graph.inputs, inputs))
        for node in graph.nodes:
            self.emitter.origin = node
            self.emitter.keeps_zero_signs = not self.ranges or not self.signs_read.isdisjoint(node.outputs)
            operands = [self.tensors[value] for value in node.inputs]
            for value, tensor in zip(node.inputs, operands) if self.ranges else ():
                assert self.ranges
                tensor.is_finite, tensor.is_natural = bool(self.ranges[value]), self.ranges.is_natural(value)
            if node.op in CONTROL:
                results = CONTROL[node.op](self, node, *operands)
            elif node.op == "callback":
                results = self.finishing.callbacks[node.attrs["slot"]](self.emitter, node, *operands)
            else:
                results = ROUTINES[node.op](node, *operands) if node.op in ROUTINES else [self._lower(node, operands)]
            for value, tensor in zip(node.outputs, results):
                self.tensors[value] = tensor
                if tensor.shape is None:
                    tensor.shape = _declared_shape(value)
        return [self.tensors[value] for value in graph.outputs]

    def _lower(self, node: Node, operands: Sequence[Tensor]) -> Tensor:
        if node.op == "constant":
            return self.emitter.constant(node.attrs["value"], name=node.output.name)
        if node.op in SOURCES:
            return SOURCES[node.op](self.emitter, **node.attrs)
        if node.op == "new_stack":
            return new_stack(self.emitter, **node.attrs)
        if node.op in STACKS:
            return STACKS[node.op](node, *operands)
        if node.op == "add" and not self.fusable.isdisjoint(node.inputs):
            product, bias = node.inputs if node.inputs[0] in self.fusable else node.inputs[::-1]
            assert product.node is not None
            self.emitter.origin = product.node  # A profile charges the pair to the costly one.
            left, right = (self.tensors[value] for value in product.node.inputs)
            if product.op == "convolve":
                channels = self._unbroadcast(bias)[0].reshape(product.shape[1:2])
                return WINDOWS["convolve"](product.node, left, right, channels)
            return left.op("Gemm", right, self._unbroadcast(bias)[0])
        if node.op == "astype" and self.emitter.is_on_device and (mean := mean_in_float32(node, self.tensors)):
            return mean
        if node.op in ELEMENTWISE:
            tensors, shapes = zip(*(self._in_long_runs(value, node.output) for value in node.inputs))
            return self._broadcast(node.output, lower_elementwise(node, *tensors), _broadcast_shape(shapes))
        if node.op == "broadcast_to":
            return self._broadcast(node.output, *self._unbroadcast(node.inputs[0]))
        if node.op == "matmul":
            operands = self._matmul_operands(node)
        return _LOWERINGS[node.op](node, *operands).cast(node.output.dtype)

    def _unbroadcast(self, value: Value) -> tuple[Tensor, Shape]:
        tensor, shape = self.compact.get(value) or (self.tensors[value], value.shape)
        if tensor.constant is not None and tensor.constant.size == 1:
            return tensor.reshape(()), ()
        return tensor, shape

    def _in_long_runs(self, value: Value, result: Value) -> tuple[Tensor, Shape]:
        """An operand before its broadcast, but written out along a few short last axes, such as an image's colours.

        onnxruntime starts its inner loop anew wherever the pattern of broadcasting changes.
        """
        tensor, shape = self._unbroadcast(value)
        whole = result.shape
        has_short_runs = len(whole) > 2 and dims.proves(_SHORT_RUN, whole[-1])
        if not self.finishing.is_file or shape in ((), whole) or not has_short_runs:
            return tensor, shape
        wider = (*shape[:-2], *whole[-2:])
        if set(shape[-2:]) == {1} or typical(result.size) < _SHORT_RUN * max(typical(dims.product(wider)), 1024):
            return tensor, shape
        return (tensor if shape == wider else tensor.expand(wider)), wider

    def _broadcast(self, value: Value, tensor: Tensor, shape: Shape) -> Tensor:
        if shape == value.shape:
            return tensor
        self.compact[value] = tensor, shape
        return STRUCTURE["broadcast_to"](value.node, tensor)

    def _matmul_operands(self, node: Node) -> list[Tensor]:
        """MatMul broadcasts the leading axes by itself, so long as the other operand has them."""
        operands = [self.tensors[value] for value in node.inputs]
        for position in (1, 0):
            value = node.inputs[position]
            tensor, shape = self._unbroadcast(value)
            if shape != value.shape and shape[-2:] == value.shape[-2:]:
                operands[position] = tensor
                break
        return operands

    def _token(self) -> Tensor:
        return self.emitter.passed or self.emitter.sizes([1])

    def _scalar_token(self) -> Tensor:
        return self._token().op("Squeeze", self.emitter.sizes([0]))

    def _after_checks(self, graph: Graph, results: list[Tensor]) -> list[Tensor]:
        """Makes one output depend on the checks, so that no runtime drops them. That copies it, so it is the least."""
        kernel = self.emitter.proofs.get(self._token())
        if self.emitter.passed is None or (kernel and any(x.made_by is kernel for x in results)):
            return results or [self.emitter.size(0)]
        if not results:
            return [self._scalar_token() - 1]
        least = min(range(len(results)), key=lambda n: typical(graph.outputs[n].size))
        # Runtimes drop a dependence that passes only through a shape.
        x, one = results[least], self._scalar_token().cast(results[least].dtype)
        return [*results[:least], x & one if x.dtype == BOOL else x.op("Mul", one), *results[least + 1 :]]

    def _region(self, node: Node, region: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The region's results, and then the proof that its checks passed, if `node` has any.

        A loop carries that proof as an extra input.
        """
        outer = self.emitter.passed
        if len(inputs) > len(region.inputs):
            self.emitter.passed = inputs[-1]
        results = self._inline(region, inputs)
        if has_effect(node):
            results.append(self._token())
        self.emitter.passed = outer
        return results

    def _leave(self, node: Node, results: Sequence[Tensor]) -> Sequence[Tensor]:
        if has_effect(node):
            self.emitter.passed = results[-1]
        return results[: len(node.outputs)]

    def _loop(
        self, node: Node, count: Tensor | None, going: Tensor | None, carried: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """The stacks that are only appended to are not carried: their pieces are the `Loop`'s scan outputs."""
        pushes, starts = appended(node), {}
        for position, push in pushes.items():
            self._define_first_step(node)
            starts[position] = self.emitter.sizes([push.attrs["start"]])
        everything = [*carried, *([self._token()] if has_effect(node) else [])]
        kept = [position for position in range(len(everything)) if position not in pushes]

        def step(index: Tensor, *inputs: Tensor) -> list[Tensor]:
            if node.defines:
                self.emitter.define(node.defines, index)
            given = dict(enumerate(everything)) | dict(zip(kept, inputs))
            results, skipped = self._region(node, node.regions[0], list(given.values())), int(going is not None)
            pieces = (self.tensors[push.inputs[1]] for push in pushes.values())
            return [*results[:skipped], *(results[skipped + position] for position in kept), *pieces]

        outputs = self.emitter.loop(count, going, [everything[position] for position in kept], step)
        results = dict(zip([*kept, *pushes], outputs))
        results |= {place: with_stacked(carried[place], start, results[place]) for place, start in starts.items()}
        return self._leave(node, [results[position] for position in sorted(results)])

    def _define_first_step(self, loop: Node) -> None:
        if loop.defines:
            self.emitter.define(loop.defines, self.emitter.size(0))
        for symbol, counter in counters(loop).items():
            self.emitter.define(symbol, self.tensors[counter.initial])

    def lower_assert(self, node: Node, condition: Tensor) -> Sequence[Tensor]:
        """ONNX has no assert, but `GatherElements` fails when it reads past the end. In OpenVINO, `Gather` does not."""
        if not condition.always(lambda holds: holds):
            index = condition.op("Where", self._token(), self.emitter.size(2), dtype=INT64)
            check = self.emitter.add("GatherElements", [self.emitter.sizes([0, 1]), index], [INT64])
            check.is_check = True
            (self.emitter.passed,) = check.outputs
            self.emitter.passed.shape = (1,)
        return []

    def lower_cond(self, node: Node, condition: Tensor) -> Sequence[Tensor]:
        branches = {}
        for name, region in zip(("then_branch", "else_branch"), node.regions):
            with self.emitter.subgraph() as branches[name]:
                branches[name].outputs = self._region(node, region, [])
        dtypes = [result.dtype for result in branches["then_branch"].outputs]
        return self._leave(node, self.emitter.add("If", [condition], dtypes, **branches).outputs)

    def lower_while(self, node: Node, going: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        # An earlier check may be all that keeps the loop from running for ever.
        return self._loop(node, None, self._if_passed(going), carried)

    def _if_passed(self, going: Tensor) -> Tensor:
        return going & self._scalar_token().cast(BOOL) if self.emitter.passed else going

    def lower_for(self, node: Node, *carried: Tensor) -> Sequence[Tensor]:
        count = self.emitter.size(node.attrs["count"])
        return self._loop(
            node,
            count * self._scalar_token() if self.emitter.passed and count.constant is None else count,
            None,
            carried,
        )


CONTROL: dict[str, Callable[..., Sequence[Tensor]]] = {
    "assert": _Converter.lower_assert,
    "cond": _Converter.lower_cond,
    "while": _Converter.lower_while,
    "for": _Converter.lower_for,
}
