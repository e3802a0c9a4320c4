"""Programs that mix array code with outside objects, SciPy, draws, prints, exceptions, large ints and aliasing.

twin_worlds.py has the names that they use, and runs them. All their arithmetic is exact, so nothing needs a tolerance:
they sum only ints, and `+ 0.0` clears the sign of a zero where NumPy leaves it unspecified.
"""

import re
from typing import NamedTuple

from differential import choices

# In a template, $name stands for one of that table's choices. A theme adds its own to those of "base".
_THEMES = {
    "base": {
        "array": "x  |  x  |  y  |  a  |  a  |  b",
        "holder": "a  |  b",
        "fresh": """
            $array * 0.5  |  $array + $array  |  $array - $float  |  $array.copy()  |  np.zeros(len(x))  |  -$array
            np.where($array > 0, $array, 0.25)  |  np.roll($array, 1)  |  np.sort($array + 0.0)  |  abs($array) / 3
        """,
        "float": "1.5  |  -0.25  |  $array[$index]  |  $array[$index]  |  abs($array).max()  |  $sum",
        "sum": "total",
        "int": "k  |  2  |  int(($array > 0).sum())  |  $counter",
        "counter": "n",
        "steps": "3  |  k  |  k  |  len(x)  |  int(($array > 0).sum())",
        "test": "$array[$index] > 0  |  $array[$index] > 0  |  $array[$index] < $float  |  k > 2  |  $counter % 2",
        "line": """
            $holder = $fresh  |  $holder = $fresh  |  $array += $float  |  $array *= 0.5  |  $array -= $array
            $array[$index] = $float  |  $array[$index] += $float  |  $array[:] = $fresh  |  $array[::2] = $float
            $array[1:] = $array[:-1]  |  $array[1:-1] += $array[2:]  |  $array[$array > 0] = $float  |  $array[:k] = 0.5
            $array[$array < 0] *= -0.5  |  np.add($array, $float, out=$array)  |  np.add.at($array, [0, 2, 0], 1.5)
            np.copyto($array, $fresh, where=$array > 0)  |  $array[[3, 1]] = $float  |  $array.fill($float)
            $sum += $float  |  $sum = $float  |  $counter += 1  |  $counter = $int
        """,
        "head": "if $test:  |  if $test:  |  for $loop in range($steps):",
        "result": "$array  |  $array  |  $fresh  |  $sum  |  $counter",
    },
    "objects": {
        "array": "box.u  |  box.inner.v  |  table['w']  |  field  |  carry  |  grid[1]  |  pair[0]",
        "holder": "box.u  |  box.inner.v  |  table['w']  |  field  |  carry  |  pair[0]",
        "sum": "box.t  |  box.inner.t  |  table['sum']  |  level",
        "counter": "box.steps  |  count  |  table['hits']",
        "test": "box.done  |  box.inner.t > 1",
        "line": """
            box.advance($float)  |  box.done = $test  |  box.scaled = $float  |  $sum += box.scaled
            table.update(sum=$float)  |  $sum += table.get('extra', 0.5)  |  grid[:, $index] = $float  |  grid[:] *= 0.5
            grid[$counter % 3] = $array  |  box.inner.t, box.t = box.t, box.inner.t  |  pair[1] = $float
        """,
        "top": """
            table['extra'] = $float  |  box.note = $result  |  box.inner = Inner($fresh, $float)
            table['last'] = {'at': $int, 'state': $array}  |  box.inner, box.spare = box.spare, box.inner
        """,
        "result": "box  |  box.inner  |  table  |  Inner($array, $float)",
    },
    "appends": {
        "line": """
            history.append($float)  |  history.append($array.copy())  |  history.append(($int, $float))
            box.events.append($int)  |  history.append($fresh)  |  history.append({'value': $float})
            history.append(x)  |  history.append(y[1:])  |  found.append($float)  |  found.append($fresh)
            history.append($array)
        """,
        "rare": "$counter += len(history)  |  box.events.clear()",
        "result": "found  |  history",
    },
    "aliasing": {
        "line": """
            $holder = $array  |  $holder = $array  |  $holder = $array if $test else $fresh  |  a, b = b, a
            $holder = $array if $test else $array  |  $holder = $array[::-1]  |  $holder = np.asarray($array)
            $holder = grid[$counter % 3]  |  box.kept = $array  |  box.kept = $view  |  found.append($array)
            $holder = $array.astype(float, copy=False)  |  $holder = np.ascontiguousarray($array)
        """,
        "view": """
            $array[1:]  |  $array[::2]  |  $array[:k]  |  $array[:, None]  |  $array.reshape(1, -1)  |  grid.T
            $array.ravel()  |  $array.view(np.int64)[:0]  |  grid[:, $index]  |  $array[:: k + 1]  |  $array.real
        """,
        "head": "if $test:  |  for $holder in grid:",
        "result": """
            $view  |  $view  |  $array  |  found  |  $array if $test else $fresh  |  $array is $array
            found[-1] if found else a
        """,
    },
    "draws": {
        "float": """
            rng.random()  |  rng.normal($float)  |  np.random.rand()  |  np.random.uniform(-1, 1)  |  random.random()
            random.gauss(0, 1)  |  own.uniform(-1, 1)  |  rng.choice($array)
        """,
        "fresh": """
            rng.standard_normal(len(x))  |  np.random.randn(len(x))  |  rng.normal($array)  |  rng.permutation($array)
            rng.random(x.shape) - 0.5  |  np.random.default_rng(k).random(len(x))
        """,
        "int": "int(rng.integers(5))  |  random.randrange(4)  |  np.random.randint(1, 4)  |  own.randint(0, k)",
        "steps": "rng.integers(4)  |  random.randrange(4)",
        "test": "rng.random() < 0.5  |  random.random() < 0.5",
        "line": """
            rng.shuffle($array)  |  np.random.shuffle($array)  |  np.random.seed(k)  |  random.seed(k)  |  rng.random(k)
            $sum += rng.random($steps).max(initial=0.0)  |  $array[rng.integers(len(x))] = $float
            $array[rng.random(len(x)) < 0.5] = $float  |  $counter += int(rng.multinomial(k, [0.5, 0.25, 0.25])[0])
        """,
        "rare": "rng.random(len(x), out=$array)  |  $sum += rng.normal(0, $float)",
        "result": "rng.random($steps)  |  np.random.rand($steps, 2)  |  rng.choice(len(x), k)",
    },
    "prints": {
        "line": """
            print($float)  |  print('step', $int, $array)  |  print(f"{$float:.3f} after {$int}")  |  print(box)
            print(table)  |  print($array[:2], end=';')  |  log.info('at %s', $float)  |  log.warning('state %s', box)
            log.debug('unseen %s', $int)  |  log.info('here')  |  sys.stdout.write('tick')  |  print(box.inner)
            warnings.warn('careful')  |  print(history)
        """,
    },
    "exceptions": {
        "line": """
            if $alarm: raise Diverged($int, $array)  |  if $alarm: raise ValueError(f"bad {$int}") from KeyError(k)
            if $alarm: raise SystemExit($int)  |  assert not ($alarm), 'bad'  |  $sum += $array[$int + 2]
            $array[$int + 2] = $float  |  $sum += 1 / ($int - 2)  |  check($array, $float)  |  $counter += 7 // $int
            if $alarm: error = RuntimeError('late'); error.state = $result; raise error from None
        """,
        "alarm": "$array[$index] > 1.25  |  $array[$index] < $float - 2  |  k == 4  |  $test",
    },
    "handlers": {
        "head": "try:  |  try:  |  with Stage(box):  |  with np.errstate(all='ignore'):",
        "rare head": "with contextlib.suppress(IndexError, Diverged):",
    },
    "large ints": {
        "line": """
            $counter = $counter * 1000003 + $int  |  big *= $int + 1000  |  big = (big * 31 + $int) % (2**61 - 1)
            big += 2**61  |  big = big << $steps  |  big = big * big % 1000003  |  box.steps = big  |  big -= $int
            big = big // 3 + 1  |  big = -big  |  $sum += big % 7  |  big ^= big >> 7  |  big = abs(big) + k**12
        """,
        "rare": "big = random.getrandbits(64)  |  big += math.factorial($int % 30)  |  big = big * 2**40 & 2**64 - 1",
        "test": "big > 2**40  |  big % 3 == 0",
        "result": "big  |  big  |  big + 1",
    },
    "scipy": {
        "fresh": """
            scipy.ndimage.uniform_filter1d($array, 3)  |  scipy.signal.lfilter([0.5], [1, -0.25], $array)
            scipy.linalg.solve_triangular(system, $array)  |  scipy.ndimage.sobel($array) / 2  |  matrix @ $array
            scipy.sparse.linalg.spsolve(matrix, $array)  |  scipy.special.j0($array)  |  scipy.stats.rankdata($array)
            scipy.linalg.solve_triangular(system, $array, overwrite_b=False)  |  matrix.diagonal()
        """,
        "int": "scipy.ndimage.label($array > 0)[1]  |  len(scipy.signal.find_peaks($array)[0])",
        "line": "$holder = $fresh  |  $array[:] = $fresh  |  system[0, 1] = $float  |  $sum += matrix.data[0]",
        "rare": """
            scipy.ndimage.uniform_filter1d($array, 3, output=$array)  |  scipy.special.j0($array, out=$array)
            scipy.ndimage.maximum_filter1d($array, 3, -1, $array)  |  $holder = scipy.fft.dct($array, overwrite_x=True)
            $holder = scipy.linalg.solve_triangular(system, $array, overwrite_b=True)  |  scipy.special.j0($array, a)
            $counter += scipy.ndimage.label($array > 0, output=labels)  |  matrix.data[:] = abs($array) + 1
            matrix.data *= 1.5  |  matrix.data[$index] = 2.5  |  matrix.data = abs($array) + 1  |  matrix.setdiag(k + 1)
        """,
        "result": "scipy.signal.find_peaks($array)[0]  |  scipy.ndimage.label($array > 0)",
    },
}
_CLAUSES = {
    "if": [[], [], ["else:"], ["elif $test:"]],
    "try": [
        ["finally:"],
        ["finally:"],
        ["except IndexError:"],
        ["except (Diverged, ZeroDivisionError):", "else:"],
        ["except Exception as caught:", "finally:"],
    ],
}
_LAYOUTS = ["apart"] * 6 + ["strided", "reversed", "columns", "interleaved", "shifted", "same", "attribute", "row"]
_CHANGES = [None] * 6 + ["numbers", "contents", "arrays"]
_START = """\
def make(carry, count):
    def program(x, y, k, box):
        global field, level
        nonlocal carry, count
        a, b, total, n, big, found = x * 2, y + 1, 0.5, 0, box.seed, []
"""


