"""Makes a test of a case, which must do the same with and without the decorator.

A case takes `jit`, which is the decorator or does nothing, and `record`, which calls a function and notes the outcome.

No test accepts just any refusal: a case either `compiles` or `falls_back("words of the reason")`.
"""

import contextlib
import io
import warnings

import numpy as np

import tracer


def _comparing(case, jit, reasons=()):
    def test():
        (got, fallbacks), (want, _) = _observed(case, jit), _observed(case, lambda function: function)
        assert got == want
        assert [text for text in fallbacks if not any(words in text for words in reasons)] == []
        assert [words for words in reasons if not any(words in text for text in fallbacks)] == []

    return test


def compiles(case):
    return _comparing(case, tracer.function(strict=True))


def falls_back(reason, *others):
    """The words of each reason are in some `FallbackWarning`, and no warning has another reason."""
    return lambda case: _comparing(case, tracer.function, (reason, *others))


def floats(*values):
    return np.array(values, float)


def on_vectors(record, function):
    for x in (floats(1, -2, 3, 4), floats(-1, 2, -3, -4), np.zeros(4), np.arange(40.0) - 3, np.arange(41.0)[::-1] - 30):
        record(function, x)
        record(lambda: x)


def _observed(case, jit):
    """The text of each recorded result or error, of the case's result and of its prints. Then why it fell back."""
    log, printed = [], io.StringIO()

    def record(function, *args):
        try:
            log.append(repr(function(*args)))
        except tracer.TraceError:
            raise
        except Exception as error:
            log.append(type(error).__name__)

    np.random.seed(0)
    with (
        contextlib.redirect_stdout(printed),
        warnings.catch_warnings(record=True, action="always") as caught,
        np.printoptions(precision=17),
    ):
        seen = log, repr(case(jit, record)), printed.getvalue()
    return seen, [str(each.message) for each in caught if each.category is tracer.FallbackWarning]
