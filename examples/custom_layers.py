"""Three layers of one's own: an imperative one, its hybrid form, and one with parameters."""

import numpy as np

from tracer import autograd, nn


class MinMax(nn.Block):
    """Stretches its input over 0 to 1. A `Block` is plain Python, so it may branch on its data."""

    def forward(self, x):
        low, high = x.min(), x.max()
        if high == low:
            return np.zeros_like(x)
        return (x - low) / (high - low)


class HybridMinMax(nn.HybridBlock):
    """The same with Gluon's operators. `F` also has all of NumPy."""

    def hybrid_forward(self, F, x):
        span = F.broadcast_sub(F.max(x), F.min(x))
        return F.broadcast_div(F.broadcast_sub(x, F.min(x)), F.where(span == 0, 1, span))


class ScaledDense(nn.HybridBlock):
    """A dense layer whose outputs are multiplied by `scales`, which are saved with it but never trained."""

    def __init__(self, units, scales):
        super().__init__()
        self.units, fixed = units, nn.init.Constant(scales)
        with self.name_scope():
            self.weights = self.params.get("weights", shape=(units, 0), allow_deferred_init=True)
            self.scales = self.params.get("scales", shape=np.shape(scales), init=fixed, differentiable=False)

    def hybrid_forward(self, F, x, weights, scales):
        return F.broadcast_mul(scales, F.FullyConnected(x, weights, num_hidden=self.units, no_bias=True))


def main():
    x = np.arange(1, 7, dtype=np.float32)
    hybrid = HybridMinMax()
    hybrid.hybridize()
    print("imperative:", MinMax()(x), "and of equal values:", MinMax()(np.ones(3)))
    print("compiled:  ", hybrid(x))

    np.random.seed(0)
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Dense(5), HybridMinMax(), ScaledDense(5, [2.0]), nn.Dense(1))
    net.initialize(nn.init.Xavier(magnitude=2.24))
    net.hybridize()
    inputs = np.random.uniform(-1, 1, (32, 2)).astype(np.float32)
    targets = inputs[:, 0] - inputs[:, 1]
    net.summary(inputs)

    scaled, loss = net[2], nn.L2Loss()
    first_weights = scaled.weights.data().copy()
    trainer = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.03, "momentum": 0.9})
    for step in range(101):
        with autograd.record():
            losses = loss(net(inputs), targets)
        losses.backward()
        trainer.step(len(inputs))
        if step % 50 == 0:
            print(f"step {step:3}: loss {losses.mean():.5f}")
    moved = np.abs(scaled.weights.data() - first_weights).max()
    print(f"The weights moved by up to {moved:.2f}, and the scales are still {scaled.scales.data()}.")


if __name__ == "__main__":
    main()
