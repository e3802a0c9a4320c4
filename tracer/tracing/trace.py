"""One attempt at turning a call into a graph."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CellType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Array, DType, Graph, Node, Source, TensorType, Value
from tracer.ir.passes.analysis import free_variables
from tracer.ir.primitives import has_effect
from tracer.ir.primitives.control import TOO_LARGE
from tracer.tracing.evaluation import Evaluator, Sample, Sampler
from tracer.tracing.guards import Guards

if TYPE_CHECKING:
    from tracer.tracing.storage import Alias, Identities, Storage

MOST_NODES, _DEEPEST = 50_000, 64
# The key that marks the globals of traced code. Its value tells whether that code is the user's.
TRACED_CODE = "__traced__"
# The modules of ours that are traced as if they were the user's.
PLAIN_MODULES = {
    "tracer.structured",
    "tracer.autograd.calls",
    *(f"tracer.transforms.{name}" for name in ("trees", "gradients", "batching")),
    *(f"tracer.nn.{name}" for name in "block parameter operators layers convolutions loss trainer optimizers".split()),
}


class Unsupported(BaseException):
    """The code cannot be traced. Not an `Exception`, so that the user's handlers leave it alone."""

    def __init__(self, reason: str, source: Source | None = None) -> None:
        super().__init__(reason)
        self.reason, self.source = reason, source or user_line()
        if trace := _current.get():
            trace.refusal = self


class TooLarge(Unsupported):
    """Tracing it another way would not help."""


class Deoptimize(RuntimeError):
    """As the error of a check: Python would go on, but the graph cannot.

    `unless_within` is an int and a limit. The check cannot fail if that int, computed exactly, stays within the limit.
    """

    def __init__(self, reason: str, unless_within: tuple[Value, int] | None = None) -> None:
        super().__init__(reason)
        self.unless_within = unless_within


class IntOverflow(OverflowError, Deoptimize):
    """A Python int has outgrown the int64 that holds it."""

    def __init__(self, result: Value | None = None) -> None:
        Deoptimize.__init__(self, TOO_LARGE, (result, 2**63 - 1) if result else None)


class OtherType(Deoptimize):
    """Python gives the same values, if any, in another dtype or rank. A file goes on with the type it has."""


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if dict.get(frame.f_globals, TRACED_CODE):
            yield frame
        frame = frame.f_back


def user_frame() -> FrameType | None:
    return next(_user_frames(), None)


def user_line() -> Source | None:
    frames = list(_user_frames())
    if not frames:
        return None
    # The body of a rewritten branch or loop is a function that bears the name of the one around it.
    calls = [
        (callee.f_code.co_name, caller.f_lineno)
        for callee, caller in itertools.pairwise(frames)
        if callee.f_code.co_name != caller.f_code.co_name
    ]
    return Source(frames[0].f_code.co_filename, frames[0].f_lineno, tuple(reversed(calls)))


# Whether the code that is being traced is that of a function whose gradient a transform takes.
IS_DIFFERENTIATED = ContextVar("differentiated", default=False)


class Journal(dict[Any, Any]):
    """The stores into one outside object. `original` reads what a key held before them."""

    def __init__(self, original: Callable[[Any], Any]) -> None:
        super().__init__()
        self.original = original
        # Entries that are there from the start, and are not stores.
        self.untouched: dict[Any, Any] = {}
        # What a key held before the call, where a region may leave it so.
        self.found: dict[Any, Any] = {}


@dataclass(eq=False)
class Region:
    """The body of a branch or a loop while it is traced. Storages with a lower serial existed before it."""

    first_serial: int
    is_loop: bool = False
    # Whether a call that reaches the region is sure to run it.
    is_certain: bool = False
    # Whether it is a gradient's rule, which runs when the state that it was traced in is a thing of the past.
    runs_later: bool = False
    graph: Graph = field(default_factory=lambda: Graph(name="region"))
    # What each older storage held before the region first changed it.
    undo: dict[Storage, tuple[Value, str | None]] = field(default_factory=dict)
    touched: set[Storage] = field(default_factory=set)
    aliases: list[Alias] = field(default_factory=list)
    # What is known only inside, such as the positions of a mask.
    memo: dict[Any, Any] = field(default_factory=dict)
    symbols: set[Symbol] = field(default_factory=set)

    def is_older(self, storage: Storage) -> bool:
        return storage.serial < self.first_serial

    def roll_back(self) -> dict[Storage, tuple[Value, str | None]]:
        """Puts the older storages back as they were, and gives what the region had left in them."""
        ends = {storage: (storage.value, storage.stale) for storage in self.undo if self.is_older(storage)}
        for storage in ends:
            storage.value, storage.stale = self.undo.pop(storage)
        return ends


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
active = _current.get


def current() -> Trace:
    if (trace := _current.get()) is None:
        raise RuntimeError("a traced value was used after its trace had ended")
    return trace


def emit(op: str, /, *inputs: Value, **attrs: Any) -> Value:
    return current().emit(op, *inputs, **attrs)


