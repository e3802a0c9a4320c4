"""Passes by name, and the spelling `name:key=value` that gives them their options."""

from __future__ import annotations

import difflib
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from tracer.ir.graph import Source
from tracer.ir.passes import typed
from tracer.ir.passes.custom import NamedPass, Pass, PassError, described
from tracer.ir.passes.fields import Fields, class_fields

_PassClass = TypeVar("_PassClass", bound=type[Pass])


class _Registration(NamedTuple):
    cls: type[Pass]
    source: Source


_registered: dict[str, _Registration] = {}

# Quotes and brackets protect the separators in them. A colon separates only where a key follows.
_PIECE = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|\{[^}]*\}|\t*=\t*|:(?!\s*\w+\s*=)|[^,;:\t\n])+""")


def register(name: str) -> Callable[[_PassClass], _PassClass]:
    """Gives a class of passes a name, for `passes=[name]` and for `--passes` on the command line.

    Defining the same class again, as a notebook does, replaces it from the next call on.

    The constructor arguments and public fields of the class are its options, which are written `name:a=1:b=2` or
    `name:a=1,b=2`. A value is a Python literal, or `true`, `false`, `none`, `inf` or `nan` in any case. Text needs no
    quotes. The value is converted to the type of the option's annotation or default, where that is one type, and a bool
    also takes `yes`, `no`, `on` and `off`. Quotes and brackets protect commas and semicolons, as in `name:axes=[0,1]`.
    See docs/passes.md.

    Args:
        name: The name, in which there is none of `, ; : =`.

    Returns:
        A decorator for a class that derives from `Pass`, `Rewrite` or `OnnxPass`.

    Raises:
        ValueError: The name is not allowed, or another class has it. The message then says where that class is.
        TypeError: The name is not a string, or the class is not a pass.

    Example:
        >>> @tracer.register("leaky_maximum")
        ... class Leaky(tracer.Rewrite):
        ...     slope = 0.1
        ...     def pattern(self, x):
        ...         return np.maximum(x, 0)
        ...     def replacement(self, x):
        ...         return np.maximum(x, x * self.slope)
        >>> tracer.function(lambda x: np.maximum(x, 0), passes=["leaky_maximum:slope=0.5"])(np.array([-4.0, 4.0]))
        array([-2.,  4.])
    """
    if not isinstance(name, str):
        raise TypeError('register takes the name of the pass: write @register("name")')
    if not name or name != name.strip() or set(name) & set(",;:=\t\n"):
        raise ValueError(f"a pass cannot be named {name!r}: any of , ; : = separates passes or their options")
    caller = sys._getframe(1)
    source = Source(caller.f_code.co_filename, caller.f_lineno)

    def add(cls: _PassClass) -> _PassClass:
        if not (isinstance(cls, type) and issubclass(cls, Pass)):
            raise TypeError(f"the pass {name!r} must be a class derived from tracer.Pass or tracer.OnnxPass")
        first, place = _registered.get(name, (cls, source))
        same_home = first.__module__ == cls.__module__ or place.file == source.file
        if not same_home or first.__qualname__ != cls.__qualname__:
            raise ValueError(f"the pass {name!r} is already registered, by {first.__qualname__} at {place}")
        _registered[name] = _Registration(cls, source)
        return cls

    return add


def get_registered_passes() -> dict[str, type[Pass]]:
    """Lists the passes that `register` has named.

    Returns:
        A new dict from each name to its class. The default passes are not in it.

    Example:
        >>> @tracer.register("leave_alone")
        ... class LeaveAlone(tracer.Pass):
        ...     def run(self, graph):
        ...         return graph
        >>> tracer.get_registered_passes()["leave_alone"] is LeaveAlone
        True
    """
    return {name: entry.cls for name, entry in _registered.items()}


def is_current(item: NamedPass) -> bool:
    """Whether what it reads is as it was, and its name has not been given to another class since."""
    entry = _registered.get(item.name) if item.is_by_name else None
    return (entry is None or entry.cls is type(item.instance)) and item.fields.are_unchanged()


def resolve(passes: Iterable[Pass | str | NamedPass]) -> list[NamedPass]:
    """A string may list several passes, as on the command line."""
    found = []
    for item in passes:
        if isinstance(item, str):
            for name, texts in _parse(item):
                instance = _make(name, texts)
                found.append(NamedPass(name, instance, repr(name), Fields(instance), is_by_name=True))
        elif isinstance(item, Pass):
            name = type(item).__name__
            aliases = [f" (registered as {key!r})" for key, entry in _registered.items() if entry.cls is type(item)]
            found.append(NamedPass(name, item, repr(name) + "".join(aliases[:1]), Fields(item), is_by_name=False))
        elif isinstance(item, NamedPass):
            found.append(item)
        else:
            raise TypeError(f"a pass is a registered name or an instance of tracer.Pass, not {item!r}")
    return found


def _parse(text: str) -> list[tuple[str, dict[str, str]]]:
    parsed: list[tuple[str, dict[str, str]]] = []
    for piece in filter(None, map(str.strip, _PIECE.findall(text))):
        key, is_option, value = (part.strip() for part in piece.partition("="))
        if not is_option:
            name, _, rest = (part.strip() for part in piece.partition(":"))
            if rest:
                raise PassError(f"the options of a pass are written {name}:key=value, not {piece!r}")
            parsed.append((name, {}))
        elif not parsed:
            raise PassError(f"{piece!r} follows no pass: write name:{piece}")
        elif key in parsed[-1][1]:
            *before, last = parsed[-1][1][key].split() or [""]
            hint = f"; put a comma before {last!r}" * (bool(before) and last in _registered)
            raise PassError(f"the pass {parsed[-1][0]!r} is given {key!r} twice{hint}")
        else:
            parsed[-1][1][key] = value
    return parsed


def _hint(word: str, known: Iterable[str], listing: str) -> str:
    names = list(known)
    near = difflib.get_close_matches(word, names, 1)
    return f"; did you mean {near[0]!r}?" if near else f"; {listing} {', '.join(names)}" * bool(names)


def _arguments(cls: type[Pass]) -> list[inspect.Parameter]:
    return [] if cls.__init__ is object.__init__ else list(inspect.signature(cls.__init__).parameters.values())[1:]


def options_of(cls: type[Pass]) -> dict[str, inspect.Parameter]:
    """A pass's constructor arguments, and then its public fields."""
    found = {p.name: p for p in _arguments(cls) if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    for owner, name in class_fields(cls):
        kind = inspect.get_annotations(owner).get(name, inspect.Parameter.empty)
        field = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=vars(owner)[name], annotation=kind)
        found.setdefault(name, field)
    return found


def _make(name: str, texts: dict[str, str]) -> Pass:
    if name not in _registered:
        raise PassError(f"no pass is registered as {name!r}{_hint(name, _registered, 'there are')}")
    cls = _registered[name].cls
    options, arguments = options_of(cls), _arguments(cls)
    takes_any = any(p.kind == p.VAR_KEYWORD for p in arguments)
    values = {}
    for key, text in texts.items():
        if key not in options and not takes_any:
            raise PassError(f"the pass {name!r} has no option {key!r}{_hint(key, options, 'it has')}")
        try:
            values[key] = typed.option(text, options.get(key))
        except ValueError as error:
            raise PassError(f"the option {key!r} of the pass {name!r} takes {error}, not {text!r}") from None
    for key, option in options.items():
        if option.default is option.empty and key not in values:
            raise PassError(f"the pass {name!r} needs the option {key!r}: write {name}:{key}=...")
    fields = (values.keys() & options.keys()) - {p.name for p in arguments}
    try:
        instance = cls(**{key: value for key, value in values.items() if key not in fields})
        for key in fields:
            setattr(instance, key, values[key])
    except (Exception, SystemExit) as error:
        raise PassError(f"making the pass {name!r} raised {described(error)}") from error
    return instance
