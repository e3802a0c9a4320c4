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
    """A fully connected layer, which computes `activation(x @ weight.T + bias)`.

    Args:
        units: The number of outputs for each sample.
        activation: The name of an `Activation` to apply to the output, or None.
        use_bias: Whether to add a bias.
        flatten: Whether all axes but the first count as one. Otherwise the layer acts on the last axis alone.
        dtype: The dtype of the parameters.
        weight_initializer: The initializer of the weights. By default it is the one given to `initialize`.
        bias_initializer: The initializer of the bias.
        in_units: The number of inputs for each sample. 0 infers it at the first call.
        **naming: `prefix` and `params`, as for `Block`.

    Attributes:
        weight: The parameter of shape (units, in_units).
        bias: The parameter of shape (units,), or None.

    Example:
        >>> layer = nn.Dense(4, activation="relu")
        >>> layer.initialize()
        >>> layer(np.ones((2, 3))).shape, layer.weight.shape
        ((2, 4), (4, 3))
    """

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
    """Applies an activation function to each element.

    Args:
        activation: "relu", "sigmoid", "tanh", "softrelu" (which is `log(1 + exp(x))`), "softsign" or "gelu".
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.Activation("softsign")(np.array([-1.0, 3.0]))
        array([-0.5 ,  0.75])
    """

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
    """Replaces negative elements with zero.

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> nn.ReLU()(np.array([-1.0, 3.0]))
        array([0., 3.])
    """

    def forward(self, x: ArrayLike) -> Any:
        return F.relu(F.as_input(x))


class LeakyReLU(HybridBlock):
    """Scales negative elements down, and passes the others.

    Args:
        alpha: The factor for negative elements.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.LeakyReLU(0.1)(np.array([-1.0, 3.0]))
        array([-0.1,  3. ])
    """

    def __init__(self, alpha: float = 0.01, **naming: Unpack[Naming]) -> None:
        super().__init__(**naming)
        self._alpha = float(alpha)

    def forward(self, x: ArrayLike) -> Any:
        return F.LeakyReLU(F.as_input(x), "leaky", self._alpha)

    def _describe(self) -> str:
        return str(self._alpha)


class GELU(HybridBlock):
    """A smooth rectifier, in its exact form `x * (1 + erf(x / sqrt(2))) / 2`.

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> nn.GELU()(np.array([-1.0, 3.0])).round(3)
        array([-0.159,  2.996])
    """

    def forward(self, x: ArrayLike) -> Any:
        return F.gelu(F.as_input(x))


class Flatten(HybridBlock):
    """Joins all axes but the first into one.

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> nn.Flatten()(np.ones((2, 3, 4))).shape
        (2, 12)
    """

    def forward(self, x: ArrayLike) -> Any:
        return F.flatten(F.as_input(x))


class Dropout(HybridBlock):
    """In training mode, zeroes random elements and scales the rest up to keep the mean.

    Outside training mode it passes its input on. It draws from `np.random`.

    Args:
        rate: The share to zero, at least 0 and less than 1.
        axes: The axes along which one draw serves all elements.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> layer, x = nn.Dropout(0.5), np.ones(100)
        >>> np.unique(layer(x))
        array([1.])
        >>> with autograd.train_mode():
        ...     np.unique(layer(x))
        array([0., 2.])
    """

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
    """Looks up a learned vector for each index.

    An index may be a float, but one that is not whole raises `ValueError`. A negative one raises `IndexError`.

    Args:
        input_dim: The number of vectors.
        output_dim: The length of each.
        dtype: The dtype of the parameters.
        weight_initializer: The initializer of the weights. By default it is the one given to `initialize`.
        **naming: `prefix` and `params`, as for `Block`.

    Attributes:
        weight: The parameter of shape (input_dim, output_dim).

    Example:
        >>> layer = nn.Embedding(100, 8)
        >>> layer.initialize()
        >>> layer(np.array([[4, 7, 4]])).shape
        (1, 3, 8)
    """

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
    """Normalizes each sample along one axis to mean 0 and variance 1, and then scales and shifts it.

    Args:
        axis: The axis to normalize along.
        epsilon: What is added to the variance, to avoid a division by zero.
        center: Whether `beta` is trained.
        scale: Whether `gamma` is trained.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        in_channels: The size of that axis. 0 infers it at the first call.
        **naming: `prefix` and `params`, as for `Block`.

    Attributes:
        gamma: The parameter that scales.
        beta: The parameter that shifts.

    Example:
        >>> layer = nn.LayerNorm()
        >>> layer.initialize()
        >>> layer(np.array([[10.0, 30.0]])).round(3)
        array([[-1.,  1.]], dtype=float32)
    """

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
    """Normalizes each channel over the batch to mean 0 and variance 1, and then scales and shifts it.

    In training mode it uses the batch's mean and (biased) variance, and updates running averages of them. Otherwise it
    uses those averages.

    Args:
        axis: The axis of the channels.
        momentum: The share of their old values that the running averages keep at each call.
        epsilon: What is added to the variance, to avoid a division by zero.
        center: Whether `beta` is trained.
        scale: Whether `gamma` is trained.
        use_global_stats: Whether to use the running averages in training mode too, and leave them as they are.
        beta_initializer: The initializer of `beta`.
        gamma_initializer: The initializer of `gamma`.
        running_mean_initializer: The initializer of `running_mean`.
        running_variance_initializer: The initializer of `running_var`.
        in_channels: The number of input channels. 0 infers it at the first call.
        **naming: `prefix` and `params`, as for `Block`.

    Attributes:
        gamma: The parameter that scales.
        beta: The parameter that shifts.
        running_mean: The parameter that holds the average of the means.
        running_var: The parameter that holds the average of the variances.

    Example:
        >>> layer = nn.BatchNorm(momentum=0.5)
        >>> layer.initialize()
        >>> with autograd.train_mode():
        ...     layer(np.array([[10.0], [30.0]])).ravel().round(3)
        array([-1.,  1.], dtype=float32)
        >>> layer.running_mean.data()
        array([10.], dtype=float32)
    """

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
