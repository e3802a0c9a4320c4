"""Functions that cannot be traced whole: what is compiled around the breaks, and that nothing else changes."""

import contextlib
import functools
import inspect
import io
import json
import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from comparing import assert_same

import tracer
from tracer.breaks import running
from tracer.compiler import gains

X = np.linspace(0.5, 4.0, 8)


def pause():
    """A break: `sleep` is written in C, and is in no table."""
    time.sleep(0)


@pytest.fixture
def however_small(monkeypatch):
    monkeypatch.setattr(gains, "CALL", 0)
    monkeypatch.setattr(running, "FEWEST_STEPS", 0)


def compiled_lines(function):
    """The text of the first line of each piece, with how often it ran."""
    pieces = function._pieces
    read = functools.cache(lambda file: open(file).read().splitlines())  # noqa: SIM115
    return {read(x.code.co_filename)[x.lines[0] - 1].strip(): count for x, count in pieces.runs.items()}


def in_pieces(function, *args):
    """Calls it with and without the decorator, and returns what ran compiled in the second of two calls."""
    compiled = tracer.function(function)
    with pytest.warns(tracer.FallbackWarning) as caught:
        for _ in range(2):
            compiled._pieces and compiled._pieces.runs.clear()
            ours, theirs = (pickle.loads(pickle.dumps(args)) for _ in range(2))
            assert_same(compiled(*ours), function(*theirs), rtol=1e-12)
            assert_same(ours, theirs, rtol=1e-12)
    assert [x.category for x in caught].count(tracer.FallbackWarning) == 1
    return compiled_lines(compiled)


def test_before_and_after_a_break(however_small):
    def run(x):
        y = np.sin(x) * 2
        store = io.BytesIO()
        np.save(store, y)
        x += y
        return x.sum(), x[::2]

    assert in_pieces(run, X).keys() >= {"y = np.sin(x) * 2", "x += y"}


def test_a_loop_with_a_break_in_every_step_stays_in_python(however_small):
    def run(x):
        for step in range(20):
            x = x + step
            pause()
            if x[0] > 100:
                break
            if step % 2:
                continue
            x = x * 1.5
        else:
            return None
        return x, step

    assert in_pieces(run, X)["x = x + step"] == 11


@pytest.mark.parametrize("steps", [range(1000), range(1000, 0, -1), np.arange(1000)], ids=["up", "down", "array"])
def test_a_loop_leaves_native_code_only_on_the_rare_branch(steps):
    def run(steps):
        level, seen = 0.0, []
        for n, step in enumerate(steps):
            level = math.sqrt(level + step)
            if n % 300 == 7:
                pause()
                seen.append(level)
            level += 1
        return level, seen, n

    assert in_pieces(run, steps)["for n, step in enumerate(steps):"] == 5


def test_a_while_loop_with_rare_breaks():
    def run(count):
        level, left = 1.0, count
        while left > 0:
            left -= 1
            if left % 500 == 0:
                pause()
                continue
            elif left == 123:
                pause()
                return level, left
            level = math.sqrt(level + left)
        return level

    assert in_pieces(run, 2000) == {"while left > 0:": 4}


def test_a_branch_that_is_not_rare_sends_the_loop_back_to_python():
    def run(x):
        total = 0.0
        for value in x:
            total = math.sqrt(total + value * value) + math.sin(total)
            if value > 0:
                pause()
        return total

    assert in_pieces(run, np.ones(5000)) == {"for value in x:": 4}


def test_callees_get_drivers_and_see_their_true_caller(however_small):
    class Model:
        def step(self, x, scale=2.0):
            y = np.cos(x) * scale
            return y, sys._getframe(1).f_code.co_name

    def smooth(x):
        return x * x + 1

    def run(x):
        y, caller = Model().step(x)
        return json.dumps([smooth(row).tolist() for row in (x, x + 1)]), y, caller

    assert in_pieces(run, X).keys() >= {"y = np.cos(x) * scale", "def smooth(x):"}


def test_inside_with_and_try(however_small):
    def run(x):
        stage, total = "start", 0.0
        with contextlib.suppress(FileNotFoundError):
            total = x.sum()
            stage = "summed"
            open("/no/such/file")  # noqa: SIM115
            stage = "opened"
        try:
            for value in x:
                total += value
            kept = total
            open("/no/such/file")  # noqa: SIM115
            kept = None
        except OSError:
            total = -kept
        finally:
            stage += "!"
        return stage, total

    assert in_pieces(run, X).keys() >= {"total = x.sum()", "for value in x:"}


def test_a_jump_passes_through_finally(however_small):
    def run(x):
        count = 0
        for value in x:
            pause()
            try:
                if value > 2:
                    continue
            finally:
                count += 1
            count += 10
        return count

    assert in_pieces(run, X)["try:"] == 8


