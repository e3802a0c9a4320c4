"""Links compiled modules into a shared library, with the system's C compiler."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.llvm.jit import object_code

SUFFIX = {"darwin": ".dylib", "win32": ".dll"}.get(sys.platform, ".so")
# A symbol that nothing defines is an error now, and not when the library is loaded. Apple's linker has that by default.
_FLAGS = ["-shared", *([] if sys.platform == "darwin" else ["-s", "-Wl,-z,defs", "-Wl,-z,noexecstack"])]


def linked(modules: Sequence[Module]) -> bytes:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    with tempfile.TemporaryDirectory() as folder:
        # Relative names, so that the same function gives the same bytes.
        objects, library = [f"{number}.o" for number in range(len(modules))], f"kernels{SUFFIX}"
        for name, module in zip(objects, modules):
            Path(folder, name).write_bytes(object_code(module).data)
        try:
            done = subprocess.run([*command, *_FLAGS, "-o", library, *objects, "-lm"], cwd=folder, capture_output=True)
        except FileNotFoundError:
            advice = "Install gcc or clang, or name one in the environment variable CC"
            raise OSError(
                f"a native file needs a C compiler to link it, and {command[0]!r} was not found. {advice}"
            ) from None
        if done.returncode:
            raise OSError(f"{command[0]} could not link the kernels: {os.fsdecode(done.stderr).strip()}")
        return Path(folder, library).read_bytes()
