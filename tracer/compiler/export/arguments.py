"""The arguments of an export, and copies of them that hold other arrays."""

from __future__ import annotations

import copy
import dataclasses
import numbers
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.frontend.core.dispatch import mapped
from tracer.frontend.core.spec import Spec, is_constant

# By an array's name and then by axis, the name of each free size, if it has one.
FreeAxes: TypeAlias = dict[str, dict[int, str | None]]


def free_axes(dynamic: object) -> FreeAxes:
    """Checks what was given as `dynamic=`, and brings it to one form: `{"x": [0]}` becomes `{"x": {0: None}}`."""
    error = TypeError(f'`dynamic` is written as {{"x": {{0: "batch"}}}} or {{"x": [0]}}, not {dynamic!r}')
    if not isinstance(dynamic, Mapping | None):
        raise error
    found: FreeAxes = {}
    for name, axes in (dynamic or {}).items():
        if not isinstance(axes, Iterable):
            raise error
        found[name] = dict(axes) if isinstance(axes, Mapping) else dict.fromkeys(axes)
        for axis, size in found[name].items():
            if not isinstance(axis, numbers.Integral) or not isinstance(size, str | None) or size == "":
                raise error
    return found


def _is_input(x: Any) -> bool:
    return type(x) in (np.ndarray, DeviceArray) and not is_constant(x)


def described(values: tuple[Any, ...]) -> Any:
    """Arguments with a `Spec` in place of each array."""
    return mapped(lambda x: Spec(x.shape, x.dtype) if _is_input(x) else x, values)


def is_data(value: object) -> bool:
    """Whether an argument can hold inputs of the file. Any other, such as a model, is exported as it is now."""
    kinds = list, tuple, dict, np.ndarray, np.generic, DeviceArray, Spec, numbers.Complex
    return isinstance(value, kinds) or dataclasses.is_dataclass(value)


def _attributes(item: object) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else []
    return {name: getattr(item, name) for name in names if hasattr(item, name)} | getattr(item, "__dict__", {})


def replaced(
    tree: object, change: Callable[[Any], object], objects: Collection[int] = (), twins: dict[int, Any] | None = None
) -> Any:
    """`tree` with `change` applied to its arrays and `Spec`s. What holds none of them is not copied.

    Besides containers and dataclasses it looks into the objects that have these ids. Those are always copied, and
    `twins` gathers the copies by the same ids.
    """
    around: set[int] = set()

    def visit(item: object) -> object:
        if isinstance(item, Spec) or _is_input(item):
            return change(item)
        if id(item) in around or isinstance(item, type | types.ModuleType | types.FunctionType):
            return item
        if isinstance(item, list | tuple | dict):
            parts: dict[Any, Any] = dict(item if isinstance(item, dict) else enumerate(item))
        elif dataclasses.is_dataclass(item) or id(item) in objects:
            parts = _attributes(item)
        else:
            return item
        around.add(id(item))
        changed = {key: new for key, old in parts.items() if (new := visit(old)) is not old}
        around.remove(id(item))
        if not changed and id(item) not in objects:
            return item
        if isinstance(item, tuple):
            return tuple.__new__(type(item), (parts | changed).values())
        twin = copy.copy(item)
        if twins is not None:
            twins[id(item)] = twin
        store: Any = type(twin).__setitem__ if isinstance(twin, list | dict) else object.__setattr__
        for key, new in changed.items():
            store(twin, key, new)
        return twin

    return visit(tree)


def told_apart(tree: object) -> Any:
    """`tree` with a new object for each array and `Spec`, so that one which is given twice becomes two inputs."""
    return replaced(tree, lambda leaf: copy.copy(leaf) if isinstance(leaf, Spec) else leaf.view())
