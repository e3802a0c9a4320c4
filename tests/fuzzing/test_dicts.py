"""Generated programs with dicts and sets give Python's answers on every back end."""

import random

import pytest
from dict_programs import dict_program
from differential import check, settings
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.slow
@settings(quick=5)
@given(st.integers(0, 2**60).map(random.Random).map(dict_program))
def test_dicts_and_sets(case):
    check(case)
