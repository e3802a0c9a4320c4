"""The `tracer` command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from comparing import assert_same
from onnx_text import counts, model, normal

import tracer
from tracer.backends.models import pipeline
from tracer.backends.standard import files
from tracer.cli import main
from tracer.ir.passes import registry

EXAMPLE = str(Path(__file__).parents[3] / "examples" / "replace_add_with_sub.py")
X, W = normal(3, 40), normal(40, 40)
TEXT = "g (float[n,40] x) => (float[n,40] y) { a = Identity(x) t = Neg(w) p = MatMul(a, t) r = Relu(p) y = Add(r, x) }"
RENAME = """from tracer import OnnxPass, register
@register("rename")
class Rename(OnnxPass):
    "Swaps one operator for another."
    def __init__(self, old="Relu", new="Abs"): self.old, self.new = old, new
    def run_transform(self, graph, is_main_graph):
        for node in graph.node:
            if node.op_type == self.old: node.op_type = self.new
        return graph
"""


def with_external_sparse_weight():
    proto = model(TEXT)
    values = proto.graph.sparse_initializer.add(
        dims=[40, 40], indices=onnx.numpy_helper.from_array(np.arange(2))
    ).values
    values.MergeFrom(onnx.TensorProto(name="w", dims=[2], data_type=values.FLOAT, data_location=values.EXTERNAL))
    values.external_data.add(key="location", value="m.onnx")
    return proto.SerializeToString()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has `m.onnx` and `rename.py`, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    onnx.save(model(TEXT, w=W), "m.onnx")
    Path("rename.py").write_text(RENAME)

    def cli(line, *more, status=0):
        assert main([*line.split(), *more]) == status
        out, err = capsys.readouterr()
        assert err.count("\n") == status
        return err if status else out

    yield cli
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith((str(tmp_path), EXAMPLE)):
            del sys.modules[name]


def test_optimize_reports_checks_and_writes(cli):
    rows = [line.split() for line in cli("optimize m.onnx").splitlines()]
    assert ["Identity", "1", "0"] in rows and ["nodes", "5", "3"] in rows and ["size", "6.6", "kB", "6.6", "kB"] in rows
    assert rows[-2][0] == "Checked"
    assert_same(tracer.load("m.onnx.optimized.onnx")(X), tracer.load("m.onnx")(X))


@pytest.mark.parametrize(
    "line",
    [
        "optimize m.onnx -o out.onnx --custom-pass-config rename.py,{} --passes rename:new=Tanh,replace_add_with_sub",
        "optimize --custom-pass-config rename.py, {} --passes rename:new=Tanh , replace_add_with_sub m.onnx"
        " -o out.onnx",
        "--input_model m.onnx --output_model=out.onnx --custom_pass_config={},rename.py --passes=rename:old=Relu,"
        " new=Tanh --passes replace_add_with_sub",
    ],
)
def test_passes_that_change_values_are_reported_without_failing(cli, line):
    assert "The outputs changed, which rename, replace_add_with_sub may intend" in cli(line.format(EXAMPLE))
    assert counts(onnx.load("out.onnx")) == {"MatMul": 1, "Tanh": 1, "Sub": 1}


def test_default_passes_can_be_switched_off(cli):
    cli("optimize m.onnx -o none.onnx --no-default-passes")
    cli("optimize m.onnx -o some.onnx --options", "remapping; constant_folding = false")
    assert [counts(onnx.load(name)).total() for name in ("none.onnx", "some.onnx")] == [5, 4]


@pytest.mark.parametrize(
    "line", ["passes --custom-pass-config rename.py", "--custom_pass_config rename.py --list_all_passes"]
)
def test_passes_are_listed_with_their_options(cli, line):
    listing = cli(line)
    assert "constant_folding" in listing and "rename:old=Relu:new=Abs  ONNX  Swaps one operator" in listing


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (b"", "optimize missing.onnx", "missing.onnx: No such file"),
        (b"", "optimize bad", "bad is empty"),
        (b"a,b\n1,2\n", "optimize bad", "bad is not an ONNX model"),
        (model(TEXT, w=W).SerializeToString()[:3000], "optimize bad", "is truncated"),
        (model(TEXT).SerializeToString(), "optimize bad", "reads 'w', which nothing defines"),
        (b"", "compare m.onnx bad", "bad is empty"),
        (b"", "optimize m.onnx -o no/out.onnx", "there is no folder no"),
        (b"", "optimize m.onnx --options fastmath", "did you mean 'fast_math'"),
        (b"", "optimize m.onnx --custom-pass-config rename.py --passes renam", "did you mean 'rename'"),
        (b"", "optimize m.onnx --custom-pass-config rename.py --passes rename:to=Abs", "no option 'to'"),
        (b"", "optimize m.onnx --custom-pass-config rename.py --passes rename:new=No", "'rename' broke the graph"),
        (b"", "passes --custom-pass-config gone.py", "gone.py: No such file"),
        (b"x = 1\ndef f(:\n", "passes --custom-pass-config bad", "bad:2: SyntaxError"),
        (b"from poprt.passes import Pass", "passes --custom-pass-config bad", "import OnnxPass as Pass"),
        (RENAME.encode(), "passes --custom-pass-config rename.py,bad", "already registered, by Rename at"),
        (b"def f(x): return x", "export bad:g", "bad defines no 'g'"),
        (b"def f(x): return x", "export bad:f", "f cannot be exported"),
        (b"def f(x): return x", "export bad:f --input x:real[2]", "'real' is not a dtype"),
        (b"def f(x): return x", "export bad:f --input x=float32[2]", "with a colon, as x:float32[2]"),
        (b"def f(x): return x", "export bad:f --input y:float32[2]", "its parameters are x"),
        (b"def f(x, train=True): ...", "export bad:f --input train=maybe", "train takes true or false, not 'maybe'"),
        (b"", "optimize m.onnx --options remapping=", "'remapping' is true or false, not ''"),
        (b"class F: pass", "export bad:F", "is a class"),
        (b"", "optimize m.onnx -o new/", "new/ is a folder"),
        (b"", "optimize m.onnx -o rename.py", "is Python source"),
        (b"", "optimize m.onnx --passes rename", "with --custom-pass-config"),
        (b"", "optimize m.onnx --passes remapping", "--options remapping=true"),
        (with_external_sparse_weight(), "optimize bad", "the tensor 'w' is external"),
        (b"def f(x): return x @ x", "export bad:f --input x:float32[2,3]", "f cannot be exported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, content, line, message):
    Path("bad").write_bytes(content)
    assert message in cli(line, status=1)
    assert sorted(os.listdir()) == ["bad", "m.onnx", "rename.py"]


def test_a_result_that_differs_without_a_cause_is_not_written(cli, monkeypatch):
    def swap(editor):
        editor.model.graph[-1].op_type = "Sub"

    monkeypatch.setattr(pipeline, "_DEFAULTS", [("faulty", "constant_folding", swap)])
    Path("out.onnx").write_text("earlier")
    assert "nothing was written" in cli("optimize m.onnx -o out.onnx", status=1)
    assert Path("out.onnx").read_text("utf-8") == "earlier"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("unread = RandomNormalLike(x) a = RandomNormalLike(x) y = Identity(a)", "vary from run to run"),
        ("y = com.microsoft.Nothing(x)", "cannot be run"),
    ],
)
def test_a_model_that_cannot_be_checked_is_written_with_the_reason(cli, body, why):
    onnx.save(model(f"g (float[4] x) => (float[4] y) {{ {body} }}"), "m.onnx")
    assert why in cli("optimize m.onnx -o out.onnx")
    assert counts(onnx.load("out.onnx")).total() == 1


@pytest.mark.parametrize("target", ["m.onnx", "out.onnx", "other/out.onnx"])
def test_external_weights_stay_external_and_the_originals_whole(cli, target):
    os.mkdir("other")
    onnx.save(model(TEXT, w=W), "m.onnx", save_as_external_data=True, location="out.onnx.data")
    expected = tracer.load("m.onnx")(X)
    cli(f"optimize m.onnx -o {target}")
    assert os.path.getsize(target) < 1000
    assert_same([tracer.load(name)(X) for name in (target, "m.onnx")], [expected, expected])
    os.truncate("out.onnx.data", 10)
    assert target == "m.onnx" or "out.onnx.data, which is truncated" in cli("optimize m.onnx", status=1)


def test_large_weights_are_written_as_protobuf_would(cli):
    before = model(
        "g (float[n,40] x) => (float[n,500] y) { p = MatMul(x, w) y = Mul(p, b) }", w=normal(40, 500), b=normal(500)
    )
    before.graph.initializer[0].doc_string = "a note"
    onnx.save(before, "m.onnx")
    cli("optimize m.onnx -o out.onnx --no-default-passes")
    assert onnx.load("out.onnx").graph.initializer == before.graph.initializer


def test_weights_past_the_limit_of_a_protobuf_go_outside(cli, monkeypatch):
    monkeypatch.setattr(files, "INLINE_LIMIT", 1000)
    w = normal(40, 500)
    onnx.save(model("g (float[n,40] x) => (float[n,500] y) { p = MatMul(x, w) y = Relu(p) }", w=w), "m.onnx")
    cli("optimize m.onnx -o out.onnx --custom-pass-config rename.py --passes rename")
    assert os.path.getsize("out.onnx.data") == w.nbytes
    assert_same(tracer.load("out.onnx")(X), abs(X @ w), atol=1e-4)


@pytest.mark.parametrize("decorator", ["", "@tracer.function"])
def test_export_takes_inputs_by_name(cli, decorator):
    Path("net.py").write_text(f"import tracer\n{decorator}\ndef f(x, y, axis=0):\n    return (x + y).max(axis)\n")
    cli("export net.py:f -o f.onnx --input y:float32[40] --input axis=1 --input", "x: float32[batch, 40]")
    assert onnx.load("f.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert_same(tracer.load("f.onnx")(X, W[0]), (X + W[0]).max(1))


def test_a_gradient_is_exported(cli):
    Path("net.py").write_text("import tracer\nf = tracer.grad(lambda x: (x * x).sum())\n")
    cli("export net.py:f -o f.onnx --input x:float32[n,40]")
    assert_same(tracer.load("f.onnx")(X), X * 2)


NAMED = """from tracer import function, nn
class Model:
    @function
    def predict(self, a, b): return a - b
