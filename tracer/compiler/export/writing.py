"""Makes the model of a traced function, names its parts, and saves it."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tracer.compiler.export.messages import advised
from tracer.compiler.export.standalone import Standalone
from tracer.compiler.pipeline import Graphs
from tracer.errors import TraceError, warn_at
from tracer.ir.graph import Array, Graph
from tracer.ir.primitives.complex_parts import to_pairs

if TYPE_CHECKING:
    import onnx

    from tracer.backends.native import Native


def _output_names(standalone: Standalone, given: Sequence[str] | str | None) -> list[str]:
    names = [output.name for output in standalone.outputs]
    chosen = [given] if isinstance(given, str) else list(given or ())
    if not all(isinstance(name, str) and name for name in chosen):
        raise ValueError(f"each of `output_names` is a string that is not empty, unlike in {given!r}")
    if given is not None and (len(chosen) > len(names) or None in names[len(chosen) :]):
        raise ValueError(f"{len(chosen)} output names were given for {len(names)} outputs")
    names[: len(chosen)] = chosen
    taken = {value.name for value in standalone.optimized.inputs}
    final: dict[int, str] = {}
    # Callers find state outputs by name, so those get their names before the results do.
    for position in sorted(range(len(names)), key=lambda n: n >= len(chosen) and not standalone.outputs[n].feeds):
        name = names[position]
        name = name or ("output" if names.count(None) == 1 and position == 0 else f"output_{position}")
        while name in taken and position >= len(chosen):
            name += "_out"
        taken.add(name)
        final[position] = name
    return [final[position] for position in range(len(names))]


def _add_starts(model: onnx.ModelProto, starts: Sequence[Array]) -> None:
    """Stores the present state as initializers, which ONNX takes as the defaults of the inputs with their names."""
    from onnx import numpy_helper

    for info, start in zip(reversed(model.graph.input), reversed(starts)):
        native = start.astype(start.dtype.newbyteorder("="), copy=False)
        array = to_pairs(native) if native.dtype.kind == "c" else native
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, info.name))


def _name_folded_constants(graphs: Graphs) -> None:
    """What the passes computed from a captured array, such as its transpose, is named after that array."""
    names = {node.id: node.output.name for node in graphs.traced.walk() if node.op == "constant"}
    for _, node, created in (rewrite for step in graphs.steps for rewrite in step.rewrites):
        origins = [node, *(x.node for x in sorted(node.inputs, key=lambda x: -x.ndim) if x.node)]
        if name := next(filter(None, (names.get(origin.id) for origin in origins)), None):
            for made in created:
                if made.op == "constant" and made.output.ndim and not names.get(made.id):
                    names[made.id] = name
    for node in graphs.optimized.walk():
        if node.op == "constant":
            node.output.name = node.output.name or names.get(node.id)


def to_model(standalone: Standalone, opset: int | None = None) -> onnx.ModelProto:
    return _model(standalone, None, opset)[0]


def _kernels(standalone: Standalone, graph: Graph) -> Native:
    from tracer.backends.native import compiled
    from tracer.backends.runtime.session import obstacle

    advice = "Export a standard file, without native=True"
    if reason := obstacle():
        raise TraceError(advised(f"{graph.name} cannot be exported as a native file here: {reason}", advice))
    for item in standalone.pipeline.model_passes:
        problem = f"the pass {item.label} works on standard operators, which a native file does not have"
        raise ValueError(advised(problem, advice))
    given = [*standalone.call.examples, *standalone.starts]
    places = graph.input_symbols().items()
    return compiled(graph, {s: size for s, (n, axis) in places if isinstance(size := given[n].shape[axis], int)})


def _model(
    standalone: Standalone, output_names: Sequence[str] | str | None, opset: int | None
) -> tuple[onnx.ModelProto, Native | None]:
    from tracer.backends.standard.opset_limit import checked_opset

    opset = checked_opset(opset)
    if standalone.obstacle:
        raise standalone.obstacle
    graphs = standalone.pipeline.for_file(standalone, opset, standalone.is_native)
    _name_folded_constants(graphs)
    names = _output_names(standalone, output_names)
    native = _kernels(standalone, graphs.optimized) if standalone.is_native else None
    graph, kernels = (native.graph, native.lowerings) if native else (graphs.optimized, {})
    model = standalone.pipeline.to_onnx(graph, names, standalone.model_calls, opset, kernels)
    if native:
        model.metadata_props.add(key="processor", value=native.processor)
    _add_starts(model, standalone.starts)
    for info in (*model.graph.input, *model.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param in standalone.size_names:
                dim.dim_param = standalone.size_names[dim.dim_param]
    for source, notice in standalone.notices:
        warn_at(notice, source, UserWarning)
    return model, native


def write(
    standalone: Standalone,
    path: str | os.PathLike[str],
    output_names: Sequence[str] | str | None,
    opset: int | None,
    check: bool,
) -> None:
    from tracer.backends import standard
    from tracer.compiler.export.checking import check_file

    model, native = _model(standalone, output_names, opset)
    checking = functools.partial(check_file, standalone) if check else None
    if native:
        from tracer.backends.native import save

        save(model, native.library, path, checking)
    else:
        standard.save(model, path, checking)
