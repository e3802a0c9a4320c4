"""The vectorised elementary functions, against NumPy in a wider type and against mpmath."""

import functools
from fractions import Fraction

import accuracy
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tracer.backends.kernels.costs import ELEMENTARY
from tracer.backends.kernels.llvm import builder, elementary

TARGETS = accuracy.targets()
NAMES = sorted(ELEMENTARY)
WIDE_LONGDOUBLE = np.finfo(np.longdouble).nmant > 52


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param]


compiled = functools.cache(accuracy.compile_function)


@pytest.fixture
def run(dtype, target):
    return lambda name, *args: compiled(name, dtype, target)(*np.broadcast_arrays(*map(np.atleast_1d, args)))


def assert_within(bound, result, name, *args):
    if result.dtype == np.float64 and not WIDE_LONGDOUBLE:
        pytest.skip("np.longdouble is no wider than float64")
    error = accuracy.ulp_error(result, accuracy.reference(name, *args))
    worst = error.argmax()
    assert error[worst] <= bound, f"{name}{tuple(arg[worst] for arg in args)} gave {result[worst]!r}"


def assert_same_bits(first, second):
    assert_array_equal(first, second)
    assert_array_equal(np.signbit(first) | np.isnan(first), np.signbit(second) | np.isnan(second))


def test_the_measure_sees_every_kind_of_error():
    largest = np.finfo(np.float32).max
    result = np.array([1 + 2.0**-22, 0.0, np.nan, 1, largest, 1e-45, np.inf, np.inf], np.float32)
    true = np.array([1, -0.0, 1, np.nan, np.inf, 0, largest, 1e300])
    assert accuracy.ulp_error(result, true).tolist() == [2, np.inf, np.inf, np.inf, np.inf, np.inf, 1, 0]


@pytest.mark.parametrize("name", NAMES)
def test_error_over_the_whole_domain(name, dtype, run):
    args = accuracy.inputs(name, dtype, 4000)
    assert_within(3, run(name, *args), name, *args)


@pytest.mark.parametrize("name", NAMES)
def test_a_lane_depends_on_nothing_else(name, dtype, target, run):
    args = accuracy.inputs(name, dtype, 200)
    order = np.random.default_rng(1).permutation(len(args[0]))
    expected = run(name, *args)[order]
    # Every function meets one lane and one other count, and every count meets several functions.
    for lanes in (1, (2, 4, 8, 16, 32)[NAMES.index(name) % 5]):
        assert_same_bits(compiled(name, dtype, target, lanes)(*(arg[order] for arg in args)), expected)


def closest_to_quarter_turns(dtype):
    """At every exponent, a float very near a multiple of pi/2, found by continued fractions."""
    info = np.finfo(dtype)
    with mpmath.workprec(1400):
        quarter = Fraction(int(mpmath.pi * 2**1300), 2**1301)
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        significand = (Fraction(2) ** exponent / quarter).limit_denominator(2 ** (info.nmant + 1) - 1).denominator
        yield np.ldexp(dtype(significand), exponent)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_arguments_closest_to_multiples_of_half_pi(name, dtype, run):
    x = np.array(list(closest_to_quarter_turns(dtype)))
    with mpmath.workprec(100):
        for argument, result in zip(x, run(name, x)):
            true = getattr(mpmath, name)(float(argument))
            assert abs(float(result) - true) <= 3 * float(np.spacing(abs(dtype(true)))), argument


def test_ranges(dtype, run):
    near_peaks = (
        np.arange(-40, 40)[:, None] * np.pi / 2 + np.linspace(-30, 30, 501) * np.finfo(dtype).eps ** 0.5
    ).ravel()
    for name in ("sin", "cos", "tanh"):
        assert abs(run(name, near_peaks)).max() == 1
    assert run("cosh", near_peaks).min() == 1


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        *[(name, [0], 1) for name in ("exp", "exp2", "cos", "cosh")],
        *[(name, [1], 0) for name in ("log", "log2", "log10", "arccos", "arccosh")],
        ("exp", [[-np.inf, -1e9, -1e4, -800]], 0),
        ("expm1", [[-np.inf, -1e9, -40]], -1),
        ("tanh", [[np.inf, 1e9, 20]], 1),
        ("sin", [np.pi / 2], 1),
        ("cos", [np.pi], -1),
        ("arcsin", [1], np.pi / 2),
        ("arccos", [[0, -1]], [np.pi / 2, np.pi]),
        ("arctan", [[1, np.inf]], [np.pi / 4, np.pi / 2]),
        ("arctan2", [[0, 1, 1, 1, 1], [-1, 0, -0.0, 1, -1]], np.array([4, 2, 2, 1, 3]) * np.pi / 4),
        ("hypot", [[3, 5, 8, 0], [4, -12, 15, -7]], [5, 13, 17, 7]),
        ("power", [[4, 9, 16, 4, 0.25], [0.5, 0.5, 0.25, -0.5, 1.5]], [2, 3, 2, 0.5, 0.125]),
    ],
)
def test_familiar_values_are_exact(name, args, expected, dtype, run):
    assert_array_equal(run(name, *args), np.asarray(expected, dtype))


