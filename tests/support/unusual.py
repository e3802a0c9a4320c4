"""Makes a test of a case, which must do the same with and without the decorator.

A case takes `jit`, which is the decorator or does nothing, and `record`, which calls a function and notes the outcome.
"""

import contextlib
import io
import warnings

import numpy as np

import tracer


def _comparing(case, jit):
    def test():
        assert _observed(case, jit) == _observed(case, lambda function: function)

    return test


def compiles(case):
    return _comparing(case, tracer.function(strict=True))


def may_fall_back(case):
    return _comparing(case, tracer.function)


def floats(*values):
    return np.array(values, float)


def on_vectors(record, function):
    for x in (floats(1, -2, 3, 4), floats(-1, 2, -3, -4), np.zeros(4), np.arange(40.0) - 3, np.arange(41.0)[::-1] - 30):
        record(function, x)
        record(lambda: x)


def _observed(case, jit):
    """The text of each recorded call's result or error, of the case's own result, and of what it printed."""
    log, printed = [], io.StringIO()

    def record(function, *args):
        try:
            log.append(repr(function(*args)))
        except tracer.TraceError:
            raise
        except Exception as error:
            log.append(type(error).__name__)

    np.random.seed(0)
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"), np.printoptions(precision=17):
        return log, repr(case(jit, record)), printed.getvalue()
