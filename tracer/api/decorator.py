"""`tracer.function`, which checks its settings and makes a decorated function."""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from tracer.api.function import Function
from tracer.backends.providers import listed as listed_providers
from tracer.compiler.options import Providers, Settings, checked
from tracer.frontend.core.ownership import Decorated
from tracer.frontend.core.spec import Spec
from tracer.ir.passes import Pass

if TYPE_CHECKING:
    import numpy as np

    _P = ParamSpec("_P")
    _Rest = ParamSpec("_Rest")
    _R = TypeVar("_R", covariant=True)
    _Instance = TypeVar("_Instance")

    class TypedFunction(Function, Generic[_P, _R]):
        """What editors and type checkers see: a `Function` with the parameters and the result of the original."""

        def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...

        # In turn: a class method; a method read from its class; one read from an instance; a static method.
        @overload
        def __get__(  # type: ignore[misc]
            self: Callable[Concatenate[type[_Instance], _Rest], _R], instance: object, owner: type[_Instance]
        ) -> TypedFunction[_Rest, _R]: ...
        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: Callable[Concatenate[_Instance, _Rest], _R], instance: _Instance, owner: type | None = None
        ) -> TypedFunction[_Rest, _R]: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> Self: ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...


# A ufunc has many signatures, of which the next overload would keep only the first.
@overload
def function(  # type: ignore[overload-overlap]
    fn: np.ufunc,
    *,
    input_signature: Sequence[Spec | None] | Spec | None = None,
    strict: bool = False,
    providers: Providers = None,
    options: Mapping[str, bool] | None = None,
    passes: Sequence[Pass | str] | Pass | str = (),
) -> Function: ...
@overload
def function(
    fn: Callable[_P, _R],
    *,
    input_signature: Sequence[Spec | None] | Spec | None = None,
    strict: bool = False,
    providers: Providers = None,
    options: Mapping[str, bool] | None = None,
    passes: Sequence[Pass | str] | Pass | str = (),
) -> TypedFunction[_P, _R]: ...
@overload
def function(
    fn: None = None,
    *,
    input_signature: Sequence[Spec | None] | Spec | None = None,
    strict: bool = False,
    providers: Providers = None,
    options: Mapping[str, bool] | None = None,
    passes: Sequence[Pass | str] | Pass | str = (),
) -> Callable[[Callable[_P, _R]], TypedFunction[_P, _R]]: ...
def function(
    fn: Callable[..., Any] | None = None,
    *,
    input_signature: Sequence[Spec | None] | Spec | None = None,
    strict: bool = False,
    providers: Providers = None,
    options: Mapping[str, bool] | None = None,
    passes: Sequence[Pass | str] | Pass | str = (),
) -> Any:
    """Compiles a function of NumPy code, at its first call.

    The result behaves as the original does. Later calls check that the compiled code still applies, and run it. A
    statement that cannot be compiled runs in Python, with one warning. docs/tutorial.md takes a program through it.

    The helpers, methods and lambdas that the function calls need no decorator. One that has it is compiled as part of
    its caller, under the caller's settings.

    Args:
        fn: The function, method or other callable. Leave it out to get a decorator that has the other settings.
        input_signature: A `Spec` for each argument after `self`, or None for one that may be anything. One trace then
            serves all sizes, and a call that does not fit raises `TypeError`.
        strict: Whether to raise `TraceError` instead of leaving anything to Python, so that a call that returns ran
            wholly compiled.
        providers: Where it runs, such as `"cuda"` or `"gpu"`. The default is the CPU. See docs/providers.md.
        options: Options for this function alone, such as `{"fast_math": True}`. See docs/guide.md.
        passes: Your own passes, as instances or registered names. See docs/passes.md.

    Returns:
        A `Function`, which shares its name, signature, defaults and attributes with the original.

    Raises:
        TypeError: `fn` is not callable, or a setting has the wrong type.
        ValueError: There is no such option.

    Example:
        >>> @tracer.function
        ... def normalized(x):
        ...     return x / np.sqrt((x * x).sum())
        >>> normalized(np.array([3.0, 4.0]))
        array([0.6, 0.8])
    """
    settings = Settings(
        None if input_signature is None else _listed(input_signature, Spec),
        strict,
        listed_providers(providers),
        checked(options, {}),
        _listed(passes, str | Pass),
    )
    for item in settings.passes:
        if not isinstance(item, str | Pass):
            raise TypeError(f"a pass is a registered name or an instance of tracer.Pass, not {item!r}")

    def decorate(target: object) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if not callable(target):
            raise TypeError(f"tracer.function takes a function, not {type(target).__name__}")
        return Function(target.python_function if isinstance(target, Decorated) else target, settings)

    return decorate if fn is None else decorate(fn)


def _listed(given: Any, single: type | types.UnionType) -> tuple[Any, ...]:
    return (given,) if isinstance(given, single) else tuple(given)
