"""One trace of a function, compiled: a Python function that checks the guards, runs the graph and builds the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from tracer.backends.errors import RunError
from tracer.compiler.pipeline import Compiled
from tracer.frontend.core.guards import Guard, Guards, first_failing
from tracer.frontend.core.paths import FUNCTION, VALUES, Path
from tracer.frontend.recording.recording import Recording
from tracer.frontend.recording.rewinding import rewind
from tracer.ir.graph import Array, Source

# What an entry returns when a guard fails, and when the call is to run as plain Python.
MISS, PLAIN = object(), object()


class Entry:
    """One entry in the cache of a decorated function.

    `call(function, values)` is the generated function: it checks the guards, and then runs the lines of `body`. An
    entry without `compiled` only recognises calls that have to run in Python. `written` has the paths of the caller's
    arrays that the call writes to.
    """

    def __init__(
        self,
        guards: Guards,
        body: Sequence[str],
        compiled: Compiled | None,
        fallbacks: Sequence[tuple[Source | None, str]] = (),
        written: Sequence[Path] = (),
    ) -> None:
        self.compiled, self.fallbacks, self.guards, self._written = compiled, fallbacks, list(guards.steps), written
        run = compiled and compiled.executable.run
        self._scope: dict[str, Any] = guards.scope | {"MISS": MISS, "PLAIN": PLAIN, "run": run}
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
    ]


def plain_entry(guards: Guards, reason: str, source: Source | None) -> Entry:
    return Entry(guards, ["return PLAIN"], None, [(source, reason)])
