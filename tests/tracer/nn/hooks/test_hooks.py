"""Hooks do the same on the tape, in a hybridized block and in a compiled step."""

import types
import warnings

import numpy as np
import pytest

import tracer
from tracer import autograd, nn

X, Y = np.random.default_rng(0).normal(size=(2, 4, 2)).astype(np.float32)


def network():
    np.random.seed(0)
    net = nn.HybridSequential(nn.Dense(3, "tanh"), nn.Dense(2))
    net.initialize(nn.init.Xavier())
    return net


def stepper(net, mode):
    trainer, loss = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5}), nn.L2Loss()
    if mode == "step":
        return trainer.compile(net, loss, strict=True)
    net.hybridize(mode == "hybrid", strict=True)

    def step(x, y):
        with autograd.record():
            losses = loss(net(x), y)
        losses.backward()
        trainer.step(len(x))
        return losses.asnumpy()

    return step


def story(mode):
    """Hooks that watch, replace, write in place, and add and remove hooks."""
    net, log = network(), []
    step = stepper(net, mode)

    def watcher(name):
        def hook(block, *given):
            arrays = [x for part in given for x in (part if isinstance(part, tuple) else [part])]
            assert all(type(x) is np.ndarray for x in arrays)
            log.append((name, np.concatenate([x.ravel() for x in arrays])))

        return hook

    def once(block, inputs, output):
        handle.remove()
        net[1].register_forward_pre_hook(watcher("late"))
        net[1].register_backward_hook(lambda block, inputs, outputs: (inputs[0] * 2,))

    def ablate(block, inputs, output):
        log.append(("ablate", output.copy()))
        output[:, 0] = 0

    net.register_forward_pre_hook(lambda block, inputs: inputs[0] + 1)
    handle = net[0].register_forward_hook(once)
    net[0].register_forward_hook(ablate)
    net[0].register_backward_hook(watcher("back 0"))
    net.register_backward_hook(watcher("back net"))
    net[1].register_forward_hook(lambda block, inputs, output: output**2 + inputs[0][:, 1:])
    for _ in range(2):
        log.append(("loss", step(X, Y)))
    return log + [("weight", p.data()) for p in net.collect_params().values()]


@pytest.mark.parametrize("mode", ["hybrid", pytest.param("step", marks=pytest.mark.slow)])
def test_hooks_fire_alike_compiled_or_not(mode):
    expected, found = story("eager"), story(mode)
    assert [name for name, _ in found[:10]] == ["ablate", "late", "back 0", "back net", "loss"] * 2
    for (name, want), (other, got) in zip(expected, found, strict=True):
        assert name == other
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6)


def test_a_replacement_has_its_true_gradient():
    layer, x = nn.Activation("tanh"), autograd.variable(X)
    layer.register_forward_hook(lambda block, inputs, output: output * inputs[0])
    with autograd.record():
        y = layer(x)
    y.backward()
    np.testing.assert_allclose(x.grad, np.tanh(X) + X / np.cosh(X) ** 2, rtol=1e-5)


def test_hooks_come_and_go_and_leave_nothing_in_the_graph():
    net, seen = network(), []
    compiled = tracer.function(lambda x: net(x), strict=True)
    plain = compiled(X)
    with net[1].register_forward_hook(lambda block, inputs, output: seen.append(output) or -output):
        np.testing.assert_allclose(compiled(X), -plain, rtol=1e-6)
    with net[1].register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        compiled(X)
    np.testing.assert_array_equal(compiled(X), plain)
    assert (len(seen), compiled.trace_count) == (1, 2)
    assert "callback" not in compiled.get_concrete_function(X).traced.op_counts()


def test_a_hook_keeps_writes_to_arguments():
    class Fills(nn.HybridBlock):
        def forward(self, x, cache):
            x += 1
            cache["last"] = x * 2
            return x.sum()

    block, x, cache = Fills(), np.zeros(2), {}
    block.hybridize(strict=True)
    block.register_forward_pre_hook(lambda *_: None)
    assert (block(x, cache), x.tolist(), cache["last"].tolist()) == (2, [1, 1], [2, 2])


@pytest.mark.parametrize(
    ("hook", "error", "message"),
    [
        (lambda block, inputs, output: output[:1], ValueError, "keep the shape"),
        (lambda block, inputs, output: (output, output), ValueError, "2 values in place of 1"),
        (lambda block, inputs, output: output * np.random.rand(), tracer.TraceError, "no gradient passes through"),
    ],
)
def test_a_bad_replacement_is_named(hook, error, message):
    net = network()
    net[0].register_forward_hook(hook)
    with pytest.raises(error, match=message):
        stepper(net, "eager")(X, Y)


def test_the_recorder_keeps_each_layers_statistics():
    net = nn.Sequential(nn.ReLU())
    with nn.Recorder(net, bins=2, limits=(0, 2)) as recorder:
        net(np.array([[-1.0, 0.5], [-2.0, 7.5]]))
    net(X)
    assert (recorder.means, recorder.dead) == ({"0": [2.0]}, {"0": [0.5]})
    assert recorder.deviations["0"] == [np.std([0, 0, 0.5, 7.5])]
    assert recorder.histograms["0"][0].tolist() == [3, 1]


