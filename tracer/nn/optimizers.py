"""The update rules of SGD, Adam, AdamW and RMSprop, as in Gluon."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.ir.graph import Array
from tracer.nn.lr_scheduler import LRScheduler

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

_SWITCHES = {"wd": "_decays", "momentum": "_has_momentum"}


class Optimizer:
    """`clip_gradient` bounds each element, and `clip_global_norm` the length of all gradients together.

    Both apply after the division by the batch size, and before `wd * weight` is added.
    """

    _SETTINGS: tuple[str, ...] = "learning_rate", "wd", "clip_gradient", "clip_global_norm", "rescale_grad"
    _decays: bool

    def __init__(
        self,
        learning_rate: float,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        clip_global_norm: float | None = None,
        rescale_grad: float = 1.0,
        lr_scheduler: Callable[[int], float] | None = None,
    ) -> None:
        if lr_scheduler is not None and not callable(lr_scheduler):
            raise TypeError(
                f"lr_scheduler is a function from the number of an update to its rate, not {lr_scheduler!r}"
            )
        self.lr_scheduler, self._updates = lr_scheduler, np.zeros((), np.int64)
        for name, bound in (("clip_gradient", clip_gradient), ("clip_global_norm", clip_global_norm)):
            if bound is not None and not bound > 0:
                raise ValueError(f"{name} is a positive number or None, not {bound!r}")
        self.learning_rate, self.wd, self.rescale_grad = float(learning_rate), float(wd), float(rescale_grad)
        self.clip_gradient = None if clip_gradient is None else float(clip_gradient)
        self.clip_global_norm = None if clip_global_norm is None else float(clip_global_norm)

    def __setattr__(self, name: str, value: object) -> None:
        # Floats are inputs of a trace, so whether one is zero, which changes the graph, is also kept as a bool.
        if name in _SWITCHES:
            object.__setattr__(self, _SWITCHES[name], bool(value != 0))
        object.__setattr__(self, name, value)

    @property
    def num_update(self) -> int:
        """How many updates it has made."""
        return int(self._updates)

    def _rebase(self, rate: float) -> None:
        """Starts the schedule from `rate`. Another trainer may have the same schedule, so this one takes a copy."""
        if isinstance(self.lr_scheduler, LRScheduler) and self.lr_scheduler.base_lr != rate:
            self.lr_scheduler = copy.copy(self.lr_scheduler)
            self.lr_scheduler.base_lr = rate

    def _state_dtype(self, weight: Array) -> Any:
        """In float16, the square of a usual gradient would vanish, and so would `epsilon`."""
        return np.dtype(np.float32) if weight.dtype == np.float16 else weight.dtype

    def _zeros(self, weight: Array) -> Array:
        return np.zeros(weight.shape, self._state_dtype(weight))

    def _next_rate(self) -> Any:
        return self.learning_rate if self.lr_scheduler is None else float(self.lr_scheduler(self.num_update + 1))

    def _decayed(self, weight: Array, gradient: Array, wd: float, rate: float) -> Any:
        """The gradient to move along, once weight decay is allowed for."""
        return gradient + weight * wd

    def _names(self) -> tuple[str, ...]:
        """What the arrays of a state are called in a file."""
        raise NotImplementedError

    def _new_state(self, weight: Array) -> tuple[Any, ...]:
        raise NotImplementedError

    def _move(self, weight: Array, gradient: Array, state: tuple[Any, ...], rate: float) -> None:
        raise NotImplementedError

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        if self.clip_gradient is not None:
            gradients = [np.clip(g, -self.clip_gradient, self.clip_gradient) for g in gradients]
        if self.clip_global_norm is not None:
            length = np.sqrt(sum([np.square(g.astype(np.float64)).sum() for g in gradients]))
            factor = self.clip_global_norm / np.maximum(length, self.clip_global_norm)
            gradients = [g * factor.astype(g.dtype) for g in gradients]
        return gradients


class SGD(Optimizer):
    _SETTINGS = (*Optimizer._SETTINGS, "momentum")
    _has_momentum: bool

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.0, **common: Any) -> None:
        super().__init__(learning_rate, **common)
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum is at least 0 and less than 1, not {momentum!r}")
        self.momentum = float(momentum)

    def _names(self) -> tuple[str, ...]:
        return ("velocity",) if self._has_momentum else ()

    def _new_state(self, weight: Array) -> tuple[Any, ...]:
        return (self._zeros(weight),) if self._has_momentum else ()

    def _move(self, weight: Array, gradient: Array, state: tuple[Any, ...], rate: float) -> None:
        # Reading `_has_momentum` guards it, so turning momentum on traces again, with a state.
        if self._has_momentum or state:
            state[0][...] = state[0] * self.momentum - gradient * rate
            weight += state[0]
        else:
            weight -= gradient * rate


class Adam(Optimizer):
    _SETTINGS = (*Optimizer._SETTINGS, "beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **common: Any,
    ) -> None:
        super().__init__(learning_rate, **common)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"beta1 and beta2 are at least 0 and less than 1, not {beta1!r} and {beta2!r}")
        self.beta1, self.beta2, self.epsilon = float(beta1), float(beta2), float(epsilon)

    def _names(self) -> tuple[str, ...]:
        return "mean", "square", "mean_bias", "square_bias"

    def _new_state(self, weight: Array) -> tuple[Any, ...]:
        """The two moments, and the share of each that is still its initial zero."""
        return self._zeros(weight), self._zeros(weight), np.ones(()), np.ones(())

    def _move(self, weight: Array, gradient: Array, state: tuple[Any, ...], rate: float) -> None:
        (mean, square, mean_bias, square_bias), gradient = state, gradient.astype(state[0].dtype, copy=False)
        mean[...] = mean * self.beta1 + gradient * (1 - self.beta1)
        square[...] = square * self.beta2 + gradient * gradient * (1 - self.beta2)
        mean_bias *= self.beta1
        square_bias *= self.beta2
        root = np.sqrt(1 - square_bias)
        size, floor = (rate * root / (1 - mean_bias)).astype(mean.dtype), (self.epsilon * root).astype(mean.dtype)
        weight -= mean * size / (np.sqrt(square) + floor)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and stays out of the moments."""

    def _decayed(self, weight: Array, gradient: Array, wd: float, rate: float) -> Any:
        weight *= 1 - rate * wd
        return gradient


