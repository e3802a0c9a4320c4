"""Random draws that kernels make without Python, from the very state of NumPy's generators.

A `Generator` draws through the C functions that NumPy exports for extensions. `RandomState` exports none, but its
algorithms are frozen, and are written out here. Each is used only after it has matched NumPy's stream in a trial.
`array_draws.py` has the faster ways for whole arrays, and `twister.py` the draws of Python's own generator.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.forking import NATIVE, in_forked_child
from tracer.backends.kernels.llvm.builder import BOOL, I32, I64, PTR, VOID, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.jit import MachineCode, host_target
from tracer.backends.runtime import array_draws, twister
from tracer.backends.runtime.bit_streams import Mt19937, Pcg64, Stream, next_unit
from tracer.ir.graph import Node

_DOUBLE = Type("double")
# `bitgen_t` is a state and four functions. In a `RandomState` its address follows it, and then the spare normal.
_BITGEN_BYTES = 40
_HAS_SPARE, _SPARE = _BITGEN_BYTES + 8, _BITGEN_BYTES + 16
# Arguments for the trial of each draw. Their types are those of its parameters.
_TRIALS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["random", "standard_normal", "standard_exponential", "permutation"], ()),
    **dict.fromkeys(["uniform", "normal", "lognormal"], (0.3, 1.7)),
    **{"exponential": (0.3,), "poisson": (12.5,), "integers": (-3, 1000), "randint": (-3, 1000)},
}
_TRIAL_SIZES = 99, 1, 2500
_WHOLE = ("poisson", "integers", "randint", "permutation")
# Any other bit generator is asked word by word, so one that is not among these stands for all in a trial.
_STREAMS: dict[type, type[Stream]] = {np.random.PCG64: Pcg64, np.random.MT19937: Mt19937}
_ANY = np.random.SFC64


def _address(name: str) -> int:
    library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
    return ctypes.cast(getattr(library, f"random_{name}"), ctypes.c_void_p).value or 0


def _exported(fn: Function, name: str, result: Type, *args: Reg) -> Reg:
    return fn.call(fn.constant(_address(name)).convert("inttoptr", "ptr"), result, *args)


def _bounded(masked: bool, state: Reg, low: Reg, high: Reg) -> Reg:
    fn, slot = state.fn, state.fn.stack(I64)
    how = fn.constant(1), fn.constant(masked, BOOL).convert("zext", "i32"), slot
    _exported(fn, "bounded_uint64_fill", VOID, state, low, high - 1 - low, *how)
    return slot.load(I64)


def _polar_normal(state: Reg) -> Reg:
    """Marsaglia's polar method, which makes two normal numbers at a time and keeps one for the next draw."""
    fn, has_spare, spare = state.fn, state.at(_HAS_SPARE), state.at(_SPARE)
    result, had_spare = Variable(spare.load(_DOUBLE)), has_spare.load(I32).ne(0)
    spare.store(fn.constant(0.0, _DOUBLE))
    has_spare.store((~had_spare).convert("zext", "i32"))
    with fn.when(~had_spare):
        x, y, square = (Variable(fn.constant(0.0, _DOUBLE)) for _ in range(3))
        with fn.repeat_while(lambda: (square.get() >= 1) | square.get().eq(0)):
            x.set(2 * next_unit(state) - 1)
            y.set(2 * next_unit(state) - 1)
            square.set(x.get() * x.get() + y.get() * y.get())
        scale = fn.intrinsic("sqrt", -2 * fn.call("log", _DOUBLE, square.get()) / square.get())
        spare.store(scale * x.get())
        result.set(scale * y.get())
    return result.get()


def _exponential_of(unit: Reg) -> Reg:
    return -unit.fn.call("log", _DOUBLE, 1 - unit)


_Draw = Callable[..., Reg]
_COMMON: dict[str, _Draw] = {
    "random": next_unit,
    "uniform": lambda state, low, high: _exported(state.fn, "uniform", _DOUBLE, state, low, high - low),
    "poisson": lambda state, mean: _exported(state.fn, "poisson", I64, state, mean),
    "integers": functools.partial(_bounded, False),
    "randint": functools.partial(_bounded, True),
}
_LEGACY: dict[str, _Draw] = {
    "standard_normal": _polar_normal,
    "standard_exponential": lambda state: _exponential_of(next_unit(state)),
}
# The draws that are a function of another one and of their parameters.
_SCALED: dict[str, tuple[str, _Draw]] = {
    "uniform": ("random", lambda x, low, high: low + (high - low) * x),
    "normal": ("standard_normal", lambda x, mean, scale: mean + scale * x),
    "lognormal": ("standard_normal", lambda x, mean, scale: x.fn.call("exp", _DOUBLE, mean + scale * x)),
    "exponential": ("standard_exponential", lambda x, scale: scale * x),
}


