"""The default passes over an ONNX model, and the order in which they run.

They are a set apart from the default passes over the IR, and the same options switch both. In one step, `bridge` also
runs those on the nodes that are primitives, for their algebra and for the options that change results. The passes enter
`If`, `Loop`, `Scan` and `SequenceMap`.

Inlining is `onnx_ir`'s. Its other passes report only that they changed something, so the viewer could give no reasons.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import onnx
import onnx_ir as ir

from tracer.backends.errors import ModelError
from tracer.backends.models import bridge, protos
from tracer.backends.models.custom import run_onnx_pass
from tracer.backends.models.editor import Editor, ModelRewrite, Rules
from tracer.backends.models.operators import CONTROL, op_of
from tracer.backends.models.passes import arithmetic, control, folding, pruning, remapping, shapes, sharing, transposes
from tracer.backends.onnx_pass import OnnxPass
from tracer.ir.passes import Pass, PassError
from tracer.ir.passes.custom import NamedPass, broke_the_graph
from tracer.ir.passes.driver import Driver
from tracer.ir.passes.registry import resolve

Run: TypeAlias = Callable[[Editor], None] | Rules

# Each default pass: its name, the option that switches it, and what it does.
_DEFAULTS: list[tuple[str, str, Run]] = [
    ("dead_code", "dependency_optimization", pruning.remove_dead_code),
    ("constant_folding", "constant_folding", folding.RULES),
    ("identities", "dependency_optimization", pruning.IDENTITIES),
    ("sizes", "shape_optimization", shapes.fold_sizes),
    ("shapes", "shape_optimization", shapes.RULES),
    ("arithmetic", "arithmetic_optimization", arithmetic.RULES),
    ("branches", "loop_optimization", control.BRANCHES),
    ("loops", "loop_optimization", control.LOOPS),
    ("transposes", "layout_optimizer", transposes.RULES),
    ("common_subexpressions", "common_subgraph_elimination", sharing.share_common_subexpressions),
    ("loop_invariants", "loop_optimization", control.hoist_invariants),
]
OPTIONS = {
    "function_optimization": "inlines the model's own functions",
    "constant_folding": "computes what depends on constants alone",
    "shape_optimization": "folds computations of sizes, and merges views",
    "arithmetic_optimization": "algebra that is exact",
    "dependency_optimization": "removes identities and dead code",
    "common_subgraph_elimination": "computes and stores equal things once",
    "layout_optimizer": "cancels and sinks transposes",
    "loop_optimization": "removes dead branches, and moves invariants out of loops",
    "remapping": "folds biases, scales and batch norms into Gemm and Conv, and padding into Conv and pools",
    "fast_math": "algebra that changes rounding",
    "auto_mixed_precision": "matrix products and convolutions in float16",
}
# These turn sizes that were computed into ones that a runtime sees when it loads the model.
_REVEALING = ("constant_folding", "shape_optimization", "loop_optimization")
# Before this, operators broadcast and take their arguments in ways that the passes do not know.
_OLDEST_OPSET = 11
_FOR_ANY_OPSET = ("dead_code", "common_subexpressions")
# From this one on, Add, Mul and Gemm broadcast as NumPy does, which is all that remapping needs.
_OLDEST_REMAPPED = 7
# Up to this version of the format, each initializer had to be an input. onnxruntime lets no caller override one there.
_INITIALIZERS_ARE_INPUTS = 3


class ModelStep(NamedTuple):
    """What one pass did."""

    name: str
    rewrites: list[ModelRewrite]


class Optimized(NamedTuple):
    """The nodes of both models have the names by which `steps` speaks of them."""

    original: ir.Model
    model: ir.Model
    steps: list[ModelStep]

    def to_proto(self) -> onnx.ModelProto:
        return protos.to_proto(self.model)


@contextmanager
def unless_invalid(model: ir.Model) -> Iterator[None]:
    """ONNX's checker is asked only once a pass has failed, since it also refuses models that run well."""
    try:
        yield
    except (ModelError, PassError):
        raise
    except Exception as error:
        if fault := protos.complaint(model):
            raise ModelError(f"the model is not valid: {fault}") from error
        raise


def optimize_model(
    model: onnx.ModelProto | ir.Model,
    options: Mapping[str, bool] | None = None,
    passes: Sequence[Pass | str | NamedPass] = (),
    defaults: bool = True,
) -> Optimized:
    """Runs the default passes that `options` leaves on, then `passes`, and remapping last. `model` is not changed."""
    extra = resolve(passes)
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        model = protos.from_proto(copy)
    with unless_invalid(model):
        driver = ModelDriver(model.clone(), options or {})
        driver.run(extra, defaults)
    return Optimized(model, driver.editor.model, driver.steps)


def apply_passes(model: ir.Model, passes: Sequence[NamedPass], remaps: bool) -> ir.Model:
    """For the model of a function, whose graph the default passes have seen. Takes `model` over."""
    driver = ModelDriver(model, {"remapping": remaps, "common_subgraph_elimination": False})
    interface = _interface(model)
    for item in passes:
        driver.run_custom(item)
        if _interface(driver.editor.model) != interface:
            raise broke_the_graph(item.label, "it changed the function's inputs or outputs")
    driver.finish()
    return driver.editor.model


