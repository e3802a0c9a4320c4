"""The hash and the equality of the keys of tables. As in Python, numbers of any type are one key if they are equal."""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from tracer.frontend.control.branches import truth
from tracer.frontend.control.schemas import Alternatives, identity_of, number_type
from tracer.frontend.core.dispatch import shallow
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.values import Tensor, Traced
from tracer.frontend.numpy.basics.operands import require, tensor
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.frontend.objects.proxies import python_type
from tracer.ir.graph import FLOAT64, INT64

HASH_BITS = 32
# Multiplying by this odd number, which is 2**64 over the golden ratio, carries each bit into the upper ones.
_SCRAMBLER = 0x9E3779B97F4A7C15


def is_label(item: object) -> bool:
    """Whether `item` is a constant that a table can hold beside numbers."""
    return item is None or type(item) is str


def fingerprint(key: object) -> Hashable:
    """Something that is equal for two stand-ins only if they are the same key in every call."""
    if isinstance(key, Alternatives):
        return Alternatives, key.tag, *map(fingerprint, key.options)
    if isinstance(key, tuple):
        return type(key), *map(fingerprint, key)
    return key.value if isinstance(key, Traced) and number_type(key) else identity_of(key)


def _exactly(x: Tensor) -> tuple[Any, Any]:
    """A number as the sum of an int64 and a float64, which are the same two for equal numbers of any type."""
    if x.dtype.kind != "f":
        whole = tensor(x, INT64)
        return whole, select(whole < 0, 2.0**64, 0.0) if x.dtype == np.uint64 else 0.0
    x = tensor(x, FLOAT64)
    is_whole = (np.floor(x) == x) & (x >= -(2.0**63)) & (x < 2.0**64)
    rest = select(is_whole, select(x >= 2.0**63, 2.0**64, 0.0), x)
    return tensor(select(is_whole, x - rest, 0.0), INT64), rest


def _scrambled(word: Any) -> Any:
    return (word ^ (word >> 32)) * _SCRAMBLER


@shallow
def _word(key: object) -> Any:
    """64 bits that equal keys share."""
    if isinstance(key, tuple) and type(key).__eq__ is tuple.__eq__ and type(key).__hash__ is tuple.__hash__:
        return functools.reduce(lambda so_far, part: _scrambled(so_far) + _word(part), key, tensor(len(key), np.uint64))
    if is_label(key):
        return tensor(zlib.crc32(ascii(key).encode()), np.uint64)
    if not (kind := number_type(key)) or np.dtype(kind).kind == "c":
        refuse(f"a dict or a set that has computed keys cannot have a {python_type(key).__name__} as a key")
    x = tensor(key)
    word = _exactly(x)[0]
    if x.dtype.kind == "f":
        require(x == x, Deoptimize("a key is NaN, which only the very same object matches"))
        mantissa, exponent = np.frexp(select((word == 0) & np.isfinite(x), tensor(x, FLOAT64), 0.0))
        word = word + (tensor(mantissa * 2.0**53, INT64) << 10) + exponent
    return tensor(word, np.uint64)


def hashed(key: object) -> Tensor:
    """A uint64 of `HASH_BITS` bits. Refuses what cannot be a key."""
    return tensor(_scrambled(_scrambled(_word(key))) >> (64 - HASH_BITS))


@shallow
def are_same(a: Any, b: Any) -> Any:
    """Whether `a` and `b` are one key."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and functools.reduce(operator.and_, map(are_same, a, b), True)
    if not number_type(a) or not number_type(b):
        return is_label(a) and is_label(b) and a == b
    x, y = tensor(a), tensor(b)
    if x.dtype == y.dtype:
        return truth(x == y)
    (whole, rest), (other_whole, other_rest) = _exactly(x), _exactly(y)
    return truth((whole == other_whole) & (rest == other_rest))
