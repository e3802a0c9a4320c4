"""Whole-array programs that stress dtypes, fusion, views and writes.

Every result is exact: floats are made small whole numbers before a sum that may be reordered, and finite before a cast.
"""

import itertools
import math
import warnings

import numpy as np
from differential import LAYOUTS, Given, choices, draw_case, fresh

_SIZES = [3, 1, 2, 4, 5, 7, 8, 9, 16, 17, 33, 40, 70, 0]
# Each is past some threshold for blocks, bands, threads or unrolling.
_LARGE = [
    (300, 131),
    (137, 270),
    (4500, 3),
    (6, 1100),
    (4200, 12),
    (70_001,),
    (9000,),
    (20, 34, 40),
    (64, 160),
    (2048, 9),
]
_DTYPES = "i8 f8 f4 i4 u1 ? f8 i8 i1 i2 u2 u4 u8 f2".split()
_SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 1e-310, 1e-40, 3e38, 2.0**53, -(2.0**51), 0.1, 1e300]
_WHOLE = "np.floor(np.clip(np.nan_to_num({0}.astype(float)), -9, 9))"

_UNARY = """
    -{0}  |  abs({0})  |  {0} * 3  |  {0} % 7  |  {0} // 3  |  {0} % -4  |  {0} // 8  |  {0} % 2.5  |  {0} / 3
    {0}.copy()  |  np.clip({0}, 1, 5)  |  np.sign({0})  |  np.sqrt({0})  |  np.floor({0} / 2)  |  np.rint({0} * 0.75)
    {0} ** 2  |  ~{0}  |  {0} >> 2  |  {0} << 3  |  np.isnan({0})  |  {0} > 1  |  {0}.astype('f4')  |  {0}.astype(float)
    {0}.astype(bool)  |  {whole}.astype('i4')  |  ({whole} * 3e14).astype(int)  |  {whole}.astype('i1').astype('u2')
    np.fmod({0}, 3)
"""
_BINARY = """
    {0} + {1}  |  {0} - {1}  |  {0} * {1}  |  {0} / {1}  |  {0} // {1}  |  {0} % {1}  |  np.maximum({0}, {1}) + 0
    np.where({0} > {1}, {0}, 2)  |  {0} ^ {1}  |  {0} == {1}  |  ({0} < {1}) & ({1} != 0)  |  np.where({1}, {0}, {1})
    {0} + {1}.T  |  {0} * 2 + {0} * {1}
"""
_ALONG = """
    {exact}.sum(axis={a})  |  {0}.max(axis={a}) + 0  |  {0}.argmin(axis={a})  |  {0}.argmax(axis={a})
    {0} - ({0}.min(axis={a}, keepdims=True) + 0)  |  {exact} * {exact}.sum(axis={a}, keepdims=True)
    ({0} > 0).any(axis={a})  |  ({0} != 2).all(axis={a})  |  ({0} > 1).sum(axis={a})  |  {exact}.cumsum(axis={a})
    np.maximum.accumulate({whole} + 0, axis={a})  |  {whole}.astype('f4').sum(axis={a})  |  np.roll({0}, {k}, {a})
    np.flip({0}, {a})  |  np.concatenate([{0}, {0} * 2], {a})  |  np.stack([{0}, {0} * 3, {0} * 2], {a})
    np.take({0}, np.arange({0}.shape[{a}] + 2) * 5 % {0}.shape[{a}], {a})  |  np.expand_dims({0}, {a})
    np.moveaxis({0}, {a}, 0).copy()  |  np.repeat({0}, {n}, {a})  |  np.sort({0}, {a}) + 0  |  np.diff({0}, axis={a})
    np.median({whole} + 0, {a})  |  np.lib.stride_tricks.sliding_window_view({exact}, {n} * 3, {a}).sum(-1)
"""
_ALL_OVER = """
    {0}.T  |  {0}.reshape(-1)  |  {0}.reshape({0}.shape[::-1])  |  {0}.reshape({0}.shape[0], -1)  |  {exact}.sum() + {0}
    {0}[{key}]  |  {0}[{key}]  |  {0}[{key}] * 2  |  {exact}[{0} > 0].sum() + {0}  |  {0}[{0} > 1]
    np.argmax({0}) + {0}  |  np.nonzero({0} > 2)[-1]  |  {0}[{whole}.reshape(-1)[:3].astype(int) % len({0})]
    np.pad({0}, 1, 'edge')  |  np.bincount(({whole} + 9).astype(int).ravel())  |  np.stack([{0}, {0} * 2], -1)
    {0}.reshape(-1)[::3] * 2  |  np.convolve({whole}.ravel(), np.arange({n} * 11.0), 'same')  |  ({0} > 3).any() + {0}
"""
_SQUARING = """
    {0}[..., None] - {0}[..., None, :]  |  {whole} @ {whole}.swapaxes(-1, -2)  |  {whole}.swapaxes(-1, -2) @ {whole}
    {whole}.astype(int) @ {whole}.astype(int).swapaxes(-1, -2)  |  {whole} @ {whole}[0]  |  {whole}[:, 0] @ {whole}
"""
_WRITES = """
    {0}[{key}] = {n}  |  {0}[{key}] *= {0}[{key}]  |  {0}[1:] += {0}[:-1]  |  {0}[:-1] = {0}[1:] * 2  |  {0}[::-1] = {0}
    {0}[...] = {0} - ({0}.max(axis=0) + 0)  |  {0}[{0} > 2] -= 3  |  {0}[{0} > 2] = {0}[{0} > 2] * 2  |  {0} -= {1}
    {0}[{whole}.reshape(-1)[:4].astype(int) % len({0})] = 1  |  {0}[0], {0}[-1] = {0}[-1].copy(), {0}[0].copy()
    {0}[..., 1:-1] = {0}[..., :-2] + {0}[..., 2:]  |  {0}[1:-1, 1:-1] = {0}[2:, 1:-1] - {0}[1:-1, :-2]  |  {0} += {0}.T
    np.add.at({0}, ({whole}.reshape(-1).astype(int) * 7 // 2 + 3)[:300] % len({0}), True)  |  {0}[..., 0] = {0}[..., -1]
"""
_STEPS = """
    {1} += ({0} > i).any(axis=0)  |  {1} += {0}.argmax(axis=0) > i  |  b *= (a != i).all(axis=0)  |  b += (c > i).any(0)
    b += (a.argmin(0) > i) | (c.max(0) > 1)  |  a[i] += (c > 1).sum(0) > i  |  a[:, i] += (c > i).any(-1)
    {0}[i] = {0}[i - 1] * 2  |  {0}[i] += {0}[: i + 1].max(axis=0)  |  {0}[i:] *= 3  |  {0} = {0} + ({0}[i].max() > 3)
    {0}[..., i % {0}.shape[-1]] = {n}  |  if {0}[i].max() > 4: {0}[i] = {0}[-1 - i]  |  if {1}.max() > i: {0} = {0} * 2
    {0}[i], {0}[0] = {0}[0].copy(), {0}[i].copy()  |  {1} += {0}[i].max() > 2  |  {0} += {0}[i].flat[0] * {0}[-1]
    {0}[1:-1] = {0}[:-2] + {0}[2:]  |  {0}[1:-1, 1:-1] = {0}[:-2, 1:-1] + {0}[1:-1, 2:]  |  {0} += {1}
    {0} = {0} * {1} + {0}  |  {0}[:, i + 1] = {0}[:, i] * 2 + {0}[:, 0]  |  {0}[i + 1] = {0}[i] + {0}[i + 1]
    {0}[1:] += {1}[i].max() > 0  |  {0}[i + 1 :, i:] -= {0}[i + 1 :, i, None] * {0}[i, i:]  |  {0}, {1} = {0} + {1}, {0}
    {0}[i * i :: i + 2] = 1
    old = {0}.copy(); {0}[..., 1:] = old[..., :-1] + old[..., 1:]; {0}[..., 0] = old[..., -1]
    {0}[:, -2 - i] = {0}[:, -1 - i] - {1}[:, i]
"""
_KINDS = {_UNARY: 3, _BINARY: 4, _ALONG: 5, _ALL_OVER: 4, _SQUARING: 1, _WRITES: 3, _STEPS: 3}


