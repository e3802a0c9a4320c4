"""State in exported files: what goes in and out, under which names, and what is refused."""

import copy
import dataclasses
import functools
import types
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from comparing import assert_same
from onnx import numpy_helper

import tracer
from tracer import Spec, nn
from tracer.cli import main
from tracer.compiler.export import state

pytestmark = pytest.mark.filterwarnings("error")
STEPS = list(np.random.default_rng(0).standard_normal((7, 3)))
X, ZEROS = STEPS[0], np.zeros(3)


class Holder:
    """`step` is `function` as a method, and the keywords are the attributes that it starts with."""

    def __init__(self, function, **fields):
        vars(self).update(copy.deepcopy(fields), step=types.MethodType(function, self))


class Pair(NamedTuple):
    h: object
    c: object


@dataclasses.dataclass(slots=True)
class Moments:
    mean: object
    count: int = 0
    name: str = "moments"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def assert_goes_round(path, function, names, steps=STEPS):
    """The file starts from the state that `function` has now, and then keeps up with it."""
    session, held = session_of(path), {}
    assert [x.name for x in onnx.load(path).graph.input] == ["x", *names]
    assert [x.name for x in session.get_inputs()] == ["x"]
    for x in steps:
        result, *after = session.run(["output", *(f"{name}_out" for name in names)], {"x": x, **held})
        rounding = 64 * np.finfo(result.dtype).eps
        assert_same(result, np.asarray(function(x)), rounding, rounding)
        held = dict(zip(names, after))


CASES, REFUSED, LEFT_OUT = {}, {}, {}


def case(table, expected, /, **fields):
    def register(function):
        table[function.__name__] = functools.partial(Holder, function, **fields), expected

    return register


goes_round, refused, left_out = (functools.partial(case, table) for table in (CASES, REFUSED, LEFT_OUT))


@goes_round("self_level", level=np.ones(3))
def written_in_place(self, x):
    self.level *= 0.9
    self.level += 0.1 * x
    return self.level.copy()


@goes_round("self_level", level=np.ones(3), gain=0.5, weight=np.arange(3.0))
def rebound_beside_constants(self, x):
    self.level = self.gain * self.level + self.weight * x
    return self.level


@goes_round("self_level", level=np.ones(3))
def written_and_then_rebound(self, x):
    self.level += x
    self.level = self.level / 2
    return self.level.copy()


@goes_round("self_previous", previous=ZEROS)
def holds_the_argument(self, x):
    change, self.previous = x - self.previous, x
    return change


@goes_round("self_calls", calls=0)
def counter_that_no_result_needs(self, x):
    self.calls += 1
    return x


@goes_round("self_count self_mean", count=0, mean=ZEROS)
def changed_only_in_a_later_step(self, x):
    self.count += 1
    if self.count % 3 == 0:
        self.mean = self.mean + x
    return x - self.mean


@goes_round("self_total", total=0.0)
def pythons_float_becomes_numpys(self, x):
    self.total += x.sum()
    return x / self.total


@goes_round("self_peak", peak=-np.inf)
def number_stored_on_one_side(self, x):
    if x.max() > self.peak:
        self.peak = x.max()
    return x - self.peak


@goes_round("self_scale", scale=np.float32(1))
def numpy_scalar(self, x):
    self.scale = self.scale * np.float32(0.5)
    return x * self.scale


@goes_round("self_is_first self_level", is_first=True, level=ZEROS)
def flag_that_is_a_condition(self, x):
    if self.is_first:
        self.is_first, self.level = False, x.copy()
    else:
        self.level = (self.level + x) / 2
    return self.level


@goes_round("self_at self_ring", ring=np.zeros((4, 3)), at=0)
def ring_buffer(self, x):
    self.ring[self.at] = x
    self.at = (self.at + 1) % len(self.ring)
    return self.ring.mean(axis=0)


