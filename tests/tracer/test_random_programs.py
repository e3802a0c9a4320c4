"""Generated programs give NumPy's answers. TRACER_TEST_SEEDS="first:last" runs others."""

import copy
import os

import pytest
from comparing import assert_same, outcome
from programs import generate

import tracer

SEEDS = range(*map(int, os.environ.get("TRACER_TEST_SEEDS", "0:60").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_program(seed):
    function, source, calls = generate(seed)
    print(source, [[x.shape for x in call] for call in calls])
    compiled = tracer.function(function, strict=True, options={"kernels": seed % 6 > 0})
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        want, wanted_error = outcome(function, theirs)
        try:
            got, error = outcome(compiled, ours)
        except tracer.TraceError as refusal:
            # Where only NumPy's choice of layout, or the data, tells which arrays share memory, we decline.
            if "may share its memory" not in str(refusal) and "variables may hold" not in str(refusal):
                raise
            continue
        assert error == wanted_error
        assert_same((got, ours), (want, theirs))
