"""What a `for` can go over without unrolling: whatever has a count, and an item for each position."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracer.control.branches import branch, has_runs, length
from tracer.control.forms import Spill
from tracer.control.state import Holder
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.numpy_api import indexing
from tracer.numpy_api.operands import array, as_dim, as_shape, is_integer
from tracer.tracing import sizes
from tracer.tracing.trace import Deoptimize, Unsupported
from tracer.tracing.values import TracedArray, from_dim


class Counted(Holder):
    """`finish` is called when a loop over it ends."""

    def __init__(self, count: Dim, item: Callable[[Dim], Any], finish: Callable[[], None] = lambda: None) -> None:
        self.count, self.item, self.finish = count, item, finish

    def _held_(self) -> list[Any]:
        return []

    def __iter__(self) -> Iterator[Any]:
        yield from map(self.item, range(sizes.fixed(self.count)))
        self.finish()


class CountedIterator(Counted):
    """As `enumerate`, `zip` and `reversed` give: it is used up as it goes."""

    position = 0

    def _held_(self) -> list[Any]:
        return [iter(())]

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self.position >= sizes.fixed(self.count):
            raise StopIteration
        self.position += 1
        return self.item(self.position - 1)


class TracedRange(Counted):
    stands_for_ = range

    def __init__(self, *limits: Any) -> None:
        start, stop, step = (0, *map(as_dim, limits), 1) if len(limits) == 1 else (*map(as_dim, limits), 1)[:3]
        if sizes.surely(-1, step):
            span, stride = start - stop, -step
        else:
            sizes.require_at_least(step, 1, Deoptimize("the step of a range is not positive"))
            span, stride = stop - start, step if isinstance(step, int) else dims.maximum(step, 1)
        # A negative count runs no steps, and leaves the bounds of the index simple.
        self.steps = (span + stride - 1) // stride
        super().__init__(sizes.maximum(self.steps, 0), lambda position: from_dim(start + step * position))

    def __len__(self) -> int:
        return sizes.fixed(self.count)

    def __bool__(self) -> bool:
        return bool(from_dim(self.count) > 0)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            start, step, count = indexing.window(key, self.count)
            return Counted(count, lambda position: self.item(start + step * position))
        return self.item(indexing.position(key, self.count, IndexError("range object index out of range")))

    def __eq__(self, other: object) -> bool:
        raise Unsupported("comparing a range with run-time limits cannot be traced")


def item_of(items: Sequence[Any], position: Dim) -> Any:
    """Of a list with runs in it."""
    first, *rest = items
    count = first.count if isinstance(first, Spill) else 1

    def own() -> Any:
        return first.at(position) if isinstance(first, Spill) else first

    return branch(from_dim(position) < from_dim(count), own, lambda: item_of(rest, position - count)) if rest else own()


def counted(iterable: Any) -> Counted | None:
    if isinstance(iterable, CountedIterator):
        if iterable.position != 0:
            return None
        # What a loop leaves of it is known only at run time.
        result = Counted(iterable.count, iterable.item, iterable.finish)
        iterable.item = functools.partial(_refuse, "an iterator is used again after a loop over it")
        return result
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, range):
        modest = max(abs(iterable.start), abs(iterable.stop)) < 2**62
        return TracedRange(iterable.start, iterable.stop, iterable.step) if modest else None
    if isinstance(iterable, TracedArray) and iterable.ndim:
        return Counted(iterable.dims[0], lambda position: iterable[from_dim(position)])
    return Counted(as_dim(length(iterable)), functools.partial(item_of, list(iterable))) if has_runs(iterable) else None


def _refuse(reason: str, *args: Any) -> Any:
    raise Unsupported(reason)


def _is_counted(iterable: Any) -> bool:
    if isinstance(iterable, CountedIterator):
        return iterable.position == 0
    return (
        isinstance(iterable, Counted | range)
        or has_runs(iterable)
        or (isinstance(iterable, TracedArray) and iterable.ndim > 0)
    )


def enumerated(iterable: Any, start: Any = 0) -> Iterator[Any]:
    if not (source := counted(iterable)):
        return enumerate(iterable, start)
    return CountedIterator(
        source.count, lambda position: (from_dim(position) + start, source.item(position)), source.finish
    )


def zipped(*iterables: Any, strict: bool = False) -> Iterator[Any]:
    if not all(map(_is_counted, iterables)) or len(set(map(id, iterables))) < len(iterables) or not iterables:
        return zip(*(counted(x) or x if has_runs(x) else x for x in iterables), strict=strict)
    sources = [source for iterable in iterables if (source := counted(iterable))]
    for source in sources[1:] if strict else ():
        sizes.require_equal(source.count, sources[0].count, Deoptimize("the arguments of zip differ in length"))
    count = functools.reduce(sizes.minimum, (source.count for source in sources))
    return CountedIterator(count, lambda position: tuple(source.item(position) for source in sources))


def counting(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    """`itertools.count`, as far as a loop could ever get."""
    if not is_integer(start) or type(step) is not int:
        return itertools.count(start, step)
    return CountedIterator(2**46, lambda position: start + step * from_dim(position))


def combined(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    """`itertools.product`."""
    if not iterables or not all(isinstance(x, range | TracedRange) for x in iterables):
        return itertools.product(*(counted(x) or x if has_runs(x) else x for x in iterables), repeat=repeat)
    sources = [source for x in iterables if (source := counted(x))] * repeat
    places = counted(all_indices([from_dim(source.count) for source in sources]))
    assert places
    return CountedIterator(
        places.count, lambda flat: tuple(s.item(as_dim(i)) for s, i in zip(sources, places.item(flat)))
    )


def all_indices(*shape: Any) -> Iterator[Any]:
    """`np.ndindex`."""
    extents = as_shape(shape[0] if len(shape) == 1 else shape)

    def index(flat: Dim) -> tuple[Any, ...]:
        strides = (dims.maximum(stride, 1) for stride in dims.dense_strides(extents))
        return tuple(from_dim(flat // stride % dims.maximum(size, 1)) for stride, size in zip(strides, extents))

    return CountedIterator(dims.product(extents), index)


def enumerated_elements(arr: Any) -> Iterator[Any]:
    """`np.ndenumerate`."""
    x, indices = array(arr), counted(all_indices(array(arr).shape))
    assert indices
    return CountedIterator(indices.count, lambda flat: (indices.item(flat), x[indices.item(flat)]))


def backwards(sequence: Any, /) -> Iterator[Any]:
    if isinstance(sequence, CountedIterator) or not (source := counted(sequence)):
        natural: Iterator[Any] = reversed(sequence)
        return natural
    return CountedIterator(source.count, lambda position: source.item(source.count - 1 - position))
