"""Reverse-mode differentiation. The backward nodes are ordinary ones, so a gradient has a gradient in turn.

The cotangent of a complex number holds the derivatives by its real and its imaginary part.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.formulas import Formula, apply, plus, size_of
from tracer.ir.graph import FLOAT64, INT64, Graph, Node, Value
from tracer.ir.passes.analysis import carried_values, defined_in, free_variables
from tracer.ir.passes.engine import Rules, rewrite
from tracer.ir.splicing import NewSymbol, Splice, symbol_maker
from tracer.ir.transforms import accumulations, exponentials, factorizations, products
from tracer.ir.transforms.activity import Activity
from tracer.ir.transforms.derivatives import DERIVATIVES
from tracer.ir.transforms.pullbacks import PULLBACKS
from tracer.ir.transforms.residuals import NoGradient, Residuals, carry
from tracer.ir.transforms.special import SLOPES

_REWRITTEN = "an array whose size changes in a loop or a branch, or a list whose items are replaced, has no gradient"
# These leave zeros in a cotangent for elements that were not picked, whatever those hold.
_PICKING = frozenset("where slice gather update_slice scatter maximum minimum max min scale cond for while".split())


def backpropagate(
    b: Builder,
    graph: Graph,
    nodes: Sequence[Node],
    seeds: Sequence[tuple[Value, Value]],
    sources: Sequence[Value],
    new: NewSymbol,
) -> list[Value]:
    """The cotangents of `sources`, given those of some results of `nodes`, which lie in `graph`.

    Loops and branches among the nodes gain results, for what the backward ones need from them.
    """
    activity, source = Activity(sources), b.source
    activity.spread(nodes)
    sweep = _Sweep(b, activity, new, frozenset())
    for value, seed in seeds:
        sweep.add(value, Formula(b, seed))
    try:
        sweep.run(graph, nodes)
    finally:
        b.source = source
    return [sweep.total(value).value for value in sources]


def has_gradient(graph: Graph) -> bool:
    """Whether its results can be differentiated with respect to its inputs."""
    b = Builder(copy := rewrite(graph, Rules()))
    sources = [value for value in copy.inputs if value.dtype.kind in "fc"]
    try:
        backpropagate(b, copy, list(copy.nodes), [(y, y) for y in copy.outputs], sources, symbol_maker(copy))
    except NoGradient:
        return False
    return True


def _drop_effects(body: Graph) -> None:
    """The first run has had them. Those of custom gradients are still to come."""
    pending = [body]
    while pending:
        graph = pending.pop()
        graph.nodes = [node for node in graph.nodes if node.op not in ("assert", "callback") or "gufunc" in node.attrs]
        pending += [region for node in graph.nodes if node.op != "custom_gradient" for region in node.regions]


class _Sweep:
    """One pass backwards over the nodes of one graph. `changing` has the values of the loops around it."""

    def __init__(self, b: Builder, activity: Activity, new_symbol: NewSymbol, changing: frozenset[Value]) -> None:
        self._b, self._activity, self._new_symbol, self._changing = b, activity, new_symbol, changing
        # A stack's items are written once, so one flat array, kept under its root, serves all its versions.
        self.cotangents: dict[Value, Formula] = {}
        self._has_picked = bool(changing)
        # False in a sweep that is itself taken for a limit, or their number would double with each factorization.
        self.takes_limits = True
        # What `run` started from: the forward nodes, the cotangents, and the nodes that the backward graph already had.
        self._nodes: dict[Node, None] = {}
        self._seeds: dict[Value, Formula] = {}
        self._earlier: set[Node] = set()

    def total(self, value: Value) -> Formula:
        return self.cotangents.get(value) or Formula(self._b, value).filled(0)

    def add(self, value: Value, g: Formula) -> None:
        if value in self._activity.values:
            # A scalar operand served every element.
            g = g.summed_to(value.shape)
            self.cotangents[value] = plus(self.cotangents[value], g) if value in self.cotangents else g

    def run(self, graph: Graph, nodes: Sequence[Node]) -> None:
        self._nodes, self._seeds, self._earlier = dict.fromkeys(nodes), dict(self.cotangents), set(self._b.graph.nodes)
        for node in reversed(nodes):
            if any(self._activity.root(y) in self.cotangents and y in self._activity.values for y in node.outputs):
                self._b.source = node.source
                self._has_picked |= node.op in _PICKING
                getattr(self, f"_through_{node.op}", self._by_rule)(graph, node)

    def _by_rule(self, graph: Graph, node: Node) -> None:
        result = next(value for value in node.outputs if value in self.cotangents)
        g, y, operands = self.cotangents[result], Formula(self._b, result), [Formula(self._b, x) for x in node.inputs]
        if slopes := exponentials.slopes(self._b, node, self._nodes):
            for value, slope in slopes:
                self.add(value, self._times(g, slope))
        elif node.op in DERIVATIVES:
            for value, derivative in zip(node.inputs, DERIVATIVES[node.op]):
                if derivative and value in self._activity.values:
                    self.add(value, self._times(g, derivative(y, *operands)))
        elif node.op in PULLBACKS:
            for value, later in zip(node.inputs, PULLBACKS[node.op](g, y, *operands, **node.attrs)):
                if later and value in self._activity.values:
                    self.add(value, later())
        else:
            raise NoGradient(f"{node.attrs.get('what', node.op)} has no gradient", node.source)

    def _through_special(self, graph: Graph, node: Node) -> None:
        name, operands = node.attrs["what"], [Formula(self._b, x) for x in node.inputs]
        for position, value in enumerate(node.inputs):
            if value in self._activity.values:
                if not (slope := SLOPES.get(name, (None,) * len(operands))[position]):
                    raise NoGradient(f"{name} has no gradient for its argument {position + 1}", node.source)
                y = Formula(self._b, node.output)
                self.add(value, self._times(self.cotangents[node.output], slope(y, *operands)))

    def _through_factors(self, graph: Graph, node: Node) -> None:
        nodes, made = list(self._nodes), [x for x in self._b.graph.nodes if x not in self._earlier]
        passes = [(graph, nodes[nodes.index(node) + 1 :]), (self._b.graph, made)]
        a, *factors = (Formula(self._b, value) for value in (node.inputs[-1], *node.outputs))
        found, readers = [*map(self.cotangents.get, node.outputs)], _Readers(self, node, passes)
        self.add(a.value, factorizations.of_matrix(a, factors, found, readers, **node.attrs))

    def _times(self, g: Formula, derivative: Formula | int) -> Formula:
        if isinstance(derivative, int):
            return g if derivative == 1 else -g
        is_finite = (known := derivative.value.constant) is not None and np.isfinite(known).all()
        return apply("scale", g, derivative) if self._has_picked and not is_finite else g * derivative

    def _through_matmul(self, graph: Graph, node: Node) -> None:
        """A stack of matrices times one matrix is one product, and so is that matrix's gradient."""
        (left, right), spread = node.inputs, node.inputs[1].made_by("broadcast_to")
        if not spread or spread not in self._nodes or spread.inputs[0].shape != right.shape[-2:]:
            return self._by_rule(graph, node)
        g, x, matrix = self.cotangents[node.output], Formula(self._b, left), Formula(self._b, spread.inputs[0])
        g, rows = (y.reshape((dims.product(y.shape[:-1]), y.shape[-1])) for y in (g, x))
        for operand, later in zip((x, matrix), PULLBACKS["matmul"](g, None, rows, matrix)):
            if later and operand.value in self._activity.values:
                self.add(operand.value, later().reshape(operand.shape))

    def _through_cumprod(self, graph: Graph, node: Node) -> None:
        g, (y, x) = self.cotangents[node.output], (Formula(self._b, v) for v in (node.output, *node.inputs))
        self.add(x.value, products.of_cumprod(self._new_symbol, g, y, x, node.attrs["axis"]))

    def _through_scatter(self, graph: Graph, node: Node) -> None:
        self._by_rule(graph, node)
        y, x, update, *indices = (Formula(self._b, value) for value in (node.output, *node.inputs))
        if node.attrs["mode"] == "multiply" and update.value in self._activity.values:
            g, axis = self.cotangents[node.output], node.attrs["axis"]
            self.add(update.value, products.of_scattered_factors(self._new_symbol, g, y, x, update, indices, axis))

    # A part is added where it belongs, so that a loop's step costs no more than the elements that it touched.

    def _through_slice(self, graph: Graph, node: Node) -> None:
        (x,), g = node.inputs, self.cotangents[node.output]
        part = plus(self.cotangents[x].op("slice", **node.attrs), g) if x in self.cotangents else g
        self.cotangents[x] = self.total(x).op(
            "update_slice", part, starts=node.attrs["starts"], steps=node.attrs["steps"]
        )

    def _through_update_slice(self, graph: Graph, node: Node) -> None:
        """The part is read before it is cleared, or clearing it would take a copy of the whole."""
        (x, update), g = node.inputs, self.cotangents[node.output]
        self.add(update, g.op("slice", **node.attrs, shape=update.shape))
        if x in self._activity.values:
            self.add(x, g.op("update_slice", Formula(self._b, update).filled(0), **node.attrs))

    def _through_gather(self, graph: Graph, node: Node) -> None:
        (x, *indices), g = node.inputs, self.cotangents[node.output]
        self.cotangents[x] = self.total(x).op("scatter", g, *indices, axis=node.attrs["axis"], mode="add")

    def _through_read_stack(self, graph: Graph, node: Node) -> None:
        root, g = self._activity.root(node.inputs[0]), self.cotangents[node.output]
        if root in self._activity.restarted:
            raise NoGradient(_REWRITTEN, node.source)
        g = g.reshape([size_of(g)])
        whole = self.cotangents.get(root)
        if not whole and root.node not in graph.nodes:
            raise NoGradient("a list that a loop appends to is read only inside a loop or a branch", node.source)
        self.cotangents[root] = whole.written(0, 0, plus(whole.part(0, 0, g.shape[0]), g)) if whole else g

    def _through_push(self, graph: Graph, node: Node) -> None:
        stack, x = node.inputs
        self.add(x, self.cotangents[self._activity.root(stack)].part(0, node.attrs["start"], x.size).reshape(x.shape))

    def _through_custom_gradient(self, graph: Graph, node: Node) -> None:
        (backward,) = node.regions
        if lacking := node.attrs.get("lacking"):
            raise NoGradient(lacking, node.source)
        found = Splice(self._b, self._new_symbol).inline(backward, [self.total(y).value for y in node.outputs])
        for value, g in zip(node.inputs[len(node.outputs) :], found):
            self.add(value, Formula(self._b, g))

    def _gathering(self, node: Node) -> list[Value]:
        """What a node's regions read from outside and add to the cotangent of, stacks aside that they only grow."""
        nested = [inner for region in node.regions for inner in region.walk()]
        read = free_variables([Node(node.op, (), regions=node.regions)])[0]
        arrays = [x for x in read if x in self._activity.values and not x.type.is_stack]
        stacks = [x.inputs[0] for x in nested if x.op == "read_stack" and x.output in self._activity.values]
        return arrays + [root for root in dict.fromkeys(map(self._activity.root, stacks)) if root in self.cotangents]

    def _inside(self, changing: frozenset[Value] = frozenset()) -> _Sweep:
        inner = _Sweep(self._b, self._activity, self._new_symbol, self._changing | changing)
        inner.cotangents = {root: g for root, g in self.cotangents.items() if root.type.is_stack}
        inner._has_picked, inner.takes_limits = True, self.takes_limits
        return inner

    def _through_cond(self, graph: Graph, node: Node) -> None:
        b, gathering, regions = self._b, self._gathering(node), []
        results = [(n, self.cotangents[y]) for n, y in enumerate(node.outputs) if y in self.cotangents]
        before = {x: self.total(x) for x in gathering}
        for region in node.regions:
            inner = self._inside()
            inner.cotangents |= before
            with b.region() as draft:
                for position, g in results:
                    inner.add(region.outputs[position], g)
                inner.run(region, list(region.nodes))
                draft.outputs = [inner.cotangents[x].value for x in gathering]
            regions.append(Residuals(b, graph, node, region, draft, self._changing))
        b.source = node.source
        backward = b.node("cond", node.inputs[0], regions=[each.restored(self._new_symbol) for each in regions])
        self.cotangents.update((x, Formula(b, g)) for x, g in zip(gathering, backward.outputs))

    def _through_for(self, graph: Graph, node: Node) -> None:
        b, (body,), gathering = self._b, node.regions, self._gathering(node)
        carried = [c for c in carried_values(node) if c.current in self._activity.values and not c.final.type.is_stack]
        initial = [self.total(x).value for x in (*(each.final for each in carried), *gathering)]
        inner = self._inside(frozenset(defined_in(body)))
        with b.region() as draft:
            given = [Formula(b, b.input(value.type)) for value in initial]
            inner.cotangents.update(zip(gathering, given[len(carried) :]))
            for each, g in zip(carried, given):
                inner.add(each.next, g)
            inner.run(body, list(body.nodes))
            draft.outputs = [inner.total(x).value for x in (*(each.current for each in carried), *gathering)]
        b.source, count = node.source, node.attrs["count"]
        index = self._new_symbol("back", 0, count - 1)
        region = Residuals(b, graph, node, body, draft, self._changing).restored(
            self._new_symbol, count - 1 - index.dim
        )
        results = accumulations.backward_loop(b, region, initial, range(len(carried), len(initial)), count, index)
        self.cotangents.update(zip(gathering, results[len(carried) :]))
        for each, g in zip(carried, results):
            self.add(each.initial, g)

    def _through_while(self, graph: Graph, node: Node) -> None:
        """Room for what is saved needs the number of steps, so the loop counts them, and is then run again."""
        b, (body,), results = self._b, node.regions, node.outputs
        for inner in body.walk():
            if inner.op == "callback" and inner.outputs and "gufunc" not in inner.attrs:
                raise NoGradient(
                    f"{inner.attrs['what']}, in a loop that ends on a condition, cannot be repeated", inner.source
                )
        with b.region() as again:
            splice = Splice(b, self._new_symbol)
            again.outputs = splice.inline(body, [b.input(value.type) for value in body.inputs])[1:]
        _drop_effects(again)
        initial = node.inputs[1:]
        steps = carry(b, graph, node, lambda: b.constant(0, INT64), lambda n: b.emit("add", n, b.constant(1, INT64)))
        count = self._new_symbol("steps", 0, None)
        b.emit("bind", steps, defines=count)
        replay = b.node(
            "for", *initial, regions=[again], count=count.dim, defines=self._new_symbol("i", 0, count.dim - 1)
        )
        self._activity.spread([replay])
        self.cotangents.update(
            (new, self.cotangents[old]) for old, new in zip(results, replay.outputs) if old in self.cotangents
        )
        self._through_for(b.graph, replay)


