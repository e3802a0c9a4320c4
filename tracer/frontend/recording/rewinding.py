"""What the effects of one call do at run time, so that the call can be taken back and run again in Python.

Each call has a dict, `made`, that its calls into Python share. Draws and appends note there how to undo them. An
effect that cannot be undone, such as a `print`, is *lasting*, and notes only that it has happened.
"""

from __future__ import annotations

import functools
import io
import logging
import random
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracer.backends.errors import RunError

_T = TypeVar("_T")
_Made = dict[Any, Any]
LASTED, LANDED, _STREAMS, _APPENDED, _POSTPONED = "lasted", "landed", "streams", "appended", "postponed"


def drawn_from(made: _Made, generator: random.Random | np.random.RandomState | np.random.Generator) -> Any:
    """Returns the generator. On the call's first draw from it, saves its state so that `rewind` can restore it."""
    streams = made.setdefault(_STREAMS, {})
    if id(generator) not in streams:
        if isinstance(generator, random.Random):
            restore = functools.partial(generator.setstate, generator.getstate())
        elif isinstance(generator, np.random.RandomState):
            restore = functools.partial(generator.set_state, generator.get_state(legacy=False))
        else:
            restore = functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
        streams[id(generator)] = generator, restore
    return generator


def append(made: _Made, items: list[Any], item: object) -> None:
    items.append(item)
    made.setdefault(_APPENDED, []).append((items, [item]))


def extend(made: _Made, items: list[Any], start: int, collected: list[Any]) -> None:
    """Appends what the graph has collected for a list, from its `start`-th item on, unless that has been done.

    After an interrupt, the graph hands over what it had at the start of a step, though that step may have done so too.
    """
    done = made.get((_APPENDED, id(items)), 0)
    items += (new := collected[done - start :] if done > start else collected)
    made[_APPENDED, id(items)] = done + len(new)
    made.setdefault(_APPENDED, []).append((items, new))


def postpone(effect: Callable[..., None], made: _Made, *args: object) -> None:
    made.setdefault(_POSTPONED, []).append(functools.partial(effect, *args))


def catch_up(made: _Made) -> None:
    """Performs the effects that were postponed, once it is certain that the call will not run again."""
    for effect in made.pop(_POSTPONED, ()):
        effect()


def rewind(made: _Made, error: RunError) -> None:
    """Undoes the effects so far. If one has lasted, it marks `error` as final instead."""
    if LASTED in made:
        error.is_final = True
        return
    made.pop(_POSTPONED, None)
    # Two generators may share a stream, so the earliest state is put back last.
    for _, restore in reversed(made.get(_STREAMS, {}).values()):
        restore()
    for items, added in reversed(made.get(_APPENDED, ())):
        for item in reversed(added):
            # Another thread may have appended since.
            del items[next(n for n in reversed(range(len(items))) if items[n] is item)]


def _is_from_a_signal(error: Exception) -> bool:
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def or_run_again(call: Callable[[], _T]) -> _T:
    """Runs `call`. An exception becomes a `RunError`, so that the whole function runs again as plain Python.

    An exception from a signal handler passes through, since running again would lose it.
    """
    try:
        return call()
    except Exception as error:
        if _is_from_a_signal(error):
            raise
        raise RunError(f"a call into Python raised {type(error).__name__}: {error}") from None


def may_look(what: str, *objects: object) -> bool:
    """Whether an effect on these objects may run code that looks at the program's state, as a log's handler can."""
    level = getattr(logging, what.rpartition(".")[2].upper(), logging.CRITICAL)
    return any(
        item.isEnabledFor(level)
        if isinstance(item, logging.Logger)
        else type(item) not in (io.TextIOWrapper, io.StringIO)
        for item in (*objects, *([sys.stdout] if what == "print" else [] if objects else [None]))
    )
