"""The points before and after a block's `forward` at which hooks fire: on the tape, and in a trace.

Backward hooks use two marks, which are identity operations with a custom gradient. In the backward pass, the mark on
the output saves its gradient, and the mark on the inputs then fires the hooks. A token value links the two, so both are
reached whatever the block computes. If the loss does not depend on the output, the token's cotangent is zero, and the
hooks do not fire.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, NamedTuple

import numpy as np

from tracer.autograd.arrays import RecordingArray, copied, is_inexact, plain, recorded
from tracer.autograd.modes import MODE, is_training_in_trace, traced_mode
from tracer.autograd.pullbacks import with_leaves
from tracer.autograd.watching import is_traced_float
from tracer.frontend.control.snapshots import Holder
from tracer.frontend.core.dispatch import FUNCTIONS, implements, leaves, mapped
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.trace import IS_DIFFERENTIATED
from tracer.frontend.core.values import Tensor, TracedArray, TracedScalar, new_array, result
from tracer.frontend.objects.proxies import Proxy
from tracer.frontend.recording.recording import recording
from tracer.ir.graph import BOOL, INT64, Graph, TensorType, Value
from tracer.nn.hooks import firing, interference
from tracer.transforms import steps

_ARRAYS = np.ndarray | np.generic | RecordingArray


class _Anchor:
    def _receive(self, gradient: object, overwritten: set[int]) -> None:
        pass


class _Mark(NamedTuple):
    token: RecordingArray
    kept: list[Any]


def has_hooks(block: firing.Hooked) -> bool:
    return any(block._hooks.values()) and not MODE.get().skips_hooks


def _fired(block: firing.Hooked, kind: str, inputs: Sequence[object], output: object) -> dict[int, Any]:
    """By position among the leaves of `(inputs, output)`, what the hooks have replaced."""
    if not block._hooks[kind]:
        return {}
    mode, state = MODE.get(), (inputs, output)
    given = mapped(copied if mode.recording else plain, state)
    arrays, changes = firing.fire(block, kind, given[0], given[1], mode.training, mode.recording)
    made = dict(zip(firing.replaceable(kind, inputs, output, _ARRAYS), arrays)) if changes else {}
    if made and mode.recording:
        places, floats = [n for n in made if is_inexact(made[n])], [x for x in leaves(state) if is_inexact(x)]
        results = recorded(
            [made[n] for n in places], floats, lambda g: firing.pull_through(block, kind, changes, g, mode.training)
        )
        made.update(zip(places, results))
    return made


def _by_argument(inputs: Sequence[Any], made: dict[int, Any], arrays: type | UnionType) -> dict[int, Any]:
    positions = [n for n, x in enumerate(inputs) if isinstance(x, arrays)]
    return dict(zip(positions, made.values()))


def before(block: firing.Hooked, inputs: tuple[Any, ...]) -> tuple[dict[int, Any], Any]:
    """By position, the arguments that `forward` gets in place of these, and a mark for `after`."""
    mode, replaced = MODE.get(), _by_argument(inputs, _fired(block, "before", inputs, None), _ARRAYS)
    if not mode.recording or not block._hooks["backward"]:
        return replaced, None
    floats = {n: replaced.get(n, x) for n, x in enumerate(inputs) if is_inexact(x)}
    count, kept = len(inputs), list[Any]()
    places = list(floats)

    def fire(seeds: list[Any]) -> list[Any]:
        if not seeds[-1]:
            return [*seeds[:-1], None]
        gradients = dict(zip(places, seeds))
        return [*firing.fire_backward(block, tuple(map(gradients.get, range(count))), kept.pop(), mode.training), None]

    anchor = RecordingArray(np.float32(0), _Anchor())
    *marked, token = recorded([*map(copied, floats.values()), np.float32(0)], [*floats.values(), anchor], fire)
    return replaced | dict(zip(places, marked)), _Mark(token, kept)


def after(block: firing.Hooked, inputs: tuple[Any, ...], output: object, mark: _Mark | None) -> Any:
    if made := _fired(block, "after", inputs, output):
        output = with_leaves((inputs, output), made)[1]
    if mark is None:
        return output
    floats = {n: y for n, y in enumerate(leaves(output)) if is_inexact(y)}

    def keep(seeds: list[Any]) -> list[Any]:
        mark.kept.append(tuple(seeds))
        return [*seeds, np.float32(1)]

    marked = recorded([*map(copied, floats.values())], [*floats.values(), mark.token], keep)
    return with_leaves(output, dict(zip(floats, marked)))


@implements(has_hooks, always=True)
def _has_hooks(block: object) -> bool:
    """Until a block with hooks is met, guards check that there are none.

    A hook may add other hooks, so every block after that one asks at run time.
    """
    if not isinstance(block, Proxy):
        return False
    trace, hooked = recording(), traced_mode().hooked
    if not hooked:
        path = Call(any, Call(block.path_.attr("_hooks").attr("values")))
        if not trace.admit(has_hooks(block.real_), path.named(f"whether {block.path_.label} has hooks")):
            return False
        if trace.effects.leaves_out:
            trace.effects.perform(None, (), {}, "a hook")
            return False
        trace.final_checks.append(lambda: interference.refuse_shared_state(trace, hooked))
    hooked[block.path_] = block.real_
    return True


def _call(write: Callable[[Callable[[Any], str]], list[str]], types: Sequence[TensorType] = ()) -> list[Value]:
    """Adds a call into Python. `write` returns its lines, given a function from a traced object to its code."""
    trace = recording()
    renderer = trace.effects.renderer()

    def code(item: object) -> str:
        is_ours = any(item is function for function in (firing.fire, firing.fire_backward, firing.pull_through))
        return renderer.code(item) if is_ours or isinstance(item, Path) else renderer.render(item)

    return list(trace.effects.run(renderer, write(code), "a hook", [type[:2] for type in types]))


def _when(condition: Value, then: Callable[[], Sequence[Value]], otherwise: Sequence[Value]) -> list[Value]:
    """Adds a branch that gives the values of `then()` if `condition` holds, and else `otherwise`."""
    trace = recording()
    with trace.inside(region := trace.new_region()):
        region.graph.outputs = list(then())
    values = trace.node("cond", condition, regions=[region.graph, Graph(outputs=otherwise, name="region")]).outputs
    trace.samples.update(zip(values, otherwise))
    return list(values)


def _has_kind(block: Proxy, kind: str) -> Value:
    """A run-time bool for whether the block has hooks of this kind."""
    return _call(lambda code: [f"return [bool({code(block.path_)}._hooks[{code(kind)}])]"], [TensorType(BOOL)])[0]


def _like(original: object, value: Value) -> Tensor:
    return new_array(value) if isinstance(original, TracedArray) else TracedScalar(value)


def _frozen(tree: object) -> Any:
    return mapped(lambda x: _like(x, x.value) if isinstance(x, TracedArray) else x, tree)


def _with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Value]], list[Value]]) -> Any:
    return FUNCTIONS[steps.with_gradient](results, arguments, lambda g: [*map(result, backward([x.value for x in g]))])


def _traced_fired(block: Proxy, kind: str, inputs: Sequence[object], output: object) -> dict[int, Any]:
    trace, training, state = recording(), is_training_in_trace(), _frozen((inputs, output))
    flat, places = list(leaves(state)), firing.replaceable(kind, inputs, output, Tensor)
    mode = traced_mode()
    is_differentiated = mode.watching is not None or (bool(mode.values) and IS_DIFFERENTIATED.get())
    stored = interference.stored_floats(trace) if IS_DIFFERENTIATED.get() else ()
    modes = training, is_differentiated, tuple(mode.values.values()), stored
    # The last value is a ticket: the index of the hooks' changes in `made["changes"]`, or -1 if there are none.
    originals = [*(flat[n].value for n in places), trace.constant(-1, INT64)]

    def fire(code: Callable[[Any], str]) -> list[str]:
        return [
            f"arrays, changes = {code(firing.fire)}({code(block.path_)}, *{code((kind, *state, *modes))})",
            "tickets = made.setdefault('changes', [])",
            "if changes: tickets.append(changes)",
            "return [*arrays, len(tickets) - 1 if changes else -1]",
        ]

    *values, ticket = _when(_has_kind(block, kind), lambda: _call(fire, [x.type for x in originals]), originals)
    made = {n: _like(flat[n], value) for n, value in zip(places, values)}
    floats = {n: x for n, x in enumerate(flat) if is_traced_float(x)}
    chosen = [n for n in places if n in floats]

    def backward(seeds: list[Value]) -> list[Value]:
        def pull(code: Callable[[Any], str]) -> list[str]:
            changes, given = f"made['changes'][{code(result(ticket))}]", code([*map(new_array, seeds)])
            return [
                f"return {code(firing.pull_through)}({code(block.path_)}, {code(kind)}, {changes}, {given}, {training})"
            ]

        passed = [seeds[chosen.index(n)] if n in chosen else steps.full(x.dims, 0, x.dtype) for n, x in floats.items()]
        return _when((result(ticket) >= 0).value, lambda: _call(pull, [x.type for x in passed]), passed)

    if chosen:
        made.update(zip(chosen, _with_gradient([made[n] for n in chosen], list(floats.values()), backward)))
    return made


class _TracedMark(Holder):
    """The mark on a block's inputs. `copies` has each argument, the copy that `forward` got, and its first value."""

    def __init__(self, token: Tensor, is_hooked: Value, copies: list[tuple[Any, Any, Value]]) -> None:
        self.token, self.is_hooked, self.copies = token, is_hooked, copies

    def _held_(self) -> list[Any]:
        return []


