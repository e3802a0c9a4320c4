"""Arrays in a safetensors file, whose metadata says what they are and in which format."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, TypeAlias

from tracer.backends.replacing import replacing
from tracer.ir.graph import Array

FileName: TypeAlias = str | os.PathLike[str]

# Files of this and every earlier version have to open. tests/stored/ has one of each.
FORMAT_VERSION = 1
_KEY = "numpy-tracer"


def write(filename: FileName, content: str, arrays: dict[str, Array], **notes: Any) -> None:
    """Whole or not at all."""
    from safetensors.numpy import save

    # safetensors takes an array's memory as it lies, whatever the strides say.
    dense = {name: array if array.flags.c_contiguous else array.copy() for name, array in arrays.items()}
    data = save(dense, {_KEY: json.dumps({"version": FORMAT_VERSION, "content": content, **notes})})
    target = Path(os.path.realpath(filename))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(filename)}: there is no folder {target.parent}")
    with replacing(target) as file:
        file.write(data)


def _notes(data: bytes) -> dict[str, Any]:
    """Read before the arrays, which a later format may store otherwise. Another program's file has parameters."""
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    own = (header.get("__metadata__") or {}).get(_KEY)
    return {"version": 1, "content": "parameters"} if own is None else dict(json.loads(own))


def read(filename: FileName, content: str) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays, and the notes that were written with them."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    data, name = Path(filename).read_bytes(), os.fspath(filename)
    try:
        notes = _notes(data)
        if (version := notes["version"]) not in range(1, FORMAT_VERSION + 1):
            problem = f"has format {version}, and this release reads up to {FORMAT_VERSION}; upgrade numpy-tracer"
        elif notes["content"] != content:
            problem = f"holds {notes['content']}, not {content}"
        else:
            return load(data), notes
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"is not a safetensors file of NumPy's dtypes: {error}"
    raise ValueError(f"{name} {problem}")


def refuse(filename: FileName, faults: list[str]) -> None:
    if faults:
        raise ValueError(f"nothing was loaded from {os.fspath(filename)}: {'; '.join(faults)}")
