"""Convolution and pooling layers, with channels first."""

from __future__ import annotations

from typing import Any, Unpack

from numpy.typing import ArrayLike

from tracer.frontend.core.types import Integers
from tracer.nn import operators as F
from tracer.nn.block import HybridBlock, Naming
from tracer.nn.init import InitializerLike
from tracer.nn.layers.basic import require_count

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

_LAYOUTS = {1: "NCW", 2: "NCHW"}


def _require_channels_first(layout: str | None, axes: int) -> None:
    if layout not in (None, _LAYOUTS[axes]):
        raise ValueError(f"the only layout is {_LAYOUTS[axes]!r}, not {layout!r}")


class _Conv(HybridBlock):
    _axes: int

    def __init__(
        self,
        channels: int,
        kernel_size: Integers,
        strides: Integers = 1,
        padding: Integers = 0,
        activation: str | None = None,
        *,
        dilation: Integers = 1,
        groups: int = 1,
        layout: str | None = None,
        use_bias: bool = True,
        weight_initializer: InitializerLike = None,
        bias_initializer: InitializerLike = "zeros",
        in_channels: int = 0,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(**naming)
        _require_channels_first(layout, axes := self._axes)
        self._channels, self._groups = require_count(channels, "channels"), require_count(groups, "groups")
        if channels % groups or in_channels % groups:
            raise ValueError(f"{groups} groups do not divide the channels")
        self._kernel = F.per_axis(kernel_size, axes, "kernel_size", 1)
        self._strides, self._padding = F.per_axis(strides, axes, "strides", 1), F.per_axis(padding, axes, "padding", 0)
        self._dilation = F.per_axis(dilation, axes, "dilation", 1)
        self._activation = None if activation is None else F.require_activation(activation)
        self.weight = self.params.get("weight", shape=self._weight_shape(in_channels), init=weight_initializer)
        self.bias = self.params.get("bias", shape=channels, init=bias_initializer) if use_bias else None

    def _alias(self) -> str:
        return "conv"

    def _weight_shape(self, in_channels: int) -> tuple[int, ...]:
        return self._channels, in_channels // self._groups, *self._kernel

    def _in_channels(self) -> Any:
        return self.weight.shape[1] * self._groups

    def _convolved(self, x: ArrayLike) -> Any:
        geometry = self._kernel, self._strides, self._dilation, self._padding
        return F.Convolution(x, self.weight, self.bias, *geometry, self._channels, self._groups)

    def forward(self, x: ArrayLike) -> Any:
        y = self._convolved(x)
        return y if self._activation is None else F.Activation(y, self._activation)

    def _describe(self) -> str:
        sizes = f"{self._in_channels() or None} -> {self._channels}, kernel_size={self._kernel}"
        return f"{sizes}, stride={self._strides}, padding={self._padding}, {self._activation or 'linear'}"


class Conv1D(_Conv):
    """Slides learned filters over an input of the shape (batch, channels, width).

    Args:
        channels: The number of output channels.
        kernel_size: The size of a filter.
        strides: The step between windows.
        padding: The number of zeros on either side of the input.
        activation: The name of an `Activation` to apply to the output, or None.
        dilation: The step between the elements of a window.
        groups: The number of groups into which the channels are split. Each output sees only its own group.
        layout: None or "NCW", since channels always come first.
        use_bias: Whether to add a bias.
        weight_initializer: The initializer of the weights. By default it is the one given to `initialize`.
        bias_initializer: The initializer of the bias.
        in_channels: The number of input channels. 0 infers it at the first call.
        **naming: `prefix` and `params`, as for `Block`.

    Attributes:
        weight: The parameter of shape `(channels, in_channels / groups, kernel_size)`.
        bias: The parameter of shape (channels,), or None.

    Example:
        >>> layer = nn.Conv1D(8, kernel_size=3)
        >>> layer.initialize()
        >>> layer(np.ones((2, 3, 10))).shape
        (2, 8, 8)
    """

    _axes = 1


class Conv2D(_Conv):
    """Slides learned filters over an input of the shape (batch, channels, height, width).

    Args:
        channels: The number of output channels.
        kernel_size: The size of a filter, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        padding: The number of zeros on either side of the input, as an int or a pair.
        activation: The name of an `Activation` to apply to the output, or None.
        dilation: The step between the elements of a window.
        groups: The number of groups into which the channels are split. Each output sees only its own group.
        layout: None or "NCHW", since channels always come first.
        use_bias: Whether to add a bias.
        weight_initializer: The initializer of the weights. By default it is the one given to `initialize`.
        bias_initializer: The initializer of the bias.
        in_channels: The number of input channels. 0 infers it at the first call.
        **naming: `prefix` and `params`, as for `Block`.

    Attributes:
        weight: The parameter of shape `(channels, in_channels / groups, *kernel_size)`.
        bias: The parameter of shape (channels,), or None.

    Example:
        >>> layer = nn.Conv2D(8, kernel_size=3)
        >>> layer.initialize()
        >>> layer(np.ones((2, 3, 10, 10))).shape
        (2, 8, 8, 8)
    """

    _axes = 2


class _ConvTranspose(_Conv):
    """The adjoint of a convolution with these settings. `output_padding` lengthens the far end of each axis."""

    def __init__(
        self,
        channels: int,
        kernel_size: Integers,
        strides: Integers = 1,
        padding: Integers = 0,
        output_padding: Integers = 0,
        **settings: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, **settings)
        self._extra = F.per_axis(output_padding, self._axes, "output_padding", 0)
        if any(extra >= stride for extra, stride in zip(self._extra, self._strides)):
            raise ValueError(f"output_padding is less than the strides {self._strides}, not {output_padding!r}")

    def _weight_shape(self, in_channels: int) -> tuple[int, ...]:
        return in_channels, self._channels // self._groups, *self._kernel

    def _in_channels(self) -> Any:
        return self.weight.shape[0]

    def _convolved(self, x: ArrayLike) -> Any:
        geometry = self._kernel, self._strides, self._dilation, self._padding, self._extra
        return F.Deconvolution(x, self.weight, self.bias, *geometry, self._channels, self._groups)


class Conv1DTranspose(_ConvTranspose):
    """The transpose of a `Conv1D`, which spreads each input element over a window and so can enlarge its input.

    Args:
        channels: The number of output channels.
        kernel_size: The size of a filter.
        strides: The step between windows in the output.
        padding: The number of elements to cut from either side of the output.
        output_padding: The number of elements to add at the far end of each axis, which is less than the stride.
        **settings: The other arguments of `Conv1D`, such as `activation`.

    Attributes:
        weight: The parameter of shape `(in_channels, channels / groups, kernel_size)`.
        bias: The parameter of shape (channels,), or None.

    Example:
        >>> layer = nn.Conv1DTranspose(8, kernel_size=2, strides=2)
        >>> layer.initialize()
        >>> layer(np.ones((2, 3, 10))).shape
        (2, 8, 20)
    """

    _axes = 1


class Conv2DTranspose(_ConvTranspose):
    """The transpose of a `Conv2D`, which spreads each input element over a window and so can enlarge its input.

    Args:
        channels: The number of output channels.
        kernel_size: The size of a filter, as an int or a pair.
        strides: The step between windows in the output, as an int or a pair.
        padding: The number of elements to cut from either side of the output, as an int or a pair.
        output_padding: The number of elements to add at the far end of each axis, which is less than the stride.
        **settings: The other arguments of `Conv2D`, such as `activation`.

    Attributes:
        weight: The parameter of shape `(in_channels, channels / groups, *kernel_size)`.
        bias: The parameter of shape (channels,), or None.

    Example:
        >>> layer = nn.Conv2DTranspose(8, kernel_size=2, strides=2)
        >>> layer.initialize()
        >>> layer(np.ones((2, 3, 10, 10))).shape
        (2, 8, 20, 20)
    """

    _axes = 2


class _Pool(HybridBlock):
    _axes: int
    _kind: str

    def __init__(
        self,
        pool_size: Integers = 2,
        strides: Integers | None = None,
        padding: Integers = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(**naming)
        _require_channels_first(layout, axes := self._axes)
        self._size = F.per_axis(pool_size, axes, "pool_size", 1)
        self._strides = self._size if strides is None else F.per_axis(strides, axes, "strides", 1)
        self._padding, self._counts_padding = F.per_axis(padding, axes, "padding", 0), count_include_pad
        self._convention = "full" if ceil_mode else "valid"

    def _alias(self) -> str:
        return "pool"

    def forward(self, x: F.AnyArray) -> Any:
        how = self._strides, self._padding, self._convention, self._counts_padding
        return F.Pooling(x, self._size, self._kind, False, *how)

    def _describe(self) -> str:
        return f"size={self._size}, stride={self._strides}, padding={self._padding}"


class MaxPool1D(_Pool):
    """Takes the maximum of each window of an input of the shape (batch, channels, width).

    Args:
        pool_size: The size of a window.
        strides: The step between windows, which is `pool_size` by default.
        padding: The padding on either side of the input, which is less than the window.
        layout: None or "NCW", since channels always come first.
        ceil_mode: Whether to keep a last window that overhangs the input.
        count_include_pad: It has no effect on a maximum.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.MaxPool1D(2)(np.array([[[1.0, 3.0, 2.0, 0.0]]]))
        array([[[3., 2.]]])
    """

    _axes, _kind = 1, "max"


class MaxPool2D(_Pool):
    """Takes the maximum of each window of an input of the shape (batch, channels, height, width).

    Args:
        pool_size: The size of a window, as an int or a pair.
        strides: The step between windows, which is `pool_size` by default.
        padding: The padding on either side of the input, which is less than the window.
        layout: None or "NCHW", since channels always come first.
        ceil_mode: Whether to keep a last window that overhangs the input.
        count_include_pad: It has no effect on a maximum.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.MaxPool2D(2)(np.arange(8.0).reshape(1, 1, 2, 4))
        array([[[[5., 7.]]]])
    """

    _axes, _kind = 2, "max"


class AvgPool1D(_Pool):
    """Takes the mean of each window of an input of the shape (batch, channels, width).

    Args:
        pool_size: The size of a window.
        strides: The step between windows, which is `pool_size` by default.
        padding: The padding on either side of the input, which is less than the window.
        layout: None or "NCW", since channels always come first.
        ceil_mode: Whether to keep a last window that overhangs the input.
        count_include_pad: Whether the padding counts as zeros in the mean.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.AvgPool1D(2)(np.array([[[1.0, 3.0, 2.0, 0.0]]]))
        array([[[2., 1.]]])
    """

    _axes, _kind = 1, "avg"


class AvgPool2D(_Pool):
    """Takes the mean of each window of an input of the shape (batch, channels, height, width).

    Args:
        pool_size: The size of a window, as an int or a pair.
        strides: The step between windows, which is `pool_size` by default.
        padding: The padding on either side of the input, which is less than the window.
        layout: None or "NCHW", since channels always come first.
        ceil_mode: Whether to keep a last window that overhangs the input.
        count_include_pad: Whether the padding counts as zeros in the mean.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.AvgPool2D(2)(np.arange(8.0).reshape(1, 1, 2, 4))
        array([[[[2.5, 4.5]]]])
    """

    _axes, _kind = 2, "avg"


class _GlobalPool(HybridBlock):
    """The pooled axes stay, with size 1."""

    _axes: int
    _kind: str

    def _alias(self) -> str:
        return "pool"

    def forward(self, x: ArrayLike) -> Any:
        return F.Pooling(F.require_layout(x, self._axes, "global pooling"), (), self._kind, True)


class GlobalMaxPool1D(_GlobalPool):
    """Takes the maximum of each channel of an input of the shape (batch, channels, width).

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> nn.GlobalMaxPool1D()(np.ones((2, 3, 10))).shape
        (2, 3, 1)
    """

    _axes, _kind = 1, "max"


class GlobalMaxPool2D(_GlobalPool):
    """Takes the maximum of each channel of an input of the shape (batch, channels, height, width).

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> nn.GlobalMaxPool2D()(np.ones((2, 3, 10, 10))).shape
        (2, 3, 1, 1)
    """

    _axes, _kind = 2, "max"


class GlobalAvgPool1D(_GlobalPool):
    """Takes the mean of each channel of an input of the shape (batch, channels, width).

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> nn.GlobalAvgPool1D()(np.ones((2, 3, 10))).shape
        (2, 3, 1)
    """

    _axes, _kind = 1, "avg"


class GlobalAvgPool2D(_GlobalPool):
    """Takes the mean of each channel of an input of the shape (batch, channels, height, width).

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> nn.GlobalAvgPool2D()(np.ones((2, 3, 10, 10))).shape
        (2, 3, 1, 1)
    """

    _axes, _kind = 2, "avg"
