"""Arrays that put what is computed from them on the tape."""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.autograd import calls, tape
from tracer.autograd.modes import MODE, changed
from tracer.autograd.pullbacks import pull_back, with_leaves
from tracer.frontend.core.dispatch import implements, leaves, mapped
from tracer.frontend.core.ownership import name_of
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, python_operator
from tracer.ir.graph import Array
from tracer.transforms.steps import Recorded

_T = TypeVar("_T")

# The results of these do not depend on the values of their first argument.
_LIKE = (np.zeros_like, np.ones_like, np.empty_like)
_WRITERS = (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)
_WRITING_METHODS = frozenset({"fill", "sort", "put", "partition"})
_PLAIN_ATTRIBUTES = frozenset("shape dtype ndim size itemsize nbytes item tolist tobytes device".split())
_REFUSED_ATTRIBUTES = frozenset("flat flags base data ctypes resize setflags setfield view byteswap".split())
_LOST = (
    "a recording array is turned into a plain one (by np.asarray, np.array or a write into a plain array), "
    "which no gradient passes through. Use np.stack, or write into np.zeros_like(x); "
    "if only the values are wanted, use x.asnumpy()"
)
_CONVERTED = (
    "no gradient passes through float() or `math` on a recording array. Use NumPy's functions; "
    "if only the value is wanted, use x.item()"
)
# Calling these loses no gradient by accident: they convert on purpose, or their result is piecewise constant.
_WANT_ONLY_THE_VALUE = frozenset("float complex isnan isinf isfinite isclose floor ceil".split())


def is_inexact(x: object) -> bool:
    return isinstance(x, np.ndarray | np.generic | RecordingArray) and x.dtype.kind in "fc"


@functools.lru_cache(1024)
def _wants_only_the_value(code: CodeType, offset: int) -> bool:
    """Whether the instruction formats text with `%`, or calls one of the functions above, itself or through `map`."""
    *before, own = (each for each in dis.get_instructions(code) if each.offset <= offset)
    if own.opname == "BINARY_OP":
        return own.argrepr.startswith("%")
    line, column = own.positions[::2] if own.positions else (None, None)
    loads = [each for each in before if each.opname.startswith("LOAD") and each.positions]
    # A call begins where the name of its function does.
    called = [each.argval for each in loads if each.positions and each.positions[::2] == (line, column)]
    on_line = [each.argval for each in loads if each.positions and each.positions.lineno == line]
    called += [name for first, name in itertools.pairwise(on_line) if first == "map"]
    return any(isinstance(name, str) and name in _WANT_ONLY_THE_VALUE for name in called)


def _read_only(data: _T) -> _T:
    if isinstance(data, np.ndarray):
        data.flags.writeable = False
    return data


class _State(NamedTuple):
    """The contents of a recording array. The data never changes, so the tape can keep it: a write makes a new state."""

    data: Any
    source: tape.Source | None


