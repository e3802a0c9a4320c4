"""One trace of a function, compiled: a function that checks the guards, runs the graph and builds the result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

from tracer.backends.errors import RunError
from tracer.backends.numbers import Numbers
from tracer.backends.runtime import unboxing
from tracer.compiler.pipeline import Compiled
from tracer.errors import TraceError, located
from tracer.frontend.core.guards import Guard, Guards, first_failing
from tracer.frontend.core.paths import FUNCTION, VALUES, Call, Constant, Path
from tracer.frontend.objects import packing
from tracer.frontend.objects.overlap import are_apart
from tracer.frontend.recording.recording import Recording
from tracer.frontend.recording.rewinding import catch_up, rewind
from tracer.ir.graph import Array, Source

ALWAYS = itertools.repeat(True)


@dataclass(eq=False)
class Declined:
    """What a call gives in place of its result if it did not run compiled. With no `reason`, nothing is amiss.

    Unless `may_run` is false, nothing has been changed, and Python may run the call instead.
    """

    reason: str = ""
    source: Source | None = None
    may_run: bool = True
    # Whether the trace was refused, so that the function may still be compiled in pieces.
    is_break: bool = False
    # The line that was being traced, or else the expression, such as `row['name']`, whose value keeps changing.
    met_at: Source | None = None
    changing: str = ""
    # For a refusal that is not cached yet: the guards that recognise later calls like it, and the list to join.
    guards: Guards | None = None
    among: list[Entry] | None = None
    # It gives True for each of the next calls that may run the function as it was written, with no more ado.
    passes: Iterator[bool] = field(default_factory=lambda: iter(()))

    @property
    def advice(self) -> str:
        page = "retracing" if self.changing else "fallbacks"
        return f"The result is the same. If this takes much of the time, see docs/{page}.md."

    def lines_in(self, file: str) -> list[int]:
        """The lines of the traced function, in `file`, that may have led to the refusal, the likeliest first."""
        sources = [x for x in (self.source, self.met_at) if x and (x.calls or x.file == file)]
        return [source.calls[0][1] if source.calls else source.line for source in sources]

    def as_error(self, name: str) -> TraceError:
        return TraceError(located(f"{name} cannot be compiled: {self.reason}", self.source) + f"\n{_AFTER_A_REFUSAL}")


# What an entry returns when a guard fails, and when the call is meant to run as plain Python.
MISS, PLAIN = object(), Declined(passes=ALWAYS)
_Call: TypeAlias = Callable[[object, tuple[object, ...]], Any]
_AFTER_A_REFUSAL = "Rewrite that line, or move it out of the function. See docs/fallbacks.md."
_PARAMETERS, _PLAIN_BODY = ("function", "values"), ("return PLAIN",)
_MOST_GUARDS_ON_ARGUMENTS, _MOST_OTHER_GUARDS = 48, 24


class Blueprint(NamedTuple):
    """All that an entry is made of, but for its graph.

    `body` has the lines that follow the guards. In them, `run` runs the graph, with `numbers` in place of arrays.
    `written` has the paths of the caller's arrays that the call writes to. `saving` and `cost` are the estimates of
    `gains`. With `why_plain`, calls run in Python by choice, since that is faster.
    """

    guards: Guards
    body: Sequence[str]
    numbers: Numbers = Numbers()
    fallbacks: Sequence[tuple[Source | None, str]] = ()
    written: Sequence[Path] = ()
    saving: float = 0
    cost: float = 0
    why_plain: str = ""


class Entry:
    """One entry in the cache of a decorated function.

    `call(function, values)` checks the guards, and then runs the body. With `is_native`, it is native code. An entry
    without `compiled` only recognises calls that have to run in Python, and returns `declined` for them.
    """

    def __init__(
        self, blueprint: Blueprint, compiled: Compiled | None, declined: Declined | None = None, is_native: bool = False
    ) -> None:
        guards, self._body, self._numbers, self.fallbacks, self._written, *_ = blueprint
        self.saving, self.cost, self.why_plain = blueprint.saving, blueprint.cost, blueprint.why_plain
        self.compiled, self.declined, self.guards, self._checks = compiled, declined, guards.steps[:], guards.lines[:]
        names = {"MISS": MISS, "PLAIN": declined or PLAIN}
        self._scope = guards.scope | names | {"run": compiled and compiled.run_with(self._numbers)}
        make = _in_native_code if is_native else _in_python
        if self.why_plain:
            few = thinned(guards.steps)
            self.call = make(few.lines, _PLAIN_BODY, few.scope | names)
        else:
            self.call = make(self._checks, self._body, self._scope)

    def with_run(self, run: Callable[..., Any]) -> _Call:
        """As `call`, but always compiled, and with another function to run the graph."""
        return _in_python(self._checks, self._body, self._scope | {"run": self._numbers.around(run)})

    def reach(self, function: object, values: tuple[object, ...]) -> tuple[list[object], list[Array]]:
        """The outside objects that a call meets, and the arrays that it writes to."""
        known: dict[Path, object] = {FUNCTION: function, VALUES: values}
        first_failing(self.guards, known)
        return list(known.values()), [path.evaluate(known) for path in self._written]

    def failing_guard(self, function: object, values: tuple[object, ...]) -> Guard | None:
        return first_failing(self.guards, {FUNCTION: function, VALUES: values})


def _in_python(checks: Sequence[str], body: Sequence[str], scope: dict[str, Any]) -> _Call:
    from tracer.backends.dispatch.translation import python_function

    guarding = ["try:", *(f"    {line}" for line in [*checks, "pass"]), "except Exception: return MISS"]
    return python_function(_PARAMETERS, [*guarding, *body], scope)


def _in_native_code(checks: Sequence[str], body: Sequence[str], scope: dict[str, Any]) -> _Call:
    from tracer.backends.dispatch.native import guarded_function, with_first_look

    scope = {name: with_first_look(item) if item is are_apart else item for name, item in scope.items()}
    return guarded_function(_PARAMETERS, checks, body, scope)


def _goes_over_items(path: Path) -> bool:
    """Whether it is a call that may take a whole long container."""
    function = path.operands[0].value(()) if isinstance(path, Call) and type(path.operands[0]) is Constant else None
    is_ours = type(function) is FunctionType and function.__module__ in (packing.__name__, unboxing.__name__)
    return is_ours or function is list


def _may_decide_the_work(guard: Guard) -> bool:
    """Whether it is on a size, a count or a switch, another of which might make a call worth compiling."""
    expected = guard.expected.value(()) if isinstance(guard.expected, Constant) else ...
    is_on_a_value = guard.relation != "exists" and type(expected) in (int, tuple, str, bool, type(None))
    return (is_on_a_value or guard.relation == "<") and not guard.subject.label.endswith(".flags.c_contiguous")


def thinned(guards: Iterable[Guard]) -> Guards:
    """Guards for calls that run in Python. Those are right in any case, so the guards need only be cheap and telling.

    The arguments tell the most, and then what the function itself reads, which comes before what its callees do.
    """
    left = {True: _MOST_GUARDS_ON_ARGUMENTS, False: _MOST_OTHER_GUARDS}
    kept, costly = list[Guard](), dict[Path, bool]()
    on_arguments: dict[Path, bool] = {VALUES: True}

    def any_step(path: Path, found: dict[Path, bool], test: Callable[[Path], bool]) -> bool:
        if path not in found:
            found[path] = test(path) or any(any_step(x, found, test) for x in path.operands)
        return found[path]

    for guard in guards:
        if not any(any_step(path, costly, _goes_over_items) for path in (guard.subject, guard.expected)):
            left[kind := any_step(guard.subject, on_arguments, lambda path: False)] -= 1
            kept += [guard] * (left[kind] >= 0 or _may_decide_the_work(guard))
    return Guards(kept)


def running(trace: Recording, inputs: Sequence[str], target: str) -> list[str]:
    """The lines that run the graph on `inputs`, and assign its outputs to `target`. A failed run undoes its effects."""
    if not trace.effects.hosts:
        return [f"{target} = run({', '.join(inputs)})"]
    code = trace.guards.code
    return [
        "made = {}",
        *(line for host in trace.effects.hosts for line in host),
        f"try: {target} = run({', '.join([*inputs, trace.effects.table()])})",
        f"except {code(RunError)} as error: {code(rewind)}(made, error); raise",
        f"finally: made and {code(catch_up)}(made)",
    ]


def plain_entry(guards: Guards, declined: Declined, is_native: bool, cost: float = 0) -> Entry:
    return Entry(Blueprint(guards, _PLAIN_BODY, cost=cost), None, declined, is_native)
