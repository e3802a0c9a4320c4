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
    _axes = 1


class Conv2D(_Conv):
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
    _axes = 1


class Conv2DTranspose(_ConvTranspose):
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
    _axes, _kind = 1, "max"


class MaxPool2D(_Pool):
    _axes, _kind = 2, "max"


class AvgPool1D(_Pool):
    _axes, _kind = 1, "avg"


class AvgPool2D(_Pool):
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
    _axes, _kind = 1, "max"


class GlobalMaxPool2D(_GlobalPool):
    _axes, _kind = 2, "max"


class GlobalAvgPool1D(_GlobalPool):
    _axes, _kind = 1, "avg"


class GlobalAvgPool2D(_GlobalPool):
    _axes, _kind = 2, "avg"
