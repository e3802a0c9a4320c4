"""Runs the passes over an ONNX model, and sketches it after each: they change it in place, and keep no copies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from tracer.backends.models import ModelStep, from_proto
from tracer.backends.models.pipeline import ModelDriver, Run
from tracer.backends.standard import to_onnx
from tracer.ir.graph import Graph
from tracer.ir.passes.custom import NamedPass
from tracer.viewer.description import Description, Sketch
from tracer.viewer.from_onnx import Sketcher, describe_passes


class WatchedDriver(ModelDriver):
    """`sketches` has the model as it came, and then as each of `steps` left it. Takes `model` over."""

    def __init__(self, model: ir.Model, options: Mapping[str, bool]) -> None:
        super().__init__(model, options)
        self._sketcher = Sketcher()
        self.sketches: list[Sketch] = [self._sketcher.sketch(model)]

    def step(self, name: str, run: Run) -> bool:
        if has_changed := super().step(name, run):
            self.sketches.append(self._sketcher.sketch(self.editor.model, self.editor.facts))
        return has_changed

    def go_back(self, model: ir.Model, step_count: int) -> None:
        super().go_back(model, step_count)
        del self.sketches[step_count + 1 :]

    def run_custom(self, item: NamedPass) -> None:
        super().run_custom(item)
        # Afresh: the pass gave back a new model, and its records do not cover weights.
        self.sketches[len(self.steps) :] = [Sketcher().sketch(self.editor.model)]

    def finish(self) -> None:
        super().finish()
        # Equal weights are shared at the very end, with no record.
        last = self._sketcher.sketch(self.editor.model, self.editor.facts)
        if last.keys() != self.sketches[-1].keys():
            self.steps.append(ModelStep("share_constants", []))
            self.sketches.append(last)


def add_onnx_passes(description: Description, graph: Graph, passes: Sequence[NamedPass]) -> list[ModelStep]:
    """Runs a function's `OnnxPass`es once more, on the ONNX form of its optimized graph."""
    names = ", ".join(item.name for item in passes)
    if "callback" in graph.op_counts():
        description.remark += (
            " " * bool(description.remark)
            + f"Not shown: {names}, on the ONNX form of each stretch between calls into Python."
        )
        return [ModelStep(item.name, []) for item in passes]
    driver = WatchedDriver(from_proto(to_onnx(graph)), {})
    driver.run(passes, defaults=False)
    description.lowered = describe_passes(description.title, driver.sketches, driver.steps)
    description.remark += " " * bool(description.remark) + f"The optimized graph is then written as ONNX, for {names}."
    return driver.steps
