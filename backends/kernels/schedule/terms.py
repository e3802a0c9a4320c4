"""What a kernel computes, element by element: terms over loop variables, in nests of loops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracer.backends.kernels import indexing
from tracer.backends.strides import ByteStrides
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import BOOL, DType


@dataclass(eq=False)
class Buffer:
    """Memory that holds an array. Strides are in elements; only an input has any but C order's.

    A stack has no shape, and grows. A buffer that trades its memory with another has to be on the heap. A partial
    one is a caller's array of which the function writes only a part, while other threads may be writing the rest.
    """

    dtype: DType
    shape: Shape
    strides: Shape = ()
    is_stack: bool = False
    is_swapped: bool = False
    is_partial: bool = False
    # Whether it must be all zeros when it is allocated.
    is_zeroed: bool = False

    def __post_init__(self) -> None:
        self.strides = (1,) if self.is_stack else self.strides or dims.dense_strides(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def lowest(self) -> Dim:
        """The least offset, if no symbolic stride is negative."""
        return dims.dot((n - 1 for n in self.shape), (min(s, 0) if isinstance(s, int) else 0 for s in self.strides))

    @property
    def span(self) -> Dim:
        """One more than the distance from the least offset to the greatest."""
        return self.size if self.is_dense else dims.dot((n - 1 for n in self.shape), self.strides) - 2 * self.lowest + 1

    @property
    def is_bytewise(self) -> bool:
        """Whether strides and offsets count bytes instead of elements."""
        return isinstance(self.strides, ByteStrides)

    @property
    def is_dense(self) -> bool:
        return self.strides == dims.dense_strides(self.shape)


class Address(NamedTuple):
    """An offset into a buffer. The symbols in `computed` take the values of the term's last arguments.

    `element` is the same place axis by axis, where that is known.
    """

    buffer: Buffer | None
    offset: Dim
    computed: tuple[Symbol, ...] = ()
    element: Shape | None = None


_order = itertools.count()


@dataclass(eq=False, repr=False)
class Term:
    """One scalar. `op` is an elementwise primitive, or one of these:

    "constant": `detail`.
    "position": the offset of `address`.
    "load": the element at `address`.
    "store": puts its first argument at `address`; `detail` is the primitive that combines it with what is there.
    A reduction, search or scan: of its first argument over `variable`. A scan stores each step at `address`.
    "flatnonzero": stores where its argument is true over `variable`, in the buffer that ends at `address`.
    """

    op: str
    dtype: DType
    args: tuple[Term, ...] = ()
    detail: Any = None
    address: Address | None = None
    variable: Symbol | None = None
    order: int = field(default_factory=_order.__next__)

    def __post_init__(self) -> None:
        mentioned = dims.symbols(self.address.offset) if self.address else frozenset()
        free = frozenset(filter(indexing.is_loop_variable, mentioned)).union(*(arg.free for arg in self.args))
        self.free: frozenset[Symbol] = free - {self.variable}

    @property
    def positions(self) -> tuple[Term, ...]:
        """The arguments that give the computed symbols of the address their values."""
        return self.args[len(self.args) - len(self.address.computed) :] if self.address else ()

    def stride(self, variable: Symbol) -> Dim | None:
        """How far the address moves in one step of `variable`, or None if that varies."""
        assert self.address
        if any(variable in position.free for position in self.positions):
            return None
        parts = dims.linear(self.address.offset, variable)
        return parts[0] if parts else None


class Terms:
    """Makes terms, and gives the same one for the same computation."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}

    def __call__(
        self,
        op: str,
        dtype: DType,
        *args: Term,
        detail: Any = None,
        address: Address | None = None,
        variable: Symbol | None = None,
    ) -> Term:
        key = op, dtype, args, detail.tobytes() if op == "constant" else detail, address, variable
        if key not in self._made or op == "store":
            self._made[key] = Term(op, dtype, args, detail, address, variable)
        return self._made[key]


def reachable(roots: Iterable[Term], descend: Callable[[Term], bool] = lambda term: True) -> list[Term]:
    """The roots and what they are computed from, arguments first, not looking below terms that fail `descend`."""
    found, pending = set(), list(roots)
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            pending += term.args if descend(term) else ()
    return sorted(found, key=lambda term: term.order)


