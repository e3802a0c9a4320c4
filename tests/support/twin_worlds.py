"""Runs a program of state_programs.py with and without the decorator, each in a world of its own, and compares all.

Each program is called five times under default settings. After each call the worlds must be equal, bit for bit:
results, exceptions with their attributes and causes, text and the state that its handlers saw, every array and object,
the generators, and which arrays share memory.
"""

import collections
import contextlib
import dataclasses
import io
import itertools
import logging
import math
import random
import sys
import warnings

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse.linalg
import scipy.special
import scipy.stats
from differential import executed

import tracer

_GLOBALS = "field level table pair grid history system labels".split()


@dataclasses.dataclass
class Inner:
    v: np.ndarray
    t: float


class Box:
    def __init__(self, seed):
        self.t, self.steps, self.done, self.depth, self.seed = 0.0, 0, False, 0, seed
        self.events, self.kept, self.note = [], None, None

    def __repr__(self):
        return f"Box({self.t}, {self.steps}, {self.u}, {self.inner})"

    def advance(self, dt):
        self.u += dt
        self.t += dt
        self.steps += 1

    @property
    def scaled(self):
        return self.t * 0.5

    @scaled.setter
    def scaled(self, value):
        self.t = value * 2


class Stage:
    def __init__(self, box):
        self.box = box

    def __enter__(self):
        self.box.depth += 1

    def __exit__(self, kind, error, traceback):
        self.box.depth -= 1
        self.box.done = kind is not None


class Diverged(Exception):
    def __init__(self, step, state):
        super().__init__("diverged")
        self.step, self.state = step, state


def check(array, limit):
    if array[0] > limit + 1:
        raise Diverged(0, array[:2])


class _Watcher(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self.world = world

    def emit(self, record):
        self.world.note(f"line {record.lineno}: {record.getMessage()}")


class _Stream(io.TextIOBase):
    """Looks at the state with each write. If it is failing, every seventh raises."""

    def __init__(self, world, fails):
        self.world, self.fails, self.writes = world, fails, 0

    def write(self, text):
        self.writes += 1
        if self.fails and self.writes % 7 == 0:
            raise BrokenPipeError("nobody reads")
        self.world.note(text)
        return len(text)


def _described(roots):
    """The text of everything that the roots reach, by path, and the arrays among that."""
    facts, arrays, first = {}, {}, {}

    def visit(path, item):
        if isinstance(item, list | dict | Box | Inner | BaseException):
            # The item is kept, so that its id is not used again.
            if (known := first.setdefault(id(item), (path, item))[0]) != path:
                facts[path] = f"is {known}"
                return
        parts = {}
        if isinstance(item, np.ndarray):
            arrays[path] = item
            text = f"{item.dtype}{item.shape} {item.tolist()}"
        elif isinstance(item, list | tuple):
            text, parts = len(item), dict(enumerate(item))
        elif isinstance(item, dict | Box | Inner):
            parts = item if isinstance(item, dict) else vars(item)
            text = list(parts)
        elif isinstance(item, BaseException):
            text = list(vars(item))
            parts = vars(item) | {"args": item.args, "cause": item.__cause__, "context": item.__context__}
        else:
            text = repr(item)
        facts[path] = f"{type(item).__name__} {text}"
        for key, part in parts.items():
            visit(f"{path}.{key}", part)

    for name, root in roots.items():
        visit(name, root)
    return facts, arrays


class World:
    """All that a program can reach. Two that are made from one program start out alike."""

    def __init__(self, program):
        seed = program.seed
        self._random, self._given, self._outcomes, self._notes = np.random.default_rng(seed), {}, [], []
        self._stream = io.StringIO() if program.stream == "plain" else _Stream(self, program.stream == "failing")
        self._streams = np.random.RandomState(seed).get_state(), random.Random(seed).getstate()
        self._box = Box([1, 12345, 2**31 - 1, 2**53 + 1, 2**62][seed % 5])
        log = logging.Logger("program", logging.INFO)
        log.addHandler(_Watcher(self))
        self._scope = executed(
            program.source,
            {x.__name__: x for x in (contextlib, math, random, scipy, sys, warnings, Diverged, Inner, Stage, check)}
            | {"log": log, "rng": np.random.default_rng(seed + 1), "own": random.Random(seed + 1)}
            | {"level": 1.0, "history": [], "table": {"sum": 0.0, "hits": 0}, "pair": [None, 0.5]},
        )
        self.function = self._scope["make"](None, 0)
        self._cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__))
        self._make_arrays(6)

    def _values(self, *shape):
        return self._random.integers(-8, 9, shape) / 4

    def _make_arrays(self, n):
        self._size, box, scope = n, self._box, self._scope
        box.u, v, spare, scope["field"], scope["table"]["w"], scope["pair"][0] = (self._values(n) for _ in range(6))
        box.inner, box.spare = Inner(v, 0.25), Inner(spare, 1.5)
        self._cells["carry"].cell_contents = self._values(n)
        scope["grid"], scope["labels"] = self._values(3, n), np.zeros(n, np.int32)
        scope["system"] = np.triu(self._values(n, n) / n, 1) + 2 * np.eye(n)
        scope["matrix"] = scipy.sparse.diags(abs(self._values(n)) + 1, format="csr")

    def _change(self, change):
        if change == "numbers":
            self._scope["level"], self._scope["table"]["sum"], self._box.t = self._values(3).tolist()
            self._box.steps, self._box.done, self._cells["count"].cell_contents = 1, True, 2
        elif change == "contents":
            for array in self._box.u, self._scope["field"], self._scope["grid"], self._scope["matrix"].data:
                array *= -1.5
        elif change:
            self._make_arrays(self._size if change == "arrays" else [7, 40][self._random.integers(2)])

    def _arguments(self, layout):
        n = self._size
        x, y, long, wide = self._values(n), self._values(n), self._values(2 * n), self._values(n, 3)
        returned = _described({"": self._outcomes[-1:]})[1].values()
        x, y = {
            "apart": (x, y),
            "strided": (long[::2], y),
            "reversed": (x[::-1], y),
            "columns": (wide[:, 0], wide[:, 2]),
            "interleaved": (long[::2], long[1::2]),
            "shifted": (long[:n], long[2 : n + 2]),
            "same": (x, x),
            "attribute": (self._box.u, y),
            "row": (x, self._scope["grid"][1]),
            "returned": (next((a for a in returned if (a.shape, a.dtype) == (x.shape, x.dtype)), x), y),
        }[layout]
        self._given = {"x": x, "y": y, "long": long, "wide": wide}
        return x, y

    def _state(self):
        cells = {name: cell.cell_contents for name, cell in self._cells.items()}
        state = {name: self._scope[name] for name in _GLOBALS} | {"matrix.data": self._scope["matrix"].data}
        return self._given | {"box": self._box} | cells | state

    def note(self, text):
        """What a handler or a stream is given, and what it sees."""
        self._notes.append((text, _described(self._state())[0]))

    def call(self, function, call):
        """Gives all that can be seen afterwards, by path."""
        self._change(call.change)
        arguments = *self._arguments(call.layout), call.k, self._box
        np.random.set_state(self._streams[0])
        random.setstate(self._streams[1])
        with contextlib.redirect_stdout(self._stream), warnings.catch_warnings(record=True, action="always") as caught:
            try:
                self.outcome = function(*arguments)
            except (Exception, SystemExit) as error:
                self.outcome = error
        self._streams = np.random.get_state(), random.getstate()
        self.fallbacks = [str(x.message) for x in caught if x.category is tracer.FallbackWarning]
        facts = self._facts() | {"warnings": [(x.lineno, str(x.message)) for x in caught if x.category is UserWarning]}
        # The caller writes to what it got, which later calls must neither miss nor be harmed by.
        for array in _described({"": self.outcome})[1].values():
            array[..., :1] += array.dtype.type(1)
        self._outcomes.append(self.outcome)
        return facts

    def _facts(self):
        facts, arrays = _described(self._state() | {"earlier": self._outcomes, "outcome": self.outcome})
        facts = {"outcome": facts["outcome"]} | facts
        for (one, a), (other, b) in itertools.combinations(arrays.items(), 2):
            if np.shares_memory(a, b):
                facts[f"{one} and {other}"] = "share memory"
        for number, (text, seen) in enumerate(self._notes):
            facts |= {f"write {number}": text} | {f"{path} at write {number}": fact for path, fact in seen.items()}
        self._notes.clear()
        (_, key, *rest), pythons = self._streams
        return facts | {
            "printed": self._stream.getvalue() if isinstance(self._stream, io.StringIO) else None,
            "np.random": hash((key.tobytes(), *rest)),
            "random": hash(pythons),
            "own": hash(self._scope["own"].getstate()),
            "rng": self._scope["rng"].bit_generator.state,
        }


