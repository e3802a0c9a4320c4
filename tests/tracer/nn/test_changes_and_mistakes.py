"""Networks that are tied, changed or misused give the right value or a clear error."""

import numpy as np
import pytest

import tracer
from tracer import autograd, nn

X, Y = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
F = nn.nd


def trained(net, mode, between=lambda trainer: None):
    """The parameters after three steps."""
    np.random.seed(0)
    net.initialize(nn.init.Normal(0.5))
    trainer, loss = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}), nn.L2Loss()
    step = trainer.compile(net, loss, strict=True)
    net.hybridize(mode == "hybrid", strict=True)
    for _ in range(3):
        if mode == "step":
            step(X, Y)
        else:
            with autograd.record():
                losses = loss(net(X), Y)
            losses.backward()
            trainer.step(len(X))
        between(trainer)
    return np.concatenate([p.data().ravel() for p in net.collect_params().values()])


def test_a_replaced_parameter_gives_way_to_the_new_one(tmp_path):
    first, second = nn.Dense(3, in_units=3), nn.Dense(3, in_units=3)
    first.weight = tied = second.weight
    first.bias = bias = nn.Parameter("bias", shape=3)
    second.bias = None
    assert list(first.collect_params().values()) == [tied, bias]
    assert list(nn.Sequential(first, second).collect_params().values()) == [tied, bias]
    first.initialize()
    first.save_parameters(path := tmp_path / "first.safetensors")
    (fresh := nn.Dense(3)).load_parameters(path)
    np.testing.assert_array_equal(fresh(X), first(X))
    del first.bias
    assert list(first.collect_params().values()) == [tied]


def test_children_share_what_their_parent_shares():
    def network(**naming):
        net = nn.HybridSequential(**naming)
        with net.name_scope():
            net.add(nn.Dense(2), inner := nn.HybridSequential())
            with inner.name_scope():
                inner.add(nn.Dense(2))
        return net

    first = network()
    second = network(params=first.collect_params())
    assert list(second.collect_params().values()) == list(first.collect_params().values())


def test_nothing_is_lost_to_a_name_that_is_taken():
    block = nn.Block()
    block.a, block.b, block.c = nn.Parameter("weight_2"), nn.Parameter(), nn.Parameter()
    block.params.get("a")
    block.child = nn.Dense(1)
    block.register_child(nn.Dense(1), "child")
    assert len(block.collect_params()) == 8
    net = nn.Sequential()
    net.register_child(nn.ReLU(), "1")
    net.add(nn.Flatten())
    assert len(net) == 2


def test_a_summary_counts_a_scalar(capsys):
    block = nn.Block()
    block.params.get("gain", shape=())
    block.summary()
    assert "Total: 1 parameters" in capsys.readouterr().out


def test_momentum_may_be_turned_on_after_compiling():
    def turn_on(trainer):
        trainer.optimizer.momentum = 0.9

    np.testing.assert_allclose(trained(nn.Dense(3), "step", turn_on), trained(nn.Dense(3), "eager", turn_on), atol=1e-6)


class Averages(nn.HybridBlock):
    def __init__(self, differentiable=False):
        super().__init__()
        self.dense = nn.Dense(3)
        self.mean = self.params.get("mean", shape=3, differentiable=differentiable)

    def forward(self, x):
        y = self.dense(x) * self.mean.data()
        self.mean.set_data(self.mean.data() * 0.5 + y.mean(0))
        return y * self.mean.data()


@pytest.mark.parametrize("mode", ["hybrid", "step"])
def test_set_data_compiles_and_passes_no_gradient(mode):
    np.testing.assert_allclose(trained(Averages(), mode), trained(Averages(), "eager"), atol=1e-6)
    with pytest.raises(tracer.TraceError, match="sets the data of a parameter"):
        trained(Averages(differentiable=True), mode)


@pytest.mark.parametrize("mode", ["eager", "step"])
def test_a_backward_hook_is_silent_if_the_output_is_not_used(mode):
    class Stores(nn.HybridBlock):
        def forward(self, x, box):
            box.append(x * x)
            return x + 1

    class Outer(nn.HybridBlock):
        def forward(self, x):
            self.inner(self.dense(x), box := [])
            return box[0]

    net, fired = Outer(), []
    net.dense, net.inner = nn.Dense(3), Stores()
    for block in (net, net.inner):
        block.register_backward_hook(lambda block, *_: fired.append(block))
    plain = nn.Sequential(nn.Dense(3), square := nn.Block())
    square.forward = np.square
    np.testing.assert_allclose(trained(net, mode), trained(plain, "eager"), atol=1e-5)
    assert fired == [net] * 3


