"""`tracer.function`, which checks its settings and makes a decorated function."""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from tracer.api.function import BoundFunction, Function
from tracer.backends.providers import listed as listed_providers
from tracer.compiler.options import Providers, Settings, checked
from tracer.frontend.core.ownership import Decorated
from tracer.frontend.core.spec import Spec
from tracer.ir.passes import Pass

@overload
def function(fn: Callable[..., Any], **settings: Any) -> Function: ...
@overload
def function(fn: None = None, **settings: Any) -> Callable[[Callable[..., Any]], Function]: ...
def function(  # type: ignore[misc]
    fn: Callable[..., Any] | None = None,
    *,
    input_signature: Sequence[Spec | None] | Spec | None = None,
    strict: bool = False,
    providers: Providers = None,
    options: Mapping[str, bool] | None = None,
    passes: Sequence[Pass | str] | Pass | str = (),
) -> Any:
    """Compiles a function of NumPy code. With `strict`, what would fall back to Python raises `TraceError`."""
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
