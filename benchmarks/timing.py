"""Times one engine in a process of its own, and checks its results from outside that process."""

import contextlib
import copy
import functools
import multiprocessing
import os
import signal
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import everyday
import fields
import numpy as np
from derivatives import DERIVATIVES
from engines import Function, OnDevice, Prepare
from training import NETWORKS
from workloads import ARRAY, LOOP

SETTLING_SECONDS = 0.15  # OpenBLAS's and other thread pools spin for most of this after a call
SAMPLING_SECONDS, FEWEST_SAMPLES = 0.12, 3
START_LIMIT_SECONDS, GRACE_SECONDS = 120, 5
SMALL_CALL = "8 elements"
# Windows has no alarms and no process groups. There an engine that runs out of time is killed from outside.
IS_POSIX = os.name == "posix"


class Program(NamedTuple):
    function: Function
    make_arguments: Callable[[], tuple[Any, ...]]
    writes: bool = False
    calls_per_sample: int = 1


class Timing(NamedTuple):
    median: float
    first_call: float


class Failure(Exception):
    """Why an engine has no time for a program."""


class _Abandoned(Failure):
    """The engine ran out of time. Its compiler may go on in another thread, and take a core from what is timed next."""


class _OutOfTime(BaseException):
    """Not an `Exception`, which a compiler might catch."""


def multiply_add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a * b + 1


PROGRAMS = {
    # A call this short is timed in batches, or the clock would be a good part of it.
    SMALL_CALL: Program(multiply_add, lambda: (np.arange(8.0), np.ones(8)), calls_per_sample=200),
    **{name: Program(*entry) for name, entry in (ARRAY | fields.ARRAY | everyday.ARRAY).items()},
    **{name: Program(*entry, writes=True) for name, entry in (LOOP | fields.LOOP | everyday.LOOP).items()},
    # In place of a function, these have a description that each engine makes its own of.
    **{name: Program(*entry) for name, entry in (NETWORKS | DERIVATIVES).items()},
}


def _sample(program: Program, function: Function, arguments: tuple[Any, ...], calls: int) -> tuple[float, list[Any]]:
    """The seconds for a call, and the arrays that it leaves: results, then any arguments it may have written."""
    arguments = copy.deepcopy(arguments) if program.writes else arguments
    start = time.perf_counter()
    for _ in range(calls):
        result = function(*arguments)
    seconds = (time.perf_counter() - start) / calls
    return seconds, [*(result if isinstance(result, tuple) else [result]), *(arguments if program.writes else [])]


def _arrays(items: list[Any]) -> Iterator[np.ndarray]:
    """What can be compared of results and arguments. A generator stands for its next number."""
    for item in items:
        if isinstance(item, list) and not all(isinstance(x, float) for x in item):
            yield from _arrays(item)
        elif isinstance(item, np.random.Generator | np.random.RandomState):
            yield copy.deepcopy(item).random(1)
        elif isinstance(item, everyday.Meter):
            yield np.asarray(item.reading)
        elif item is not None:
            yield np.asarray(item)


def left_by(name: str, function: Function | None = None) -> list[Any]:
    """What one call of a program leaves, by default in plain NumPy."""
    program = PROGRAMS[name]
    return _sample(program, function or program.function, program.make_arguments(), 1)[1]


def check(got: list[Any], wanted: list[Any], whose: str = "NumPy's") -> None:
    """Integers must be equal. Floats must share half their digits, as peers reorder and approximate."""
    got, wanted = list(_arrays(got)), list(_arrays(wanted))
    if len(got) != len(wanted):
        raise Failure("wrong number of results")
    for ours, theirs in zip(got, wanted):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            raise Failure(f"gives {ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}")
        agrees = np.array_equal(ours, theirs, equal_nan=True)
        if not agrees and theirs.dtype.kind in "fc":
            agrees = np.abs(ours - theirs).max() <= np.sqrt(np.finfo(theirs.dtype).eps) * np.abs(theirs).max()
        if not agrees:
            raise Failure(f"its values differ from {whose}")


