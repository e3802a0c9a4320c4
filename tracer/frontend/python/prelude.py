"""Plain Python that is traced like the user's, so that its loops and branches become regions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, TypeVar, cast

from tracer.frontend.core.dispatch import call
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.syntax import source

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Key = Callable[[Any], Any]
_Relation = Callable[[Any, Any], Any]
# A queue drops the items that have left it once they are this many, and most of it.
_FEWEST_DROPPED = 1024


def traced(function: _Function) -> _Function:
    """Rewrites the control flow of one of our own functions, when it is first called."""

    @functools.cache
    def rewritten() -> FunctionType:
        scope = function.__globals__ | boundary().library.globals_for_traced_code(len, range, min, max)
        made = FunctionType(source.prepare(cast(FunctionType, function)).code, scope)
        made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return made

    return cast(_Function, lambda *args, **kwargs: rewritten()(*args, **kwargs))


@traced
def collect(iterable: Iterable[Any]) -> list[Any]:
    items = []
    for item in iterable:
        items.append(item)
    return items


@traced
def compensated_total(
    iterable: Iterable[Any], total: Any, is_a: Callable[..., Any], reals: Sequence[type], numbers: Sequence[type]
) -> Any:
    """`sum` from Python 3.12 on, which keeps the rounding errors of a total and adds them at the end.

    It keeps those of `reals` in a float total, and of `numbers` in a complex one. Once the total has had any other
    type than these and a 64-bit int, it keeps none.
    """
    totals = (int, float, complex) if numbers else (int, float)
    lost, lost_imag, compensates = 0.0, 0.0, is_a(total, *totals)
    for item in iterable:
        if compensates and is_a(total, float) and is_a(item, *reals):
            total, lost = total + item, lost + _lost_in_sum(total, item * 1.0)
        elif compensates and is_a(total, complex) and is_a(item, *numbers):
            term = item if is_a(item, complex) else call(float, item)
            lost += _lost_in_sum(total.real, term.real)
            lost_imag += _lost_in_sum(total.imag, term.imag) if is_a(item, complex) else 0.0
            total = total + term
        elif compensates and is_a(total, float) and is_a(item, int, bool):
            total = total + item
        elif compensates:
            total, lost, lost_imag = _settled(total, lost, lost_imag, is_a) + item, 0.0, 0.0
            compensates = is_a(total, *totals) and is_a(item, bool, *totals)
        else:
            total = total + item
    return _settled(total, lost, lost_imag, is_a) if compensates else total


@traced
def _lost_in_sum(a: float, b: float) -> float:
    return (a - (a + b)) + b if abs(a) >= abs(b) else (b - (a + b)) + a


@traced
def _settled(total: Any, lost: float, lost_imag: float, is_a: Callable[..., Any]) -> Any:
    if is_a(total, complex):
        return call(complex, _corrected(total.real, lost), _corrected(total.imag, lost_imag))
    return _corrected(total, lost) if is_a(total, float) else total


@traced
def _corrected(total: float, lost: float) -> float:
    return total + lost if (lost != 0) & (lost - lost == 0) else total


@traced
def fold(function: _Relation, iterable: Iterable[Any], start: object) -> Any:
    for item in iterable:
        start = function(start, item)
    return start


@traced
def extreme(first: object, rest: Iterable[Any], key: _Key, beats: _Relation) -> Any:
    best, score = first, key(first)
    for item in rest:
        challenge = key(item)
        if beats(challenge, score):
            best, score = item, challenge
    return best


@traced
def finds(iterable: Iterable[Any], wanted: bool) -> bool:
    """Whether the truth of any item is `wanted`."""
    for item in iterable:  # noqa: SIM110
        if (not item) != wanted:
            return True
    return False


@traced
def first(iterable: Iterable[Any], default: tuple[Any, ...]) -> Any:
    """`next(iterable, *default)`."""
    for item in iterable:
        return item
    if not default:
        raise StopIteration
    return default[0]


@traced
def compared(a: Sequence[object], b: Sequence[object], relation: _Relation, alike: _Relation) -> Any:
    """Compares two lists or two tuples by `relation`: at their first items that differ, or else by their lengths."""
    for position in range(min(len(a), len(b))):
        if not alike(a[position], b[position]):
            return relation(a[position], b[position])
    return relation(len(a), len(b))


@traced
def position_of(items: Sequence[object], wanted: object, alike: _Relation) -> int:
    """The position of the first item that equals `wanted`, or -1."""
    for position in range(len(items)):
        if alike(items[position], wanted):
            return position
    return -1


@traced
def occurrences(items: Iterable[object], wanted: object, alike: _Relation) -> int:
    count = 0
    for item in items:
        if alike(item, wanted):
            count += 1
    return count


@traced
def bisect(
    is_right: bool, a: Sequence[Any], x: object, lo: int = 0, hi: int | None = None, *, key: _Key | None = None
) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    if hi is None or hi == -1:
        hi = len(a)
    lo, hi = range(lo, hi).start, range(lo, hi).stop
    while lo < hi:
        middle = (lo + hi) // 2
        there = a[middle] if key is None else key(a[middle])
        if x < there if is_right else not there < x:
            hi = middle
        else:
            lo = middle + 1
    return lo


@traced
def insort(
    is_right: bool, a: list[Any], x: object, lo: int = 0, hi: int | None = None, *, key: _Key | None = None
) -> None:
    a.insert(bisect(is_right, a, x if key is None else key(x), lo, hi, key=key), x)


# A heap's items have to end up where Python's `heapq` puts them, since the list is the user's to read.


@traced
def _rise(heap: list[Any], item: object, place: int, top: int) -> None:
    """Puts `item` into the gap at `place`, moving it up past greater parents but not above `top`."""
    while place > top and item < heap[(place - 1) >> 1]:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = item


@traced
def _sink(heap: list[Any], item: object, top: int) -> None:
    """Puts `item` into the gap at `top`. As in `heapq`, the gap moves down to a leaf, and the item rises from it."""
    gap, count = top, len(heap)
    while 2 * gap + 1 < count:
        child = 2 * gap + 1
        if child + 1 < count and not heap[child] < heap[child + 1]:
            child += 1
        heap[gap] = heap[child]
        gap = child
    _rise(heap, item, gap, top)


@traced
def heappush(heap: list[Any], item: object, /) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


@traced
def heapreplace(heap: list[Any], item: object, /) -> Any:
    least = heap[0]
    _sink(heap, item, 0)
    return least


@traced
def heappop(heap: list[Any], /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


@traced
def heappushpop(heap: list[Any], item: object, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


@traced
def heapify(heap: list[Any], /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap[top], top)


@traced
def take_front(items: list[object], gone: list[Any]) -> Any:
    """`popleft` for a queue that is kept as a list, whose first `gone[0]` items have already been taken."""
    item = items[gone[0]]
    gone[0] += 1
    if gone[0] >= _FEWEST_DROPPED and 2 * gone[0] >= len(items):
        del items[: gone[0]]
        gone[0] = 0
    return item
