"""The examples run, with nothing downloaded."""

import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from comparing import assert_same

EXAMPLES = Path(__file__).parents[1] / "examples"
VOCABULARY, WIDTH, LAYERS, HEADS, POSITIONS = 101, 24, 2, 3, 48
PROMPT = [5, 17, 99, 0, 42]
# Each layer reorders several float32 sums, of values near 1.
TOLERANCE = 256 * np.finfo(np.float32).eps


def test_demo_shows_three_uses(tmp_path):
    demo = subprocess.run([sys.executable, EXAMPLES / "demo.py"], cwd=tmp_path, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert "Warning" not in demo.stderr
    timed, _, rest = demo.stdout.partition("Traced")
    traced, _, optimized = rest.partition("Optimized")
    assert "x as fast" in timed
    assert (traced.count("= tanh("), optimized.count("= tanh(")) == (2, 1)
    assert "Plain onnxruntime runs the file" in optimized
    assert not list(tmp_path.iterdir())


def test_the_optimizer_folds_a_product_and_cancels_transposes(capsys):
    example = types.SimpleNamespace(**runpy.run_path(str(EXAMPLES / "optimizer.py")))
    assert "add_constants(8.9) = 66.57" in capsys.readouterr().out
    for function, argument, op in [
        (example.add_constants, 8.9, "multiply"),
        (example.transpose_twice, np.ones((30, 40)), "transpose"),
        (example.growth, np.ones(3), "log"),
    ]:
        concrete = function.get_concrete_function(argument)
        assert op in concrete.traced.op_counts() and op not in concrete.optimized.op_counts()


@pytest.fixture
def gpt2():
    """Loaded anew, so that each test counts its own traces."""
    return types.SimpleNamespace(**runpy.run_path(str(EXAMPLES / "gpt2.py")))


@pytest.fixture
def tiny(gpt2):
    """A configuration and random weights for it."""
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    shapes |= {"ln_f.weight": (WIDTH,), "ln_f.bias": (WIDTH,)}
    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    for layer in range(LAYERS):
        for name, shape in block.items():
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    # Biases as large as the rest would make the model repeat one token, whatever it had read.
    weights = {
        name: rng.standard_normal(shape, dtype=np.float32) * (0.02 if name.endswith("bias") else 0.5)
        for name, shape in shapes.items()
    }
    return gpt2.Config(LAYERS, HEADS, WIDTH, POSITIONS, 1e-5), weights


def test_gpt2_picks_the_same_tokens_in_at_most_four_traces(gpt2, tiny):
    plain, compiled = gpt2.GPT2(*tiny), gpt2.CompiledGPT2(*tiny)
    for _ in range(2):
        wanted = gpt2.generate(plain, PROMPT, 30).tokens
        assert len(set(wanted)) > 5
        assert gpt2.generate(compiled, PROMPT, 30).tokens == wanted
    assert 1 <= compiled.forward.trace_count <= 4
    assert_same(compiled.position, plain.position)
    assert_same((compiled.keys, compiled.values), (plain.keys, plain.values), TOLERANCE, TOLERANCE)


@pytest.mark.parametrize("model", ["GPT2", "CompiledGPT2"])
def test_gpt2_cache_stands_for_the_tokens_already_read(gpt2, tiny, model):
    stepwise = getattr(gpt2, model)(*tiny)
    stepwise.forward(np.array(PROMPT[:-1]))
    logits = stepwise.forward(np.array(PROMPT[-1:]))
    assert logits.dtype == np.float32
    assert_same(logits, gpt2.GPT2(*tiny).forward(np.array(PROMPT)), TOLERANCE, TOLERANCE)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_gpt2_exports_a_file_that_generates(gpt2, tiny, tmp_path):
    gpt2.export(*tiny, path := tmp_path / "gpt2.onnx")
    assert gpt2.generate_from_file(path, PROMPT, 30) == gpt2.generate(gpt2.GPT2(*tiny), PROMPT, 30).tokens


def test_gpt2_names_the_extra_that_it_needs(gpt2, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(SystemExit, match=r"needs huggingface_hub.*\[gpt2\]"):
        gpt2.load_pretrained()


@pytest.mark.parametrize("format", ["int8", "bfloat16", "float16"])
def test_the_chat_model_reads_narrow_weights_in_place(format):
    chat, random = types.SimpleNamespace(**runpy.run_path(str(EXAMPLES / "chat.py"))), np.random.default_rng(0)
    shapes = {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (rows, WIDTH) for name, rows in zip("qkvo", (WIDTH, 8, 8, WIDTH))}
    shapes |= {f"layers.0.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    weights = {name: random.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    config = chat.Config(1, 6, 2, WIDTH, 1e-5, 1e4, 0)
    compiled, whole = chat.CompiledSmolLM(config, weights, format), chat.SmolLM(config, weights, format)
    logits = [compiled.forward(np.array([token])) for token in PROMPT][-1]
    assert_same(logits, whole.forward(np.array(PROMPT)), TOLERANCE, TOLERANCE)
    assert_same(logits, chat.SmolLM(config, weights, "float32").forward(np.array(PROMPT)), atol=0.02)
    assert f"over [{VOCABULARY}, {WIDTH}]" not in chat.CompiledSmolLM.forward.explain(compiled, np.array([1]))


@pytest.mark.slow
def test_the_solvers_run_compiled(capsys, as_shipped):
    runpy.run_path(str(EXAMPLES / "solvers.py"), run_name="__main__")
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == ["solve_ivp", "minimize"]


@pytest.mark.slow
def test_the_fit_of_an_ode_finds_its_rates(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["fit_ode.py", "--plot", str(plot := tmp_path / "fit.png")])
    truth = runpy.run_path(str(EXAMPLES / "fit_ode.py"), run_name="__main__")["TRUTH"]
    fitted = [float(line[20:].split()[0]) for line in capsys.readouterr().out.splitlines()[:-1]]
    np.testing.assert_allclose(fitted, truth, rtol=0.1)
    assert plot.read_bytes().startswith(b"\x89PNG")
