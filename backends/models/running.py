"""Runs other people's models on onnxruntime."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from tracer.backends.errors import ModelError, ProviderError, RunError
from tracer.backends.models import protos
from tracer.backends.models.editor import Editor
from tracer.backends.models.facts import Facts
from tracer.backends.models.files import read_model, undisturbed, weight_files, write_model
from tracer.backends.models.inference import Fact
from tracer.backends.models.passes.control import inline_functions
from tracer.backends.providers import CPU, Provider, device_lock, on_cpu, resolve
from tracer.backends.standard import placement
from tracer.backends.standard.session import start
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Array

_LARGEST_IN_MEMORY = 1 << 22


def _started(source: bytes | Path, providers: Sequence[Provider] = (Provider(CPU),)) -> Any:
    try:
        return start(source, providers)
    except ProviderError:
        raise
    except Exception as error:  # onnxruntime's exceptions share no narrower base.
        raise ModelError(" ".join(str(error).split())) from None


def open_session(model: ir.Model, path: Path | None = None, providers: Sequence[Provider] = (Provider(CPU),)) -> Any:
    """On the CPU. `path` is the model's file, if it has one. Raises `ModelError` with onnxruntime's reason."""
    if path is not None and _has_weights_at_hand(model, path):
        return _started(path, providers)
    if protos.weight_bytes(model) <= _LARGEST_IN_MEMORY:
        return _started(protos.to_proto(model).SerializeToString(), providers)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return _started(write_model(model, Path(folder, "model.onnx"))[0], providers)


def _has_weights_at_hand(model: ir.Model, path: Path) -> bool:
    """onnxruntime looks beside `path`, and follows a link only into that folder or the one of the model's own file."""
    folders = path.parent.resolve(), path.resolve().parent
    return all(
        (path.parent / file.location).is_file() and any(map(file.path.is_relative_to, folders))
        for file in weight_files(model)
    )


def _session_on_device(model: ir.Model, providers: Sequence[Provider]) -> Any:
    """Of a copy in which the nodes that the device would get wrong are marked for the CPU."""
    inline_functions(editor := Editor(model.clone()))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = write_model(editor.model, Path(folder, "model.onnx"), external=True)[0]
        light = onnx.ModelProto.FromString(path.read_bytes())
        reasons = placement.adapt(light, {}, providers, is_ours=False)
        path.write_bytes(light.SerializeToString())
        session = _started(path, providers)
    placement.placed(session, {}, reasons)
    return session


def _opened(path: Path, providers: Sequence[Provider]) -> tuple[ir.Model, Any]:
    model = read_model(path)
    try:
        if on_cpu(providers):
            return model, open_session(model, path, providers)
        return model, _session_on_device(model, providers)
    except ModelError as error:
        is_native = any(domain.startswith("tracer.") for domain in model.opset_imports)
        cause = "it is a native file, which runs only with its library. See docs/export.md." if is_native else error
        raise ModelError(f"onnxruntime cannot load {path}: {cause}") from None


class ModelFile:
    """A model as it was when it was read, ready to run."""

    def __init__(self, path: str | os.PathLike[str], providers: Any) -> None:
        self.name, wanted = Path(path).name, resolve(providers)
        self._turn = contextlib.nullcontext if on_cpu(wanted) else device_lock
        self.model, self.session = undisturbed(path, lambda: _opened(Path(path), wanted))
        graph, self._facts = self.model.graph, Facts(self.model)
        self.inputs: dict[str, Fact] = {value.name or "": self._facts[value] for value in graph.inputs}
        self.required = [value.name or "" for value in graph.inputs if value.const_value is None]
        self.output_names = [value.name or "" for value in graph.outputs]

    def require_same_weights(self) -> None:
        """External weights are read from their files only when the model is inlined."""
        for file in weight_files(self.model):
            file.require_unchanged()

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        with self._turn():
            try:
                results = self.session.run(self.output_names, dict(feeds))
            except Exception as error:
                raise RunError(f"{self.name} failed: {error}") from None
        for n, x in enumerate(results):
            if isinstance(x, np.ndarray):
                # An output that is listed twice shares its memory, and onnxruntime's int64 is not `np.int64`.
                x = x.copy() if self.output_names[n] in self.output_names[:n] else x
                results[n] = x.view(x.dtype.name) if x.dtype.kind in "iu" else x
        return list(results)

    @functools.cached_property
    def outputs(self) -> list[Fact]:
        self._facts.update_all()
        return [self._facts[value] for value in self.model.graph.outputs]

    @functools.cached_property
    def promised_ranks(self) -> dict[int, int]:
        return self._facts.update_all().promised_ranks()

    def output_sizes(self, shapes: Mapping[str, Shape]) -> list[list[Dim | None] | None]:
        """For inputs of these shapes. None is a size, or a rank, that only a run can tell."""
        seen: dict[Symbol | None, set[Dim]] = {}
        for name, shape in shapes.items():
            for own, size in zip(self.inputs[name].shape or (), shape):
                seen.setdefault(dims.as_symbol(own), set()).add(size)
        # Where one name stands for different sizes, the model's names say nothing.
        is_consistent = all(len(sizes) == 1 for symbol, sizes in seen.items() if symbol)
        known = {symbol: sizes.pop() for symbol, sizes in seen.items() if symbol and is_consistent}

        def given(size: Dim) -> Dim | None:
            return dims.substitute(size, known) if dims.symbols(size) <= known.keys() else None

        found = [None if fact.shape is None else list(map(given, fact.shape)) for fact in self.outputs]
        for position, rank in self.promised_ranks.items():
            found[position] = [None] * rank
        return found


class ModelCall:
    """A call of a model from a graph, which has to learn the sizes of `axes` of the results before it gets them."""

    is_inlined = True

    def __init__(self, file: ModelFile, names: Sequence[str], axes: Sequence[tuple[int, int]]) -> None:
        self.file, self.names, self.axes = file, names, axes
        self._tickets, self._waiting = itertools.count(), threading.local()

    def sizes(self, *arrays: Array) -> list[Array]:
        """Runs the model. Gives a ticket for its results, and their sizes."""
        ticket, results = self._waiting.run = next(self._tickets), self.results(*arrays)
        return [np.array(x, np.int64) for x in (ticket, *(results[n].shape[axis] for n, axis in self.axes))]

    def results(self, *arrays: Array) -> list[Array]:
        """After the inputs there may be a ticket."""
        ticket, results = vars(self._waiting).pop("run", (None, None))
        if len(arrays) > len(self.names) and arrays[-1] == ticket:
            return list(results)
        file = self.file
        results = file.run({name: np.require(x, requirements=["C", "A"]) for name, x in zip(self.names, arrays)})
        for n, rank in file.promised_ranks.items():
            if results[n].ndim != rank:
                raise RunError(
                    f"{file.name} declares {file.output_names[n]!r} with rank {rank}, but it has rank {results[n].ndim}"
                )
        return results
