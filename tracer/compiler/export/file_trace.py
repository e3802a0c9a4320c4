"""The trace of an export, which has no guards and no effects, and takes what it reads from outside as it is now.

In some cases a decorated call fails a check and then lets Python run the call. A file has no Python, so its run fails:

- The function catches an exception with `try`.
- A size of 1 has to broadcast, and is that of a slice with computed ends, or is in one of a few functions, such as
  `einsum`, `broadcast_to`, `choose`, `gcd` and a reduction's `where=`.
- A `range` has a computed step that is negative, or `np.fromiter` has a `count` below the number of items.
- Python's numbers leave their type: an int goes past 64 bits or to a negative power, or a negative float goes to a
  fractional one. Ints past 2**53 are divided, or `cmath` gets what is not finite.
- Python sorts NaNs, compares them inside containers, or reads the bits of one.
- `nanquantile` or `nanpercentile` gets an empty array.
"""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tracer.compiler.export.arguments import FreeAxes
from tracer.compiler.export.outputs import Output
from tracer.frontend.control.schemas import number_type
from tracer.frontend.core.dispatch import mapped
from tracer.frontend.core.paths import NOWHERE, Path
from tracer.frontend.core.refusals import OtherType, refuse
from tracer.frontend.core.spec import Spec, is_constant
from tracer.frontend.core.user_code import user_line
from tracer.frontend.core.values import Recipe, TracedArray, TracedNumber, TracedScalar
from tracer.frontend.numpy.basics.operands import as_dtype
from tracer.frontend.objects.boundary import Library
from tracer.frontend.objects.inputs import History, identifier
from tracer.frontend.objects.proxies import Container
from tracer.frontend.recording.effects import Effects
from tracer.frontend.recording.recording import Recording
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Array, TensorType, Value
from tracer.ir.primitives.routines import Decomposition


def admitted_whole(item: object) -> Any:
    """`item`, with the stand-ins for outside lists and dicts replaced by plain ones, which reads every item."""
    return mapped(admitted_whole, item.plain_()) if isinstance(item, Container) else item