class RMSProp(Optimizer):
    """The mean square keeps a share `gamma1` of what it was.

    With `centered`, the variance takes its place, and the steps have the momentum `gamma2`.
    """

    _SETTINGS = (*Optimizer._SETTINGS, "gamma1", "gamma2", "epsilon", "centered")

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(learning_rate, **common)
        if not (0 <= gamma1 < 1 and 0 <= gamma2 < 1):
            raise ValueError(f"gamma1 and gamma2 are at least 0 and less than 1, not {gamma1!r} and {gamma2!r}")
        self.gamma1, self.gamma2, self.epsilon = float(gamma1), float(gamma2), float(epsilon)
        self._centered = bool(centered)

    @property
    def centered(self) -> bool:
        """It cannot be set later, since it decides what the states are."""
        return self._centered

    def _names(self) -> tuple[str, ...]:
        return ("square", "mean", "velocity") if self._centered else ("square",)

    def _new_state(self, weight: Array) -> tuple[Any, ...]:
        return tuple(self._zeros(weight) for _ in self._names())

    def _move(self, weight: Array, gradient: Array, state: tuple[Any, ...], rate: float) -> None:
        square, gradient = state[0], gradient.astype(state[0].dtype, copy=False)
        square[...] = square * self.gamma1 + gradient * gradient * (1 - self.gamma1)
        if not self._centered:
            weight -= gradient * rate / (np.sqrt(square) + self.epsilon)
            return
        _, mean, velocity = state
        mean[...] = mean * self.gamma1 + gradient * (1 - self.gamma1)
        # Rounding can take the variance of a steady gradient below zero.
        deviation = np.sqrt(np.maximum(square - mean * mean, 0))
        velocity[...] = velocity * self.gamma2 - gradient * rate / (deviation + self.epsilon)
        weight += velocity


BY_NAME = {"sgd": SGD, "adam": Adam, "adamw": AdamW, "rmsprop": RMSProp}
