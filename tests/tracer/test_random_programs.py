"""Generated programs give NumPy's answers. TRACER_TEST_SEEDS="first:last" runs others."""

import copy
import os

import numpy as np
import pytest
from comparing import assert_same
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
        try:
            want = function(*theirs)
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                compiled(*ours)
        else:
            try:
                got = compiled(*ours)
            except tracer.TraceError as error:
                # Where only NumPy's choice of layout, or the data, tells which arrays share memory, we decline.
                if "may share its memory" not in str(error) and "variables may hold" not in str(error):
                    raise
                continue
            assert_same(got, want)
        assert_same(tuple(map(np.asarray, ours)), theirs)
