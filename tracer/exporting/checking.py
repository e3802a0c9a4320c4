"""Runs a written file beside the Python function, and refuses it if they differ."""

from __future__ import annotations

import contextlib
import ctypes
import io
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracer.backends.errors import RunError
from tracer.backends.standard.session import run_within, start
from tracer.errors import TraceError, located, warn_at
from tracer.exporting.arguments import replaced
from tracer.exporting.rounding import OutOfTime, TracedRuns, distance, tolerance
from tracer.exporting.samples import Data, example_sizes, sample, sizes_to_try
from tracer.exporting.standalone import Output, Standalone
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Array
from tracer.ir.primitives.complex_parts import from_pairs, to_pairs
from tracer.spec import Spec
from tracer.state_keeping import saved, silenced

# Seconds for one run. Made-up data may keep a `while` loop going for ever, so there the wait is short.
_PATIENCE, _PATIENCE_WITH_WHILE = 60.0, 2.0


class _Differs(Exception):
    pass


class _Undecided(Exception):
    """These inputs show nothing about the file."""


def check_file(standalone: Standalone, path: Path) -> None:
    name, source = standalone.graph.name, standalone.call.source
    try:
        with silenced():
            obstacle = _Check(standalone, path).run()
    except _Differs as difference:
        if not standalone.has_users_passes:
            message = f"{name} was not exported, since {difference} (check=False writes the file all the same)"
            raise TraceError(located(message, source)) from None
        warn_at(f"the passes given for {name} may intend it, but {difference}", source, UserWarning)
        return
    if obstacle:
        advice = "Give example arrays that it accepts, or check=False."
        warn_at(f"the export of {name} could not be checked: {obstacle}. {advice}", source, UserWarning)


@contextlib.contextmanager
def _stopped_at(deadline: float) -> Iterator[None]:
    """Raises `OutOfTime` in this thread. A trace function could too, but would slow Python's loops severalfold."""
    thread, raise_in = ctypes.c_ulong(threading.get_ident()), ctypes.pythonapi.PyThreadState_SetAsyncExc
    timer = threading.Timer(deadline - time.monotonic(), raise_in, (thread, ctypes.py_object(OutOfTime)))
    try:
        timer.start()
        yield
    finally:
        # If it fires meanwhile, the exception arrives during the wait, and so not in the code after this block.
        timer.cancel()
        timer.join()


def _is_stream(item: Any, label: str) -> bool:
    """Whether what is written to it would be seen, and cannot be taken back."""
    is_bar = str(type(item).__module__).startswith("tqdm")
    return is_bar or (isinstance(item, io.IOBase) and label not in ("sys.stdout", "sys.stderr"))


def _part(result: Any, output: Output) -> Array:
    for key in output.keys:
        is_field = isinstance(key, str) and not isinstance(result, Mapping)
        result = getattr(result, key) if is_field else result[key]
    return np.array(result)


def _description(name: str, found: Array, wanted: Array) -> str:
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        types = [f"{x.dtype}{list(x.shape)}" for x in (found, wanted)]
        return f"the output {name!r} is {types[0]} in the file and {types[1]} in Python"
    with np.errstate(all="ignore"):
        differs = (found != wanted) & ((found == found) | (wanted == wanted))
        gaps = np.nan_to_num(np.abs(found.astype(complex) - wanted), nan=np.inf) if found.dtype.kind in "fc" else 1
    index = np.unravel_index(np.argmax(np.where(differs, gaps, 0)), found.shape)
    at = f" at {list(map(int, index))}" if index else ""
    return f"the output {name!r}{at} is {found[index]} in the file and {wanted[index]} in Python"


