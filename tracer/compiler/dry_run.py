"""Runs a function to time or check it, and then undoes its changes and hides its output."""

from __future__ import annotations

import contextlib
import io
import logging
import random
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tracer.frontend.core.ownership import is_library
from tracer.frontend.objects.packing import Changed
from tracer.ir.graph import Array

_Restore = Callable[[], Any]
_UNSET = object()


def _restore_dict(target: dict[Any, Any], saved: dict[Any, Any]) -> None:
    # A module that was imported meanwhile stays imported, so it has to stay reachable.
    for key in [key for key in target if key not in saved and not isinstance(target[key], types.ModuleType)]:
        del target[key]
    target.update({key: value for key, value in saved.items() if target.get(key, _UNSET) is not value})


def _restore_slot(owner: object, name: str, value: object) -> None:
    if value is not _UNSET:
        object.__setattr__(owner, name, value)
    elif hasattr(owner, name):
        object.__delattr__(owner, name)


def _is_library_object(item: object) -> bool:
    """Whether `item` belongs to a library. Traced code cannot change such an object, so it is not restored."""
    return is_library(
        item.__name__ if isinstance(item, types.ModuleType) else type(item).__module__
    ) and not isinstance(item, types.SimpleNamespace | types.FunctionType)


def _restorers(item: object) -> Iterator[_Restore]:
    """Functions that put back what `item` holds now. They do not restore the objects inside it."""
    if isinstance(item, Changed):
        for x in item.items:
            yield from [partial(np.copyto, x, x.copy())] if isinstance(x, np.ndarray) else _restorers(x)
    elif isinstance(item, dict):
        yield partial(_restore_dict, item, dict(item))
    elif isinstance(item, list):
        yield partial(item.__setitem__, slice(None), list(item))
    elif isinstance(item, types.CellType):
        with contextlib.suppress(ValueError):
            yield partial(setattr, item, "cell_contents", item.cell_contents)
    elif isinstance(item, random.Random):
        yield partial(item.setstate, item.getstate())
    elif isinstance(item, np.random.RandomState):
        yield partial(item.set_state, item.get_state(legacy=False))
    elif isinstance(item, np.random.Generator):
        yield partial(setattr, item.bit_generator, "state", item.bit_generator.state)
    elif not isinstance(item, type) and not _is_library_object(item):
        if isinstance(getattr(item, "__dict__", None), dict):
            yield from _restorers(item.__dict__)
        for cls in type(item).__mro__:
            for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    yield partial(_restore_slot, item, name, getattr(item, name, _UNSET))


def saved(objects: Iterable[object], written: Iterable[Array]) -> _Restore:
    """A function that puts back what these objects, these arrays and the global random streams hold now."""
    streams = np.random.random.__self__, random.random.__self__  # type: ignore[attr-defined]
    steps = [step for item in {id(x): x for x in (*objects, *streams)}.values() for step in _restorers(item)]
    steps += [partial(np.copyto, array, array.copy()) for array in written]

    def restore() -> None:
        for step in steps:
            step()

    return restore


class _Nowhere(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops what is printed, logged or warned."""
    level, streams = logging.root.manager.disable, (sys.stdout, sys.stderr)
    logging.disable()
    sys.stdout = sys.stderr = _Nowhere()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.stdout, sys.stderr = streams
        logging.disable(level)
