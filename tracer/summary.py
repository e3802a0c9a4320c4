"""Graphs for TensorBoard, in the manner of `tf.summary`: `trace_on()`, call a decorated function, `trace_export()`."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from tracer.api.function import Function
from tracer.compiler.options import GLOBAL

__all__ = ["trace_export", "trace_off", "trace_on"]


def __dir__() -> list[str]:
    return __all__


@dataclass
class _Recording:
    graph: bool
    profiler: bool
    # The arguments of each function's last call, which only the profiler needs.
    calls: dict[Function, tuple[tuple[Any, ...], dict[str, Any]]] = field(default_factory=dict)

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.calls[function] = (args, kwargs) if self.profiler else ((), {})


def trace_on(graph: bool = True, profiler: bool = False) -> None:
    """Starts afresh to note which decorated functions are called, in any thread.

    Args:
        graph: Whether `trace_export` is to write their graphs.
        profiler: Whether it is to profile their last calls again, and write a Chrome trace, `trace.json`.

    Raises:
        ValueError: Both are false.

    Example:
        >>> tracer.summary.trace_on(profiler=True)
        >>> tracer.summary.trace_off()
    """
    if not graph and not profiler:
        raise ValueError("trace_on has nothing to record: pass graph=True or profiler=True")
    GLOBAL.listener = _Recording(graph, profiler)


def trace_off() -> None:
    """Stops noting calls, and forgets what was noted.

    Example:
        >>> tracer.summary.trace_on()
        >>> tracer.summary.trace_off()
    """
    GLOBAL.listener = None


def trace_export(name: str, logdir: str | os.PathLike[str]) -> None:
    """Writes the graphs of each function's last call since `trace_on` for TensorBoard, and stops.

    Args:
        name: The runs are `name/traced` and `name/optimized`. Several functions get a folder each under `name`.
        logdir: TensorBoard's log directory.

    Raises:
        RuntimeError: No decorated function has run compiled since `trace_on`.
        ModuleNotFoundError: The extra `tensorboard` is not installed.

    Example:
        >>> import os
        >>> tracer.summary.trace_on()
        >>> tracer.function(lambda x: x * 2 + 1, strict=True)(np.ones(2))
        array([3., 3.])
        >>> tracer.summary.trace_export("step", "logs")
        >>> sorted(os.listdir("logs/step"))
        ['optimized', 'traced']
    """
    recording = GLOBAL.listener
    if not isinstance(recording, _Recording):
        raise RuntimeError("trace_export needs tracer.summary.trace_on() first")
    if not name or PurePath(name).anchor or ".." in PurePath(name).parts:
        raise ValueError(f"the name {name!r} is not that of a folder inside the log directory")
    calls = {f: call for f, call in dict(recording.calls).items() if f._last and f._last.compiled}
    if not calls:
        raise RuntimeError("no decorated function has run compiled since trace_on(), so there is nothing to export")
    folders: set[Path] = set()
    for function, (args, kwargs) in calls.items():
        folder = Path(logdir, name, re.sub(r"\W", "_", function._name) if len(calls) > 1 else "")
        while folder in folders:
            folder = folder.with_name(folder.name + "_")
        folders.add(folder)
        if recording.graph:
            _write_graphs(function, folder)
        if recording.profiler:
            folder.mkdir(parents=True, exist_ok=True)
            function.profile(*args, **kwargs).save_trace(folder / "trace.json")
    # This comes last, so that the export can be tried again after an error.
    trace_off()


def _write_graphs(function: Function, folder: Path) -> None:
    try:
        from tracer.viewer import graph_def
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "tensorboardX":
            raise
        message = "trace_export needs tensorboardX: pip install 'numpy-tracer[tensorboard]'"
        raise ModuleNotFoundError(message, name="tensorboardX") from None
    description = function.compare()._description
    graph_def.write(description.first, folder / "traced")
    graph_def.write(description.last, folder / "optimized")
