"""The threads that run kernels' tasks.

onnxruntime's pool either spins between calls or sleeps between the sweeps of a time loop. This one spins briefly
while a kernel runs, and sleeps otherwise. The caller works too, and never waits for a thread that has not begun.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable

from tracer.backends.exiting import keep_forever
from tracer.backends.forking import in_forked_child
from tracer.backends.kernels.cpu.abi import POOL_DELAY, POOL_RESTING, word
from tracer.backends.kernels.llvm.builder import I64, PTR, VOID, Function, Module, Reg, Variable
from tracer.backends.kernels.llvm.jit import MachineCode
from tracer.backends.systems import system_of

_LINE = 8  # Words in a cache line.
_SPIN_NANOSECONDS, _PATIENT_NANOSECONDS, _NAP_MICROSECONDS = 200_000, 2_000_000, 100
_HALF = 32
# In nanoseconds. The limit leaves some jobs worth sharing, from which a shorter delay can be learned again.
_DELAY_STEP, _LONGEST_DELAY = 4, 400
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_Share = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Task, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


class _Word(enum.IntEnum):
    """The layout of the pool's table. Words that different threads write lie in different cache lines."""

    RESTING = POOL_RESTING
    DELAY = POOL_DELAY
    JOB = 2
    FUNCTION = 3
    TABLE = 4
    THREADS = 5
    SLEEPERS = 6
    POSTED_AT = 7
    BUSY = _LINE
    STARTED = _LINE + 1
    DONE = 2 * _LINE
    MUTEX = 3 * _LINE
    CONDITION = 5 * _LINE
    # A line for each thread: the first task that it has left and the end of them, in halves of a word; and the pool.
    QUEUES = 7 * _LINE


def _at(pool: Reg, position: int) -> Reg:
    return pool.at(position, "i64")


def _queue(pool: Reg, thread: Reg) -> Reg:
    return pool.at(thread * _LINE + _Word.QUEUES, "i64")


def _define_work(module: Module) -> Function:
    """`work(pool, thread)` takes tasks from the front of its own queue, and then from the backs of the others."""
    fn = module.define("work", VOID, [PTR, I64])
    pool, thread = fn.args
    threads, done = word(pool, _Word.THREADS, I64), Variable(fn.constant(0))
    with fn.loop(0, threads) as distance:
        queue, left = _queue(pool, fn.binary("urem", thread + distance, threads)), Variable(fn.constant(0))

        def has_tasks() -> Reg:
            left.set(queue.load_atomic())
            return left.get() & (1 << _HALF) - 1 < left.get() >> _HALF

        with fn.repeat_while(has_tasks):
            is_own, before = distance.eq(0), left.get()
            with fn.when(queue.exchange_if(before, before + is_own.select(fn.constant(1), -1 << _HALF))):
                # The job cannot end while a task is claimed, so only now is it certain which job this is.
                task = is_own.select(before & (1 << _HALF) - 1, (before >> _HALF) - 1)
                fn.call(word(pool, _Word.FUNCTION), VOID, word(pool, _Word.TABLE), task)
                done.set(done.get() + 1)
    with fn.when(done.get() > 0):
        _at(pool, _Word.DONE).add_atomic(done.get())
    fn.returns()
    return fn


def _note_delay(pool: Reg, median: Variable) -> None:
    """Follows the median time that a job takes to reach a spinning thread.

    It is several times as long between cores that share no cache, and the system may move a thread at any time.
    """
    fn, published = pool.fn, _at(pool, _Word.DELAY)
    delay = system_of(fn.module.target).nanoseconds(fn) - _at(pool, _Word.POSTED_AT).load_atomic()
    is_longer = fn.intrinsic("smin", delay, _LONGEST_DELAY) > median.get()
    median.set(median.get() + is_longer.select(fn.constant(_DELAY_STEP), -_DELAY_STEP))
    # A store would take the line from the caller's cache, so small changes are not told.
    change = median.get() - published.load_atomic()
    with fn.when((change > 4 * _DELAY_STEP) | (change < -4 * _DELAY_STEP)):
        published.store_atomic(median.get())


def _define_worker(module: Module, work: Function) -> Function:
    fn = module.define("worker", PTR, [PTR])
    (queue,), system = fn.args, system_of(module.target)
    pool = word(queue, 1)
    thread = (queue.convert("ptrtoint", "i64") - _queue(pool, fn.constant(0)).convert("ptrtoint", "i64")) / (8 * _LINE)
    mutex, sleepers, job = (_at(pool, position) for position in (_Word.MUTEX, _Word.SLEEPERS, _Word.JOB))
    delay = Variable(fn.constant(0))
    with fn.repeat_while(lambda: pool.ne(0)):
        last = job.load_atomic()
        fn.call(work, VOID, pool, thread)
        deadline = system.nanoseconds(fn) + _SPIN_NANOSECONDS
        resting = _at(pool, _Word.RESTING)
        with fn.repeat_while(
            lambda: job.load_atomic().eq(last) & resting.load_atomic().eq(0) & (system.nanoseconds(fn) < deadline)
        ):
            pass
        with fn.when(thread.eq(1) & job.load_atomic().ne(last)):
            _note_delay(pool, delay)
        with fn.when(job.load_atomic().eq(last)):
            system.lock(mutex)
            sleepers.add_atomic(fn.constant(1))
            with fn.repeat_while(lambda: job.load_atomic().eq(last)):
                system.wait(_at(pool, _Word.CONDITION), mutex)
            sleepers.add_atomic(fn.constant(-1))
            system.unlock(mutex)
    fn.returns(pool)
    return fn


