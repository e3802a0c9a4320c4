"""Where wrappers come from: arrays and scalars outside the function, constants, and calls that name their dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import FUNCTIONS, METHODS, NoLowering, call
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.types import DTypeLike, Order
from tracer.frontend.core.values import TracedArray
from tracer.frontend.dtypes import encoded, record_functions
from tracer.frontend.dtypes.encoded import encoding, wrapped
from tracer.frontend.dtypes.memory_maps import Mapped
from tracer.frontend.dtypes.records import Records
from tracer.frontend.dtypes.tables import OutsideTable, has_separate_fields
from tracer.frontend.dtypes.wrapping import Wrapped, functions, storages, with_signature
from tracer.frontend.numpy.basics import creation  # noqa: F401 (its lowerings are extended here)
from tracer.frontend.numpy.basics.operands import CONSTANT_MAKERS
from tracer.frontend.numpy.elementwise import bits  # noqa: F401
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.recording.recording import recording
from tracer.ir.graph import INT64, Array, DType


def _require_no_file_input(path: Path) -> None:
    """An exported model has no input of these kinds, and must not take one for a constant."""
    if recording().declared_array(np.empty(()), path) is not None:
        refuse(f"{path.label} has a class or a dtype that an input of an ONNX model cannot have")


def _inner(real: Array, view: Path, path: Path) -> Any:
    """The stand-in for the plain view `real` of the array at `path`. Each call makes it by following `view`."""
    trace = recording()
    inner = trace.admit(real, view.named(path.label, path.parameter if trace.has_guards else None))
    if not isinstance(inner, TracedArray | Wrapped):
        raise NoLowering
    for storage in () if trace.has_guards else storages(inner):
        storage.escaped = "it became a constant of the exported model"
    return inner


def _outside(make: Callable[[Any, Path], Wrapped], real: Array, path: Path) -> Wrapped:
    _require_no_file_input(path)
    made, trace = make(real, path), recording()
    made._set_(path_=path)
    trace.known_objects[id(made)] = made, trace.guards.code(path)
    return made


def _array(real: Array, path: Path) -> Wrapped:
    if real.dtype.names and has_separate_fields(real.dtype):
        table = OutsideTable(real, path)
        return Records(table, table.places, real.dtype, type(real))
    if type(real) is not np.ndarray or not (found := encoding(real.dtype)):
        raise NoLowering
    kind, word = found
    recording().guards.require(path.attr("dtype"), "==", real.dtype, f"{path.label} is {real.dtype}")
    return kind(_inner(real.view(word), Call(path.attr("view"), word), path), real.dtype)


def _map(real: np.memmap[Any, Any], path: Path) -> Mapped:
    return Mapped.admitted_(real, _inner(np.asarray(real), Call(np.asarray, path), path), path)


def _time(real: np.datetime64 | np.timedelta64, path: Path) -> Any:
    _require_no_file_input(path)
    trace = recording()
    if not trace.has_guards:
        return encoded.constant(real)
    trace.guards.require(path.attr("dtype"), "==", real.dtype, f"{path.label} is {real.dtype}")
    ticks = Call(path.attr("view"), INT64).named(path.label)
    return wrapped(trace.inputs.number(real.view(INT64), ticks), real.dtype)  # type: ignore[arg-type]


STAND_IN_MAKERS.update(dict.fromkeys([np.ndarray, np.recarray], functools.partial(_outside, _array)))
STAND_IN_MAKERS.update({np.memmap: functools.partial(_outside, _map), np.datetime64: _time, np.timedelta64: _time})
CONSTANT_MAKERS.extend([encoded.constant, record_functions.constant])


def _zeros(shape: object, dtype: DTypeLike, order: Order = "C") -> Any:
    if found := encoding(np.dtype(dtype)):
        return found[0](call(np.zeros, shape, found[1], order), np.dtype(dtype))
    if order != "C":
        raise NoLowering(f"order={order!r}")
    return record_functions.zeros(shape, dtype)


def _zeros_like(a: TracedArray, dtype: DTypeLike) -> Any:
    if encoding(np.dtype(dtype)):
        return encoded.full_like(a, 0, dtype)
    if not isinstance(a, TracedArray) or a.ndim > 1:
        raise NoLowering
    return record_functions.zeros(a.shape, dtype)


def _as_array(a: object, dtype: DTypeLike, **options: Any) -> Any:
    if encoding(np.dtype(dtype)):
        return with_signature(encoded.as_array, (a, dtype), options)
    if not isinstance(a, list | tuple) or options.keys() - {"copy"} or options.get("copy") is False:
        raise NoLowering
    return record_functions.from_items(a, np.dtype(dtype))


def _wrapped_dtype(given: Any) -> DType | None:
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError):
        return None
    return dtype if dtype.names or encoding(dtype) else None


def _extend(table: dict[Any, Callable[..., Any]], key: object, position: int, lowering: Callable[..., Any]) -> None:
    """Has `lowering` take the calls whose `dtype`, the argument at `position`, is one that needs a wrapper."""
    plain = table[key]

    @functools.wraps(plain)
    def choosing(*args: object, **kwargs: object) -> Any:
        if key in (np.array, np.asarray) and args and isinstance(args[0], list) and encoded.listed_dtypes(args[0]):
            return with_signature(encoded.as_array, args, kwargs)
        if _wrapped_dtype(args[position] if args[position:] else kwargs.get("dtype")) is None:
            return plain(*args, **kwargs)
        return with_signature(lowering, args, kwargs)

    table[key] = choosing


for _function in functions("zeros empty"):
    _extend(FUNCTIONS, _function, 1, _zeros)
for _function in functions("zeros_like empty_like"):
    _extend(FUNCTIONS, _function, 1, _zeros_like)
_extend(FUNCTIONS, np.full, 2, encoded.full)
_extend(FUNCTIONS, np.full_like, 2, encoded.full_like)
_extend(FUNCTIONS, np.array, 1, functools.partial(_as_array, copy=True))
_extend(FUNCTIONS, np.asarray, 1, _as_array)
_extend(FUNCTIONS, np.astype, 1, encoded.astype)
_extend(METHODS, "astype", 1, encoded.astype)
_extend(METHODS, "view", 1, encoded.view)
