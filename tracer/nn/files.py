"""A network's parameters in a safetensors file, by their places in it."""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from tracer.autograd.modes import changed
from tracer.nn import devices, structure


def save(block: Any, filename: str | os.PathLike[str]) -> None:
    from safetensors.numpy import save as serialized

    with changed(recording=False):
        # safetensors takes an array's memory as it lies, whatever the strides say.
        arrays = {name: np.asarray(p.data(), order="C") for name, p in structure.by_place(block).items()}
    contents, target = serialized(arrays), Path(os.path.realpath(filename))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(filename)}: there is no folder {target.parent}")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode & 0o777)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def load(
    block: Any, filename: str | os.PathLike[str], ctx: Any, allow_missing: bool, ignore_extra: bool, cast_dtype: bool
) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import load as parsed

    device, own = None if ctx is None else devices.checked(ctx), structure.by_place(block)
    try:
        arrays = parsed(Path(filename).read_bytes())
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{os.fspath(filename)} is not a safetensors file of NumPy's dtypes: {error}") from None
    faults = [f"it lacks {name}" for name in own if name not in arrays and not allow_missing]
    faults += [f"the network has no {name}" for name in sorted(arrays) if name not in own and not ignore_extra]
    shared = [(name, parameter, arrays[name]) for name, parameter in own.items() if name in arrays]
    for name, parameter, array in shared:
        if not parameter.fits(array.shape):
            faults.append(f"{name} has shape {array.shape} there, but {parameter.shape} in the network")
        elif array.dtype != parameter.dtype and not cast_dtype:
            faults.append(f"{name} is {array.dtype} there, but {parameter.dtype} here (cast_dtype=True converts it)")
    if faults:
        raise ValueError(f"nothing was loaded from {os.fspath(filename)}: {'; '.join(faults)}")
    for _, parameter, array in shared:
        parameter.set_data(array)
        parameter.ctx = device or parameter.ctx
