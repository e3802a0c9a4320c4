"""Blocks, their parameters, training, and files."""

import copy
import os
import pickle

import numpy as np
import pytest
from platforms import on_posix
from safetensors.numpy import load_file

import tracer
from tracer import autograd, nn

RANDOM = np.random.default_rng(0)
X, LABELS = RANDOM.normal(size=(6, 4)), RANDOM.integers(0, 3, 6)


def mlp(width=5):
    net = nn.HybridSequential(nn.Dense(width, "relu"), nn.Dropout(0.25), nn.BatchNorm(), nn.Dense(3))
    net.initialize(nn.init.Xavier())
    return net


def values(net):
    return [p.data().copy() for p in net.collect_params().values()]


def backward(net, x=X, labels=LABELS):
    with autograd.record():
        losses = nn.SoftmaxCrossEntropyLoss()(net(x), labels)
    losses.backward()
    return losses


def trained(make, mode, batches):
    np.random.seed(0)
    net = make()
    trainer = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01})
    step = trainer.compile(net, nn.SoftmaxCrossEntropyLoss(), strict=True)
    net.hybridize(mode == "hybrid", strict=True)
    for x, labels in batches:
        if mode == "step":
            step(x, labels)
        else:
            backward(net, x, labels)
            trainer.step(len(x))
        trainer.set_learning_rate(trainer.learning_rate / 2)
    assert step.trace_count == (len({len(x) for x, _ in batches[:2]}) if mode == "step" else 0)
    return values(net)


def assert_trains_alike(make, mode, batches):
    for want, got in zip(trained(make, "eager", batches), trained(make, mode, batches), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("mode", ["hybrid", "step"])
def test_training_gives_the_same_numbers_compiled(mode):
    assert_trains_alike(mlp, mode, [(X, LABELS)] * 3)


class Recurrent(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Dense(3, "tanh", in_units=3), nn.Dense(3, in_units=3)]
        self.embedding = nn.Embedding(3, 3)
        self.initialize(nn.init.Xavier())

    def forward(self, x):
        state = self.embedding(np.arange(len(x)) % 3)
        for step in range(x.shape[1]):
            state = self.layers[0](state + x[:, step : step + 1].astype(np.float32))
        return self.layers[1](state) if x[0, 0] > 0 else state


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["hybrid", "step"])
def test_loops_branches_and_batches_of_any_size_train_alike(mode):
    assert_trains_alike(Recurrent, mode, [(X[n:] * (-1) ** n, LABELS[n:]) for n in range(4)])


def test_a_block_works_under_grad():
    net = nn.Dense(2, "tanh", in_units=4)
    net.initialize(nn.init.Normal(1))
    given = {name: p.data() for name, p in net.collect_params().items()}
    by_name, by_input = tracer.grad(lambda given, x: net.call_with(given, x).sum(), (0, 1))(given, X)
    x = autograd.variable(X)
    with autograd.record():
        y = net(x)
    y.backward()
    np.testing.assert_allclose(by_input, x.grad, atol=1e-5)
    np.testing.assert_allclose(by_name[net.weight.name], net.weight.grad(), atol=1e-5)
    zeros = {net.weight.name: np.zeros((2, 4), np.float32)}
    assert not net.call_with(zeros, X).any() and net(X).any()


def test_what_cannot_be_compiled_is_recorded_with_a_warning():
    class Keeps(nn.HybridBlock):
        def forward(self, x):
            self.hidden = x * x
            return x

    block, x = Keeps(), autograd.variable(X)
    block.hybridize()
    with autograd.record(), pytest.warns(tracer.FallbackWarning, match="stores an array"):
        y = block(x) + block.hidden
    y.backward()
    np.testing.assert_allclose(x.grad, 1 + 2 * X)


def test_names_children_and_sharing_follow_gluon():
    net = nn.Sequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(4), Recurrent())
        net.add(nn.Dense(4, params=net[0].params))
    assert [name for name, _ in net.named_blocks()] == ["", "0", "1", "1.layers.0", "1.layers.1", "1.embedding", "2"]
    assert list(net.collect_params(".*dense0")) == ["net_dense0_weight", "net_dense0_bias"]
    assert net[2].weight is net[0].weight and len(net.collect_params()) == 7
    assert (len(net[:2]), net[-1]) == (2, list(net)[2])
    assert "(layers.0): Dense(3 -> 3, tanh)" in repr(net)


def test_shapes_are_inferred_once_and_mistakes_are_named(capsys):
    net = nn.Dense(3)
    with pytest.raises(RuntimeError, match="initialize"):
        net(X)
    net.initialize()
    with pytest.raises(RuntimeError, match="not known yet"):
        net.weight.data()
    net.summary(X)
    assert "Total: 15 parameters" in capsys.readouterr().out
    assert (net(X).dtype, net.weight.shape) == (np.float32, (3, 4))
    net.hybridize()
    with pytest.raises(ValueError, match=r"has shape \(3, 4\), but shape \(3, 2\)"):
        net(X[:, :2])
    for labels in (LABELS + 1, LABELS - 1):
        with pytest.raises(IndexError):
            nn.SoftmaxCrossEntropyLoss()(X[:, :3], labels)
    with pytest.raises(RuntimeError, match="backward"):
        nn.Trainer(net.collect_params(), "sgd").step(1)
    with pytest.raises(TypeError, match="learning_rte"):
        nn.Trainer(net.collect_params(), "adam", {"learning_rte": 1})


