"""Tells a wrong result from one that rounding explains, by running the traced graph with other rounding errors."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.backends.errors import RunError
from tracer.backends.executable import finishing
from tracer.backends.standard import Session
from tracer.compiler.export.standalone import Standalone
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, FLOAT64, Array, Graph, Node, TensorType
from tracer.ir.interpreter import Interpreter
from tracer.ir.passes.analysis import free_variables
from tracer.ir.primitives.routines import Decomposition

# By the size of a float in bytes, the error that is allowed relative to the largest value of an output.
_TOLERANCE = {2: 4e-3, 4: 1e-5, 8: 1e-11}
_ULPS, _RUNS, _MARGIN = 8, 12, 8
# Every runtime gives NumPy's very bits for these, unless an option allows otherwise.
_ARITHMETIC = frozenset("add subtract multiply divide sqrt multiply_add scale".split())
_EXACT = _ARITHMETIC | frozenset(
    """floor ceil trunc rint copysign isnan signbit floor_divide remainder fmod negative absolute sign maximum minimum
    equal not_equal less less_equal greater greater_equal where astype copy real imag complex to_pairs from_pairs
    stop_gradient custom_gradient max min argmax argmin sort argsort partition argpartition new_stack push read_stack
    constant flatnonzero broadcast_to reshape transpose slice update_slice concatenate gather scatter""".split()
)


class OutOfTime(BaseException):
    """Not an `Exception`, which the function under test might catch."""


def distance(a: Array, b: Array) -> float:
    """The largest difference. It is infinite if the shapes differ, or if elements differ that are not finite floats."""
    if a.shape != b.shape:
        return np.inf
    if a.dtype.kind not in "fc":
        return 0 if np.array_equal(a, b) else np.inf
    with np.errstate(all="ignore"):
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gaps = np.abs(a[differs].astype(np.result_type(a, np.float64)) - b[differs])
    return float(gaps.max(initial=0)) if np.isfinite(gaps).all() else np.inf


def tolerance(wanted: Array) -> float:
    if wanted.dtype.kind not in "fc":
        return 0
    with np.errstate(all="ignore"):
        return _TOLERANCE[wanted.real.itemsize] * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))


def _invariants(routine: Decomposition, results: Sequence[Array]) -> list[Array]:
    """What all decompositions of a matrix share: the values, the product, and the products of vectors in pairs."""
    u, values, vt = (results[1], results[0], results[1].mT) if routine.name == "eigh" else results[:3]
    rank = values.shape[-1]
    return [values, u[..., :rank] * values[..., None, :] @ vt[..., :rank, :], u.mT @ u, vt @ vt.mT]


def _choosing_as_a_file(routine: Decomposition) -> Callable[[Array], Sequence[Array]]:
    """`routine` with the signs and bases that a file chooses, so long as those are as right as NumPy's."""

    @functools.cache
    def session(*shapes: tuple[int, ...]) -> Session:
        builder = Builder()
        a, dtypes = builder.input(TensorType(FLOAT64, shapes[0])), (*[FLOAT64] * (len(shapes) - 2), BOOL)
        node = builder.node("callback", a, what=routine.name, slot=0, dtypes=dtypes, shapes=shapes[1:])
        return Session(Graph([a], [node], list(node.outputs)), None, finishing(False, (), {0: routine}))

    def decompose(a: Array) -> Sequence[Array]:
        wanted = routine(a)
        with contextlib.suppress(RunError), np.errstate(all="ignore"):
            found = session(a.shape, *(x.shape for x in wanted))([a])
            pairs = zip(_invariants(routine, found), _invariants(routine, wanted))
            if found[-1] and all(distance(x, y) <= tolerance(y) for x, y in pairs):
                return found
        return wanted

    return decompose


