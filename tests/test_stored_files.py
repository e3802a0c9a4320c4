"""Files that a release wrote open in every later one. Those in tests/stored/ are never written again."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tracer import autograd, ir, nn

STORED = Path(__file__).parent / "stored"
TOKENS, TARGETS = np.array([[0, 1, 2], [3, 1, 0]]), np.array([[1.0, -1.0], [0.5, 2.0]])


class Network(nn.HybridBlock):
    """It holds each layer that has parameters, and holds them in each way that gives them a name."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(4, 2)
        self.features = nn.HybridSequential(nn.Conv1D(2, 1), nn.BatchNorm())
        self.heads = [nn.Dense(2), {"last": nn.LayerNorm()}]
        self.params.get("gain", shape=(), init="ones")

    def forward(self, x):
        hidden = self.heads[0](self.features(self.embedding(x)))
        return hidden * self.params.get("gain").data() + self.heads[1]["last"](hidden)


def train(net, trainer):
    with autograd.record():
        losses = nn.L2Loss()(net(TOKENS), TARGETS)
    losses.backward()
    trainer.step(len(TOKENS))


def restored(optimizer):
    (net := Network()).load_parameters(STORED / "parameters-1.safetensors")
    return net, nn.Trainer(net.collect_params(), optimizer)


def test_parameters():
    net, _ = restored("sgd")
    np.testing.assert_allclose(net(TOKENS), [[1.550407, -1.021434], [1.634967, -0.6696383]], rtol=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "rate", "output"), [("sgd", 0.05, [1.570185, -0.8723399]), ("adam", 0.02, [1.559353, -0.9315159])]
)
def test_trainer_states(optimizer, rate, output):
    net, trainer = restored(optimizer)
    trainer.load_states(STORED / f"{optimizer}-1.safetensors")
    train(net, trainer)
    assert trainer.learning_rate == rate
    np.testing.assert_allclose(net(TOKENS)[0], output, rtol=1e-4)


def test_ir_text():
    graph = ir.parse((STORED / "function-1.txt").read_text("utf-8"))
    x = np.array([3.0, -1.0, 9.0])
    assert [y.tolist() for y in ir.run(graph, x)] == [[0.375, 1.125], 1 + 2j, sum(range(65))]
    graphs = [ir.parse(text) for text in (STORED / "primitives-1.txt").read_text("utf-8").split("\n\n")]
    assert len({op for graph in graphs for op in graph.op_counts()}) == 114


@pytest.mark.parametrize("name", ["parameters", "adam"])
def test_a_later_format_is_refused(name, tmp_path):
    net, trainer = restored("adam")
    later = {"numpy-tracer": json.dumps({"version": 2})}
    save_file(load_file(STORED / f"{name}-1.safetensors"), path := tmp_path / "later.safetensors", later)
    with pytest.raises(ValueError, match="has format 2, and this release reads up to 1"):
        (net.load_parameters if name == "parameters" else trainer.load_states)(path)


def test_parameters_that_another_program_wrote(tmp_path):
    save_file({"weight": np.float32([[2, 3]])}, path := tmp_path / "foreign.safetensors", {"format": "pt"})
    (dense := nn.Dense(1, use_bias=False)).load_parameters(path)
    assert dense(np.ones((1, 2))) == 5


def holding(array):
    block = nn.Block()
    block.params.get("weight", shape=array.shape, dtype=array.dtype).set_data(array)
    return block


SMALL_FLOATS = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu".split()


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdF", ">f4", *(getattr(ml_dtypes, name) for name in SMALL_FLOATS)])
def test_each_dtype_that_is_written_is_read(dtype, tmp_path):
    array = np.array([[1, 2], [4, 8]]).astype(dtype)
    holding(array).save_parameters(path := tmp_path / "net")
    (same := holding(np.ones_like(array))).load_parameters(path)
    assert same.params.get("weight").data().tobytes() == array.tobytes()
    (wide := holding(np.ones((2, 2), complex))).load_parameters(path, cast_dtype=True)
    assert np.array_equal(wide.params.get("weight").data(), array.astype(complex))


def test_trainer_states_of_bfloat16_are_read(tmp_path):
    weight = np.array([1.5, -2], ml_dtypes.bfloat16)
    first, second = (nn.Trainer(holding(weight).collect_params(), "sgd", {"momentum": 0.9}) for _ in range(2))
    first._states[0] = (weight,)
    first.save_states(tmp_path / "states")
    second.load_states(tmp_path / "states")
    assert [(x.dtype, x.tolist()) for x in second._states[0]] == [(weight.dtype, [1.5, -2])]


def test_a_dtype_that_could_not_be_read_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="weight is complex128, which safetensors lacks"):
        holding(np.ones(2, complex)).save_parameters(tmp_path / "net")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", [("sgd", {}), ("sgd", {"momentum": 0.9}), ("adam", {"wd": 0.1})], ids=str)
def test_a_compiled_step_goes_on_from_what_is_loaded(settings, tmp_path):
    (net := nn.Dense(2, in_units=3)).initialize()
    trainer = nn.Trainer(net.collect_params(), *settings)
    step = trainer.compile(net, nn.L2Loss(), strict=True)

    def after_a_step():
        step(TOKENS, TARGETS)
        return net.weight.data().tolist()

    for _ in ("with no state yet", "with one"):
        net.save_parameters(tmp_path / "net")
        trainer.save_states(tmp_path / "trainer")
        wanted = after_a_step()
        trainer.set_learning_rate(5)
        net.load_parameters(tmp_path / "net")
        trainer.load_states(tmp_path / "trainer")
        assert after_a_step() == wanted


def test_states_that_do_not_fit_change_nothing():
    net, sgd = restored("sgd")
    own, states = list(net.collect_params().values()), STORED / "adam-1.safetensors"
    for trainer, path, message in [
        (sgd, states, "optimizer: adam there, but sgd here"),
        (sgd, STORED / "parameters-1.safetensors", "holds parameters, not trainer states"),
        (nn.Trainer(own[1:], "adam"), states, "parameters: 12 there, but 11 here"),
        (nn.Trainer(own[::-1], "adam"), states, "position 0 does not fit"),
        (nn.Trainer(Network().collect_params(), "adam"), states, "load_parameters first"),
    ]:
        rate = trainer.learning_rate
        with pytest.raises(ValueError, match=message):
            trainer.load_states(path)
        assert trainer.learning_rate == rate