@goes_round("self_keys self_values", keys=np.zeros((0, 3)), values=np.zeros((0, 3)))
def growing_cache(self, x):
    self.keys, self.values = np.vstack([self.keys, x]), np.vstack([self.values, 2 * x])
    return np.exp(self.keys @ x) @ self.values / len(self.keys)


@goes_round("self_seen", seen=np.zeros(0))
def grows_by_what_the_data_decide(self, x):
    self.seen = np.append(self.seen, x[x > 0])
    return self.seen


@goes_round("self_past_0_0 self_past_0_1", past=[(np.zeros((0, 3)), ZEROS)])
def list_of_tuples_rebound(self, x):
    self.past = [(np.vstack([keys, x]), total + x) for keys, total in self.past]
    return self.past[0][0] * self.past[0][1]


@goes_round("self_taps_0 self_taps_1", taps=[0.0, 1.0])
def list_changed_and_then_rebound(self, x):
    self.taps[0] += float(x[0])
    self.taps = self.taps[::-1]
    return x * self.taps[0]


@goes_round("self_cell_h self_cell_c", cell=Pair(ZEROS, ZEROS))
def named_tuple(self, x):
    h, c = self.cell
    self.cell = Pair(np.tanh(c + x), c + h)
    return self.cell.h


@goes_round("self_moments_mean self_moments_count", moments=Moments(ZEROS))
def dataclass_replaced_on_one_side(self, x):
    if x[0] < 0.5:
        self.moments = Moments(self.moments.mean + x, self.moments.count + 1)
    return self.moments.mean * self.moments.count


@goes_round("self_inner_count self_inner_mean", inner=Moments(np.ones(3)))
def nested_object_with_slots(self, x):
    self.inner.count += 1
    self.inner.mean += (x - self.inner.mean) / self.inner.count
    return self.inner.mean.copy()


@goes_round("self_table_m self_stages_1", table={"m": ZEROS, "k": 2}, stages=[ZEROS, ZEROS])
def items(self, x):
    self.table["m"] = self.table["m"] * self.table["k"] + x
    self.stages[-1] = self.stages[-1] + self.stages[0] + self.table["m"]
    return self.stages[1]


@goes_round("self_z", z=0.0)
def changed_in_a_loop(self, x):
    out = np.empty(9)
    for i, sample in enumerate(np.tile(x, 3)):
        self.z = 0.5 * self.z + float(sample)
        out[i] = self.z
    return out


@goes_round("self_front self_back", front=np.ones(3), back=ZEROS)
def buffers_that_trade_places(self, x):
    self.back[1:] = self.front[:-1] + x[1:]
    self.front, self.back = self.back, self.front
    return self.front.copy()


@goes_round("self_a self_b", a=ZEROS, b=ZEROS)
def one_array_at_first_under_two_names(self, x):
    self.a, self.b = self.a + x, self.b - self.a
    return self.b


@goes_round("self_phase", phase=np.ones(3, complex))
def complex_numbers(self, x):
    self.phase = self.phase * np.exp(1j * x)
    return self.phase.real


@goes_round("self_grid", grid=np.asfortranarray(np.arange(6.0).reshape(2, 3)))
def fortran_order(self, x):
    self.grid += x
    return self.grid.ravel("K").copy()


@goes_round("self_level", level=ZEROS, scratch=np.ones(3))
def scratch_array_is_no_input(self, x):
    np.multiply(x, 2, out=self.scratch)
    self.level += self.scratch
    return self.level.copy()


@goes_round("", mode="fast", depth=0)
def put_back_before_it_returns(self, x):
    mode, self.mode, self.depth = self.mode, "slow", self.depth + 1
    y = np.roll(x, self.depth) if self.mode == "slow" else x
    self.mode, self.depth = mode, self.depth - 1
    return y


@pytest.mark.parametrize("name", CASES)
def test_state_goes_in_and_out(path, name):
    make, names = CASES[name]
    tracer.function((exported := make()).step).export(path, X)
    assert_goes_round(path, make().step, names.split())
    assert_same([exported.step(x) for x in STEPS[:1]], [make().step(X)])


