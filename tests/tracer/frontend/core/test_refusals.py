"""A refusal ends its own trace even if it is swallowed, and no other."""

import contextlib

import numpy as np
import pytest

import tracer
from tracer.frontend.core.refusals import Unsupported, noting_refusals, raise_swallowed, refusal_count, refuse


def test_only_raising_a_refusal_is_noted_and_only_by_its_own_trace():
    with noting_refusals():
        Unsupported("only made", None)
        with noting_refusals(), contextlib.suppress(Unsupported):
            refuse("another trace's")
        assert refusal_count() == 0
        with contextlib.suppress(Unsupported):
            refuse("swallowed")
        with pytest.raises(Unsupported, match="swallowed"):
            raise_swallowed()


def test_a_refusal_that_the_function_swallows_still_ends_the_trace(tmp_path):
    def saves(x):
        try:
            np.save(tmp_path / "x.npy", x)
        finally:
            return x + 1  # noqa: B012

    with pytest.raises(tracer.TraceError, match="save"):
        tracer.function(saves, strict=True)(np.ones(3))
    with pytest.warns(tracer.FallbackWarning):
        assert tracer.function(saves)(np.ones(3)).tolist() == [2, 2, 2]
    assert np.load(tmp_path / "x.npy").tolist() == [1, 1, 1]
