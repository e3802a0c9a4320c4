"""What is stored of a network and of its trainer, and under which names."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.autograd.modes import changed
from tracer.nn import devices, files, structure
from tracer.nn.files import FileName


def save_parameters(block: structure.Network, filename: FileName) -> None:
    with changed(recording=False):
        arrays = {name: np.asarray(p.data()) for name, p in structure.by_place(block).items()}
    files.write(filename, "parameters", arrays)


def load_parameters(
    block: structure.Network,
    filename: FileName,
    ctx: devices.DeviceLike,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
) -> None:
    device, own = None if ctx is None else devices.checked(ctx), structure.by_place(block)
    arrays, _ = files.read(filename, "parameters")
    faults = [f"it lacks {name}" for name in own if name not in arrays and not allow_missing]
    faults += [f"the network has no {name}" for name in sorted(arrays) if name not in own and not ignore_extra]
    shared = [(name, parameter, arrays[name]) for name, parameter in own.items() if name in arrays]
    for name, parameter, array in shared:
        if not parameter._fits(array.shape):
            faults.append(f"{name} has shape {array.shape} there, but {parameter.shape} in the network")
        elif array.dtype.name != parameter.dtype.name and not cast_dtype:
            faults.append(f"{name} is {array.dtype} there, but {parameter.dtype} here (cast_dtype=True converts it)")
    files.require_no_faults(filename, faults)
    for _, parameter, array in shared:
        parameter.set_data(array)
        parameter._ctx = device or parameter._ctx


def save_states(trainer: Any, filename: FileName) -> None:
    """Writes the optimizer's settings and states.

    A state is named by its parameter's position, since the parameter's name depends on what else the process made.
    """
    optimizer, states = trainer.optimizer, trainer._states
    arrays = {f"{n}.{name}": x for n, state in enumerate(states) for name, x in zip(optimizer._names(), state or ())}
    settings = {name: None if (x := getattr(optimizer, name)) is None else float(x) for name in optimizer._SETTINGS}
    # With a schedule, the rate to store is the one that it starts from.
    settings["learning_rate"] = float(getattr(optimizer.lr_scheduler, "base_lr", optimizer.learning_rate))
    notes = {"optimizer": type(optimizer).__name__.lower(), "settings": settings, "parameters": len(states)}
    files.write(filename, "trainer states", arrays, **notes, updates=optimizer.num_update)


def load_states(trainer: Any, filename: FileName) -> None:
    arrays, notes = files.read(filename, "trainer states")
    kind, parameters = type(trainer.optimizer), trainer._parameters
    wanted = {"optimizer": kind.__name__.lower(), "parameters": len(parameters)}
    differing = [
        f"{key}: {notes.get(key)} there, but {own} here" for key, own in wanted.items() if notes.get(key) != own
    ]
    files.require_no_faults(filename, differing)
    optimizer, faults, states = kind(**notes["settings"]), [], []
    for n, parameter in enumerate(parameters):
        state = tuple(np.array(arrays.pop(key)) for name in optimizer._names() if (key := f"{n}.{name}") in arrays)
        # Files of format 1 may hold the moments of float16 weights in float16.
        state = tuple(x.astype(np.float32) if x.dtype == parameter.dtype == np.float16 else x for x in state)
        if state and not parameter._is_ready:
            faults.append(f"{parameter.name} has no values yet, so call load_parameters first")
        elif state and _types(state) != _types(optimizer._new_state(parameter._data)):
            faults.append(f"the state at position {n} does not fit {parameter!r}")
        states.append(state)
    files.require_no_faults(filename, faults + [f"the trainer has no {name}" for name in sorted(arrays)])
    # A schedule is code, so the file has only the place in it.
    optimizer.lr_scheduler, optimizer._updates[...] = trainer.optimizer.lr_scheduler, notes.get("updates", 0)
    optimizer._rebase(optimizer.learning_rate)
    vars(trainer.optimizer).update(vars(optimizer))
    trainer._states[:] = states


def _types(state: tuple[Any, ...]) -> list[Any]:
    return [(x.dtype.name, x.shape) for x in state]
