"""Makes the dicts and sets of traced code: Python's own, or tables where `control/sites.py` has found a need."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any

from tracer.frontend.control.iterables import Generated, each, is_longer
from tracer.frontend.control.schemas import opened
from tracer.frontend.control.sites import Site, blaming, site_of
from tracer.frontend.core.dispatch import Undecided
from tracer.frontend.core.trace import Callee
from tracer.frontend.objects.containers import OutsideList
from tracer.frontend.python.attributes import attribute
from tracer.frontend.python.dicts import Counter, DefaultDict, Dict, for_each
from tracer.frontend.python.mapped_dicts import mapped_dict
from tracer.frontend.python.sequences import hashing_method, listed
from tracer.frontend.python.sets import Set
from tracer.frontend.recording.recording import recording

# From more items than this, a table is made even if their keys may be constants.
_MOST_UNROLLED = 4096


def _made(real: Callee, table: Callee, /, *args: object, **kwargs: object) -> Any:
    site = Site.here()
    if site.makes_tables():
        return table(*args, **kwargs)
    if any(is_longer(arg, _MOST_UNROLLED) for arg in args) and recording().packs_lists():
        site.demand_tables()
    with blaming(site):
        return site.made(real(*args, **kwargs))


def _filled(table: Dict | Set, /, *args: object, **kwargs: object) -> Dict | Set:
    table.update(*args, **kwargs)
    return table


def _constructor(real: Callee, table: Callee) -> Callee:
    def from_real(*args: object, **kwargs: object) -> Any:
        return real(*map(each, args), **kwargs)

    return lambda *args, **kwargs: _made(from_real, table, *args, **kwargs)


def _from_keys(keys: Iterable[object], value: object = None, /) -> Dict:
    table = Dict()
    for_each(keys, lambda key: table.__setitem__(key, value))
    return table


def _with_defaults(factory: object = None, /, *args: object, **kwargs: object) -> Any:
    return _filled(DefaultDict.making_(factory), *args, **kwargs)


def _counter(source: object = None, /, **named: object) -> Any:
    """A count of constant strings is Python's own, since a table holds only a few strings."""
    if isinstance(source, Generated | list | tuple | OutsideList):
        source = listed(source)
        if source and not named and all(type(item) is str for item in source):
            return Site.here().made(collections.Counter(source))
    return _filled(Counter(), source, **named)


def new_dict(*args: object, **kwargs: object) -> Any:
    mapped = mapped_dict(*args) if len(args) == 1 and not kwargs else None
    return _new_dict(*args, **kwargs) if mapped is None else mapped


_new_dict = _constructor(dict, lambda *args, **kwargs: _filled(Dict(), *args, **kwargs))
new_set = _constructor(set, lambda items=(), /: _filled(Set(), items))
CONSTRUCTORS: dict[object, Callable[..., Any]] = {
    dict: new_dict,
    set: new_set,
    dict.fromkeys: _constructor(dict.fromkeys, _from_keys),
    collections.defaultdict: _constructor(collections.defaultdict, _with_defaults),
    collections.Counter: _counter,
}


def displayed(made: dict[Any, Any] | set[Any]) -> Any:
    """The result of a display or a comprehension that Python itself has evaluated."""
    site = Site.here()
    return _filled(Dict() if type(made) is dict else Set(), made) if site.makes_tables() else site.made(made)


def keyed_method(owner: object, name: str) -> Any:
    """`owner.name`, where `name` is that of a method of dicts or sets that may hash keys, such as `get`."""
    if isinstance(owner, Undecided) and any(map(site_of, opened([owner]))):
        return lambda *args, **kwargs: owner.apply(lambda option: keyed_method(option, name)(*args, **kwargs))
    return hashing_method(owner, name) if site_of(owner) else attribute(owner, name)
