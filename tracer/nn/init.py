"""Initializers, with Gluon's names and defaults, and the choice of one for a parameter."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tracer.ir.graph import Array

__all__ = ["Constant", "Initializer", "MSRAPrelu", "Normal", "One", "Uniform", "Xavier", "Zero"]


def __dir__() -> list[str]:
    return __all__


class Initializer:
    """A subclass defines `draw`, or as in Gluon `_init_weight(name, data)`, which fills `data` in place."""

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        self._init_weight(name, data := np.zeros(shape))
        return data

    def _init_weight(self, name: str, data: Array) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines neither draw nor _init_weight")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: ArrayLike) -> None:
        self.value = np.array(value)

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        try:
            return np.broadcast_to(self.value, shape)
        except ValueError:
            raise ValueError(f"{name} has shape {shape}, but its constant has shape {self.value.shape}") from None


class Zero(Constant):
    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    def __init__(self) -> None:
        super().__init__(1)


class Uniform(Initializer):
    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.uniform(-self.scale, self.scale, shape)


class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        self.sigma = sigma

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.normal(0, self.sigma, shape)


class Xavier(Initializer):
    """The limit of a uniform draw, or the deviation of a gaussian one, is `sqrt(magnitude / fan)`."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        if rnd_type not in ("uniform", "gaussian"):
            raise ValueError(f"rnd_type is 'uniform' or 'gaussian', not {rnd_type!r}")
        if factor_type not in ("avg", "in", "out"):
            raise ValueError(f"factor_type is 'avg', 'in' or 'out', not {factor_type!r}")
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        if len(shape) < 2:
            raise ValueError(f"Xavier needs two axes or more, but {name} has shape {shape}; give it its own `init`")
        fan_out, fan_in = (size * math.prod(shape[2:]) for size in shape[:2])
        fan = {"avg": (fan_in + fan_out) / 2, "in": fan_in, "out": fan_out}[self.factor_type]
        kind = Uniform if self.rnd_type == "uniform" else Normal
        return kind(math.sqrt(self.magnitude / fan)).draw(name, shape, random)


class MSRAPrelu(Xavier):
    """He's initialization, for rectifiers with this slope below zero."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))


InitializerLike: TypeAlias = Initializer | str | None

_BY_NAME = {kind.__name__.lower(): kind for kind in (Zero, One, Uniform, Normal, Xavier, MSRAPrelu)}
_BY_NAME |= {"zeros": Zero, "ones": One}


def as_initializer(init: InitializerLike) -> Initializer:
    if isinstance(init, str) and init.lower() in _BY_NAME:
        return _BY_NAME[init.lower()]()
    if not isinstance(init, Initializer):
        raise TypeError(
            f"an initializer is an instance of nn.init.Initializer or one of {list(_BY_NAME)}, not {init!r}"
        )
    return init


def default_initializer(name: str, given: InitializerLike) -> Initializer:
    """As in Gluon, what is given for a whole network leaves biases at zero and gains at one."""
    given = Uniform() if given is None else as_initializer(given)
    return Zero() if name.endswith(("bias", "beta")) else One() if name.endswith("gamma") else given
