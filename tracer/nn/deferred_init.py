"""What is made when it is first needed: a parameter of inferred shape, an optimizer's state.

A trace does this to the real objects, and then reads them. Doing it again changes nothing, and draws nothing from
`np.random`, so it may outlast a trace that is dropped.
"""

from __future__ import annotations

from typing import Any

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import implements, mapped
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.values import TracedNumber
from tracer.frontend.objects.proxies import Proxy


def on_real(owner: Any, method: str, *args: Any) -> Any:
    """Calls a method with no guard on what it reads."""
    return getattr(owner, method)(*args)


def _real(item: Any) -> Any:
    if isinstance(item, TracedNumber):
        example = None if item.dim is None else sizes.example(item.dim)
        return item.known() if example is None else example
    return item.real_ if isinstance(item, Proxy) else item


@implements(on_real, always=True)
def _on_real(owner: Any, method: str, *args: Any) -> Any:
    if not isinstance(owner, Proxy):
        refuse("a parameter or a trainer that is made inside a compiled function cannot be traced")
    return getattr(owner.real_, method)(*mapped(_real, args))
