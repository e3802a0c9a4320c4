"""The code for an array of many short axes stays small."""

import numpy as np
import pytest
from comparing import check
from programs import statements_of

from tracer.backends.kernels.schedule.terms import Nest


def gates(state):
    for qubit in (3, 12):
        state = np.moveaxis(np.tensordot(np.array([[1, 2], [3, 4]]), state, (1, qubit)), 0, qubit)
    return state


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (gates, float),
        pytest.param(gates, complex, marks=pytest.mark.slow),
        (lambda state: state.sum(axis=tuple(range(0, 13, 2))), int),
        pytest.param(lambda state: state.T.ravel() + 1, int, marks=pytest.mark.slow),
    ],
)
def test_thirteen_axes(function, dtype):
    compiled = check(function, (np.arange(2**13).reshape((2,) * 13).astype(dtype),))
    terms = [term for nest in statements_of(compiled) if isinstance(nest, Nest) for term in nest.terms]
    assert len(terms) < 1500
    assert max(len(str(term.address.offset)) for term in terms if term.address) < 600
