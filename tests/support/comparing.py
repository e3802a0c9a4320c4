"""Runs a function with and without the decorator, and compares everything that a caller can see."""

import copy
import dataclasses

import numpy as np

import tracer


def assert_same(got, want, rtol=0.0, atol=0.0):
    assert type(got) is type(want), f"{type(got)} for {type(want)}"
    if dataclasses.is_dataclass(want):
        got, want = vars(got), vars(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for a, b in zip(got, want):
            assert_same(a, b, rtol, atol)
    elif isinstance(want, np.ndarray | np.generic | float):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f" and (rtol or atol):
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, want)
    else:
        assert got == want


def outcome(function, args):
    try:
        return function(*args), None
    except (tracer.TraceError, tracer.FallbackWarning):
        raise
    except Exception as error:
        return None, (type(error), str(error))


def check(function, *calls, rtol=0.0, atol=0.0, raises=None, kernels=True):
    """Each call is a tuple of arguments, and is made twice. Some call must raise `raises`, and none anything else."""
    compiled, raised = tracer.function(function, strict=True, options={"kernels": kernels}), set()
    for args in calls + calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with np.errstate(all="ignore"):
            (want, wanted_error), (got, error) = outcome(function, theirs), outcome(compiled, ours)
        assert error == wanted_error
        raised |= {error[0]} if error else set()
        assert_same(got, want, rtol, atol)
        assert_same(ours, theirs, rtol, atol)
    assert raised == ({raises} if raises else set())
    return compiled
