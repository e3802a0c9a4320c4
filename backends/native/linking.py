"""Links compiled modules into a shared library, with the system's C compiler."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.llvm.jit import object_code
from tracer.backends.systems import HOST


def _compiler() -> list[str]:
    """Few Windows machines have one, and `pip` can install Zig's."""
    if named := os.environ.get("CC", "").strip():
        return [named] if shutil.which(named) else shlex.split(named)
    if found := next(filter(shutil.which, ("cc", "gcc")), None):
        return [found]
    return [sys.executable, "-m", "ziglang", "cc"] if importlib.util.find_spec("ziglang") else ["cc"]


def linked(modules: Sequence[Module]) -> bytes:
    command = _compiler()
    # A DLL holds the time of its linking. Old GNU linkers leave it out for a flag, which Zig refuses, and Zig's for
    # this variable.
    environment = {**os.environ, "SOURCE_DATE_EPOCH": "0"}
    is_zig = any(Path(word).stem in ("zig", "ziglang") for word in command)
    flags = [flag for flag in HOST.linker_flags if not (is_zig and flag == "-Wl,--no-insert-timestamp")]
    with tempfile.TemporaryDirectory() as folder:
        # Relative names, so that the same function gives the same bytes.
        objects, library = [f"{number}.o" for number in range(len(modules))], f"kernels{HOST.library_suffix}"
        for name, module in zip(objects, modules):
            Path(folder, name).write_bytes(object_code(module).data)
        try:
            arguments = "-shared", "-o", library, *objects, *flags
            done = subprocess.run([*command, *arguments], cwd=folder, env=environment, capture_output=True)
        except FileNotFoundError:
            advice = "Install gcc, run `pip install ziglang`, or name one in the environment variable CC"
            raise OSError(
                f"a native file needs a C compiler to link it, and {command[0]!r} was not found. {advice}"
            ) from None
        if done.returncode:
            raise OSError(f"{command[0]} could not link the kernels: {os.fsdecode(done.stderr).strip()}")
        return Path(folder, library).read_bytes()
