"""How decorated functions are pickled and copied.

Traces are not pickled. But a cluster's worker unpickles a function anew for each task, so all copies of one function in
a process share their traces. As always, guards tell whether a trace applies.

A function of an importable module goes by name. One of `__main__` or a notebook goes by name with `pickle`, and by
value with cloudpickle. A closure or a lambda goes by value, which needs cloudpickle. `grad(f)` and its kin go as `f`
does. By value, a function takes along the text of the files or cells that define it and its helpers, since control flow
is traced from source. `copy.deepcopy` gives a named function itself, and otherwise a copy that compiles anew.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import os
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from tracer.frontend.control.snapshots import cell_content
from tracer.frontend.core.ownership import Decorated, own_attributes
from tracer.frontend.syntax import source

_MOST_REMEMBERED = 128
_HEAP_TYPE = 1 << 9  # The flag of a class that is not built in.
_PICKLING_METHODS = "__getstate__", "__reduce__", "__reduce_ex__"
_SHARED = "_cache", "_warned"
# By a function's identity: what its copies share, and the code objects that their guards know.
_arrived: OrderedDict[str, tuple[dict[str, Any], dict[tuple[str, CodeType], CodeType]]] = OrderedDict()


class Made:
    """An object that is unpickled as `make(*args)`."""

    def __init__(self, make: Callable[..., Any], *args: object) -> None:
        self.make, self.args = make, args

    def __reduce__(self) -> Any:
        return self.make, self.args


def reduced(function: Decorated, recipe: Made | None = None) -> Any:
    """The result of `__reduce__` for a decorated function.

    It is pickled by name where the receiver can look it up, like any function, and otherwise by value. If there is a
    `recipe`, that makes its Python function again.
    """
    caller = _caller()
    by_value, inner = _pickles_code(caller), function.python_function
    if by_name := _reference(function, by_value):
        return by_name.args[1] if len(by_name.args) == 2 else by_name.__reduce__()
    if caller.f_globals.get("__name__") == "copy":
        return type(function), (inner, function._settings)
    needed = recipe.args if recipe else [inner]
    if not by_value and any(isinstance(x, FunctionType) and not _reference(x, False) for x in needed):
        try:
            return pickle.loads, (importlib.import_module("cloudpickle").dumps(function),)
        except ModuleNotFoundError as error:
            raise TypeError(f"{function!r} has no name to be pickled by, so it needs cloudpickle installed") from error
    sent = [each for each in _sent_whole(function) if not (recipe and each is inner)] if by_value else []
    identity = own_attributes(function).setdefault("_identity", os.urandom(16).hex())
    contents = recipe or (isinstance(inner, FunctionType) and _reference(inner, by_value)) or inner
    files = [(each, each.__code__.co_filename) for each in sent]
    # The state follows the object, since a function may refer to itself.
    state = contents, function._settings, identity, files, source.texts_of(sent)
    return _blank, (type(function),), state, None, None, _fill


def _blank(kind: type[Decorated]) -> Decorated:
    return object.__new__(kind)


def _fill(function: Decorated, state: tuple[Any, ...]) -> None:
    inner, settings, identity, files, texts = state
    function.__init__(inner, settings)  # type: ignore[misc]
    source.receive(texts)
    shared, codes = _arrived.setdefault(identity, ({name: own_attributes(function)[name] for name in _SHARED}, {}))
    made = shared["_cache"].trace_count
    own_attributes(function).update(shared, _identity=identity, _inherited=made, _told=made)
    for each, file in files:
        each.__code__ = codes.setdefault((file, each.__code__), _in_file(each.__code__, file))
    with contextlib.suppress(KeyError):  # Another thread may have dropped it.
        _arrived.move_to_end(identity)
    if len(_arrived) > _MOST_REMEMBERED:
        _arrived.popitem(last=False)


def _in_file(code: CodeType, file: str) -> CodeType:
    """`code` with its file name restored. cloudpickle may drop that, and the rewriter needs it to find the source."""
    constants = tuple(_in_file(part, file) if isinstance(part, CodeType) else part for part in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def _caller() -> FrameType:
    """The frame that called `__reduce__`, which shows the pickler in use.

    That matters since a name in `__main__` can be looked up after `spawn`, but not on a cluster.
    """
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name in ("__reduce__", "__reduce_ex__"):
        frame = frame.f_back
    return frame


def _pickles_code(caller: FrameType) -> bool:
    """Whether the pickler is dill or cloudpickle, or a copy of one such as joblib holds."""
    pickler = caller.f_locals.get("self") if caller.f_code.co_name in ("dump", "save") else None
    return any({"cloudpickle", "dill"} & set(kind.__module__.split(".")) for kind in type(pickler).__mro__)


def found_at(module: str, name: str, *attributes: str) -> Any:
    return functools.reduce(getattr, [*name.split("."), *attributes], importlib.import_module(module))


def _reference(item: object, by_value: bool) -> Made | None:
    """A way to unpickle `item` by its name, or None if the receiver could not find it so."""
    module, name = getattr(item, "__module__", None) or "", getattr(item, "__qualname__", "")
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    if by_value:
        registry: set[str] = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", set)()
        if any(f"{module}.".startswith(f"{package}.") for package in ("__main__", "__mp_main__", *registry)):
            return None
    attributes: list[str] = []
    # The name may lead to a class method, or to the decorated form of `item`.
    while found is not item and isinstance(found, Decorated | MethodType):
        attributes.append("__func__" if hasattr(found, "__func__") else "python_function")
        found = getattr(found, attributes[-1])
    return Made(found_at, module, name, *attributes) if found is item else None


def _sent_whole(function: Decorated) -> Iterator[FunctionType]:
    """The functions whose code travels with `function`."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    pending, seen = [function, vars(sys.modules.get(function.__module__, sys)).get(owner)], {}
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, FunctionType | type | Decorated) and _reference(item, True):
            continue
        if isinstance(item, FunctionType):
            yield item
            pending += _read_by(item)
        else:
            pending += _parts(item)


def _read_by(function: FunctionType) -> list[Any]:
    instructions = (each for code in source.nested(function.__code__) for each in dis.get_instructions(code))
    found = [function.__globals__.get(each.argval) for each in instructions if each.opname == "LOAD_GLOBAL"]
    return [*found, *map(cell_content, function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Decorated):
        return [item.python_function]
    if isinstance(item, MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, staticmethod | classmethod | property):
        return [item.fget if isinstance(item, property) else item.__func__]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, type):
        return [*vars(item).values(), *item.__bases__] if item.__flags__ & _HEAP_TYPE else []
    if type(item) in (list, tuple, dict):
        return list(item.values() if isinstance(item, dict) else item)
    kind = type(item)
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in _PICKLING_METHODS)
    return [kind, getattr(item, "__dict__", None) if is_plain and kind.__flags__ & _HEAP_TYPE else None]
