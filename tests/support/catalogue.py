"""Reads tests/tracer/frontend/numpy/catalogue/, which has sample lines for everything that can be traced.

A file starts with `# Heading`, which names its section of docs/functions.md. Then come entries:

    np.sum .sum np.prod: ~~ $(x, -1)  |  ~~ $(m, keepdims=True)
        [not c special] ~~ $(v, dtype=int)

Before the colon stand functions, `.methods` and `.attributes`. `np.*.outer` is that method of every ufunc. After it
stand lines as in agreement.py, with `$` for each name in turn; for a method, `$(x, 1)` is `x.sum(1)`. The first line
should be the plain use, since it decides what the docs say about export and gradient.

Each line runs for every dtype and case, and must give NumPy's result or raise NumPy's error. `[not ...]` leaves out
kinds of dtype (b i u f c), dtypes, cases, pairs such as `c-special`, and names of the entry: where NumPy's answer is
unspecified, or the docs list a difference or a fallback.

A line can read these, and must not write to them:

    x, y   shape (2, 3, 4)       s   a positive definite (4, 4)      n   a Python int, 3
    m      shape (3, 4)          i   four int64 indices below 3      f   a Python float, 0.75
    v, w   shape (4,)            t   four increasing float64         z   a Python complex

All in the first column, and `s`, have the dtype. In the case "empty" each 4 is 0, in "0d" those arrays have no axes,
and in "special" they hold infinities, NaNs, signed zeros and the ends of an integer's range.
"""

import contextlib
import functools
import re
import subprocess
import sys
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import agreement
import numpy as np

import tracer
from tracer.backends.errors import RunError
from tracer.backends.executable import Executable
from tracer.frontend.core.dispatch import ATTRIBUTES, BY_NAME, FUNCTIONS, METHODS, key_of
from tracer.ir import dims
from tracer.ir.interpreter import Interpreter

FOLDER = Path(__file__).parents[1] / "tracer" / "frontend" / "numpy" / "catalogue"
DTYPES = """float64 int64 complex128 bool float32 uint8 complex64 int8 float16 uint64 int32 uint16 int16
    uint32""".split()
CASES = ["plain", "special", "empty", "0d"]
_LINES_PER_TRACE = 40
# The last is for an int past 63 bits, such as the largest uint64.
_NOT_EXPORTED = ("has no form in standard ONNX operators", "whose type depends on the data", "it returns a int")


class Sample(NamedTuple):
    line: str
    excluded: frozenset[str]

    def applies(self, dtype, case):
        if dtype == "uint64" and re.search(r"item\(|tolist", self.line):
            return False  # A computed Python int past 64 bits is refused.
        kind = np.dtype(dtype).kind
        if (sys.platform, kind, case) == ("win32", "c", "special"):
            return False  # Microsoft's complex functions depart from C's rules for infinities and NaNs.
        return self.excluded.isdisjoint([dtype, kind, case, f"{kind}-{case}"])


class Entry(NamedTuple):
    """`key` is the function, or the name under which it is registered."""

    name: str
    key: Any
    heading: str
    samples: tuple[Sample, ...]


def share_of(root):
    """A number from the hash of the commit, or from the sources where they are not a checkout."""
    # Without this test, git would answer for any repository that an unpacked copy happens to lie in.
    if (root / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, check=True)
            return int(found.stdout[:7], 16)
    sources = sorted(path for folder in ("tracer", "ir", "backends") for path in (root / folder).rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def _key(name):
    if name.startswith("."):
        return name[1:]
    item = eval(name, dict(agreement.MODULES))
    return key_of(item) if callable(item) else type(item).__getitem__


def _expanded(name):
    if not name.startswith("np.*."):
        return [name]
    ufuncs = {f"np.{x.__name__}": x for x in vars(np).values() if isinstance(x, np.ufunc)}
    return [own + name[4:] for own, ufunc in sorted(ufuncs.items()) if getattr(ufunc, name[5:]) in FUNCTIONS]


def _sample(text, name):
    excluded, line = re.fullmatch(r"(?:\[not ([\w .-]+)\] )?(.*)", text).groups("")
    if name.startswith("."):
        line = re.sub(r"\$\((\w+)(?:, |(?=\)))", rf"\1{name}(", line)
    return Sample(line.replace("$", name), frozenset(excluded.split()))


@functools.cache
def entries():
    found = []
    for path in sorted(FOLDER.glob("*/*.txt"), key=lambda path: path.name):
        heading, _, text = path.read_text(encoding="utf-8").partition("\n")
        for names, lines in re.findall(r"^(\S[^:]*):(.*(?:\n .*)*)", re.sub(r"(?m)^ *#.*\n", "", text), re.MULTILINE):
            for name in (name for pattern in names.split() for name in _expanded(pattern)):
                samples = tuple(_sample(line, name) for line in agreement.split(lines))
                kept = tuple(sample for sample in samples if name not in sample.excluded)
                found.append(Entry(name, _key(name), heading.removeprefix("# "), kept))
    return found


def _special(shape, dtype, seed):
    random, kind = np.random.default_rng([seed, DTYPES.index(dtype)]), np.dtype(dtype).kind
    if kind == "b":
        return np.full(shape, seed % 2, bool)
    if kind == "c":
        pairs = _special((*shape, 2), np.finfo(dtype).dtype.name, seed)
        return pairs.view(dtype)[..., 0]
    if kind == "f":
        values = np.array([np.nan, np.inf, -np.inf, -0.0, 0, 1, -1, 0.5, -2.5, 3], dtype)
    else:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, np.iinfo(dtype).max - 1], dtype)
    return random.permutation(np.resize(random.permutation(values), np.prod(shape))).reshape(shape)