def _time(program: Program, function: Function, arguments: tuple[Any, ...]) -> tuple[Timing, list[list[Any]]]:
    """One round's timing, and what its first call and a last one left."""
    time.sleep(SETTLING_SECONDS)
    first_call, first_arrays = _sample(program, function, arguments, 1)
    samples, deadline = [], time.perf_counter() + SAMPLING_SECONDS
    while len(samples) < FEWEST_SAMPLES or time.perf_counter() < deadline:
        samples.append(_sample(program, function, arguments, program.calls_per_sample)[0])
    _, last_arrays = _sample(program, function, arguments, 1)
    return Timing(statistics.median(samples), first_call), [first_arrays, last_arrays]


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _OutOfTime

    if not IS_POSIX:
        yield
        return
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    except _OutOfTime:
        raise TimeoutError(f"not done in {seconds:g} s") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _ready(
    prepare: Prepare, function: Function, arguments: tuple[Any, ...]
) -> tuple[Function, tuple[Any, ...], Function]:
    """What to time, its arguments where it wants them, and what brings one of its results to the host."""
    made = prepare(function)
    if isinstance(made, OnDevice):
        return made.call, tuple(map(made.put, arguments)), made.fetch
    return made, arguments, lambda result: result


def _serve(prepare: Prepare, limit_seconds: float | None, connection: Connection) -> None:
    if IS_POSIX:
        os.setpgrp()  # so that the compilers an engine starts can be stopped with it
    warnings.simplefilter("ignore")
    # What an engine sets up once should not count against whichever program comes first.
    with contextlib.suppress(Exception):
        function, arguments, _ = _ready(prepare, multiply_add, (np.ones(3), np.ones(3)))
        function(*arguments)
    connection.send("ready")

    @functools.lru_cache(maxsize=1)
    def prepared(name: str) -> tuple[Function, tuple[Any, ...], Function]:
        return _ready(prepare, PROGRAMS[name].function, PROGRAMS[name].make_arguments())

    for name in iter(connection.recv, None):
        try:
            with time_limit(limit_seconds):
                function, arguments, fetch = prepared(name)
                timing, outcomes = _time(PROGRAMS[name], function, arguments)
            connection.send((timing, [list(map(fetch, arrays)) for arrays in outcomes]))
        except Exception as error:
            headline = str(error).strip().partition("\n")[0]
            kind = _Abandoned if isinstance(error, TimeoutError) else Failure
            connection.send(kind(f"{type(error).__name__}: {headline}"))


class Worker:
    """An engine's process. One that dies or runs out of time is replaced."""

    def __init__(self, prepare: Prepare, limit_seconds: float | None) -> None:
        self._prepare, self._limit_seconds = prepare, limit_seconds
        self._process: Any = None

    def run(self, name: str) -> tuple[Timing, list[list[Any]]]:
        """One round's timing, and what its first call and a last one left."""
        if self._process is None:
            self._start()
        self._connection.send(name)
        return self._receive(self._limit_seconds and self._limit_seconds + GRACE_SECONDS)

    def measure(self, name: str, wanted: list[Any]) -> Timing:
        timing, outcomes = self.run(name)
        # The worker is idle now, so checking takes no core from it.
        for arrays in outcomes:
            check(arrays, wanted)
        return timing

    def close(self) -> None:
        try:
            if self._process is not None and self._process.is_alive():
                self._connection.send(None)
                self._process.join(GRACE_SECONDS)
        finally:
            self._kill()

    def _kill(self) -> None:
        if self._process is not None:
            if IS_POSIX:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._prepare, self._limit_seconds, far_end))
        self._process.start()
        far_end.close()
        self._receive(START_LIMIT_SECONDS)

    def _receive(self, seconds: float | None) -> Any:
        if not self._connection.poll(seconds):
            self._kill()
            raise Failure(f"not done in {seconds:g} s")
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            self._kill()
            raise Failure("its process died") from None
        if isinstance(message, _Abandoned):
            self._kill()
        if isinstance(message, Failure):
            raise message
        return message
