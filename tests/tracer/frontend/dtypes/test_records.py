import tracemalloc

import numpy as np
import pytest

import tracer

slow = pytest.mark.slow
FIELDS = [("x", "f8"), ("n", "i4"), ("v", "f4", (3,)), ("name", "U3"), ("side", "S1"), ("t", "M8[s]")]
FIELDS += [("in", [("p", "i2"), ("q", "f8")])]


def records(n=6, align=False, seed=0, cls=np.ndarray):
    random, a = np.random.default_rng(seed), np.zeros(n, np.dtype(FIELDS, align=align))
    a["x"], a["n"], a["v"] = random.normal(size=n), random.integers(0, 3, n), random.normal(size=(n, 3))
    a["name"], a["side"] = random.choice(["ab", "abc", "é", ""], n), random.choice([b"B", b"S"], n)
    a["t"], a["in"]["p"], a["in"]["q"] = random.integers(0, 999, n), np.arange(n), random.normal(size=n)
    return {"a": a.view(cls), "i": random.integers(-n, n, 4), "k": seed + 1}


CALLS = records(), records(8, align=True, seed=1)


def test_a_loop_over_rows():
    def turnover(trades):
        total = 0.0
        for k in range(len(trades)):
            total += trades[k]["price"] * trades[k]["size"]
        return total

    trades = np.zeros(10_000, [("price", "f8"), ("size", "f8")])
    trades["price"], trades["size"] = 2.5, 4
    assert tracer.function(turnover, strict=True)(trades) == 100_000


def test_fields_rows_and_slices_are_views(lines):
    text = """
        a  |  a["x"]  |  a["v"][:, 1]  |  a["x"] * a["n"]  |  a[k]  |  a[k]["v"]  |  a[-1]["t"]  |  a[1::2]
        a["name"]  |  a[...]
        a["in"]["q"][1:]  |  a[k]["in"]  |  a[["n", "x"]]  |  a.reshape(2, -1).T["v"]  |  a[0][1]  |  a[k]["name"]
        len(a), a.shape, a.dtype.names, len(a[0]), type(a[0]) is np.void, hasattr(a, "x"), a.itemsize, a["x"].ravel()
        a["side"] == b"B"  |  a[k]["name"] != "ab"
    """
    lines.agree(text, *CALLS)


def test_masks_and_index_arrays_copy(lines):
    lines.agree("a[a['x'] > 0]  |  a[i]['v']  |  a[k].copy()", *CALLS)


@slow
def test_more_copies(lines):
    text = """
        a.copy()  |  np.concatenate([a, a[i]])  |  np.stack([a, a])[1]  |  np.roll(a, k)  |  np.array([a[0], a[k]])
        a[["x", "n"]][i]  |  a["name"][i]  |  a == a[k]  |  np.zeros_like(a)  |  np.array(a)  |  np.delete(a, 1)
        np.concatenate([a[["x", "n"]]] * 2)  |  np.argsort(a[["name", "t"]])  |  a[:0].copy()
        np.sort(a[["x", "n", "side"]], order="n")
        a[["x", "n"]][k].item()  |  a.view(np.recarray).x  |  a.reshape(2, -1)[1, k]  |  a[a["side"] == b"S"]["t"]
    """
    lines.agree(text, *CALLS)


@slow
def test_layouts(lines):
    def call(pick):
        return lambda: records(12) | {"a": pick(records(12)["a"])}

    calls = [call(lambda a: a[::-2]), call(lambda a: a.reshape(3, 4).T), call(lambda a: a.reshape(3, 4)[:, 1:])]
    lines.run("a['x'][1] = 5; a[2] = a[0]; return a[1:], a['v'][1], a[[0, 2]], a.flatten()['x']", *calls)


@slow
def test_sizes_may_vary(lines):
    calls = [records(n, seed=n % 2) for n in (5, 6, 7, 8)]
    assert lines.run("return a['x'].sum() > 0, a[1:]['n'] + a['n'][:-1], a[a['n'] > 0]", *calls).trace_count <= 2


def test_record_arrays(lines):
    body = """
        a.x += a[k].n
        a[0].n = 7
        return a.x, a[1:], a[k], a["in"].q, a[k]["in"], np.asarray(a), hasattr(a, "x"), hasattr(a, "y"), a.name
    """
    lines.run(body, records(cls=np.recarray))


def test_writes(lines):
    body = """
        row, x = a[k], a["x"]
        row["x"] = 9
        a["v"][1:] *= 2
        a[0], a[2] = a[2], a[0]
        a["side"][a["n"] > 0] = b"X"
        a[4] = (1.5, k, [1, 2, 3], "long", b"", a[3]["t"], (1, 2))
        return x[k], row["v"].sum() > 0
    """
    lines.run(body, *CALLS)


@slow
def test_more_writes(lines):
    text = """
        a[1:] = a[:-1]; a  |  a[a["n"] > 0] = a[0]; a  |  a[i[:1]] = a[:1]; a  |  a["in"] = 3; a  |  a[..., 1] = a[2]; a
        a[["x", "n"]] = a[["n", "x"]]; a  |  a["in"][:2] = [(1, 2), (k, 4)]; a  |  a[k]["name"] = a[0]["name"]; a
        a["x"] = a["n"]; a  |  a[k]["v"] = 1; a  |  b = a[i]; a["x"] = 0; b["n"] += 1; b, b[1:]
        name = a[0]["name"]; a["name"] = "z"; name  |  b = a["in"]; b.sort(order="q"); a
    """
    lines.each(text, records())