class RecordingArray(Recorded):
    """An array that remembers how it was computed, as blocks give it under `autograd.record()`.

    It takes NumPy's functions and methods, indexing, writes in place and `if`. Its views are views, outside `record()`
    too. What is computed or written outside `record()` counts as a constant, and the elements that such a write leaves
    keep their gradient. `asnumpy()`, `asscalar()`, `item()` and `float(x)` give plain values, which are constants too.

    Each NumPy call becomes one entry in a list called the tape, which `backward()` walks in reverse. A call of a
    decorated function, a transform or a hybridized block is one entry too, and has a compiled backward pass.

    A gradient cannot pass through a plain array or a Python number, which sets these limits under `record()`:

    - `np.asarray(x)` and `np.array([x, y])` keep the gradient only in a hybridized block and in the body of any block's
      `forward`. So does `plain[i] = x`, in such a body only if the array is from `np.zeros`, `ones`, `empty` or `full`
      and the body sets no attribute. Elsewhere they raise or warn, so use `np.stack`, or write into `np.zeros_like(x)`.
    - `math.exp(x)`, and other code that takes `x` for a Python number, warns. So does `float(x)` in a block.
    - Compiled code runs uncompiled with a `FallbackWarning`, or with `strict=True` raises `TraceError`, if it stores an
      array with a gradient outside itself, returns one in an object, writes to a recording array that it is given, or
      computes its result from `float(x)`, `item()` or `tolist()`.
    - Unless it is compiled, a function with a `custom_gradient` gets its arguments as constants, and raises
      `ValueError` if it writes to them.

    Uncompiled code is differentiated one call at a time. There, an `exp` that overflows in a sigmoid gives NaN, and so
    do repeated values of `eigh` or `svd` if both the values and their vectors are used.

    Example:
        >>> x = autograd.variable([1.0, 2.0])
        >>> with autograd.record():
        ...     y = np.square(x)[::-1]
        >>> y
        RecordingArray([4., 1.], dtype=float64)
        >>> y.asnumpy()
        array([4., 1.])
    """

    def __init__(self, data: Any, source: tape.Source | None = None) -> None:
        self._state = _State(_read_only(data), source)
        # For a view: the array that it shows, the state in which that was last seen, and how it is taken.
        self._parent: tuple[RecordingArray, _State, Callable[[Any], Any]] | None = None

    @property
    def _current(self) -> _State:
        """The state, after any writes to the arrays that this is a view of."""
        view, links = self, []
        while link := view._parent:
            links.append((view, link))
            view = link[0]
        for view, (parent, seen, take) in reversed(links):
            if parent._state is not seen:
                view._state, view._parent = _state_of(take(parent)), (parent, parent._state, take)
        return self._state

    def _on_tape(self) -> RecordingArray | None:
        """The same elements with their gradient, even for a view taken in a pause, or None if they have none."""
        if isinstance(source := self._current.source, tape.Result):
            return self if source.entry.pullback else None
        if self._parent is None or (whole := self._parent[0]._on_tape()) is None:
            return None
        with changed(recording=True):
            elements: RecordingArray = whole.reshape(-1)[self._positions()]
        return elements

    def _positions(self) -> Any:
        """Where a view's elements are in the flat form of the array that it shows."""
        assert self._parent
        parent, _, take = self._parent
        return np.array(take(np.arange(parent.size).reshape(parent.shape)))

    def _rewrite(self, function: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any], what: str) -> None:
        """Makes a write: the array becomes `function(*args, **kwargs)`, which returns a changed copy of it.

        Outside `record()` the written values are constants, but the other elements keep their gradient.
        """
        is_recorded, own = MODE.get().recording, self._on_tape()
        if own is not None:
            args, kwargs = mapped(lambda x: own if x is self else x if is_recorded else plain(x), (args, kwargs))
        with changed(recording=is_recorded or own is not None):
            new = applied(function, args, kwargs, what)
        self._become(new)

    def _become(self, new: object) -> None:
        data, source = _state_of(new)
        if self._parent:
            parent = self._parent[0]
            if self.size and any(size > 1 and not stride for size, stride in zip(self.shape, plain(self).strides)):
                raise ValueError("assignment destination is read-only")
            with changed(recording=MODE.get().recording or source is not None):
                parent._rewrite(calls.placed, (parent, self._positions(), new), {}, "a write into a view")
        elif (leaf := self._state.source) is None or isinstance(leaf, tape.Result):
            self._state = _State(data, source)
        elif isinstance(leaf, _Gradient) and not MODE.get().recording:
            self._state = _State(data, leaf)
        else:
            raise ValueError(
                "a parameter or a variable is read-only while it is recorded; write under autograd.pause()"
            )

    def asnumpy(self) -> Any:
        """Copies the values into a plain array. `asnumpy` and `detach` are two names for this.

        Returns:
            A NumPy array, which gradients take to be constant.
        """
        return self._current.data.copy(order="K")

    detach = asnumpy

    def asscalar(self) -> Any:
        """Gives the only element.

        Returns:
            A NumPy scalar, which gradients take to be constant.

        Raises:
            ValueError: The array does not have exactly one element.
        """
        if self.size != 1:
            raise ValueError(f"asscalar takes an array of one element, not one of shape {self.shape}")
        return self._current.data.reshape(())[()]

    def backward(self, out_grad: ArrayLike | None = None, retain_graph: bool = False) -> None:
        """Gives the parameters and variables that this array depends on the gradients of its sum.

        It overwrites their old gradients, except where `grad_req` is "add". It records nothing, so for second
        derivatives call `tracer.grad` under `record()`, or nest that.

        Args:
            out_grad: A weight for each element in that sum. By default all are 1.
            retain_graph: Whether to keep the recording for another `backward()`.

        Raises:
            ValueError: The array was not computed from a parameter or a variable under `record()`.
            RuntimeError: An earlier `backward()` has used up the recording.
        """
        backward([self], [out_grad], retain_graph)

    @property
    def grad(self) -> Any:
        """The gradient from the last `backward()` that reached it. Only an array from `autograd.variable` has one."""
        if not isinstance(leaf := self._state.source, _Gradient):
            raise ValueError("only an array from autograd.variable keeps its gradient")
        return leaf.array

    def _frozen(self) -> RecordingArray:
        return RecordingArray(*self._current)

    @staticmethod
    def _on_constants(function: Callable[[list[Any]], Any], arguments: list[Any]) -> Any:
        given = [RecordingArray(plain(x)) if isinstance(x, RecordingArray) else x for x in arguments]
        returned = function(given)
        if any(plain(x) is not plain(constant) for x, constant in zip(arguments, given)):
            raise ValueError("a function with a custom gradient cannot write to a recording array that it is given")
        return returned

    @staticmethod
    def _with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Any]], list[Any]]) -> Any:
        chosen, values = [n for n, y in enumerate(results) if is_inexact(y)], [copied(y) for y in results]
        shapes = [np.shape(x) for x in arguments]

        def pullback(seeds: list[Any]) -> list[Any]:
            given = dict(zip(chosen, seeds))
            found = mapped(plain, backward([given.get(n, np.zeros_like(y))[()] for n, y in enumerate(values)]))
            for g, shape in zip(found, shapes):
                if g is not None and np.shape(g) != shape:
                    raise ValueError(f"a value of shape {shape} is paired with one of shape {np.shape(g)}")
            return list(found)

        return with_leaves(values, dict(zip(chosen, recorded([values[n] for n in chosen], arguments, pullback))))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a recording array shares its memory with no plain one")
        mode = MODE.get()
        if mode.recording and self._current.source is not None:
            if mode.in_block:
                raise TypeError(_LOST)
            warnings.warn(_LOST, stacklevel=2)
        return np.array(self._current.data, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: object, **kwargs: object) -> Any:
        function = ufunc if how == "__call__" else getattr(ufunc, how)
        if how == "at":
            return _write(args[0], calls.written_by, function, args[1:], kwargs)
        return self.__array_function__(function, (), args, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[object], kwargs: dict[str, Any]
    ) -> Any:
        if function in _WRITERS:
            return _write(args[0], calls.written_by, function, args[1:], kwargs)
        if (out := kwargs.pop("out", None)) is not None:
            target, *more = out if isinstance(out, tuple) else (out,)
            if more:
                raise TypeError("a call with several `out` arrays cannot be recorded")
            _write(target, calls.written_out, function, args, kwargs)
            return target
        if function in _LIKE and MODE.get().recording:
            return wrapped(function(*mapped(plain, args), **mapped(plain, kwargs)))
        return applied(function, args, kwargs, name_of(function))

    def __setattr__(self, name: str, value: object) -> None:
        if name[0] != "_" and hasattr(np.ndarray, name):
            raise AttributeError(f"the attribute {name!r} of a recording array cannot be set")
        object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _REFUSED_ATTRIBUTES or not hasattr(np.ndarray, name):
            hint = "; autograd.variable(x) makes an array that keeps its gradient" if name == "attach_grad" else ""
            raise AttributeError(f"a recording array has no attribute {name!r}{hint}")
        if name in _PLAIN_ATTRIBUTES:
            return getattr(self._current.data, name)
        if not callable(getattr(np.ndarray, name)):
            return _own(calls.attribute, (name, self), {}, f"ndarray.{name}")
        return functools.partial(self._call_method, name)

    def _call_method(self, name: str, /, *args: object, **kwargs: object) -> Any:
        if name in _WRITING_METHODS:
            return _write(self, calls.written_by, functools.partial(calls.method, name), args, kwargs)
        if kwargs.get("out") is not None:
            return getattr(np, name)(self, *args, **kwargs)
        return _own(calls.method, (name, self, *args), kwargs, f"ndarray.{name}")

    def __getitem__(self, key: object) -> Any:
        return _own(operator.getitem, (self, key), {}, "indexing")

    def __setitem__(self, key: object, value: object) -> None:
        self._rewrite(calls.assigned, (self, key, value), {}, "a write in place")

    def __len__(self) -> int:
        return len(self._current.data)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: object) -> bool:
        return plain(item) in self._current.data

    def __bool__(self) -> bool:
        return bool(self._current.data)

    def _as_number(self) -> Any:
        """The only element, with a warning or an error if converting it loses a gradient by accident.

        `float(x)`, `math.exp(x)` and `plain[i] = x` all call `__float__`. Only the caller's bytecode tells them apart.
        """
        mode, caller = MODE.get(), sys._getframe(2)
        if mode.recording and self._current.source is not None:
            if dis.opname[caller.f_code.co_code[caller.f_lasti]] == "STORE_SUBSCR":
                raise TypeError(_LOST)
            if mode.in_block or not _wants_only_the_value(caller.f_code, caller.f_lasti):
                warnings.warn(_CONVERTED, stacklevel=3)
        return self.item()

    def __float__(self) -> float:
        return float(self._as_number())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self._as_number())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.asscalar(), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._current.data, spec)

    def __str__(self) -> str:
        return str(self._current.data)

    def __repr__(self) -> str:
        return f"RecordingArray({np.array2string(np.asarray(self._current.data), separator=', ')}, dtype={self.dtype})"

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        return RecordingArray, (self.asnumpy(),)

    __hash__ = None  # type: ignore[assignment]

    if TYPE_CHECKING:
        # The operators are set on the class below.
        def __add__(self, other: object) -> Any: ...
        def __neg__(self) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = __add__
        __matmul__ = __rmatmul__ = __lt__ = __le__ = __gt__ = __ge__ = __add__


