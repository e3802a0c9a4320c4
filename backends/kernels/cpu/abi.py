"""What generated code and the runtime agree on."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence

from tracer.backends.kernels.llvm.builder import PTR, VOID, Reg, Type
from tracer.ir.graph import DType, Node


class Api(enum.IntEnum):
    """The position in `OrtApi`, which only ever grows, and the parameters of each function (onnxruntime_c_api.h)."""

    parameters: tuple[Type, ...]

    def __new__(cls, position: int, parameters: str) -> Api:
        member = int.__new__(cls, position)
        member._value_, member.parameters = position, tuple(map(Type, parameters.split()))
        return member

    @property
    def result(self) -> Type:
        """Most functions return a status, which is null on success."""
        return VOID if self.name.startswith("Release") else PTR

    CreateStatus = 0, "i32 ptr"
    GetErrorMessage = 2, "ptr"
    CreateSessionFromArray = 8, "ptr ptr i64 ptr ptr"
    Run = 9, "ptr ptr ptr ptr i64 ptr i64 ptr"
    CreateSessionOptions = 10, "ptr"
    EnableProfiling = 14, "ptr ptr"
    DisableMemPattern = 17, "ptr"
    SetSessionGraphOptimizationLevel = 23, "ptr i32"
    CreateCustomOpDomain = 26, "ptr ptr"
    CustomOpDomain_Add = 27, "ptr ptr"
    AddCustomOpDomain = 28, "ptr ptr"
    CreateTensorWithDataAsOrtValue = 49, "ptr ptr i64 ptr i64 i32 ptr"
    GetTensorMutableData = 51, "ptr ptr"
    GetDimensions = 62, "ptr ptr i64"
    GetTensorTypeAndShape = 65, "ptr ptr"
    CreateMemoryInfo = 68, "ptr i32 i32 i32 ptr"
    CreateCpuMemoryInfo = 69, "i32 i32 ptr"
    AllocatorAlloc = 75, "ptr i64 ptr"
    AllocatorFree = 76, "ptr ptr"
    KernelContext_GetInput = 90, "ptr i64 ptr"
    KernelContext_GetOutput = 91, "ptr i64 ptr i64 ptr"
    ReleaseStatus = 93, "ptr"
    ReleaseMemoryInfo = 94, "ptr"
    ReleaseSession = 95, "ptr"
    ReleaseValue = 96, "ptr"
    ReleaseTensorTypeAndShapeInfo = 99, "ptr"
    ReleaseSessionOptions = 100, "ptr"
    ReleaseCustomOpDomain = 101, "ptr"
    SessionEndProfiling = 110, "ptr ptr ptr"
    CreateEnvWithGlobalThreadPools = 119, "i32 ptr ptr ptr"
    DisablePerSessionThreads = 120, "ptr"
    CreateThreadingOptions = 121, "ptr"
    ReleaseThreadingOptions = 122, "ptr"
    AddSessionConfigEntry = 130, "ptr ptr ptr"
    CreateAllocator = 131, "ptr ptr ptr"
    ReleaseAllocator = 132, "ptr"
    CreateAndRegisterAllocator = 144, "ptr ptr ptr"
    SetGlobalIntraOpNumThreads = 147, "ptr i32"
    SetGlobalInterOpNumThreads = 148, "ptr i32"
    SetGlobalSpinControl = 149, "ptr i32"
    KernelContext_GetGPUComputeStream = 193, "ptr ptr"
    CreateOp = 213, "ptr ptr ptr i32 ptr ptr i32 ptr i32 i32 i32 ptr"
    InvokeOp = 214, "ptr ptr ptr i32 ptr i32"
    ReleaseOp = 215, "ptr"
    KernelContext_GetAllocator = 253, "ptr ptr ptr"
    KernelContext_ParallelFor = 274, "ptr ptr i64 i64 ptr"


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


# The first words of the pool. One tells its threads not to spin, and one has the nanoseconds that a job takes to
# reach them.
POOL_RESTING, POOL_DELAY, POOL_WORDS = range(3)


# A kernel's status message when a check fails, followed by the check's number.
FAILED_CHECK = "tracer check "
# The `OrtAllocatorType` and the `OrtMemType` of a provider's ordinary memory.
ARENA_ALLOCATOR, DEFAULT_MEMORY = 1, 0


_ELEMENT_TYPES = "_ float32 uint8 int8 uint16 int16 int32 int64 _ bool float16 float64 uint32 uint64".split()


def failed_check(message: str, checks: Sequence[Node]) -> Node | None:
    found = re.search(FAILED_CHECK + r"(\d+)", message)
    return checks[int(found[1])] if found else None


def element_type(dtype: DType) -> int:
    """ONNX's number for a dtype."""
    return _ELEMENT_TYPES.index(dtype.name)


def word(table: Reg, position: Reg | int, type: Type = PTR) -> Reg:
    return table.at(position, "i64").load(type)


def call_api(services: Reg, function: Api, *args: Reg) -> Reg:
    assert tuple(arg.type for arg in args) == function.parameters, function.name
    return services.fn.call(word(word(services, Services.API), function), function.result, *args)
