"""Short transforms in registers, and the passes that apply them to a working array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracer.backends.kernels.cpu.fourier.plans import roots
from tracer.backends.kernels.llvm.builder import I64, PTR, VOID, Function, Module, Operand, Reg, Type


@dataclass(frozen=True)
class Complex:
    real: Reg
    imag: Reg

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, real: Operand, imag: Operand) -> Complex:
        fn = self.real.fn
        return Complex(
            fn.intrinsic("fmuladd", self.real, real, -(self.imag * imag)),
            fn.intrinsic("fmuladd", self.real, imag, self.imag * real),
        )

    def scaled(self, factor: float) -> Complex:
        return self if factor == 1 else Complex(self.real * factor, self.imag * factor)

    def plus_scaled(self, other: Complex, factor: float) -> Complex:
        fused = functools.partial(self.real.fn.intrinsic, "fmuladd")
        return Complex(fused(other.real, factor, self.real), fused(other.imag, factor, self.imag))

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def swapped(self) -> Complex:
        """Exchanges the two parts. Doing so before and after the forward transform gives the inverse one."""
        return Complex(self.imag, self.real)


def transformed(items: Sequence[Complex]) -> list[Complex]:
    """The discrete Fourier transform of a few items. Their number is odd, or a power of two."""
    count = len(items)
    if count % 2:
        return _of_odd_count(items)
    turns = roots(np.arange(count // 2), count)
    evens, odds = transformed(items[::2]), transformed(items[1::2])
    odds = [z if w == 1 else z.over_i() if w == -1j else z.times(w.real, w.imag) for z, w in zip(odds, turns)]
    return [*map(operator.add, evens, odds), *map(operator.sub, evens, odds)]


def _of_odd_count(items: Sequence[Complex]) -> list[Complex]:
    """The transform of an odd number of items, in pairs: items `j` and `-j` have equal cosines and opposite sines."""
    count, near = len(items), range(1, len(items) // 2 + 1)
    sums, differences = ([combine(items[j], items[-j]) for j in near] for combine in (operator.add, operator.sub))
    results = [functools.reduce(operator.add, sums, items[0])] * count
    for k in near:
        turns = roots(k * np.array(near), count)
        even, odd = items[0], differences[0].scaled(turns[0].imag)
        for total, turn in zip(sums, turns):
            even = even.plus_scaled(total, turn.real)
        for difference, turn in zip(differences[1:], turns[1:]):
            odd = odd.plus_scaled(difference, turn.imag)
        results[k], results[-k] = even - odd.over_i(), even + odd.over_i()
    return results


def pass_function(module: Module, vector: Type, radix: int, is_last: bool) -> Function:
    """`(data, count, apart, twiddles)` goes over `count` pairs of vectors. A butterfly's are `apart` pairs apart."""
    name = f"butterflies.{radix}.{vector.mangled}" + ".last" * is_last
    if name not in module.functions:
        fn = module.define(name, VOID, [PTR, I64, I64, PTR])
        data, count, given, twiddles = fn.args
        fn.attributes += " noinline"
        apart, scalar = fn.constant(1) if is_last else given, Type(vector.scalar)
        with fn.loop(0, count, apart * radix) as block, fn.loop(0, apart) as j:
            first = data.at((block + j) * 2, str(vector))
            reals = [first.at(apart * (2 * n), str(vector)) for n in range(radix)]
            places = [(real, real.at(1, str(vector))) for real in reals]
            own = twiddles.at(j * (2 * (radix - 1)), vector.scalar)
            for n, z in enumerate(transformed([Complex(a.load(vector), b.load(vector)) for a, b in places])):
                if n and not is_last:
                    z = z.times(*(own.at(2 * n - back, vector.scalar).load(scalar) for back in (2, 1)))
                places[n][0].store(z.real)
                places[n][1].store(z.imag)
        fn.returns()
    return module.functions[name]