def test_closures_that_are_handed_to_a_solver():
    def run(data):
        calls = 0

        def misfit(level):
            nonlocal calls
            calls += 1
            total = 0.0
            for value in data:
                total += (value - level) ** 2
            return total

        def decay(t, rate, start=1.0):
            return start * np.exp(-rate * t) + 0 * np.sin(t)

        best = scipy.optimize.minimize_scalar(misfit, bounds=(0, 1), method="bounded", options={"xatol": 1e-3})
        times = np.linspace(0, 1, 50_000)
        fitted, _ = scipy.optimize.curve_fit(decay, times, 2 * np.exp(-times))
        return best.nfev == calls, round(best.x, 6), fitted.round(6)

    assert in_pieces(run, np.random.default_rng(0).random(3000)).keys() >= {
        "def misfit(level):",
        "def decay(t, rate, start=1.0):",
    }


def test_other_code_gets_the_very_function(however_small):
    def run(x):
        def double(y):
            return y * 2

        pause()
        table = {}
        table.setdefault("f", double)
        return table["f"] is double, double.__qualname__, inspect.getsource(double), double(x) + 1

    assert in_pieces(run, X)


def test_variables_that_have_no_value(however_small):
    def run(x, wanted):
        if wanted:
            extra = x * 2
        if x[0] > 1:
            found = x + 1
        pause()
        if wanted:
            x = x + extra
        try:
            return found
        except UnboundLocalError:
            return x

    for x, wanted in (X, True), (X + 5, False), (X, False):
        assert in_pieces(run, x, wanted)


def test_variables_that_only_text_names_are_there(however_small):
    def lookup(name):
        return sys._getframe(1).f_locals[name]

    def run(x):
        y = x + 1
        z = y * 2
        return lookup("y") + z

    def listing(x):
        y = x + 1
        return sorted(locals()), y

    assert in_pieces(run, X)
    with pytest.warns(tracer.FallbackWarning, match="runs as plain NumPy"):
        assert_same(tracer.function(listing)(X), listing(X))


def test_globals_methods_and_super(however_small):
    class Base:
        def gain(self):
            return 2.0

    class Filter(Base):
        level = 0.0

        @tracer.function
        def run(self, x):
            self.level += x.sum() * super().gain()
            pause()
            self.__hidden = self.level * super().gain()
            return self.__hidden

    with pytest.warns(tracer.FallbackWarning, match="compiled in pieces"):
        assert Filter().run(X) == 4 * X.sum()
    assert compiled_lines(Filter.run).keys() >= {
        "self.level += x.sum() * super().gain()",
        "self.__hidden = self.level * super().gain()",
    }


def test_a_traceback_has_the_users_lines_and_variables(however_small):
    def run(x, index):
        y = x * 2
        pause()
        x[0] = 7
        return y[index]

    x = X.copy()
    with pytest.warns(tracer.FallbackWarning), pytest.raises(IndexError) as caught:
        tracer.function(run)(x, np.array(99))
    frames = traceback.extract_tb(caught.tb)
    assert (frames[-1].name, frames[-1].line, x[0]) == ("run", "return y[index]", 7)
    assert [frame.name for frame in frames].count("run") == 1


@pytest.mark.slow
def test_pdb_stops_on_the_users_line(tmp_path):
    script = "import numpy as np, tracer\n@tracer.function\ndef f(x):\n    y = np.sin(x) * 2 + x\n    z = y * y + 1\n"
    (tmp_path / "script.py").write_text(script + "    breakpoint()\n    return z.sum()\nf(np.zeros(10**5))\n")
    run = subprocess.run([sys.executable, "script.py"], input=b"p y.size\nc\n", cwd=tmp_path, capture_output=True)
    assert b"f()" in run.stdout and b"100000" in run.stdout and b"compiled in pieces" in run.stderr


def test_a_file_that_is_left_open_closes_when_the_call_returns(however_small, tmp_path):
    def run(x, path):
        file = open(path, "w")  # noqa: SIM115
        file.write(f"{x.sum()}")

    with warnings.catch_warnings(action="ignore"):
        compiled = tracer.function(run)
        compiled(X, str(tmp_path / "total"))
    assert compiled._pieces.runs and (tmp_path / "total").read_text("utf-8") == "18.0"


def test_an_effect_before_what_only_python_can_finish_is_a_break(capsys):
    def run(count):
        print("starting")
        state = 1
        for _ in range(count):
            state = state * 3 % 1_000_003
        return state

    assert in_pieces(run, 10_000) == {"state = 1": 1}
    assert capsys.readouterr().out == "starting\n" * 4


def test_what_is_too_small_stays_in_python_until_it_grows():
    def run(x):
        pause()
        return np.sin(x) * x + 1

    compiled = tracer.function(run)
    with pytest.warns(tracer.FallbackWarning, match="runs as plain NumPy"):
        for size in (3, 4, 5):
            compiled(np.ones(size))
    assert not compiled._pieces.runs
    for _ in range(70):
        compiled(np.ones(100_000))
    assert compiled._pieces.runs


def test_a_function_that_gains_nothing_mostly_runs_as_it_was_written():
    def run(text):
        time.sleep(0)
        return sys._getframe().f_code

    compiled = tracer.function(run)
    with pytest.warns(tracer.FallbackWarning):
        codes = [compiled(f"file {n}") for n in range(500)]
    assert compiled.trace_count < 10 and sum(code is not run.__code__ for code in codes) < 20


