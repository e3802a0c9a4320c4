"""`np.einsum`, as matrix products of two operands at a time, in the cheapest order."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, implements
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import DTypeLike, Order
from tracer.frontend.core.values import TracedArray, new_array, result
from tracer.frontend.numpy.arrays.matrices import diagonal_view
from tracer.frontend.numpy.basics.broadcasting import spread_from
from tracer.frontend.numpy.basics.operands import array, as_dtype, as_order, require_cast, tensor
from tracer.frontend.numpy.basics.outputs import deliver
from tracer.frontend.numpy.basics.shapes import arranged
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import DType

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# For the axes that `...` stands for.
_SPARE_LABELS = "".join(map(chr, range(0x100, 0x140)))
_MOST_FOR_FULL_SEARCH = 5


class _Term(NamedTuple):
    """An operand, with one letter in `labels` for each of its axes."""

    labels: str
    array: TracedArray

    def laid_out(self, labels: Sequence[str]) -> TracedArray:
        return arranged(self.array, [self.labels.index(label) if label in self.labels else None for label in labels])


def _from_sublists(given: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Rewrites `einsum(a, [0, 1], b, [1], [0])` as a string of subscripts and the operands."""

    def spelled(sublist: Sequence[Any]) -> str:
        if any(item is not Ellipsis and not 0 <= item < len(_LETTERS) for item in sublist):
            raise ValueError("subscript is not within the valid range [0, 52)")
        return "".join("..." if item is Ellipsis else _LETTERS[item] for item in sublist)

    output = f"->{spelled(given[-1])}" if len(given) % 2 else ""
    return ",".join(map(spelled, given[1::2])) + output, given[:-1:2]


