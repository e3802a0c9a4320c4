"""Turns what users name on the command line into objects: Python files, options, and inputs."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tracer.compiler.options import checked
from tracer.frontend.core.spec import Spec
from tracer.ir.graph import DTYPES
from tracer.ir.passes.typed import TRUTHS

_INPUT = re.compile(r"\s*(?:(\w+)\s*:)?\s*(\w+)\s*(?:[\[(]([^\])]*)[\])])?\s*(?:[,;]|$)")
# A value ends where the next input starts, outside quotes and braces.
_FIXED = re.compile(
    r"""\s*(\w+)\s*=((?:"[^"]*"|'[^']*'|\{[^}]*\}|.)*?)(?:[,;](?=\s*\w+\s*[:=])|[,;]?\s*$)""", re.DOTALL
)


def items(lists: Iterable[str]) -> list[str]:
    return [item for text in lists for item in map(str.strip, re.split("[,\n]", text)) if item]


def import_file(name: str) -> ModuleType:
    """Imports a Python file as a module that can import its neighbours. Raises `ValueError` with the failing line."""
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"{name}: " + ("Is a directory" if path.is_dir() else "No such file or directory"))
    for module in list(sys.modules.values()):
        if (file := vars(module).get("__file__") if isinstance(module, ModuleType) else None) and file == str(path):
            return module
    title = path.stem
    while (
        title in sys.modules or title in sys.stdlib_module_names or not title.isidentifier() or _is_taken(title, path)
    ):
        title = re.sub(r"\W", "_", f"_{title}")
    loader = importlib.machinery.SourceFileLoader(title, str(path))
    spec = importlib.util.spec_from_file_location(title, path, loader=loader)
    assert spec is not None
    sys.modules[title] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        # Not from cached bytecode, which misses an edit within the same second.
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[title]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        message = error.msg if isinstance(error, SyntaxError) and not lines else error
        is_poprt = isinstance(error, ImportError) and (error.name or "").partition(".")[0] == "poprt"
        hint = "; write `from tracer import OnnxPass as Pass, register`" * is_poprt
        raise ValueError(f"{name}{f':{line}' if line else ''}: {type(error).__name__}: {message}{hint}") from error
    return module


def _is_taken(title: str, path: Path) -> bool:
    found = importlib.util.find_spec(title)
    return found is not None and found.origin is not None and Path(found.origin).resolve() != path


def options(lists: Iterable[str]) -> dict[str, bool]:
    chosen = {}
    for item in re.findall(r"[^\s,;]+", re.sub(r"\s*=\s*", "=", ",".join(lists))):
        key, equals, value = item.partition("=")
        if (truth := TRUTHS.get(value.lower() if equals else "true")) is None:
            raise ValueError(f"the option {key!r} is true or false, not {value!r}")
        chosen[key.replace("-", "_")] = truth
    return checked(chosen, {})


def function(target: str) -> Any:
    file, _, name = target.rpartition(":")
    if not file or not re.fullmatch(r"[\w.]+", name):
        raise ValueError(f"name the function as file.py:function, not {target!r}")
    found: Any = import_file(file)
    for part in name.split("."):
        if not hasattr(found, part):
            raise ValueError(f"{file} defines no {name!r}")
        found = getattr(found, part)
    if isinstance(found, type):
        raise ValueError(f"{name} in {file} is a class: name a function, or an instance that the file makes")
    if not callable(found):
        raise ValueError(f"{name} in {file} is not a function")
    return found


def inputs(texts: Iterable[str]) -> list[tuple[str | None, Spec | str]]:
    """Each argument's name, if it has one, and its `Spec` or the text of its fixed value."""
    found: list[tuple[str | None, Spec | str]] = []
    for text in texts:
        while text.strip():
            if match := _FIXED.match(text):
                found.append((match[1], _fixed(match[1], match[2].strip())))
            elif match := _INPUT.match(text):
                found.append((match[1], Spec([_size(x, text) for x in items([match[3] or ""])], _dtype(match[2]))))
            else:
                raise ValueError(f"an input is written name:dtype[sizes], as in x:float32[batch,784], not {text!r}")
            text = text[match.end() :]
    return found


def _fixed(name: str, text: str) -> str:
    if (spec := _INPUT.fullmatch(text)) and spec[2].lower() in DTYPES and spec[3] is not None:
        raise ValueError(f"an array is written with a colon, as {name}:{text}")
    return text


def _size(text: str, whole: str) -> int | str | None:
    if text.lower() in ("?", "none", "null", "-1"):
        return None
    if not text.isdecimal() and not text.isidentifier():
        raise ValueError(f"a size is a whole number, a name or ?, unlike {text!r} in {whole!r}")
    return int(text) if text.isdecimal() else text


def _dtype(text: str) -> np.dtype[Any]:
    if text.lower() not in DTYPES:
        raise ValueError(f"{text!r} is not a dtype; there are {', '.join(DTYPES)}")
    return DTYPES[text.lower()]
