"""Questions about the memory of arrays, such as `x.flags`, as far as the trace knows how NumPy would lay them out."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, StandIn, attribute, implements
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.values import Tensor, TracedArray, TracedNumber, TracedScalar
from tracer.frontend.objects.proxies import read_attribute
from tracer.frontend.recording.recording import recording
from tracer.ir import dims

_NAMES = {"C": "c_contiguous", "CONTIGUOUS": "c_contiguous", "F": "f_contiguous", "FORTRAN": "f_contiguous"}
_NAMES |= {"W": "writeable", "O": "owndata", "A": "aligned"}


@attribute("flags")
class _Flags(StandIn):
    stands_for_ = type(np.empty(0).flags)

    def __init__(self, array: Tensor) -> None:
        if not isinstance(array, TracedArray):
            refuse("the flags of a scalar cannot be traced")
        self.__dict__["_array"] = array

    def __getitem__(self, key: str) -> Any:
        np.empty(0).flags[key]  # type: ignore[index]
        return getattr(self, _NAMES.get(key, key.lower()))

    def __getattr__(self, name: str) -> Any:
        getattr(np.empty(0).flags, name)
        x, trace = self._array, recording()
        name, storage = _NAMES.get(name.upper(), name), x.view_of.storage
        if storage in trace.packed_arrays:
            refuse("the flags of an array in a long container cannot be traced")
        for real, stand_in, path in trace.membrane.met() if trace.has_guards else ():
            is_its_view = (
                name == "writeable" and isinstance(stand_in, TracedArray) and stand_in.view_of.storage is storage
            )
            if type(real) is np.ndarray and (stand_in is x or is_its_view):
                answer = read_attribute(real.flags, path.attr("flags"), name)
                if stand_in is x:
                    return answer
        # An array that a branch or a loop gave may be any of several.
        if name == "writeable" and not (storage.may_be_another or storage.escaped):
            return x.writeable
        if name in ("c_contiguous", "f_contiguous") and x.strides_hint is not None and not storage.mirrors:
            is_contiguous = layout.is_contiguous(x.dims, x.strides_hint, name[0].upper())
            # A size that varies may be 1, and then the stride of its axis does not count.
            if is_contiguous or not dims.symbols(*x.dims):
                return is_contiguous
        refuse(f"the flag {name!r} of this array cannot be traced")

    def __setattr__(self, name: str, value: object) -> None:
        if name != "writeable" or self.writeable is not value:
            refuse("changing the flags of an array cannot be traced")

    def __eq__(self, other: object) -> bool:
        refuse("comparing the flags of an array cannot be traced")

    def __setitem__(self, key: str, value: object) -> None:
        setattr(self, _NAMES.get(key, key.lower()), value)


@implements(np.may_share_memory, np.shares_memory)
def _share_memory(a: object, b: object, /) -> bool:
    if any(isinstance(x, TracedScalar | TracedNumber) for x in (a, b)):
        # NumPy makes a new array of a number.
        return False
    if not isinstance(a, TracedArray) or not isinstance(b, TracedArray):
        raise NoLowering("what is not an array")
    first, second = a.view_of.storage, b.view_of.storage
    if a.view_of == b.view_of:
        # The answer decides whether a library copies before it writes, so it must not be left to run time.
        size = dims.product(a.dims)
        if (has_elements := sizes.at_least(size, 1)) is None:
            error = Deoptimize("an array that is asked whether it shares memory is empty")
            recording().check(sizes.compare("greater_equal", size, 1), error)
        return has_elements is not False
    tied = {view.storage for alias in recording().aliases for view in (alias.copy, alias.original)}
    # An array that the function has just made, and that no branch has chosen, shares with no other.
    if first is not second and any(not (x.path or x in tied or x.escaped or x.may_be_another) for x in (first, second)):
        return False
    raise NoLowering("arrays that may overlap")