def test_a_view_that_is_looked_at_in_a_pause_keeps_its_gradient():
    x = autograd.variable(np.arange(3.0))
    with autograd.record():
        view = (whole := x + 0)[1:]
        whole *= 2
        with autograd.pause():
            assert view.tolist() == [2, 4]
        y = view.sum() + x.sum()
    y.backward()
    assert x.grad.tolist() == [1, 3, 3]


def test_weights_are_not_paired_with_other_samples():
    weights, labels = np.array([[1.0, 0, 0], [0, 0, 2], [0, 3, 0]]), np.zeros((3, 3), int)
    assert nn.L1Loss()(np.ones(3), np.zeros(3), weights[:, :1]).tolist() == [1, 0, 0]
    losses = nn.SoftmaxCrossEntropyLoss()(np.zeros((3, 3, 2)), labels, weights)
    np.testing.assert_allclose(losses, np.log(2) * weights.mean(1))


def test_a_loss_exports_with_labels_in_a_column(tmp_path):
    for loss, pred in ((nn.L2Loss(), X[:, 0]), (nn.SoftmaxCrossEntropyLoss(), X)):
        labels = np.ones((4, 1), np.float32)
        loss.export(path := tmp_path / "loss.onnx", pred, labels)
        np.testing.assert_allclose(tracer.load(path)(pred[:1], labels[:1]), loss(pred[:1], labels[:1]), rtol=1e-5)


def test_unsigned_integers_do_not_wrap_around():
    pixels = np.array([[1, 30]], np.uint8)
    assert nn.L2Loss()(pixels, pixels[:, ::-1]).tolist() == [420.5]
    for operator in (F.sigmoid, F.softmax, F.log_softmax):
        np.testing.assert_array_equal(operator(pixels), operator(pixels.astype(np.float32)), strict=True)


def test_dot_sums_over_the_first_axis_as_in_gluon():
    stack = np.arange(27.0).reshape(3, 3, 3)
    np.testing.assert_allclose(F.dot(X, stack), np.einsum("ik,kjl->ijl", X, stack))


def called(block, x):
    block.initialize()
    with autograd.train_mode():
        return block(x)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.SoftmaxCrossEntropyLoss()(np.ones((2, 3, 4)), np.ones((3, 2))), ValueError, "one class for each"),
        (lambda: nn.L2Loss()(X[:, :1], Y[:, :1], np.ones((4, 3))), ValueError, "sample_weight has shape"),
        (lambda: F.reshape(np.ones((2, 3, 4)), (0, -2)), ValueError, "takes 0 and -1"),
        (lambda: called(nn.BatchNorm(8), X), ValueError, "axis=8"),
        (lambda: called(nn.LayerNorm(8), X), ValueError, "axis=8"),
        (lambda: called(nn.BatchNorm(), X[:0]), ValueError, "batch is empty"),
        (lambda: nn.Trainer(nn.Dense(1), "sgd"), TypeError, "collect_params"),
        (lambda: nn.Trainer(nn.Dense(1).params, "sgd", 0.1), TypeError, "learning_rate"),
        (lambda: nn.Dense(1, params=nn.Dense(1).weight), TypeError, "of another block"),
        (lambda: nn.Dense(1, prefix="a_").params["weight"], KeyError, "a_weight"),
        (lambda: setattr(autograd.variable(X), "shape", (12,)), AttributeError, "cannot be set"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("module", [nn, nn.nd, nn.init, nn.loss, autograd])
def test_modules_list_only_their_public_names(module):
    assert set(dir(module)) <= set(vars(module))
    assert not {"np", "Any", "as_input", "resolved", "structure", "tape"} & set(dir(module))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda labels: nn.SoftmaxCrossEntropyLoss()(X, labels),
        lambda labels: F.Embedding(labels, X),
        lambda labels: F.one_hot(labels, 3),
    ],
    ids=["loss", "embedding", "one_hot"],
)
def test_labels_in_floats_are_whole_numbers(function, compiled):
    labels, called = np.float32([0, 2, 1, 1]), tracer.function(function, strict=True) if compiled else function
    np.testing.assert_allclose(called(labels), function(labels.astype(int)), rtol=1e-6)
    for labels[0] in (0.9, -0.5, np.nan):
        with pytest.raises(ValueError, match="not a whole number"):
            called(labels)
