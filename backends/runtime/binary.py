"""A compiled program as plain data: all that a session is loaded from, in this process or in a later one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracer.backends.kernels.cpu.operators import Code
from tracer.backends.kernels.llvm.jit import ObjectCode, object_code
from tracer.backends.kernels.schedule.program import HOSTS, Kernel, Program
from tracer.backends.runtime import direct
from tracer.backends.runtime.model import Model
from tracer.backends.runtime.results import SMALLEST_KEPT_BYTES
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Array, DType, Node, Value


class Binary(NamedTuple):
    code: ObjectCode
    # The ONNX model, the dtypes that each of its kernels takes and gives, and the name and dtype of each input and
    # output. The first `input_count` of those are inputs.
    model: bytes
    kernels: dict[str, tuple[list[DType], list[DType]]]
    tensors: list[tuple[str, DType]]
    input_count: int
    # The text of the Python function that makes one run, and the arrays and dtypes that it names.
    run: str
    constants: dict[str, Array | DType]
    direct: direct.Signature | None
    # The nodes that the code refers to by number, and the dtypes for which it calls onnxruntime's product.
    checks: list[Node]
    callbacks: list[Node]
    draws: list[Node]
    products: set[DType]
    # The functions of NumPy that the code calls, by name.
    entries: set[str]
    # Whether a run that fails may have written to its arguments.
    writes_for_good: bool

    def detached(self) -> Binary:
        """A copy whose nodes do not lead to the rest of their graph."""
        lists = self.checks, self.callbacks, self.draws
        checks, callbacks, draws = ([*map(_detached, nodes)] for nodes in lists)
        return self._replace(checks=checks, callbacks=callbacks, draws=draws)


def _detached(node: Node) -> Node:
    inputs, outputs = (tuple(Value(x.type) for x in values) for values in (node.inputs, node.outputs))
    return Node(node.op, inputs, node.attrs, (), node.source, outputs)


def assembled(program: Program, code: Code) -> Binary:
    model = Model(program)
    buffers = [model.parameters, *model.inputs, *model.outputs]
    work = sum(code.work(x) for step in program.steps if isinstance(step, Kernel) for x in step.block)
    return Binary(
        object_code(code.module),
        model.encoded,
        {
            name: ([x.dtype for x in takes], [x.dtype for x in gives])
            for name, (takes, gives) in model.signatures.items()
        },
        [(name, buffer.dtype) for name, buffer in zip(model.names(buffers), buffers)],
        1 + len(model.inputs),
        *_run_function(program, model, bool(code.draws)),
        None if code.products or code.marked is not None else direct.describe(program, work),
        code.checks,
        code.callbacks,
        code.draws,
        code.products,
        code.entries,
        bool(program.donation.outputs) and not program.donation.may_fail,
    )


def _source_of(symbol: Symbol, program: Program) -> str:
    if symbol is HOSTS:
        return "id(serve)"
    position, axis, itemsize = direct.place_of(symbol, program.inputs)
    return f"x{position}.strides[{axis}] // {itemsize}" if itemsize else f"x{position}.shape[{axis}]"


def _run_function(program: Program, model: Model, has_draws: bool) -> tuple[str, dict[str, Array | DType]]:
    """Code for this one signature, since a call on small arrays is all overhead. `Session` has its other globals."""
    names = {buffer: f"x{position}" for position, buffer in enumerate(program.inputs)}
    arguments, constants = "".join(f"{name}, " for name in names.values()), dict[str, Array | DType]()
    lines = [f"def run({arguments}hosts=()):"]
    if HOSTS in program.parameters:
        lines.append("serve = drawing(serving(hosts), hosts)" if has_draws else "serve = serving(hosts)")
    for buffer, value in program.constants.items():
        constants[names.setdefault(buffer, f"c{len(names)}")] = np.ascontiguousarray(value)
    symbols = {symbol: f"s{position}" for position, symbol in enumerate(program.parameters)}
    for symbol, name in symbols.items():
        lines.append(f"{name} = {_source_of(symbol, program)}")
        lines += [f"if {name} < {symbol.low} and smaller: return smaller({arguments}hosts)"] * bool(symbol.low)
    lines += [f"given = array(({', '.join(symbols.values())},), INT64)" if symbols else "given = parameters"]
    unknown = [buffer for buffer in model.outputs if not dims.symbols(*buffer.shape) <= symbols.keys()]
    for number, buffer in enumerate(model.outputs):
        name = names[buffer] = f"y{len(names)}"
        constants[f"{name}_dtype"] = buffer.dtype
        if buffer not in unknown:
            shape = "".join(f"{dims.as_python(dims.maximum(dim, 0), symbols)}, " for dim in buffer.shape)
            least = SMALLEST_KEPT_BYTES // buffer.dtype.itemsize
            make = f"(large[{number}] if {dims.as_python(buffer.size, symbols)} >= {least} else empty)"
            lines.append(f"{name} = {'zeros' if buffer in program.zeroed else make}(({shape}), {name}_dtype)")
    operands = ["given", *("None" if b in unknown else names[b] for b in (*model.inputs, *model.outputs))]
    lines += ["made = Made()"] if unknown else []
    launch = f"status = launch(call, ({', '.join(operands)},), {'made' if unknown else None})"
    lines += [f"try: {launch}", "finally: serve.let_go()"] if has_draws else [launch]
    lines.append("if status: fail(status)")
    for buffer in unknown:
        name, position = names[buffer], 1 + len(model.inputs) + model.outputs.index(buffer)
        lines.append(f"{name} = take(made[{position}], {len(buffer.shape)}, {name}_dtype)")
    lines.append(f"return ({''.join(f'{names[buffer]}, ' for buffer in program.outputs)})")
    return "\n    ".join(lines), constants
