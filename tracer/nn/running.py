"""Calls a block from plain Python: as it is, or compiled."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracer.api.decorator import Function, function
from tracer.api.explaining import Report
from tracer.autograd.arrays import RecordingArray, copied, wrapped
from tracer.autograd.modes import MODE, changed
from tracer.frontend.core.dispatch import leaves, mapped
from tracer.frontend.core.spec import Spec
from tracer.nn import block as blocks
from tracer.nn import devices
from tracer.nn.hooks import points


class CompiledBlock:
    """A block's compiled form. It is made at its first call, and is not pickled."""

    def __init__(self, block: blocks.Block, settings: Mapping[str, Any]) -> None:
        function(**settings)
        self._block, self._given = block, dict(settings)
        self._function: Function | None = None
        # The parameters that it had when it was compiled, and where they were.
        self._placed: list[tuple[Any, devices.Device]] = []

    def function(self) -> Function:
        if self._function is None or any(parameter._ctx != ctx for parameter, ctx in self._placed):
            parameters = list(self._block.collect_params().values())
            self._placed = [(parameter, parameter._ctx) for parameter in parameters]
            self._function = function(blocks.run, **{"providers": devices.providers_of(parameters), **self._given})
            self._function._name = self._block.name or type(self._block).__name__
        return self._function

    def explain(self) -> Report:
        return self._function.explain() if self._function else Report(f"{self._block.name} has not been called yet.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None, "_placed": []}


def call(block: blocks.Block, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    mode, state = MODE.get(), vars(block)
    if "_compiled" not in state:
        raise RuntimeError(f"{type(block).__name__}.__init__ has to call super().__init__()")
    if not mode.recording and any(isinstance(x, RecordingArray) for x in leaves((args, kwargs))):
        args, kwargs = mapped(lambda x: copied(x) if isinstance(x, RecordingArray) else x, (args, kwargs))
    state["_last_inputs"] = [(x.shape, x.dtype) if isinstance(x, np.ndarray | RecordingArray) else None for x in args]
    run: Callable[..., Any] = blocks.run if block._compiled is None else block._compiled.function()
    if mode.in_block or not mode.recording:
        return run(block, args, kwargs)
    with changed(in_block=True):
        return wrapped(run(block, args, kwargs))


def _input_names(block: blocks.Block, count: int) -> list[str]:
    is_gluons = type(block).forward is blocks.HybridBlock.forward
    own = list(inspect.signature(getattr(block, "hybrid_forward" if is_gluons else "forward")).parameters.values())
    names = [p.name for p in own[is_gluons:] if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    return [*names, *(f"input_{n}" for n in range(len(names), count))]


def export(block: blocks.Block, path: str | os.PathLike[str], args: tuple[Any, ...], settings: dict[str, Any]) -> None:
    if not args:
        if None in (last := vars(block).get("_last_inputs", [None])):
            raise TypeError("export takes an example of each input, unless the block was last called on arrays alone")
        args = tuple(Spec(*kind) for kind in last)
    args = tuple(copied(x) if isinstance(x, RecordingArray) else x for x in args)
    forward: Any = blocks.calling(block)
    names = _input_names(block, len(args))
    forward.__signature__ = inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names])
    forward.__name__ = block.name or type(block).__name__
    firsts = {name: x.shape[0] for name, x in zip(names, args) if isinstance(x, np.ndarray | Spec) and x.shape}
    batch = next(iter(firsts.values()), None)
    dynamic = {name: {0: "batch"} for name, size in firsts.items() if size == batch and not isinstance(size, str)}
    if any(points.has_hooks(each) for _, each in block.named_blocks()):
        warnings.warn("hooks are left out of the exported model", stacklevel=3)
    with changed(recording=False, training=False, skips_hooks=True):
        function(forward).export(path, *args, **{"dynamic": dynamic, **settings})
