"""Programs of loops and branches over numbers and elements. Their arithmetic is exact, and every `while` ends."""

import numpy as np
from differential import LAYOUTS, Given, choices, draw_case

_START = "n, p, q, s, t, seen = len(x), 1, k, x[0], y[-1], [0.5]"
_RANGES = """
    range(n)  |  range(1, n)  |  range(n - 1)  |  range(n - 1, 0, -1)  |  range(1, n - 1)  |  range(2, n, 3)
    range(k)  |  range(3)  |  range(n)  |  range(1, n)
"""
_INNER_RANGES = "range(1, 5)  |  range({i} % 5)  |  range(k % 4, 5)  |  range(4, 0, -1)  |  range(5)"
_INTS = """
    p  |  q  |  k  |  {i}  |  {i}  |  {small}  |  int(z[{at}])  |  ({int} + {int})  |  ({int} - {small})
    {int} * {int} % 101  |  ({int} // {small})  |  ({int} % 8)  |  ({int} % (k + 1))  |  ({int} // ({int} | 1))
    min({int}, {int})  |  abs({int})  |  ({int} >> 1)  |  ({int} ^ {int})  |  ({int} if {test} else {int})  |  len(seen)
    int(abs({element}) < 1)
"""
_FLOATS = """
    s  |  t  |  {element}  |  {element}  |  {element}  |  ({float} + {float})  |  ({float} - {int})  |  {float} * 0.5
    {float} * {element}  |  {float} / (1 + abs({element}))  |  np.sqrt(abs({float})) / 3  |  max({float}, {float})
    ({float} if {test} else {float})  |  ({float} % 2.5)  |  (x[{at} % n :][:3].max() + 0)  |  np.floor({float})
    np.float64(math.sqrt(abs({int})) / 7)  |  (m[{at}].min() + 0)  |  np.sqrt({element} * {element} + 1) / (2 + {i})
"""
_ELEMENTS = "x[{at}]  |  y[{at}]  |  x[{at}]  |  m[{at}, {column}]"
_PLACES = """
    {i}  |  {i}  |  {i}  |  {i} - 1  |  {i} - 1  |  ({i} + 1) % n  |  {int} % n  |  n - 1 - {i}  |  0  |  -1  |  {i} - 2
"""
_TESTS = """
    {float} > {float}  |  {int} < {int}  |  {int} % 2 == 0  |  {element} > 0  |  ({test} and {test})
    ({test} or {test})  |  (not {test})  |  0 < {int} <= 5  |  {i} % 3
"""
_SIMPLE = """
    s += {float}  |  s = {float}  |  t = {float}  |  p = {int} % 1009  |  q = ({int} + q) % 1009  |  p += 1
    s, t = t, s  |  {element} = {float}  |  {element} = {float}  |  {element} += {float}
    x[{i}] = x[{i} - 1] * 0.5 + {float}  |  x[{at}], y[{at}] = y[{at}], x[{at}]  |  z[{at}] = {int}  |  z[{at}] += 1
    seen.append(float({float}))  |  m[{at}] = m[{at}] * 0.5 + {element}  |  m[{at}, 1:] -= m[{at}, 1] * m[0, 1:]
    t = max(t, {float})  |  y[{i}] = {float}  |  s += np.sqrt(abs(y[{i}])) / (3 + {i})
    assert {int} != 77, "seventy-seven"  |  q = q // {int}  |  t = x[{int}]
"""
_TABLES = {"int": _INTS, "float": _FLOATS, "element": _ELEMENTS, "at": _PLACES, "test": _TESTS}
_PLAINEST = {"int": "p", "float": "t", "element": "y[{i}]", "at": "{i}", "test": "p < q"}


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.loops, self.counters = rng, [], [], 0

    def pick(self, table, depth=0):
        writer = self

        class Part:
            """Each mention in a template is a new choice."""

            def __init__(self, name):
                self.name = name

            def __format__(self, spec):
                return writer.part(self.name, depth + 1)

        line = self.rng.choice(choices(table))
        return line.format(**{name: Part(name) for name in [*_TABLES, "i", "small", "column"]})

    def part(self, name, depth):
        indices = [index for index in self.loops if index] or ["1"]
        if name in _TABLES:
            return self.pick(_TABLES[name] if depth < 3 else _PLAINEST[name], depth)
        if name == "column":
            return self.rng.choice(["0", "-1", *indices[1:], *(f"{index} - 1" for index in indices[1:])])
        return self.rng.choice(indices) if name == "i" else self.rng.choice(["2", "3", "-3", "7", "1"])

    def block(self, depth):
        for _ in range(self.rng.choice([1, 1, 2, 3] if depth == 1 else [1, 1, 1, 2, 2])):
            self.statement(depth)

    def statement(self, depth):
        rng, indent = self.rng, "    " * depth
        kinds = ["for"] * (6 if depth == 1 else 1) + ["while"] if len(self.loops) < 2 else []
        kind = rng.choice(["simple"] * 5 + ["if", "if", "leave", *kinds] if depth < 4 else ["simple"])
        if kind == "simple":
            self.lines.append(indent + self.pick(_SIMPLE))
        elif kind == "leave":
            ways = ["break", "continue", "break"] * bool(self.loops) + ["return s, t, p, -1, np.array(seen)"]
            self.lines.append(f"{indent}if {self.pick(_TESTS)} and {self.pick(_TESTS)}: {rng.choice(ways)}")
        elif kind == "if":
            for head in ["if {}:", "elif {}:"][: rng.randint(1, 2)] + ["else:"] * (rng.random() < 0.4):
                self.lines.append(indent + head.format(self.pick(_TESTS)))
                self.block(depth + 1)
        else:
            self.loop(kind, indent, depth)

    def loop(self, kind, indent, depth):
        self.counters += 1
        name = f"{kind[0]}{self.counters}"
        if kind == "for" and self.rng.random() < 0.2:
            self.generator(name, indent)
        elif kind == "for":
            self.lines.append(f"{indent}for {name} in {self.pick(_INNER_RANGES if self.loops else _RANGES)}:")
        else:
            head = f"while {name} < 4 and {self.pick(_TESTS)}:"
            self.lines += [f"{indent}{name} = 0", indent + head, f"{indent}    {name} += 1"]
        self.loops.append(name)
        self.block(depth + 1)
        self.loops.pop()
        if self.rng.random() < 0.1:
            self.lines += [f"{indent}else:", f"{indent}    {self.pick(_SIMPLE)}"]

    def generator(self, name, indent):
        """The head of a loop over a generator that changes the same variables as the body does."""
        rng, steps = self.rng, self.pick(_INNER_RANGES if self.loops else _RANGES)
        self.loops.append(name)
        test = self.pick(_TESTS)
        ways = f"yield {name}", f"if {test}: yield {name}", f"yield from [{name}] * 2", f"if {test}: return"
        body = [*rng.sample([self.pick(_SIMPLE), *ways[2:]], rng.randint(0, 2)), rng.choice(ways[:2])]
        self.loops.pop()
        rng.shuffle(body)
        inside = ["nonlocal p, q, s, t", f"for {name} in {steps}:", *(f"    {line}" for line in body)]
        head = rng.choice([f"for {name} in g{name}():", f"for _, {name} in enumerate(g{name}()):"])
        self.lines += [indent + line for line in (f"def g{name}():", *(f"    {line}" for line in inside), head)]


def control_program(rng):
    writer = _Writer(rng)
    writer.block(1)
    body = "\n".join(writer.lines)
    source = f"def program(x, y, z, m, k):\n    {_START}\n{body}\n    return s, t, p, q, np.array(seen)\n"
    layouts, calls = [rng.choice(LAYOUTS) for _ in range(4)], []
    for _ in range(rng.choice([1, 1, 2])):
        random, n = np.random.default_rng(rng.randrange(1000)), rng.choice([6, 9, 37, 70, 131])
        x, y, m = (random.standard_normal(shape) for shape in (n, n, (n, 5)))
        y[random.random(n) < rng.choice([0, 0, 0.05])] = np.nan
        calls.append([*map(Given, (x, y, random.integers(-9, 10, n), m), layouts), rng.randint(0, 5)])
    return draw_case(rng, source, calls)
