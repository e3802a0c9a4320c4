"""The basic layers, with Gluon's arguments."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.autograd.modes import is_training
from tracer.nn import operators as F
from tracer.nn.block import HybridBlock, Naming
from tracer.nn.init import InitializerLike
from tracer.transforms.gradients import stop_gradient

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def require_count(value: object, name: str) -> int:
    if not isinstance(value, (int, np.integer)) or value < 1:
        raise ValueError(f"{name} is a positive int, not {value!r}")
    return int(value)


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`. With `flatten`, all axes but the first count as one."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: DTypeLike = "float32",
        weight_initializer: InitializerLike = None,
        bias_initializer: InitializerLike = "zeros",
        in_units: int = 0,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(**naming)
        self._units, self._flatten = require_count(units, "units"), flatten
        self._activation = None if activation is None else F.require_activation(activation)
        self.weight = self.params.get("weight", shape=(units, in_units), dtype=dtype, init=weight_initializer)
        self.bias = self.params.get("bias", shape=units, dtype=dtype, init=bias_initializer) if use_bias else None

    def forward(self, x: ArrayLike) -> Any:
        y = F.FullyConnected(x, self.weight, self.bias, self._units, False, self._flatten)
        return y if self._activation is None else F.Activation(y, self._activation)

    def _describe(self) -> str:
        return f"{self.weight.shape[1] or None} -> {self._units}, {self._activation or 'linear'}"


class Activation(HybridBlock):
    """One of "relu", "sigmoid", "tanh", "softrelu", "softsign" and "gelu"."""

    def __init__(self, activation: str, **naming: Unpack[Naming]) -> None:
        self._activation = F.require_activation(activation)
        super().__init__(**naming)

    def _alias(self) -> str:
        return self._activation

    def forward(self, x: ArrayLike) -> Any:
        return F.Activation(F.as_input(x), self._activation)

    def _describe(self) -> str:
        return self._activation


class ReLU(HybridBlock):
    def forward(self, x: ArrayLike) -> Any:
        return F.relu(F.as_input(x))


class LeakyReLU(HybridBlock):
    def __init__(self, alpha: float = 0.01, **naming: Unpack[Naming]) -> None:
        super().__init__(**naming)
        self._alpha = float(alpha)

    def forward(self, x: ArrayLike) -> Any:
        return F.LeakyReLU(F.as_input(x), "leaky", self._alpha)

    def _describe(self) -> str:
        return str(self._alpha)


class GELU(HybridBlock):
    """The exact form, with the error function."""

    def forward(self, x: ArrayLike) -> Any:
        return F.gelu(F.as_input(x))


class Flatten(HybridBlock):
    def forward(self, x: ArrayLike) -> Any:
        return F.flatten(F.as_input(x))


class Dropout(HybridBlock):
    def __init__(self, rate: float, axes: tuple[int, ...] = (), **naming: Unpack[Naming]) -> None:
        super().__init__(**naming)
        if not 0 <= rate < 1:
            raise ValueError(f"the rate of dropout is at least 0 and less than 1, not {rate!r}")
        self._rate, self._axes = float(rate), tuple(axes)

    def forward(self, x: ArrayLike) -> Any:
        return F.Dropout(F.as_input(x), self._rate, self._axes)

    def _describe(self) -> str:
        return f"p = {self._rate}"


class Embedding(HybridBlock):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: DTypeLike = "float32",
        weight_initializer: InitializerLike = None,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(**naming)
        shape = require_count(input_dim, "input_dim"), require_count(output_dim, "output_dim")
        self.weight = self.params.get("weight", shape=shape, dtype=dtype, init=weight_initializer)

    def forward(self, x: ArrayLike) -> Any:
        return F.Embedding(x, self.weight.data())

    def _describe(self) -> str:
        return "{} -> {}".format(*self.weight.shape)


class LayerNorm(HybridBlock):
    """`center` and `scale` say whether `beta` and `gamma` are trained."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        in_channels: int = 0,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(**naming)
        self._axis, self._epsilon = axis, float(epsilon)
        self.gamma = self.params.get("gamma", shape=in_channels, init=gamma_initializer, differentiable=scale)
        self.beta = self.params.get("beta", shape=in_channels, init=beta_initializer, differentiable=center)

    def forward(self, x: ArrayLike) -> Any:
        return F.LayerNorm(F.as_input(x), self.gamma, self.beta, self._axis, self._epsilon)

    def _describe(self) -> str:
        return f"axis={self._axis}, in_channels={self.gamma.shape[0] or None}"


class BatchNorm(HybridBlock):
    """In training, the running mean and (biased) variance keep a share `momentum` of what they were."""

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        running_mean_initializer: InitializerLike = "zeros",
        running_variance_initializer: InitializerLike = "ones",
        in_channels: int = 0,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(**naming)
        self._axis, self._momentum, self._epsilon = axis, float(momentum), float(epsilon)
        self._use_global_stats = use_global_stats
        self.gamma = self.params.get("gamma", shape=in_channels, init=gamma_initializer, differentiable=scale)
        self.beta = self.params.get("beta", shape=in_channels, init=beta_initializer, differentiable=center)
        untrained: dict[str, Any] = {"shape": in_channels, "differentiable": False}
        self.running_mean = self.params.get("running_mean", init=running_mean_initializer, **untrained)
        self.running_var = self.params.get("running_var", init=running_variance_initializer, **untrained)

    def forward(self, x: ArrayLike) -> Any:
        x, axis = F.as_input(x, self.gamma.dtype), self._axis
        own = (self.gamma, self.beta, self.running_mean, self.running_var)
        shape = (F.size_along(x, axis, "BatchNorm"),)
        gamma, beta, mean, variance = [F.along(p._data_for(shape), axis, x.ndim) for p in own]
        if self._use_global_stats or not is_training():
            return (x - mean) * (gamma / np.sqrt(variance + self._epsilon)) + beta
        if not x.size:
            raise ValueError("the batch is empty, and would turn BatchNorm's running statistics into NaN")
        others = tuple([n for n in range(x.ndim) if n != axis % x.ndim])
        batch_mean = x.mean(axis=others).reshape(mean.shape)
        centred = x - batch_mean
        batch_variance = (centred * centred).mean(axis=others).reshape(mean.shape)
        for running, seen in ((mean, batch_mean), (variance, batch_variance)):
            running[...] = running * self._momentum + stop_gradient(seen) * (1 - self._momentum)
        return centred * (gamma / np.sqrt(batch_variance + self._epsilon)) + beta

    def _describe(self) -> str:
        return f"axis={self._axis}, momentum={self._momentum}, in_channels={self.gamma.shape[0] or None}"
