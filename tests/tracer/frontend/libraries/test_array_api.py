import functools

import numpy as np
import pytest

import tracer

CALLS = """
    xp.zeros(3, dtype=xp.float32, device=m.device) + m[0, 0]
    xp.asarray(m, dtype=xp.float32, device="cpu", copy=True)
    xp.arange(4, device=m.device) * m, xp.linspace(0, m[0, 0], 3, device=None), xp.eye(2, k=1, device=m.device)
    xp.full_like(m, 2, device=m.device), xp.ones_like(m, device=m.device), xp.full((2,), m[0, 0], device=m.device)
    xp.astype(m, xp.int8, copy=False, device=m.device), xp.concat([m, m], axis=None), xp.permute_dims(m, (1, 0))
    xp.isdtype(m.dtype, "real floating"), xp.isdtype(m.dtype, (xp.int8, "bool")), m.dtype == xp.float64
    xp.result_type(m, xp.float32) == xp.float64, xp.finfo(m.dtype).eps, xp.can_cast(m.dtype, xp.float32)
    xp.__array_namespace_info__().default_device(), xp.__array_namespace_info__().capabilities()["boolean indexing"]
    xp.zeros(2, dtype=xp.__array_namespace_info__().default_dtypes()["indexing"])
    xp is np, xp.__name__, xp.__array_api_version__, hasattr(m, "__array_namespace__"), m[xp.newaxis] * xp.pi
    m.to_device(m.device), m.mT, xp.unstack(m), xp.reshape(m, (-1,), copy=True), xp.bitwise_invert(m > 0)
    ~~ xp.linalg.norm(m), xp.std(m, axis=0, correction=1), xp.pow(m, 2), xp.atan2(m, 1), xp.vecdot(m, m)
    ! xp.zeros(2, device="gpu") + m[0, 0]
"""


def test_the_namespace_is_numpy(agree, sample):
    lines = [line.strip() for line in CALLS.replace("  |  ", "\n").strip().splitlines()]
    marks = [line[: len(line) - len(line.lstrip("~!"))] for line in lines]
    lines = [f"{mark} xp = m.__array_namespace__(); {line.lstrip('~! ')}" for mark, line in zip(marks, lines)]
    agree(lines, {"m": sample((3, 4))})


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match="not supported"):
        tracer.function(lambda x: x.__array_namespace__(api_version="1999.12").abs(x))(np.ones(2))


class Plan:
    axes = (1, 0)


PLAN = Plan()


@functools.cache
def planned(plan, shape):
    return tuple(shape[axis] for axis in plan.axes)


def test_a_cached_function_of_an_outside_object_and_a_shape_as_in_einops():
    compiled = tracer.function(lambda x: x.__array_namespace__().reshape(x, planned(PLAN, x.shape)), strict=True)
    assert [compiled(np.ones(shape)).shape for shape in [(2, 3), (4, 5), (6, 7)]] == [(3, 2), (5, 4), (7, 6)]
