"""The errors of elementary functions that docs/export.md lists. `pytest -s` prints them."""

import numpy as np
import pytest
from graph_cases import N, build, spread_values
from primitive_cases import ELEMENTARY

from tracer.backends.standard import Session

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a reference wider than float64")


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
@pytest.mark.parametrize("op", sorted(ELEMENTARY))
def test_error_in_ulps(op, dtype):
    ufunc, random = getattr(np, op), np.random.default_rng(0)
    arrays = [spread_values(dtype, 50_000, random) for _ in range(ufunc.nin)]
    if op in ("sin", "cos", "tan"):
        arrays[0][:5000] = np.rint(2 ** random.uniform(0, 60, 5000)) * np.arccos(np.longdouble(0))
    (result,) = Session(build(lambda b, *xs: [b.emit(op, *xs)], *[(dtype, (N,))] * ufunc.nin))(arrays)
    with np.errstate(all="ignore"):
        true = ufunc(*(x.astype(np.longdouble) for x in arrays))
        rounded = abs(true.astype(dtype))
        normal = (rounded >= np.finfo(dtype).tiny * 2**10) & (rounded < np.finfo(dtype).max)
        error = abs(result - true)[normal]
    ulps = (error / np.spacing(rounded[normal])).max()
    if op in ("sin", "cos") and dtype == np.float64:
        print(f"\n{op} {dtype}: {error.max():.1e} absolute")
        assert error.max() < 1e-15
    else:
        print(f"\n{op} {dtype}: {ulps:.1f} ULP")
        assert ulps < 10