def _wake(fn: Function, pool: Reg, worker: Function) -> None:
    system = system_of(fn.module.target)
    with fn.when(word(pool, _Word.STARTED, I64).eq(0), rarely=True):
        _at(pool, _Word.STARTED).store(fn.constant(1))
        # If a thread cannot be had, the others take its tasks.
        with fn.loop(1, word(pool, _Word.THREADS, I64)) as thread:
            _queue(pool, thread).at(8).store(pool)
            system.start_thread(worker, _queue(pool, thread))
    with fn.when(_at(pool, _Word.SLEEPERS).load_atomic() > 0):
        system.lock(_at(pool, _Word.MUTEX))
        system.unlock(_at(pool, _Word.MUTEX))
        system.wake_all(_at(pool, _Word.CONDITION))


def _define_start(module: Module) -> None:
    """`start_pool(pool, threads)` fills a table of zeros."""
    fn, system = module.define("start_pool", VOID, [PTR, I64], exported=True), system_of(module.target)
    pool, threads = fn.args
    _at(pool, _Word.THREADS).store(threads)
    system.prepare_lock(_at(pool, _Word.MUTEX))
    system.prepare_condition(_at(pool, _Word.CONDITION))
    fn.returns()


def define_pool(module: Module) -> None:
    """`share(pool, task, table, count, idle)` calls `task(table, n)` for each `n`, and `idle(table)` if kept waiting.

    While the pool is busy, with another call or with the loop around this one, the caller does it all.
    """
    _define_start(module)
    work, system = _define_work(module), system_of(module.target)
    worker = _define_worker(module, work)
    fn = module.define("share", VOID, [PTR, PTR, PTR, I64, PTR], exported=True)
    pool, task, table, count, idle = fn.args
    with fn.when(~_at(pool, _Word.BUSY).exchange_if(fn.constant(0), fn.constant(1))):
        with fn.loop(0, count) as number:
            fn.call(task, VOID, table, number)
        fn.returns()
    zero, threads = fn.constant(0), word(pool, _Word.THREADS, I64)
    _at(pool, _Word.POSTED_AT).store_atomic(system.nanoseconds(fn))
    for position, value in {_Word.FUNCTION: task, _Word.TABLE: table, _Word.DONE: zero, _Word.RESTING: zero}.items():
        _at(pool, position).store(value)
    with fn.loop(0, threads) as thread:
        first, end = ((count * n + threads - 1) / threads for n in (thread, thread + 1))
        _queue(pool, thread).store_atomic(first | end << _HALF)
    _at(pool, _Word.JOB).add_atomic(fn.constant(1))
    _wake(fn, pool, worker)
    fn.call(work, VOID, pool, zero)
    done = _at(pool, _Word.DONE)
    with fn.when(done.load_atomic() < count):
        start = system.nanoseconds(fn)
        with fn.repeat_while(lambda: done.load_atomic() < count):
            waited = system.nanoseconds(fn) - start
            # The thread that holds the last task may be waiting for this very core.
            with fn.when(waited > _SPIN_NANOSECONDS // 8):
                system.give_way(fn)
            with fn.when(waited > _PATIENT_NANOSECONDS):
                system.sleep(fn, _NAP_MICROSECONDS)
                with fn.when(idle.ne(0)):
                    fn.call(idle, VOID, table)
    _at(pool, _Word.BUSY).store_atomic(zero)
    fn.returns()


class Pool:
    """The worker threads. They start when they are first needed, start again in a forked child, and never end."""

    def __init__(self, code: MachineCode, threads: int) -> None:
        self.threads, self._size = threads, 8 * (_Word.QUEUES + _LINE * threads)
        self._memory = ctypes.create_string_buffer(self._size + 8 * _LINE)
        self.address = -ctypes.addressof(self._memory) // (8 * _LINE) * -8 * _LINE
        self.share, self._start = code.address("share"), _Task(code.address("start_pool"))
        # The threads outlive the interpreter, so their code and memory have to.
        keep_forever((code, self._memory))
        self._reset()
        in_forked_child(self._reset)

    def run(self, task: Callable[[int], None], count: int) -> None:
        """Calls a Python function, which must not raise, with each number below `count`."""
        _Share(self.share)(self.address, _Task(lambda _, number: task(number)), None, count, None)
        ctypes.c_int64.from_address(self.address + 8 * _Word.RESTING).value = 1

    def _reset(self) -> None:
        ctypes.memset(self.address, 0, self._size)
        self._start(self.address, self.threads)
