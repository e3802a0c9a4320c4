"""`tracer.device_put`: read-only arrays that are copied to a device at most once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.backends.devices import DeviceArray, adopted, borrowed, device_of, home, is_shared, on_device
from tracer.backends.dlpack import is_on_cuda
from tracer.backends.providers import on_cpu, resolve
from tracer.compiler.options import Providers
from tracer.frontend.core.dispatch import implements, leaves
from tracer.frontend.numpy.basics import creation, operands
from tracer.ir.graph import DTYPES


def _each_array(value: object, put: Callable[[Any], Any]) -> Any:
    """`value` with `put` applied to each array in it. A list or a plain tuple of numbers counts as one array."""
    if isinstance(value, dict):
        return {key: _each_array(item, put) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {x.name: getattr(value, x.name) for x in dataclasses.fields(value) if hasattr(value, x.name)}
        return dataclasses.replace(value, **_each_array(fields, put))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_each_array(item, put) for item in value))
    if isinstance(value, list | tuple) and not all(map(np.isscalar, leaves(value))):
        return type(value)(_each_array(item, put) for item in value)
    return None if value is None else put(value)


def device_put(value: object, providers: Providers = None) -> Any:
    """Makes a read-only copy of an array, which is uploaded to a device only once.

    A plain array is uploaded in every call, and a `tracer.constant` once for each trace. docs/providers.md shows how
    to keep a loop's arrays on a GPU.

    A CUDA array of CuPy, PyTorch or JAX is not copied, unless `providers` names another place. The result shares its
    memory, and so shows later writes to it. Do not write to it from another thread during a call. One that is complex,
    not contiguous or not aligned to 16 bytes goes through the host in every call. Only a function with an
    `input_signature` takes such arrays without `device_put`.

    Args:
        value: An array, or dicts, lists, tuples and dataclasses of arrays.
        providers: As for `tracer.function`. The array is uploaded now to the first of them. With None, it is uploaded
            when a function first needs it on a device.

    Returns:
        The same structure, with a `DeviceArray` in place of each array.

    Raises:
        TypeError: An array is masked, or has a dtype that tracer lacks, such as bfloat16.
        BufferError: A tensor requires a gradient, or is lazily conjugated or negated.
        ProviderError: A provider does not load.

    Example:
        >>> params = tracer.device_put({"w": np.ones(3)})
        >>> params["w"]
        DeviceArray([1., 1., 1.], dtype=float64, device='cpu')
    """
    device = None if on_cpu(providers) else device_of(resolve(providers)[0])

    def put(item: object) -> DeviceArray:
        if not isinstance(item, DeviceArray) and is_on_cuda(item):
            item = borrowed(item)
        elif not isinstance(item, DeviceArray):
            array = np.asarray(item)
            if np.ma.isMaskedArray(item) or array.dtype.name not in DTYPES:
                raise TypeError(
                    f"device_put takes plain arrays of numbers, not a {type(item).__name__} of {array.dtype}"
                )
            item = adopted(np.array(array, array.dtype.newbyteorder("="), order="C"))
        if is_shared(item):
            if providers is None or home(item) == device:
                return item
            item = adopted(np.array(item))
        if device and item.size and item.dtype.kind != "c":
            on_device(item, device)
        return item

    return _each_array(value, put)


@implements(device_put, always=True)
def _device_put(value: object, providers: Providers = None) -> Any:
    """In a trace it only makes read-only copies, since the values are wherever the function runs."""
    return _each_array(value, lambda item: creation.frozen(operands.tensor(item).value))
