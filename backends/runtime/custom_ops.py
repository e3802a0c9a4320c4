"""Describes a kernel to onnxruntime as an `OrtCustomOp`.

Its questions are answered by native code. Python ends a daemon thread that asks for the GIL at exit, which onnxruntime
does not survive while it makes a session.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Container, Sequence

from tracer.backends.kernels.cpu.abi import element_type, word
from tracer.backends.kernels.llvm.builder import I64, PTR, Module
from tracer.backends.kernels.llvm.jit import MachineCode
from tracer.backends.providers import CPU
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
_ABOUT_EACH_OPERAND = "GetInputType", "GetOutputType", "GetInputMemoryType"
_QUESTIONS = (
    *"GetName GetExecutionProviderType GetInputTypeCount GetOutputTypeCount CreateKernelV2".split(),
    *_ABOUT_EACH_OPERAND,
)
_CPU_INPUT = -2
_WORD = ctypes.c_size_t


def define_answers(module: Module) -> None:
    for position, question in enumerate(_QUESTIONS, 1 + len(MEMBERS) + ROOM_FOR_LATER_MEMBERS):
        fn = module.define(question, I64, [PTR, I64, PTR, PTR], exported=True)
        op, operand, _, kernel = fn.args
        if question == "CreateKernelV2":
            kernel.store(word(op, position))
            fn.returns(fn.constant(0))
        elif question in _ABOUT_EACH_OPERAND:
            fn.returns(word(word(op, position), operand, I64))
        else:
            fn.returns(word(op, position, I64))
    fn = module.define("zero", I64, [], exported=True)
    fn.returns(fn.constant(0))


class CustomOp:
    """The kernel's `code` is handed the address `state`.

    `prepare` is given onnxruntime's `OrtKernelInfo` while a session is made. On a `provider` with memory of its own,
    the inputs at the positions `on_host` come in the host's.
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
        provider: str = CPU,
        on_host: Container[int] = (),
    ) -> None:
        self._texts = [ctypes.create_string_buffer(text.encode()) for text in (name, provider)]
        self._tables = [(_WORD * len(dtypes))(*map(element_type, dtypes)) for dtypes in (inputs, outputs)]
        self._tables.append((_WORD * len(inputs))(*(_CPU_INPUT * (n in on_host) for n in range(len(inputs)))))
        answers = [*map(ctypes.addressof, self._texts), len(inputs), len(outputs), state]
        answers += map(ctypes.addressof, self._tables)
        members = {question: glue.address(question) for question in _QUESTIONS}
        members |= {"CreateKernel": 0, "KernelCompute": 0, "KernelComputeV2": code}
        if prepare:

            def create(op: int, api: int, info: int, kernel: int) -> int:
                prepare(info)
                _WORD.from_address(kernel).value = state
                return 0

            self._create = ctypes.CFUNCTYPE(*[_WORD] * 5)(create)
            members["CreateKernelV2"] = ctypes.cast(self._create, ctypes.c_void_p).value or 0
        # Zero is the default answer to every other question: an operand is required.
        zero = glue.address("zero")
        words = [
            VERSION,
            *(members.get(member, zero) for member in MEMBERS),
            *[0] * ROOM_FOR_LATER_MEMBERS,
            *answers,
        ]
        self.struct = (_WORD * len(words))(*words)
