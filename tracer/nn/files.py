"""Arrays in a safetensors file, whose metadata says what they are and in which format."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tracer.backends.replacing import replacing
from tracer.ir.graph import Array

FileName: TypeAlias = str | os.PathLike[str]

# Files of this and every earlier version have to open. tests/stored/ has one of each.
FORMAT_VERSION = 1
_KEY = "numpy-tracer"
# By safetensors' names. Its own reader for NumPy lacks those of ml_dtypes, which its writer takes.
_DTYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def write(filename: FileName, content: str, arrays: dict[str, Array], **notes: object) -> None:
    """Writes `arrays`, whole or not at all. `content` says what they are, and `notes` go into the metadata."""
    from safetensors.numpy import save

    for name, array in arrays.items():
        if array.dtype.name not in _DTYPES.values():
            raise ValueError(f"cannot write {os.fspath(filename)}: {name} is {array.dtype}, which safetensors lacks")
    # safetensors takes an array's memory as it lies, whatever the strides say.
    dense = {name: array if array.flags.c_contiguous else array.copy() for name, array in arrays.items()}
    data = save(dense, {_KEY: json.dumps({"version": FORMAT_VERSION, "content": content, **notes})})
    target = Path(os.path.realpath(filename))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(filename)}: there is no folder {target.parent}")
    with replacing(target) as file:
        file.write(data)


def _notes(data: bytes) -> dict[str, Any]:
    """The file's metadata, read before the arrays, which a later format may store otherwise.

    A file from another program has none of ours, and is taken to hold parameters.
    """
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    own = (header.get("__metadata__") or {}).get(_KEY)
    return {"version": 1, "content": "parameters"} if own is None else dict(json.loads(own))


def _array(view: dict[str, Any]) -> Array:
    import ml_dtypes

    name = _DTYPES[view["dtype"]]
    return np.frombuffer(view["data"], getattr(ml_dtypes, name, name)).reshape(view["shape"])


def read(filename: FileName, content: str) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays, and the notes that were written with them."""
    from safetensors import SafetensorError, deserialize

    data, name = Path(filename).read_bytes(), os.fspath(filename)
    try:
        notes = _notes(data)
        if (version := notes["version"]) not in range(1, FORMAT_VERSION + 1):
            problem = f"has format {version}, and this release reads up to {FORMAT_VERSION}; upgrade numpy-tracer"
        elif notes["content"] != content:
            problem = f"holds {notes['content']}, not {content}"
        else:
            views = deserialize(data)  # type: ignore[no-untyped-call, unused-ignore]
            return {key: _array(view) for key, view in views}, notes
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"is not a safetensors file of NumPy's dtypes: {error}"
    raise ValueError(f"{name} {problem}")


def require_no_faults(filename: FileName, faults: list[str]) -> None:
    if faults:
        raise ValueError(f"nothing was loaded from {os.fspath(filename)}: {'; '.join(faults)}")
