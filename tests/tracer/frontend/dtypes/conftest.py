"""Runs lines of code with and without the decorator, on twin arguments, and compares all that a caller can see."""

import copy
import itertools
import runpy
import textwrap
import warnings

import ml_dtypes
import numpy as np
import pytest

import tracer

REASONS = "has no compiled form|cannot be traced|is not known|may share their memory|may read the clock"


def _leaves(tree):
    return [x for item in tree for x in _leaves(item)] if isinstance(tree, list | tuple) else [tree]


def _contents(x):
    x = np.asarray(x)
    return [_contents(x[name]) for name in x.dtype.names] if x.dtype.names else x.astype(x.dtype, "C").tolist()


def _described(x):
    if isinstance(x, list | tuple):
        return type(x), [*map(_described, x)]
    if not isinstance(x, np.ndarray | np.generic):
        return type(x), repr(x)
    has_file = isinstance(x, np.memmap) and x.filename is not None
    return type(x), x.dtype, x.dtype.type is np.record, x.shape, has_file, repr(_contents(x))


def _outcome(function, arguments):
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            result = function(**arguments)
    except tracer.TraceError:
        raise
    except Exception as error:
        result = type(error), str(error)
    seen = [x for x in _leaves([result, *arguments.values()]) if isinstance(x, np.ndarray | np.void)]
    sharing = [(a is b, np.shares_memory(a, b)) for a, b in itertools.combinations(seen, 2)]
    return _described(result), _described([*arguments.values()]), sharing


class Lines:
    """A call is a dict of arguments, or a function that makes one. A line is an expression, or `a; b; result`."""

    def __init__(self, folder):
        self._files = (folder / f"lines{n}.py" for n in itertools.count())

    def function(self, body, names):
        (file := next(self._files)).write_text(f"def f({', '.join(names)}):\n{textwrap.indent(body, '    ')}\n")
        return runpy.run_path(str(file), {"np": np, "copy": copy, "ml_dtypes": ml_dtypes})["f"]

    @staticmethod
    def _arguments(call):
        return call() if callable(call) else copy.deepcopy(call)

    def run(self, body, *calls, raises=None):
        """Checks the body of a function, which must compile."""
        function = self.function(textwrap.dedent(body), self._arguments(calls[0]))
        compiled = tracer.function(function, strict=True)
        for call in calls + calls[:1]:
            want = _outcome(function, self._arguments(call))
            assert _outcome(compiled, self._arguments(call)) == want, body
            assert (type, repr(raises)) == want[0][1][0] if raises else "Error'>" not in str(want[0]), want[0]
        return compiled

    def agree(self, text, *calls):
        """Checks expressions, all in one function, since compiling takes most of the time."""
        self.run(f"return [{', '.join(f'({line})' for line in self._split(text))}]", *calls)

    def each(self, text, *calls, raises=None):
        for line in self._split(text):
            self.run(self._body(line), *calls, raises=raises)

    def refused(self, text, call):
        for line in self._split(text):
            arguments = self._arguments(call)
            with pytest.raises(tracer.TraceError, match=REASONS):
                tracer.function(self.function(self._body(line), arguments), strict=True)(**arguments)
                pytest.fail(f"{line} compiles")

    @staticmethod
    def _split(text):
        return [part.strip() for line in text.strip().splitlines() for part in line.split("  |  ")]

    @staticmethod
    def _body(line):
        *statements, result = line.split("; ")
        return "\n".join([*statements, f"return {result}"])


@pytest.fixture
def lines(tmp_path):
    return Lines(tmp_path)
