"""Lowerings of the primitives that are NumPy's own routines on the CPU. Each gives a tensor for each result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer.backends.standard.emitter import Tensor

ROUTINES: dict[str, Callable[..., Sequence[Tensor]]] = {}
