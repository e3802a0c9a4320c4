import math

import numpy as np

OPERATORS = "+ - * / // % < <= == != >= >".split()


def test_floats(agree):
    lines = [f"a {op} b" for op in OPERATORS]
    lines += ["divmod(a, b)", "-a, +a, abs(a)", "a ** 2", "a + 1, 2 - a, True * a", "bool(a), float(a)", "! a & b"]
    lines += ["int(a), round(a), math.floor(a), math.ceil(a), math.trunc(a)", "~ abs(a) ** b", "min(a, b), max(a, b)"]
    pairs = [(2.5, -2.0), (-0.0, 3.0), (-7.5, 0.0), (math.inf, 2.0), (1.0, -math.inf), (math.nan, 1.0), (-3.5, 0.1)]
    agree(lines, *({"a": a, "b": b} for a, b in pairs))


def test_ints(agree):
    """`a` and `b` become sizes, and the items of `x` stay data."""
    lines = [f"a {op} b, int(x[0]) {op} int(x[1])" for op in [*OPERATORS, "&", "|", "^"]]
    lines += ["a << b % 5, a >> b % 5, a ** (b % 3)", "-a, ~a, abs(a), a * 0.5, float(a), bool(a), a.real"]
    lines += ["(a > 0) + (b > 0), (x[0].item() > 0) & True, -(x[0].item() > 0), divmod(a, 3)", "math.prod([a, b])"]
    agree(lines, *({"a": a, "b": b, "x": np.array([a, b])} for a, b in [(7, 2), (-7, 3), (9, -4), (5, 0)]))


def test_ints_beyond_the_precision_of_floats(agree):
    lines = "x.item() == f  |  x.item() > f  |  f < x.item()  |  f >= x.item()  |  f < 9007199254740993"
    pairs = [(2**53 + 1, 2.0**53), (2**63 - 1, 2.0**63), (-(2**63), -(2.0**63)), (3, math.nan), (3, 3.0)]
    agree(lines, *({"x": np.array(x), "f": f} for x, f in pairs))


def test_numpy_scalars_as_numbers(agree):
    agree(
        """
        round(x[0]), round(x[0], 1), math.floor(x[0]), int(z), float(z), bool(x[:1]), math.sqrt(z), x[0] // 0
        ! math.trunc(x[0])  |  ! round(z)  |  ! float(x)  |  ! bool(x)
        """,
        {"x": np.array([2.55, 1], np.float32), "z": np.array(1.5)},
    )


def test_math(agree, interpreted):
    lines = """
        ~ math.atan(a), math.atan2(a, 2), math.tanh(a), math.asinh(a), math.cbrt(a), math.hypot(a, 2)
        math.fabs(a), math.copysign(2, a), math.degrees(a), math.radians(a)
        math.isnan(a), math.isinf(a), math.isfinite(a)  |  math.sqrt(a)  |  math.fmod(a, 0.3)
        ~ math.sin(a), math.cos(a), math.tan(a)  |  ~ math.asin(a), math.acos(a), math.atanh(a)  |  ~ math.acosh(a)
        ~ math.log(a), math.log2(a), math.log10(a), math.log(a, 3)  |  ~ math.log1p(a)  |  ~ math.pow(a, 1.5)
        ~ math.exp(a), math.exp2(a), math.expm1(a), math.sinh(a), math.cosh(a)
    """
    agree(lines, *({"a": a} for a in (0.5, 3.0, -1.0, math.inf, math.nan)))
