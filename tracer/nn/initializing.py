"""Which initializer a parameter gets."""

from __future__ import annotations

from typing import TypeAlias

from tracer.nn.init import Initializer, MSRAPrelu, Normal, One, Uniform, Xavier, Zero

InitializerLike: TypeAlias = Initializer | str | None

_BY_NAME = {kind.__name__.lower(): kind for kind in (Zero, One, Uniform, Normal, Xavier, MSRAPrelu)}
_BY_NAME |= {"zeros": Zero, "ones": One}


def resolved(init: InitializerLike) -> Initializer:
    if isinstance(init, str) and init.lower() in _BY_NAME:
        return _BY_NAME[init.lower()]()
    if not isinstance(init, Initializer):
        raise TypeError(
            f"an initializer is an instance of nn.init.Initializer or one of {list(_BY_NAME)}, not {init!r}"
        )
    return init


def default_for(name: str, given: InitializerLike) -> Initializer:
    """As in Gluon, what is given for a whole network leaves biases at zero and gains at one."""
    given = Uniform() if given is None else resolved(given)
    return Zero() if name.endswith(("bias", "beta")) else One() if name.endswith("gamma") else given