@functools.cache
def _bitgen_offset() -> int:
    probe = np.random.RandomState(0)
    for offset in range(0, type(probe).__basicsize__ - _SPARE, 8):
        if ctypes.c_size_t.from_address(id(probe) + offset + _BITGEN_BYTES).value == id(probe) + offset:
            return offset
    raise AttributeError("RandomState is laid out in an unknown way")


def _state_of(generator: Any) -> int:
    if isinstance(generator, np.random.RandomState):
        return id(generator) + _bitgen_offset()
    return int(generator.bit_generator.ctypes.bit_generator.value)


def _one_draw(fn: Function, is_legacy: bool, name: str) -> _Draw:
    if name in _COMMON or not is_legacy:
        return _COMMON.get(name) or functools.partial(_exported, fn, name, _DOUBLE)
    base, scaled = _SCALED.get(name) or (name, lambda x: x)
    return lambda state, *parameters: scaled(_LEGACY[base](state), *parameters)


def _fill(stream: Stream, is_legacy: bool, name: str, out: Reg, count: Reg, *parameters: Reg) -> None:
    """Draws an array, by the fastest way that there is for it."""
    fn, state = out.fn, stream.bitgen

    def one_by_one(first: Reg | int, end: Reg) -> None:
        with fn.loop(first, end) as position:
            out.at(position, "i64").store(_one_draw(fn, is_legacy, name)(state, *parameters))

    if name == "permutation":
        array_draws.permutation(stream, out, count)
    elif name in ("integers", "randint"):
        low, high = parameters
        with fn.when(is_small := fn.binary("icmp ult", high - low - 2, 2**32 - 2)):
            array_draws.small_integers(stream, out, count, low, high - low, is_masked=is_legacy)
        with fn.when(~is_small):
            one_by_one(0, count)
    elif name in _SCALED or (is_legacy and name == "standard_exponential"):
        base, scaled = _SCALED.get(name) or ("random", _exponential_of)
        with fn.loop(0, count, array_draws.CHUNK) as first:
            part, size = out.at(first, "i64"), fn.intrinsic("smin", count - first, array_draws.CHUNK)
            _fill(stream, is_legacy, base, part, size)
            with fn.loop(0, size) as position:
                place = part.at(position, "double")
                place.store(scaled(place.load(_DOUBLE), *parameters))
    elif name == "random":
        with fn.loop(0, count, array_draws.CHUNK) as first:
            stream.units(out, first, fn.intrinsic("smin", first + array_draws.CHUNK, count))
    elif name == "standard_normal" and is_legacy:
        start = fn.intrinsic("smin", state.at(_HAS_SPARE).load(I32).ne(0).convert("zext", "i64"), count)
        one_by_one(0, start)
        with fn.loop(start, end := count - ((count - start) & 1), array_draws.CHUNK) as first:
            array_draws.polar_pairs(stream, out.at(first, "i64"), fn.intrinsic("smin", end - first, array_draws.CHUNK))
        one_by_one(end, count)
    elif name in array_draws.ZIGGURATS and isinstance(stream, Pcg64):
        array_draws.ziggurat(stream, out, count, name, _address(name))
    else:
        one_by_one(0, count)


class _Kind(NamedTuple):
    """`bits` is the class of the bit generator if the draw is of an array, and otherwise None."""

    is_legacy: bool
    name: str
    bits: type | None


def _native(kind: _Kind) -> tuple[int, MachineCode] | None:
    """The address of a function that gives NumPy's numbers, if there is one.

    It is `draw(state, *parameters)`, or for an array `draw(state, out, count, *parameters)`.
    """
    (is_legacy, name, bits), module = kind, Module(host_target())
    result, *parameters = (I64 if x is int else _DOUBLE for x in _types(name))
    fn = module.define("draw", VOID if bits else result, [PTR, *([PTR, I64] if bits else []), *parameters], True)
    try:
        if bits:
            _fill(_STREAMS.get(bits, Stream)(fn.args[0]), is_legacy, name, *fn.args[1:])
        fn.returns(None if bits else _one_draw(fn, is_legacy, name)(*fn.args))
        code = MachineCode(module, cached=False)
        return (code.address("draw"), code) if _passes_trial(kind, code.address("draw")) else None
    except (AttributeError, ImportError, OSError):
        return None


