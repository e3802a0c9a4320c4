"""What generated code and the runtime agree on."""

from __future__ import annotations

import enum

from tracer.backends.kernels.llvm.builder import PTR, Reg, Type
from tracer.ir.graph import DType


class Api(enum.IntEnum):
    """Positions in `OrtApi`, onnxruntime's append-only table of functions (onnxruntime_c_api.h)."""

    CreateStatus = 0
    GetErrorMessage = 2
    CreateSessionFromArray = 8
    Run = 9
    CreateSessionOptions = 10
    EnableProfiling = 14
    DisableMemPattern = 17
    SetSessionGraphOptimizationLevel = 23
    CreateCustomOpDomain = 26
    CustomOpDomain_Add = 27
    AddCustomOpDomain = 28
    CreateTensorWithDataAsOrtValue = 49
    GetTensorMutableData = 51
    GetDimensions = 62
    GetTensorTypeAndShape = 65
    CreateCpuMemoryInfo = 69
    AllocatorAlloc = 75
    AllocatorFree = 76
    KernelContext_GetInput = 90
    KernelContext_GetOutput = 91
    ReleaseStatus = 93
    ReleaseMemoryInfo = 94
    ReleaseSession = 95
    ReleaseValue = 96
    ReleaseTensorTypeAndShapeInfo = 99
    ReleaseSessionOptions = 100
    ReleaseCustomOpDomain = 101
    SessionEndProfiling = 110
    CreateEnvWithGlobalThreadPools = 119
    DisablePerSessionThreads = 120
    CreateThreadingOptions = 121
    ReleaseThreadingOptions = 122
    AddSessionConfigEntry = 130
    CreateAllocator = 131
    ReleaseAllocator = 132
    CreateAndRegisterAllocator = 144
    SetGlobalIntraOpNumThreads = 147
    SetGlobalInterOpNumThreads = 148
    SetGlobalSpinControl = 149
    CreateOp = 213
    InvokeOp = 214
    ReleaseOp = 215
    KernelContext_GetAllocator = 253
    KernelContext_ParallelFor = 274


class Services(enum.IntEnum):
    """Words of the table that every kernel is handed, so that code holds no address."""

    API = 0
    ALLOCATOR = 1
    THREADS = 2
    MEMORY_INFO = 3
    POOL = 4
    SHARE = 5
    # The rest are each session's own. First onnxruntime's MatMul, for products inside loops and branches.
    MATMUL_FLOAT32 = 6
    MATMUL_FLOAT64 = 7
    # Where a profiled kernel is. It changes often, so it has a cache line to itself.
    MARK = 16
    SIZE = 24


# The word of the pool that tells its threads not to spin.
POOL_RESTING = 0


# A kernel's status message when a check fails, followed by the check's number.
FAILED_CHECK = "tracer check "


_ELEMENT_TYPES = "_ float32 uint8 int8 uint16 int16 int32 int64 _ bool float16 float64 uint32 uint64".split()


def element_type(dtype: DType) -> int:
    """ONNX's number for a dtype."""
    return _ELEMENT_TYPES.index(dtype.name)


def word(table: Reg, position: Reg | int, type: Type = PTR) -> Reg:
    return table.at(position, "i64").load(type)


def call_api(services: Reg, function: Api, *args: Reg, result: Type = PTR) -> Reg:
    """Calls a function of onnxruntime's C interface. Most of them return a status, which is null on success."""
    return services.fn.call(word(word(services, Services.API), function), result, *args)
