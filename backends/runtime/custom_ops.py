"""Describes a kernel to onnxruntime as an `OrtCustomOp`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from tracer.backends.kernels.abi import element_type
from tracer.backends.runtime.launcher import Launcher
from tracer.ir.graph import DType

# The first version in which a kernel can return an error.
_VERSION = 16
# The members of the struct that follow its version, as of that version.
_MEMBERS = """CreateKernel GetName GetExecutionProviderType GetInputType GetInputTypeCount GetOutputType
    GetOutputTypeCount KernelCompute KernelDestroy GetInputCharacteristic GetOutputCharacteristic GetInputMemoryType
    GetVariadicInputMinArity GetVariadicInputHomogeneity GetVariadicOutputMinArity GetVariadicOutputHomogeneity
    CreateKernelV2 KernelComputeV2""".split()
_ROOM_FOR_LATER_MEMBERS = 16
_WORD = ctypes.c_size_t


class CustomOp:
    """The Python functions here are called while a session is made, and never after.

    `state` is given onnxruntime's `OrtKernelInfo`, and returns the address that the kernel's code is then handed.
    """

    def __init__(
        self,
        glue: Launcher,
        name: str,
        inputs: Sequence[DType],
        outputs: Sequence[DType],
        code: int,
        state: Callable[[int], int],
    ) -> None:
        text = ctypes.create_string_buffer(name.encode())

        def create(op: int, api: int, info: int, kernel: int) -> int:
            _WORD.from_address(kernel).value = state(info)
            return 0

        self._callbacks: list[Any] = []
        members = {
            "GetName": self._callback(1, lambda op: ctypes.addressof(text)),
            "GetInputType": self._callback(2, lambda op, position: element_type(inputs[position])),
            "GetInputTypeCount": self._callback(1, lambda op: len(inputs)),
            "GetOutputType": self._callback(2, lambda op, position: element_type(outputs[position])),
            "GetOutputTypeCount": self._callback(1, lambda op: len(outputs)),
            "CreateKernel": 0,
            "KernelCompute": 0,
            "CreateKernelV2": self._callback(4, create),
            "KernelComputeV2": code,
            "KernelDestroy": glue.nothing,
        }
        # Zero is the default answer to every other question: the CPU, a required operand, ordinary memory.
        zero = self._callback(0, lambda: 0)
        words = [_VERSION, *(members.get(member, zero) for member in _MEMBERS)]
        self.struct = (_WORD * (len(words) + _ROOM_FOR_LATER_MEMBERS))(*words)

    def _callback(self, arity: int, function: Callable[..., int]) -> int:
        self._callbacks.append(ctypes.CFUNCTYPE(_WORD, *[_WORD] * arity)(function))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value or 0