@contextlib.contextmanager
def _global_generators_kept():
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


def _ran_compiled(compiled, world):
    """An exception that came through the function's own code was raised by a run in Python."""
    if not isinstance(world.outcome, BaseException):
        return bool(compiled._last and compiled._last.compiled)
    return not _came_through(world.outcome.__traceback__, world.function.__code__)


def _came_through(traceback, code):
    return bool(traceback) and (traceback.tb_frame.f_code is code or _came_through(traceback.tb_next, code))


def compare(program, tally):
    """The first difference between the worlds, or None. `tally` counts the calls by how they ran."""
    ours, theirs = World(program), World(program)
    compiled = tracer.function(ours.function)
    with _global_generators_kept():
        for number, call in enumerate(program.calls):
            compiled._cache.last = None
            got, want = ours.call(compiled, call), theirs.call(theirs.function, call)
            for path in want | got:
                if got.get(path) != want.get(path):
                    return f"call {number}, {path}: {got.get(path)} for {want.get(path)}"
            how = "compiled" if _ran_compiled(compiled, ours) else "in Python"
            tally[f"{'raised' if isinstance(ours.outcome, BaseException) else 'returned'} {how}"] += 1
    tally.update(["in pieces"] * bool(compiled._pieces and compiled._pieces.runs))
    return None


def _smaller(program):
    """The program with one statement less, or with a block in the place of its statement."""
    body = program.body
    for start in reversed(range(len(body))):
        depth = len(body[start]) - len(body[start].lstrip())
        end = next((n for n in range(start + 1, len(body)) if not body[n].startswith(" " * (depth + 1))), len(body))
        for kept in [[], [line[4:] for line in body[start + 1 : end]]][: 1 + (end > start + 1)]:
            with contextlib.suppress(SyntaxError):
                candidate = program._replace(body=[*body[:start], *kept, *body[end:]])
                compile(candidate.source, "", "exec")
                yield candidate


def shrunk(program):
    while smaller := next((x for x in _smaller(program) if compare(x, collections.Counter())), None):
        program = smaller
    return program