@refused("self.h is None now", h=None)
def none_becomes_an_array(self, x):
    self.h = x if self.h is None else self.h + x
    return self.h


@refused("self.previous is None now", previous=None)
def none_is_only_asked_about(self, x):
    y = x * isinstance(self.previous, np.ndarray)
    self.previous = x
    return y


@refused("self.h is not set now")
def attribute_made_by_the_first_call(self, x):
    self.h = getattr(self, "h", 0) + x
    return self.h


@refused(r"self.seen\['x'\] is not set now", seen={})
def key_made_by_the_first_call(self, x):
    y = x * len(self.seen)
    self.seen["x"] = 1
    return y


@refused("self.mode is 'warm' now", mode="warm", last=None)
def string_that_steers(self, x):
    self.last = y = x if self.mode == "warm" else -x
    self.mode = "run"
    return y


@refused("self.mode is 'a' now", mode="a")
def string_that_steers_in_the_third_step(self, x):
    y = -x if self.mode == "c" else x
    self.mode = {"a": "b", "b": "c", "c": "a"}[self.mode]
    return y


@refused("self.is_on is read and changed.*Python needs", is_on=False, calls=0)
def flag_whose_value_python_needs(self, x):
    self.is_on, self.calls = not self.is_on, self.calls + 1
    return x * len(str(self.is_on))


@refused("self.axis is read and changed.*Python needs", axis=0)
def number_whose_value_python_needs(self, x):
    self.axis = 1 - self.axis
    return np.outer(x, x + 1).sum(axis=self.axis)


@refused("self.history is a list that is read and appended to", history=[])
def list_appended_to_and_read(self, x):
    self.history.append(x)
    return np.mean(self.history, axis=0)


@refused("self.history is a list that is read and appended to", history=[ZEROS])
def list_read_and_appended_to(self, x):
    y = x + self.history[-1]
    self.history.append(y)
    return y


@refused("which items self.history has", history=(ZEROS,))
def tuple_that_grows(self, x):
    self.history += (x,)
    return sum(self.history)


@refused("self.level from float32 with 1 axes to float64", level=np.zeros(3, np.float32))
def dtype_changes(self, x):
    self.level = self.level + x
    return self.level


@refused("self.level from one float64 to float64 with 1 axes", level=0.0)
def rank_changes(self, x):
    self.level = self.level + x
    return self.level


@refused("self.total from one int64 to one float64", total=0)
def int_becomes_a_float(self, x):
    self.total += x.sum()
    return x


@refused("self.gain is a Python number in some calls", gain=1.0)
def result_widens_in_the_second_step(self, x):
    y = x.astype(np.float32) * self.gain
    self.gain = x.sum()
    return y


@refused("self.a and self.b share memory", a=np.zeros(3), b=np.ones(3))
def two_names_for_one_array_from_the_second_step(self, x):
    self.a += x
    y = self.a + self.b
    self.b = self.a
    return y


@refused("self.h and self.start share memory", h=np.zeros(3), start=np.ones(3))
def reset_to_a_constant_that_is_then_written(self, x):
    self.h += x
    y = self.h + self.start
    self.h = self.start
    return y


@pytest.mark.parametrize("name", REFUSED)
def test_state_that_cannot_go_round_is_refused_by_name(path, name):
    make, message = REFUSED[name]
    function = tracer.function(make().step)
    with pytest.raises(tracer.TraceError, match=rf"test_state.py:\d+.*{message}"):
        function.export(path, X, check=False)
    assert not path.exists()


def test_a_view_of_written_state_is_refused(path):
    model = Holder(lambda self, x: np.add(self.all, x, out=self.all)[:2] + self.head, all=ZEROS)
    model.head = model.all[:2]
    with pytest.raises(tracer.TraceError, match=r"self\.all and self\.head share memory"):
        tracer.function(model.step).export(path, X, check=False)


