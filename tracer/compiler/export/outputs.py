"""The outputs of a file, and where Python has each of them after a call.

An output has one type, even where in Python that depends on the data. A number has the wider of its types. `np.array`
of a list that a loop may leave empty has the type that the items give it, such as `int64[0]` or `float32[0, 4]`, where
NumPy has `float64[0]`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tracer.compiler.export.places import Place
from tracer.frontend.control.schemas import Alternatives, number_type
from tracer.frontend.control.segments import has_segments
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.spec import Spec
from tracer.frontend.core.values import Traced, TracedArray, new_array
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.objects.instances import MadeObject
from tracer.frontend.objects.proxies import python_type
from tracer.ir.graph import Array, Value


class Output(NamedTuple):
    """One output of the file.

    `keys` lead to its value in Python from `origin`, which is an array that the function writes to, a place that it
    rebinds, or None for its result. If the output is state, `feeds` is the input that takes it in the next call.
    """

    name: str | None
    value: Value
    keys: tuple[Any, ...] = ()
    origin: Array | Spec | Place | None = None
    feeds: Value | None = None


def results(result: object) -> Iterator[Output]:
    """Each array or number in a result, with the name that its keys and fields give it."""
    pending: list[tuple[tuple[Any, ...], bool, Any]] = [((), False, result)]
    while pending:
        keys, is_named, item = pending.pop()
        fields = item.fields_ if isinstance(item, MadeObject) else item if isinstance(item, Mapping) else None
        if isinstance(item, tuple) and hasattr(item, "_fields"):
            fields = dict(zip(item._fields, item))
        if fields is not None:
            pending += [((*keys, key), True, x) for key, x in reversed(list(fields.items()))]
        elif isinstance(item, Sequence) and not isinstance(item, str | bytes) and not has_segments(item):
            pending += [((*keys, n), is_named, x) for n, x in reversed(list(enumerate(item)))]
        elif isinstance(item, Alternatives) and (count := _common_length(item)):
            pending += [((*keys, n), is_named, item.apply(itemgetter(n))) for n in reversed(range(count))]
        elif item is not None:
            yield Output("_".join(map(str, keys)) if is_named else None, as_output(item), keys)


def _common_length(item: Alternatives) -> int:
    """The length of the options, if they are plain lists or tuples of one length, and otherwise 0."""
    lengths = {len(x) if python_type(x) in (list, tuple) and not has_segments(x) else 0 for x in item.options}
    return lengths.pop() if len(lengths) == 1 else 0


def _kind(item: object) -> str:
    return (
        f"an array of {item.dtype} with ndim {item.ndim}"
        if isinstance(item, TracedArray)
        else python_type(item).__name__
    )


def _scalar_type(item: object) -> type | None:
    """The type of a number, or of the element of an array without axes. A file does not tell those two apart."""
    return item.dtype.type if isinstance(item, TracedArray) and not item.ndim else number_type(item)


def as_output(item: Any) -> Value:
    if isinstance(item, Alternatives) and all(kinds := list(map(_scalar_type, item.options))):
        dtype = np.result_type(*kinds)
        return tensor(item.apply(lambda option: new_array(tensor(option, dtype).value)[()])).value
    if has_segments(item) and len(item) == 1:
        # `np.array` would make an empty list float64, but here it has the type of the items that it might have had.
        return tensor(item[0].stacked()).value
    if isinstance(item, Traced) or number_type(item) or has_segments(item):
        return tensor(item).value
    if isinstance(item, Alternatives):
        choices = " or ".join(dict.fromkeys(map(_kind, item.options)))
        refuse(f"it returns a value whose type depends on the data ({choices}), which an ONNX model cannot")
    refuse(f"it returns a {python_type(item).__name__}, which an ONNX model cannot")
