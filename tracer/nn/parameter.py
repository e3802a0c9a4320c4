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
    """An array and its gradient. A size of 0 is inferred at the first call.

    `grad_req` says what `backward()` does to the gradient: "write", "add", or "null" for a parameter that is frozen.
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
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in _REQUESTS:
            raise ValueError(f"grad_req is one of {_REQUESTS}, not {request!r}")
        self._grad_req = request if self._is_differentiable else "null"

    @property
    def shape(self) -> Any:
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
        """Takes one number from `np.random` now, so the values do not depend on when the shape becomes known."""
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
        """The array itself, which may be written to. Under `autograd.record()`, a recording copy of it."""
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
    """Parameters by their full names. `get` makes one, or takes it from `shared`."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self.prefix, self._shared = prefix, shared
        self._parameters: dict[str, Parameter] = {}

    def get(self, name: str, **settings: Any) -> Parameter:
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
        """A parameter that is saved with the others, but never trained. Python's and NumPy's floats become float32."""
        array = np.asarray(value)
        dtype = np.float32 if array.dtype == np.float64 else array.dtype
        return self.get(name, shape=array.shape, dtype=dtype, init=Constant(array), differentiable=False)

    def update(self, other: ParameterDict | Mapping[str, Parameter] | Iterable[Parameter]) -> None:
        """Adds parameters. One whose name is taken by another gets a number after it."""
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
        if init is not None:
            as_initializer(init)
        if ctx is not None:
            devices.checked(ctx)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: DeviceLike) -> None:
        self.setattr("_ctx", devices.checked(ctx))

    def setattr(self, name: str, value: object) -> None:
        for parameter in self.values():
            setattr(parameter, name, value)

    def keys(self) -> KeysView[str]:
        return self._parameters.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._parameters.values()

    def items(self) -> ItemsView[str, Parameter]:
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