class _NoisyInterpreter(Interpreter):
    """An interpreter that, given `random`, adds noise wherever a runtime may round or order otherwise than NumPy."""

    def __init__(
        self, standalone: Standalone, hosts: Sequence[Any], deadline: float, random: np.random.Generator | None
    ) -> None:
        super().__init__(hosts)
        self._deadline, self._random = deadline, random
        self.latest: Node | None = None
        self._is_half = standalone.pipeline.options["auto_mixed_precision"]
        self._exact = _EXACT - _ARITHMETIC if self._is_half or standalone.pipeline.options["fast_math"] else _EXACT

    def _disturbed(self, x: Array, ulps: float, random: np.random.Generator) -> Array:
        if x.dtype.kind not in "fc":
            return x
        is_half = self._is_half or x.dtype == np.float16
        error = float(np.finfo(np.float16).eps) if is_half else ulps * float(np.finfo(x.dtype).eps)
        with np.errstate(all="ignore"):
            return np.asarray(x * (1 + error * random.uniform(-1, 1, x.shape)), x.dtype)

    def step(self, node: Node) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        self.latest = node
        random, operands = self._random, {value: self.arrays[value] for value in node.inputs}
        if random is None or node.regions:
            super().step(node)
        elif node.op in ("argsort", "partition", "argpartition"):
            # NumPy leaves these orders open, and a file sorts fully and stably.
            order: Any = np.sort if node.op == "partition" else np.argsort
            self.arrays[node.output] = order(operands[node.inputs[0]], node.attrs["axis"], kind="stable")
        elif node.op in self._exact and not any(x.dtype.kind == "c" and node.op in _ARITHMETIC for x in node.inputs):
            super().step(node)
        else:
            self.arrays.update({value: self._disturbed(x, _ULPS, random) for value, x in operands.items()})
            super().step(node)
            self.arrays.update(operands)
            for value in node.outputs:
                # The error of a long sum may grow with its length.
                terms = operands[node.inputs[0]].size / max(self.arrays[value].size, 1) if node.op == "sum" else 0
                self.arrays[value] = self._disturbed(self.arrays[value], _ULPS + terms / _MARGIN, random)


class TracedRuns:
    """The traced graph on one set of inputs. Past the deadline, its methods raise `OutOfTime`."""

    def __init__(
        self, standalone: Standalone, inputs: Sequence[Array], sizes: Mapping[Symbol, int], deadline: float
    ) -> None:
        self._standalone, self._inputs, self._sizes, self._deadline = standalone, inputs, sizes, deadline
        self._failed: Node | None = None
        self._hosts = list(standalone.model_calls.values())
        self._hosts_of_file = [_choosing_as_a_file(x) if isinstance(x, Decomposition) else x for x in self._hosts]

    def results(self, random: np.random.Generator | None = None, as_file: bool = False) -> list[Array] | None:
        """The outputs, or None if the graph fails. `random` adds noise, and `as_file` takes a file's eigenvectors."""
        hosts = self._hosts_of_file if as_file else self._hosts
        interpreter = _NoisyInterpreter(self._standalone, hosts, self._deadline, random)
        interpreter.sizes.update(self._sizes)
        try:
            return interpreter.call(self._standalone.traced, self._inputs)
        except Exception:
            self._failed = interpreter.latest
            return None

    def failed_for_its_values(self) -> bool:
        """Whether the node that last failed depends on the values of the inputs, and not only on their sizes."""
        nodes = [self._failed] if self._failed else []
        for node in nodes:
            if any(value.node is None or value.node.regions for value in node.inputs):
                return True
            if not self._sizes.keys() >= set(free_variables([node])[1]):
                return True
            nodes += {value.node for value in node.inputs if value.node}.difference(nodes)
        return False

    def explain(self, plain: Sequence[Array], gaps: Mapping[int, float] | None) -> bool:
        """Whether rounding can move the outputs as far from `plain` as `gaps` says, by their positions.

        Without `gaps`, it says whether rounding can make the graph fail.
        """
        random, left = np.random.default_rng(0), dict(gaps or {})
        chosen = plain if self._hosts_of_file == self._hosts else self.results(as_file=True)
        if chosen is None:
            return True
        for n, gap in list(left.items()):
            # Other signs move an output by a known distance, with no margin. Rounding has to explain the rest.
            if shift := distance(plain[n], chosen[n]):
                left[n] = 0 if shift == gap else max(abs(gap - shift) - tolerance(plain[n]), 0)
        for _ in range(_RUNS):
            if (results := self.results(random, as_file=True)) is None:
                return True
            left = {n: gap for n, gap in left.items() if gap > _MARGIN * distance(chosen[n], results[n])}
            if gaps and not left:
                return True
        return False