def _state_of(x: object) -> _State:
    return x._current if isinstance(x, RecordingArray) else _State(_read_only(x), None)


def plain(x: object) -> Any:
    return x._current.data if isinstance(x, RecordingArray) else x


def copied(x: object) -> Any:
    return np.copy(data) if isinstance(data := plain(x), np.ndarray) else data


def source_of(x: object) -> tape.Source | None:
    return x._current.source if isinstance(x, RecordingArray) else None


def wrapped(tree: object) -> Any:
    """`tree`, in which plain floats have become recording arrays that depend on nothing."""
    return mapped(lambda x: RecordingArray(copied(x)) if is_inexact(x) and plain(x) is x else x, tree)


def recorded(results: Sequence[Any], operands: Sequence[Any], pullback: tape.Pullback) -> list[RecordingArray]:
    """Puts one call on the tape, and wraps its results. The tape keeps those, so nothing else may write to them."""
    sources = [source_of(x) for x in operands]
    if not MODE.get().recording or all(source is None for source in sources):
        return [RecordingArray(y) for y in results]
    entry = tape.Entry(results, sources, pullback)
    return [RecordingArray(y, tape.Result(entry, n)) for n, y in enumerate(results)]


def applied(function: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any], what: str) -> Any:
    """Makes a NumPy call on the plain data, and records it with its arguments, from which the gradient is traced."""
    given, is_recorded = list(leaves((args, kwargs))), MODE.get().recording
    # Read-only, so that NumPy refuses an `out` that is given by position: the write would land in the copy.
    operands = mapped(
        lambda x: _read_only(np.copy(x)) if is_recorded and isinstance(x, np.ndarray) else plain(x), (args, kwargs)
    )
    results = list(leaves(result := function(*operands[0], **operands[1])))
    chosen = [n for n, y in enumerate(results) if is_inexact(y)]
    arrays = [(n, x) for n, x in enumerate(given) if isinstance(x, RecordingArray)]
    shown = {position: n for position in chosen for n, x in arrays if _shows(results[position], plain(x))}
    made: dict[int, Any] = {}
    if is_recorded:
        wanted = [n for n, x in arrays if source_of(x) is not None]
        pullback = functools.partial(pull_back, function, operands, wanted, chosen, what=what)
        made.update(zip(chosen, recorded([results[n] for n in chosen], [given[n] for n in wanted], pullback)))
    else:
        made |= {n: y.copy() for n, y in enumerate(results) if isinstance(y, np.ndarray) and not y.flags.writeable}
        made |= {position: RecordingArray(results[position]) for position in shown}
    for position, n in shown.items():
        take = functools.partial(_taken, function, operands, n, position, what, is_recorded)
        made[position]._parent = given[n], given[n]._current, take
    return with_leaves(result, made)


