"""Random draws that kernels make without Python, from the very state of NumPy's generators.

A `Generator` draws through the C functions that NumPy exports for extensions. `RandomState` exports none, but its
algorithms are frozen, and are written out here. Each is used only after it has matched NumPy's stream in a trial.
`twister.py` has the draws of Python's own generator.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.backends.forking import NATIVE, in_forked_child
from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.llvm.builder import BOOL, I32, I64, PTR, VOID, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.jit import MachineCode, host_target
from tracer.backends.runtime import twister
from tracer.ir.graph import Node

_DOUBLE = Type("double")
# `bitgen_t` is a state and four functions. In a `RandomState` its address follows it, and then the spare normal.
_NEXT_DOUBLE, _BITGEN_BYTES = 3, 40
_HAS_SPARE, _SPARE = _BITGEN_BYTES + 8, _BITGEN_BYTES + 16
# Arguments for the trial of each draw. Their types are those of its parameters.
_TRIALS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["random", "standard_normal", "standard_exponential"], ()),
    **dict.fromkeys(["uniform", "normal", "lognormal"], (0.3, 1.7)),
    **{"exponential": (0.3,), "poisson": (12.5,), "integers": (-3, 1000), "randint": (-3, 1000)},
}
_WHOLE = ("poisson", "integers", "randint")


def _exported(fn: Function, name: str, result: Type, *args: Reg) -> Reg:
    library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
    address = ctypes.cast(getattr(library, f"random_{name}"), ctypes.c_void_p).value
    return fn.call(fn.constant(address or 0).convert("inttoptr", "ptr"), result, *args)


def _bounded(masked: bool, state: Reg, low: Reg, high: Reg) -> Reg:
    fn, slot = state.fn, state.fn.stack(I64)
    how = fn.constant(1), fn.constant(masked, BOOL).convert("zext", "i32"), slot
    _exported(fn, "bounded_uint64_fill", VOID, state, low, high - 1 - low, *how)
    return slot.load(I64)


def _unit(state: Reg) -> Reg:
    return state.fn.call(word(state, _NEXT_DOUBLE), _DOUBLE, word(state, 0))


def _polar_normal(state: Reg) -> Reg:
    """Marsaglia's polar method, which makes two normal numbers at a time and keeps one for the next draw."""
    fn, has_spare, spare = state.fn, state.at(_HAS_SPARE), state.at(_SPARE)
    result, had_spare = Variable(spare.load(_DOUBLE)), has_spare.load(I32).ne(0)
    spare.store(fn.constant(0.0, _DOUBLE))
    has_spare.store((~had_spare).convert("zext", "i32"))
    with fn.when(~had_spare):
        x, y, square = (Variable(fn.constant(0.0, _DOUBLE)) for _ in range(3))
        with fn.repeat_while(lambda: (square.get() >= 1) | square.get().eq(0)):
            x.set(2 * _unit(state) - 1)
            y.set(2 * _unit(state) - 1)
            square.set(x.get() * x.get() + y.get() * y.get())
        scale = fn.intrinsic("sqrt", -2 * fn.call("log", _DOUBLE, square.get()) / square.get())
        spare.store(scale * x.get())
        result.set(scale * y.get())
    return result.get()


def _old_exponential(state: Reg) -> Reg:
    return -state.fn.call("log", _DOUBLE, 1 - _unit(state))


_Draw = Callable[..., Reg]
_COMMON: dict[str, _Draw] = {
    "random": _unit,
    "uniform": lambda state, low, high: _exported(state.fn, "uniform", _DOUBLE, state, low, high - low),
    "poisson": lambda state, mean: _exported(state.fn, "poisson", I64, state, mean),
    "integers": functools.partial(_bounded, False),
    "randint": functools.partial(_bounded, True),
}
_LEGACY: dict[str, _Draw] = {
    "standard_normal": _polar_normal,
    "normal": lambda state, mean, scale: mean + scale * _polar_normal(state),
    "lognormal": lambda state, mean, scale: state.fn.call("exp", _DOUBLE, mean + scale * _polar_normal(state)),
    "standard_exponential": _old_exponential,
    "exponential": lambda state, scale: scale * _old_exponential(state),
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


def _native(is_legacy: bool, name: str) -> tuple[int, MachineCode] | None:
    """The address of `draw(state, *parameters)`, if there is one that gives NumPy's numbers."""
    ours, theirs = (np.random.RandomState(1) if is_legacy else np.random.default_rng(1) for _ in range(2))
    trial, module = _TRIALS[name], Module(host_target())
    kinds = [int if name in _WHOLE else float, *map(type, trial)]
    result, *parameters = (I64 if kind is int else _DOUBLE for kind in kinds)
    fn = module.define("draw", result, [PTR, *parameters], exported=True)
    try:
        draw = _COMMON.get(name) or (_LEGACY[name] if is_legacy else functools.partial(_exported, fn, name, result))
        fn.returns(draw(*fn.args))
        state = _state_of(ours)
    except (AttributeError, ImportError, OSError):
        return None
    code = MachineCode(module, cached=False)
    returned, *taken = (ctypes.c_int64 if kind is int else ctypes.c_double for kind in kinds)
    call = ctypes.CFUNCTYPE(returned, ctypes.c_void_p, *taken)(code.address("draw"))
    if [call(state, *trial) for _ in range(99)] != getattr(theirs, name)(*trial, size=99).tolist():
        return None
    return (code.address("draw"), code) if ours.normal() == theirs.normal() else None


_natives: dict[tuple[bool, str], tuple[int, MachineCode] | None] = {}
_holders: set[Drawing] = set()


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
        kind = is_legacy, node.attrs["draw"]
        if kind not in _natives:
            # If two threads both make it, the first stays: it may be running.
            with NATIVE.lock:
                _natives.setdefault(kind, _native(*kind))
        if not (native := _natives[kind]):
            return [0, 0]
        lock = (generator._bit_generator if is_legacy else generator.bit_generator).lock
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
