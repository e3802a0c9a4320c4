"""Calls a block from plain Python: as it is, or compiled."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracer.autograd.arrays import RecordingArray, copied, wrapped
from tracer.autograd.modes import MODE, changed
from tracer.autograd.splitting import Uncompiled, call_recorded
from tracer.decorator import Function, function
from tracer.entry import Settings
from tracer.explaining import Report
from tracer.nn import block as blocks
from tracer.nn import devices, hook_points
from tracer.spec import Spec
from tracer.tracing.dispatch import leaves, mapped


class _WhileRecording(Function):
    """Recording turns `eager` on, for the sake of functions that know nothing of the tape."""

    def _options(self) -> dict[str, bool]:
        return super()._options() | {"eager": self._settings.options.get("eager", MODE.get().was_eager)}


class CompiledBlock:
    """A block's compiled forms. They are made at its first call, and are not pickled."""

    def __init__(self, block: blocks.Block, settings: Mapping[str, Any]) -> None:
        function(**settings)
        self._block, self._given = block, dict(settings)
        self._functions: dict[bool, Function] = {}
        self._last: Function | None = None
        # The parameters that it had when it was compiled, and where they were.
        self._placed: list[tuple[Any, devices.Device]] = []

    def _function(self, is_recording: bool) -> Function:
        if any(parameter._ctx != ctx for parameter, ctx in self._placed):
            self._functions = {}
        if is_recording not in self._functions:
            parameters = list(self._block.collect_params().values())
            self._placed = [(parameter, parameter._ctx) for parameter in parameters]
            given = {"providers": devices.providers_of(parameters), **self._given}
            settings: Settings = function(blocks.run, **given)._settings
            made = _WhileRecording(blocks.run_recorded, settings) if is_recording else Function(blocks.run, settings)
            made._name = self._block.name or type(self._block).__name__
            self._functions[is_recording] = made
        self._last = self._functions[is_recording]
        return self._last

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        block, run = self._block, self._function(is_recording := MODE.get().recording)
        if not is_recording:
            return run(block, args, kwargs)
        uncompiled = Uncompiled(lambda: _uncompiled(block, args, kwargs))
        return call_recorded(lambda *rest: run(block, *rest), run._settings, (args, kwargs), uncompiled)

    def explain(self) -> Report:
        return self._last.explain() if self._last else Report(f"{self._block.name} has not been called yet.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_functions": {}, "_last": None, "_placed": []}


def _uncompiled(block: blocks.Block, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    mode = MODE.get()
    if mode.in_block or not mode.recording:
        return blocks.run(block, args, kwargs)
    with changed(in_block=True):
        return wrapped(blocks.run(block, args, kwargs))


def call(block: blocks.Block, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    mode, state = MODE.get(), vars(block)
    if "_compiled" not in state:
        raise RuntimeError(f"{type(block).__name__}.__init__ has to call super().__init__()")
    if not mode.recording and any(isinstance(x, RecordingArray) for x in leaves((args, kwargs))):
        args, kwargs = mapped(lambda x: copied(x) if isinstance(x, RecordingArray) else x, (args, kwargs))
    state["_last_inputs"] = [(x.shape, x.dtype) if isinstance(x, np.ndarray | RecordingArray) else None for x in args]
    if block._compiled is None or mode.values:
        return _uncompiled(block, args, kwargs)
    return block._compiled(args, kwargs)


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
    if any(hook_points.has_hooks(each) for _, each in block.named_blocks()):
        warnings.warn("hooks are left out of the exported model", stacklevel=3)
    with changed(recording=False, training=False, skips_hooks=True):
        function(forward).export(path, *args, **{"dynamic": dynamic, **settings})