@functools.cache
def arguments(dtype, case):
    width = 0 if case == "empty" else 4
    shapes = {"x": (2, 3, width), "y": (2, 3, width), "m": (3, width), "v": (width,), "w": (width,)}
    make = _special if case == "special" else agreement.sample
    arrays = {name: make(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())}
    root = agreement.sample((width, width), dtype if dtype.startswith("complex") else float, 7)
    arrays["s"] = (np.rint(root @ root.conj().T) + 4 * np.eye(width)).astype(complex if "complex" in dtype else int)
    arrays["s"] = arrays["s"].astype(dtype)
    if case == "0d":
        arrays = {name: np.array(x.flat[1]) for name, x in arrays.items()}
    others = {"i": np.array([2, 0, 1, 2])[:width], "t": np.array([-1, 0, 0.5, 2])[:width]}
    return arrays | others | {"n": 3, "f": 0.75, "z": 0.5 - 1.25j}


def used(lines, dtype, case):
    """The arguments that the lines read."""
    words = set(re.findall(r"(?<![.\w'])\w\b", " ".join(lines)))
    return {name: x for name, x in arguments(dtype, case).items() if name in words}


@functools.cache
def _plain(line):
    return agreement.define([line], used([line], "bool", "plain"))


def numpy_result(line, dtype, case):
    """Or the exception."""
    return agreement.outcome(_plain(line), list(used([line], dtype, case).values()))


def batches(lines):
    return [tuple(lines[start : start + _LINES_PER_TRACE]) for start in range(0, len(lines), _LINES_PER_TRACE)]


def _load_into_interpreter(graph, *settings):
    def run(*given):
        machine = Interpreter(*given[len(graph.inputs) :])
        arrays = [np.asarray(x, value.dtype) for value, x in zip(graph.inputs, given)]
        for value, x in zip(graph.inputs, arrays):
            machine.sizes.update({dims.as_symbol(d): n for d, n in zip(value.shape, x.shape) if dims.as_symbol(d)})
        try:
            return [x.copy() for x in machine.call(graph, arrays)]
        except Exception as error:
            raise RunError(str(error)) from error

    return Executable(run, "the interpreter")


@contextlib.contextmanager
def interpreted():
    """Decorated functions run their traced graphs in the interpreter, which costs no compilation."""
    with (
        mock.patch("tracer.compiler.pipeline.load", _load_into_interpreter),
        tracer.options(disable_meta_optimizer=True),
    ):
        yield


def plain_use(entry):
    """The first line that NumPy can run, and the first dtype for which it can."""
    for sample in entry.samples:
        for dtype in DTYPES:
            if sample.applies(dtype, "plain") and not isinstance(numpy_result(sample.line, dtype, "plain"), Exception):
                return sample.line, dtype
    return entry.samples[0].line, DTYPES[0]


@contextlib.contextmanager
def watching(entry):
    """Gives a list that gets an item for each call of an entry's implementation."""
    key, calls = entry.key, []
    tables = [METHODS, ATTRIBUTES] if entry.name.startswith(".") else [FUNCTIONS, BY_NAME]
    table = next(table for table in tables if key in table)
    implementation = table[key]

    @functools.wraps(implementation, updated=())
    def watched(*args, **kwargs):
        calls.append(key)
        return implementation(*args, **kwargs)

    table[key] = watched
    try:
        yield calls
    finally:
        table[key] = implementation


class Trial(NamedTuple):
    """`graph` is None for what always raises."""

    line: str
    dtype: str
    is_reached: bool
    graph: Any
    stands_alone: bool


def _described(arguments):
    return [tracer.Spec(x.shape, x.dtype) if isinstance(x, np.ndarray) else x for x in arguments.values()]


@functools.cache
def trial(entry):
    line, dtype = plain_use(entry)
    # A `Spec` among the arguments asks for the graph that would be exported, even if it is not read.
    given, graph = used([line, "i"], dtype, "plain"), None
    function = tracer.function(agreement.define([line], given), strict=True)
    with interpreted(), watching(entry) as calls, warnings.catch_warnings(action="ignore"):
        with contextlib.suppress(tracer.TraceError):
            graph = function.get_concrete_function(*_described(given)).traced
        stands_alone = graph is not None
        with contextlib.suppress(tracer.TraceError):
            graph = graph or function.get_concrete_function(*given.values()).traced
    return Trial(line, dtype, bool(calls), graph, stands_alone)


def exported(lines, dtype):
    """The ONNX model, or None where it is refused for one of the expected reasons."""
    given = used([*lines, "i"], dtype, "plain")
    with warnings.catch_warnings(action="ignore"), interpreted():
        try:
            return tracer.function(agreement.define(lines, given)).get_concrete_function(*_described(given)).to_onnx()
        except tracer.TraceError as refusal:
            if not any(words in str(refusal) for words in _NOT_EXPORTED):
                raise
            return None


def models(lines, dtype):
    """Pairs of lines and their model, or of one line and None. Together the lines cost less than one by one."""
    pending = batches(lines)
    while pending:
        group = pending.pop()
        if (model := exported(group, dtype)) is not None or len(group) == 1:
            yield group, model
        else:
            pending += [group[: len(group) // 2], group[len(group) // 2 :]]
