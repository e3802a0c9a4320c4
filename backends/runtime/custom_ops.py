"""Describes a kernel to onnxruntime as an `OrtCustomOp`.

Its questions are answered by native code. Python ends a daemon thread that asks for the GIL at exit, which onnxruntime
does not survive while it makes a session.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

from tracer.backends.kernels.cpu.abi import element_type, word
from tracer.backends.kernels.llvm.builder import I64, PTR, Module
from tracer.backends.kernels.llvm.jit import MachineCode
from tracer.ir.graph import DType

# The first version in which a kernel can return an error.
VERSION = 16
# The members of the struct that follow its version, as of that version.
MEMBERS = """CreateKernel GetName GetExecutionProviderType GetInputType GetInputTypeCount GetOutputType
    GetOutputTypeCount KernelCompute KernelDestroy GetInputCharacteristic GetOutputCharacteristic GetInputMemoryType
    GetVariadicInputMinArity GetVariadicInputHomogeneity GetVariadicOutputMinArity GetVariadicOutputHomogeneity
    CreateKernelV2 KernelComputeV2""".split()
ROOM_FOR_LATER_MEMBERS = 16
# The words after the struct hold the answers to these.
_QUESTIONS = "GetName GetInputTypeCount GetOutputTypeCount GetInputType GetOutputType CreateKernelV2".split()
_WORD = ctypes.c_size_t


def define_answers(module: Module) -> None:
    for position, question in enumerate(_QUESTIONS, 1 + len(MEMBERS) + ROOM_FOR_LATER_MEMBERS):
        fn = module.define(question, I64, [PTR, I64, PTR, PTR], exported=True)
        op, operand, _, kernel = fn.args
        if question == "CreateKernelV2":
            kernel.store(word(op, position))
            fn.returns(fn.constant(0))
        else:
            fn.returns(word(word(op, position), operand, I64) if question.endswith("Type") else word(op, position, I64))
    fn = module.define("zero", I64, [], exported=True)
    fn.returns(fn.constant(0))


class CustomOp:
    """The kernel's `code` is handed the address `state`.

    `prepare` is given onnxruntime's `OrtKernelInfo` while a session is made.
    """

    def __init__(
        self,
        glue: MachineCode,
        name: str,
        inputs: Sequence[DType],
        outputs: Sequence[DType],
        code: int,
        state: int,
        prepare: Callable[[int], None] | None,
    ) -> None:
        self._name = ctypes.create_string_buffer(name.encode())
        self._types = [(_WORD * len(dtypes))(*map(element_type, dtypes)) for dtypes in (inputs, outputs)]
        answers = [ctypes.addressof(self._name), len(inputs), len(outputs), *map(ctypes.addressof, self._types), state]
        members = {question: glue.address(question) for question in _QUESTIONS}
        members |= {"CreateKernel": 0, "KernelCompute": 0, "KernelComputeV2": code}
        if prepare:

            def create(op: int, api: int, info: int, kernel: int) -> int:
                prepare(info)
                _WORD.from_address(kernel).value = state
                return 0

            self._create = ctypes.CFUNCTYPE(*[_WORD] * 5)(create)
            members["CreateKernelV2"] = ctypes.cast(self._create, ctypes.c_void_p).value or 0
        # Zero is the default answer to every other question: the CPU, a required operand, ordinary memory.
        zero = glue.address("zero")
        words = [
            VERSION,
            *(members.get(member, zero) for member in MEMBERS),
            *[0] * ROOM_FOR_LATER_MEMBERS,
            *answers,
        ]
        self.struct = (_WORD * len(words))(*words)