def store_conditions(store: Term) -> list[Term]:
    """The conditions under which a store changes its element, or none if it always may.

    For `x[i] = where(a, u, where(b, v, x[i]))` they are `a` and `b`.
    """
    conditions, value = [], store.args[0]
    while value.op == "where":
        conditions.append(value.args[0])
        value = value.args[2]
    is_kept = value.op == "load" and value.address and store.address and value.address[:3] == store.address[:3]
    return conditions if is_kept and not store.detail else []


def mask_bytes(truth: Term) -> int:
    """The width of a lane of a vector of bools, which is that of the widest values that were compared to get it."""
    return max(term.dtype.itemsize for term in reachable([truth], lambda term: term.dtype == BOOL and not term.address))


@dataclass(eq=False)
class Nest:
    """Loops over `variables`, outermost first, around stores or a scan."""

    variables: list[Symbol]
    roots: list[Term]
    # The stage that it computes, if it is more than a copy.
    origin: object = None

    def __post_init__(self) -> None:
        self.terms = reachable(self.roots)

    def substituted(self, variables: list[Symbol], *copies: Mapping[Symbol, Dim]) -> Nest:
        """The nest as loops over `variables`. Each of `copies` defines the old variables for one copy of the body."""
        make, roots = Terms(), []
        for moved in copies:
            new: dict[Term, Term] = {}
            for term in self.terms:
                if address := term.address:
                    element = address.element and tuple(dims.substitute(i, moved) for i in address.element)
                    address = address._replace(offset=dims.substitute(address.offset, moved), element=element)
                args = (new[arg] for arg in term.args)
                new[term] = make(
                    term.op, term.dtype, *args, detail=term.detail, address=address, variable=term.variable
                )
            roots += [new[root] for root in self.roots]
        return Nest(variables, roots, self.origin)

    def with_stored(self, terms: Sequence[Term]) -> tuple[list[Buffer], Nest, Nest]:
        """New buffers, a nest that stores `terms` in them, and this one as it loads them. All have the same `free`."""
        variables = [variable for variable in self.variables if variable in terms[0].free]
        index, shape = tuple(variable.dim for variable in variables), tuple(map(indexing.extent, variables))
        buffers = {term: Buffer(term.dtype, shape) for term in terms}
        make, new, stores = Terms(), dict[Term, Term](), list[Term]()
        for term, buffer in buffers.items():
            address = Address(buffer, dims.dot(index, buffer.strides), element=index)
            stores.append(make("store", term.dtype, term, address=address))
            new[term] = make("load", term.dtype, address=address)
        for term in self.terms:
            if term not in buffers:
                args = (new[arg] for arg in term.args)
                new[term] = make(
                    term.op, term.dtype, *args, detail=term.detail, address=term.address, variable=term.variable
                )
        rest = Nest(self.variables, [new[root] for root in self.roots], self.origin)
        return [*buffers.values()], Nest(variables, stores, self.origin), rest

    @property
    def all_variables(self) -> list[Symbol]:
        """The variables of the nest's loops, and those of the reductions in it."""
        return list(dict.fromkeys([*self.variables, *(term.variable for term in self.terms if term.variable)]))

    def buffers(self, *ops: str) -> list[Buffer]:
        """The buffers that terms of the given kinds, or of any kind, address."""
        addresses = (term.address for term in self.terms if not ops or term.op in ops)
        return list(dict.fromkeys(address.buffer for address in addresses if address and address.buffer))

    def symbols(self) -> list[Symbol]:
        """The symbolic sizes that the nest's code must be given."""
        extents = [indexing.extent(v) for v in self.all_variables]
        found = dims.symbols(*extents, *(term.address.offset for term in self.terms if term.address))
        return sorted(filter(indexing.is_size, found), key=str)

    def is_independent(self, variable: Symbol) -> bool:
        """Whether different steps of a loop store to different places."""
        return all(root.stride(variable) != 0 for root in self.roots) and not any(
            variable in position.free for root in self.roots for position in root.positions
        )

    @property
    def is_repeatable(self) -> bool:
        """Whether running an iteration twice is harmless."""
        loaded = self.buffers("load")
        return not any(root.detail or (root.address and root.address.buffer in loaded) for root in self.roots)