class _Silenced(Effects):
    """Leaves prints and logs out of the file, with a notice for each, and refuses all other calls into Python."""

    leaves_out = True

    def __init__(self, trace: Recording) -> None:
        super().__init__(trace)
        self._notices = trace.fallbacks
        self.model_calls: dict[int, Any] = {}

    def perform(self, function: object, args: object, kwargs: object, what: str, lasts: bool = True) -> None:
        self._notices[user_line(), f"{what} is left out of the exported model"] = None

    def append(self, target: Path, item: object) -> None:
        self.perform(None, (), {}, f"{target.label}.append")

    def note_omission(self) -> None:
        pass

    def routine(
        self, function: object, operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        if isinstance(function, Decomposition) or getattr(getattr(function, "__self__", None), "is_inlined", False):
            dtypes, shapes = tuple(type.dtype for type in types), tuple(type.shape for type in types)
            self.model_calls[slot := len(self.model_calls)] = function
            return self._trace.node("callback", *operands, what=what, slot=slot, dtypes=dtypes, shapes=shapes).outputs
        refuse(f"{what} has no form in standard ONNX operators")

    def announce(self, what: str) -> None:
        self._begin(what)

    def _begin(self, what: str) -> None:
        refuse(f"{what} runs in Python, which an ONNX model cannot do")


class FileTrace(Recording):
    """A trace whose inputs are the arrays and numbers in the arguments, and the state. All else is a constant.

    `static` names what is constant among the arguments: whole parameters, or by their labels single numbers in them.
    """

    has_guards = False

    effects: _Silenced

    def __init__(
        self,
        name: str,
        library: Library,
        static: Collection[str],
        dynamic: FreeAxes,
        strips_debugging: bool,
        is_state: Callable[[Array], bool],
    ) -> None:
        super().__init__(name, library, History(), True, strips_debugging)
        self.effects, self._static, self._dynamic = _Silenced(self), static, dynamic
        self.graph_inputs = self.graph.inputs
        self.arguments: set[str] = set()
        self.numbers: dict[str, Path] = {}
        self.integers: set[str] = set()
        self.freed: set[str] = set()
        self._freed_sizes: dict[str, tuple[int, str]] = {}
        # The array, `Spec` or number that was given for each input.
        self.given: dict[Value, Any] = {}
        # By the id of its stand-in, each array or `Spec` among the arguments.
        self.originals: dict[int, Any] = {}
        # The inputs that are state, and the array or number that each holds now.
        self._is_state, self.starts = is_state, dict[Value, Any]()
        self.outputs: list[Output] = []
        # Whether some array has one type here, where in Python that depends on the data.
        self.has_fixed_types = False

    def is_input(self, path: Path) -> bool:
        return path.parameter in self.arguments and not any(x in self._static for x in (path.parameter, path.label))

    def declared_array(self, array: Array, path: Path) -> TracedArray | None:
        if not self.is_input(path) or is_constant(array):
            return None
        declared = self.admit_spec(Spec(array.shape, array.dtype), path)
        self.given[self.graph_inputs[-1]] = self.originals[id(declared)] = array
        return declared

    def admit_array(self, array: Array, path: Path) -> TracedArray:
        made: TracedArray = self.state_input(array, path) if self._is_state(array) else self.inputs.frozen(array, path)
        return made

    def state_input(self, start: Array | np.generic | complex, path: Path, growing: Collection[int] = ()) -> Any:
        """Adds an input for an array or a number of the state. The sizes of the `growing` axes are free."""
        name, array = tensor_name(path), np.asarray(start)
        if number_type(start):
            value = self.inputs.add(TensorType(as_dtype(array.dtype)), NOWHERE.named(name))
            made: Any = TracedScalar(value) if isinstance(start, np.generic) else TracedNumber(value)
        else:
            shape = [None if axis in growing else size for axis, size in enumerate(array.shape)]
            spec = self._with_free_axes(Spec(shape, array.dtype), NOWHERE.named(name))
            made = self.inputs.declared(spec, name, array)
            made.view_of.storage.path = path
        self.starts[self.graph_inputs[-1]] = array
        return made

    def admit_spec(self, spec: Spec, path: Path) -> TracedArray:
        declared = self.inputs.declared(self._with_free_axes(spec, path), path.label)
        self.given[self.graph_inputs[-1]] = self.originals[id(declared)] = spec
        return declared

    def _with_free_axes(self, spec: Spec, path: Path) -> Spec:
        shape = list(spec.shape)
        name = path.label if path.label in self._dynamic else identifier(path.label)
        self.freed.add(name)
        for axis, size_name in self._dynamic.get(name, {}).items():
            if not -len(shape) <= axis < len(shape):
                refuse(f"`dynamic` names axis {axis} of {path.label}, which has {len(shape)} axes")
            if size_name and isinstance(size := shape[axis], int):
                first, place = self._freed_sizes.setdefault(size_name, (size, path.label))
                if size != first:
                    refuse(
                        f"`dynamic` gives the name {size_name!r} to sizes that differ: {first} in {place}, "
                        f"and {size} in {path.label}"
                    )
            shape[axis] = size_name
        return Spec(shape, spec.dtype)

    def admit_number(self, number: Any, path: Path) -> Any:
        if not self.is_input(path) or not isinstance(number, numbers.Complex):
            return number
        self.numbers[path.label] = path
        if isinstance(number, numbers.Integral):
            self.integers.add(path.label)
        traced = self.inputs.number(number, path)
        self.given[self.graph_inputs[-1]] = number
        return traced

    def integer(self, path: Path, example: int) -> None:
        return None

    def check(self, condition: Value, error: Exception) -> None:
        if isinstance(error, OtherType):
            self.has_fixed_types = True
        else:
            super().check(condition, error)

    def stretches(self, *sizes: Dim) -> bool:
        """Whether these sizes may turn out to be 1 and broadcast.

        The free axes of inputs and the counts of masks may. Other sizes, above all those of slices, are checked to
        match.
        """
        definers = (self._definers.get(symbol) for symbol in dims.symbols(*sizes) if symbol not in self.size_paths)
        return all(node and node.op == "flatnonzero" for node in definers)

    def call_on_host(self, recipe: Recipe) -> None:
        return None

    def held_numbers(self) -> set[str]:
        """The numeric inputs whose values Python asked for."""
        held = {path for guard in self.guards.steps if guard.is_hold for path in guard.subject.steps()}
        return {label for label, path in self.numbers.items() if path in held}


def tensor_name(path: Path) -> str:
    """A name in the file for the value at `path`, without the steps of the path that the user did not write."""
    label = re.sub(r"\.__self__|\.python_function", "", path.label).replace(".__defaults__", ".defaults")
    return identifier(label)
