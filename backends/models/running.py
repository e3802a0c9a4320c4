"""Runs other people's models on onnxruntime."""

from __future__ import annotations

import functools
import itertools
import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from tracer.backends.errors import ModelError, ProviderError, RunError
from tracer.backends.models import protos
from tracer.backends.models.facts import Fact, Facts
from tracer.backends.models.files import read_model, write_model
from tracer.backends.providers import resolve
from tracer.backends.standard.session import start
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Array

_LARGEST_IN_MEMORY = 1 << 22


def open_session(source: ir.Model | Path, providers: Sequence[str] | None = None) -> Any:
    """Raises `ModelError` with onnxruntime's reason."""
    wanted = resolve(providers)
    if isinstance(source, ir.Model) and protos.weight_bytes(source) > _LARGEST_IN_MEMORY:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return open_session(write_model(source, Path(folder, "model.onnx"))[0], providers)
    try:
        return start(source if isinstance(source, Path) else protos.to_proto(source).SerializeToString(), wanted)
    except ProviderError:
        raise
    except Exception as error:  # onnxruntime's exceptions share no narrower base.
        raise ModelError(" ".join(str(error).split())) from None


class ModelFile:
    """A model as it was when it was read, ready to run."""

    def __init__(self, path: str | os.PathLike[str], providers: Sequence[str] | None) -> None:
        self.name, self.model = Path(path).name, read_model(path)
        try:
            self._session = open_session(Path(path), providers)
        except ModelError as error:
            raise ModelError(f"onnxruntime cannot load {path}: {error}") from None
        graph, self._facts = self.model.graph, Facts(self.model)
        self.inputs: dict[str, Fact] = {value.name or "": self._facts[value] for value in graph.inputs}
        self.required = [value.name or "" for value in graph.inputs if value.const_value is None]
        self.output_names = [value.name or "" for value in graph.outputs]

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            results = self._session.run(self.output_names, dict(feeds))
        except Exception as error:
            raise RunError(f"{self.name} failed: {error}") from None
        # onnxruntime's int64 is `longlong`, whose scalars are not `np.int64`.
        return [x.view(x.dtype.name) if isinstance(x, np.ndarray) and x.dtype.kind in "iu" else x for x in results]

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
