"""Parameters, which hold a network's arrays and their gradients, and dicts of them."""

from __future__ import annotations

import itertools
import operator
import warnings
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.autograd.parameters import data_of, new_data
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.types import Integer
from tracer.ir.graph import Array
from tracer.nn import devices
from tracer.nn.deferred_init import on_real
from tracer.nn.devices import DeviceLike
from tracer.nn.init import Constant, Initializer, InitializerLike, as_initializer, default_initializer

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

_REQUESTS = ("write", "add", "null")


def _as_shape(shape: Any) -> tuple[int, ...] | None:
    if shape is None:
        return None
    sizes = shape if np.iterable(shape) else [shape]
    return tuple(0 if size in (None, -1) else operator.index(size) for size in sizes)


class Parameter:
    """An array that a network learns, and its gradient.

    A block usually makes one with `self.params.get`. To keep state that is not learned, such as a running mean, pass
    `differentiable=False` and update it with `set_data`.

    Args:
        name: Its name.
        grad_req: What `backward()` does to the gradient. "write" overwrites it, "add" adds to it, and "null" freezes
            the parameter.
        shape: Its shape. A size of 0 is inferred at the first call, by a layer, by an operator such as
            `F.FullyConnected`, `F.Convolution` or `F.dot`, or in the block's `infer_shape`.
        dtype: Its dtype.
        lr_mult: A factor on the trainer's learning rate.
        wd_mult: A factor on the trainer's weight decay.
        init: Its own initializer, which wins over the one that is given for the whole network.
        allow_deferred_init: Whether it may be initialized before its shape is known.
        differentiable: Whether it can have a gradient. One that holds integers never has.

    Attributes:
        name: Its name.
        dtype: Its dtype, which `cast` changes.
        lr_mult: The factor on the learning rate, which may be set.
        wd_mult: The factor on the weight decay, which may be set.
        init: Its own initializer, or None.

    Example:
        >>> weight = nn.Parameter("weight", shape=2, init=nn.init.Constant(3))
        >>> weight.initialize()
        >>> with autograd.record():
        ...     loss = (weight.data() ** 2).sum()
        >>> loss.backward()
        >>> weight.grad()
        array([6., 6.], dtype=float32)
    """

    def __init__(
        self,
        name: str = "weight",
        grad_req: str = "write",
        shape: Integer | Iterable[Integer | None] | None = None,
        dtype: DTypeLike = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: InitializerLike = None,
        allow_deferred_init: bool = True,
        differentiable: bool = True,
    ) -> None:
        self.name, self.lr_mult, self.wd_mult, self.dtype = name, lr_mult, wd_mult, np.dtype(dtype)
        self.init, self._ctx = None if init is None else as_initializer(init), devices.cpu()
        self._shape, self._may_wait = _as_shape(shape), allow_deferred_init
        if min(self._shape or [0]) < 0:
            raise ValueError(f"the shape of {name} has a negative size: {shape}")
        self._is_differentiable = differentiable and self.dtype.kind in "fc"
        self.grad_req = grad_req
        self._data: Any = None
        self._grad: Any = None
        # The initializer and the seed that wait for the shape.
        self._waiting: tuple[Initializer, int] | None = None
        # Whether `backward()` has set the gradient since the last step, and whether a step has used what it set.
        self._is_fresh = self._is_spent = False
        # A set shared with the parameters that the same `backward()` or step reached. See `tape.Leaf`.
        self._overwritten: set[int] | None = None
        # A copy of the gradient from when `grad()` first gave it out after that step, to tell if the user wrote to it.
        self._lent: Any = None

    @property
    def grad_req(self) -> str:
        """What `backward()` does to the gradient, which is "write", "add" or "null". Set it to "null" to freeze."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in _REQUESTS:
            raise ValueError(f"grad_req is one of {_REQUESTS}, not {request!r}")
        self._grad_req = request if self._is_differentiable else "null"

    @property
    def shape(self) -> Any:
        """Its shape, with 0 for a size that is still open. Setting it fills those in."""
        return self._data.shape if self._is_ready else on_real(self, "_declared_shape")

    @shape.setter
    def shape(self, shape: Any) -> None:
        on_real(self, "_settle", shape)

    @property
    def _is_ready(self) -> bool:
        """Whether it has its data yet."""
        return bool(on_real(self, "_has_data"))

    def _has_data(self) -> bool:
        return self._data is not None

    def _declared_shape(self) -> tuple[int, ...] | None:
        return self._shape

    def _fits(self, shape: tuple[int, ...]) -> bool:
        own = shape if self._shape is None else self._shape
        if self._data is not None:
            return own == shape
        return len(own) == len(shape) and all(0 in (have, want) or have == want for have, want in zip(own, shape))

    def _settle(self, given: object) -> None:
        """Fills in the open sizes from `given`, and draws the first values once the shape is known."""
        shape = _as_shape(given) or ()
        if not self._fits(shape):
            raise ValueError(f"{self.name} has shape {self._shape}, but shape {shape} is needed here")
        self._shape = tuple(want or have for have, want in zip(self._shape or shape, shape))
        if self._waiting and 0 not in self._shape:
            self._draw(*self._waiting)

    def _draw(self, init: Initializer, seed: int) -> None:
        assert self._shape is not None
        self.set_data(init.draw(self.name, self._shape, np.random.default_rng(seed)))

    def initialize(
        self,
        init: InitializerLike = None,
        ctx: DeviceLike = None,
        default_init: InitializerLike = None,
        force_reinit: bool = False,
    ) -> None:
        """Gives the parameter its first values, now or as soon as its shape is known.

        It takes one number from `np.random` now, so the values do not depend on when the shape becomes known.

        Args:
            init: An initializer, which wins over the parameter's own.
            ctx: Where compiled code runs, as for `Block.initialize`.
            default_init: The initializer to use if there is no other.
            force_reinit: Whether to draw new values for parameters that have some. Otherwise those stay, with a
                warning.

        Raises:
            ValueError: The shape is open, and `allow_deferred_init` is False.
        """
        device = self._ctx if ctx is None else devices.checked(ctx)
        if self._data is not None and not force_reinit:
            warnings.warn(f"{self.name} already has its values; force_reinit=True would draw new ones", stacklevel=2)
            return
        own = self.init if init is None else as_initializer(init)
        plan = own or default_initializer(self.name, default_init), int(np.random.randint(2**63, dtype=np.int64))
        if self._shape is not None and 0 not in self._shape:
            self._draw(*plan)
        elif self._may_wait:
            self._waiting = plan
        else:
            raise ValueError(f"the shape of {self.name}, {self._shape}, is not known, and allow_deferred_init is False")
        self._ctx = device

    def _raise_unready(self) -> NoReturn:
        if self._waiting:
            raise RuntimeError(
                f"the shape of {self.name}, {self._shape}, is not known yet. It is inferred at the first call: by a "
                "layer, by F.FullyConnected, F.Convolution or F.dot, or by the block's own infer_shape"
            )
        raise RuntimeError(f"{self.name} has no values yet; call initialize() or load_parameters() on its network")

    def data(self, ctx: DeviceLike = None) -> Any:
        """Gives its values.

        Args:
            ctx: Ignored. It is accepted for the sake of code written for Gluon.

        Returns:
            The array itself, which may be written to. Under `autograd.record()` it is a recording copy.

        Raises:
            RuntimeError: It has not been initialized, or its shape is still open.
        """
        if not self._is_ready:
            on_real(self, "_raise_unready")
        return data_of(self, self._data, self._grad_req != "null")

    def _data_for(self, shape: tuple[Any, ...]) -> Any:
        """`data()`, for a caller that knows what the shape has to be."""
        if not self._is_ready or self._data.shape != shape:
            on_real(self, "_infer", shape)
        return self.data()

    def _infer(self, shape: tuple[int, ...]) -> None:
        if self._data is None and not self._waiting:
            self._raise_unready()
        self._settle(shape)

    def set_data(self, data: ArrayLike) -> None:
        """Overwrites its values. No gradient passes through this.

        In `forward`, this compiles for a parameter that is not trained. Setting a trained one there makes the call run
        uncompiled, with a `FallbackWarning`.

        Args:
            data: The new values, which are cast to its dtype.

        Raises:
            ValueError: They have another shape.
        """
        array = new_data(self, data, self._grad_req != "null")
        if not self._is_ready:
            on_real(self, "_take_first", array)
        elif self._data.shape == array.shape:
            data_of(self, self._data, False)[...] = array
        else:
            raise ValueError(f"{self.name} has shape {self._shape}, but the data has shape {array.shape}")

    def _take_first(self, array: object) -> None:
        if not isinstance(array, np.ndarray):
            refuse(f"it gives {self.name} its first values")
        if not self._fits(array.shape):
            raise ValueError(f"{self.name} has shape {self._shape}, but the data has shape {array.shape}")
        self._data, self._shape, self._waiting = np.array(array, self.dtype, order="C"), array.shape, None

    def grad(self, ctx: DeviceLike = None) -> Any:
        """Gives its gradient.

        If the last `backward()` did not reach it, this shows zeros, and not the gradient that the step before used.

        Args:
            ctx: Ignored. It is accepted for the sake of code written for Gluon.

        Returns:
            The array itself. `Trainer.step` uses what you write to it.

        Raises:
            RuntimeError: It has no values yet, or its `grad_req` is "null".
        """
        if self._data is None:
            self._raise_unready()
        if self._grad_req == "null":
            raise RuntimeError(f"{self.name} has no gradient, since it is not differentiable or its grad_req is 'null'")
        if self._grad is None:
            self._grad = np.zeros_like(self._data)
        if not self._is_fresh:
            if self._overwritten:
                # A later `backward()` did not reach it.
                self._overwritten = self._lent = None
                if self._grad_req == "write":
                    self.zero_grad()
            if self._lent is None:
                self._lent = self._grad.copy()
        return self._grad

    @property
    def _is_set_by_hand(self) -> bool:
        if self._lent is None or self._overwritten:
            return False
        return not np.array_equal(self._lent, self._grad, equal_nan=True)

    def _new_gradient(self, follows_backward: bool) -> Any:
        """The gradient that a step is to use, or None if it has no new one.

        If no `backward()` came before the step, one that the user got counts even if it is unchanged: the user may have
        written the same values again.
        """
        is_repeated = not follows_backward and self._lent is not None and not self._is_spent
        if self._grad_req != "null" and (self._is_fresh or self._is_set_by_hand or is_repeated):
            return self._grad
        if follows_backward and self._grad_req == "write":
            self.zero_grad()
        return None

    def zero_grad(self) -> None:
        """Sets the gradient to zero, which is needed between steps if `grad_req` is "add"."""
        if self._grad is not None:
            self._grad[...] = 0

    def _receive(self, gradient: Array, overwritten: set[int]) -> None:
        if self._grad_req != "null":
            if self._overwritten is not None and (self._grad_req == "write" or not self._is_fresh):
                self._overwritten.add(id(self))
            self._is_fresh, self._overwritten, self._lent = True, overwritten, None
            own = self.grad()
            own[...] = own + gradient if self._grad_req == "add" else gradient

    def cast(self, dtype: DTypeLike) -> None:
        """Converts its values, and drops its gradient.

        Args:
            dtype: The new dtype.
        """
        self.dtype, self._grad, self._lent, self._is_fresh = np.dtype(dtype), None, None, False
        self._data = None if self._data is None else self._data.astype(dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        if self._data is None:
            self._raise_unready()
        raise TypeError(f"{self.name} is a Parameter, not an array; its array is .data()")

    @property
    def T(self) -> Any:
        """Raises a helpful error, since `.T` is what `hybrid_forward` most often asks of a parameter by mistake."""
        return self.__array__()

    def __repr__(self) -> str:
        return f"Parameter {self.name} (shape={self._shape}, dtype={self.dtype})"


class ParameterDict:
    """Parameters by their full names, as `Block.params` and `Block.collect_params` give them.

    It can be indexed by name and iterated, like a dict.

    Args:
        prefix: What `get` puts before a name.
        shared: Parameters that `get` takes in place of making new ones.

    Attributes:
        prefix: What `get` puts before a name.

    Example:
        >>> params = nn.ParameterDict("layer_")
        >>> params.get("weight", shape=(2, 3))
        Parameter layer_weight (shape=(2, 3), dtype=float32)
        >>> list(params)
        ['layer_weight']
    """

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self.prefix, self._shared = prefix, shared
        self._parameters: dict[str, Parameter] = {}

    def get(self, name: str, **settings: Any) -> Parameter:
        """Finds a parameter here or among the shared ones, or else makes it.

        Args:
            name: Its name, without the prefix.
            **settings: The arguments of `Parameter`, such as `shape` and `init`. For one that exists, only `shape`
                counts.

        Returns:
            The parameter.

        Raises:
            ValueError: It exists with another shape.
        """
        full = self.prefix + name
        if full not in self and self._shared is not None and full in self._shared:
            self._parameters[full] = self._shared[full]
        if full not in self:
            self._parameters[full] = Parameter(full, **settings)
        elif (shape := _as_shape(settings.get("shape"))) is not None:
            known = self[full].shape
            same_rank = known is not None and len(known) == len(shape)
            self[full].shape = tuple(want or have for have, want in zip(known, shape)) if same_rank else shape
        return self[full]

    def get_constant(self, name: str, value: ArrayLike) -> Parameter:
        """Makes a parameter that is saved with the others, but never trained.

        Args:
            name: Its name, without the prefix.
            value: Its values. Python's floats and float64 become float32.

        Returns:
            The parameter.
        """
        array = np.asarray(value)
        dtype = np.float32 if array.dtype == np.float64 else array.dtype
        return self.get(name, shape=array.shape, dtype=dtype, init=Constant(array), differentiable=False)

    def update(self, other: ParameterDict | Mapping[str, Parameter] | Iterable[Parameter]) -> None:
        """Adds parameters. One whose name is taken by another gets a number after it.

        Args:
            other: A dict or an iterable of parameters.
        """
        known = set(map(id, self.values()))
        for parameter in other.values() if hasattr(other, "values") else other:
            if id(parameter) not in known:
                known.add(id(parameter))
                numbered = (f"{parameter.name}_{n}" for n in itertools.count(len(self)))
                name = next(name for name in itertools.chain([parameter.name], numbered) if name not in self)
                self._parameters[name] = parameter

    def _discard(self, parameter: Parameter) -> None:
        self._parameters = {name: p for name, p in self.items() if p is not parameter}

    def initialize(
        self, init: InitializerLike = None, ctx: DeviceLike = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Gives all parameters their first values, as `Block.initialize` does.

        Args:
            init: The initializer for the parameters that have none of their own.
            ctx: Where compiled code runs.
            verbose: Ignored. It is accepted for the sake of code written for Gluon.
            force_reinit: Whether to draw new values for parameters that have some. Otherwise those stay, with a
                warning.
        """
        if init is not None:
            as_initializer(init)
        if ctx is not None:
            devices.checked(ctx)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        """Sets all gradients to zero."""
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: DeviceLike) -> None:
        """Changes where the compiled code of these parameters' blocks runs.

        Args:
            ctx: `tracer.cpu()`, `tracer.gpu()` or the name of a provider.
        """
        self.setattr("_ctx", devices.checked(ctx))

    def setattr(self, name: str, value: object) -> None:
        """Sets an attribute of every parameter, as in `setattr("grad_req", "null")`, which freezes them.

        Args:
            name: The name of the attribute.
            value: Its new value.
        """
        for parameter in self.values():
            setattr(parameter, name, value)

    def keys(self) -> KeysView[str]:
        """Lists the names.

        Returns:
            A view of the full names.
        """
        return self._parameters.keys()

    def values(self) -> ValuesView[Parameter]:
        """Lists the parameters.

        Returns:
            A view of the parameters.
        """
        return self._parameters.values()

    def items(self) -> ItemsView[str, Parameter]:
        """Lists the names with their parameters.

        Returns:
            A view of the pairs.
        """
        return self._parameters.items()

    def __getitem__(self, name: str) -> Parameter:
        if name not in self._parameters:
            raise KeyError(f"{name!r} is not among the parameters {list(self._parameters)}")
        return self._parameters[name]

    def __contains__(self, name: str) -> bool:
        return name in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return f"{self.prefix} (".lstrip() + "".join(f"\n  {parameter!r}" for parameter in self.values()) + "\n)"
