"""Runs the passes over an ONNX model, and sketches it after each: they change it in place, and keep no copies."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from tracer.backends.models import ModelStep
from tracer.backends.models.pipeline import _Pipeline, _Run
from tracer.viewer.description import Sketch
from tracer.viewer.from_onnx import Sketcher


class WatchedPipeline(_Pipeline):
    """`sketches` has the model as it came, and then as each of `steps` left it. Takes `model` over."""

    def __init__(self, model: ir.Model, options: Mapping[str, bool]) -> None:
        super().__init__(model, options)
        self._sketcher = Sketcher()
        self.sketches: list[Sketch] = [self._sketcher.sketch(model)]

    def _step(self, name: str, run: _Run) -> bool:
        if has_changed := super()._step(name, run):
            self.sketches.append(self._sketcher.sketch(self.editor.model, self.editor.facts))
        return has_changed

    def run_defaults(self) -> None:
        if self.options.get("disable_meta_optimizer"):
            return
        self.simplify()
        self.finish()
        # Equal weights are shared at the very end, with no record.
        last = self._sketcher.sketch(self.editor.model, self.editor.facts)
        if last.keys() != self.sketches[-1].keys():
            self.steps.append(ModelStep("share_constants", []))
            self.sketches.append(last)
