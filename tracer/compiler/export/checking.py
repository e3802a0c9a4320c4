"""Runs an exported file beside the Python function, and rejects the file if their results differ.

The two are compared on the example arguments, and at a second size where sizes are free. A `Spec` gets seeded random
data, and numbers keep their values. Other samples are tried if the function rejects these, if a `while` loop runs for
over 2 s on them, or if the results differ after an invalid operation, such as a cast of NaN. If only one size serves,
that is enough. If a minute's search finds none, the file is written with a warning.

Shapes, dtypes, integers, booleans, NaNs and infinities must be equal. Floats must be within 4e-3 (float16), 1e-5
(float32) or 1e-11 (float64) of the output's largest value. A larger difference passes if `rounding` explains it, so the
comparison says little about an ill-conditioned output. A user's pass may mean to change results, so with one a
difference is only a warning.

Arguments, captured state and random streams are put back, and nothing is printed or logged. A function that writes to a
stream or a progress bar of its own is not called: its traced graph stands in for it.
"""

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
from tracer.backends.providers import why_outdated
from tracer.backends.standard.session import run_within, start
from tracer.compiler.dry_run import saved, silenced
from tracer.compiler.export.arguments import replaced
from tracer.compiler.export.messages import advised
from tracer.compiler.export.outputs import Output
from tracer.compiler.export.places import Place
from tracer.compiler.export.rounding import OutOfTime, TracedRuns, distance, tolerance
from tracer.compiler.export.samples import Data, example_sizes, sample, sizes_to_try
from tracer.compiler.export.standalone import Standalone
from tracer.errors import TraceError, located, warn_at
from tracer.frontend.core.spec import Spec
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Array, Graph
from tracer.ir.primitives.complex_parts import from_pairs, to_pairs

# Seconds for one run. Made-up data may keep a `while` loop going for ever, so there the wait is short.
_PATIENCE, _PATIENCE_WITH_WHILE = 60.0, 2.0


class _Differs(Exception):
    pass


class _Undecided(Exception):
    """The sample inputs show neither that the file is right nor that it is wrong."""


class _Rejected(_Undecided):
    """The Python function itself fails on the sample inputs."""


def check_file(standalone: Standalone, path: Path, library: Path | None = None) -> None:
    name, source = standalone.traced.name, standalone.call.source
    obstacle = difference = None
    try:
        with silenced():
            obstacle = _Check(standalone, path, library).run()
    except _Differs as error:
        # Its traceback holds the session, and Windows lets no file of a session be removed.
        difference = ". ".join(filter(None, [str(error), why_outdated()]))
    if difference:
        if not standalone.pipeline.passes:
            advice = "If that does not matter to you, check=False writes the file all the same"
            raise TraceError(located(advised(f"{name} was not exported, since {difference}", advice), source))
        advice = "If they do not, export without them to find the cause"
        warn_at(advised(f"the passes given for {name} may intend it, but {difference}", advice), source, UserWarning)
    elif obstacle:
        advice = "Give example arrays that it accepts, or check=False"
        warn_at(advised(f"the export of {name} could not be checked: {obstacle}", advice), source, UserWarning)


@contextlib.contextmanager
def _stopped_at(deadline: float) -> Iterator[None]:
    """Raises `OutOfTime` in this thread at the deadline. `sys.settrace` could too, but would slow loops severalfold."""
    thread, raise_in = ctypes.c_ulong(threading.get_ident()), ctypes.pythonapi.PyThreadState_SetAsyncExc
    timer = threading.Timer(deadline - time.monotonic(), raise_in, (thread, ctypes.py_object(OutOfTime)))
    try:
        timer.start()
        yield
    finally:
        # If it fires meanwhile, the exception arrives during the wait, and so not in the code after this block.
        timer.cancel()
        timer.join()


