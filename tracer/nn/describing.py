"""A network as text: the tree that `print(net)` shows, and the table of `net.summary()`."""

from __future__ import annotations

import contextlib
import functools
import math
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.autograd.modes import changed
from tracer.compiler.options import options
from tracer.frontend.core.dispatch import leaves
from tracer.nn import structure
from tracer.nn.parameter import Parameter


def outline(block: structure.Network, above: tuple[int, ...] = ()) -> str:
    children = block._child_blocks() if hasattr(block, "_added") and id(block) not in above else {}
    lines = [f"({name}): {outline(child, (*above, id(block)))}\n" for name, child in children.items()]
    inside = "\n" + textwrap.indent("".join(lines), "  ") if lines else block._describe()
    return f"{type(block).__name__}({inside})"


def _count(parameters: Iterable[Parameter]) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters if parameter.shape is not None)


def summary(root: Any, inputs: tuple[Any, ...]) -> str:
    blocks, shapes = dict(root.named_blocks()), dict[str, str]()

    def note(name: str, block: object, given: object, output: object) -> None:
        shapes[name] = ", ".join(str(np.shape(y)) for y in leaves(output))

    if inputs:
        with contextlib.ExitStack() as handles, changed(recording=False, training=False), options(eager=True):
            for name, block in blocks.items():
                handles.enter_context(block.register_forward_hook(functools.partial(note, name)))
            root(*inputs)
    rows = [("Block", "Type", "Output", "Parameters")]
    for name, block in blocks.items():
        count = _count(structure.own_parameters(block).values())
        rows.append((name or root.name, type(block).__name__, shapes.get(name, ""), f"{count:,}"))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows]
    parameters = list(root.collect_params().values())
    total, trained = _count(parameters), _count(p for p in parameters if p.grad_req != "null")
    open_ones = sum(p.shape is None or 0 in p.shape for p in parameters)
    last = f"Total: {total:,} parameters, {trained:,} of them trainable"
    rule = "-" * len(lines[0])
    return "\n".join([lines[0], rule, *lines[1:], rule, last + f"; {open_ones} shapes are open" * bool(open_ones)])