def _shows(view: object, array: Array) -> bool:
    return isinstance(view, np.ndarray) and view.dtype == array.dtype and np.may_share_memory(view, array)


def _taken(
    function: Callable[..., Any],
    operands: object,
    place: int,
    position: int,
    what: str,
    is_recorded: bool,
    parent: object,
) -> Any:
    """Takes a view again: repeats the call that made it, with `parent` as the leaf `place` of its arguments."""
    args, kwargs = with_leaves(operands, {place: parent})
    if not isinstance(parent, RecordingArray):
        return list(leaves(function(*args, **kwargs)))[position]
    # A view is on the tape if it was first taken there, whatever the mode is when it is refreshed.
    with changed(recording=is_recorded):
        return list(leaves(applied(function, args, kwargs, what)))[position]


def _addresses(array: Any) -> Array:
    steps = zip(np.indices(array.shape, sparse=True), array.strides)
    return np.asarray(sum((index * stride for index, stride in steps), array.ctypes.data))


def as_view(view: RecordingArray, parent: RecordingArray, window: Array, memory: Array) -> None:
    """Makes `view` show those elements of `parent` that the plain array `window` shows of `memory`, if any."""

    def take(whole: Array | RecordingArray) -> Any:
        order = np.argsort(places := _addresses(memory).ravel())
        with changed(recording=True):
            return whole.reshape(-1)[order[np.searchsorted(places, _addresses(window), sorter=order)]]

    if _shows(window, memory):
        view._parent = parent, parent._current, take


