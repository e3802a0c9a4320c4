"""Writes a native model and its library."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import onnx

from tracer.backends.native.operators import SIGNATURE
from tracer.backends.replacing import replacing
from tracer.backends.standard import files
from tracer.backends.systems import HOST


def library_path(path: str | os.PathLike[str]) -> Path:
    """Where the library of the model at `path` goes. Raises if that would destroy another file."""
    # Any other ending stays, so that `net.v1` and `net.v2` do not share a library.
    library = Path(path).with_name(Path(path).name.removesuffix(".onnx") + HOST.library_suffix)
    if library.is_file() and SIGNATURE.encode() not in library.read_bytes():
        raise FileExistsError(
            f"{library} is not a library that tracer wrote, so it is not replaced. Choose another name"
        )
    return library


def save(
    model: onnx.ModelProto, library: bytes, path: str | os.PathLike[str], check: Callable[[Path, Path], None] | None
) -> None:
    """`check` gets both files before either takes its place, and may raise to keep them from doing so."""
    target = library_path(path)

    # The library takes its place first, since on Windows that fails while a program has the old one loaded.
    def save_library(written: Path) -> None:
        with replacing(target, check and functools.partial(check, written)) as file:
            file.write(library)

    files.save(model, path, save_library)
    if target.suffix in EXTENSION_SUFFIXES and (script := target.with_suffix(".py")).exists():
        message = (
            f"`import {script.stem}` will now find {target.name} before {script.name}. Give the model another name"
        )
        warnings.warn(message, stacklevel=2)
