"""Whether operations are recorded, and whether blocks are training: for a thread or task, and inside a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracer.autograd.watching import Watching
from tracer.compiler.cache import RECORDING
from tracer.compiler.options import options
from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import IS_DIFFERENTIATED
from tracer.frontend.recording.recording import recording


class Mode(NamedTuple):
    recording: bool = False
    training: bool = False
    # By the id of a parameter, the array that `call_with` gave in place of its data.
    values: Mapping[int, Any] = {}
    in_block: bool = False
    skips_hooks: bool = False
    # While a hook runs, this gains an item whenever a trained parameter is read.
    reads: list[None] | None = None


MODE: ContextVar[Mode] = ContextVar("autograd", default=Mode())  # noqa: B039 (it is immutable)


@contextlib.contextmanager
def changed(**changes: Any) -> Iterator[None]:
    """Sets fields of the mode inside a `with` block."""
    old = MODE.get()
    new, scope = old._replace(**changes), contextlib.ExitStack()
    if new.recording != old.recording:
        scope.callback(RECORDING.reset, RECORDING.set(new.recording))
        scope.enter_context(options())
    token = MODE.set(new)
    with scope:
        try:
            yield
        finally:
            MODE.reset(token)


@dataclass
class TracedMode:
    """The mode that traced code has set. Where `training` is None, the caller's mode applies."""

    training: bool | None = None
    # By the id of a parameter's stand-in: that stand-in, and the array that `call_with` gave for its data.
    values: Mapping[int, tuple[Any, Any]] = field(default_factory=dict)
    watching: Watching | None = None
    # A value that needs a gradient. Backward hooks depend on it, so they fire even if a block's inputs need none.
    anchor: Any = None
    # The first block that was found to have a hook, and every block called after it.
    hooked: dict[Path, Any] = field(default_factory=dict)

    def before_conversion(self, x: object) -> object:
        # Under a transform, Python's numbers keep their gradients.
        return self.watching.as_constant(x) if self.watching and not IS_DIFFERENTIATED.get() else x

    @contextlib.contextmanager
    def changed(self, **changes: object) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).update(before)


def traced_mode() -> TracedMode:
    trace = recording()
    mode: TracedMode = trace.recall_at_top(TracedMode, TracedMode)
    trace.before_conversion = mode.before_conversion
    return mode


def asked(question: Callable[[], bool], label: str) -> bool:
    """Calls `question` while tracing, and adds a guard that it gives the same answer in later calls."""
    trace = recording()
    return bool(trace.admit(question(), Call(question).named(label)))


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """Records what is computed inside a `with`, so that `backward()` can find its gradients.

    Inside, blocks and `Parameter.data()` give arrays of the class `RecordingArray`. Every step towards the loss, a last
    `sum()` or `mean()` too, has to be inside. This cannot itself be compiled, so in a decorated function use
    `tracer.grad`, or use `Trainer.compile`.

    Args:
        train_mode: Whether blocks are in training mode inside.

    Returns:
        A context manager.

    Example:
        >>> x = autograd.variable([1.0, 2.0])
        >>> with autograd.record():
        ...     y = np.sum(x * x)
        >>> y.backward()
        >>> x.grad
        array([2., 4.])
    """
    return changed(recording=True, training=bool(train_mode))


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """Stops recording inside a `with`, so that what is computed there counts as a constant.

    This cannot be compiled, but `tracer.stop_gradient` can.

    Args:
        train_mode: Whether blocks are in training mode inside.

    Returns:
        A context manager.

    Example:
        >>> with autograd.record(), autograd.pause():
        ...     autograd.is_recording()
        False
    """
    return changed(recording=False, training=bool(train_mode))


def train_mode() -> AbstractContextManager[None]:
    """Puts blocks in training mode inside a `with`, without starting to record.

    In that mode `Dropout` drops, and `BatchNorm` uses the statistics of the batch.

    Returns:
        A context manager.

    Example:
        >>> with autograd.train_mode():
        ...     autograd.is_training(), autograd.is_recording()
        (True, False)
    """
    return changed(training=True)


def predict_mode() -> AbstractContextManager[None]:
    """Takes blocks out of training mode inside a `with`, without stopping a recording.

    Returns:
        A context manager.

    Example:
        >>> with autograd.record(), autograd.predict_mode():
        ...     autograd.is_training(), autograd.is_recording()
        (False, True)
    """
    return changed(training=False)


def is_recording() -> bool:
    """Says whether operations are being recorded for a gradient.

    Returns:
        True inside `record()` and a compiled training step, unless `pause()` is in force.

    Example:
        >>> with autograd.record():
        ...     autograd.is_recording()
        True
    """
    return MODE.get().recording


def is_training() -> bool:
    """Says whether blocks are in training mode.

    Returns:
        True inside `record()`, `train_mode()` and a compiled training step, unless that mode was turned off.

    Example:
        >>> autograd.is_training()
        False
    """
    return MODE.get().training


implements(train_mode, always=True)(lambda: traced_mode().changed(training=True))
implements(predict_mode, always=True)(lambda: traced_mode().changed(training=False))


@implements(record, always=True)
def _record(train_mode: bool = True) -> None:
    refuse("autograd.record() cannot be traced; `trainer.compile` and `tracer.grad` can")


@implements(pause, always=True)
def _pause(train_mode: bool = False) -> None:
    refuse("autograd.pause() cannot be traced; `tracer.stop_gradient` and `autograd.predict_mode()` can")


@implements(is_recording, always=True)
def _is_recording() -> bool:
    return traced_mode().watching is not None or asked(is_recording, "autograd.is_recording()")


@implements(is_training, always=True)
def is_training_in_trace() -> bool:
    training = traced_mode().training
    return asked(is_training, "autograd.is_training()") if training is None else training
