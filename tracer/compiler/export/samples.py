"""Sizes and data with which to try an exported function."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Array, DType, Graph

_MOST_ELEMENTS = 1 << 24
_MOST_FITTED_SIZES = 6


class Data(enum.Enum):
    """Kinds of sample data, in the order in which they are tried. Each is likelier to be valid than the one before."""

    EXAMPLES = enum.auto()
    MIXED = enum.auto()
    FRACTIONS = enum.auto()
    # Rows ascend and sum to one, and square matrices are positive definite.
    ORDERLY = enum.auto()
    ONES = enum.auto()
    ZEROS = enum.auto()


def example_sizes(graph: Graph, examples: Sequence[Any]) -> dict[Symbol, int]:
    places = graph.input_symbols().items()
    return {symbol: examples[n].shape[axis] for symbol, (n, axis) in places if isinstance(examples[n], np.ndarray)}


def sizes_to_try(graph: Graph, examples: Sequence[Any]) -> Iterator[dict[Symbol, int]]:
    """The examples' own sizes, small ones that differ, and then ones that functions commonly insist on."""
    axes, own = {symbol: axis for symbol, (_, axis) in graph.input_symbols().items()}, example_sizes(graph, examples)
    first = {symbol: 3 + n % 3 for n, symbol in enumerate(axes)} | own
    choices = [{symbol: 6 + n % 3 + (first[symbol] == 6 + n % 3) for n, symbol in enumerate(axes)}]
    choices.append({symbol: own.get(symbol, 1) + 1 for symbol in axes})
    choices.append({symbol: own.get(symbol, 4) * 2 for symbol in axes})
    choices += [dict.fromkeys(axes, size) for size in (4, 12, 16, 60)]
    # A free size may have to match an axis of a weight.
    fixed = dict.fromkeys(n for node in graph.walk() for x in node.outputs for n in x.shape if isinstance(n, int))
    for size in (*[n for n in fixed if n > 1][:_MOST_FITTED_SIZES], 64, 224, 256, 1024):
        choices += [{symbol: size if axis else rows for symbol, axis in axes.items()} for rows in (2, 3)]
        choices.append(dict.fromkeys(axes, size))
    choices += [first | {symbol: first[symbol] + 1} for symbol in axes]

    def elements(sizes: Mapping[Symbol, int]) -> int:
        return sum(dims.evaluate(value.size, sizes) for value in graph.inputs)

    seen, most = [first], max(_MOST_ELEMENTS, 2 * elements(first))
    yield first
    for sizes in choices:
        if sizes not in seen and elements(sizes) <= most:
            seen.append(sizes)
            yield sizes


def _floats(data: Data, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    if data in (Data.EXAMPLES, Data.MIXED):
        return random.standard_normal(shape)
    x = np.asarray(random.uniform(0.1, 0.9, shape))
    if data is Data.FRACTIONS or not shape:
        return x
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return (x + x.mT) / (2 * shape[-1]) + np.eye(shape[-1])
    return np.sort(x) / x.sum(axis=-1, keepdims=True)


def _made_up(data: Data, shape: tuple[int, ...], dtype: DType, random: np.random.Generator) -> Any:
    if data in (Data.ONES, Data.ZEROS):
        return np.full(shape, data is Data.ONES)
    if dtype.kind in "fc":
        real = _floats(data, shape, random)
        return real + 1j * _floats(data, shape, random) if dtype.kind == "c" and data is not Data.ORDERLY else real
    if dtype.kind == "b" or data is Data.ORDERLY:
        bits = random.integers(0, 2, math.prod(shape))
        return (np.sort(bits) if data is Data.ORDERLY else bits).reshape(shape)
    # Integers are often counts, sizes or indices, so they stay small. Bytes are often pixels.
    if data is Data.FRACTIONS or not shape:
        return random.integers(1, 3, shape) + 2 * (data is not Data.FRACTIONS)
    return random.integers(0, 256, shape) if dtype == np.uint8 else random.integers(-3 * (dtype.kind == "i"), 10, shape)


def sample(data: Data, example: object, shape: tuple[int, ...], dtype: DType, random: np.random.Generator) -> Array:
    """A new array. An example is cut or repeated to fit, which keeps its values valid more often than not."""
    if data is not Data.EXAMPLES or not isinstance(example, np.ndarray) or not example.size:
        return np.array(_made_up(data, shape, dtype, random), dtype)
    for axis, size in enumerate(shape):
        if size != example.shape[axis]:
            example = example.take(np.arange(size), axis, mode="wrap")
    return np.array(example, dtype, order="C")