class Torch(nn.HybridBlock):
    def forward(self, a, b): return a - b
class Gluon(nn.HybridBlock):
    def hybrid_forward(self, F, a, b): return a - b
method, torch, gluon = Model().predict, Torch(), Gluon()
"""


@pytest.mark.parametrize("name", ["method", "torch", "gluon"])
def test_methods_and_blocks_take_inputs_by_name_too(cli, name):
    Path("net.py").write_text(NAMED)
    cli(f"export net.py:{name} -o f.onnx --options fast_math --input b:float32[40],a:float32[n,40]")
    assert_same(tracer.load("f.onnx")(a=X, b=W[0]), X - W[0])


def test_a_fixed_value_ends_where_the_next_input_starts(cli):
    Path("net.py").write_text("def f(x, axes, text, gain): return x.sum(axes) * len(text) * gain")
    cli("export net.py:f --input", "axes=(0, 1), text='a,b=c'; gain=3,x:float32[3,40]")
    assert_same(tracer.load("f.onnx")(X), np.asarray(X.sum() * 15), rtol=1e-4)


@pytest.mark.parametrize("target", ["f", "block"])
@pytest.mark.parametrize(("text", "factor"), [("FALSE", -1), ("no", -1), ("None", -1), ("TRUE", 2), ("On", 2)])
def test_a_truth_is_read_in_any_spelling(cli, target, text, factor):
    Path("net.py").write_text(
        "from tracer import nn\n"
        "def f(x, train=True): return x * 2 if train else -x\n"
        "class Net(nn.HybridBlock):\n    def forward(self, x, train=True): return f(x, train)\n"
        "block = Net()"
    )
    cli(f"export net.py:{target} -o f.onnx --input x:float32[3,40],train={text}")
    assert_same(tracer.load("f.onnx")(X), X * factor)


def test_sizes_written_as_none_are_free_of_each_other(cli):
    Path("net.py").write_text("def f(x): return x * x.shape[1]")
    cli("export net.py:f --input x:float32[none,none]")
    assert_same(tracer.load("f.onnx")(X), X * 40)


def test_a_warning_is_one_line(cli, capsys):
    Path("net.py").write_text("def f(x):\n    print(x)\n    return x")
    assert main("export net.py:f --input x:float32[2]".split()) == 0
    assert re.fullmatch(r"tracer: warning: .*net.py:2: print is left out .*\n", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("optimise m.onnx", "did you mean 'optimize'"),
        ("optimize m.onnx --no-def", "optimize has no flag --no-def"),
        ("optimize m.onnx out.onnx", "'out.onnx' is one word too many"),
    ],
)
def test_a_mistyped_command_says_what_is_wrong(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err


def test_compare_prints_and_saves_a_page(cli):
    assert "Identity" in cli("compare m.onnx -o page.html")
    assert "<html" in Path("page.html").read_text("utf-8")


def test_info_names_versions_and_providers(cli):
    assert np.__version__ in cli("info") and "CPUExecutionProvider" in cli("--version")


@pytest.mark.slow
def test_the_example_runs_from_python_and_from_the_command_line(tmp_path):
    example = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True)
    assert (example.returncode, example.stderr) == (0, "")
    assert "From Python: [ 9. 18. 27.]" in example.stdout and "From the command line: [ 9. 18. 27.]" in example.stdout
