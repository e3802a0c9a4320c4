"""AdamW, RMSprop, schedules and the losses for them.

`REFERENCE` has the weights that PyTorch's optimizers gave. With torch installed, running this file prints them.
"""

import math

import numpy as np
import pytest
import scipy.special

from tracer import autograd, nn
from tracer.nn import lr_scheduler

REFERENCE = {"adamw": [0.8213696, -0.5049422], "rmsprop": [1.0279019, -0.3847672], "centered": [2.3709674, 1.077183]}
X, Y = np.float32([[1, 2], [-3, 0.5], [0, 1]]), np.float32([1, 0, 1])
OPTIMIZERS = {
    "adamw": ("adamw", {"wd": 0.3}, "AdamW", {"weight_decay": 0.3}),
    "rmsprop": ("rmsprop", {"gamma1": 0.8, "wd": 0.1}, "RMSprop", {"alpha": 0.8, "weight_decay": 0.1}),
    "centered": ("rmsprop", {"centered": True}, "RMSprop", {"alpha": 0.9, "centered": True, "momentum": 0.9}),
}


def prepared(name, settings):
    net = nn.Dense(1, use_bias=False, in_units=2, weight_initializer=nn.init.Constant([[0.5, -1]]))
    net.initialize()
    return net, nn.Trainer(net.collect_params(), name, {"learning_rate": 0.1, **settings})


def train(net, trainer, count):
    for _ in range(count):
        with autograd.record():
            losses = nn.SigmoidBinaryCrossEntropyLoss()(net(X), Y)
        losses.backward()
        trainer.step(len(X))
    return net.weight.data()[0]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_updates_are_those_that_pytorch_gave(name):
    np.testing.assert_allclose(train(*prepared(*OPTIMIZERS[name][:2]), 4), REFERENCE[name], atol=2e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_compiled_step_follows_the_schedule_across_a_file(name, tmp_path):
    def scheduled():
        kind, settings = OPTIMIZERS[name][:2]
        return prepared(kind, {**settings, "lr_scheduler": lr_scheduler.CosineScheduler(6, warmup_steps=2)})

    (net, trainer), (later, resumed) = scheduled(), scheduled()
    later.weight.set_data(train(net, trainer, 1)[None])
    trainer.save_states(tmp_path / "trainer.safetensors")
    resumed.load_states(tmp_path / "trainer.safetensors")
    step = resumed.compile(later, nn.SigmoidBinaryCrossEntropyLoss(), strict=True)
    for _ in range(6):
        assert resumed.learning_rate == trainer.learning_rate
        step(X, Y)
        np.testing.assert_allclose(later.weight.data()[0], train(net, trainer, 1), atol=1e-6)
    assert (step.trace_count, resumed.optimizer.num_update, resumed.learning_rate) == (1, 7, 0)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (lr_scheduler.FactorScheduler(2, 0.5, 0.3, 1), [1, 1, 0.5, 0.5, 0.3]),
        (lr_scheduler.MultiFactorScheduler([1, 3], 0.5, 1), [1, 0.5, 0.5, 0.25, 0.25]),
        (lr_scheduler.PolyScheduler(4, 1, warmup_steps=2, warmup_begin_lr=0.2), [0.6, 1, 0.25, 0, 0]),
        (lr_scheduler.CosineScheduler(4, 1, 0.5, warmup_steps=2, warmup_mode="constant"), [0, 1, 0.75, 0.5, 0.5]),
        (lambda n: 1 / math.sqrt(n) if n < 5 else 0, [1, 0.5**0.5, 3**-0.5, 0.5, 0]),
    ],
)
def test_schedules(schedule, rates):
    assert [schedule(n) for n in range(1, 6)] == pytest.approx(rates)
    net = nn.Dense(1, use_bias=False, in_units=1, weight_initializer="zeros")
    net.initialize()
    trainer = nn.Trainer(net.collect_params(), "sgd", {"lr_scheduler": schedule})
    step = trainer.compile(lambda x: -net(x), strict=True)
    for total in np.cumsum(rates):
        step(np.ones((1, 1)))
        assert net.weight.data().item() == pytest.approx(total, rel=1e-6)
    assert step.trace_count == 1
    with pytest.raises(ValueError, match="lr_scheduler decides"):
        trainer.set_learning_rate(0.1)


def test_a_schedule_keeps_its_rate_in_a_file_and_beside_another_trainer(tmp_path):
    settings = {"lr_scheduler": lr_scheduler.FactorScheduler(9)}
    (net, first), (_, second) = prepared("sgd", settings), prepared("sgd", settings | {"learning_rate": 0.5})
    first.save_states(tmp_path / "trainer.safetensors")
    (resumed := nn.Trainer(net.collect_params(), "sgd", settings)).load_states(tmp_path / "trainer.safetensors")
    assert (first.learning_rate, second.learning_rate, resumed.learning_rate) == (0.1, 0.5, 0.1)


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_float16_weights_survive_small_gradients_and_old_files(name, tmp_path):
    net, trainer = prepared(name, {})
    net.cast(np.float16)
    trainer.compile(lambda x: net(x), strict=True)(np.float16([[0, 1e-4]]))
    assert net.weight.data()[0].tolist() == [0.5, pytest.approx(-1.1 if name == "adam" else -1.316, abs=2e-3)]
    trainer._states[0] = tuple(x.astype(np.float16) if x.ndim else x for x in trainer._states[0])
    trainer.save_states(tmp_path / "trainer.safetensors")
    trainer.load_states(tmp_path / "trainer.safetensors")
    assert trainer._states[0][0].dtype == np.float32


def test_losses():
    logits, labels = np.array([[-800.0, 0], [2, 800]]), np.array([[1, 0.5], [0, 1]])
    positive, negative = -labels * scipy.special.log_expit(logits), (labels - 1) * scipy.special.log_expit(-logits)
    loss = nn.loss.SigmoidBCELoss()
    np.testing.assert_allclose(loss(logits, labels, None, [3, 2]), (positive * [3, 2] + negative).mean(1))
    from_sigmoid = nn.loss.SigmoidBCELoss(from_sigmoid=True)(scipy.special.expit(logits), labels)
    np.testing.assert_allclose(from_sigmoid, [(math.log(1e12) + math.log(2)) / 2, negative[1].mean()])
    np.testing.assert_allclose(nn.HuberLoss(2)(logits, labels), scipy.special.huber(2, logits - labels).mean(1) / 2)


if __name__ == "__main__":
    import torch

    found = {}
    for name, (*_, kind, settings) in OPTIMIZERS.items():
        weight = torch.tensor([0.5, -1], requires_grad=True)
        optimizer = getattr(torch.optim, kind)([weight], 0.1, **settings)
        for _ in range(4):
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(torch.tensor(X) @ weight, torch.tensor(Y)).backward()
            optimizer.step()
        found[name] = [round(x, 7) for x in weight.tolist()]
    print(found)
