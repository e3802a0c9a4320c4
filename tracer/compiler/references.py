"""Pickles a trace's guards and constants so that another process can put its own objects in their places.

The guard `f.__code__ is <code>` is stored as its path and the fingerprint of that code. The reader follows the path,
and what it finds there, if the fingerprint is the same, stands for the object from then on. An object that no guard
leads to is found by its name. Only plain values are copied. Anything else is `Unrecognisable`.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import io
import pickle
import sys
import types
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.backends.stores import Writer
from tracer.compiler.fingerprints import VALUES, Unrecognisable, fingerprint
from tracer.frontend.core.guards import Guard, first_failing
from tracer.frontend.core.ownership import module_of
from tracer.frontend.core.paths import Call, Constant, Path
from tracer.ir import dims
from tracer.ir.dims import Expr, Symbol
from tracer.ir.graph import Source, Value
from tracer.ir.passes.fields import is_ours

_SEARCHED = "types", "numpy", "numpy.random.mtrand", "random"
_AS_THEY_ARE = {*VALUES, tuple, slice}
_COPIED = Writer, Expr, Symbol, Source, np.number, np.bool, np.str_, np.datetime64, np.dtype
_FIELDS: dict[type, tuple[str, ...]] = {
    Symbol: ("name", "low", "high"),
    Expr: ("terms",),
    dims.Call: ("op", "left", "right"),
}


class Differs(Exception):
    """The stored trace is not one for this call."""


class _Copying(pickle.Pickler):
    """Sizes refer to themselves and keep their hashes, so they are made anew. So is a dtype that NumPy has one of."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.dtype) and item.isbuiltin == 1:
            return np.dtype, (item.char,)
        fields = _FIELDS.get(type(item))
        return (type(item), tuple(getattr(item, name) for name in fields)) if fields else NotImplemented


