"""The ways in which a back end can fail."""

from __future__ import annotations

from tracer.ir.graph import Node


class ProviderError(RuntimeError):
    """An onnxruntime provider that was asked for cannot be had."""


class RunError(RuntimeError):
    """A run stopped. `check` is the `assert` node that failed, if that was the cause.

    With `is_final`, the run has done something that cannot be undone, so the call must not be made again.
    """

    is_final = False

    def __init__(self, message: str, check: Node | None = None) -> None:
        super().__init__(message)
        self.check = check


class ModelError(ValueError):
    """An ONNX model cannot be read, loaded or converted."""