@pytest.mark.parametrize("mode", ["eager", "hybrid", "step"])
def test_a_replacement_cannot_keep_a_parameter_from_its_gradient(mode):
    net, adapter = network(), nn.Dense(2, in_units=2)
    adapter.initialize()
    adapter.hybridize(mode == "hybrid")
    step = stepper(net, mode)
    with net.register_forward_pre_hook(lambda block, inputs: inputs[0] + adapter(inputs[0])):
        assert net(X).shape == Y.shape
        with pytest.raises(tracer.TraceError, match="computes with a trained parameter"):
            step(X, Y)
    with net.register_forward_hook(lambda block, inputs, output: output * 0 + tracer.stop_gradient(adapter(X))):
        np.testing.assert_allclose(step(X, Y), nn.L2Loss()(adapter(X), Y), rtol=1e-5)


class Keeper:
    def keep(self, block, inputs, output):
        self.kept = output


KEPT = None


def keeping(where):
    """A hook, and a function that gives what it last kept."""
    table, log, keeper, buffer, cell = {}, [], Keeper(), np.zeros((4, 3), np.float32), None

    def in_cell(block, inputs, output):
        nonlocal cell
        cell = output

    def in_global(block, inputs, output):
        global KEPT
        KEPT = output

    def on_block(block, inputs, output):
        block.kept = output

    return {
        "dict": (lambda block, inputs, output: table.update(h=output), lambda net: table["h"]),
        "list": (lambda block, inputs, output: log.append(output), lambda net: log[-1]),
        "array": (lambda block, inputs, output: np.copyto(buffer, output), lambda net: buffer),
        "object": (keeper.keep, lambda net: keeper.kept),
        "cell": (in_cell, lambda net: cell),
        "global": (in_global, lambda net: KEPT),
        "block": (on_block, lambda net: net[0].kept),
    }[where]


@pytest.mark.parametrize("where", ["dict", "list", "array", "object", "cell", "global", "block"])
def test_a_call_reads_what_its_hook_has_just_kept(where):
    net, (hook, kept) = network(), keeping(where)

    def features(x):
        net(x)
        return kept(net) * 2

    with net[0].register_forward_hook(hook):
        wanted = features(X)
    decorated = tracer.function(features)
    net.register_forward_hook(lambda block, inputs, output: None)
    np.testing.assert_array_equal(decorated(Y), wanted)
    net[0].register_forward_hook(hook)
    with pytest.warns(tracer.FallbackWarning, match="which a hook may change"):
        np.testing.assert_array_equal(decorated(Y), net[0](Y) * 2)
    with pytest.raises(tracer.TraceError, match="which a hook may change"):
        tracer.grad(lambda x: features(x).sum())(X)


def test_a_call_and_its_hook_may_store_in_different_places():
    net, keeper, log = network(), Keeper(), []
    keeper.calls = 0
    net[0].register_forward_hook(keeper.keep)
    net[0].register_forward_hook(lambda block, inputs, output: log.append(keeper.calls))

    @tracer.function(strict=True)
    def counted(x):
        keeper.calls += 1
        log.append("call")
        return net(x)

    counted(X), counted(X)
    assert log == ["call", 1, "call", 2]


def test_hooks_see_the_values_of_call_with():
    net, seen = network(), []
    net(X)
    values = {name: p.data().copy() for name, p in net.collect_params().items()}
    doubled = {name: x * 2 for name, x in values.items()}

    def total(values):
        return net.call_with(values, X).sum()

    with net[1].register_forward_hook(lambda block, inputs, output: seen.append(block.weight.data().copy())):
        total(doubled), tracer.function(total, strict=True)(doubled), tracer.grad(total)(doubled)
    np.testing.assert_array_equal(seen, [net[1].weight.data() * 2] * 3)
    net[1].register_forward_hook(lambda block, inputs, output: output * block.weight.data().sum())
    np.testing.assert_allclose(tracer.function(total, strict=True)(doubled), total(doubled), rtol=1e-5)
    with pytest.raises(tracer.TraceError, match="trained parameter"):
        tracer.grad(total)(values)
    with autograd.record(), pytest.raises(tracer.TraceError, match="trained parameter"):
        total({name: autograd.variable(x) for name, x in values.items()})


def test_a_replacement_from_what_the_function_stored_does_not_lose_its_gradient():
    net, shared = network(), types.SimpleNamespace(gain=np.float32(1))
    net[0].register_forward_hook(lambda block, inputs, output: output * shared.gain)

    def total(gain):
        shared.gain = gain
        return net(X).sum()

    with pytest.raises(tracer.TraceError, match="it reads `gain`, which the function has set"):
        tracer.grad(total)(np.float32(2))


def test_roots_of_sizes_and_powers_of_constants_compile_after_a_hook():
    net, schedule = network(), types.SimpleNamespace(step=0)
    net[0].register_forward_hook(lambda block, inputs, output: None)

    def scaled(x):
        schedule.step += 1
        return net(x) * 0.5**schedule.step / len(x) ** 0.5

    compiled = tracer.function(scaled)
    with warnings.catch_warnings(action="error", category=tracer.FallbackWarning):
        for count in (2, 3, 4):
            expected = net(X[:count]) * 0.5 ** (schedule.step + 1) / count**0.5
            np.testing.assert_allclose(compiled(X[:count]), expected, rtol=1e-5)