class _Readers:
    """More sweeps back to a `factors` node. `passes` has the nodes after it, and the backward nodes made for those."""

    def __init__(self, main: _Sweep, node: Node, passes: Sequence[tuple[Graph, list[Node]]]) -> None:
        self._main, self._node, self._passes = main, node, passes

    def probed(self) -> Sequence[Formula | None]:
        b, seeds = self._main._b, {}
        for n, (value, g) in enumerate(self._main._seeds.items()):
            count = Formula(b, b.emit("arange", size=size_of(g))).astype(FLOAT64)
            seeds[value] = apply("cos", count * 2.4 + (n + 1)).reshape(g.shape).astype(g.dtype)
        return self._swept(self._main._activity, seeds, self._passes[:1])

    def curved(self, cotangent: Formula, direction: Formula) -> Sequence[Formula | None]:
        activity = Activity(y for y in self._node.outputs if y.ndim > cotangent.ndim)
        activity.spread([node for _, nodes in self._passes for node in nodes])
        return self._swept(activity, {cotangent.value: direction}, self._passes)

    def _swept(
        self, activity: Activity, seeds: dict[Value, Formula], passes: Sequence[tuple[Graph, list[Node]]]
    ) -> Sequence[Formula | None]:
        main = self._main
        # A backward hook would be called again, with cotangents that are not the user's.
        if not main.takes_limits or any(x.op == "callback" for x in Graph(nodes=self._passes[1][1]).walk()):
            raise NoGradient("no limit is taken here", self._node.source)
        sweep = _Sweep(main._b, activity, main._new_symbol, main._changing)
        sweep.cotangents, sweep.takes_limits = seeds, False
        for graph, nodes in reversed(passes):
            sweep.run(graph, nodes)
        return [*map(sweep.cotangents.get, self._node.outputs)]