def test_a_dict_that_is_changed_under_one_name_and_read_under_another_is_refused(path):
    def step(self, x):
        self.a["h"] = self.a["h"] + x
        self.a = {"h": self.b["h"] * 2}
        return x

    with pytest.raises(tracer.TraceError, match=r"self\.a and self\.b share memory"):
        tracer.function(Holder(step, a=(both := {"h": ZEROS}), b=both).step).export(path, X, check=False)


@left_out("self.last", last=None)
def only_stored(self, x):
    total = x
    while total.sum() < 9:
        total = abs(total) * 2
    self.last = {"total": total}
    return self.last["total"][total > 1]


@left_out("self.last", last=ZEROS)
def stored_over_an_array_that_is_never_read(self, x):
    self.last = x[x > 0]
    return x


@left_out("self.note", note="")
def stored_on_one_side(self, x):
    if x[0] > 0:
        self.note = "positive"
    return -x


@left_out("self.window", window=None)
def made_at_first_use(self, x):
    if self.window is None:
        self.window = np.hanning(5)[1:-1]
    return x * self.window


@left_out(r"self.tables\[3\]", tables={})
def remembered_by_size(self, x):
    if len(x) not in self.tables:
        self.tables[len(x)] = np.arange(len(x)), 0.5
    ramp, gain = self.tables[len(x)]
    return x * ramp * gain


@pytest.mark.parametrize("name", LEFT_OUT)
def test_what_no_later_step_would_miss_is_left_out_with_a_warning(path, name):
    make, label = LEFT_OUT[name]
    with pytest.warns(UserWarning, match=f"stores in {label} is left out"):
        tracer.function(make().step).export(path, X)
    assert_goes_round(path, make().step, [])


TOTAL, SETTINGS = np.zeros(3), types.ModuleType("settings")
SETTINGS.calls = 0


def make_filter(gain):
    level = np.zeros(3)

    def step(x):
        nonlocal level
        level += x
        level = level * gain
        return level.copy()

    return step


def test_globals_closures_and_defaults_are_state(path, monkeypatch):
    monkeypatch.setitem(globals(), "TOTAL", np.ones(3))
    monkeypatch.setattr(SETTINGS, "calls", 2)
    first, second = make_filter(0.5), make_filter(0.25)

    def step(x, memory=[1.0]):  # noqa: B006
        global TOTAL
        SETTINGS.calls += 1
        memory[0] *= 2
        TOTAL = TOTAL + second(first(x))
        return TOTAL * SETTINGS.calls * memory[0]

    tracer.function(step).export(path, X)
    assert_goes_round(path, step, ["memory_0", "TOTAL", "SETTINGS_calls", "level", "level_"])


class Counter:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x * self.calls

    step = tracer.function(__call__, strict=True)


@pytest.mark.parametrize("how", ["method", "callable", "concrete", "spec"])
def test_every_way_to_export_an_object_names_it_self(path, how):
    if how in ("method", "callable"):
        (Counter().step if how == "method" else tracer.function(Counter())).export(path, X)
    else:
        example = X if how == "concrete" else Spec([3], np.float64)
        onnx.save(Counter().step.get_concrete_function(example).to_onnx(), path)
    assert_goes_round(path, Counter(), ["self_calls"])


def test_a_concrete_function_runs_though_it_cannot_be_a_file():
    make, _ = REFUSED["none_becomes_an_array"]
    concrete = tracer.function(make().step).get_concrete_function(Spec([3], np.float64))
    assert_same([concrete(X), concrete(X)], [X, 2 * X])
    with pytest.raises(tracer.TraceError, match=r"self\.h is None"):
        tracer.function(make().step).get_concrete_function(Spec([3], np.float64)).to_onnx()


def test_the_command_line_exports_state(path, tmp_path):
    (source := tmp_path / "counting.py").write_text("n = 0\ndef f(x):\n    global n\n    n += 1\n    return x * n\n")
    assert main(["export", f"{source}:f", "--input", "x:float64[3]", "-o", str(path)]) == 0
    assert_goes_round(path, Counter(), ["n"])


