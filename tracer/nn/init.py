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
    """The base of the rules that give parameters their first values.

    A subclass defines `draw`, or as in Gluon `_init_weight(name, data)`, which fills `data` in place. Wherever an
    initializer is taken, so are the names "zeros", "ones", "uniform", "normal", "xavier" and "msraprelu".

    Example:
        >>> class Identity(nn.init.Initializer):
        ...     def draw(self, name, shape, random):
        ...         return np.eye(*shape)
        >>> net = nn.Dense(2)
        >>> net.initialize(Identity())
        >>> net(np.array([[3, 4]]))
        array([[3., 4.]], dtype=float32)
    """

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        """Makes the values of one parameter.

        Args:
            name: The parameter's name.
            shape: Its shape.
            random: The generator to draw from, which is seeded from `np.random`.

        Returns:
            An array of that shape.
        """
        self._init_weight(name, data := np.zeros(shape))
        return data

    def _init_weight(self, name: str, data: Array) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines neither draw nor _init_weight")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class Constant(Initializer):
    """Fills a parameter with given values.

    Args:
        value: A number, or an array that broadcasts to the parameter's shape.

    Example:
        >>> weight = nn.Parameter(shape=3, init=nn.init.Constant(0.5))
        >>> weight.initialize()
        >>> weight.data()
        array([0.5, 0.5, 0.5], dtype=float32)
    """

    def __init__(self, value: ArrayLike) -> None:
        self.value = np.array(value)

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        try:
            return np.broadcast_to(self.value, shape)
        except ValueError:
            raise ValueError(f"{name} has shape {shape}, but its constant has shape {self.value.shape}") from None


class Zero(Constant):
    """Fills a parameter with zeros.

    Example:
        >>> weight = nn.Parameter(shape=3, init=nn.init.Zero())
        >>> weight.initialize()
        >>> weight.data()
        array([0., 0., 0.], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    """Fills a parameter with ones.

    Example:
        >>> weight = nn.Parameter(shape=3, init=nn.init.One())
        >>> weight.initialize()
        >>> weight.data()
        array([1., 1., 1.], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(1)


class Uniform(Initializer):
    """Draws evenly between `-scale` and `scale`. This is the default initializer.

    Args:
        scale: The largest magnitude.

    Example:
        >>> net = nn.Dense(100, in_units=100)
        >>> net.initialize(nn.init.Uniform(0.5))
        >>> print(f"{net.weight.data().max():.1f}")
        0.5
    """

    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.uniform(-self.scale, self.scale, shape)


class Normal(Initializer):
    """Draws from a normal distribution around zero.

    Args:
        sigma: The standard deviation.

    Example:
        >>> net = nn.Dense(100, in_units=100)
        >>> net.initialize(nn.init.Normal(0.5))
        >>> print(f"{net.weight.data().std():.1f}")
        0.5
    """

    def __init__(self, sigma: float = 0.01) -> None:
        self.sigma = sigma

    def draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.normal(0, self.sigma, shape)


class Xavier(Initializer):
    """Draws smaller weights for wider layers, so that values keep their size from layer to layer.

    The limit of a uniform draw, or the deviation of a gaussian one, is `sqrt(magnitude / fan)`. A parameter with fewer
    than two axes has no fan, and raises `ValueError` unless it has an initializer of its own or is a bias.

    Args:
        rnd_type: "uniform" or "gaussian".
        factor_type: Whether the fan is the number of a unit's inputs ("in"), of its outputs ("out"), or their mean
            ("avg").
        magnitude: The numerator under the root.

    Example:
        >>> net = nn.Dense(300, in_units=300)
        >>> net.initialize(nn.init.Xavier())
        >>> print(f"{net.weight.data().max():.2f}")
        0.10
    """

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
    """He's initialization for rectifiers, which is a gaussian `Xavier` of magnitude `2 / (1 + slope**2)`.

    Args:
        factor_type: "in", "out" or "avg", as for `Xavier`.
        slope: The rectifier's slope below zero, which is 0 for a plain ReLU.

    Example:
        >>> net = nn.Dense(200, activation="relu", in_units=200)
        >>> net.initialize(nn.init.MSRAPrelu(slope=0))
        >>> print(f"{net.weight.data().std():.2f}")
        0.10
    """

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
