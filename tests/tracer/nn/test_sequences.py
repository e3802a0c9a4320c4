"""Recurrent layers, attention and transposed convolutions.

`REFERENCE` has fingerprints of the outputs and the gradients that PyTorch gave. With torch installed, running this file
prints them.
"""

import numpy as np
import onnx
import pytest
from onnx_files import File

import tracer
from tracer import autograd, nn

REFERENCE = {
    "LSTM": [-3.863248, -0.668869, 1.934459],
    "GRU": [-1.27324, -1.347109, -11.547741],
    "Attention": [-0.90997, -1.288826, 1.816985],
    "ConvTranspose": [-2.824516, 3.934407, 62.962957],
}
RANDOM = np.random.RandomState(0)
SEQUENCES, IMAGES = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(5, 3, 4), (2, 4, 3, 5)])
TRANSPOSED = {"dilation": (1, 2), "groups": 2}
LAYERS = {
    "LSTM": (lambda: nn.LSTM(6, 2, bidirectional=True), SEQUENCES),
    "GRU": (lambda: nn.GRU(6, 2, "NTC", bidirectional=True), SEQUENCES),
    "Attention": (lambda: nn.MultiHeadAttention(4, 2, causal=True), SEQUENCES),
    "ConvTranspose": (lambda: nn.Conv2DTranspose(6, (3, 2), (2, 3), (1, 0), (1, 2), **TRANSPOSED), IMAGES),
}


def ready(net, *inputs):
    net.initialize()
    net(*inputs)
    random = np.random.RandomState(1)
    for p in net.collect_params().values():
        p.set_data(random.normal(size=p.shape) / 2)
    return net


def fingerprints(arrays):
    return [float(np.cos(np.arange(x.size)) @ x.ravel()) for x in arrays]


def our_results(name, is_hybrid):
    make, x = LAYERS[name]
    net = ready(make(), x)
    net.hybridize(is_hybrid, strict=True)
    with autograd.record():
        y = net(given := autograd.variable(x))
        loss = np.sin(y).sum()
    loss.backward()
    gradients = np.concatenate([p.grad().ravel() for p in net.collect_params().values()])
    return [y.asnumpy(), given.grad, gradients]


def their_results(name, torch):
    (make, x), t = LAYERS[name], torch.nn
    net = {
        "LSTM": t.LSTM(4, 6, 2, bidirectional=True),
        "GRU": t.GRU(4, 6, 2, batch_first=True, bidirectional=True),
        "Attention": t.ModuleList([t.Linear(4, 4) for _ in range(4)]),
        "ConvTranspose": t.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), **TRANSPOSED),
    }[name]
    for own, given in zip(net.parameters(), ready(make(), x).collect_params().values(), strict=True):
        own.data.copy_(torch.tensor(given.data()))
    x = torch.tensor(x, requires_grad=True)
    if name == "Attention":
        heads = (projection(x).reshape(5, 3, 2, 2).transpose(1, 2) for projection in net[:3])
        y = net[3](t.functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).reshape(5, 3, 4))
    else:
        y = net(x) if name == "ConvTranspose" else net(x)[0]
    y.sin().sum().backward()
    return [y.detach().numpy(), x.grad.numpy(), np.concatenate([p.grad.numpy().ravel() for p in net.parameters()])]


