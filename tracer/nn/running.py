"""Calls a block from plain Python: as it is, or compiled."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracer.api.decorator import function
from tracer.api.explaining import Report
from tracer.api.function import Function
from tracer.autograd.arrays import RecordingArray, copied, wrapped
from tracer.autograd.modes import MODE, changed
from tracer.frontend.core.dispatch import leaves, mapped
from tracer.frontend.core.spec import Spec
from tracer.nn import devices
from tracer.nn.files import FileName
from tracer.nn.hooks import points
from tracer.nn.structure import Network, named_blocks


class CompiledBlock:
    """The decorated function of a hybridized block. It is made at the first call, and is not pickled."""

    def __init__(self, block: Network, settings: Mapping[str, Any]) -> None:
        function(**settings)
        self._block, self._given = block, dict(settings)
        self._function: Function | None = None
        # The parameters that it had when it was compiled, and where they were.
        self._placed: list[tuple[Any, devices.Device]] = []

    def function(self, run: Callable[..., Any]) -> Function:
        if self._function is None or any(parameter._ctx != ctx for parameter, ctx in self._placed):
            parameters = list(self._block.collect_params().values())
            self._placed = [(parameter, parameter._ctx) for parameter in parameters]
            self._function = function(run, **{"providers": devices.providers_of(parameters), **self._given})
            self._function._name = self._block.name or type(self._block).__name__
        return self._function

    def explain(self) -> Report:
        return self._function.explain() if self._function else Report(f"{self._block.name} has not been called yet.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None, "_placed": []}


def call(run: Callable[..., Any], block: Network, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`run(block, args, kwargs)`, compiled if the block is hybridized."""
    mode, state = MODE.get(), vars(block)
    if "_compiled" not in state:
        raise RuntimeError(f"{type(block).__name__}.__init__ has to call super().__init__()")
    if not mode.recording and any(isinstance(x, RecordingArray) for x in leaves((args, kwargs))):
        args, kwargs = mapped(lambda x: copied(x) if isinstance(x, RecordingArray) else x, (args, kwargs))
    state["_last_inputs"] = [(x.shape, x.dtype) if isinstance(x, np.ndarray | RecordingArray) else None for x in args]
    if state["_compiled"] is not None:
        run = state["_compiled"].function(run)
    if mode.in_block or not mode.recording:
        return run(block, args, kwargs)
    with changed(in_block=True):
        return wrapped(run(block, args, kwargs))


def export(
    block: Network, forward: Any, declared: list[str], path: FileName, args: tuple[Any, ...], settings: dict[str, Any]
) -> None:
    """`forward` is a new function that calls the block. `declared` has the names of the block's first inputs."""
    if not args:
        if None in (last := vars(block).get("_last_inputs", [None])):
            raise TypeError("export takes an example of each input, unless the block was last called on arrays alone")
        args = tuple(Spec(*kind) for kind in last)
    args = tuple(copied(x) if isinstance(x, RecordingArray) else x for x in args)
    names = [*declared[: len(args)], *(f"input_{n}" for n in range(len(declared), len(args)))]
    forward.__signature__ = inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names])
    forward.__name__ = block.name or type(block).__name__
    firsts = {name: x.shape[0] for name, x in zip(names, args) if isinstance(x, np.ndarray | Spec) and x.shape}
    batch = next(iter(firsts.values()), None)
    dynamic = {name: {0: "batch"} for name, size in firsts.items() if size == batch and not isinstance(size, str)}
    if any(points.has_hooks(each) for _, each in named_blocks(block)):
        advice = "Move into `forward` whatever the file has to compute. See docs/networks.md."
        warnings.warn(f"hooks are left out of the exported model. {advice}", stacklevel=3)
    with changed(recording=False, training=False, skips_hooks=True):
        function(forward).export(path, *args, **{"dynamic": dynamic, **settings})
