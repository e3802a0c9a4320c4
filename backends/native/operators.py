"""The entry of a native file's library: `RegisterCustomOps`, and an `OrtCustomOp` for each kernel.

A kernel gets the table of `Services` as it does in this process, but its memory and threads are the session's own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracer.backends.kernels.cpu.abi import (
    ARENA_ALLOCATOR,
    DEFAULT_MEMORY,
    POOL_DELAY,
    POOL_WORDS,
    Api,
    Services,
    call_api,
    element_type,
    word,
)
from tracer.backends.kernels.cpu.frames import failure
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg
from tracer.backends.native.processors import X86_64, Baseline, if_older
from tracer.backends.runtime.custom_ops import MEMBERS, ROOM_FOR_LATER_MEMBERS, VERSION
from tracer.backends.systems import system_of
from tracer.ir.graph import DType

# The first version of onnxruntime's interface that has `KernelContext_ParallelFor`.
_API_VERSION = 17
# The words of what stands for the pool of threads, after those that kernels use.
_CONTEXT, _API, _BUSY, _POOL_SIZE = range(POOL_WORDS, POOL_WORDS + 4)
# Text that only our libraries hold.
SIGNATURE = "This library holds the kernels of a model that tracer exported."


class Operator(NamedTuple):
    inputs: Sequence[DType]
    outputs: Sequence[DType]


def _text(fn: Function, text: str) -> Reg:
    return fn.module.table(fn, fn.module.fresh_name("text"), "i8", [*text.encode(), 0])


def _define_share(module: Module) -> Function:
    """As the pool's `share`. onnxruntime's threads take no nested work, so a task runs its own tasks itself."""
    fn = module.define("share", VOID, [PTR, PTR, PTR, I64, PTR])
    pool, task, table, count, _ = fn.args
    busy, zero = pool.at(_BUSY, "i64"), fn.constant(0)
    with fn.when(~busy.exchange_if(zero, fn.constant(1))):
        with fn.loop(0, count) as number:
            fn.call(task, VOID, table, number)
        fn.returns()
    call_api(pool.at(_API, "i64"), Api.KernelContext_ParallelFor, word(pool, _CONTEXT), task, count, zero, table)
    busy.store_atomic(zero)
    fn.returns()
    return fn


def _define_run(module: Module) -> Function:
    """`run(kernel, state, context)` makes the services and calls a kernel. The state is from `create`."""
    share = _define_share(module)
    fn = module.define("run", PTR, [PTR, PTR, PTR])
    kernel, state, context = fn.args
    services, pool = fn.stack(I64, Services.SIZE), fn.stack(I64, _POOL_SIZE)
    for service in (Services.API, Services.THREADS, Services.MEMORY_INFO):
        services.at(service, "i64").store(word(state, service))
    zero = fn.constant(0)
    for position, value in {POOL_DELAY: zero, _CONTEXT: context, _API: word(state, Services.API), _BUSY: zero}.items():
        pool.at(position, "i64").store(value)
    services.at(Services.POOL, "i64").store(pool)
    services.at(Services.SHARE, "i64").store(share.address)
    memory, allocator = word(state, Services.MEMORY_INFO), services.at(Services.ALLOCATOR, "i64")
    with fn.when((status := call_api(state, Api.KernelContext_GetAllocator, context, memory, allocator)).ne(0)):
        fn.returns(status)
    status = fn.call(kernel, PTR, services, context)
    call_api(state, Api.ReleaseAllocator, allocator.load(PTR))
    fn.returns(status)
    return fn


def _define_life(module: Module) -> dict[str, Function]:
    """An operator's state in a session is the part of the services that stays the same from run to run."""
    create = fn = module.define("create", PTR, [PTR, PTR, PTR, PTR])
    _, api, _, made = fn.args
    (services := fn.stack(PTR)).store(api)
    state = fn.call("calloc", PTR, fn.constant(Services.SIZE), fn.constant(8))
    with fn.when(state.eq(0)):
        fn.returns(failure(services, "cannot allocate"))
    made.store(state)
    state.store(api)
    # onnxruntime does not tell how many threads it has, and with fewer it takes the tasks in turn.
    cores = system_of(module.target).processors(fn)
    state.at(Services.THREADS, "i64").store(fn.intrinsic("smax", cores, 1))
    kinds = fn.constant(ARENA_ALLOCATOR, I32), fn.constant(DEFAULT_MEMORY, I32)
    fn.returns(call_api(state, Api.CreateCpuMemoryInfo, *kinds, state.at(Services.MEMORY_INFO, "i64")))

    destroy = fn = module.define("destroy", VOID, [PTR])
    (state,) = fn.args
    call_api(state, Api.ReleaseMemoryInfo, word(state, Services.MEMORY_INFO))
    fn.call("free", VOID, state)
    fn.returns()
    return {"CreateKernelV2": create, "KernelDestroy": destroy}


