"""Every primitive and dtype as kernels, against the interpreter."""

import numpy as np
import pytest
from primitive_cases import cases, check

from tracer.backends.runtime.session import KernelSession

CASES = list(cases())


def compiled(graph, **options):
    session = KernelSession(graph, **options)
    return lambda arrays: session.run(*(np.require(array, requirements="C") for array in arrays))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_symbolic_sizes(case):
    check(case, compiled(case.graph))
