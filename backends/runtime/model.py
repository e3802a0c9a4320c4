"""The ONNX model that strings a program's kernels and matrix products together.

It is encoded here because importing `onnx` takes longer than compiling most functions. The field numbers are those
of onnx.proto.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracer.backends.kernels.cpu.abi import element_type
from tracer.backends.kernels.schedule.program import Kernel, OrtMatMul, Program
from tracer.backends.kernels.schedule.terms import Buffer
from tracer.ir.graph import INT64

DOMAIN = "tracer"
_IR_VERSION, _OPSETS = 10, {"": 21, "com.microsoft": 1, DOMAIN: 1}
_INT_ATTRIBUTE = 2


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    pieces = []
    for number, value in fields:
        if isinstance(value, int):
            pieces += [_varint(number << 3), _varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            pieces += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(pieces)


def _node(name: str, op: str, domain: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: int) -> bytes:
    encoded = [_message((1, key), (3, int(value)), (20, _INT_ATTRIBUTE)) for key, value in attributes.items()]
    operands = [*((1, each) for each in inputs), *((2, each) for each in outputs)]
    return _message(*operands, (3, name), (4, op), *((5, attribute) for attribute in encoded), (7, domain))


class Model:
    """`inputs` and `outputs` are the buffers that a run is given; the parameters are one more input, the first."""

    def __init__(self, program: Program) -> None:
        self._names: dict[Buffer, str] = {}
        self.parameters = token = Buffer(INT64, (len(program.parameters),))
        # For each kernel's name, its operands and its results.
        self.signatures: dict[str, tuple[list[Buffer], list[Buffer]]] = {}
        nodes = []
        for number, step in enumerate(program.steps):
            if isinstance(step, Kernel):
                name, inputs, outputs = f"kernel{number}", [token, *step.inputs], step.outputs
                if step.passes_token:
                    outputs = [*outputs, token := Buffer(INT64, token.shape)]
                self.signatures[name] = inputs, outputs
                nodes.append(_node(name, name, DOMAIN, self.names(inputs), self.names(outputs)))
            else:
                nodes.append(self._matrix_product(f"product{number}", step))
        given = [*program.inputs, *program.constants]
        self.inputs = [buffer for buffer in given if buffer in self._names]
        # A run must ask for something, even where it only checks, or writes to its inputs.
        self.outputs = [buffer for buffer in program.outputs if buffer not in given] or [token]
        inputs_and_outputs = [(11, self._declared(buffer)) for buffer in (self.parameters, *self.inputs)]
        inputs_and_outputs += [(12, self._declared(buffer)) for buffer in self.outputs]
        graph = _message(*((1, node) for node in nodes), (2, "kernels"), *inputs_and_outputs)
        opsets = [(8, _message((1, domain), (2, version))) for domain, version in _OPSETS.items()]
        self.encoded = _message((1, _IR_VERSION), (7, graph), *opsets)

    def names(self, buffers: Sequence[Buffer]) -> list[str]:
        return [self._names.setdefault(buffer, f"b{len(self._names)}") for buffer in buffers]

    def _declared(self, buffer: Buffer) -> bytes:
        # No shape, so onnxruntime spends no time on checking one.
        return _message((1, self.names([buffer])[0]), (2, _message((1, _message((1, element_type(buffer.dtype)))))))

    def _matrix_product(self, name: str, step: OrtMatMul) -> bytes:
        inputs, outputs = self.names(step.operands), self.names([step.result])
        if not any(step.transposed):
            return _node(name, "MatMul", "", inputs, outputs)
        op, domain = ("Gemm", "") if len(step.result.shape) == 2 else ("FusedMatMul", "com.microsoft")
        return _node(name, op, domain, inputs, outputs, transA=step.transposed[0], transB=step.transposed[1])
