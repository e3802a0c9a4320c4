"""The bits of NumPy's generators, many at a time.

A `Stream` asks the generator for each word, as NumPy does. For the two generators that nearly all programs use, the
subclasses step its state themselves, in registers or in vectors. `bitgen` is the address of NumPy's `bitgen_t`.
"""

from __future__ import annotations

from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.llvm.builder import DOUBLE, I32, I64, Reg, Type, Variable

# The functions that follow the state in a `bitgen_t`.
_NEXT_32, _NEXT_DOUBLE = 2, 3
_WIDE = Type("i128")
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_SIDE_BY_SIDE, _LANES = 4, 16
TWISTER_WORDS, _TWISTER_SHIFT = 624, 397


def next_unit(bitgen: Reg) -> Reg:
    return bitgen.fn.call(word(bitgen, _NEXT_DOUBLE), DOUBLE, word(bitgen, 0))


class Stream:
    def __init__(self, bitgen: Reg) -> None:
        self.bitgen, self._fn, self._state = bitgen, bitgen.fn, word(bitgen, 0)

    def units(self, out: Reg, first: Reg, end: Reg) -> None:
        """Stores floats from 0 to 1."""
        with self._fn.loop(first, end) as position:
            out.at(position, "double").store(next_unit(self.bitgen))

    def words(self, out: Reg, first: Reg, end: Reg) -> None:
        """Stores words of 32 bits."""
        with self._fn.loop(first, end) as position:
            out.at(position, "i32").store(self._fn.call(word(self.bitgen, _NEXT_32), I32, self._state))


class Pcg64(Stream):
    """A step is `state * multiplier + increment` in 128 bits. The halves of a word of 64 bits make two of 32."""

    def __init__(self, bitgen: Reg) -> None:
        super().__init__(bitgen)
        self.place, self._has_half = word(self._state, 0), self._state.at(8)
        self._increment = self.place.at(16).load(_WIDE)

    def current(self) -> Reg:
        return self.place.load(_WIDE)

    def after(self, state: Reg, steps: int = 1) -> Reg:
        powers: list[int] = [_MULTIPLIER**n for n in range(steps + 1)]
        return state * powers[-1] + self._increment * sum(powers[:-1])

    @staticmethod
    def output(state: Reg) -> Reg:
        high = state.lshr(64).convert("trunc", "i64")
        mixed = high ^ state.convert("trunc", "i64")
        return state.fn.intrinsic("fshr", mixed, mixed, high.lshr(58))

    def _in_groups(self, out: Reg, count: Reg, is_unit: bool) -> Reg:
        """Stores about `count` values of 8 bytes, and returns how many. Each of a group starts from the same state."""
        state, whole = Variable(self.current()), self._fn.intrinsic("smax", count, 0) & -_SIDE_BY_SIDE
        with self._fn.loop(0, whole, _SIDE_BY_SIDE) as position:
            before = state.get()
            for n in range(_SIDE_BY_SIDE):
                state.set(self.after(before, n + 1))
                bits = self.output(state.get())
                value = bits.lshr(11).convert("sitofp", "double") * 2.0**-53 if is_unit else bits
                out.at(position + n, "i64").store(value)
        self.place.store(state.get())
        return whole

    def units(self, out: Reg, first: Reg, end: Reg) -> None:
        super().units(out, first + self._in_groups(out.at(first, "double"), end - first, is_unit=True), end)

    def words(self, out: Reg, first: Reg, end: Reg) -> None:
        start = self._fn.intrinsic("smin", first + self._has_half.load(I32).ne(0).convert("zext", "i64"), end)
        super().words(out, first, start)
        # The generator makes the last ones itself, and so is left with the same spare half as in NumPy.
        super().words(out, start + 2 * self._in_groups(out.at(start, "i32"), (end - start - 1) >> 1, False), end)


def twist(words: Reg) -> None:
    """Replaces a block of the Mersenne Twister by the next."""
    fn, turn = words.fn, TWISTER_WORDS - _TWISTER_SHIFT
    # Within each stretch, neither the next word nor the far one passes the end of the block.
    for first, end in ((0, turn), (turn, TWISTER_WORDS - 1), (TWISTER_WORDS - 1, TWISTER_WORDS)):
        whole = end - (end - first) % _LANES
        for start, stop, lanes in ((first, whole, _LANES), (whole, end, 1)):
            with fn.loop(start, stop, lanes) as k:
                shifts = ((first + n) % TWISTER_WORDS - first for n in (0, 1, _TWISTER_SHIFT))
                here, following, far = (words.at(k + shift, "i32").load(Type("i32", lanes)) for shift in shifts)
                mixed = (here & -(2**31)) | (following & 2**31 - 1)
                words.at(k, "i32").store(far ^ mixed.lshr(1) ^ (-(mixed & 1) & 0x9908B0DF))


def tempered(y: Reg) -> Reg:
    y ^= y.lshr(11)
    y ^= (y << 7) & 0x9D2C5680
    y ^= (y << 15) & 0xEFC60000
    return y ^ y.lshr(18)


class Mt19937(Stream):
    """The state is a block of words and the position in it. A float takes two words."""

    def words(self, out: Reg, first: Reg, end: Reg) -> None:
        fn, index, done = self._fn, self._state.at(TWISTER_WORDS, "i32"), Variable(first)
        with fn.repeat_while(lambda: done.get() < end):
            with fn.when(fn.binary("icmp uge", index.load(I32), TWISTER_WORDS)):
                twist(self._state)
                index.store(fn.constant(0, I32))
            used = index.load(I32).convert("zext", "i64")
            count = fn.intrinsic("smin", TWISTER_WORDS - used, end - done.get())
            for start, stop, lanes in ((0, count & -_LANES, _LANES), (count & -_LANES, count, 1)):
                with fn.loop(start, stop, lanes) as n:
                    y = self._state.at(used + n, "i32").load(Type("i32", lanes))
                    out.at(done.get() + n, "i32").store(tempered(y))
            index.store((used + count).convert("trunc", "i32"))
            done.set(done.get() + count)

    def units(self, out: Reg, first: Reg, end: Reg) -> None:
        fn, whole = self._fn, end - ((end - first) & _LANES - 1)
        self.words(out, 2 * first, 2 * end)
        for start, stop, lanes in ((first, whole, _LANES), (whole, end, 1)):
            with fn.loop(start, stop, lanes) as position:
                pairs = out.at(position, "i64").load(Type(I64.scalar, lanes))
                halves = (pairs & 2**32 - 1).lshr(5), pairs.lshr(38)
                high, low = (half.convert("trunc", "i32").convert("sitofp", "double") for half in halves)
                out.at(position, "i64").store((high * 2.0**26 + low) * 2.0**-53)
