import catalogue
import numpy as np
import pytest

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()
EXACT_UNARY = """negative positive absolute fabs sign square sqrt reciprocal floor ceil trunc rint invert conjugate
    isnan isinf modf isfinite signbit logical_not deg2rad radians rad2deg degrees"""
CLOSE_UNARY = """cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arccosh arctanh"""
EXACT_BINARY = """add subtract multiply divide floor_divide remainder divmod fmod copysign heaviside left_shift
    right_shift bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor equal not_equal less less_equal
    greater greater_equal"""
CLOSE_BINARY = "power float_power hypot arctan2 logaddexp logaddexp2 maximum minimum fmax fmin"


def special(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 7, np.inf, -np.inf, np.nan, limits.max, limits.tiny], dtype)
    small = np.array([0, 1, -1, 2, -3, 7, 64]).astype(dtype)
    return np.array([*small, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values(agree, dtype):
    values = special(dtype)
    lines = [f"np.{name}(x)" for name in EXACT_UNARY.split() if name != "reciprocal"]
    lines += [f"np.{name}(x, y)" for name in EXACT_BINARY.split()]
    lines += ["np.reciprocal(np.where(x == 0, np.ones_like(x), x))", "x ** 2", "~ x ** (y > 0)"]
    # Integers reach these through a cast, so one dtype of each precision is enough.
    if dtype in ("int8", "float32", "float64"):
        lines += [f"~ np.{name}(x)" for name in CLOSE_UNARY.split()]
        lines += [f"~ np.{name}(x, y)" for name in CLOSE_BINARY.split()]
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    agree(lines, {"x": x, "y": y}, errors_allowed=True)


def test_promotion_between_arrays(agree, sample):
    lines = [f"x_{a} + x_{b}, x_{a} < x_{b}" for n, a in enumerate(DTYPES) for b in DTYPES[:n]]
    agree(lines, {f"x_{dtype}": sample(6, dtype, seed) for seed, dtype in enumerate(DTYPES)})


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64", "float16", "float32"])
def test_promotion_with_scalars(agree, sample, dtype):
    lines = [
        f"{x} * {other}, {other} < {x}"
        for x in ("x", "x[0]")
        for other in ("True", "3", "0.1", "f", "b", "s", "z", "np.float64(0.1)")
    ]
    lines += ["x + 300", "x + -1", "x < 300", "x == -1", "x > 2**63", "x / 300", "x + k", "x >= k", "x ** (k % 3)"]
    lines += ["np.where(x > 0, x, 300)", "np.where(x > 0, f, x)", "np.clip(x, -1, 300)", "np.clip(x, 1, k)"]
    fixed = {"x": sample(4, dtype), "f": 0.1, "b": True, "s": np.int16(3), "z": np.array(1.5, np.float32)}
    with catalogue.interpreted():
        agree(lines, *({**fixed, "k": k} for k in (2, 5, 302)), errors_allowed=True)


def test_keywords_and_writes(agree, sample):
    agree(
        """
        y = x.copy(); np.add(x, 1, out=y) is y, y  |  y = x.copy(); np.add(y[1:], y[:-1], y[1:]); y
        y = x.copy(); np.multiply(x, 2, out=y, where=x > 0); y  |  y = np.zeros((2, 5)); np.negative(x, out=y); y
        y = k.copy(); np.add(x, x, out=y, casting='unsafe'); y  |  np.add(k, k, dtype=np.float32)
        y = h.copy(); y += x; y  |  y = k.copy(); y //= 2; y  |  y = x.copy(); y **= 2; y  |  y = x[0]; y += 1; y
        y = z.copy(); y += 1; y  |  z + z  |  -z  |  np.sqrt(f)  |  np.add(f, 1)  |  x + [1, 2, 3, 4, 5]
        a, b = x.copy(), x.copy(); np.divmod(x, 2, out=(a, b)); a, b  |  x[:0] + 1  |  x[:, None] - x
        ! y = k.copy(); y += 0.5; y  |  ! y = k.copy(); y /= 2; y  |  ! x + x[:2]  |  ! k ** k  |  ! -(x > 0)
        ! np.add(x, 1, out=x[:2].copy())  |  ! np.add(x, 1, out=x.copy(), where=k)  |  ! np.add(x, 1, out=x[0])
        ! y = x.copy(); y += x[None]; y  |  ! x & x  |  ! np.add(x, x, dtype=int)
        np.round(x * 1.37, 1)  |  np.around(k * 7, -1)  |  x.round()  |  h.round(1)  |  np.round(k)  |  np.round(f)
        x.clip(-1, 1)  |  np.clip(x, None, h)  |  np.clip(k, 0.5, 2)  |  np.clip(x, min=0)  |  np.clip(f, 0, 1)
        np.where(k, x, h)  |  np.where(f > 0, 1, 2.0)  |  np.where(x > 0)  |  ! np.where(x > 0, x)
        ! np.clip(x, 0, 1, out=k.copy())  |  abs(x), +x, ~k
        """,
        {"x": sample(5), "h": sample(5, "float32", 1), "k": sample(5, "int32"), "z": np.array(2.0), "f": 2.5},
    )