class _Check:
    def __init__(self, standalone: Standalone, path: Path) -> None:
        self._standalone, self._graph, self._call = standalone, standalone.graph, standalone.call
        self._ops, self._outputs = self._graph.op_counts(), standalone.outputs
        try:
            self._session = start(path)
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            raise _Differs(f"onnxruntime cannot load the file: {error}") from None

    def run(self) -> str | None:
        """Gives the reason if nothing could be compared."""
        examples, agreed, obstacles = self._call.examples, 0, []
        has_arrays = any(isinstance(x, np.ndarray) for x in examples)
        has_specs = any(isinstance(x, Spec) for x in examples)
        kinds = list(Data)[not has_arrays :] if has_arrays or has_specs else [Data.EXAMPLES]
        own, search_ends = example_sizes(self._graph, examples), time.monotonic() + _PATIENCE
        for sizes in sizes_to_try(self._graph, examples):
            for data in list(kinds):
                try:
                    self._try(sizes, data, data is Data.EXAMPLES and not has_specs and sizes == own)
                except _Undecided as reason:
                    obstacles.append(str(reason))
                except OutOfTime:
                    obstacles.append("it takes too long on sample inputs")
                    kinds.remove(data)
                    if obstacles.count(obstacles[-1]) > 2 or not self._ops["while"]:
                        return None if agreed else obstacles[0]
                else:
                    agreed += 1
                    break
            if agreed == 2 or (obstacles and time.monotonic() > search_ends):
                break
        return None if agreed else obstacles[0]

    def _inputs(self, sizes: Mapping[Symbol, int], data: Data) -> list[Array]:
        random, made = np.random.default_rng(0), dict[int, Array]()
        inputs = []
        for value, example in zip(self._graph.inputs, self._call.examples, strict=True):
            if not isinstance(example, np.ndarray | Spec):
                inputs.append(np.array(example, value.dtype))
                continue
            shape = tuple(dims.evaluate(size, sizes) for size in value.shape)
            inputs.append(made.setdefault(id(example), sample(data, example, shape, value.dtype, random)))
        return inputs

    def _in_python(self, inputs: Sequence[Array], deadline: float) -> tuple[list[Array], bool]:
        """The outputs, and whether an operation was invalid, after which NumPy too leaves some results open."""
        call, invalid = self._call, list[str]()
        given = {id(x): array.copy() for x, array in zip(call.examples, inputs) if isinstance(x, np.ndarray | Spec)}
        placed: set[int] = set()

        def place(leaf: Any) -> Any:
            placed.add(id(leaf))
            return given.get(id(leaf), leaf)

        values = replaced(call.values, place, call.argument_objects)
        if given.keys() - placed:
            raise _Undecided("an input lies where no sample can be put in its place")
        restore = saved([item for item, _ in call.objects], call.written)
        watch = _stopped_at(deadline) if self._ops["while"] or self._ops["for"] else contextlib.nullcontext()
        # Under this error state, decorated functions that it calls run as plain NumPy too.
        errors = np.errstate(all="ignore", invalid="call", call=lambda kind, _: invalid.append(kind))
        try:
            with errors, watch:
                result = call.run(values)
            outputs = [_part(given.get(id(x.array), x.array) if x.is_written else result, x) for x in self._outputs]
        except Exception as error:
            raise _Undecided(f"on sample inputs it raises {type(error).__name__}: {error}") from None
        finally:
            restore()
        if any(x.dtype == object for x in outputs):
            raise _Undecided("on sample inputs it returns an int of more than 64 bits")
        return outputs, bool(invalid)

    def _in_file(self, inputs: Sequence[Array]) -> list[Array] | Exception:
        arrays = {x.name: to_pairs(a) if a.dtype.kind == "c" else a for x, a in zip(self._session.get_inputs(), inputs)}
        try:
            results = run_within(_PATIENCE, self._session, arrays)
        except TimeoutError:
            raise OutOfTime from None
        except RunError as error:
            return error
        pairs = zip(self._graph.outputs, results)
        return [np.asarray(from_pairs(x)) if value.dtype.kind == "c" else x for value, x in pairs]

    def _try(self, sizes: Mapping[Symbol, int], data: Data, is_users: bool) -> None:
        inputs = self._inputs(sizes, data)
        deadline = time.monotonic() + (_PATIENCE_WITH_WHILE if self._ops["while"] and not is_users else _PATIENCE)
        if not any(_is_stream(*pair) for pair in self._call.objects):
            wanted, was_invalid = self._in_python(inputs, deadline)
        elif (results := TracedRuns(self._standalone, inputs, sizes, deadline).results()) is not None:
            wanted, was_invalid = results, any(x.dtype.kind in "fc" and np.isnan(x).any() for x in results)
        else:
            raise _Undecided("it fails on sample inputs")

        found, gaps = self._in_file(inputs), None
        if isinstance(found, Exception):
            difference = f"Python runs and the file fails: {found}"
        else:
            wanted = list(map(_as_in_file, wanted, found))
            if not (gaps := _gaps(found, wanted)):
                return
            n = next(iter(gaps))
            difference = _description(self._session.get_outputs()[n].name, found[n], wanted[n])

        if was_invalid:
            raise _Undecided("sample inputs lead to invalid operations, whose results are not specified")
        traced = TracedRuns(self._standalone, inputs, sizes, time.monotonic() + _PATIENCE)
        plain = traced.results()
        if plain is not None and traced.explain(plain, gaps):
            return
        if gaps is None and plain is None and not is_users and traced.failed_for_its_values():
            raise _Undecided(f"on sample inputs {difference}")
        follows_graph = plain is None if isinstance(found, Exception) else plain is not None and not _gaps(found, plain)
        if follows_graph and not is_users and data is not Data.ORDERLY:
            # Such as a search in a table that is not sorted.
            raise _Undecided("sample inputs may break what NumPy assumes of them")
        types = ", ".join(f"{x.name}: {a.dtype}{list(a.shape)}" for x, a in zip(self._graph.inputs, inputs))
        raise _Differs(f"on {'the example' if is_users else 'sample'} inputs ({types}) {difference}")


def _as_in_file(wanted: Array, found: Array) -> Array:
    """A number has the widest type that it can take there, and a list that stayed empty has that of its items."""
    if wanted.shape == (0,) and found.shape[:1] == (0,):
        return found
    return wanted.astype(found.dtype) if not wanted.ndim and np.can_cast(wanted.dtype, found.dtype) else wanted


def _gaps(found: Sequence[Array], wanted: Sequence[Array]) -> dict[int, float]:
    """How far apart the outputs are that do not agree, by position."""
    gaps = [distance(a, b) if a.dtype == b.dtype else np.inf for a, b in zip(found, wanted)]
    return {n: gap for n, gap in enumerate(gaps) if gap and gap > tolerance(wanted[n])}
