"""Models whose weights lie beside them: behind links, under users' passes, and while they are replaced."""

import gc
import itertools
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from comparing import assert_same
from onnx_text import counts, model, run
from platforms import on_linux, on_posix, with_links

import tracer
from tracer.backends.models import files, optimize_model, read_model, running, to_proto, write_model
from tracer.backends.standard import files as standard_files
from tracer.cli import main
from tracer.viewer import compare_files

X = np.arange(400, dtype=np.float32)
OLD, NEW = X * 2 + 3, X + 5


def save(path, text="p = Mul(x, a) y = Add(p, b)", **weights):
    arrays = {name: np.full(400, value, np.float32) for name, value in (weights or {"a": 2, "b": 3}).items()}
    proto = model(f"g (float[400] x) => (float[400] y) {{ {text} }}", **arrays)
    onnx.save(proto, path, save_as_external_data=True, location=f"{Path(path).name}.data")


def save_new(path):
    """Its weights are as long as the old ones, so that a mixed pair would load, and be neither."""
    save(path, "p = Add(x, a) y = Sub(p, b)", a=12, b=7)


def contents(folder="."):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


def answer(path):
    return run(onnx.load(path), x=X)[0].tolist()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Swap(tracer.Pass):
    def run(self, graph):
        for node in graph.walk():
            if node.op == "add":
                node.op = "subtract"
        return graph


class OnnxSwap(tracer.OnnxPass):
    def run_transform(self, graph, is_main_graph):
        for node in graph.node:
            node.op_type = node.op_type.replace("Add", "Sub")


@pytest.mark.parametrize("swap", [Swap(), OnnxSwap(), tracer.Rewrite(lambda a, b: a + b, lambda a, b: a - b)])
def test_a_users_pass_runs_while_views_of_the_weights_are_alive(swap):
    class Keep(tracer.Pass):
        def run(self, graph):
            views.extend(node.attrs["value"] for node in graph.walk() if node.op == "constant")
            return graph

    save("m.onnx")
    views = []
    result = optimize_model(read_model("m.onnx"), passes=[Keep(), swap])
    assert counts(result.to_proto()) == {"Mul": 1, "Sub": 1}
    assert_same(run(result.to_proto(), x=X)[0], X * 2 - 3)
    assert [view[-1] for view in views] == [2, 3]


@on_linux
def test_a_file_of_weights_is_open_once_and_only_while_it_is_viewed():
    save("m.onnx")
    gc.collect()
    before, loaded = len(os.listdir("/proc/self/fd")), read_model("m.onnx")
    views = [value.const_value.numpy() for value in loaded.graph.initializers.values()]
    assert len(os.listdir("/proc/self/fd")) == before + 1
    views.clear()
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.bfloat16, bool, np.complex64])
@pytest.mark.parametrize("shape", [(), (0,), (3, 1001)])
def test_weights_of_any_type_and_shape_come_through(dtype, shape):
    array = (np.arange(np.prod(shape)) % 5).reshape(shape).astype(dtype)
    proto = model("g (float[1] x) => (float[1] y) { y = com.microsoft.Use(x, w) }", w=array)
    content = proto.graph.initializer[0].raw_data
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    write_model(loaded := read_model("m.onnx"), "out.onnx", external=True)
    assert np.array_equal(loaded.graph.initializers["w"].const_value.numpy(), array)
    assert [x.graph.initializer[0].raw_data for x in (onnx.load("out.onnx"), to_proto(loaded))] == [content] * 2


def linked(layout):
    """`view/m.onnx`, whose model and weights are each copied or linked from `store/`."""
    os.mkdir("store"), os.mkdir("view")
    save("store/m.onnx")
    for name, how in zip(("m.onnx", "m.onnx.data"), layout):
        if how == "link":
            os.symlink(f"../store/{name}", f"view/{name}")
        elif how == "blob":
            os.rename(f"store/{name}", f"store/{len(name)}")
            os.symlink(f"../store/{len(name)}", f"view/{name}")
        elif how:
            {"copy": shutil.copy, "hard": os.link}[how](f"store/{name}", f"view/{name}")
    return "view/m.onnx"


layouts = pytest.mark.parametrize(
    "layout", [("blob", "blob"), ("link", "link"), ("copy", "link"), ("link", None), ("hard", "hard")], ids=str
)


@layouts
@pytest.mark.parametrize("in_memory", [0, 1 << 20])
@with_links
def test_weights_behind_links_open_everywhere(layout, in_memory, capsys, monkeypatch):
    monkeypatch.setattr(running, "_LARGEST_IN_MEMORY", in_memory)
    loaded = tracer.load(path := linked(layout))
    assert_same(loaded(X), OLD)
    tracer.function(lambda x: -loaded(x)).export("exported.onnx", X)
    assert answer("exported.onnx") == (-OLD).tolist()
    assert main(["optimize", path, "-o", "out.onnx"]) == 0
    assert "Checked on sample inputs" in capsys.readouterr().out
    assert answer("out.onnx") == OLD.tolist()
    assert "nothing changed" in str(compare_files(path, "out.onnx"))


