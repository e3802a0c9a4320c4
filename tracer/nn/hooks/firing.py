"""Calls a block's hooks on real arrays. Compiled and plain blocks both come here, so hooks do the same in both."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from types import UnionType
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracer.autograd import calls
from tracer.autograd.arrays import copied, is_inexact
from tracer.autograd.modes import MODE, changed
from tracer.autograd.parameters import without_parameters
from tracer.autograd.pullbacks import pull_back, with_leaves
from tracer.errors import TraceError
from tracer.frontend.core.dispatch import leaves, mapped
from tracer.ir.graph import Array
from tracer.nn.hooks import interference

_Hook = Callable[..., Any]
_numbers = itertools.count()


class Hooked(Protocol):
    """What hooks need of a `Block`."""

    # By kind ("before", "after" or "backward") and then by number.
    _hooks: dict[str, dict[int, _Hook]]

    @property
    def name(self) -> str: ...


class Handle:
    """`remove()` takes the hook away, as does the end of a `with`."""

    def __init__(self, hooks: dict[int, _Hook], hook: _Hook) -> None:
        if not callable(hook):
            raise TypeError(f"a hook is a function, not {hook!r}")
        # Hooks that came out of a pickle have their numbers already.
        self._hooks, self._number = hooks, next(number for number in _numbers if number not in hooks)
        hooks[self._number] = hook

    def remove(self) -> None:
        self._hooks.pop(self._number, None)

    detach = remove

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def _live(block: Hooked, kind: str) -> Iterator[_Hook]:
    """The hooks of one kind. One that an earlier hook removes is skipped, and one that it adds waits for next time."""
    hooks = block._hooks[kind]
    return (hook for number, hook in list(hooks.items()) if number in hooks)


def _named(hook: _Hook, block: Hooked) -> str:
    return f"the hook {getattr(hook, '__name__', type(hook).__name__)} of {block.name}"


def replaceable(kind: str, inputs: Sequence[Any], output: object, arrays: type | UnionType) -> list[int]:
    """Among the leaves of `(inputs, output)`, the positions of the arrays that a hook may replace."""
    starts = list(itertools.accumulate((len(list(leaves(x))) for x in inputs), initial=0))
    if kind == "before":
        return [start for start, x in zip(starts, inputs) if isinstance(x, arrays)]
    return [n for n, y in enumerate(leaves(output), starts[-1]) if isinstance(y, arrays)]


def _conformed(new: object, old: Array, who: str) -> Any:
    """A hook's replacement `new` as a copy with the dtype of `old`. Raises `ValueError` if it does not fit."""
    array = np.array(copied(new))
    if array.shape != old.shape or not np.can_cast(array.dtype, old.dtype, "same_kind"):
        raise ValueError(
            f"{who} replaces {old.dtype} of shape {old.shape} with {array.dtype} of shape {array.shape}; "
            "a hook has to keep the shape, and the kind of number"
        )
    array = array.astype(old.dtype, copy=False)
    return array if isinstance(old, np.ndarray) else array[()]


def _is_same(new: Any, old: Any) -> bool:
    return new is old or bool(np.array_equal(new, old) or (is_inexact(old) and np.array_equal(new, old, True)))


class Change(NamedTuple):
    """A hook that replaced something, the inputs and the output that it was given, and its arrays by position."""

    hook: _Hook
    given: Any
    made: dict[int, Any]