def _types(name: str) -> list[type]:
    return [int if name in _WHOLE else float, *map(type, _TRIALS[name])]


def _passes_trial(kind: _Kind, address: int) -> bool:
    is_legacy, name, bits = kind
    ours, theirs = (
        (np.random.RandomState if is_legacy else np.random.Generator)(make(1)) for make in [bits or _ANY] * 2
    )
    returned, *taken = (ctypes.c_int64 if x is int else ctypes.c_double for x in _types(name))
    state, trial = _state_of(ours), _TRIALS[name]
    for count in _TRIAL_SIZES if bits else _TRIAL_SIZES[:1]:
        wanted = getattr(theirs, name)(*trial, count)
        found = np.empty_like(wanted, returned)
        if bits:
            fill = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, *taken)(address)
            fill(state, found.ctypes.data, count, *trial)
        else:
            draw = ctypes.CFUNCTYPE(returned, ctypes.c_void_p, *taken)(address)
            found[:] = [draw(state, *trial) for _ in range(count)]
        if not np.array_equal(found, wanted):
            return False
    return bool(ours.normal() == theirs.normal())


_natives: dict[_Kind, tuple[int, MachineCode] | None] = {}
_holders: set[Drawing] = set()


def _tried(kind: _Kind) -> tuple[int, MachineCode] | None:
    if kind not in _natives:
        # If two threads both make it, the first stays: it may be running.
        with NATIVE.lock:
            _natives.setdefault(kind, _native(kind))
    return _natives[kind]


def _free_inherited_locks() -> None:
    """Releases the generators' locks in a forked child, which lacks the threads that held them.

    The forking thread holds none: it released its own before it ran Python.
    """
    while _holders:
        for lock, _ in _holders.pop()._wanted.values():
            lock._at_fork_reinit()


in_forked_child(_free_inherited_locks)


class Drawing:
    """Holds the locks of the generators that one run draws from, and releases them whenever Python is to run."""

    def __init__(
        self, draws: Sequence[Node], serve: Callable[[int, int], None], hosts: Sequence[Callable[..., Any]]
    ) -> None:
        self._draws, self._serve, self._hosts = draws, serve, hosts
        # By the id of a lock: it, and its generators, which must stay alive.
        self._wanted: dict[int, tuple[Any, list[Any]]] = {}
        self._held: list[Any] = []
        self._reserved: dict[random.Random, twister.Reservation] = {}

    def __call__(self, number: int, table: int) -> None:
        """A negative number asks for the function and the state of a draw."""
        if number >= 0:
            self.let_go()
            self._serve(number, table)
            return
        # Finding a generator may take its lock, to save its state. So none is held meanwhile, and then all are taken
        # in one order, so that two threads cannot each wait for the other.
        self._release()
        (ctypes.c_size_t * 2).from_address(table)[:] = self._source(self._draws[~number])
        for _, (lock, _) in sorted(self._wanted.items()):
            lock.acquire()
            self._held.append(lock)

    def _source(self, node: Node) -> list[Any]:
        generator = self._hosts[node.attrs["generator"]]()
        if isinstance(generator, random.Random):
            return self._reserve(generator, node.attrs["draw"])
        is_legacy = isinstance(generator, np.random.RandomState)
        bits = generator._bit_generator if is_legacy else generator.bit_generator
        stream = type(bits) if type(bits) in _STREAMS else _ANY
        kind, lock = _Kind(is_legacy, node.attrs["draw"], stream if node.output.shape else None), bits.lock
        # Where a trial fails, as it does if the state is laid out otherwise, the slower way may pass it.
        if not (native := _tried(kind) or _tried(kind._replace(bits=kind.bits and _ANY))):
            return [0, 0]
        self._wanted.setdefault(id(lock), (lock, []))[1].append(generator)
        _holders.add(self)
        return [native[0], _state_of(generator)]

    def _reserve(self, generator: random.Random, name: str) -> list[Any]:
        if not (function := twister.native_draw(generator, name)):
            return [0, 0]
        if generator not in self._reserved:
            self._reserved[generator] = twister.Reservation(generator)
        self._reserved[generator].open(name)
        return [function, self._reserved[generator].address]

    def _release(self) -> None:
        while self._held:
            self._held.pop().release()

    def let_go(self) -> None:
        for reservation in self._reserved.values():
            reservation.close()
        self._release()
        self._wanted.clear()
        _holders.discard(self)