def _is_stream(item: object, label: str) -> bool:
    """Whether `item` is a file or a progress bar, which a trial call would write to visibly and for good."""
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
    def __init__(self, standalone: Standalone, path: Path, library: Path | None = None) -> None:
        self._standalone, self._graph, self._call = standalone, standalone.traced, standalone.call
        self._ops, self._outputs = self._graph.op_counts(), standalone.outputs
        self._arguments = Graph(self._graph.inputs[: len(self._call.examples)], self._graph.nodes)
        try:
            self._session = start(path, library=library)
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            raise _Differs(f"onnxruntime cannot load the file: {error}") from None

    def run(self) -> str | None:
        """Tries samples until two agree. Returns the reason if none could be compared, and raises `_Differs`."""
        examples, agreed, obstacles = self._call.examples, 0, []
        has_arrays = any(isinstance(x, np.ndarray) for x in examples)
        has_specs = any(isinstance(x, Spec) for x in examples)
        kinds = list(Data)[not has_arrays :] if has_arrays or has_specs else [Data.EXAMPLES]
        own, search_ends = example_sizes(self._arguments, examples), time.monotonic() + _PATIENCE
        for sizes in sizes_to_try(self._arguments, examples):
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
        for value, example in zip(self._arguments.inputs, self._call.examples, strict=True):
            if not isinstance(example, np.ndarray | Spec):
                inputs.append(np.array(example, value.dtype))
                continue
            shape = tuple(dims.evaluate(size, sizes) for size in value.shape)
            inputs.append(made.setdefault(id(example), sample(data, example, shape, value.dtype, random)))
        return inputs

    def _in_python(self, inputs: Sequence[Array], deadline: float) -> tuple[list[Array], bool]:
        """The outputs in Python, and whether an operation was invalid, which leaves some results unspecified."""
        call, invalid, twins = self._call, list[str](), dict[int, Any]()
        given = {id(x): array.copy() for x, array in zip(call.examples, inputs) if isinstance(x, np.ndarray | Spec)}
        placed: set[int] = set()

        def place(leaf: object) -> object:
            placed.add(id(leaf))
            return given.get(id(leaf), leaf)

        def holder(origin: Array | Spec | Place | None) -> object:
            if isinstance(origin, Place):
                return origin.get(twins.get(id(origin.owner)))
            return result if origin is None else given.get(id(origin), origin)

        values = replaced(call.values, place, call.argument_objects, twins)
        if given.keys() - placed:
            raise _Undecided("an input lies where no sample can be put in its place")
        watch = _stopped_at(deadline) if self._ops["while"] or self._ops["for"] else contextlib.nullcontext()
        # Under this error state, decorated functions that it calls run as plain NumPy too.
        errors = np.errstate(all="ignore", invalid="call", call=lambda kind, _: invalid.append(kind))
        try:
            with errors, watch:
                result = call.run(values)
            outputs = [_part(holder(x.origin), x) for x in self._outputs]
        except Exception as error:
            raise _Rejected(f"on sample inputs it raises {type(error).__name__}: {error}") from None
        if any(x.dtype == object for x in outputs):
            raise _Rejected("on sample inputs it returns an int of more than 64 bits")
        return outputs, bool(invalid)

    def _in_file(self, inputs: Sequence[Array]) -> list[Array] | Exception:
        declared = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        arrays = {x.name: to_pairs(a) if a.dtype.kind == "c" else a for x, a in zip(declared, inputs)}
        try:
            results = run_within(_PATIENCE, self._session, arrays)
        except TimeoutError:
            raise OutOfTime from None
        except RunError as error:
            return error
        pairs = zip(self._graph.outputs, results)
        return [np.asarray(from_pairs(x)) if value.dtype.kind == "c" else x for value, x in pairs]

    def _try(self, sizes: Mapping[Symbol, int], data: Data, is_users: bool) -> None:
        """Compares one call. If the function has state, it also compares a second call that starts from the first."""
        arguments, held = self._inputs(sizes, data), self._graph.inputs[len(self._arguments.inputs) :]
        starts = [np.array(x, value.dtype) for x, value in zip(self._standalone.starts, held)]
        restore = saved([item for item, _ in self._call.objects], self._call.written)
        try:
            outputs = self._step([*arguments, *starts], data, is_users, is_first=True)
            if self._call.has_state:
                following = {x.feeds: array for x, array in zip(self._outputs, outputs)}
                # One step may be all that the function can take, as when it fills a buffer.
                with contextlib.suppress(_Rejected):
                    self._step([*arguments, *(following[value] for value in held)], data, is_users, is_first=False)
        finally:
            restore()

    def _step(self, inputs: Sequence[Array], data: Data, is_users: bool, is_first: bool) -> list[Array]:
        """Compares one call, and returns Python's outputs, so that rounding errors do not carry into the next."""
        places = self._graph.input_symbols().items()
        sizes = {symbol: inputs[n].shape[axis] for symbol, (n, axis) in places}
        if any(x.shape != tuple(dims.evaluate(d, sizes) for d in v.shape) for x, v in zip(inputs, self._graph.inputs)):
            raise _Undecided("its state has other sizes than the sample inputs")
        deadline = time.monotonic() + (_PATIENCE_WITH_WHILE if self._ops["while"] and not is_users else _PATIENCE)
        if not any(_is_stream(*pair) for pair in self._call.objects):
            wanted, was_invalid = self._in_python(inputs, deadline)
        elif (results := TracedRuns(self._standalone, inputs, sizes, deadline).results()) is not None:
            wanted, was_invalid = results, any(x.dtype.kind in "fc" and np.isnan(x).any() for x in results)
        else:
            raise _Rejected("it fails on sample inputs")

        # The first step starts from the state that the file itself holds.
        found, gaps = self._in_file(inputs[: len(self._arguments.inputs)] if is_first else inputs), None
        if isinstance(found, Exception):
            difference = f"Python runs and the file fails: {found}"
        else:
            wanted = list(map(_as_in_file, wanted, found))
            if not (gaps := _gaps(found, wanted)):
                return wanted
            n = next(iter(gaps))
            if self._standalone.has_fixed_types and any(_type(found[m]) != _type(wanted[m]) for m in gaps):
                raise _Undecided("on sample inputs a result has a type that depends on the data, unlike in the file")
            difference = _description(self._session.get_outputs()[n].name, found[n], wanted[n])

        if was_invalid:
            raise _Undecided("sample inputs lead to invalid operations, whose results are not specified")
        traced = TracedRuns(self._standalone, inputs, sizes, time.monotonic() + _PATIENCE)
        plain = traced.results()
        if plain is not None and traced.explain(plain, gaps):
            return wanted
        if gaps is None and plain is None and not is_users and traced.failed_for_its_values():
            raise _Undecided(f"on sample inputs {difference}")
        follows_graph = plain is None if isinstance(found, Exception) else plain is not None and not _gaps(found, plain)
        if follows_graph and not is_users and data is not Data.ORDERLY:
            # Such as a search in a table that is not sorted.
            raise _Undecided("sample inputs may break what NumPy assumes of them")
        types = ", ".join(f"{x.name}: {a.dtype}{list(a.shape)}" for x, a in zip(self._graph.inputs, inputs))
        step = "" if is_first else "in the second step "
        raise _Differs(f"{step}on {'the example' if is_users else 'sample'} inputs ({types}) {difference}")


def _type(x: Array) -> tuple[Any, ...]:
    return x.dtype, x.ndim


def _as_in_file(wanted: Array, found: Array) -> Array:
    """Python's output in the form that the file gives it.

    In a file, a number has the widest type that it can take, and an empty list has the type of its items.
    """
    if wanted.shape == (0,) and found.shape[:1] == (0,):
        return found
    return wanted.astype(found.dtype) if not wanted.ndim and np.can_cast(wanted.dtype, found.dtype) else wanted


def _gaps(found: Sequence[Array], wanted: Sequence[Array]) -> dict[int, float]:
    """How far apart the outputs are that do not agree, by position."""
    gaps = [distance(a, b) if a.dtype == b.dtype else np.inf for a, b in zip(found, wanted)]
    return {n: gap for n, gap in enumerate(gaps) if gap and gap > tolerance(wanted[n])}