def _members(module: Module, name: str, operator: Operator, run: Function) -> dict[str, Function]:
    members = {}
    fn = members["GetName"] = module.define(f"{name}.name", PTR, [PTR])
    fn.returns(_text(fn, name))
    for side, dtypes in {"Input": operator.inputs, "Output": operator.outputs}.items():
        fn = members[f"Get{side}TypeCount"] = module.define(f"{name}.{side}.count", I64, [PTR])
        fn.returns(fn.constant(len(dtypes)))
        fn = members[f"Get{side}Type"] = module.define(f"{name}.{side}.type", I32, [PTR, I64])
        fn.returns(word(module.table(fn, f"{name}.{side}", "i64", [*map(element_type, dtypes)]), fn.args[1], I32))
    fn = members["KernelComputeV2"] = module.define(f"{name}.compute", PTR, [PTR, PTR])
    module.declare(name, PTR, [PTR, PTR])
    fn.returns(fn.call(run, PTR, Reg(fn, PTR, f"@{name}"), *fn.args))
    return members


def registration(domain: str, operators: Mapping[str, Operator], processor: Baseline) -> Module:
    """`operators` are by the names of their kernels' functions. This code itself runs on the oldest processors."""
    module = Module(X86_64.target if processor.target.is_x86 else processor.target)
    run, shared = _define_run(module), _define_life(module)
    # Zero is the default answer to every other question: the CPU, a required operand, ordinary memory.
    zero = module.define("zero", I64, [])
    zero.returns(zero.constant(0))

    fn = module.define("RegisterCustomOps", PTR, [PTR, PTR], exported=True)
    options, base = fn.args
    fn.is_entry = True
    services, made, get_api = fn.stack(PTR), fn.stack(PTR), word(base, 0)
    services.store(fn.call(get_api, PTR, fn.constant(1, I32)))
    with fn.when(fn.call(get_api, PTR, fn.constant(_API_VERSION, I32)).eq(0)):
        fn.returns(failure(services, f"{SIGNATURE} It needs onnxruntime 1.{_API_VERSION} or later."))
    refusal = f"{SIGNATURE} It needs a processor of the level {processor.name}, which this one is not."
    if_older(fn, processor, lambda: fn.returns(failure(services, refusal)))

    def call(function: Api, *args: Reg) -> None:
        with fn.when((status := call_api(services, function, *args)).ne(0)):
            fn.returns(status)

    call(Api.CreateCustomOpDomain, _text(fn, domain), made)
    for name, operator in operators.items():
        members: dict[str, int | Function] = {
            "CreateKernel": 0,
            "KernelCompute": 0,
            **shared,
            **_members(module, name, operator, run),
        }
        words: list[int | Function] = [VERSION, *(members.get(member, zero) for member in MEMBERS)]
        call(
            Api.CustomOpDomain_Add,
            made.load(PTR),
            module.table(fn, f"{name}.op", "i64", words + [0] * ROOM_FOR_LATER_MEMBERS),
        )
    call(Api.AddCustomOpDomain, options, made.load(PTR))
    fn.returns(fn.constant(0, PTR))
    return module
