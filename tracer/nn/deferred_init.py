"""Creates what is made at first use, such as a parameter of inferred shape or an optimizer's state, while tracing.

A trace does this to the real objects, and then reads them. That is safe even if the trace is dropped: doing it again
changes nothing, and it draws nothing from `np.random`.
"""

from __future__ import annotations

from typing import Any

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import implements, mapped
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.values import TracedNumber
from tracer.frontend.objects.proxies import Proxy


def on_real(owner: object, method: str, *args: object) -> Any:
    """Calls a method of `owner`. In a trace, it runs on the real object, with no guard on what it reads."""
    return getattr(owner, method)(*args)


def _real(item: object) -> Any:
    if isinstance(item, TracedNumber):
        example = None if item.dim is None else sizes.example(item.dim)
        return item.known() if example is None else example
    return item.real_ if isinstance(item, Proxy) else item


@implements(on_real, always=True)
def _on_real(owner: object, method: str, *args: object) -> Any:
    if not isinstance(owner, Proxy):
        refuse("a parameter or a trainer that is made inside a compiled function cannot be traced")
    return getattr(owner.real_, method)(*mapped(_real, args))