def _interface(model: ir.Model) -> list[object]:
    values = (*model.graph.inputs, *model.graph.outputs)
    return [(x.name, x.type, x.shape and [size if isinstance(size, int) else None for size in x.shape]) for x in values]


def _set_inputs(graph: ir.Graph, inputs: Sequence[ir.Value]) -> None:
    graph.inputs.clear()
    graph.inputs.extend(inputs)


def _list_weights(model: ir.Model, version: int, order: Sequence[str | None]) -> None:
    """Goes back to a `version` in which each initializer is an input, unless a pass has brought in what that lacks."""
    graph, places = model.graph, {name: n for n, name in enumerate(order)}
    has_defaults = any(value.is_graph_input() for value in graph.initializers.values())
    has_unlisted = any(not x.is_graph_input() for body in graph.subgraphs() for x in body.initializers.values())
    if model.ir_version != _INITIALIZERS_ARE_INPUTS + 1 or has_defaults or has_unlisted:
        return
    for value in graph.initializers.values():
        if (tensor := value.const_value) is not None and (value.type is None or value.shape is None):
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    inputs = [*graph.inputs, *graph.initializers.values()]
    _set_inputs(graph, sorted(inputs, key=lambda value: places.get(value.name, len(places))))
    model.ir_version = version


class ModelDriver(Driver[Run]):
    """Changes `model` in place."""

    most_rounds = 24

    def __init__(self, model: ir.Model, options: Mapping[str, bool]) -> None:
        super().__init__(options)
        self.editor, self.steps = Editor(model), list[ModelStep]()

    def run(self, custom: Iterable[NamedPass] = (), defaults: bool = True) -> None:
        """The passes see an old file in the first version of the format where a constant need not be an input."""
        model = self.editor.model
        if (version := model.ir_version) > _INITIALIZERS_ARE_INPUTS:
            return super().run(custom, defaults)
        order = [value.name for value in model.graph.inputs]
        _set_inputs(model.graph, [value for value in model.graph.inputs if not value.is_initializer()])
        model.ir_version = _INITIALIZERS_ARE_INPUTS + 1
        self.editor = Editor(model)
        super().run(custom, defaults)
        _list_weights(self.editor.model, version, order)

    def step(self, name: str, run: Run) -> bool:
        e = self.editor
        e.apply(run) if isinstance(run, Rules) else run(e)
        rewrites, e.rewrites = e.rewrites, []
        if rewrites:
            self.steps.append(ModelStep(name, rewrites))
        return bool(rewrites)

    def simplify(self) -> None:
        """A node whose sizes visibly do not fit stops a model from loading, even in a branch that is never taken."""
        model, count = self.editor.model, len(self.steps)
        untouched = model.clone() if model.functions or any(op_of(node) in CONTROL for node in model.graph) else None
        self._simplify()
        nested = [node for body in model.graph.subgraphs() for node in body]
        if untouched is not None and nested and self.editor.facts.update_all().failing.intersection(nested):
            self.options = {**self.options, **dict.fromkeys(_REVEALING, False)}
            self.go_back(untouched, count)
            self._simplify()

    def go_back(self, model: ir.Model, step_count: int) -> None:
        self.editor = Editor(model)
        del self.steps[step_count:]

    def _simplify(self) -> None:
        if self.options.get("function_optimization", True):
            self.step("inlining", control.inline_functions)
        if self.editor.opset < _OLDEST_OPSET:
            return self.settle([row for row in _DEFAULTS if row[0] in _FOR_ANY_OPSET])
        self.settle(_DEFAULTS)
        if self.step("arithmetic", lambda e: bridge.run_default_passes(e, self.options)):
            self.settle(_DEFAULTS)

    def run_custom(self, item: NamedPass) -> None:
        e, count = self.editor, len(self.steps)
        if isinstance(item.instance, OnnxPass):
            e.model, e.rewrites = run_onnx_pass(item, e.model)
            self.step(item.name, lambda e: None)
        else:
            self.step(item.name, lambda e: bridge.run_users_pass(e, item))
        if len(self.steps) == count:
            self.steps.append(ModelStep(item.name, []))
        # What was known of the values may no longer hold.
        self.editor = Editor(e.model)
        self.editor.node_names.reserve(e.node_names)

    def finish(self) -> None:
        if self.editor.opset >= _OLDEST_REMAPPED:
            self.settle([("remapping", "remapping", remapping.RULES)])
        if self.editor.opset < _OLDEST_OPSET:
            return
        if self.options.get("auto_mixed_precision"):
            self.step("mixed_precision", remapping.HALF_PRECISION)
        # Last, since nothing is folded into a weight that is shared.
        if self.options.get("common_subgraph_elimination", True):
            sharing.share_constants(self.editor)