@implements(before, always=True)
def _before(block: Proxy, inputs: tuple[Any, ...]) -> tuple[dict[int, Any], Any]:
    replaced = _by_argument(inputs, _traced_fired(block, "before", inputs, None), Tensor)
    floats, anchor = {n: x for n, x in replaced.items() if is_traced_float(x)}, traced_mode().anchor
    is_hooked, training = _has_kind(block, "backward"), is_training_in_trace()
    token = result(recording().constant(0, np.dtype(np.float32)))
    arguments = [*floats.values(), *([] if anchor is None else [anchor])]

    def backward(seeds: list[Value]) -> list[Value]:
        def fire(code: Callable[[Any], str]) -> list[str]:
            gradients = dict(zip(floats, map(new_array, seeds)))
            given, kept = code(tuple(map(gradients.get, range(len(inputs))))), "made['gradients'].pop()"
            return [f"return {code(firing.fire_backward)}({code(block.path_)}, {given}, {kept}, {training})"]

        is_due = (result(is_hooked) & (result(seeds[-1]) != 0)).value
        found = _when(is_due, lambda: _call(fire, [g.type for g in seeds[:-1]]), seeds[:-1])
        return [*found, *(steps.full(x.dims, 0, x.dtype) for x in arguments[len(found) :])]

    *marked, token = _with_gradient([*floats.values(), token], arguments, backward)
    replaced.update(zip(floats, marked))
    copies = [(inputs[n], x, x.value) for n, x in replaced.items() if isinstance(x, TracedArray)]
    return replaced, _TracedMark(token, is_hooked, copies)


@implements(after, always=True)
def _after(block: Proxy, inputs: tuple[Any, ...], output: object, mark: _TracedMark | None) -> Any:
    for original, copy, initial in mark.copies if mark else ():
        if copy.view_of.storage.value is not initial:
            original[...] = copy
    output = with_leaves((inputs, output), _traced_fired(block, "after", inputs, output))[1]
    floats = {n: y for n, y in enumerate(leaves(output)) if is_traced_float(y)}
    if mark is None or not floats:
        return output

    def backward(seeds: list[Value]) -> list[Value]:
        def keep(code: Callable[[Any], str]) -> list[str]:
            return [f"made.setdefault('gradients', []).append({code(tuple(map(new_array, seeds)))})", "return ()"]

        _when(mark.is_hooked, lambda: _call(keep), [])
        return [*seeds, recording().constant(1, mark.token.dtype)]

    marked = _with_gradient(list(floats.values()), [*floats.values(), mark.token], backward)
    return with_leaves(output, dict(zip(floats, marked)))