def _own(function: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any], what: str) -> Any:
    """Applies a method or an operator. Floats stay recording arrays after `record()`, for `loss.mean().asscalar()`."""
    return wrapped(applied(function, args, kwargs, what))


def _write(
    target: Any, how: Callable[..., Any], function: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any]
) -> None:
    if isinstance(target, RecordingArray):
        target._rewrite(how, (function, target, *args), kwargs, name_of(function))
    elif MODE.get().recording and is_inexact(target) and any(source_of(x) is not None for x in leaves((args, kwargs))):
        raise TypeError(_LOST)
    else:
        target[...] = how(function, target, *mapped(plain, args), **mapped(plain, kwargs))


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = python_operator(name)
    return lambda *operands: _own(function, operands[::-1] if reflected else operands, {}, f"the operator {name}")


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x, other: ufunc(x, other, out=x) if isinstance(plain(x), np.ndarray) else NotImplemented


for _name in (*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS):
    setattr(RecordingArray, f"__{_name}__", _operator(_name))
for _name, _ufunc in BINARY_OPERATORS.items():
    setattr(RecordingArray, f"__r{_name}__", _operator(_name, reflected=True))
    setattr(RecordingArray, f"__i{_name}__", _in_place(_ufunc))


def as_one(function: Callable[..., Any], /, *args: object) -> Any:
    """Calls a function that takes plain and traced arrays. On the tape, the whole call is one entry."""
    if any(isinstance(x, RecordingArray) for x in args):
        return applied(function, args, {}, function.__name__)
    return function(*args)


implements(as_one, always=True)(lambda function, /, *args: function(*args))


class _Gradient:
    def __init__(self, array: Array) -> None:
        self.array = array

    def _receive(self, gradient: Array, overwritten: set[int]) -> None:
        self.array = np.array(gradient, self.array.dtype)


def variable(value: ArrayLike) -> RecordingArray:
    """Makes an array that keeps its gradient, as Gluon's `attach_grad()` does.

    Args:
        value: The floats to copy.

    Returns:
        A `RecordingArray`, whose `grad` is set by `backward()`.

    Raises:
        TypeError: The values are not floats.

    Example:
        >>> x = autograd.variable(3.0)
        >>> with autograd.record():
        ...     y = x * x
        >>> y.backward()
        >>> print(x.grad)
        6.0
    """
    data = np.array(plain(value))
    if not is_inexact(data):
        raise TypeError(f"a gradient is taken with respect to floats, not {data.dtype}")
    return RecordingArray(data, _Gradient(np.zeros_like(data)))


def seeded(head: RecordingArray, seed: ArrayLike | None = None) -> tuple[tape.Source, Any]:
    """The source of `head` on the tape, and the cotangent to start from: `seed`, or else ones."""
    if (source := source_of(head)) is None:
        raise ValueError(
            "this value was not computed from any parameter or variable under autograd.record(); "
            "each step, a last sum() or mean() too, has to be inside that `with`"
        )
    if seed is not None and np.shape(seed) != head.shape:
        raise ValueError(f"a value of shape {head.shape} is paired with a gradient of shape {np.shape(seed)}")
    return source, np.ones(head.shape, head.dtype) if seed is None else np.array(plain(seed), head.dtype)


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False) -> None:
    """Does what `RecordingArray.backward` does, for the sum of several arrays.

    Args:
        heads: A recording array, or a list of them.
        head_grads: For each of them, the weights of its elements in the sum, or None for ones.
        retain_graph: Whether to keep the recording for another `backward()`.

    Example:
        >>> x = autograd.variable([1.0, 2.0])
        >>> with autograd.record():
        ...     heads = [x * x, 10 * x]
        >>> autograd.backward(heads)
        >>> x.grad
        array([12., 14.])
    """
    if not isinstance(heads, list | tuple):
        heads, head_grads = [heads], [head_grads]
    pairs = zip(heads, [None] * len(heads) if head_grads is None else head_grads, strict=True)
    overwritten: set[int] = set()
    for leaf, gradient in tape.gradients([seeded(*pair) for pair in pairs], retain_graph).items():
        leaf._receive(gradient, overwritten)
