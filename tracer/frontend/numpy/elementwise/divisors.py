"""Greatest common divisors and least common multiples, of NumPy and of `math`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import call, implements
from tracer.frontend.core.refusals import IntOverflow
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor, Traced, TracedNumber, result
from tracer.frontend.numpy.basics.numbers import number, to_int
from tracer.frontend.numpy.basics.operands import is_integer, require, tensor, type_of
from tracer.frontend.numpy.basics.ufuncs import rule, select
from tracer.frontend.numpy.elementwise.bits import magnitude
from tracer.ir.graph import INT64


@rule(np.gcd)
def _gcd(first: Tensor, second: Tensor) -> Tensor:
    """Euclid's algorithm on all elements at once. A finished element stays unchanged, since NumPy's `n % 0` is 0."""
    trace, start = current(), list(map(tensor, np.broadcast_arrays(magnitude(first), magnitude(second))))
    region, values = trace.new_region(is_loop=True), [x.value for x in start]
    with trace.inside(region):
        a, b = (result(trace.input(value.type)) for value in values)
        rest = a % b
        region.graph.outputs = [rest.any().value, select(b == 0, a, b).value, rest.value]
    return result(trace.node("while", start[1].any().value, *values, regions=[region.graph]).outputs[0])


@rule(np.lcm)
def _lcm(a: Tensor, b: Tensor) -> Any:
    return magnitude(a) // _gcd(a, b) * magnitude(b)


def _integers(given: tuple[Any, ...]) -> list[Tensor]:
    if not all(is_integer(x) or type_of(x) is bool for x in given):
        raise TypeError("only integers have common divisors and multiples")
    return [tensor(to_int(x) if isinstance(x, Traced) else int(x), INT64) for x in given]


@implements(math.gcd)
def _math_gcd(*integers: Traced | int) -> TracedNumber:
    divisor = functools.reduce(functools.partial(call, np.gcd), _integers(integers), tensor(0))
    require(divisor >= 0, IntOverflow())
    return number(divisor, math.gcd, *integers)


@implements(math.lcm)
def _math_lcm(*integers: Traced | int) -> Any:
    multiple: Any = 1
    for x in _integers(integers):
        multiple = abs(multiple * to_int(x // np.gcd(x, multiple)))
    return multiple