def _key(rng, array):
    parts = ["1:", ":-1", "::2", "::-1", "1:-1", ":", "0", "-1", "None", ":3", "-2::-3", "2:"]
    return ", ".join(rng.choice(parts) for _ in range(rng.randint(1, max(1, array.ndim))))


def _broadcast_size(x, y):
    """A bound, with or without `y` transposed. A column and a row could fill the machine's memory."""
    shapes = (itertools.zip_longest(x.shape[::-1], shape, fillvalue=1) for shape in (y.shape, y.shape[::-1]))
    return max(math.prod(a if b == 1 else b if a == 1 else min(a, b) for a, b in pairs) for pairs in shapes)


def _statement(rng, scope, names):
    first, second = rng.choice(names[-4:]), rng.choice(names)
    array, kind, whole = (
        scope[first],
        rng.choice([k for k, n in _KINDS.items() for _ in range(n)]),
        _WHOLE.format(first),
    )
    fields = {"a": rng.randrange(max(1, array.ndim)), "k": rng.randint(-3, 3), "n": rng.randint(1, 4), "whole": whole}
    fields |= {"key": _key(rng, array), "exact": whole if array.dtype.kind == "f" else first}
    if kind is _STEPS:
        count = rng.choice([f"min(len({first}), 12)", "3", "9", "21", f"min({first}.shape[-1], 14) - 1"])
        steps = (rng.choice(choices(kind)).format(first, second, **fields) for _ in range(rng.randint(1, 2)))
        return f"for i in range({count}):" + "".join(f"\n        {step}" for step in steps)
    text = rng.choice(choices(kind)).format(first, second, **fields)
    if kind is _SQUARING and array.size * max(array.shape, default=1) > 5_000_000:
        return "pass"
    if kind in (_BINARY, _WRITES) and _broadcast_size(array, scope[second]) > 5_000_000:
        return "pass"
    return text if kind is _WRITES else f"v{len(names)} = {text}"


