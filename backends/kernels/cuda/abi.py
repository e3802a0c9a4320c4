"""What the host's generated code and the runtime agree on."""

from __future__ import annotations

import enum

from tracer.backends.kernels.cpu.abi import Services
from tracer.backends.kernels.llvm.builder import Type


class Cuda(enum.IntEnum):
    """The functions of the driver, and their parameters (cuda.h). Each gives an int, which is 0 on success."""

    parameters: tuple[Type, ...]

    def __new__(cls, position: int, parameters: str) -> Cuda:
        member = int.__new__(cls, position)
        member._value_, member.parameters = position, tuple(map(Type, parameters.split()))
        return member

    cuLaunchKernel = 0, "ptr i32 i32 i32 i32 i32 i32 i32 ptr ptr ptr"
    cuMemcpyDtoHAsync_v2 = 1, "ptr i64 i64 ptr"
    cuMemcpyDtoDAsync_v2 = 2, "i64 i64 i64 ptr"
    cuMemsetD32Async = 3, "i64 i32 i64 ptr"
    cuStreamSynchronize = 4, "ptr"
    cuGetErrorString = 5, "i32 ptr"
    cuInit = 6, "i32"
    cuDeviceGet = 7, "ptr i32"
    cuDevicePrimaryCtxRetain = 8, "ptr i32"
    cuCtxPushCurrent_v2 = 9, "ptr"
    cuCtxPopCurrent_v2 = 10, "ptr"
    cuModuleLoadData = 11, "ptr ptr"
    cuModuleGetFunction = 12, "ptr ptr ptr"
    cuModuleUnload = 13, "ptr"


class GpuServices(enum.IntEnum):
    """Words of the table that every operator is handed. It fills in the allocator and the stream for each run."""

    API = Services.API
    ALLOCATOR = Services.ALLOCATOR
    MEMORY_INFO = 2
    STREAM = 3
    # Tables: of the addresses of `Cuda`'s functions, and of the loaded kernels.
    DRIVER = 4
    KERNELS = 5
