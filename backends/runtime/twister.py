"""The draws of Python's `random.Random`, for kernels to make without Python, from the same stream.

Python's generator has no lock but the GIL. So a kernel takes the GIL to *reserve* what is left of the generator's block
of 624 words, and uses a copy of those. Before Python runs again, it gives back the words that it has not used. If
another thread has drawn since, they are dropped, so that no word is ever used twice.
"""

from __future__ import annotations

import ctypes
import functools
import math
import random
import sys
from collections.abc import Callable
from typing import Any

from tracer.backends.forking import NATIVE
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.jit import MachineCode, host_target
from tracer.backends.runtime.bit_streams import TWISTER_WORDS, tempered, twist

_DOUBLE = Type("double")


class _Block(ctypes.Structure):
    """The state of the Mersenne Twister, as it follows the header of a `Random`."""

    _fields_ = (("index", ctypes.c_int32), ("words", ctypes.c_uint32 * TWISTER_WORDS))


class _State(ctypes.Structure):
    """What a draw gets: the address of the generator's block, the spare number of `gauss`, and the reserved words."""

    _fields_ = (
        *(("source", ctypes.c_size_t), ("spare", ctypes.c_double), ("has_spare", ctypes.c_int64)),
        *(("is_reserved", ctypes.c_int64), ("block", _Block)),
    )


def _define_reserve(module: Module) -> Function:
    fn = module.define("reserve", VOID, [PTR])
    (state,), lock = fn.args, fn.call("PyGILState_Ensure", I32)
    source = state.load(PTR)
    with fn.when(source.load(I32) >= TWISTER_WORDS):
        twist(source.at(_Block.words.offset))
        source.store(fn.constant(0, I32))
    fn.call("memcpy", PTR, state.at(_State.block.offset), source, fn.constant(ctypes.sizeof(_Block)))
    source.store(fn.constant(TWISTER_WORDS, I32))
    state.at(_State.is_reserved.offset).store(fn.constant(1))
    fn.call("PyGILState_Release", VOID, lock)
    fn.returns()
    return fn


def _define_give_back(module: Module) -> None:
    fn = module.define("give_back", VOID, [PTR], exported=True)
    source, own = fn.args[0].load(PTR), fn.args[0].at(_State.block.offset)
    index = own.load(I32)
    own.store(fn.constant(TWISTER_WORDS, I32))
    with fn.when(fn.call("memcmp", I32, source, own, fn.constant(ctypes.sizeof(_Block))).eq(0)):
        source.store(index)
    fn.returns()


def _word(state: Reg) -> Reg:
    """The next 32 bits, as an int64."""
    fn, block = state.fn, state.at(_State.block.offset)
    with fn.when(block.load(I32) >= TWISTER_WORDS, rarely=True):
        fn.call(fn.module.functions["reserve"], VOID, state)
    index = block.load(I32)
    block.store(index + 1)
    y = block.at(_Block.words.offset).at(index.convert("zext", "i64"), "i32").load(I32)
    return tempered(y).convert("zext", "i64")


def _unit(state: Reg) -> Reg:
    high = _word(state) >> 5
    return ((high << 26) + (_word(state) >> 6)).convert("sitofp", "double") * 2.0**-53


def _gauss(state: Reg, mean: Reg, scale: Reg) -> Reg:
    fn, has_spare, spare = state.fn, state.at(_State.has_spare.offset), state.at(_State.spare.offset)
    result, had_spare = Variable(spare.load(_DOUBLE)), has_spare.load(I64)
    has_spare.store(had_spare ^ 1)
    with fn.when(had_spare.eq(0)):
        angle = _unit(state) * math.tau
        radius = fn.intrinsic("sqrt", -2.0 * fn.call("log", _DOUBLE, 1.0 - _unit(state)))
        result.set(fn.call("cos", _DOUBLE, angle) * radius)
        spare.store(fn.call("sin", _DOUBLE, angle) * radius)
    return mean + result.get() * scale


def _randrange(state: Reg, start: Reg, stop: Reg) -> Reg:
    """The width must be positive, and fit in an int64."""
    fn, width = state.fn, stop - start
    bits, drawn = 64 - fn.call("llvm.ctlz.i64", I64, width, fn.constant(0, Type("i1"))), Variable(width)
    with fn.repeat_while(lambda: drawn.get() >= width):
        low = _word(state)
        with fn.when(bits <= 32):
            drawn.set(low >> 32 - bits)
        with fn.when(bits > 32):
            drawn.set(low | (_word(state) >> 64 - bits) << 32)
    return start + drawn.get()


