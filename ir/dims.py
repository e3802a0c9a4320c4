"""Integer expressions over symbols: the sizes of arrays, and the indices inside kernels.

A `Dim` is an int or a polynomial whose factors are symbols, floor divisions, minima and maxima. Arithmetic keeps
polynomials in one normal form, so `==` compares structure. `a % b` is written `a - b * (a // b)`, which lets an
index that was taken apart for a reshape cancel back into one piece.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True)
class Symbol:
    """An integer known only at run time, between inclusive bounds (None: unbounded)."""

    name: str
    low: Dim | None = 0
    high: Dim | None = None
    dim: Expr = field(init=False, compare=False, repr=False)
    depth: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max(_depth(self.low), _depth(self.high)))
        object.__setattr__(self, "dim", Expr({(self,): 1}))

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


class Call:
    """A factor that is not a polynomial: `op` is "//", "min" or "max"."""

    def __init__(self, op: str, left: Dim, right: Dim) -> None:
        self.op, self.left, self.right = op, left, right
        self.depth = 1 + max(_depth(left), _depth(right))
        self.name = f"({_grouped(left)} // {_grouped(right)})" if op == "//" else f"{op}({left}, {right})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and (self.op, self.left, self.right) == (other.op, other.left, other.right)

    def __hash__(self) -> int:
        return hash(self.name)


Factor: TypeAlias = Symbol | Call
Terms: TypeAlias = dict[tuple[Factor, ...], int]


class Expr:
    """A polynomial that is not a constant: a coefficient for each sorted product of factors."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash: int | None = None
        # The results of `linear`, by factor.
        self.slopes: dict[Factor, tuple[Dim, Dim] | None] = {}

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"the symbolic size {self} has no truth value")

    def __repr__(self) -> str:
        text = ""
        for product, coefficient in sorted(self.terms.items(), key=lambda t: (t[1] < 0, not t[0], _names(t[0]))):
            scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not product else []
            text += (" - " if coefficient < 0 else " + ") + "*".join(scale + _names(product))
        return text[3:] if text.startswith(" + ") else "-" + text[3:]

    @functools.cached_property
    def factors(self) -> frozenset[Factor]:
        return frozenset(factor for product in self.terms for factor in product)

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        calls = (symbols(f.left, f.right) for f in self.factors if isinstance(f, Call))
        return frozenset(f for f in self.factors if isinstance(f, Symbol)).union(*calls)

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int) and not other:
            return self
        terms = dict(self.terms)
        for product, coefficient in _terms(other).items():
            terms[product] = terms.get(product, 0) + coefficient
        return _from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else _from_terms({p: c * other for p, c in self.terms.items()})
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                product = tuple(sorted(left + right, key=lambda factor: factor.name)) if right else left
                terms[product] = terms.get(product, 0) + a * b
        return _from_terms(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
_NO_SYMBOLS: frozenset[Symbol] = frozenset()


def _names(product: tuple[Factor, ...]) -> list[str]:
    return [factor.name for factor in product]


def _grouped(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) or as_symbol(dim) else f"({dim})"


def _depth(dim: Dim | None) -> int:
    return max(factor.depth for factor in dim.factors) if isinstance(dim, Expr) else 0


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def _from_terms(terms: Terms) -> Dim:
    if 0 in terms.values():
        terms = {product: coefficient for product, coefficient in terms.items() if coefficient}
    return Expr(terms) if any(terms) else terms.get((), 0)


def _sole_factor(dim: Dim) -> Factor | None:
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((product, coefficient),) = dim.terms.items()
        if len(product) == 1 and coefficient == 1:
            return product[0]
    return None


def as_symbol(dim: Dim) -> Symbol | None:
    factor = _sole_factor(dim)
    return factor if isinstance(factor, Symbol) else None


def symbols(*dims: Dim) -> frozenset[Symbol]:
    found = [dim.symbols for dim in dims if isinstance(dim, Expr)]
    return found[0] if len(found) == 1 else _NO_SYMBOLS.union(*found)


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


def dot(left: Iterable[Dim], right: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.add, map(operator.mul, left, right), 0)


def dense_strides(shape: Shape) -> Shape:
    """The strides of a C-ordered array, in elements."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def _without(product: tuple[Factor, ...], factors: tuple[Factor, ...]) -> tuple[Factor, ...] | None:
    rest = list(product)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _long_division(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """A quotient and a remainder: the terms that `divisor` goes into exactly, and the others."""
    lead, scale = max(_terms(divisor).items(), key=lambda term: (len(term[0]), _names(term[0])))
    quotient: Dim = 0
    for _ in range(len(_terms(dividend))):
        multiples = [
            (rest, coefficient // scale)
            for product, coefficient in _terms(dividend).items()
            if coefficient and coefficient % scale == 0 and (rest := _without(product, lead)) is not None
        ]
        if not multiples:
            break
        part = _from_terms(dict([max(multiples, key=lambda term: len(term[0]))]))
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient, dividend


@functools.lru_cache(maxsize=4096)
def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int):
        if divisor == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        if isinstance(dividend, int):
            return dividend // divisor
        if divisor < 0:
            return -dividend // -divisor
    quotient, rest = _long_division(dividend, divisor)
    if rest == 0:
        return quotient
    if isinstance(divisor, int):
        low, high = lower_bound(rest), upper_bound(rest)
        if high - low < divisor and low // divisor == high // divisor:
            return quotient + int(low // divisor)
        common = math.gcd(divisor, *_terms(rest).values())
        rest, divisor = _from_terms({p: c // common for p, c in _terms(rest).items()}), divisor // common
    elif proves(rest, 0) and proves(divisor - 1, rest):
        return quotient
    elif proves(-1, rest) and proves(divisor + rest, 0):
        return quotient - 1
    inner = _sole_factor(rest)
    if isinstance(inner, Call) and inner.op == "//" and proves(inner.right, 1) and proves(divisor, 1):
        return quotient + inner.left // (inner.right * divisor)
    return quotient + Expr({(Call("//", rest, divisor),): 1})


def minimum(a: Dim, b: Dim) -> Dim:
    return a if proves(b, a) else b if proves(a, b) else Expr({(Call("min", *sorted((a, b), key=str)),): 1})


def maximum(a: Dim, b: Dim) -> Dim:
    return a if proves(a, b) else b if proves(b, a) else Expr({(Call("max", *sorted((a, b), key=str)),): 1})


_CALLS: dict[str, Callable[[Dim, Dim], Dim]] = {"//": operator.floordiv, "min": minimum, "max": maximum}


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    if isinstance(dim, int) or not any(symbol in values for symbol in dim.symbols):
        return dim

    def replaced(factor: Factor) -> Dim:
        if isinstance(factor, Symbol):
            return values.get(factor, factor.dim)
        return _CALLS[factor.op](substitute(factor.left, values), substitute(factor.right, values))

    return dot((product(map(replaced, factors)) for factors in dim.terms), dim.terms.values())


def evaluate(dim: Dim, values: Mapping[Symbol, Dim]) -> int:
    result = substitute(dim, values)
    if isinstance(result, Expr):
        raise ValueError(f"no value for the symbolic size {result}")
    return result


def as_python(dim: Dim, names: Mapping[Symbol, str]) -> str:
    """The expression as Python source, with the given text for each symbol."""

    def text(factor: Factor) -> str:
        if isinstance(factor, Symbol):
            return names[factor]
        left, right = as_python(factor.left, names), as_python(factor.right, names)
        return f"(({left}) // ({right}))" if factor.op == "//" else f"{factor.op}({left}, {right})"

    terms = ([*map(text, factors), *([str(c)] if c != 1 or not factors else [])] for factors, c in _terms(dim).items())
    return " + ".join(" * ".join(term) for term in terms)


def linear(dim: Dim, factor: Factor) -> tuple[Dim, Dim] | None:
    """`slope` and `rest`, both free of `factor`, with `dim == slope * factor + rest`; None if there are none."""
    if not isinstance(dim, Expr):
        return 0, dim
    if factor not in dim.slopes:
        dim.slopes[factor] = _linear(dim, factor)
    return dim.slopes[factor]


def _linear(dim: Expr, factor: Factor) -> tuple[Dim, Dim] | None:
    slope: Terms = {}
    rest: Terms = {}
    for factors, coefficient in _terms(dim).items():
        others = _without(factors, (factor,))
        if others is not None and factor in others:
            return None
        if any(isinstance(f, Call) and factor in symbols(f.left, f.right) for f in factors):
            return None
        if others is None:
            rest[factors] = coefficient
        else:
            slope[others] = coefficient
    return _from_terms(slope), _from_terms(rest)


def never_divides_by_zero(dim: Dim) -> bool:
    pending = [dim]
    while pending:
        part = pending.pop()
        for factor in part.factors if isinstance(part, Expr) else ():
            if isinstance(factor, Call):
                if factor.op == "//" and not proves(factor.right, 1):
                    return False
                pending += [factor.left, factor.right]
    return True


def at_worst(dim: Dim, symbol: Symbol) -> Dim | None:
    """A lower bound in which a symbol is replaced by one end of its range, if there is one."""
    if (parts := linear(dim, symbol)) is None:
        return None
    slope, rest = parts
    end = symbol.low if proves(slope, 0) else symbol.high if proves(0, slope) else None
    return None if end is None else slope * end + rest


# Each `min`, `max` or quotient that a bound looks into doubles the work.
_MOST_CALLS_OPENED = 6


@functools.lru_cache(maxsize=16384)
def proves(greater: Dim, lesser: Dim) -> bool:
    """Whether the symbols' bounds show that `greater >= lesser`."""
    return lower_bound(greater - lesser) >= 0


def upper_bound(dim: Dim) -> float:
    return -lower_bound(-dim)


@functools.lru_cache(maxsize=16384)
def lower_bound(dim: Dim) -> float:
    """An int, or -inf. Factors are replaced by their bounds, deepest first, so that `i < n` shows `n - i > 0`."""
    if isinstance(dim, int):
        return dim
    factor = max(dim.factors, key=lambda f: (f.depth, f.name))
    parts = linear(dim, factor)
    if parts is None or sum(isinstance(f, Call) for f in dim.factors) > _MOST_CALLS_OPENED:
        return _termwise_lower_bound(dim)
    slope, rest = parts
    rising = lower_bound(slope) >= 0
    if not rising and upper_bound(slope) > 0:
        return _termwise_lower_bound(dim)
    if isinstance(factor, Symbol):
        end = factor.low if rising else factor.high
        return -math.inf if end is None else lower_bound(slope * end + rest)
    if factor.op == "//":
        return _lower_bound_with_quotient(slope, factor, rest, rising)
    both = lower_bound(slope * factor.left + rest), lower_bound(slope * factor.right + rest)
    return max(both) if rising == (factor.op == "max") else min(both)


def _lower_bound_with_quotient(slope: Dim, quotient: Call, rest: Dim, rising: bool) -> float:
    dividend, divisor = quotient.left, quotient.right
    if lower_bound(divisor) < 1:
        return -math.inf
    # divisor * quotient lies between dividend - divisor + 1 and dividend.
    end = dividend - divisor + 1 if rising else dividend
    bounds = [-math.inf]
    if isinstance(divisor, int):
        scaled = lower_bound(slope * end + rest * divisor)
        bounds.append(scaled if math.isinf(scaled) else -(-scaled // divisor))
    elif (parts := _long_division(slope, divisor))[1] == 0:
        bounds.append(lower_bound(parts[0] * end + rest))
    if proves(dividend, 0):
        bounds.append(lower_bound(rest if rising else slope * dividend + rest))
    return max(bounds)


def _termwise_lower_bound(dim: Expr) -> float:
    total: float = 0
    for factors, coefficient in dim.terms.items():
        lows = [lower_bound(Expr({(factor,): 1})) for factor in factors]
        if len(factors) == 1 and coefficient < 0 and len(dim.terms) > 1:
            total += coefficient * upper_bound(Expr({factors: 1}))
        elif factors and (coefficient < 0 or min(lows) < 0):
            return -math.inf
        else:
            total += coefficient * math.prod(lows)
    return total
