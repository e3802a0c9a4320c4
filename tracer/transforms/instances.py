"""Takes a dataclass apart and makes another without its constructor, which might change the fields once more."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from tracer.frontend.core.dispatch import implements
from tracer.frontend.objects.instances import MadeObject, OutsideObject, own_attribute_names
from tracer.frontend.objects.proxies import python_type


def _beside_fields(kind: Any, names: Iterable[str]) -> list[str]:
    """The `names` that are not fields. Cached properties are left out, to be computed again from the new fields."""
    fields = {field.name for field in dataclasses.fields(kind)}
    others = (name for name in dict.fromkeys(names) if name not in fields)
    return [name for name in others if not isinstance(getattr(kind, name, None), functools.cached_property)]


def other_attributes(instance: object) -> list[str]:
    return _beside_fields(type(instance), getattr(instance, "__dict__", ()))


@implements(other_attributes, always=True)
def _other_attributes(instance: Any) -> list[str]:
    is_outside = isinstance(instance, OutsideObject) and hasattr(instance.real_, "__dict__")
    own = own_attribute_names(instance) if is_outside else []
    return _beside_fields(python_type(instance), [*own, *instance.fields_])


def made_like(instance: object, attributes: dict[str, Any]) -> Any:
    made = object.__new__(type(instance))
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


@implements(made_like, always=True)
def _made_like(instance: object, attributes: dict[str, Any]) -> Any:
    return MadeObject(python_type(instance), dict(attributes))
