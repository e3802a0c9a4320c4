"""The ways in which a back end can fail."""

from __future__ import annotations

from tracer.ir.graph import Node


class ProviderError(RuntimeError):
    """A provider or a device that was asked for cannot be used.

    A provider is what onnxruntime computes on, such as the CPU or CUDA. The message says what is missing, and `tracer
    info` lists the providers that are installed. See docs/providers.md.

    Example:
        >>> try:
        ...     tracer.function(lambda x: x + 1, providers=["NoSuchProvider"])(np.ones(2))
        ... except tracer.ProviderError:
        ...     print("not available")
        not available
    """


class RunError(RuntimeError):
    """A run stopped. `check` is the `assert` node that failed, if that was the cause.

    With `is_final`, the run has done something that cannot be undone, so the call must not be made again.
    """

    is_final = False

    def __init__(self, message: str, check: Node | None = None) -> None:
        super().__init__(message)
        self.check = check


class ModelError(ValueError):
    """An ONNX model cannot be read, loaded or converted.

    It is a `ValueError`. A file that is missing raises `OSError` instead. See docs/optimize.md.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("notes.onnx").write_text("This is no model.")
        >>> try:
        ...     tracer.load("notes.onnx")
        ... except tracer.ModelError:
        ...     print("not a model")
        not a model
    """