def copied(item: object) -> bytes:
    """A pickle of data of ours, such as a graph."""
    _Copying(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(item)
    return file.getvalue()


def _pinned(guard: Guard) -> object:
    """The object that a guard requires its subject to be, if it is one with an identity. Otherwise None."""
    expected = guard.expected
    is_weak = isinstance(expected, Call) and type(_constant(expected.operands[0])) is weakref.ref
    item = expected.evaluate({}) if is_weak else _constant(expected)
    return item if guard.relation == "is" and type(item) is not bool else None


def _constant(path: Path) -> object:
    return path.value(()) if isinstance(path, Constant) else None


def _at(module: str, name: str) -> Any:
    """Only our own modules are imported for this, since importing may have effects."""
    found = importlib.import_module(module) if is_ours(module) else sys.modules[module]
    return functools.reduce(getattr, filter(None, name.split(".")), found)


def _name_of(item: Any) -> tuple[str, str]:
    if isinstance(item, types.ModuleType):
        names = [(item.__name__, "")]
    elif type(item) is dict:
        names = [(str(item.get("__name__")), "__dict__")]
    else:
        names = [(module_of(item), str(getattr(item, key, ""))) for key in ("__qualname__", "__name__")]
    for module, name in names:
        with contextlib.suppress(KeyError, AttributeError, ImportError):
            if _at(module, name) is item:
                return module, name
    # Such as the type of functions, NumPy's global generator, or a marker of ours.
    for module in [x for x in list(sys.modules) if x in _SEARCHED or is_ours(x)]:
        for name, value in list(vars(sys.modules[module]).items()):
            if value is item:
                return module, name
    raise Unrecognisable(type(item).__name__)


def _relations(objects: Sequence[object]) -> tuple[int, bytes]:
    """What fingerprints cannot tell of objects that look alike: which are the same, and which class extends which."""
    classes = [x for x in objects if isinstance(x, type)]
    return len(set(map(id, objects))), bytes(base in cls.__mro__ for cls in classes for base in classes)


class Writing(pickle.Pickler):
    def __init__(self) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._bound: list[object] = []
        # By id, with the objects to keep those valid: how the reader finds each, and the containers that are only data.
        self._references: dict[int, tuple[object, object]] = {}
        self._data: dict[int, object] = {}

    def _bind(self, item: object) -> None:
        self._references[id(item)] = item, ("bound", len(self._bound))
        self._bound.append(item)

    def guards(self, guards: Sequence[Guard]) -> None:
        """Writes them in runs. Each run ends with the path to an object that is new, and that object's fingerprint."""
        run: list[tuple[object, ...]] = []
        for guard in guards:
            item = _pinned(guard)
            if item is not None and id(item) not in self._references and (mark := self._mark(item)):
                self.dump((tuple(run), guard.subject, mark))
                self._bind(item)
                run = []
            if guard.relation == "==":
                self._take_as_data(_constant(guard.expected))
            run.append(tuple(guard))
        self.dump((tuple(run), None, None))

    def _take_as_data(self, item: Any) -> None:
        """A container that a guard compares with is the trace's own. Any other may be one that a program changes."""
        if type(item) in (tuple, list, set, frozenset, dict):
            self._data[id(item)] = item
            for part in item.items() if type(item) is dict else item:
                self._take_as_data(part)

    @staticmethod
    def _mark(item: object) -> str | None:
        """None if the object can be found only by its name, if at all."""
        try:
            return fingerprint(item)
        except Unrecognisable:
            return None

    def finished(self) -> bytes:
        self.dump(_relations(self._bound))
        return self._file.getvalue()

    def persistent_id(self, item: Any) -> object:
        kind = type(item)
        if id(item) in self._references:
            return self._references[id(item)][1]
        if kind in _AS_THEY_ARE or isinstance(item, Path):
            return None
        if id(item) in self._data:
            return None
        if kind is weakref.ref:
            return "weak", item()
        if isinstance(item, _COPIED):
            return self._references.setdefault(id(item), (item, ("copy", copied(item))))[1]
        if kind is Value:
            # Generated code uses it only to tell one store from another.
            return "copy", pickle.dumps(id(item))
        if isinstance(item, enum.Enum):
            return "member", kind, item._name_
        owner = getattr(item, "__objclass__", None) or getattr(item, "__self__", None)
        if (
            isinstance(owner, type | np.ufunc)
            and kind is not types.MethodType
            and getattr(owner, item.__name__) == item
        ):
            return "member", owner, item.__name__
        module, name = _name_of(item)
        reference = "named", module, name, None if is_ours(module) or kind is dict else fingerprint(item)
        self._bind(item)
        return reference


class Reading(pickle.Unpickler):
    """`known` has the roots of the paths, and gains what the guards find. Each method may raise `Differs`."""

    def __init__(self, data: bytes, known: dict[Path, object]) -> None:
        super().__init__(io.BytesIO(data))
        self._known, self._bound = known, list[object]()

    def _bind(self, item: object, mark: str | None) -> object:
        if mark is not None and fingerprint(item) != mark:
            raise Differs
        self._bound.append(item)
        return item

    def guards(self) -> list[Guard]:
        """The guards, all of which hold. None is evaluated before those ahead of it have held."""
        guards: list[Guard] = []
        while True:
            run, subject, mark = self.load()
            guards += (run := [Guard(*parts) for parts in run])
            if first_failing(run, self._known):
                raise Differs
            if subject is None:
                return guards
            self._bind(subject.evaluate(self._known), mark)

    def finish(self) -> None:
        if self.load() != _relations(self._bound):
            raise Differs

    def persistent_load(self, reference: Any) -> object:
        match reference:
            case "bound", position:
                return self._bound[position]
            case "weak", item:
                return weakref.ref(item)
            case "copy", data:
                return pickle.loads(data)
            case "member", owner, name:
                return getattr(owner, name)
            case "named", module, name, mark:
                return self._bind(_at(module, name), mark)
        raise Differs
