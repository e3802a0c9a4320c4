"""The iterables that a `for` can go over without being unrolled, and the traced forms of `zip`, `itertools` and such.

A `Counted` has a length and gives the item at a symbolic position, so a loop over it is a `for` node. A `Generated` is
a source with a filter and a mapping, and a loop over it is a loop over that source.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import GeneratorType
from typing import Any, NamedTuple, NoReturn, cast

from tracer.frontend.control.branches import truth
from tracer.frontend.control.lists import SHORT, item_of
from tracer.frontend.control.members import Packable
from tracer.frontend.control.segments import has_segments, length
from tracer.frontend.control.snapshots import ABSENT, Hashed, Holder, Sized
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Undecided, decided
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Callee, current
from tracer.frontend.core.types import ArrayLike, Integer, Integers
from tracer.frontend.core.values import TracedArray, TracedNumber, Wrapper, from_dim
from tracer.frontend.numpy.arrays.picking import Flat
from tracer.frontend.numpy.basics import indexing
from tracer.frontend.numpy.basics.operands import array, as_dim, as_shape, is_integer
from tracer.ir import dims
from tracer.ir.dims import Dim


def _used_again(*args: object) -> NoReturn:
    refuse("an iterator is used again after a loop over it")


class _OneShot(Holder):
    """An iterator of ours. Its position cannot be restored, so a snapshot refuses it as it does any iterator."""

    def _held_(self) -> list[Any]:
        return [iter(())]

    def __iter__(self) -> Any:
        return self


class Counted(Holder):
    """An iterable of `count` items, where `item(position)` gives one even for a symbolic position.

    `finish` is called when a loop over it ends. By then `was_left` tells whether that was by a `break`.
    """

    was_left: Any = False

    def __init__(self, count: Dim, item: Callable[[Dim], Any], finish: Callable[[], None] = lambda: None) -> None:
        self.count, self.item, self.finish = count, item, finish

    def _held_(self) -> list[Any]:
        return []

    def __iter__(self) -> Iterator[Any]:
        yield from map(self.item, range(sizes.fixed(self.count)))
        self.finish()


class Countable:
    """A stand-in for a library's container. Its `__len__` may give a stand-in for an int."""

    def counted_(self) -> Counted | None:
        """Its items, or None if a loop over it has to be unrolled."""
        raise NotImplementedError


class CountedIterator(_OneShot, Counted):
    """A `Counted` that is used up as it is iterated, like the results of `enumerate`, `zip` and `reversed`."""

    position = 0

    def __next__(self) -> Any:
        if self.position >= sizes.fixed(self.count):
            raise StopIteration
        self.position += 1
        return self.item(self.position - 1)


class TracedRange(Counted):
    stands_for_ = range

    def __init__(self, *limits: Integer) -> None:
        start, stop, step = (0, *map(as_dim, limits), 1) if len(limits) == 1 else (*map(as_dim, limits), 1)[:3]
        if sizes.surely(-1, step):
            span, stride = start - stop, -step
        else:
            sizes.require_at_least(step, 1, Deoptimize("the step of a range is not positive"))
            span, stride = stop - start, step if isinstance(step, int) else dims.maximum(step, 1)
        # A negative count runs no steps, and leaves the bounds of the index simple.
        self.start, self.stop = from_dim(start), from_dim(stop)
        self.steps = (span + stride - 1) // stride
        super().__init__(sizes.maximum(self.steps, 0), lambda position: from_dim(start + step * position))

    def __len__(self) -> int:
        return sizes.fixed(self.count)

    def __bool__(self) -> bool:
        return bool(from_dim(self.count) > 0)

    def __getitem__(self, key: Integer | slice) -> Any:
        if isinstance(key, slice):
            start, step, count = indexing.window(key, self.count)
            return Counted(count, lambda position: self.item(start + step * position))
        return self.item(indexing.position(key, self.count, IndexError("range object index out of range")))

    def __eq__(self, other: object) -> bool:
        refuse("comparing a range with run-time limits cannot be traced")