class Call(NamedTuple):
    """How the arguments lie in memory, and what changes outside before the call."""

    layout: str
    k: int
    change: str | None


class Program(NamedTuple):
    body: list[str]
    calls: list[Call]
    seed: int
    stream: str

    @property
    def source(self):
        return _START + "".join(f"        {line}\n" for line in self.body) + "    return program\n"

    def __repr__(self):
        return "\n".join(["", *self.body, f"{self.calls}, seed {self.seed}, a {self.stream} stream"])


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        # A program that falls back shows less, so most have neither what is rare nor a print that forces it.
        self.has_rare = rng.random() < 0.15
        self.themes = rng.sample([x for x in _THEMES if x not in ("base", "handlers")], rng.choice([2, 2, 3, 3, 4]))
        if "exceptions" in self.themes:
            self.themes.append(rng.choice(["handlers", "handlers", "prints"]))
        if "prints" in self.themes and not self.has_rare:
            self.themes = [x for x in self.themes if x not in ("handlers", "scipy", "large ints")]

    def pick(self, name, depth=0):
        """Choices that hold others thin out with depth, so that an expression ends."""
        names = [name, *{"line": ["rare"], "head": ["rare head"]}.get(name, []) * self.has_rare]
        tables = [_THEMES[theme][x] for theme in ("base", *self.themes) for x in names if x in _THEMES[theme]]
        options = choices(self.rng.choice(tables))
        return self.rng.choice([x for x in options if depth < 3 or f"${name}" not in x] or options)

    def filled(self, template, loops, depth=0):
        def part(match):
            if match[1] == "index":
                return self.rng.choice([*(f"{x} % len(x)" for x in loops * 2), "0", "1", "3", "-1"])
            if match[1] == "loop":
                return f"i{len(loops)}"
            return self.filled(self.pick(match[1], depth), loops, depth + 1)

        return re.sub(r"\$(\w+)", part, template)

    def block(self, depth, loops):
        rng = self.rng
        for _ in range(rng.choice([1, 1, 2, 3] if depth else [3, 4, 5])):
            if depth > 1 or rng.random() < 0.65:
                at_top = not depth and "objects" in self.themes and rng.random() < 0.15
                yield self.filled(self.pick("top" if at_top else "line"), loops)
            else:
                yield from self.compound(depth, loops)
        if depth and rng.random() < 0.1:
            yield self.filled(f"if $test: {rng.choice(['break', 'continue']) if loops else 'return $result'}", loops)

    def compound(self, depth, loops):
        head = self.pick("head")
        inner = [*loops, f"i{len(loops)}"] if "$loop" in head else loops
        if "$loop" in head and self.rng.random() < 0.2:
            yield f"{inner[-1]} = 0"
            yield self.filled(f"while ({inner[-1]} := {inner[-1]} + 1) < 4 and ($test):", loops)
            yield from (f"    {line}" for line in self.block(depth + 1, inner))
            return
        for clause in [head, *self.rng.choice(_CLAUSES.get(re.match(r"\w+", head)[0], [[]]))]:
            yield self.filled(clause, loops)
            yield from (f"    {line}" for line in self.block(depth + 1, inner))
            if "caught" in clause:
                yield self.rng.choice(["    raise", "    raise Diverged(k, a) from caught", "    box.note = caught"])


def state_program(rng):
    writer = _Writer(rng)
    body = [*writer.block(0, []), writer.filled("return " + ", ".join(["($result)"] * rng.choice([1, 2, 3])), [])]
    layout = rng.choice(_LAYOUTS)
    calls = [Call(layout, rng.randrange(5), rng.choice(_CHANGES)) for _ in range(5)]
    if rng.random() < 0.3:
        calls[3] = Call(rng.choice([*_LAYOUTS, "returned", "returned"]), 3, rng.choice([None, "sizes"]))
    return Program(body, calls, rng.randrange(1000), rng.choice(["plain", "plain", "watching", "watching", "failing"]))
