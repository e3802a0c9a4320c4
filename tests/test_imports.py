"""Imports go in one direction, those inside functions too."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each may import only from those before it.
LAYERS = """
    ir
    backends.errors backends.settings backends.forking backends.exiting backends.profiling backends.cache
    backends.providers backends.devices backends.onnx_pass backends.pairs backends.roomy backends.replacing
    backends.stores backends.kernels backends.runtime backends.standard backends.models backends.executable
    errors settings parameters tracing numpy_api windows spec control capture state_keeping pickling
    entry explaining exporting viewer profiling decorator
    loading rewriting summary transforms structured placing autograd nn cli __main__
""".split()


def layer_of(module):
    parts = module.split(".")[1:]
    return ".".join(parts[: 2 if parts[0] == "backends" else 1])


def imported_by(file):
    pending = [ast.parse(file.read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)


def test_each_layer_imports_only_from_earlier_ones():
    upward, seen = [], set()
    for file in (file for folder in ("tracer", "ir", "backends") for file in (ROOT / folder).rglob("*.py")):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removeprefix("tracer.")
        if module not in ("__init__", "backends.__init__"):
            seen.add(own := layer_of(f"tracer.{module}"))
            others = {layer_of(name) for name in imported_by(file) if name.startswith("tracer.")}
            upward += [(module, other) for other in others if LAYERS.index(other) > LAYERS.index(own)]
    assert not upward
    assert seen == set(LAYERS)
