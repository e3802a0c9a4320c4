"""The tree of a network: its blocks and parameters, and their names."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol

from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.paths import Call
from tracer.frontend.objects.proxies import Proxy
from tracer.frontend.recording.recording import recording
from tracer.nn.parameter import Parameter, ParameterDict


class Network(Protocol):
    """A `Block`, as it is known to the files that `block.py` imports."""

    _added: dict[str, Any]

    @property
    def name(self) -> str: ...

    @property
    def prefix(self) -> str: ...

    @property
    def params(self) -> ParameterDict: ...

    def collect_params(self) -> ParameterDict: ...

    def _child_blocks(self) -> dict[str, Network]: ...

    def _describe(self) -> str: ...


_SCOPE: ContextVar[Network | None] = ContextVar("name_scope", default=None)
_counts: Counter[str] = Counter()


@contextlib.contextmanager
def name_scope(block: Network) -> Iterator[None]:
    token = _SCOPE.set(block if block.prefix else _SCOPE.get())
    try:
        yield
    finally:
        _SCOPE.reset(token)


def new_names(kind: str, prefix: str | None) -> tuple[str, str, ParameterDict | None]:
    """A new block's prefix, that of its parameters, and the parameters that it shares.

    As in Gluon: "dense0_", after the prefix of the block whose `name_scope` is open. It shares what that block shares.
    """
    parent = _SCOPE.get()
    if prefix is None:
        counts = _counts if parent is None else vars(parent).setdefault("_counts", Counter())
        prefix = f"{kind}{counts[kind]}_"
        counts[kind] += 1
    if parent is None:
        return prefix, prefix, None
    return parent.prefix + prefix, parent.params.prefix + prefix, parent.params._shared


implements(new_names, always=True)(lambda kind, prefix: (prefix or f"{kind}_", prefix or f"{kind}_", None))


def held(block: Network, kind: type) -> dict[str, Any]:
    """By name, the instances of `kind` in a block's attributes, also inside lists, tuples and dicts."""
    found, seen = {}, set()
    pending = [
        (name, item) for name, item in reversed(vars(block).items()) if name not in ("_added", "_hooks", "_named")
    ]
    while pending:
        name, item = pending.pop()
        if isinstance(item, kind):
            found[name] = item
        elif isinstance(item, list | tuple | dict) and id(item) not in seen:
            seen.add(id(item))
            entries = item.items() if isinstance(item, dict) else enumerate(item)
            pending += reversed([(f"{name}.{key}", x) for key, x in entries if not isinstance(x, int | float | str)])
    return found


def _joined(found: dict[str, Any], more: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Adds `more` to `found`. A name that is taken gets an underscore after it."""
    for name, item in more:
        while name in found:
            name += "_"
        found[name] = item
    return found


def children(block: Network, kind: type) -> dict[str, Network]:
    """The blocks in its attributes, and those that were added to it. `kind` is the class of all blocks."""
    found = held(block, kind)
    return _joined(found, [pair for pair in block._added.items() if id(pair[1]) not in map(id, found.values())])


def named_blocks(root: Network) -> Iterator[tuple[str, Any]]:
    pending, seen = [("", root)], set()
    while pending:
        path, block = pending.pop()
        if id(block) not in seen:
            seen.add(id(block))
            yield path, block
            pending += [(f"{path}.{name}".lstrip("."), x) for name, x in reversed(block._child_blocks().items())]


def own_parameters(block: Network) -> dict[str, Parameter]:
    found, own = held(block, Parameter), block.params
    return _joined(found, [(name.removeprefix(own.prefix), p) for name, p in own.items() if p not in found.values()])


def by_place(root: Network) -> dict[str, Parameter]:
    """Each parameter once, under a name such as "features.0.weight", which another such network has too."""
    places: dict[Parameter, str] = {}
    for path, block in named_blocks(root):
        for name, parameter in own_parameters(block).items():
            places.setdefault(parameter, f"{path}.{name}".lstrip("."))
    return _joined({}, [(name, parameter) for parameter, name in places.items()])


def collected(root: Network, select: str | None) -> ParameterDict:
    found = ParameterDict(root.params.prefix)
    found.update([p for p in by_place(root).values() if select is None or re.match(select, p.name)])
    return found


@implements(collected, always=True)
def _collected(root: Proxy, select: str | None) -> Any:
    path = Call(collected, root.path_, select).named(f"{root.path_.label}.collect_params()")
    return recording().admit(collected(root.real_, select), path)
