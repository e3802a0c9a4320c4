"""Lowerings of convolutions and pooling."""

from __future__ import annotations

from collections.abc import Callable

from tracer.backends.standard.emitter import Tensor

WINDOWS: dict[str, Callable[..., Tensor]] = {}
