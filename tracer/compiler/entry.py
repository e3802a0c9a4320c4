"""One trace of a function, compiled: a function that checks the guards, runs the graph and builds the result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tracer.backends.errors import RunError
from tracer.backends.executable import Numbers
from tracer.compiler.pipeline import Compiled
from tracer.errors import TraceError, located
from tracer.frontend.core.guards import Guard, Guards, first_failing
from tracer.frontend.core.paths import FUNCTION, VALUES, Path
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

    def lines_in(self, file: str) -> list[int]:
        """The lines of the traced function, in `file`, that may have led to the refusal, the likeliest first."""
        sources = [x for x in (self.source, self.met_at) if x and (x.calls or x.file == file)]
        return [source.calls[0][1] if source.calls else source.line for source in sources]

    def as_error(self, name: str) -> TraceError:
        return TraceError(located(f"{name} cannot be compiled: {self.reason}", self.source))


# What an entry returns when a guard fails, and when the call is meant to run as plain Python.
MISS, PLAIN = object(), Declined(passes=ALWAYS)
_Call: TypeAlias = Callable[[object, tuple[object, ...]], Any]
_PARAMETERS, _NO_NUMBERS = ("function", "values"), Numbers()


class Entry:
    """One entry in the cache of a decorated function.

    `call(function, values)` checks the guards, and then runs the lines of `body`, in which `run` runs the graph with
    `numbers` in place of arrays. With `is_native`, it is native code. An entry without `compiled` only recognises calls
    that have to run in Python, and returns `declined` for them. `written` has the paths of the caller's arrays that
    the call writes to.
    """

    def __init__(
        self,
        guards: Guards,
        body: Sequence[str],
        compiled: Compiled | None,
        fallbacks: Sequence[tuple[Source | None, str]] = (),
        written: Sequence[Path] = (),
        declined: Declined | None = None,
        numbers: Numbers = _NO_NUMBERS,
        is_native: bool = False,
    ) -> None:
        self.compiled, self.fallbacks, self.guards, self._written = compiled, fallbacks, list(guards.steps), written
        self.declined, self._numbers, self._checks, self._body = declined, numbers, list(guards.lines), body
        run = compiled and compiled.executable.run_with(numbers)
        self._scope: dict[str, Any] = guards.scope | {"MISS": MISS, "PLAIN": declined or PLAIN, "run": run}
        self.call = self._in_native_code() if is_native else self._in_python(self._scope)

    def _in_python(self, scope: dict[str, Any]) -> _Call:
        from tracer.backends.dispatch.translation import python_function

        checks = ["try:", *(f"    {line}" for line in self._checks), "    pass", "except Exception: return MISS"]
        return python_function(_PARAMETERS, [*checks, *self._body], scope)

    def _in_native_code(self) -> _Call:
        from tracer.backends.dispatch.native import guarded_function, with_first_look

        scope = {name: with_first_look(x) if x is are_apart else x for name, x in self._scope.items()}
        return guarded_function(_PARAMETERS, self._checks, self._body, scope)

    def with_run(self, run: Callable[..., Any]) -> _Call:
        """As `call`, with another function to run the graph."""
        return self._in_python(self._scope | {"run": self._numbers.around(run)})

    def reach(self, function: object, values: tuple[object, ...]) -> tuple[list[object], list[Array]]:
        """The outside objects that a call meets, and the arrays that it writes to."""
        known: dict[Path, object] = {FUNCTION: function, VALUES: values}
        first_failing(self.guards, known)
        return list(known.values()), [path.evaluate(known) for path in self._written]

    def failing_guard(self, function: object, values: tuple[object, ...]) -> Guard | None:
        return first_failing(self.guards, {FUNCTION: function, VALUES: values})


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


def plain_entry(guards: Guards, declined: Declined, is_native: bool) -> Entry:
    return Entry(guards, ["return PLAIN"], None, declined=declined, is_native=is_native)
