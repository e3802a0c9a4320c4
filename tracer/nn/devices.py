"""Where a network's compiled code runs. Its parameters are NumPy arrays wherever that is."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tracer.api.decorator import function
from tracer.backends.errors import ProviderError


@dataclass(frozen=True)
class Device:
    provider: str

    def __repr__(self) -> str:
        return f"{self.provider}(0)"


# What users give as `ctx`.
DeviceLike: TypeAlias = Device | str | Sequence[Device | str] | None


def cpu(device_id: int = 0) -> Device:
    """Names the CPU as the place where a network's compiled code runs, which is the default.

    Args:
        device_id: Ignored. It is accepted for the sake of code written for Gluon.

    Returns:
        A device, to pass as `ctx`.

    Example:
        >>> nn.Dense(2).initialize(ctx=tracer.cpu())
    """
    return Device("cpu")


def gpu(device_id: int = 0) -> Device:
    """Names the first GPU provider that is available as the place where a network's compiled code runs.

    Parameters stay NumPy arrays. Whether there is a GPU is checked when the device is passed as `ctx`.

    Args:
        device_id: It must be 0. `CUDA_VISIBLE_DEVICES` says which GPU that is.

    Returns:
        A device, to pass as `ctx`.

    Raises:
        ProviderError: `device_id` is not 0.

    Example:
        >>> tracer.gpu()
        gpu(0)
    """
    if device_id != 0:
        raise ProviderError(f"only GPU 0 can be named, not {device_id!r}; CUDA_VISIBLE_DEVICES says which that is")
    return Device("gpu")


@functools.cache
def _require(provider: str) -> None:
    """Raises `ProviderError` unless a tiny function runs on the provider."""
    function(np.negative, providers=provider, options={"eager": False})(np.ones(1, np.float32))


def checked(ctx: DeviceLike) -> Device:
    """The device for `ctx`: a device, a provider's name, or a list of one. Raises `ProviderError` if it is missing."""
    if isinstance(ctx, list | tuple) and len(ctx) == 1:
        (ctx,) = ctx
    device = cpu() if ctx is None else Device(ctx) if isinstance(ctx, str) else ctx
    if not isinstance(device, Device):
        raise TypeError(f"ctx is tracer.cpu(), tracer.gpu() or the name of one provider, not {ctx!r}")
    if device != cpu():
        _require(device.provider)
    return device


def providers_of(parameters: Iterable[Any]) -> tuple[str, ...] | None:
    return tuple(dict.fromkeys(p._ctx.provider for p in parameters if p._ctx != cpu())) or None
