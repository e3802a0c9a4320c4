"""What clang makes of a C header, to compare with how generated code calls the same functions."""

import importlib.util
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest


def needed(thing, what):
    if not thing:
        assert not os.environ.get("TRACER_REQUIRE_HEADERS"), what
        pytest.skip(f"needs {what}, which `make headers nvidia` installs")
    return thing


def from_nvidia(name):
    folders = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", ())
    return needed(next((file for x in folders for file in Path(x).glob(f"cu13/{name}")), None), f"NVIDIA's {name}")


def zig_folder():
    return Path(needed(importlib.util.find_spec("ziglang"), "Zig").origin).parent


def declared(text):
    """The result and the parameters of each function that LLVM IR declares, with whatever decides how they pass."""
    found = {}
    for result, name, parameters in re.findall(r'^declare (.*?) @"?(?:\\01_)?(\w+)[^(]*\((.*)\)', text, re.MULTILINE):
        words = r"\b(?:void|ptr|i\d+|float|double|signext|zeroext|byval|sret)\b|\.\.\."
        parts = [result, *re.sub(r"\(.*?\)", "", parameters).split(",")]
        found[name] = [" ".join(re.findall(words, part)) for part in parts if part]
    return {name: types for name, types in found.items() if name != "llvm"}


def clangs(headers, names, *flags, text=""):
    """Clang's declarations of the functions. It fails if a `_Static_assert` in `text` does."""
    lines = [*(f"#include <{header}>" for header in headers.split()), text]
    source = "\n".join([*lines, f"void *all[] = {{{', '.join(f'(void *){name}' for name in names)}}};"])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.c").write_text(source)
        command = [zig_folder() / "zig", "cc", "all.c", "-S", "-emit-llvm", "-O1", "-o", "all.ll", *flags]
        subprocess.run(command, cwd=folder, check=True)
        found = declared(Path(folder, "all.ll").read_text("utf-8"))
    return {name: types for name, types in found.items() if name in names}