class Generated(_OneShot):
    """A generator expression, `map` or `filter`: it gives `element(x)` for each `x` of `source` that passes `test`.

    With `is_nested`, `element` gives an iterable whose items are given in turn, as for a second `for` clause.
    """

    def __init__(
        self,
        source: Any,
        test: Callable[[Any], Any] | None = None,
        element: Callable[[Any], Any] = lambda item: item,
        is_nested: bool = False,
    ) -> None:
        self._source, self.test, self.element, self.is_nested = started(source), test, element, is_nested
        self._running: Iterator[Any] | None = None

    def take_source(self) -> Any:
        """Hands the source to a loop, or returns None if iteration has begun.

        Any later use is refused, since how many items the loop leaves is known only at run time.
        """
        if self._running:
            return None
        self._running = iter(_used_again, None)
        return self._source

    def _items(self) -> Iterator[Any]:
        for item in stepped(self._source):
            if self.test is None or truth(self.test(item)):
                yield from stepped(self.element(item)) if self.is_nested else [self.element(item)]

    def __next__(self) -> Any:
        self._running = self._running or self._items()
        return next(self._running)


class Comprehension(Generated):
    """A `Generated` that is a generator in Python too, unlike the results of `map` and `filter`."""

    stands_for_ = GeneratorType

    @property
    def origin(self) -> Any:
        """What its items are made from."""
        return self._source


class Yielded(Generated):
    """A call of a generator function. A loop over it runs the pushing version (see `syntax/generators.py`)."""

    stands_for_ = GeneratorType

    def __init__(self, generator: Iterator[object], pushing: Callable[..., Any]) -> None:
        super().__init__(Pushing(pushing))
        self._generator = generator

    def _items(self) -> Any:
        return self._generator

    def __getattr__(self, name: str) -> Any:
        self._running = self._running or self._generator
        if self._running is not self._generator:
            _used_again()
        return getattr(self._generator, name)


class Pushing(NamedTuple):
    """`run(consume)` passes items to `consume` until that returns true."""

    run: Callable[[Callable[[Any], Any]], Any]


class PureIterator(_OneShot):
    """An iterator whose steps have no effects, so a loop that may have stopped can go on taking its items."""

    def __init__(self, iterator: Iterator[Any], sources: Sequence[Any]) -> None:
        self._iterator, self._sources = iterator, sources

    def __next__(self) -> Any:
        if any(map(has_segments, self._sources)):
            refuse("a list's length comes to depend on run-time values while an iterator goes over it")
        return next(self._iterator)


def has_pure_steps(iterable: object) -> bool:
    return isinstance(iterable, PureIterator | CountedIterator) or not isinstance(iterable, Iterator)


def _pure_if_all(sources: Sequence[Any], iterator: Iterator[Any]) -> Iterator[Any]:
    return PureIterator(iterator, sources) if all(map(has_pure_steps, sources)) else iterator


def invalidate(iterable: object) -> None:
    """Makes any later use of an iterator a refusal, after an unrolled loop took items that Python may not have."""
    pending = [iterable]
    while pending:
        if isinstance(item := pending.pop(), PureIterator):
            item._iterator = iter(_used_again, None)
            pending += item._sources
        elif isinstance(item, CountedIterator):
            item.position, item.item = 0, _used_again


def started(iterable: Any) -> Any:
    """Calls `__iter__` exactly once, as Python does, on whatever looks like an iterator.

    Every stand-in for a user's object does, since its class defines `__next__`.
    """
    if not isinstance(iterable, Iterator):
        return iterable.counted_() if isinstance(iterable, Hashed) else iterable
    own = iter(iterable)
    return own if isinstance(own, Generated | PureIterator | CountedIterator) else _rest_of(own)


def _rest_of(iterator: Iterator[Any]) -> Iterator[Any]:
    while (item := next(iterator, ABSENT)) is not ABSENT:
        yield item


def iter_(iterable: Any, /, *sentinel: object) -> Iterator[Any]:
    """`iter`."""
    if isinstance(iterable, Hashed) and not sentinel:
        return Generated(iterable)
    made: Iterator[Any] = iter(iterable := each(iterable), *sentinel)
    return made if sentinel or isinstance(iterable, Iterator) else PureIterator(made, [iterable])


def each(iterable: Any) -> Any:
    """Prepares an iterable for Python's own iteration, which would take a segment for one item."""
    iterable = iterable.known() if isinstance(iterable, Undecided) else iterable
    return counted(iterable) if has_segments(iterable) else iterable


def stepped(iterable: Any) -> Any:
    """Like `each`, for an iteration during which traced code runs, and so may put a segment into the list."""
    return iter_(iterable) if type(iterable) is list else each(iterable)