def test_gluons_operators_infer_shapes_and_draw_alike_compiled_or_not():
    class Noisy(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(0, 2), allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            y = F.dot(x, weight) + F.random.uniform(shape=(6, 2))
            return F.softmax(F.concat(F.sigmoid(y), F.ones((6, 1)), dim=1))

    results = []
    for is_hybrid in (False, True):
        np.random.seed(0)
        (block := Noisy()).initialize()
        block.hybridize(is_hybrid, strict=True)
        results.append(block(nn.nd.array(X.tolist())))
    assert (results[0].shape, results[0].dtype) == ((6, 3), np.float32)
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_initializers_have_their_spread():
    def drawn(init):
        (parameter := nn.Parameter(shape=(200, 100))).initialize(init)
        return parameter.data()

    np.random.seed(0)
    assert drawn(nn.init.Xavier(magnitude=6)).max() == pytest.approx(0.2, rel=0.01)
    assert drawn(nn.init.Normal(3)).std() == pytest.approx(3, rel=0.02)
    assert drawn(nn.init.Uniform(2)).min() == pytest.approx(-2, rel=0.01)
    assert (drawn(nn.init.Constant(7)) == 7).all()


def test_modes_govern_dropout_and_batch_norm():
    norm, ones = nn.BatchNorm(), np.ones((50, 40), np.float32)
    norm.initialize()
    np.random.seed(0)
    with autograd.train_mode():
        dropped, normal = nn.Dropout(0.75)(ones), norm(X)
    assert set(dropped.flat) == {0, 4} and dropped.mean() == pytest.approx(1, abs=0.1)
    assert nn.Dropout(0.75)(ones) is ones
    np.testing.assert_allclose(normal.std(axis=0), 1, rtol=1e-4)
    np.testing.assert_allclose(norm(X), (X - 0.1 * X.mean(0)) / np.sqrt(0.9 + 0.1 * X.var(0) + 1e-5), rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"clip_gradient": 3.5}, [-3, -3.5]), ({"clip_global_norm": 1}, [-0.6, -0.8]), ({"rescale_grad": 2}, [-6, -8])],
)
def test_gradients_are_divided_and_then_clipped(settings, expected):
    (weight := nn.Parameter(shape=2)).initialize("zeros")
    with autograd.record():
        y = weight.data() * [6, 8]
    y.backward()
    nn.Trainer([weight], "sgd", {"learning_rate": 1, **settings}).step(2)
    np.testing.assert_allclose(weight.data(), expected)


@on_posix
def test_a_parameter_file_keeps_its_permissions_and_only_a_file_is_replaced(tmp_path):
    (net := mlp())(X)
    (path := tmp_path / "private").touch(0o600)
    net.save_parameters(path)
    assert path.stat().st_mode & 0o777 == 0o600 and load_file(path)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a plain file"):
        net.save_parameters(pipe)
    assert pipe.is_fifo() and sorted(tmp_path.iterdir()) == [pipe, path]


def test_files_hold_parameters_and_a_misfit_changes_nothing(tmp_path):
    net, path = mlp(), tmp_path / "net.safetensors"
    backward(net)
    net[0].weight.set_data(np.arange(20).reshape(4, 5).T)
    net.save_parameters(path)
    assert load_file(path)["0.weight"][1].tolist() == [1, 6, 11, 16]
    (fresh := mlp()).load_parameters(path)
    np.testing.assert_array_equal(fresh(X), net(X))
    for other, message in ((mlp(7), r"0.weight has shape \(5, 4\)"), (mlp()[:3], "has no 3.bias")):
        other(X)
        before = values(other)
        with pytest.raises(ValueError, match=message):
            other.load_parameters(path)
        assert all(map(np.array_equal, before, values(other)))
    with pytest.raises(RuntimeError, match="not known yet"):
        mlp().save_parameters(path)
    assert [*tmp_path.iterdir()] == [path] and len(load_file(path)) == 8
    path.write_bytes(b"not tensors")
    with pytest.raises(ValueError, match="not a safetensors file"):
        net.load_parameters(path)


def test_a_network_and_its_trainer_survive_pickle():
    net = mlp()[3:]
    trainer = nn.Trainer(net.collect_params(), "adam")
    backward(net)
    trainer.step(6)
    net.hybridize(strict=True)
    expected = net(X)
    np.testing.assert_array_equal(copy.deepcopy(net)(X), expected)
    for each, its_trainer in (pair := pickle.loads(pickle.dumps((net, trainer))), (net, trainer)):
        each.hybridize(False)
        backward(each)
        its_trainer.step(6)
    assert all(map(np.array_equal, values(net), values(pair[0])))


def test_gluons_names_for_operators():
    F, a, b = nn.nd, np.arange(1.0, 13).reshape(2, 3, 2), np.array([2.0, 3.0])

    def run(a, b):
        named = F.broadcast_plus, F.broadcast_minus, F.broadcast_power, F.broadcast_mod, F.broadcast_minimum
        products = F.batch_dot(a, a, transpose_a=True), F.batch_dot(a, a, transpose_b=True)
        return [*(op(a, b) for op in named), *products, F.rsqrt(a), F.one_hot(b, 4), F.BlockGrad(b)]

    products = np.einsum("bki,bkj->bij", a, a), np.einsum("bik,bjk->bij", a, a)
    wanted = [a + b, a - b, a**b, a % b, np.minimum(a, b), *products, a**-0.5, np.eye(4, dtype=np.float32)[2:], b]
    for function in (run, tracer.function(run, strict=True)):
        for got, want in zip(function(a, b), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-15, strict=True)
    assert tracer.grad(lambda b: (F.BlockGrad(b) * b).sum())(b).tolist() == b.tolist()
