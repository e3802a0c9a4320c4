"""Exports what `file.py:function` names: a plain function, a decorated one or a block."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tracer.api.decorator import function
from tracer.api.function import BoundFunction, Function
from tracer.compiler.options import options as scoped_options
from tracer.frontend.core.spec import Spec
from tracer.ir.passes import typed

_Inputs: TypeAlias = Sequence[tuple[str | None, Spec | str]]


def _value(name: str, given: Spec | str, signature: inspect.Signature) -> Any:
    try:
        return given if isinstance(given, Spec) else typed.argument(given, signature.parameters.get(name))
    except ValueError as error:
        raise ValueError(f"the input {name} takes {error}, not {given!r}") from None


def _bound(callee: Callable[..., Any], inputs: _Inputs) -> inspect.BoundArguments:
    signature = inspect.signature(callee)
    named = {key: _value(key, value, signature) for key, value in inputs if key}
    if len(named) < sum(bool(key) for key, _ in inputs):
        raise ValueError("--input names an argument twice")
    try:
        return signature.bind_partial(*(value for key, value in inputs if not key), **named)
    except TypeError as error:
        raise TypeError(f"{error}; its parameters are {', '.join(signature.parameters) or 'none'}") from None


def _block_arguments(block: Any, inputs: _Inputs) -> Sequence[Any]:
    """The inputs in the order of the parameters of `forward`, since a block is exported with positional ones."""
    from tracer.nn import HybridBlock

    is_gluons = type(block).forward is HybridBlock.forward
    bound = _bound(functools.partial(block.hybrid_forward, np) if is_gluons else block.forward, inputs)
    if bound.kwargs:
        raise TypeError(f"a block takes its first inputs in order, and {', '.join(bound.kwargs)} is not among those")
    return bound.args


def export(
    target: Callable[..., Any],
    path: Path,
    inputs: _Inputs,
    options: dict[str, bool],
    passes: Sequence[str],
    more: Mapping[str, Any],
) -> None:
    """`options` and `passes` come on top of the target's own. Raises `TypeError` for inputs that do not fit."""
    from tracer.nn import Block

    static = [key for key, value in inputs if key and not isinstance(value, Spec)]
    if isinstance(target, Block):
        if passes:
            raise ValueError("a block is exported without --passes: run `tracer optimize --passes` on its file")
        with scoped_options(**options):
            target.export(path, *_block_arguments(target, inputs), static=static, **more)
        return
    decorated = target if isinstance(target, Function | BoundFunction) else function(target)
    own, bound = decorated._settings, _bound(decorated.python_function, inputs)
    changed = dataclasses.replace(own, options={**own.options, **options}, passes=(*own.passes, *passes))
    Function(decorated.python_function, changed).export(path, *bound.args, **bound.kwargs, static=static, **more)
