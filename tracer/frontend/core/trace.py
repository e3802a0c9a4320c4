"""`Trace`: the state of one attempt at turning a call into a graph."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import CellType
from typing import Any, NoReturn, TypeAlias, cast

import numpy as np

from tracer.frontend.core.evaluation import Evaluator, Sample, Sampler
from tracer.frontend.core.guards import Guards
from tracer.frontend.core.identities import Identities
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import Deoptimize, TooLarge, refuse
from tracer.frontend.core.storage import ACTIVE, RegionBuilder, builder
from tracer.frontend.core.user_code import Entered, user_line
from tracer.frontend.core.written import GIVEN_NUMBER
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Array, DType, Node, Source, TensorType, Value
from tracer.ir.passes.analysis import free_variables
from tracer.ir.primitives import has_effect

MOST_NODES = 50_000
# Where Python can make the call instead, tracing into a library is given up much sooner.
MOST_NODES_OF_A_LIBRARY_CALL = 6_000
# The parts of a call that is being traced. Each argument may be a real object or a stand-in.
Callee: TypeAlias = Callable[..., Any]
Args: TypeAlias = Sequence[Any]
Kwargs: TypeAlias = dict[str, Any]

# Whether the code that is being traced is that of a function whose gradient a transform takes.
IS_DIFFERENTIATED = ContextVar("differentiated", default=False)


class Journal(dict[Any, Any]):
    """The stores that traced code has made into one outside object, by key or attribute name.

    The real object is left alone until the compiled call runs. `original(key)` reads what it holds.
    """

    def __init__(self, original: Callable[[Any], Any]) -> None:
        super().__init__()
        self.original = original
        # Entries that are there from the start, and are not stores.
        self.untouched: dict[Any, Any] = {}
        # What a key held before the call, for keys that a branch or a loop may leave unchanged.
        self.found: dict[Any, Any] = {}

    def has_stores(self) -> bool:
        return len(self) > len(self.untouched)


# The trace that this thread is making, or None. `current` raises where there is none.
active = cast("Callable[[], Trace | None]", ACTIVE.get)
current = cast("Callable[[], Trace]", builder)


def may_be_differentiated() -> bool:
    """Whether a transform or the tape may ask for the gradient of the code that is being traced."""
    return IS_DIFFERENTIATED.get() or current().is_taped


def emit(op: str, /, *inputs: Value, **attrs: Any) -> Value:
    return current().emit(op, *inputs, **attrs)


def _is_among(constant: Array, arguments: Args) -> bool:
    numbers = [x for x in arguments if type(x) in (int, float, np.float64, np.float32)] if not constant.ndim else []
    return any(abs(x) < 2**63 and math.isclose(x, constant.item().real, rel_tol=1e-6) for x in numbers)


class Trace(RegionBuilder):
    """A graph builder that knows the user's line, which values are constant, and which sizes can be guarded.

    The methods that need outside objects or effects are implemented by the subclasses `Capture` and `Recording`.
    """

    # False in an export, which cannot check anything before it runs.
    has_guards = True
    # True for a file of standard operators, which is better served by one slow operator than by many cheap ones.
    wants_few_operators = False
    # True once a training step or the tape follows the trace.
    is_taped = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.guards = Guards()
        self.journals: list[Journal] = []
        # The trace's own copies of the closure cells of outside functions, and what each held at first.
        self.cells: list[tuple[CellType, Any]] = []
        # The trace's own lists that regions may change though no variable leads to them, and what each held at first.
        self.own_lists: list[tuple[list[Any], list[Any]]] = []
        # Places, as (id of a journal or cell, key). Optional ones may be left alone by a branch or a loop. Early ones
        # may be stored by an effect before the call ends.
        self.optional_stores, self.early_stores = set[tuple[int, Any]](), set[tuple[int, Any]]()
        # For each enclosing loop that swaps buffers: a function that copies them back to the original arrays.
        self.unswaps: list[Callable[[], None]] = []
        # The symbols that guards can read: where they find each, and its value in this call.
        self.size_paths: dict[Symbol, Path] = {}
        self.examples: dict[Symbol, int] = {}
        self.final_checks: list[Callable[[], None]] = []
        # The containers that must not change, by id, each with the reason.
        self.frozen: dict[int, tuple[Any, str]] = {}
        # Whether Python can run what is refused, so that a refusal need not be avoided at any cost.
        self.can_break = False
        # Whether it is a part of a function whose other parts run in Python, and see the arrays that this one makes.
        self.is_piece = False
        # How many more steps of loops it may unroll and calls it may follow, and how many outside objects it may read.
        self.steps_left = self.most_python_calls = self.most_reads = math.inf
        self.python_calls = 0
        # Whether a loop may start from what it carried when it was last met, and whether one has.
        self.may_guess, self.has_guessed = True, False
        # Whether a loop over a list reads its length anew in each step.
        self.follows_lists = False
        # What the loops that were traced so far were found to carry.
        self.precedents: dict[Hashable, Any] = {}
        # Set only if arrays have to be told apart at run time.
        self.identities: Identities | None = None
        # The library calls that are being lowered, the outermost first, each with its arguments.
        self.calls: list[tuple[Any, Any, Any]] = []
        # The id that a node would have got when the outermost of those began.
        self.call_began = 0
        self._entered = Entered()
        # Whether any segment has been made. If not, lists need not be searched for one.
        self.has_segments = False
        # A hook with which autograd replaces an array that is about to become a Python number.
        self.before_conversion: Callable[[object], object] = lambda x: x
        # For the inputs of the graph and of loops: their values in this call, or in a loop's first step.
        self.samples: dict[Value, Sample] = {}
        self._varying: set[Value] = set()
        self._definers: dict[Symbol, Node] = {}
        self._constants, self._sampled = Evaluator(self._definers), Sampler(self._definers, self.samples)
        self._symbol_names: set[str] = set()
        # The number of nodes traced so far, including those that were thrown away.
        self.count = 0
        # The count at which the library call that is being traced is given up.
        self.library_limit = math.inf

    def symbol(self, stem: str, low: Dim | None = 0, high: Dim | None = None) -> Symbol:
        names = (stem + str(number or "") for number in itertools.count(len(self._symbol_names)))
        name = next(name for name in itertools.chain([stem], names) if name not in self._symbol_names)
        self._symbol_names.add(name)
        symbol = Symbol(name, low, high)
        for region in self.regions:
            region.symbols.add(symbol)
        return symbol

    def input(self, type: TensorType, name: str | None = None) -> Value:
        return self.vary(super().input(type, name))

    def require_room(self, more: float) -> None:
        if self.count + more > MOST_NODES:
            refuse(f"it unrolls into more than {MOST_NODES:,} operations", kind=TooLarge)
        if self.count + more > self.library_limit:
            refuse(f"it unrolls into more than {MOST_NODES_OF_A_LIBRARY_CALL:,} operations", kind=TooLarge)

    def line(self) -> Source | None:
        return user_line(self._entered)

    @contextmanager
    def activated(self) -> Iterator[None]:
        try:
            with super().activated():
                yield
        finally:
            # The frames hold the caller's arrays.
            self._entered.frames.clear()

    def add(self, node: Node) -> Node:
        self.require_room(1)
        self.count += 1
        node.source = node.source or self.line()
        if node.op == "constant" and self.calls and _is_among(node.attrs["value"], self.calls[0][1]):
            node.note = GIVEN_NUMBER
        super().add(node)
        values, symbols = free_variables([node]) if node.regions else (node.inputs, node.symbols() - {node.defines})
        if node.defines and not node.regions:
            self._definers[node.defines] = node
        fixed = not symbols or all(s in self._definers and self.is_constant(self._definers[s].output) for s in symbols)
        if not fixed or not self._varying.isdisjoint(values) or has_effect(node):
            self._varying.update(node.outputs)
        return node

    def extend(self, node: Node, type: TensorType) -> Value:
        return self.vary(super().extend(node, type))

    def vary(self, value: Value) -> Value:
        """Makes a value count as known only at run time."""
        self._varying.add(value)
        return value

    def astype(self, x: Value, dtype: DType) -> Value:
        if x.dtype.kind == "c" and dtype.kind not in "bc" and (line := user_line()):
            message = "Casting complex values to real discards the imaginary part"
            warnings.warn_explicit(message, np.exceptions.ComplexWarning, line.file, line.line)
        return super().astype(x, dtype)

    def is_loop_index(self, symbol: Symbol) -> bool:
        return symbol not in self._definers and symbol not in self.size_paths

    def stretches(self, *sizes: Dim) -> bool:
        """Whether a broadcast of these sizes must handle one that is 1 at run time, rather than check against that."""
        return False

    def is_constant(self, value: Value) -> bool:
        return value not in self._varying

    def evaluate(self, value: Value, through_loops: bool = True) -> Array | None:
        """The array that `value` holds if it is the same in every call, and otherwise None."""
        return self._constants.value_of(value, through_loops) if self.is_constant(value) else None

    def sample(self, value: Value) -> Array:
        """A plausible array for `value`, on which a Python function can be called to learn the type of its result."""
        self._sampled.sizes.update(self.examples)
        result = self._sampled.value_of(value)
        assert result is not None
        return result

    def check(self, condition: Value, error: Exception) -> None:
        """Stops the call with `error` where `condition` is false."""
        known = self.evaluate(condition, through_loops=False)
        if known is None or (not known and isinstance(error, Deoptimize) and self.in_region):
            self.add_check(condition, error)
        elif not known:
            self.fail(error)

    def fail(self, error: Exception) -> NoReturn:
        if isinstance(error, Deoptimize):
            refuse(str(error))
        raise error

    def add_check(self, condition: Value, error: Exception) -> None:
        raise NotImplementedError

    def end_in_error(self, error: Exception) -> bool:
        """Makes the current region raise `error` when it runs.

        Returns False, and adds nothing, if a plain check can replace the region because the call can run again in
        Python.
        """
        raise NotImplementedError

    def after_loop(self, has_state: bool, take_results: Callable[[], AbstractContextManager[None]]) -> None:
        """Called when a loop's node has been added, before its results are assigned to the variables.

        Inside `with take_results():` they are assigned. `has_state` tells whether the loop changes anything outside the
        function.
        """

    def call_in_python(self, function: Callee, args: Args, kwargs: Kwargs, why: str) -> Any:
        """Traces a call that has no lowering, so that Python makes it. `why` says what is missing, for messages."""
        raise NotImplementedError

    def routine(
        self, function: Callee, operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        """Calls one of NumPy's native routines, such as its sort, on arrays. It returns an array for each type."""
        raise NotImplementedError

    def plain(self, item: object) -> Any:
        """An object as a lowering should see it, such as a real list for an outside list, or a real class."""
        raise NotImplementedError

    def operand(self, item: object) -> Any:
        """Like `plain`, for an argument of NumPy, which takes an instance of a subclass of tuple for its items."""
        return self.plain(item)

    def integer(self, path: Path, example: int) -> Any:
        """An int that guards can compute from `path`: a constant at first, and a symbol once it has been seen to vary.

        Returns None in a trace that has no guards, such as an export.
        """
        raise NotImplementedError
