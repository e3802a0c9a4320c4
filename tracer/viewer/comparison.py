"""What `f.compare` and `compare_files` return."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracer.backends.onnx_pass import split_passes
from tracer.backends.replacing import write_text
from tracer.compiler.options import get_options
from tracer.ir.graph import Graph
from tracer.ir.passes.custom import NamedPass, Pass
from tracer.ir.passes.registry import resolve
from tracer.viewer import dot, from_ir, page, text
from tracer.viewer.changes import differences
from tracer.viewer.description import Description
from tracer.viewer.timing import Timing, attributed

if TYPE_CHECKING:
    from tracer.compiler.export import Standalone
    from tracer.compiler.pipeline import Compiled


class Comparison:
    """A graph before and after its passes. Print it, `save` it, or leave it as a notebook cell's value.

    The traced graph has each view, such as a slice, on the line that made it. A first step, `views`, composes a view of
    a view into one, and a view that nothing reads has no node. A number that Python worked out while tracing is only a
    constant.

    A registered pass of your own is explained by its class's docstring, and any other by its name. An `OnnxPass` is run
    once more, on the ONNX form of the optimized graph, and is a last step that *All passes* does not count. In a
    function that calls into Python it is only named.

    Printing gives colour only if standard output is a terminal and `NO_COLOR` is not set.

    Attributes:
        traced: The `Graph` before the passes. For files it is an `onnx_ir` model, and for a function with breaks a
            list.
        optimized: The same, after the passes.
        steps: A `Step` for each pass that did something, and for each of yours. On files, a step has only its `name`
            and its `rewrites`, each with the name of its `rule`.

    Example:
        >>> comparison = tracer.function(lambda x: np.exp(x) + np.exp(x)).compare(np.ones(3))
        >>> [step.name for step in comparison.steps]
        ['common_subexpressions']
        >>> comparison.save("page.html")
    """

    def __init__(self, traced: Any, optimized: Any, steps: Sequence[Any], description: Description) -> None:
        self.traced, self.optimized, self.steps = traced, optimized, list(steps)
        self._description = description
        self._overall, self._differences = differences(description)

    def to_text(self, color: bool = False) -> str:
        """Counts the operators, lists what each pass did, and shows the first 60 lines of a diff.

        Args:
            color: Whether to use a terminal's colours.

        Returns:
            The text.
        """
        return text.to_text(self._description, self._overall, self._differences, color)

    def to_html(self) -> str:
        """Makes the page, which works offline in a browser from 2024 or later.

        It holds your source near each node's line, and constants of up to six elements, but no larger array. It draws
        at most 400 boxes a side at once, and folds the rest. Its layout is by dagre, which has the MIT licence.

        Returns:
            The HTML.
        """
        return page.to_html(self._description, self._overall, self._differences)

    def to_dot(self) -> str:
        """Describes both graphs for Graphviz.

        Returns:
            The text, in the language DOT.
        """
        return dot.to_dot(self._description, self._overall)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page, DOT or the text, as the name's ending says.

        Args:
            path: A file whose name ends in `.html`, `.dot` or `.txt`.

        Raises:
            ValueError: It ends otherwise.
        """
        file = Path(path)
        match file.suffix.lower():
            case ".html" | ".htm":
                content = self.to_html()
            case ".dot" | ".gv":
                content = self.to_dot()
            case ".txt":
                content = self.to_text() + "\n"
            case _:
                raise ValueError(f"a comparison is saved as .html, .dot or .txt, and {file.name!r} is none of them")
        write_text(file, content)

    def __str__(self) -> str:
        is_terminal = getattr(sys.stdout, "isatty", bool)() and os.environ.get("TERM") != "dumb"
        return self.to_text(color=is_terminal and not os.environ.get("NO_COLOR"))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.in_frame(self.to_html(), self._description.title)


def compare_compiled(
    compiled: Compiled,
    parameters: Collection[str] = (),
    timing: Timing | None = None,
    passes: Sequence[Pass | str] = (),
) -> Comparison:
    """`parameters` and `passes` are the function's. `timing` puts heat on the page."""
    from tracer.viewer import kernels

    graphs, program = compiled.written, compiled.executable.program
    description = from_ir.describe(graphs.traced, graphs.steps, parameters)
    if program and program.summary:
        description.fused = kernels.by_kernel(kernels.with_calls_into_python(description.last, program), program)
    if timing:
        description.seconds, description.lines, description.other_seconds = attributed(timing, description.last)
    later = _onnx_steps(description, graphs.optimized, split_passes(resolve(passes))[1])
    return Comparison(graphs.traced, graphs.optimized, [*graphs.steps, *later], description)


def compare_standalone(standalone: Standalone, parameters: Collection[str]) -> Comparison:
    graphs = standalone.pipeline.for_file(standalone).written
    description = from_ir.describe(graphs.traced, graphs.steps, parameters)
    later = _onnx_steps(description, graphs.optimized, standalone.pipeline.model_passes)
    return Comparison(graphs.traced, graphs.optimized, [*graphs.steps, *later], description)


def _onnx_steps(description: Description, graph: Graph, passes: Sequence[NamedPass]) -> Sequence[Any]:
    if not passes:
        return []
    from tracer.viewer.model_passes import add_onnx_passes

    return add_onnx_passes(description, graph, passes)


def compare_files(a: str | os.PathLike[str], b: str | os.PathLike[str] | None = None) -> Comparison:
    """Compares two ONNX files, or one with its optimized self, pass by pass.

    Nodes are matched by what they do and by their neighbours, so renaming one is no change. The names and the order of
    inputs and outputs count, since callers depend on them. Weights are compared by checksum, and are drawn but not
    counted as nodes. Scopes in names, such as `/encoder/layer.0/`, become groups.

    Args:
        a: The first file.
        b: The second file, or None to optimize the first.

    Returns:
        A `Comparison`.

    Raises:
        ModelError: A file is not a whole ONNX model.

    Example:
        >>> from tracer.viewer import compare_files
        >>> tracer.function(np.exp).export("a.onnx", np.ones(3))
        >>> tracer.function(np.sqrt).export("b.onnx", np.ones(3))
        >>> "Sqrt" in compare_files("a.onnx", "b.onnx").to_text()
        True
    """
    from tracer.backends.models import read_model
    from tracer.backends.models.pipeline import unless_invalid
    from tracer.viewer import from_onnx
    from tracer.viewer.model_passes import WatchedDriver

    first = read_model(a)
    if b is not None:
        second, is_same_name = read_model(b), Path(a).name == Path(b).name
        labels = (os.fspath(a), os.fspath(b)) if is_same_name else (Path(a).name, Path(b).name)
        return Comparison(first, second, [], from_onnx.describe_pair([first, second], labels))
    with unless_invalid(first):
        driver = WatchedDriver(first.clone(), get_options())
        driver.run()
    description = from_onnx.describe_passes(Path(a).name, driver.sketches, driver.steps)
    return Comparison(first, driver.editor.model, driver.steps, description)