@pytest.mark.parametrize("is_hybrid", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYERS)
def test_results_are_those_that_pytorch_gave(name, is_hybrid):
    np.testing.assert_allclose(fingerprints(our_results(name, is_hybrid)), REFERENCE[name], rtol=1e-4, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_each_element_matches_pytorch(name):
    for got, want in zip(our_results(name, True), their_results(name, pytest.importorskip("torch"))):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_files(name, tmp_path):
    make, x = LAYERS[name]
    ready(make(), x).save_parameters(tmp_path / "net.safetensors")
    (net := make()).load_parameters(tmp_path / "net.safetensors")
    free = {"query" if name == "Attention" else "x": {0: "a", 1: "b"} if x.ndim == 3 else {0: "a", 3: "b"}}
    net.export(path := tmp_path / "net.onnx", x, opset=23, dynamic=free)
    ops = {node.op_type for node in onnx.load(path).graph.node}
    assert name in ops and "Loop" not in ops
    for given in (x, x[:1, ..., :4], np.concatenate([x, -x])):
        np.testing.assert_allclose(tracer.load(path)(given), ready(make(), x)(given), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_file_takes_empty_sequences_and_passes_a_nan_on(layer):
    net = ready(layer(2, bidirectional=True), SEQUENCES)

    def with_states(x, state):
        outputs, last = net(x, [state] * len(net.begin_state(1)))
        return outputs, *last

    states, holed = np.ones((2, 3, 2), np.float32), SEQUENCES.copy()
    file = File(with_states, SEQUENCES, states, dynamic={"x": {0: "t", 1: "n"}, "state": {1: "n"}})
    holed[2, 1, 0] = np.nan
    for given in [(holed, states), (SEQUENCES[:0], states), (SEQUENCES[:, :0], states[:, :0])]:
        file.agrees(*given, tolerance=1e-5)
    with pytest.raises(Exception, match="no infinities"):
        file(np.nan_to_num(holed, nan=np.inf), states)


def test_a_file_with_a_transposed_float16_factor_loads():
    net = ready(nn.GRU(4, layout="NTC", dtype="float16"), x := SEQUENCES.astype(np.float16))
    File(lambda x: net(x), x, dynamic={"x": {0: "n"}}).agrees(x, tolerance=4e-3)


def test_a_mask_outweighs_large_float16_scores():
    attention, x = ready(nn.MultiHeadAttention(4, 2, causal=True), SEQUENCES), SEQUENCES.copy()
    attention.cast(np.float16)
    x[:, -1] = 20_000
    np.testing.assert_allclose(attention(x * [1, 0, 0, 0])[:, :2], attention(x[:, :2] * [1, 0, 0, 0]), atol=4e-3)


@pytest.mark.parametrize(("layer", "cell"), [(nn.LSTM, nn.LSTMCell), (nn.rnn.GRU, nn.rnn.GRUCell)])
def test_a_cell_takes_the_steps_of_a_layer_whose_states_go_on(layer, cell):
    layer, cell = ready(layer(6), SEQUENCES), ready(cell(6), SEQUENCES[0])
    first, states = layer(SEQUENCES[:2], layer.begin_state(3))
    rest, states = layer(SEQUENCES[2:], states)
    unrolled = tracer.function(lambda x: cell.unroll(5, x, layout="TNC"), strict=True)(SEQUENCES)
    for outputs, last in (unrolled, cell.unroll(5, list(SEQUENCES))):
        np.testing.assert_allclose(outputs, np.concatenate([first, rest]), atol=1e-6)
        np.testing.assert_allclose(last, np.concatenate(states), atol=1e-6)
    np.testing.assert_array_equal(layer(SEQUENCES[:0], states)[1], states)


def test_hooks_see_a_compiled_layer_and_its_gradients():
    net, seen = ready(nn.HybridSequential(nn.LSTM(4, layout="NTC"), nn.MultiHeadAttention(4, 2)), SEQUENCES), []
    net[0].register_forward_hook(lambda block, inputs, output: seen.append(output.shape))
    net[0].register_backward_hook(lambda block, of_inputs, of_outputs: seen.append(of_outputs[0].shape))
    net[1].key.register_forward_hook(lambda *given: seen.append("key"))
    nn.Trainer(net.collect_params(), "sgd").compile(net, nn.L2Loss(), strict=True)(SEQUENCES, SEQUENCES)
    assert seen == [(5, 3, 4), "key", (5, 3, 4)]


def test_a_mask_hides_keys():
    attention, lengths = ready(nn.MultiHeadAttention(4, 2), SEQUENCES), np.array([3, 1, 2, 0, 2])
    found = attention(SEQUENCES, mask=np.arange(3) < lengths[:, None, None])
    for x, y, length in zip(SEQUENCES[:, None], found, lengths):
        wanted = attention(x, x[:, :length])[0] if length else np.tile(attention.output.bias.data(), (3, 1))
        np.testing.assert_allclose(y, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: nn.LSTM(4, layout="NCT"), "layout"),
        (lambda: ready(nn.LSTM(4), SEQUENCES[0]), "three axes"),
        (lambda: ready(nn.LSTM(4), SEQUENCES, [np.zeros((1, 3, 4))]), "states are 2"),
        (lambda: ready(nn.GRU(4), SEQUENCES, [np.zeros((1, 1, 4))]), r"shape \(1, 3, 4\)"),
        (lambda: nn.MultiHeadAttention(5, 2), "do not divide"),
        (lambda: ready(nn.MultiHeadAttention(4, 2), SEQUENCES, None, None, np.triu(np.full((3, 3), -np.inf))), "True"),
        (lambda: nn.Conv2DTranspose(2, 3, 2, 0, 2), "output_padding"),
        (lambda: ready(nn.Conv2DTranspose(2, 1, 1, 2), IMAGES), "no output"),
    ],
)
def test_mistakes(action, words):
    with pytest.raises(ValueError, match=words):
        action()


if __name__ == "__main__":
    import torch

    print({name: [round(x, 6) for x in fingerprints(their_results(name, torch))] for name in LAYERS})
