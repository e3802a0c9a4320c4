"""Seeded random NumPy programs that stress fusion, views and writes. Their integers make every result exact."""

import linecache
import random

import numpy as np

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 40, 70]
_UNARY = ["-{0}", "abs({0})", "{0} * 3", "{0} % 7", "{0} // 3", "{0}.copy()", "np.clip({0}, -5, 5)", "np.sign({0})"]
_BINARY = ["{0} + {1}", "{0} - {1}", "{0} * {1}", "np.maximum({0}, {1})", "np.where({0} > {1}, {0}, 2)", "{0} ^ {1}"]
_ALONG = [
    "{0}.sum(axis={a})",
    "{0}.max(axis={a})",
    "{0}.argmin(axis={a})",
    "{0} - {0}.min(axis={a}, keepdims=True)",
    "({0} // 5) * ({0} // 5).sum(axis={a}, keepdims=True)",
    "({0} > 0).any(axis={a}) * 1",
    "{0}.cumsum(axis={a})",
    "np.roll({0}, {k}, {a})",
    "np.flip({0}, {a})",
    "np.concatenate([{0}, {0} + 1], {a})",
    "np.stack([{0}, -{0}, {0} * 2], {a})",
    "np.take({0}, np.arange({0}.shape[{a}] + 2) * 5 % {0}.shape[{a}], {a})",
    "np.expand_dims({0}, {a})",
    "np.moveaxis({0}, {a}, 0)",
]
_WHOLE = [
    "{0}.T",
    "{0}.reshape(-1)",
    "{0}.reshape({0}.shape[::-1])",
    "{0}.reshape({0}.shape[0], -1)",
    "{0}.sum() + {0}",
    "{0}[..., None] - {0}[..., None, :]",
    "{0}[{key}]",
    "{0}[{key}]",
    "{0}[{0} > 0].sum() + {0}",
    "{0} @ {0}.swapaxes(-1, -2)",
    "({0} % 5 * 1.0 @ ({0} % 3 * 1.0).swapaxes(-1, -2)).astype(int)",
    "{0}[{0}.reshape(-1)[:3] % len({0})]",
    "{0}.astype(np.int8).astype(int)",
]
_WRITES = [
    "{0}[{key}] = {1}.max()",
    "{0}[{key}] += {0}[{key}].sum()",
    "{0}[1:] += {0}[:-1]",
    "{0}[:-1] = {0}[1:] * 2",
    "{0}[::-1] = {0}",
    "{0}[...] = {0} - {0}.max(axis=0)",
    "{0}[{0} > 2] -= 3",
    "{0}[{1}.reshape(-1)[:4] % len({0})] = {1}.min()",
    "{0} -= {1}",
    "{0}[0], {0}[-1] = {0}[-1] + 0, {0}[0] + 0",
]
_STEPS = [
    "{0}[i] = {0}[i - 1] + i",
    "{0}[i] += {0}[:i].sum(axis=0)",
    "{0}[i:] -= 1",
    "{0} = {0} + {0}[i].max() % 3",
    "{0}[..., i % {0}.shape[-1]] = {1}.min()",
    "if {0}[i].sum() % 2: {0}[i] = {0}[-1 - i] + 1",
    "if {1}.sum() > i: {0} = {0} - 1",
    "{0}[i], {0}[0] = {0}[0].copy(), {0}[i].copy()",
    "{1} += {0}[i].sum() % 3",
]


def _key(rng, array):
    parts = ["1:", ":-1", "::2", "::-1", "1:-1", ":", "0", "-1", "None", ":3", "-2::-3", "2:"]
    return ", ".join(rng.choice(parts) for _ in range(rng.randint(1, max(1, array.ndim))))


def _statement(rng, scope, names):
    first, second = rng.choice(names[-4:]), rng.choice(names)
    array = scope[first]
    fields = {"a": rng.randrange(max(1, array.ndim)), "k": rng.randint(-3, 3), "key": _key(rng, array)}
    kind = rng.choices([_UNARY, _BINARY, _ALONG, _WHOLE, _WRITES, _STEPS], [1, 3, 4, 4, 2, 1])[0]
    if kind is _STEPS:
        steps = (rng.choice(kind).format(first, second) for _ in range(rng.randint(1, 3)))
        return f"for i in range(len({first})):" + "".join(f"\n        {step}" for step in steps)
    text = rng.choice(kind).format(first, second, **fields)
    return text if kind is _WRITES else f"v{len(names)} = {text}"


def arguments(rng, shape):
    values = np.random.default_rng(rng.randrange(1 << 30))
    return values.integers(-9, 10, shape), values.integers(-9, 10, shape[-1:]), values.integers(-9, 10, shape[::-1]).T


def generate(seed, most_elements=60_000):
    """A function, its source, and arguments for it, of several sizes."""
    rng = random.Random(seed)
    shape = tuple(rng.choice(SIZES) for _ in range(rng.randint(1, 3)))
    if rng.random() < 0.2:
        shape = tuple(rng.sample([rng.choice([300, 1100, 4500]), rng.choice([3, 6, 12])], 2))
    names, lines = ["a", "b", "c"], []
    scope = {"np": np, **dict(zip(names, arguments(rng, shape)))}
    for _ in range(rng.randint(4, 18)):
        line, new = _statement(rng, scope, names), f"v{len(names)}"
        if any(
            scope[name].size > 400
            for name in names
            if f"{name}[..., None]" in line or f"{name} @" in line or f"({name} % 5" in line
        ):
            continue
        trial = {name: value.copy() if name != "np" else value for name, value in scope.items()}
        try:
            exec(line.replace("\n    ", "\n"), trial)
        except (ValueError, IndexError, TypeError):
            continue
        if new not in trial or (
            isinstance(trial[new], np.ndarray) and 0 < trial[new].size <= most_elements and trial[new].ndim < 6
        ):
            lines.append(line)
            names += [new] * (new in trial)
            scope = {name: trial[name] for name in ["np", *names]}
    results = ", ".join(dict.fromkeys([names[-1], *rng.sample(names, 2)]))
    source = "def program(a, b, c):\n" + "".join(f"    {line}\n" for line in lines) + f"    return {results}\n"
    file, namespace = f"<program {seed}>", {"np": np}
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), namespace)
    shapes = [shape, *(tuple(size + rng.choice([0, step]) for size in shape) for step in (1, 6))]
    return namespace["program"], source, [arguments(rng, each) for each in shapes]