@layouts
@with_links
def test_a_pair_written_over_links_leaves_what_they_led_to(layout):
    path, before = linked(layout), contents("store")
    save_new("new.onnx")
    assert main(["optimize", "new.onnx", "-o", path]) == 0
    assert (answer(path), contents("store")) == (NEW.tolist(), before)


@pytest.mark.parametrize("location", ["../m.onnx.data", "sub/../../m.onnx.data", "{}/m.onnx.data"])
def test_a_location_outside_the_folder_is_refused(location, tmp_path):
    save("m.onnx")
    proto = onnx.load("m.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    os.makedirs("inner/sub")
    Path("inner/m.onnx").write_bytes(proto.SerializeToString())
    for read in (tracer.load, compare_files):
        with pytest.raises(tracer.ModelError, match="outside its own folder"):
            read("inner/m.onnx")


def optimize():
    return main(["optimize", "../new.onnx", "-o", "m.onnx", "--no-check"])


def in_place():
    write_model(optimize_model(read_model("m.onnx"), passes=[OnnxSwap()]).model, "m.onnx", external=True)


def export():
    a, b = np.full((2, 400), [[12], [7]], np.float32)
    tracer.function(lambda x: x + a - b).export("m.onnx", X, check=False)


@pytest.fixture(params=[(optimize, NEW), (in_place, X * 2 - 3), (export, NEW)], ids=lambda x: x[0].__name__)
def writer(request, monkeypatch):
    """What replaces the pair `m.onnx` in the current folder, and the new model's answer."""
    monkeypatch.setattr(standard_files, "INLINE_LIMIT", 2000)
    save_new("new.onnx")
    os.mkdir("out"), os.chdir("out")
    save("m.onnx")
    return request.param[0], request.param[1].tolist()


def around_each_step(patch, visit):
    """Calls `visit` before and after each flush to disk and each rename."""

    def wrapped(step):
        def visiting(*args):
            visit()
            step(*args)
            visit()

        return visiting

    for name in ("fsync", "replace"):
        patch.setattr(os, name, wrapped(getattr(os, name)))


def test_a_kill_at_any_moment_leaves_a_model_with_its_own_weights(writer, monkeypatch):
    (write, new), seen = writer, []
    around_each_step(monkeypatch, lambda: seen.append(answer("m.onnx")))
    write()
    assert [found for found, _ in itertools.groupby(seen)] == [OLD.tolist(), new]
    assert sorted(os.listdir()) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_error_at_any_moment_leaves_both_old_or_both_new(writer, monkeypatch, error):
    def visit():
        if next(steps) == moment:
            raise error

    (write, new), before, outcomes = writer, contents(), []
    for moment in range(14):
        for name, content in before.items():
            Path(name).write_bytes(content)
        with monkeypatch.context() as patch:
            steps = itertools.count()
            around_each_step(patch, visit)
            with pytest.raises(error):
                if write():  # The command line gives a status instead.
                    raise error
        outcomes.append(contents())
    assert answer("m.onnx") == new and outcomes[-1].keys() == before.keys()
    assert [found for found, _ in itertools.groupby(outcomes)] == [before, outcomes[-1]]


def test_weights_that_cannot_be_replaced_keep_their_model(monkeypatch, capsys):
    def replace(source, target, replace=os.replace):
        if str(target).endswith(".data"):
            raise PermissionError(13, "In use", str(source), None, str(target))
        replace(source, target)

    save("m.onnx"), save_new("new.onnx")
    before = contents()
    monkeypatch.setattr(os, "replace", replace)
    assert main(["optimize", "new.onnx", "-o", "m.onnx"]) == 1
    assert (contents(), capsys.readouterr().err) == (before, "tracer: error: m.onnx.data: In use\n")


@on_posix
def test_both_files_pass_on_their_permissions(writer):
    os.chmod("m.onnx", 0o640), os.chmod("m.onnx.data", 0o600)
    writer[0]()
    assert [os.stat(name).st_mode & 0o777 for name in ("m.onnx", "m.onnx.data")] == [0o640, 0o600]


@pytest.mark.parametrize(("module", "step"), [(files, "_located"), (running, "_started")])
def test_a_model_that_is_replaced_as_it_is_opened_is_read_again(monkeypatch, module, step):
    original = getattr(module, step)

    def late(*args):
        monkeypatch.setattr(module, step, original)
        write_model(read_model("new.onnx"), "m.onnx", external=True)
        return original(*args)

    save("m.onnx"), save_new("new.onnx")
    monkeypatch.setattr(module, step, late)
    loaded = tracer.load("m.onnx")
    assert_same([loaded(X), run(to_proto(loaded._file.model), x=X)[0]], [NEW, NEW])


def test_a_model_that_was_read_does_not_take_the_next_ones_weights():
    save("m.onnx"), save_new("new.onnx")
    loaded = read_model("m.onnx")
    write_model(read_model("new.onnx"), "m.onnx", external=True)
    with pytest.raises(tracer.ModelError, match="changed since it was loaded"):
        to_proto(loaded)