def test_a_stretch_is_not_traced_for_every_string(however_small):
    def run(x):
        sizes = 0
        for name in [f"file {n}" for n in range(100)]:
            pause()
            sizes += len(name)
            x = x + 1
        return x, sizes

    compiled = tracer.function(run)
    with pytest.warns(tracer.FallbackWarning, match="keeps being traced"):
        assert_same(compiled(X), run(X))
    assert compiled_lines(compiled)["x = x + 1"] > 90


def noisy(x):
    y = np.sin(x) * 2 + x
    time.sleep(0)
    return (y * y + 1).sum()


def test_strict_and_export_refuse_a_break(tmp_path):
    with pytest.raises(tracer.TraceError, match=r"time\.sleep"):
        tracer.function(noisy, strict=True)(X)
    with pytest.raises(tracer.TraceError, match=r"time\.sleep"):
        tracer.function(noisy).export(tmp_path / "model.onnx", X)


def test_explain_compare_and_profile_show_the_pieces(tmp_path):
    compiled, x, line = tracer.function(noisy), np.ones(100_000), noisy.__code__.co_firstlineno
    assert "A call finds the pieces" in compiled.explain(x)
    with pytest.raises(tracer.TraceError, match="Call it once"):
        compiled.compare(x)
    with pytest.warns(tracer.FallbackWarning, match=rf"py:{line + 2}: noisy is compiled in pieces.*time\.sleep"):
        profile = compiled.profile(x)
    for text in map(str, (compiled.explain(), compiled.compare(), compiled.compare().to_html(), profile)):
        assert f"test_breaks.py:{line + 2}" in text and "time.sleep may have effects" in text
    for text in map(str, (compiled.explain(), compiled.compare().to_html(), profile)):
        assert f"noisy, line {line + 1}" in text and f"noisy, line {line + 3}" in text
    assert len(profile.steps) == 2 and sum(profile.phases.values()) == pytest.approx(profile.seconds)
    for name in ("profile.html", "profile.json"):
        profile.save(tmp_path / name)
        assert "noisy, line" in (tmp_path / name).read_text("utf-8")


def test_a_wrapper_around_a_librarys_c_code_runs_as_it_is():
    compiled = tracer.function(lambda x: scipy.optimize.linear_sum_assignment(x))
    with pytest.warns(
        tracer.FallbackWarning, match="runs as plain NumPy: .*linear_sum_assignment has no compiled form"
    ):
        assert_same(compiled(-np.eye(3)), (np.arange(3), np.arange(3)))
    assert not compiled._last.compiled and not compiled._pieces


def test_a_variable_that_a_closure_only_writes(however_small):
    def run(x):
        level = x.sum()

        def reset():
            nonlocal level
            pause()
            level = 0.0

        level += 1
        reset()
        return x + level

    assert in_pieces(run, X)


def test_a_variable_that_nothing_reads_keeps_its_object_alive(however_small):
    def prepare():
        keeper = tempfile.TemporaryDirectory()
        return keeper, keeper.name

    def run(x):
        made = prepare()
        _keeper, folder = made
        made = np.sin(x) * 2
        return os.path.isdir(folder), made

    assert "_keeper, folder = made" in in_pieces(run, X)


def test_a_generator_that_a_method_keeps_sees_later_values(however_small):
    class Box:
        def set(self, items):
            pause()
            self.items = items

    def run(x):
        box, scale = Box(), 1.0
        box.set(item * scale for item in (1, 2))
        scale = x.sum()
        pause()
        return list(box.items)

    assert in_pieces(run, X)


def test_long_lists_of_objects_are_not_traced_item_by_item():
    def run(text):
        lines = io.StringIO(text).readlines()
        values = np.array([float(line.split(",")[1]) for line in lines])
        level = 0.0
        for value in values:
            level = math.sqrt(level + value)
        return level

    compiled, text = tracer.function(run), "".join(f"{n},{n / 7}\n" for n in range(5000))
    with pytest.warns(tracer.FallbackWarning, match="longer than running it"):
        assert compiled(text) == run(text)
    assert compiled_lines(compiled) == {"level = 0.0": 1}


def test_a_loop_that_mostly_calls_python_is_not_compiled():
    def run(count):
        stream, level = io.StringIO(), 0.0
        for step in range(count):
            level += step * 0.5
            stream.write(f"{level}\n")
        return stream.getvalue()

    assert not in_pieces(run, 5000)


@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_keep_their_layout_across_a_break(however_small, order):
    def run(x):
        joined = np.concatenate([x, x * 2], 1)
        chosen = x * 1 if x[0, 1] > 0 else x.T.copy().T
        gapped, spread, flipped = (x * 2)[::2], np.broadcast_to(x[0] * 2, (5, 4)), (x[0] * 2)[::-1]
        pause()
        return [pause() or (a.strides, a.flags.writeable, a.copy()) for a in (joined, chosen, gapped, spread, flipped)]

    assert in_pieces(run, np.arange(12).reshape(3, 4).copy(order))
