"""Keeps a call in Python if its hooks may change what it uses, as when it reads the output that one of them kept.

A graph reads outside state before any hook has run, and its stores would overwrite those of the hooks.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from tracer.autograd.watching import is_traced_float
from tracer.frontend.core.paths import Call, Path, Tuple
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.values import TracedArray
from tracer.frontend.objects.containers import OutsideList
from tracer.frontend.objects.functions import Namespace
from tracer.frontend.objects.instances import OutsideObject
from tracer.frontend.objects.proxies import Container
from tracer.frontend.recording.recording import Recording
from tracer.frontend.syntax.source import nested
from tracer.ir.passes.fields import Walk

# The kind of stand-in for what an instruction stores a name in, and for what a method changes.
_STORES = {"STORE_ATTR": OutsideObject, "STORE_GLOBAL": Namespace, "STORE_DEREF": CellType}
_METHODS = {
    **dict.fromkeys("append extend insert pop clear update setdefault".split(), Container),
    **dict.fromkeys("fill put copyto".split(), TracedArray),
}
# A longer list or dict is a log, whose items are not worth the time.
_MOST_ITEMS = 100


class _Reach(Walk):
    def _parts(self, item: object) -> dict[Any, Any]:
        return {} if isinstance(item, list | dict) and len(item) > _MOST_ITEMS else super()._parts(item)


class _Interference:
    """A guard that the hooks change nothing which the call uses. It looks into them only when they have changed."""

    def __init__(self, names: set[str], kinds: list[type]) -> None:
        self._names, self._kinds = names, kinds
        self._last: tuple[list[int] | None, int | None] = None, None

    def __call__(self, blocks: Sequence[Any], objects: Sequence[Any]) -> int | None:
        """The position of an object that the hooks reach, if they have code that could change it."""
        numbers, last = [n for block in blocks for own in block._hooks.values() for n in own], self._last
        if numbers != last[0]:
            hooks = tuple((block, *own.values()) for block in blocks for own in block._hooks.values() if own)
            reached = [item for _, item in _Reach(hooks).reached()]
            reached += [item.__globals__ for item in reached if isinstance(item, FunctionType)]
            codes = (code for item in reached if isinstance(item, CodeType) for code in nested(item))
            changed, known = tuple({kind for code in codes for kind in self._changed_by(code)}), set(map(id, reached))
            found = (n for n, x in enumerate(objects) if id(x) in known and issubclass(self._kinds[n], changed))
            self._last = last = numbers, next(found, None)
        return last[1]

    def _changed_by(self, code: CodeType) -> Iterator[type]:
        yield from (_METHODS[name] for name in code.co_names if name in _METHODS)
        for each in dis.get_instructions(code):
            if each.opname in _STORES and each.argval in self._names:
                yield _STORES[each.opname]
            elif each.opname in ("STORE_SUBSCR", "STORE_SLICE") or (each.opname == "BINARY_OP" and "=" in each.argrepr):
                yield from (Container, TracedArray)


def stored_floats(trace: Recording) -> tuple[str, ...]:
    """The outside attributes and globals in which the call has so far stored floats that it computed."""
    stores = (each for journal in trace.journals for each in journal.items() if isinstance(each[0], str))
    return tuple(name for name, x in stores if is_traced_float(x) and not trace.is_constant(x.value))


def names_used_by(hook: object) -> set[str]:
    codes = (code for _, item in _Reach(hook).reached() if isinstance(item, CodeType) for code in nested(item))
    return {name for code in codes for name in code.co_names}


def refuse_shared_state(trace: Recording, blocks: Mapping[Path, Any]) -> None:
    """Refuses a trace that uses an object which the hooks of `blocks` may change, and guards against new hooks."""
    if trace.has_packed_objects:
        refuse("a hook may change the items of a long container during the call")
    guards, kinds = trace.guards, (*_STORES.values(), *_METHODS.values())
    met = [each for each in trace.membrane.met() if issubclass(type(each[1]), kinds)]
    # A list that the call only appends to cannot be misread.
    met = [(real, item, path) for real, item, path in met if not isinstance(item, OutsideList) or item._is_read]
    read = (step.subject.label.rpartition(".")[2] for step in guards.steps if step.relation == "exists")
    stored = (key for journal in trace.journals for key in journal if isinstance(key, str))
    interference = _Interference({*read, *stored}, [type(item) for _, item, _ in met])
    found = interference(list(blocks.values()), [real for real, _, _ in met])
    subject = Call(interference, Tuple(blocks), Tuple(path for _, _, path in met))
    guards.require(subject, "==", found, "its hooks change the same state")
    if found is not None:
        what = "a global" if isinstance(met[found][1], Namespace) else met[found][2].label
        refuse(f"it uses {what}, which a hook may change during the call")