# Each draw, and the arguments for its trials. Their types are those of its parameters.
_DRAWS: dict[str, tuple[Callable[..., Reg], list[tuple[Any, ...]]]] = {
    "random": (_unit, [()]),
    "uniform": (lambda state, low, high: low + (high - low) * _unit(state), [(0.3, 1.7)]),
    "expovariate": (lambda state, rate: -state.fn.call("log", _DOUBLE, 1.0 - _unit(state)) / rate, [(0.3,)]),
    "gauss": (_gauss, [(0.3, 1.7)]),
    "randrange": (_randrange, [(-3, 1000), (5, 2**40), (0, 1)]),
}


def _has_known_layout() -> bool:
    probe = random.Random(1)
    probe.random()
    if random.Random.__mro__[1].__basicsize__ < object.__basicsize__ + ctypes.sizeof(_Block):
        return False
    block = _Block.from_address(id(probe) + object.__basicsize__)
    return (*block.words, block.index) == probe.getstate()[1] and getattr(sys, "_is_gil_enabled", lambda: True)()


def _kinds(name: str) -> list[type]:
    """The types of a draw's result and parameters."""
    return [int if name == "randrange" else float, *map(type, _DRAWS[name][1][0])]


def define_draws(module: Module) -> None:
    _define_reserve(module)
    _define_give_back(module)
    for name, (draw, _) in _DRAWS.items():
        result, *parameters = (I64 if kind is int else _DOUBLE for kind in _kinds(name))
        fn = module.define(f"draw_{name}", result, [PTR, *parameters], exported=True)
        fn.returns(draw(*fn.args))


@functools.cache
def _code() -> MachineCode | None:
    if not _has_known_layout():
        return None
    define_draws(module := Module(host_target()))
    return MachineCode(module)


@functools.cache
def _give_back() -> Callable[[int], None]:
    code = _code()
    assert code
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(code.address("give_back"))


class Reservation:
    """One run's share of a generator. Its draws may use the state at `address` between `open` and `close`."""

    def __init__(self, generator: random.Random) -> None:
        self._generator: Any = generator
        self._state = _State(id(generator) + object.__basicsize__)
        self._state.block.index, self.address = TWISTER_WORDS, ctypes.addressof(self._state)
        self._has_spare = False

    def open(self, name: str) -> None:
        if name == "gauss" and not self._has_spare:
            spare, self._generator.gauss_next, self._has_spare = self._generator.gauss_next, None, True
            self._state.spare, self._state.has_spare = 0.0 if spare is None else spare, spare is not None

    def close(self) -> None:
        state = self._state
        if state.is_reserved:
            _give_back()(self.address)
        if state.has_spare:
            self._generator.gauss_next = state.spare
        state.is_reserved = state.has_spare = self._has_spare = False


@functools.cache
def _tried(name: str) -> int:
    # If two threads each built the code, that of one would be freed while it runs.
    with NATIVE.lock:
        code = _code()
    if not code:
        return 0
    ours, theirs = random.Random(1), random.Random(1)
    returned, *taken = (ctypes.c_int64 if kind is int else ctypes.c_double for kind in _kinds(name))
    call = ctypes.CFUNCTYPE(returned, ctypes.c_void_p, *taken)(address := code.address(f"draw_{name}"))
    trials, reservation = _DRAWS[name][1] * 399, Reservation(ours)
    reservation.open(name)
    agrees = [call(reservation.address, *x) for x in trials] == [getattr(theirs, name)(*x) for x in trials]
    reservation.close()
    return address if agrees and ours.getstate() == theirs.getstate() else 0


def _has_own_methods() -> bool:
    """Whether the methods that the draws go through are the standard library's, which a test may have patched."""
    methods = vars(random.Random)
    used = (methods.get(name) for name in ("randrange", "_randbelow"))
    are_own = all(getattr(method, "__globals__", None) is vars(random) for method in used)
    return are_own and "random" not in methods and "getrandbits" not in methods


def native_draw(generator: random.Random, name: str) -> int:
    """The address of `draw(state, *parameters)`, or 0 unless there is one that gives this generator's own numbers."""
    is_unpatched = list(vars(generator)) == ["gauss_next"] and _has_own_methods()
    return _tried(name) if is_unpatched else 0
