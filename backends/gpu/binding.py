"""The C interface of the onnxruntime that Python has imported, which is the one that has the CUDA provider.

Its binding takes custom operators only from a shared library, whose `RegisterCustomOps` it calls with the session's
options and the interface. Ours does no more than note those two, so one library serves every session.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tracer.backends.errors import ProviderError
from tracer.backends.forking import NATIVE
from tracer.backends.kernels.llvm.builder import PTR, Module
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.native.linking import linked
from tracer.backends.providers import runtime
from tracer.backends.runtime.library import Interface
from tracer.backends.systems import HOST

_OPTIONS, _BASE = range(2)


def _module() -> Module:
    module = Module(replace(host_target(), has_python=False))
    register = module.define("RegisterCustomOps", PTR, [PTR, PTR], exported=True)
    for position, given in enumerate(register.args):
        module.variable(register, "noted", 2).at(position, "i64").store(given)
    register.returns(register.constant(0, PTR))
    recall = module.define("recall", PTR, [], exported=True)
    recall.returns(module.variable(recall, "noted", 2))
    register.is_entry = recall.is_entry = True
    return module


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        code = linked([_module()])
    except OSError as error:
        raise ProviderError(
            f"The option gpu_kernels registers its operators as a native file does, and {error}"
        ) from None
    atexit.register(_remove, folder := tempfile.mkdtemp(prefix="tracer"), os.getpid())
    (path := Path(folder, f"operators{HOST.library_suffix}")).write_bytes(code)
    library = ctypes.CDLL(os.fspath(path))
    library.recall.restype = ctypes.POINTER(ctypes.c_size_t)
    return library


def _noted(options: Any, position: int) -> int:
    with NATIVE.lock:
        options.register_custom_ops_library(_library()._name)
        return int(_library().recall()[position])


def address_of(options: Any) -> int:
    """That of the `OrtSessionOptions` behind Python's `SessionOptions`."""
    return _noted(options, _OPTIONS)


@functools.cache
def interface() -> Interface:
    return Interface(_noted(runtime().SessionOptions(), _BASE))
