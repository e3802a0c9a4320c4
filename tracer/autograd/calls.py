"""Method calls, attribute reads and writes as pure functions, which the tape can record and trace for a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tracer.ir.graph import Array

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def method(name: str, x: object, /, *args: object, **kwargs: object) -> Any:
    return getattr(x, name)(*args, **kwargs)


def attribute(name: str, x: object) -> Any:
    return getattr(x, name)


def assigned(x: Array, key: Any, value: ArrayLike) -> Array:
    result = np.copy(x)
    result[key] = value
    return result


def placed(x: Array, positions: Array, values: ArrayLike) -> Array:
    """`x`, with other values at these positions of its flat form."""
    result = x.flatten()
    result[positions] = values
    return result.reshape(x.shape)


def written_by(function: Callable[..., Any], x: Array, /, *args: object, **kwargs: object) -> Array:
    """What a function that changes its first argument leaves in it."""
    result = np.copy(x)
    function(result, *args, **kwargs)
    return result


def written_out(function: Callable[..., Any], out: Array, /, *args: object, **kwargs: object) -> Array:
    result = np.copy(out)
    function(*args, out=result, **kwargs)
    return result


def hooked(hook: Callable[..., Any], block: object, is_before: bool, inputs: tuple[object, ...], output: object) -> Any:
    """Calls a forward hook, and returns the block's inputs (if `is_before`) or its output as the hook leaves them."""
    if is_before:
        result = hook(block, inputs)
        return inputs if result is None else result if isinstance(result, tuple) else (result,)
    result = hook(block, inputs, output)
    return output if result is None else result
