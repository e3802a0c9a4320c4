"""The functions that the code from `rendering` calls at run time, to make objects and to store them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.core.identities import Identities
from tracer.frontend.objects.classes import is_slot, native_base, own_dict
from tracer.frontend.objects.instances import CONTENTS
from tracer.ir.graph import Array


def view_of(
    array: Array,
    base: Sequence[int],
    starts: Sequence[int],
    steps: Sequence[int],
    counts: Sequence[int],
    order: Sequence[int],
    shape: Sequence[int],
    spread: Sequence[int] | None,
) -> Array:
    """Applies one `Layer` of a view to a real array."""
    spans = (slice(start, None, step) if count else slice(0) for start, step, count in zip(starts, steps, counts))
    ends = (slice(count) for count in counts)
    window: Any = array.reshape(base)
    window = window[(*spans, ...)][(*ends, ...)].transpose(order).reshape(shape)
    return np.asarray(window) if spread is None else np.broadcast_to(window, spread)


def _is_same(new: Any, old: Any) -> bool:
    if new is old or type(new) is not type(old):
        return new is old
    if isinstance(new, tuple):
        return len(new) == len(old) and all(map(_is_same, new, old))
    return isinstance(new, int | float | complex | np.number) and (new == old or new != new) and repr(new) == repr(old)


def is_due(made: dict[Any, Any], place: object, stamp: object, *new_and_old: object) -> bool:
    """Whether to make a store now. A needless one might overwrite what a thread or a handler has put there.

    It is skipped if an effect has already made this very store, which `stamp` identifies, or if the new value is the
    old one because the branch that stores was not taken.
    """
    if place in made:
        is_needed = stamp is None or made[place] is not stamp
    else:
        is_needed = not (new_and_old and _is_same(*new_and_old))
    made.update({place: stamp} if is_needed else {})
    return is_needed


def recalled(known: dict[int, Array], identity: Array, array: Array) -> Array:
    """The array that was first made under this run-time identity, or `array` itself if it is the first."""
    is_vague = identity & Identities.ANY_VIEW == Identities.ANY_VIEW
    return array if is_vague else known.setdefault(identity.item(), array)


def with_details(
    error: BaseException,
    attributes: dict[str, Any],
    cause: BaseException | None,
    context: BaseException | None,
    hides: bool,
) -> Any:
    for name, value in attributes.items():
        setattr(error, name, value)
    error.__cause__, error.__context__, error.__suppress_context__ = cause, context, hides
    return error


def rebuilt(cls: type[object], fields: dict[str, Any]) -> Any:
    """An instance of `cls` with these attributes. Its `__init__` was traced, and so does not run again."""
    base = native_base(cls)
    if cls.__dictoffset__ and base is object and not any(is_slot(cls, name) for name in fields):
        object.__setattr__(instance := base.__new__(cls), "__dict__", fields)
        return instance
    contents = [fields.pop(CONTENTS)] if CONTENTS in fields else []
    instance = base.__new__(cls, *contents)
    if isinstance(instance, dict):
        dict.update(instance, *contents)
    for name, value in fields.items():
        object.__setattr__(instance, name, value) if is_slot(cls, name) else own_dict(instance).update({name: value})
    return instance


def unbound() -> Any:
    raise UnboundLocalError("a variable is read before it has a value")
