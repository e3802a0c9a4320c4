"""Checks, calls into Python, branches and loops."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import BOOL, Array, DType, Graph, Node, TensorType, Value
from tracer.ir.primitives.base import primitive, require

# The message of the check on a Python int, at which Python would go on.
TOO_LARGE = "a computed Python int does not fit in 64 bits"

_TRUTH = TensorType(BOOL)


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _assert(condition: Array, error: str, message: str) -> list[Array]:
    if not condition:
        raise getattr(builtins, error)(message)
    return []


@primitive("assert", "check", _assert, has_effect=True)
def _(condition: TensorType, *, error: str, message: str) -> list[TensorType]:
    """Stops the run with the built-in exception named `error` unless the condition holds."""
    kind = getattr(builtins, error, None)
    require(isinstance(kind, type) and issubclass(kind, Exception), f"{error} is not a built-in exception")
    require(condition == _TRUTH and isinstance(message, str), "it takes a boolean scalar and a message")
    return []


def _callback(*operands: Array, what: str, **attrs: Any) -> list[Array]:
    raise RuntimeError(f"{what} runs in Python, so this graph runs only as part of the function it was traced from")


def runs_python(node: Node) -> bool:
    """Whether a node is a callback that kernels cannot replace, as they do draws and NumPy's factorizations."""
    return node.op == "callback" and {"draw", "gufunc"}.isdisjoint(node.attrs)


@primitive("callback", "host", _callback, has_effect=True)
def _(
    *operands: TensorType,
    what: str,
    slot: int,
    dtypes: tuple[DType, ...],
    shapes: tuple[Shape, ...],
    draw: str = "",
    generator: int = 0,
    gufunc: str = "",
    borrows: int = 0,
    is_effect: int = 0,
) -> list[TensorType]:
    """Hands arrays to entry `slot` of a table of Python functions that whoever runs the graph supplies.

    With `draw`, the function is that method of the NumPy generator that entry `generator` returns, and the operands
    are its parameters and then its sizes. A back end may make such a draw itself. With `gufunc`, the function gives
    what that loop of `np.linalg` does on finite operands, so a back end may call the loop. With `borrows`, it neither
    keeps nor changes its operands, which then need no copies. It is then taken to be pure, unless `is_effect`.
    """
    return [TensorType(dtype, shape) for dtype, shape in zip(dtypes, shapes, strict=True)]


@primitive("cond", "control", lambda condition, yes, no, what="": yes() if condition else no())
def _(condition: TensorType, yes: Graph, no: Graph, *, what: str = "") -> list[TensorType]:
    """`what` is "assert" for the statement of that name, where the debug stripper is to remove it."""
    require(condition == _TRUTH, "the condition is not a boolean scalar")
    require(not yes.inputs and not no.inputs, "a branch has inputs")
    require(_types(yes.outputs) == _types(no.outputs), "the branches' results differ in type")
    return _types(yes.outputs)


@primitive("on_interrupt", "control", lambda rescue: [])
def _(rescue: Graph) -> list[TensorType]:
    """Does nothing, unless Python raises, as for Ctrl-C, inside the loop before it.

    A back end may then run the region before it stops, with what the loop carries so far in place of its results.
    """
    require(not rescue.inputs and not rescue.outputs, "the region has inputs or results")
    return []


def _while(going: Array, *arguments: Any) -> list[Array]:
    *carried, body = arguments
    while going:
        going, *carried = body(*carried)
    return carried


@primitive("while", "control", _while)
def _(going: TensorType, *arguments: Any) -> list[TensorType]:
    """The body maps the carried values to whether to go on, and their next values."""
    *carried, body = arguments
    require(going == _TRUTH, "the condition is not a boolean scalar")
    require(_types(body.inputs) == carried, "the body's inputs are not the carried values")
    require(_types(body.outputs) == [_TRUTH, *carried], "the body does not return a condition and the carried values")
    return carried


def _for(*arguments: Any, count: int, defines: Symbol) -> list[Array]:
    *carried, body = arguments
    for index in range(count):
        carried = body(*carried, index=index)
    return carried


@primitive("for", "control", _for)
def _(*arguments: Any, count: Dim, defines: Symbol) -> list[TensorType]:
    """Runs the body `count` times, with the symbol counting from 0."""
    *carried, body = arguments
    require(isinstance(defines, Symbol), "the index is not a symbol")
    require(_types(body.inputs) == _types(body.outputs) == carried, "the body changes the carried values' types")
    return carried
