"""Maps over the leaves of nested tuples, lists, dicts and dataclasses, which JAX calls pytrees. None has no leaves."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.transforms import instances, steps

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def mapped(tree: object, function: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: mapped(item, function) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        items = [mapped(item, function) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return instances.made_like(tree, {**mapped(fields(tree), function), **_constants(tree)})
    return None if tree is None else function(tree)


def fields(instance: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(instance)]
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


def _constants(instance: object) -> dict[str, Any]:
    """The attributes that are not fields. Arrays and floats are refused, since they may be computed from fields."""
    found = {name: getattr(instance, name) for name in instances.other_attributes(instance)}
    for name, item in found.items():
        if any([isinstance(leaf, (np.ndarray, np.generic, float, complex)) for leaf in leaves(item)]):
            problem = f"the attribute {name!r} of a dataclass holds an array or a float"
            raise TypeError(problem + "; make it a field or a property")
    return found


def leaves(tree: object) -> list[Any]:
    found: list[Any] = []
    mapped(tree, found.append)
    return found


def rebuilt(tree: object, items: Iterable[object]) -> Any:
    """`tree` with other leaves."""
    left = list(items)[::-1]
    return mapped(tree, lambda leaf: left.pop())


def called(function: Callable[..., Any], arguments: Sequence[object], items: list[Any]) -> Any:
    """`function(*arguments)` with other leaves. An argument that keeps all of its own is passed as it is."""
    given, copies = [], []
    for old, new in zip(arguments, rebuilt(list(arguments), items)):
        if steps.are_same(leaves(old), leaves(new)):
            given.append(old)
        else:
            given.append(new)
            copies.append((new, leaves(new)))
    returned = function(*given)
    for copy, first in copies:
        if not steps.are_same(leaves(copy), first):
            steps.reject("it changes a list, a dict or a dataclass of which a transform gave it a copy")
    return returned


def leaves_like(tree: object, model: object, what: str) -> list[Any]:
    """The leaves of `tree`, in the order of those of `model`, whose structure it must have."""
    if dataclasses.is_dataclass(model) and dataclasses.is_dataclass(tree):
        return leaves_like(fields(tree), fields(model), what)
    if isinstance(model, dict) and isinstance(tree, dict) and sorted(map(str, tree)) == sorted(map(str, model)):
        return [leaf for key, item in model.items() for leaf in leaves_like(tree[key], item, what)]
    if isinstance(model, tuple | list) and isinstance(tree, tuple | list) and len(tree) == len(model):
        return [leaf for own, item in zip(tree, model) for leaf in leaves_like(own, item, what)]
    if isinstance(model, dict | tuple | list) or isinstance(tree, dict | tuple):
        raise TypeError(what + " differ in structure")
    return [] if model is None else [tree]
