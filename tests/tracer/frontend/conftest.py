import functools

import agreement
import catalogue
import numpy as np
import pytest

import tracer


def _arguments(n):
    indices = np.random.default_rng(n).integers(0, max(n, 1), n)
    return {
        "v": agreement.sample(n),
        "w": agreement.sample(n, seed=1),
        "m": agreement.sample((n, 3), seed=2),
        "i": indices,
    }


@pytest.fixture
def agree():
    return agreement.agree


@pytest.fixture
def sample():
    return agreement.sample


@pytest.fixture
def interpreted():
    """For tests of what the front end traces, whose primitives other tests compile."""
    with catalogue.interpreted():
        yield


@pytest.fixture(params=["varying", "free"])
def agree_at_any_size(request):
    """Lines over vectors `v` and `w`, a matrix `m` of three columns and indices `i`, all of one length."""
    if request.param == "varying":
        # How sizes become symbols is the front end's matter. The other variant compiles the lines.
        with catalogue.interpreted():
            yield lambda text: agreement.agree(text, *map(_arguments, (5, 7, 8)))
    else:
        vector = tracer.Spec(("n",), float)
        signature = [vector, vector, tracer.Spec(("n", 3), float), tracer.Spec(("n",), int)]
        yield lambda text: agreement.agree(text, *map(_arguments, (6, 1, 0, 9)), signature=signature)


@pytest.fixture(params=[True, False], ids=["kernels", "standard"])
def strict(request):
    return functools.partial(tracer.function, strict=True, options={"kernels": request.param})