def test_powers_of_two_and_ten_are_exact(dtype, run):
    info = np.finfo(dtype)
    k = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_array_equal(run("exp2", k), np.ldexp(dtype(1), k))
    assert_array_equal(run("power", 2, k), np.ldexp(dtype(1), k))
    assert_array_equal(run("log2", np.ldexp(dtype(1), k)), k)
    k = np.arange(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)
    assert_array_equal(run("log10", [float(f"1e{power}") for power in k]), k)


def test_roots_of_perfect_cubes_are_exact(dtype, run):
    largest = int(2 ** ((np.finfo(dtype).nmant + 1) / 3))
    roots = np.arange(-largest, largest + 1, dtype=dtype)
    for scale in (1, 2.0**-48, 2.0**30):
        assert_array_equal(run("cbrt", roots * roots * roots * scale**3), roots * scale)


def test_representable_powers_are_exact(dtype, run):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(base, k, base**k) for base in range(-3000, 3000) for k in range(34) if abs(base**k) <= limit]
    base, k, expected = np.array(cases, dtype).T
    assert_array_equal(run("power", base, k), expected)
    assert_array_equal(run("power", base * base, k / 2), abs(expected))
    (x,) = accuracy.inputs("exp", dtype, 4000)
    assert_same_bits(run("power", x, 1), x)


def constant_power(exponent, dtype, target):
    return accuracy.Kernel(lambda x: elementary.power_by_constant(x, exponent), 1, dtype, target)


def has_sequence(exponent, dtype, target):
    type = builder.Type("float" if dtype is np.float32 else "double")
    return elementary.power_by_constant(builder.Module(target).define("f", type, [type]).args[0], exponent) is not None


def test_constant_powers(dtype, target):
    info = np.finfo(dtype)
    exponents = [exponent for exponent in (np.arange(-40, 41) / 2).tolist() if has_sequence(exponent, dtype, target)]
    assert {0, 1, 2, 3, 4, -1, -2, -3, 0.5, -0.5, 1.5, -1.5} <= set(exponents)
    (general,) = accuracy.inputs("exp", dtype, 500)
    edges = np.add.outer([info.minexp - info.nmant, info.minexp, info.maxexp], np.linspace(-4, 4, 500)).ravel()
    for exponent in exponents:
        with np.errstate(all="ignore"):
            x = np.concatenate([general, (2 ** (edges / (exponent or 1))).astype(dtype)])
        assert_within(3.5, constant_power(exponent, dtype, target)(x), "power", x, np.full_like(x, exponent))


def test_square_and_reciprocal_are_single_operations(dtype, target):
    (x,) = accuracy.inputs("exp", dtype, 500)
    with np.errstate(all="ignore"):
        assert_same_bits(constant_power(2, dtype, target)(x), x * x)
        assert_same_bits(constant_power(-1, dtype, target)(x), 1 / x)


@pytest.mark.parametrize("exponent", [0.3, 1 / 3, 100, np.inf, -np.inf, np.nan])
def test_other_exponents_have_no_sequence(exponent, dtype, target):
    assert not has_sequence(exponent, dtype, target)


def test_functions_share_a_module_and_are_defined_once(dtype, target):
    def build(x):
        return sum(elementary.apply(name, x) for name in ("sin", "sin", "cos", "tan"))

    x = np.array([0.5, 1e30, -3e12], dtype)
    sin, cos, tan = (compiled(name, dtype, target)(x) for name in ("sin", "cos", "tan"))
    assert_array_equal(accuracy.Kernel(build, 1, dtype, target)(x), sin + sin + cos + tan)