def _values(seed, shape, dtype, has_specials):
    random = np.random.default_rng(seed)
    values = random.integers(-9, 10, shape)
    values = np.array(values > 0 if dtype.kind == "b" else values / 4 if dtype.kind == "f" else values).astype(dtype)
    if has_specials and dtype.kind != "b":
        specials = (
            _SPECIAL if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 3]
        )
        chosen = random.random(shape) < max(0.001, 3 / (values.size + 9))
        values[chosen] = random.choice(np.array(specials, float if dtype.kind == "f" else dtype), chosen.sum())
    return values


def array_program(rng, most_elements=300_000):
    is_large = rng.random() < 0.35
    shape = rng.choice(_LARGE) if is_large else tuple(rng.choice(_SIZES) for _ in range(rng.randint(1, 3)))
    usual = rng.choice(_DTYPES)
    kinds = [(np.dtype(rng.choice([usual, usual, *rng.sample(_DTYPES, 1)])), rng.choice(LAYOUTS)) for _ in range(3)]
    has_specials, seed = rng.random() < 0.4, rng.randrange(1000)
    other = tuple(size + rng.choice([0, 1, 6, -size // 2]) for size in shape)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        calls = [
            [
                Given(_values([seed, n], own, dtype, has_specials), layout)
                for n, (own, (dtype, layout)) in enumerate(zip([each, each[-1:], each], kinds))
            ]
            for each in ([shape, other] if rng.random() < 0.4 else [shape])
        ]
        names, lines = ["a", "b", "c"], []
        scope = dict(zip(names, fresh(calls[0])))
        for _ in range(rng.randint(3, 14)):
            line, new = _statement(rng, scope, names), f"v{len(names)}"
            trial = {"np": np} | {name: value.copy() for name, value in scope.items()}
            try:
                exec(line.replace("\n    ", "\n"), trial)
            except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError, MemoryError):
                continue
            made = names + [new] * (new in trial)
            if all(type(x := trial[name]) is np.ndarray and x.size <= most_elements and x.ndim < 6 for name in made):
                names, scope = made, {name: trial[name] for name in made}
                lines.append(line)
    results = ", ".join(dict.fromkeys([names[-1], *rng.sample(names, 3)]))
    source = "def program(a, b, c):\n" + "".join(f"    {line}\n" for line in lines) + f"    return {results}\n"
    return draw_case(rng, source, calls)
