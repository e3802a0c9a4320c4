"""What the array API standard asks of an array, beyond NumPy's functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import implements, method
from tracer.frontend.core.types import Flag
from tracer.frontend.core.values import Tensor, TracedArray
from tracer.frontend.numpy.basics.operands import array
from tracer.frontend.recording.recording import recording


@method("__array_namespace__")
def _namespace(x: Tensor, /, *, api_version: str | None = None) -> Any:
    module = np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return recording().admit_fixed(module, "np")


@method("to_device")
def _to_device(x: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
    np.empty(0).to_device(device, stream=stream)
    return x


@implements(np.from_dlpack)
def _from_dlpack(x: object, /, *, copy: Flag | None = None) -> Any:
    if not isinstance(x, TracedArray):
        raise AttributeError("only an array has the attribute '__dlpack__'")
    return array(x).copy() if copy else x[...]