def _parsed(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with `...` expanded and an implicit result filled in."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(ranks) or any(set(part.replace("...", "", 1)) - set(_LETTERS) for part in [*parts, output]):
        raise ValueError(f"the subscripts {subscripts!r} do not fit {len(ranks)} operands")
    hidden = [max(rank - len(part) + 3, 0) if "..." in part else 0 for part, rank in zip(parts, ranks)]
    spare = _SPARE_LABELS[: max(hidden)]
    inputs = [part.replace("...", spare[len(spare) - count :]) for part, count in zip(parts, hidden)]
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    output = output.replace("...", spare)
    fits = set(spare) <= set(output) <= set("".join(inputs)) and len(set(output)) == len(output)
    if not fits or [*map(len, inputs)] != list(ranks):
        raise ValueError(f"the subscripts {subscripts!r} do not fit operands with {list(ranks)} dimensions")
    return inputs, output


def _without_repeats(term: _Term) -> _Term:
    labels, x = term
    for first, second in itertools.combinations(range(len(labels)), 2):
        if labels[first] == labels[second]:
            sizes.require_equal(x.dims[first], x.dims[second], ValueError("the sizes of a repeated subscript differ"))
            rest = "".join(label for axis, label in enumerate(labels) if axis not in (first, second))
            return _without_repeats(_Term(rest + labels[first], diagonal_view(x, 0, first, second, writeable=True)))
    return term


def _summed(term: _Term, needed: str) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    kept = "".join(label for label in term.labels if label in needed)
    return _Term(kept, array(term.array.sum(axes, term.array.dtype))) if axes else term


def _product(a: _Term, b: _Term, needed: str, lengths: dict[str, Dim]) -> _Term:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    batch, inner = ("".join(c for c in a.labels if c in b.labels and (c in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(c for c in x.labels if c not in y.labels) for x, y in ((a, b), (b, a)))
    labels, trace = batch + rows + columns, current()
    if not inner or not rows + columns:
        return _summed(_Term(labels + inner, array(a.laid_out(labels + inner) * b.laid_out(labels + inner))), labels)

    def matrices(term: _Term, *groups: str) -> TracedArray:
        shape = tuple(dims.product(lengths[label] for label in group) for group in (*batch, *groups))
        return new_array(trace.reshape(term.laid_out(batch + "".join(groups)).value, shape))

    stacked = matrices(a, rows, inner) @ matrices(b, inner, columns)
    return _Term(labels, new_array(trace.reshape(stacked.value, tuple(lengths[label] for label in labels))))


def _cheapest(terms: list[set[str]], output: str, lengths: dict[str, int]) -> tuple[int, tuple[int, int]]:
    """The cost of the best order of contractions, and the pair that it starts with. Many terms make it greedy."""

    def size(labels: set[str]) -> int:
        return math.prod(lengths[label] for label in labels)

    options = []
    for pair in itertools.combinations(range(len(terms)), 2):
        both, rest = terms[pair[0]] | terms[pair[1]], [term for n, term in enumerate(terms) if n not in pair]
        cost, made = size(both), both & set(output).union(*rest)
        if len(terms) > _MOST_FOR_FULL_SEARCH:
            # The cheapest step is often an outer product of small terms, which makes later steps dear.
            is_outer = not terms[pair[0]] & terms[pair[1]]
            options.append(((is_outer, size(made) - sum(size(terms[n]) for n in pair)), cost, pair))
        else:
            cost += _cheapest([*rest, made], output, lengths)[0] if rest else 0
            options.append(((False, 0), cost, pair))
    return min(options)[1:]


def _may_wrap_early(terms: list[_Term], output: str, dtype: DType) -> bool:
    """Whether integers may wrap under `optimize`, where each of NumPy's steps has its own operands' dtype."""
    narrow = [term for term in terms if term.array.dtype != dtype and term.array.dtype.kind in "biu"]
    labels = output + "".join(term.labels for term in terms)
    meet_alone = len(narrow) > 1 and len(terms) > 2
    return meet_alone or any(labels.count(label) == 1 for term in narrow for label in term.labels)


@implements(np.einsum)
def _einsum(
    *operands: Any,
    out: TracedArray | None = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Order = "K",
    casting: Any = "safe",
) -> Any:
    subscripts, given = (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_sublists(operands)
    arrays, order = [array(x) for x in given], as_order(order, "K")
    inputs, output = _parsed(subscripts, [x.ndim for x in arrays])
    terms = [_without_repeats(_Term(*pair)) for pair in zip(inputs, arrays)]
    if len(terms) == 1 and len(terms[0].labels) == len(output) and out is None:
        # NumPy gives a view, whatever dtype and order were asked for. From 2.6 it may then widen that.
        view = terms[0].laid_out(output)
        model = np.einsum("i->i", np.ones(1, view.dtype), dtype=dtype, casting=casting)
        return view.astype(model.dtype, copy=False)[()]
    dtypes = [x.dtype for x in arrays]
    dtype = as_dtype(np.result_type(*dtypes, *([] if out is None else [out.dtype])) if dtype is None else dtype)
    for own in dtypes:
        require_cast(own, dtype, casting)
    if optimize is not False and _may_wrap_early(terms, output, dtype):
        raise NoLowering("`optimize` with integers that are narrower than the result")
    lengths: dict[str, Dim] = {}
    for label, size in (pair for term in terms for pair in zip(term.labels, term.array.dims)):
        lengths[label] = sizes.broadcast_pair(lengths.get(label, 1), size)
    terms = [_conformed(term, lengths, dtype) for term in terms]
    nominal = {label: layout.nominal(size) for label, size in lengths.items()}
    while len(terms) > 1:
        first, second = _cheapest([set(term.labels) for term in terms], output, nominal)[1]
        b, a = terms.pop(second), terms.pop(first)
        terms.append(_product(a, b, output + "".join(term.labels for term in terms), lengths))
    value = _summed(terms[0], output).laid_out(output).value
    if optimize is not False and not output:
        # Whether this gives a scalar or an array without axes is up to the last step of NumPy's own order.
        models = [np.ones([1 if size == 1 else 2 for size in x.dims]) for x in arrays]
        if isinstance(np.einsum(subscripts, *models, optimize=optimize), np.ndarray):
            return deliver(new_array(value), out, casting)
    # Unless told, NumPy's layout depends on the order of its own loops.
    is_known = value.ndim < 2 or (order == "C" and optimize is False)
    return deliver(result(value, () if is_known else None), out, casting)


def _conformed(term: _Term, lengths: dict[str, Dim], dtype: DTypeLike) -> _Term:
    """Casts a term, gives it the size expressions of `lengths`, and drops the axes along which it broadcasts."""
    value, wanted = tensor(term.array, dtype).value, tuple(lengths[label] for label in term.labels)
    value = sizes.conform(value, spread_from(value.shape, wanted))
    labels = "".join(label for label, size in zip(term.labels, value.shape) if size == lengths[label])
    return _Term(labels, _Term(term.labels, new_array(value)).laid_out(labels))