def counted(iterable: Any) -> Counted | None:
    """`iterable` as a `Counted`, or None if a loop over it has to be unrolled. An iterator is used up by this."""
    if isinstance(iterable, CountedIterator):
        if iterable.position != 0:
            return None
        # What a loop leaves of it is known only at run time.
        result = Counted(iterable.count, iterable.item, iterable.finish)
        iterable.item = _used_again
        return result
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, range):
        modest = max(abs(iterable.start), abs(iterable.stop)) < 2**62
        return TracedRange(iterable.start, iterable.stop, iterable.step) if modest else None
    if isinstance(iterable, TracedArray | Wrapper) and iterable.ndim:
        return Counted(as_dim(iterable.shape[0]), lambda position: iterable[from_dim(position)])
    if isinstance(iterable, Countable | Packable):
        return iterable.counted_()
    if isinstance(iterable, Flat):
        return counted(iterable.start())
    if isinstance(iterable, Hashed):
        return cast(Counted, iterable.counted_())
    if isinstance(iterable, Sized):
        return _watching(iterable.plain_(), *iterable._held_())
    return _watching(list(iterable), iterable) if has_segments(iterable) else None


class ListChanged(BaseException):
    """The trace has to start again, now knowing that a loop changes a list that it goes over."""


def _watching(items: list[Any], *watched: list[Any]) -> Counted:
    """A `Counted` over `items`, which checks at each step and at the end that the `watched` lists are unchanged."""
    before = [list(x) for x in watched]

    def check() -> None:
        if any(len(a) != len(b) or any(map(operator.is_not, a, b)) for a, b in zip(watched, before)):
            if not current().follows_lists:
                raise ListChanged
            refuse("a container is changed while an iterator goes over it")

    def item(position: Dim) -> Any:
        check()
        return item_of(items, position)

    return Counted(as_dim(length(items)), item, check)


def _is_counted(iterable: object) -> bool:
    """Whether `iterable` is of a kind that `counted` takes. Unlike that, it does not use up an iterator."""
    if isinstance(iterable, CountedIterator):
        return iterable.position == 0
    if isinstance(iterable, Countable | Packable):
        return iterable.counted_() is not None
    return (
        isinstance(iterable, Counted | Flat | Sized | range)
        or has_segments(iterable)
        or (isinstance(iterable, TracedArray | Wrapper) and iterable.ndim > 0)
    )


def is_longer(iterable: object, count: int) -> bool:
    """Whether a loop over `iterable` takes more than `count` steps in this call, as far as that is plain to see."""
    if isinstance(iterable, Generated):
        return is_longer(iterable._source, count)
    if isinstance(iterable, Counted | TracedArray):
        steps = iterable.count if isinstance(iterable, Counted) else (*iterable.dims, 0)[0]
        return (sizes.example(steps) or 0) > count
    return isinstance(iterable, range) and bool(iterable[count:])


def enumerate_(iterable: Any, start: Any = 0) -> Iterator[Any]:
    if isinstance(iterable := started(iterable), Generated) and type(start) is int:
        taken = [start - 1]

        def numbered(item: object) -> tuple[Any, Any]:
            taken[0] += 1
            return taken[0], item

        return Generated(iterable, element=numbered)
    if not (source := counted(iterable)):
        return _pure_if_all([iterable], enumerate(iterable, start))
    return CountedIterator(
        source.count, lambda position: (from_dim(position) + start, source.item(position)), source.finish
    )


def zip_(*iterables: Iterable[object], strict: bool = False) -> Iterator[Any]:
    once = [x for x in iterables if not isinstance(x, Packable)]
    if not iterables or len(set(map(id, once))) < len(once) or not all(map(_is_counted, iterables)):
        opened = [started(each(iterable)) for iterable in iterables]
        return _pure_if_all(opened, zip(*opened, strict=strict))
    sources = [source for iterable in iterables if (source := counted(iterable))]
    for source in sources[1:] if strict else ():
        sizes.require_equal(source.count, sources[0].count, Deoptimize("the arguments of zip differ in length"))
    count = functools.reduce(sizes.minimum, (source.count for source in sources))

    def finish() -> None:
        for source in sources:
            source.finish()

    return CountedIterator(count, lambda position: tuple(source.item(position) for source in sources), finish)


