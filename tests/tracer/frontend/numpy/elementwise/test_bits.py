import math

import numpy as np
import pytest

import tracer


def floats(dtype):
    """Random bits, and every power of two with its neighbours."""
    limits = np.finfo(dtype)
    random = np.frombuffer(np.random.default_rng(0).bytes(4096), dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    edges = np.array([0, np.inf, limits.max], dtype)
    sizes = np.concatenate(
        [random[~np.isnan(random)], powers, np.nextafter(powers, 0), powers * (1 + limits.eps), edges]
    )
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_parts_and_bits_of_floats_are_exact(agree, dtype):
    x = floats(dtype)
    shifts = np.random.default_rng(1).integers(-1, 2, x.size) * (np.arange(x.size) % (2 * np.finfo(dtype).maxexp + 60))
    lines = """
        np.frexp(x), np.spacing(x), np.nextafter(x, x[::-1]), np.ldexp(x, k)
        x.view(b.dtype) + 0, b.view(x.dtype) * 1
    """
    agree(lines, {"x": x, "k": shifts, "b": x.view(f"i{x.itemsize}").copy()})


def test_views_of_another_size(agree, sample):
    lines = """
        m.view(np.uint8).copy()  |  m.view(complex).copy()  |  (m * 1j).view(float)  |  m[0, 0].view(np.int64)
        m.astype(np.int8).view(dtype=np.uint32)  |  (m > 0).view(np.uint8).view(bool)  |  m.view(float)  |  m.view()
        ! m[:, :3].copy().view(complex)
    """
    agree(lines, {"m": sample((3, 4))})


def test_a_write_through_a_view_of_another_dtype_is_not_lost():
    def clear_signs(x):
        x.view(np.uint64)[:] &= np.uint64(2**63 - 1)
        return x.sum()

    x = np.array([-1.0, 2.0])
    with pytest.warns(tracer.FallbackWarning, match="viewed as another dtype"):
        assert tracer.function(clear_signs)(x) == 3
    assert x.tolist() == [1, 2]


def test_the_bits_of_a_nan_are_numpys():
    x = np.array([0x7FF8000000000123, 1]).view(float)
    with pytest.warns(tracer.FallbackWarning, match="the bits of a NaN"):
        assert tracer.function(lambda x: x.view(int) + 0)(x).tolist() == [0x7FF8000000000123, 1]


@pytest.mark.parametrize("kernels", [True, False])
def test_divisors_of_extreme_integers(agree, kernels):
    a = np.array([7540113804746346429, -(2**63), 0, 12, -(2**63), 0])
    b = np.array([4660046610375530309, 6, -5, 18, 0, 0])
    with tracer.options(kernels=kernels):
        agree("np.gcd(a, b), np.lcm(a, b), np.bitwise_count(a)", {"a": a, "b": b})


def test_a_divisor_inside_a_loop():
    def coprime_count(n):
        count = 0
        for k in range(1, n[0]):
            count += math.gcd(k, n[0]) == 1
        return count

    assert tracer.function(coprime_count, strict=True)(np.array([1001])) == 720
