"""One trace of a function, compiled: a Python function that checks the guards, runs the graph and builds the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tracer.backends.errors import RunError
from tracer.compiler.pipeline import Compiled
from tracer.errors import TraceError, located
from tracer.frontend.core.guards import Guard, Guards, first_failing
from tracer.frontend.core.paths import FUNCTION, VALUES, Path
from tracer.frontend.recording.recording import Recording
from tracer.frontend.recording.rewinding import catch_up, rewind
from tracer.ir.graph import Array, Source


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
    # For a refusal that is not cached yet: the guards that recognise later calls which would fail in the same way.
    guards: Guards | None = None

    def lines_in(self, file: str) -> list[int]:
        """The lines of the traced function, in `file`, that may have led to the refusal, the likeliest first."""
        sources = [x for x in (self.source, self.met_at) if x and (x.calls or x.file == file)]
        return [source.calls[0][1] if source.calls else source.line for source in sources]

    def as_error(self, name: str) -> TraceError:
        return TraceError(located(f"{name} cannot be compiled: {self.reason}", self.source))


# What an entry returns when a guard fails, and when the call is meant to run as plain Python.
MISS, PLAIN = object(), Declined()


class Entry:
    """One entry in the cache of a decorated function.

    `call(function, values)` is the generated function: it checks the guards, and then runs the lines of `body`. An
    entry without `compiled` only recognises calls that have to run in Python, and returns `declined` for them.
    `written` has the paths of the caller's arrays that the call writes to.
    """

    def __init__(
        self,
        guards: Guards,
        body: Sequence[str],
        compiled: Compiled | None,
        fallbacks: Sequence[tuple[Source | None, str]] = (),
        written: Sequence[Path] = (),
        declined: Declined | None = None,
    ) -> None:
        self.compiled, self.fallbacks, self.guards, self._written = compiled, fallbacks, list(guards.steps), written
        self.declined = declined
        run = compiled and compiled.executable.run
        self._scope: dict[str, Any] = guards.scope | {"MISS": MISS, "PLAIN": declined or PLAIN, "run": run}
        checks = ["try:", *(f"    {line}" for line in guards.lines), "except Exception: return MISS"]
        code = compile("\n    ".join(["def call(function, values):", *checks, *body]), "<tracer>", "exec")
        exec(code, self._scope, defined := dict[str, Any]())
        self.call: Callable[[object, tuple[object, ...]], Any] = defined["call"]

    def with_run(self, run: Callable[..., Any]) -> Callable[[object, tuple[object, ...]], Any]:
        """As `call`, with another function to run the graph."""
        return FunctionType(self.call.__code__, self._scope | {"run": run})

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


def plain_entry(guards: Guards, declined: Declined) -> Entry:
    return Entry(guards, ["return PLAIN"], None, declined=declined)