def count_from(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    """`itertools.count`, cut off at more steps than any loop could take."""
    if not is_integer(start) or type(step) is not int:
        return itertools.count(start, step)
    return CountedIterator(2**46, lambda position: start + step * from_dim(position))


def product(*iterables: Iterable[object], repeat: int = 1) -> Iterator[Any]:
    """`itertools.product`."""
    if not iterables or not all(isinstance(x, range | TracedRange) for x in iterables):
        return PureIterator(itertools.product(*map(each, iterables), repeat=repeat), ())
    sources = [source for x in iterables if (source := counted(x))] * repeat
    places = counted(ndindex([from_dim(source.count) for source in sources]))
    assert places
    return CountedIterator(
        places.count, lambda flat: tuple(s.item(as_dim(i)) for s, i in zip(sources, places.item(flat)))
    )


def _if_long(iterable: object) -> Counted | None:
    """`counted(iterable)`, unless it is short enough to unroll, or is an iterator, which may be only partly used."""
    source = None if isinstance(iterable, CountedIterator) else counted(iterable)
    return source if source and not dims.proves(SHORT, source.count) else None


def pairwise(iterable: Any, /) -> Iterator[Any]:
    """`itertools.pairwise`."""
    if not (source := _if_long(iterable)) or not sizes.surely(source.count, 1):
        return itertools.pairwise(stepped(iterable))
    before = [source.item(0)]

    def pair(item: object) -> tuple[Any, Any]:
        earlier, before[0] = before[0], item
        return earlier, item

    return Generated(after_first(source), element=pair)


def chain_from_iterable(iterables: Iterable[object], /) -> Iterator[Any]:
    """`itertools.chain.from_iterable`."""
    return Generated(iterables, is_nested=True)


def after_first(source: Counted) -> Counted:
    return Counted(source.count - 1, lambda position: source.item(position + 1), source.finish)


def islice(iterable: Any, /, *limits: Any) -> Iterator[Any]:
    """`itertools.islice`."""
    key = slice(*limits)
    is_plain = all(x is None or (is_integer(x) and sizes.surely(as_dim(x), 0)) for x in (key.start, key.stop, key.step))
    if not is_plain or not (source := _if_long(iterable)):
        return itertools.islice(stepped(iterable), *limits)
    start, step, count = indexing.window(key, source.count)
    return CountedIterator(count, lambda position: source.item(start + step * position), source.finish)


def combinations(iterable: Any, r: int) -> Iterator[Any]:
    """`itertools.combinations`. It takes its items at the start, so an array's numbers come from a copy."""
    is_vector = isinstance(iterable, TracedArray) and iterable.ndim == 1
    if r != 2 or not (source := _if_long(iterable.copy() if is_vector else iterable)):
        return itertools.combinations(each(iterable), r)

    def with_later(first: int | TracedNumber) -> Generated:
        later = TracedRange(first + 1, from_dim(source.count))
        return Generated(later, element=lambda second: (source.item(as_dim(first)), source.item(as_dim(second))))

    return Generated(TracedRange(from_dim(source.count)), element=with_later, is_nested=True)


def accumulate(iterable: Any, func: Callee | None = None, *, initial: object = None) -> Iterator[Any]:
    """`itertools.accumulate`."""
    if initial is not None or not (source := _if_long(iterable)):
        return itertools.accumulate(stepped(iterable), func, initial=initial)
    total: list[Any] = [None]

    def add(item: object) -> Any:
        total[0] = decided(lambda so_far: item if so_far is None else (func or operator.add)(so_far, item), total[0])
        return total[0]

    return Generated(source, element=add)


def ndindex(*shape: Integers) -> Iterator[Any]:
    """`np.ndindex`."""
    extents = as_shape(shape[0] if len(shape) == 1 else shape)

    def index(flat: Dim) -> tuple[Any, ...]:
        strides = (dims.maximum(stride, 1) for stride in dims.dense_strides(extents))
        return tuple(from_dim(flat // stride % dims.maximum(size, 1)) for stride, size in zip(strides, extents))

    return CountedIterator(dims.product(extents), index)


def ndenumerate(arr: ArrayLike) -> Iterator[Any]:
    """`np.ndenumerate`."""
    x, indices = array(arr), counted(ndindex(array(arr).shape))
    assert indices
    return CountedIterator(indices.count, lambda flat: (indices.item(flat), x[indices.item(flat)]))


def reversed_(sequence: Any, /) -> Iterator[Any]:
    if isinstance(sequence, CountedIterator | Countable) or not (source := counted(sequence)):
        return _pure_if_all([sequence], reversed(sequence))
    finish = source.finish if isinstance(sequence, Hashed) else lambda: None
    return CountedIterator(source.count, lambda position: source.item(source.count - 1 - position), finish)