@slow
@pytest.mark.parametrize("align", [False, True])
def test_kernels_take_fields_where_they_lie(lines, align):
    def call(n):
        a = np.zeros(n, np.dtype([("b", "u1"), ("h", "i2"), ("x", "f8"), ("v", "f4", (3,)), ("y", "f8")], align=align))
        for name in a.dtype.names:
            a[name] = np.random.default_rng(n).integers(0, 9, a[name].shape)
        return {"a": a, "i": np.arange(n)[::-3].copy()}

    bodies = [
        "a['y'] = a['x'] * a['h']; a['v'] *= 2; a['h'] += 1; a['b'][1:] = a['b'][:-1]; return a['x'].sum()",
        "a['x'][i] += 1; a['h'][a['b'] > 4] = 0; a['v'][2:, 1] = a['y'][2:]; return a['v'].T @ a['v'], a['x'] @ a['y']",
        "a['y'] = np.cumsum(a['x']); a['x'] = a['x'][::-1]; a['h'].sort(); return a['v'].max(0), np.argsort(a['y'])",
        "for k in range(1, len(a)):\n    a[k]['x'] = a[k - 1]['x'] / 2 + a[k]['h']",
        "for k in range(len(a)):\n    a[a[k]['b'] % 3]['y'] += 1",
        "for row in a:\n    while row['x'] > 1:\n        row['x'] /= 2\n        row['h'] += 1",
        "for step in range(9):\n    a['x'][1:-1] = a['x'][2:] - a['x'][:-2]\n    a['v'] += a['v'][0].copy()",
        "if a['x'][0] > 3:\n    a['y'] += 1\nelse:\n    a['y'][0] = 7",
    ]
    for body in bodies:
        lines.run(body, *map(call, (3001, 100, 4)))


def test_a_write_to_one_record_does_not_copy_its_field():
    def f(a, k):
        a[k]["x"] += a[k]["n"]

    compiled, a = tracer.function(f, strict=True), np.zeros(10**6, [("n", "i1"), ("x", "f8")])
    compiled(a, 5)
    tracemalloc.start()
    compiled(a, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**5


def test_loops_keep_rows_as_views(lines):
    body = """
        best, total = a[0], 0.0
        for row in a:
            x, n, *_ = row
            if row["side"] == b"B":
                total += x * n
            if x > best["x"]:
                best = row
            row["n"] += 1
        best["v"] = 0
        return best, total
    """
    lines.run(body, records(5000), records(30, align=True))


def test_records_made_inside(lines):
    body = """
        out = np.zeros(len(x), [("at", "i4"), ("value", "f8"), ("tag", "S2")])
        for n in range(len(x)):
            out[n] = (n, x[n], b"ok")
        out["value"] *= 2
        if x[0] > 0:
            out = out[out["value"] > 0]
        return out, out[1:]
    """
    lines.run(body, {"x": np.arange(-3.0, 30)}, {"x": np.arange(30.0, -3, -1)})


def test_the_layout_and_the_names_are_guarded():
    f = tracer.function(lambda a: (a[0][0], a.dtype.names), strict=True)
    a = np.array([(1, 2)], [("x", "i8"), ("y", "i8")])
    assert f(a) == (1, ("x", "y"))
    a.dtype.names = "y", "x"
    assert f(a) == (1, ("y", "x"))
    assert f(a.view([("y", "f8"), ("x", "i8")]))[0] == 5e-324


def test_a_field_that_is_also_an_argument_is_not_taken_to_be_apart():
    def f(a, x):
        x += 1
        return a["x"].sum()

    compiled, a = tracer.function(f), records(align=True)["a"]
    compiled(a, np.zeros(12)[::2])
    with pytest.warns(tracer.FallbackWarning, match="overlap"):
        assert compiled(a, a["x"]) == a["x"].sum()


def test_printing_sees_earlier_writes(lines, capsys):
    lines.run("a['n'] = 5; text = f'{a[0]}'; print(a[1]); a['n'] = 6; print(text)", records())
    printed = capsys.readouterr().out.splitlines()
    assert printed[:2] == printed[2:4]


def test_errors(lines):
    lines.each("a['missing']", records(), raises=ValueError)
    lines.each("a.x", records(), raises=AttributeError)
    lines.each("a['x'] = 1; a[i + 99]", records(), raises=IndexError)


def test_refusals(lines):
    text = """
        a["name"] + "x"  |  a["name"] < "b"  |  len(a[0]["name"])  |  a[0]["name"].upper()  |  a.tolist()
        a.view("u1")  |  np.array(a[0])  |  a[["n", "x"]].sort(order="n")
        b = a.copy(); b, b["x"]  |  a[1:] if a["x"][0] > 0 else a[i]  |  a.astype(a.dtype)  |  bool(a[0])
    """
    lines.refused(text, records())


def test_fields_of_objects_may_be_left_alone(lines):
    call = {"a": np.array([(1.0, "x"), (2.0, None)], [("x", "f8"), ("o", "O")])}
    lines.each("a['x'] *= 2; a[1:], a[0]['x']", call)
    lines.refused("a['o']  |  a.copy()", call)
