"""Draws of whole arrays, in NumPy's own stream: each takes the words that NumPy would, in the same order.

A draw that rejects some words asks for as many as it still needs results, and again until it is done. So it never takes
a word too many. Each function here fills `count` elements at `out`.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tracer.backends.kernels.llvm.builder import BOOL, DOUBLE, I32, I64, Reg, Variable
from tracer.backends.runtime.bit_streams import Pcg64, Stream

# This many elements at a time stay in the first cache.
CHUNK = 1024
_LAYERS = 256


@contextmanager
def _next_words(stream: Stream, needed: Callable[[], Reg]) -> Iterator[Reg]:
    """Runs the enclosed code on one word after another, for as long as `needed` results are missing."""
    fn = stream.bitgen.fn
    words = fn.stack(I32, CHUNK)
    with fn.repeat_while(lambda: needed() > 0):
        stream.words(words, fn.constant(0), count := fn.intrinsic("smin", needed(), CHUNK))
        with fn.loop(0, count) as position:
            yield words.at(position, "i32").load(I32).convert("zext", "i64")


def _mask_for(greatest: Reg) -> Reg:
    fn = greatest.fn
    return fn.constant(-1).lshr(fn.call("llvm.ctlz.i64", I64, greatest, fn.constant(0, BOOL)))


def small_integers(stream: Stream, out: Reg, count: Reg, low: Reg, width: Reg, is_masked: bool) -> None:
    """From `low` on, for a `width` from 2 to `2**32 - 1`. `RandomState` masks, and `Generator` has Lemire's method."""
    done = Variable(count.like(0))
    mask, threshold = _mask_for(width - 1), count.fn.binary("urem", 2**32 - width, width)
    with _next_words(stream, lambda: count - done.get()) as bits:
        value = bits & mask if is_masked else (bits * width).lshr(32)
        is_kept = value < width if is_masked else (bits * width & 2**32 - 1) >= threshold
        out.at(done.get(), "i64").store(low + value)
        done.set(done.get() + is_kept.convert("zext", "i64"))


def permutation(stream: Stream, out: Reg, count: Reg) -> None:
    """Fisher and Yates's shuffle. A word that is rejected swaps an element with itself, which spares a branch."""
    with count.fn.loop(0, count) as position:
        out.at(position, "i64").store(position)
    last = Variable(count - 1)
    with _next_words(stream, last.get) as bits:
        other = bits & _mask_for(last.get())
        places = [out.at(n, "i64") for n in (last.get(), count.fn.intrinsic("smin", other, last.get()))]
        for place, value in zip(places, [place.load(I64) for place in reversed(places)]):
            place.store(value)
        last.set(last.get() - (other <= last.get()).convert("zext", "i64"))


def polar_pairs(stream: Stream, out: Reg, count: Reg) -> None:
    """The normal numbers of `RandomState`, for an even `count`."""
    fn, done = count.fn, Variable(count.like(0))

    def point(position: Reg) -> list[Reg]:
        return [out.at(position + n, "double").load(DOUBLE) for n in range(2)]

    with fn.repeat_while(lambda: done.get() < count):
        stream.units(out, first := done.get(), count)
        with fn.loop(first, count, 2) as position:
            x, y = (2 * unit - 1 for unit in point(position))
            for n, part in enumerate((x, y)):
                out.at(done.get() + n, "double").store(part)
            square = x * x + y * y
            done.set(done.get() + 2 * ((square < 1) & square.ne(0)).convert("zext", "i64"))
    with fn.loop(0, count, 2) as position:
        x, y = point(position)
        square = x * x + y * y
        scale = fn.intrinsic("sqrt", -2 * fn.call("log", DOUBLE, square) / square)
        for n, part in enumerate((y, x)):
            out.at(position + n, "double").store(scale * part)


class Ziggurat(NamedTuple):
    """How one of NumPy's ziggurats reads a word: where the layer's byte and the magnitude start, and the sign's bit."""

    layer: int
    magnitude: int
    bits: int
    sign: int | None = None


ZIGGURATS = {"standard_normal": Ziggurat(0, 9, 52, 8), "standard_exponential": Ziggurat(3, 11, 53)}


@functools.cache
def _layers(kind: Ziggurat, address: int) -> tuple[list[float], list[int]]:
    """For each layer, its width and a magnitude below which one word is enough.

    NumPy does not export its tables. They are found by calling its function at `address` with chosen words.
    """
    pending: list[int] = []
    next_word = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _: pending.pop() if pending else 0)
    next_unit = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(lambda _: (pending and pending.pop()) or 0.5)
    addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in (next_word, next_unit)]
    bitgen = (ctypes.c_void_p * 5)(None, addresses[0], None, addresses[1], None)
    draw = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(address)

    def drawn(layer: int, magnitude: int) -> tuple[float, bool]:
        pending[:] = [0, layer << kind.layer | magnitude << kind.magnitude]
        return draw(bitgen), bool(pending)

    widths = [drawn(layer, 1)[0] for layer in range(_LAYERS)]
    guesses = [int(min(1, widths[n - 1] / widths[n]) * (1 - 1e-9) * 2**kind.bits) for n in range(_LAYERS)]
    return widths, [guess * drawn(layer, guess)[1] for layer, guess in enumerate(guesses)]


def ziggurat(stream: Pcg64, out: Reg, count: Reg, name: str, address: int) -> None:
    """99 in 100 numbers take one word. For the others, NumPy's function at `address` starts again from that word."""
    fn, kind, state = count.fn, ZIGGURATS[name], Variable(stream.current())
    widths = fn.module.table(fn, f"{name}.widths", "double", _layers(kind, address)[0])
    limits = fn.module.table(fn, f"{name}.limits", "i64", _layers(kind, address)[1])
    with fn.loop(0, count) as position:
        before = state.get()
        state.set(stream.after(before))
        bits = stream.output(state.get())
        layer, magnitude = bits.lshr(kind.layer) & _LAYERS - 1, bits.lshr(kind.magnitude) & 2**kind.bits - 1
        value = (magnitude.convert("sitofp", "double") * widths.at(layer, "double").load(DOUBLE)).bits()
        out.at(position, "i64").store(value if kind.sign is None else value | bits.lshr(kind.sign) << 63)
        with fn.when(magnitude >= limits.at(layer, "i64").load(I64), rarely=True):
            stream.place.store(before)
            function = fn.constant(address).convert("inttoptr", "ptr")
            out.at(position, "i64").store(fn.call(function, DOUBLE, stream.bitgen))
            state.set(stream.current())
    stream.place.store(state.get())
