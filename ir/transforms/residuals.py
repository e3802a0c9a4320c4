"""Brings values from inside a forward branch or loop to the backward one: by saving them, or computing them again."""

from __future__ import annotations

from collections.abc import Callable, Collection

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Graph, IRError, Node, Source, Value
from tracer.ir.passes.analysis import defined_in, free_variables
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.footprints import lowest
from tracer.ir.primitives import family, has_effect
from tracer.ir.splicing import NewSymbol, Splice

# Computing these again costs less than keeping them.
FREE_TO_REPEAT = family("source") | {"broadcast_to", "reshape", "transpose", "stop_gradient"}


class NoGradient(IRError):
    def __init__(self, reason: str, source: Source | None) -> None:
        super().__init__(reason)
        self.source = source


def carry(b: Builder, parent: Graph, loop: Node, initial: Callable[[], Value], step: Callable[[Value], Value]) -> Value:
    """Makes a loop carry one more value, and gives what it is in the end."""
    with b.region() as before:
        loop.inputs += (initial(),)
    position = parent.nodes.index(loop)
    parent.nodes[position:position] = before.nodes
    with b.region(loop.regions[0]) as body:
        body.outputs.append(step(b.input(loop.inputs[-1].type)))
    return b.extend(loop, loop.inputs[-1].type)


class Residuals:
    """What `backward`, a draft that reads the values of `region` as if it could, needs from there.

    `region` belongs to `node`, which lies in `parent`. `changing` has the values of all the loops around it.
    """

    def __init__(
        self, b: Builder, parent: Graph, node: Node, region: Graph, backward: Graph, changing: Collection[Value]
    ):
        self._b, self._parent, self._node, self._region, self._changing = b, parent, node, region, changing
        self._backward, self._own = sweep(backward), defined_in(region)
        self._symbols = [inner.defines for inner in region.nodes if inner.defines and not inner.regions]
        self._local = {*self._symbols, *([node.defines] if node.defines else [])}
        self._steps: Shape = (dims.maximum(node.attrs["count"], 0),) if node.op == "for" else ()
        self._saved: dict[Value, Value] = {}
        self._saved_sizes: dict[Symbol, Value] = {}
        self._repeated: set[Node] = set()
        self._save_all()

    def _room_for(self, value: Value) -> Shape | None:
        room: list[Dim] = []
        for size in value.shape:
            if (bound := lowest(-size, self._local)) is None:
                return None
            room.append(size if bound == -size else dims.maximum(-bound, 0))
        return None if value.type.is_stack else tuple(room)

    def _is_worth_repeating(self, node: Node) -> bool:
        """A part of an array that changes is saved, since reading it again would take all of that array."""
        is_part = node.op in ("slice", "gather") and node.inputs[0] not in self._own
        return node.op in FREE_TO_REPEAT or (is_part and node.inputs[0] not in self._changing)

    def _save_all(self) -> None:
        values, symbols = free_variables(self._backward.nodes)
        pending: list[Value | Symbol] = [*values, *self._backward.outputs, *symbols]
        seen: set[Value | Symbol] = set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            if isinstance(item, Symbol):
                if item in self._symbols:
                    pending += dims.symbols(*(end for end in (item.low, item.high) if end is not None))
                    with self._b.region(self._region):
                        self._saved_sizes[item] = self._b.size(item.dim)
                    self._saved_sizes[item] = self._save(self._saved_sizes[item], ())
            elif item in self._own:
                pending += dims.symbols(*item.shape)
                node, room = item.node, self._room_for(item)
                if room is not None and not (node and self._is_worth_repeating(node)):
                    self._saved[item] = self._save(item, room)
                elif node and not has_effect(node) and (node.regions or not node.defines):
                    self._repeated.add(node)
                    pending += [each for needed in free_variables([node]) for each in needed]
                else:
                    raise NoGradient("an array's size changes without a bound in a loop or a branch", self._node.source)

    def _save(self, value: Value, room: Shape) -> Value:
        """Gives the node one more result, which holds `value`: for a loop, from every step."""
        b, node, shape = self._b, self._node, (*self._steps, *room)

        def zeros() -> Value:
            return b.broadcast_to(b.constant(0, value.dtype), shape)

        def written(target: Value) -> Value:
            index = (node.attrs["defines"].dim,) if self._steps else ()
            part = b.reshape(value, (1,) * len(index) + value.shape)
            return b.emit("update_slice", target, part, starts=(*index, *(0,) * value.ndim), steps=(1,) * len(shape))

        if node.op == "for":
            return carry(b, self._parent, node, zeros, written)
        for region in node.regions:
            with b.region(region):
                region.outputs.append(
                    zeros() if region is not self._region else value if shape == value.shape else written(zeros())
                )
        return b.extend(node, region.outputs[-1].type)

    def restored(self, new_symbol: NewSymbol, step: Dim | None = None) -> Graph:
        """The backward region in its final form. `step` is the forward step that it undoes."""
        b, index = self._b, () if step is None else (step,)
        splice = Splice(b, new_symbol, {self._node.attrs["defines"]: index[0]} if index else {})

        def read(saved: Value, shape: Shape) -> Value:
            starts, steps = (*index, *(0,) * len(shape)), (1,) * saved.ndim
            return b.reshape(b.emit("slice", saved, starts=starts, steps=steps, shape=(1,) * len(index) + shape), shape)

        with b.region() as graph:
            inputs = [b.input(value.type) for value in self._backward.inputs]
            for symbol in filter(self._saved_sizes.__contains__, self._symbols):
                b.emit("bind", read(self._saved_sizes[symbol], ()), defines=splice.rename(symbol))
            splice.values.update((x, read(saved, splice.type(x).shape)) for x, saved in self._saved.items())
            for node in filter(self._repeated.__contains__, self._region.nodes):
                splice.node(node)
            graph.outputs = splice.inline(self._backward, inputs)
        return graph