def fire(
    block: Hooked,
    kind: str,
    inputs: Sequence[object],
    output: object,
    training: bool,
    is_recorded: bool,
    values: Sequence[Any] = (),
    stored: Sequence[str] = (),
) -> tuple[list[Any], list[Change]]:
    """Calls the forward hooks on copies, and returns the replaceable arrays as they leave them, and the changes.

    `values` pairs parameters with the arrays that a compiled `call_with` gave them. `stored` names the outside
    attributes in which a function under a transform has put floats.
    """
    state, changes, reads = (inputs, output), [], list[None]()
    standing_in = {**MODE.get().values, **{id(parameter): x for parameter, x in values}}
    places = replaceable(kind, inputs, output, np.ndarray | np.generic)
    first, count = (0, len(list(leaves(inputs)))) if kind == "before" else (len(list(leaves(inputs))), None)
    with changed(recording=False, training=training, in_block=False, values=standing_in, reads=reads):
        for hook in _live(block, kind):
            reads.clear()
            given = mapped(copied, state)
            result = calls.hooked(hook, block, kind == "before", *given)
            new, old = list(leaves(result)), list(leaves(state))[first:count]
            if len(new) != len(old):
                raise ValueError(f"{_named(hook, block)} returns {len(new)} values in place of {len(old)}")
            is_returned = result is not given[kind == "after"]
            if not is_returned and all(map(_is_same, new, old)):
                continue
            pairs = dict(enumerate(zip(new, old), first))
            if not all(_is_same(*pair) for n, pair in pairs.items() if n not in places):
                raise ValueError(f"{_named(hook, block)} replaces something that is not an array argument or result")
            if stored and (used := interference.names_used_by(hook).intersection(stored)):
                problem = f"it reads `{min(used)}`, which the function has set"
                raise TraceError(f"no gradient passes through {_named(hook, block)}, which replaces a value: {problem}")
            if reads and is_recorded:
                # A hook runs off the tape, so such a parameter would silently never be trained.
                operands: Any = (calls.hooked, hook, block, kind == "before", *mapped(copied, state)), {}
                who = f"{_named(hook, block)}, which replaces a value"
                with changed(values={}):
                    pull_back(without_parameters, operands, [], [], [], who)
            changes.append(Change(hook, state, {n: _conformed(*pairs[n], _named(hook, block)) for n in places}))
            state = with_leaves(state, changes[-1].made)
    flat = list(leaves(state))
    return [flat[n] for n in places], changes


def pull_through(block: Hooked, kind: str, changes: list[Change], seeds: Sequence[Any], training: bool) -> list[Any]:
    """Maps the cotangents of the replaceable floats to those of all the floats that the hooks were given.

    Only now is a hook that replaced something traced, with its effects left out, to learn its derivative.
    """
    flat = list(leaves(changes[0].given))
    floats = [n for n, x in enumerate(flat) if is_inexact(x)]
    places = [n for n in changes[0].made if n in floats]
    first = 0 if kind == "before" else len(list(leaves(changes[0].given[0])))
    found = {n: np.zeros_like(flat[n]) for n in floats} | dict(zip(places, seeds))
    for hook, given, made in reversed(changes):
        operands: Any = (hook, block, kind == "before", *given), {}
        who = f"{_named(hook, block)}, which replaces a value"
        wanted, chosen = [n + 3 for n in floats], [n - first for n in places]
        with changed(recording=False, training=training):
            results = pull_back(calls.hooked, operands, wanted, chosen, [found[n] for n in places], who, repeats=True)
        for n, again in zip(places, results[len(floats) :]):
            slack = np.sqrt(np.finfo(again.dtype).eps) * np.abs(made[n][np.isfinite(made[n])]).max(initial=0)
            if not np.allclose(again, made[n], 0, slack, equal_nan=True):
                raise TraceError(f"no gradient passes through {who}: what it reads has changed since it ran")
        found = {n: g if n in places else found[n] + g for n, g in zip(floats, results)}
    return list(found.values())


def fire_backward(
    block: Hooked, grad_inputs: tuple[Any, ...], grad_outputs: tuple[Any, ...], training: bool
) -> list[Any]:
    """Calls the backward hooks, and returns the gradients of the inputs that have one, as the hooks leave them."""
    with changed(recording=False, training=training, in_block=False):
        for hook in _live(block, "backward"):
            given = mapped(copied, grad_inputs)
            result = hook(block, given, mapped(copied, grad_outputs))
            new = given if result is None else result if isinstance(result, tuple | list) else (result,)
            if len(new) != len(given):
                raise ValueError(f"{_named(hook, block)} returns {len(new)} gradients in place of {len(given)}")
            grad_inputs = tuple(
                old if old is None or g is None else _conformed(g, old, _named(hook, block))
                for g, old in zip(new, grad_inputs)
            )
    return [g for g in grad_inputs if g is not None]
