"""Python's syntax as functions, for the tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name)(*args, **kwargs)


def attribute(name: str, x: Any) -> Any:
    return getattr(x, name)


def assigned(x: Any, key: Any, value: Any) -> Any:
    result = np.copy(x)
    result[key] = value
    return result


def placed(x: Any, positions: Any, values: Any) -> Any:
    """`x`, with other values at these positions of its flat form."""
    result = x.flatten()
    result[positions] = values
    return result.reshape(x.shape)


def written_by(function: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What a function that changes its first argument leaves in it."""
    result = np.copy(x)
    function(result, *args, **kwargs)
    return result


def written_out(function: Callable[..., Any], out: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = np.copy(out)
    function(*args, out=result, **kwargs)
    return result


def hooked(hook: Callable[..., Any], block: Any, is_before: bool, inputs: Any, output: Any) -> Any:
    """What a hook leaves of a block's inputs, or of its output."""
    if is_before:
        result = hook(block, inputs)
        return inputs if result is None else result if isinstance(result, tuple) else (result,)
    result = hook(block, inputs, output)
    return output if result is None else result