class Trace(Builder):
    """A builder that knows the user's line, which values are constant, and which sizes can be guarded.

    What needs the objects around the traced code is left to a subclass.
    """

    def __init__(self, name: str) -> None:
        super().__init__(Graph(name=name))
        self.guards = Guards()
        self.regions = [Region(0, is_certain=True, graph=self.graph)]
        self.serials = itertools.count()
        self.journals: list[Journal] = []
        # The trace's own copies of the closure cells of outside functions, and what each held at first.
        self.cells: list[tuple[CellType, Any]] = []
        # Places, each the id of a journal or a cell and a key: those that a branch or a loop may leave alone, and
        # those that an effect may have stored in before the call ends.
        self.optional_stores, self.early_stores = set[tuple[int, Any]](), set[tuple[int, Any]]()
        # For each loop around this point that swaps buffers: what puts their contents in the arrays that it began with.
        self.unswaps: list[Callable[[], None]] = []
        # The arrays that a list outside has been given, each with whether that was only a part.
        self.appended_arrays: dict[Storage, bool] = {}
        # The symbols that guards can read: the code that does, and the values in this call.
        self.size_code: dict[Symbol, str] = {}
        self.examples: dict[Symbol, int] = {}
        self.final_checks: list[Callable[[], None]] = []
        # By the id of a container that must not change: it, and why not.
        self.frozen: dict[int, tuple[Any, str]] = {}
        self.refusal: Unsupported | None = None
        # Whether a loop over a list reads its length anew in each step.
        self.follows_lists = False
        # Where arrays carry their identities through regions: what numbers them.
        self.identities: Identities | None = None
        # The library calls that are being lowered, the outermost first, each with its arguments.
        self.calls: list[tuple[Any, Any, Any]] = []
        # Counts the changes to arrays, so that it can be told whether there were any in between.
        self.writes = 0
        # Until it has, no list needs searching for one.
        self.has_made_runs = False
        # For the inputs of the graph and of loops: their values in this call, or in a loop's first step.
        self.samples: dict[Value, Sample] = {}
        self._varying: set[Value] = set()
        self._definers: dict[Symbol, Node] = {}
        self._constants, self._sampled = Evaluator(self._definers), Sampler(self._definers, self.samples)
        self._symbol_names: set[str] = set()
        # Of the nodes traced, whether or not they were kept.
        self.count = 0

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def in_region(self) -> bool:
        return len(self.regions) > 1

    def new_region(self, is_loop: bool = False) -> Region:
        if len(self.regions) > _DEEPEST:
            raise Unsupported(f"branches and loops on computed values nest, or recurse, more than {_DEEPEST} deep")
        return Region(next(self.serials), is_loop)

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        around, self.graph = self.graph, region.graph
        self.regions.append(region)
        try:
            yield
        finally:
            self.regions.pop()
            self.regions[-1].touched |= region.touched
            self.graph = around

    @contextmanager
    def at_top(self, depth: int = 0) -> Iterator[None]:
        """For what is first read inside a region, but is the same everywhere, or all through the one at `depth`."""
        around = self.graph, self.regions
        self.graph, self.regions = self.regions[depth].graph, self.regions[: depth + 1]
        try:
            yield
        finally:
            self.graph, self.regions = around

    def recall(self, key: Any, make: Callable[[], Any]) -> Any:
        for region in self.regions:
            if key in region.memo:
                return region.memo[key]
        return self.regions[-1].memo.setdefault(key, make())

    def symbol(self, stem: str, low: Any = 0, high: Any = None) -> Symbol:
        names = (stem + str(number or "") for number in itertools.count(len(self._symbol_names)))
        name = next(name for name in itertools.chain([stem], names) if name not in self._symbol_names)
        self._symbol_names.add(name)
        symbol = Symbol(name, low, high)
        for region in self.regions:
            region.symbols.add(symbol)
        return symbol

    def input(self, type: Any, name: str | None = None) -> Value:
        return self.vary(super().input(type, name))

    def require_room(self, more: float) -> None:
        if self.count + more > MOST_NODES:
            raise TooLarge(f"it unrolls into more than {MOST_NODES:,} operations")

    def add(self, node: Node) -> Node:
        self.require_room(1)
        self.count += 1
        node.source = node.source or user_line()
        super().add(node)
        values, symbols = free_variables([node])
        if node.defines and not node.regions:
            self._definers[node.defines] = node
        fixed = all(s in self._definers and self.is_constant(self._definers[s].output) for s in symbols)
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
        return symbol not in self._definers and symbol not in self.size_code

    def stretches(self, *sizes: Dim) -> bool:
        """Whether a broadcast between these has to allow for one that turns out to be 1, in place of a check."""
        return False

    def is_constant(self, value: Value) -> bool:
        return value not in self._varying

    def evaluate(self, value: Value, through_loops: bool = True) -> Array | None:
        """The value, if it is the same in every call."""
        return self._constants.value_of(value, through_loops) if self.is_constant(value) else None

    def sample(self, value: Value) -> Array:
        """A value that `value` takes in this call, to learn from what a function of it returns."""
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
            raise Unsupported(str(error))
        raise error

    def add_check(self, condition: Value, error: Exception) -> None:
        raise NotImplementedError

    def end_in_error(self, error: Exception) -> bool:
        """Ends the current region by raising `error`. False if a check in place of the region is enough."""
        raise NotImplementedError

    def after_loop(self, has_state: bool, take_results: Callable[[], AbstractContextManager[None]]) -> None:
        """Called when a loop has been added, and before its results are in the variables. Inside `take_results()`
        they are. `has_state` tells whether any of those is outside the function."""

    def call_in_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> Any:
        """The result of a pure function that has no lowering."""
        raise NotImplementedError

    def routine(
        self, function: Callable[..., Any], operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        """Calls one of NumPy's native routines, such as its sort, on arrays. It returns an array for each type."""
        raise NotImplementedError

    def plain(self, item: Any) -> Any:
        """What library code should see of an object: a list for a guarded list, the class for its stand-in."""
        raise NotImplementedError

    def integer(self, code: str, label: str, example: int) -> Any:
        """An int that guards can compute: itself at first, and a symbol once it has been seen to vary.

        None where there will be no guards.
        """
        raise NotImplementedError