class Recurrent(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense, self.h = nn.Dense(3, in_units=3), np.zeros((1, 3), np.float32)

    def forward(self, x):
        self.h = np.tanh(self.dense(x) + self.h)
        return self.h


def test_a_blocks_state_takes_the_size_of_the_batch(path):
    (block := Recurrent()).initialize()
    block.export(path, Spec([2, 3]))
    assert_goes_round(path, block, ["self_h"], np.reshape(STEPS[:6] * 2, (3, 4, 3)).astype(np.float32))


def test_dynamic_frees_an_axis_of_the_state(path):
    make, _ = CASES["holds_the_argument"]
    tracer.function(make().step).export(path, X, dynamic={"x": {0: "n"}, "self_previous": {0: "n"}})
    x = np.arange(5.0)
    assert_same(session_of(path).run(None, {"x": x, "self_previous": np.ones(5)}), [x - 1, x])


def test_a_store_into_an_argument_is_an_output(path):
    def step(x, memory, moments):
        memory["h"] = memory["h"] + x
        moments.count += 1

    memory, moments = {"h": ZEROS}, Moments(ZEROS)
    tracer.function(step).export(path, X, memory, moments)
    feeds = {"x": X, "memory_h": X, "moments_count": np.array(4)}
    assert_same(session_of(path).run(["memory_h_out", "moments_count_out"], feeds), [2 * X, np.array(5)])
    assert memory["h"] is ZEROS and moments.count == 0


def test_state_keeps_its_name_beside_a_result_of_that_name(path):
    calls = 0

    def step(x):
        nonlocal calls
        calls += 1
        return {"calls": x}

    tracer.function(step).export(path, X)
    assert_same(session_of(path).run(["calls_out", "calls_out_out"], {"x": X}), [np.array(1), X])


def test_the_present_value_is_in_the_file(path):
    make, _ = CASES["growing_cache"]
    (model := make()).step(X)
    tracer.function(model.step).export(path, X)
    starts = {x.name: numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}
    assert_same([starts["self_keys"], starts["self_values"]], [X[None], 2 * X[None]])
    assert_goes_round(path, model.step, ["self_keys", "self_values"])


@pytest.mark.parametrize("how", ["loaded", "compiled", "inlined", "optimized"])
def test_a_loaded_file_takes_its_state_by_name(path, how):
    make, _ = CASES["growing_cache"]
    tracer.function(make().step).export(path, X)
    if how == "optimized":
        assert main(["optimize", str(path), "-o", str(path.with_name("optimized.onnx"))]) == 0
        path = path.with_name("optimized.onnx")
    loaded, plain = tracer.load(path), make()
    assert (loaded.input_names, loaded.output_names) == (("x",), ("output", "self_keys_out", "self_values_out"))

    def two_steps(a, b):
        _, keys, values = loaded(a)
        return loaded(b, self_keys=keys, self_values=values)[0]

    run = tracer.function(two_steps, strict=True) if how in ("compiled", "inlined") else two_steps
    if how == "inlined":
        run.export(path := path.with_name("twice.onnx"), X, X)
        run = tracer.load(path)
    assert_same(run(*STEPS[:2]), [plain.step(x) for x in STEPS[:2]][1], 1e-12)


def test_the_check_sees_a_file_that_is_right_only_in_its_first_step(path, monkeypatch):
    monkeypatch.setattr(state.State, "_require_misfits_idle", lambda *args: None)
    make, _ = REFUSED["none_becomes_an_array"]
    with pytest.warns(UserWarning, match="left out"), pytest.raises(tracer.TraceError, match="in the second step"):
        tracer.function(make().step).export(path, X)


def test_a_function_that_can_take_only_one_more_step_is_exported(path):
    def fill(self, x):
        self.rows[self.count] = x
        self.count += 1
        return self.rows.sum()

    model = Holder(fill, rows=np.ones((2, 3)), count=1)
    tracer.function(model.step).export(path, X)
    assert_goes_round(path, model.step, ["self_count", "self_rows"], STEPS[:1])
