"""Programs that fill, read and empty dicts and sets by computed keys, in branches and loops on computed values."""

import numpy as np
from differential import Given, choices, draw_case

_DICTS = ["{}", "{}", "dict()", "{1: 0.5, 2: 1.5}", "collections.defaultdict(float)", "collections.Counter()"]
_DICTS += ["{int(v): 0.5 for v in n}", "dict.fromkeys(range(5), 1.5)", "{int(n[0]): 2.5}"]
_SETS = ["set()", "set()", "{1, 2}", "{int(v) for v in n if v > 0}", "set(n[:5].tolist())"]
# A program takes its keys from one line.
_KEYS = """
    int(n[{i}])  |  int(n[{i}] + n[{i} - 1] * 7)  |  2  |  {i} % 7
    n[{i}]  |  n[{i}] * 0.5  |  int(n[{i}])  |  bool(n[{i}] > 0)  |  -0.0
    float(n[{i}] / 4)  |  float(x[{i}])  |  0.25
    (int(n[{i}]), {i} % 3)  |  (int(n[{i}]), int(n[{i} - 1]))  |  (1, 2)
"""
_STATEMENTS = """
    {d}[{k}] = {v}  |  {d}[{k}] = {v}  |  {d}[{k}] = {d}.get({k}, 0) + {v}  |  if {k} in {d}: {d}[{k}] += {v}
    {d}[{k}] += {v}  |  total += {d}.setdefault({k}, {v})  |  total += {d}.get({k}, 0.5)  |  total += {d}.pop({k}, 0.5)
    total += {d}.pop({k}, 0.5)  |  if {k} in {d}: del {d}[{k}]  |  total += len({d})  |  total += 1 if {d} else 2
    total += {k} not in {d}  |  for key in {d}: {d}[key] *= 0.5  |  for v in {d}.values(): total = total / 2 + v
    for key, v in {d}.items(): {e}[key] = v + 1  |  total += max({d}.values(), default=0.5)  |  {d}.update({e})
    if {d}: {d}[max({d}, key={d}.get)] = -1.0  |  if len({d}) > 9: {d}.clear()  |  s.update({d})  |  s.add({k})
    s.add({k})  |  s.add({k})  |  s.discard({k})  |  if {k} in s: s.remove({k})  |  total += len(s)  |  s -= set({d})
    total += {k} in s  |  total += len(s & set({d}))  |  total += sum({d}.values())
"""
_HEADS = ["if x[{i}] > 0:", "if x[{i} - 1] < 0.5:", "if len({d}) % 2:", "if {k} not in s:"]
_COUNTS = ["len(x)", "int(abs(x[1]) * 30) % 19", "2"]
_REFUSALS = ("a variable holds too many kinds of object", "the types of more than", "the value of min(5")


def _block(rng, keys, depth, indices):
    def filled(template):
        names = {"d": rng.choice("aab"), "e": rng.choice("ab"), "i": rng.choice(indices * 4 + [str(rng.randrange(8))])}
        names |= {"k": rng.choice(keys).format(**names), "v": rng.choice(["float(x[{i}])", "2.5"]).format(**names)}
        return "    " * depth + template.format(**names)

    for _ in range(rng.choice([1, 2] if depth == 1 else [1, 2, 3])):
        kind = rng.choice(["for"] if depth == 1 else ["simple"] * 2 * depth + ["if", "if", "for"])
        if kind == "simple" or depth > 2:
            yield filled(rng.choice(choices(_STATEMENTS)))
        elif kind == "for":
            yield filled(f"for i{depth} in range({rng.choice(_COUNTS if indices else ['len(x)', *_COUNTS[:2]])}):")
            yield from _block(rng, keys, depth + 1, [*indices, f"i{depth}"])
        else:
            for head in [rng.choice(_HEADS), *rng.choice([[], ["else:"]])]:
                yield filled(head)
                yield from _block(rng, keys, depth + 1, indices)


def dict_program(rng):
    keys = choices(rng.choice(_KEYS.strip().splitlines()))
    start = f"    a, b, s, total = {rng.choice(_DICTS)}, {rng.choice(_DICTS)}, {rng.choice(_SETS)}, 0.0"
    end = "    return total, list(a.items()), list(b), list(b.values()), s\n"
    random = np.random.default_rng(rng.randrange(1000))
    calls = [[Given(random.standard_normal(40)), Given(random.integers(-most, most, 40))] for most in (3, 20)]
    case = draw_case(rng, "\n".join(["def program(x, n):", start, *_block(rng, keys, 1, []), end]), calls)
    case.refusals = _REFUSALS
    return case
