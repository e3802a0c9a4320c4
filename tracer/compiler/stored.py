"""Keeps whole entries on disk, so that another process neither traces nor compiles them again.

A stored entry serves a call only if this process would have made the same one: the same tracer and libraries, options
and earlier traces, every guard holding, and the same fingerprint for each object that a guard pins. The file for a key
lists a few candidates, each with its guards, and the key of a second file with its graph and its machine code.

The earlier traces are in the key so that a run gives the same bits with and without the cache. A trace from disk counts
in `trace_count`. A graph that has complex numbers, or calls SciPy's native code, is not traced again either, but each
process optimizes it and plans its kernels before it finds their code.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import re
from typing import Any, NamedTuple

import numpy as np

from tracer.backends import cache
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.settings import cache_folder
from tracer.compiler.entry import Blueprint
from tracer.compiler.fingerprints import Unrecognisable, environment
from tracer.compiler.pipeline import Compiled, Loading, Pipeline, Restored
from tracer.compiler.references import Differs, Reading, Writing, copied
from tracer.frontend.core.guards import Guards
from tracer.frontend.core.paths import FUNCTION, VALUES, Path
from tracer.frontend.objects.inputs import History
from tracer.frontend.recording.recording import Recording

_MOST_CANDIDATES = 8
# Tests switch it off, since many of them patch the compiler.
IS_ON = True


class _Candidate(NamedTuple):
    guards: bytes
    rest: bytes
    graph_key: str


class Shelf:
    """The place on disk for the next trace of a function. `about` has the settings that the trace depends on."""

    def __init__(self, function: Any, values: tuple[object, ...], history: History, about: object) -> None:
        self._history, self._roots = history, dict[Path, object]({FUNCTION: function, VALUES: values})
        code = getattr(getattr(function, "__func__", function), "__code__", None)
        name = (code.co_filename, code.co_qualname, code.co_firstlineno) if code else type(function).__qualname__
        arguments = [(x.dtype.str, x.shape) if type(x) is np.ndarray else type(x).__name__ for x in values]
        past = sorted(map(ascii, history.first_seen.items())), sorted(map(ascii, history.varying))
        is_on = IS_ON and cache_folder() is not None
        self._key = cache.key_of(environment(), ascii((name, arguments, past, about, host_target()))) if is_on else None

    def _candidates(self) -> list[_Candidate]:
        data = self._key and cache.read(self._key)
        return [_Candidate(*x) for x in pickle.loads(data)] if data else []

    def take(self, pipeline: Pipeline) -> tuple[Blueprint, Compiled] | None:
        """The stored entry for the call, if there is one. The history is then as if it had been traced."""
        for candidate in self._candidates():
            # A path that leads nowhere here may raise anything.
            with contextlib.suppress(Exception):
                return self._restored(candidate, pipeline)
        return None

    def _restored(self, candidate: _Candidate, pipeline: Pipeline) -> tuple[Blueprint, Compiled]:
        reading, guards = Reading(candidate.guards, known := dict(self._roots)), Guards()
        guards.steps = reading.guards()
        # Tuning follows the sizes of the traced call, and the last bits of a sum follow tuning.
        if any(path.evaluate(known) != size for path, size in reading.load()):
            raise Differs
        guards.scope, written = dict(reading.load()), reading.load()
        reading.finish()
        guards.lines, blueprint, first_seen, varying = pickle.loads(candidate.rest)
        if (data := cache.read(candidate.graph_key)) is None:
            raise Differs
        compiled = Restored(pipeline, *pickle.loads(data))
        self._history.first_seen.update(first_seen)
        self._history.varying.update(varying)
        return blueprint._replace(guards=guards, written=written), compiled

    def put(self, trace: Recording, blueprint: Blueprint, compiled: Compiled, loading: Loading) -> None:
        """Stores the entry, unless it holds something that another process could not recognise."""
        if self._key is None or trace._met_by:
            return
        guards, writing = blueprint.guards, Writing()
        used = set(re.findall(r"\w+", "\n".join([*guards.lines, *blueprint.body])))
        sizes = trace.inputs.first_sizes | trace.examples
        with contextlib.suppress(Unrecognisable, pickle.PicklingError, RecursionError, AttributeError, TypeError):
            writing.guards(guards.steps)
            writing.dump(tuple((trace.size_paths[symbol], size) for symbol, size in sizes.items()))
            writing.dump(tuple(pair for pair in guards.scope.items() if pair[0] in used))
            writing.dump(tuple(blueprint.written))
            bare, history = blueprint._replace(guards=Guards(), written=()), self._history
            rest = copied((guards.lines, bare, history.first_seen, history.varying))
            graph = copied((copied((compiled.traced, loading)), compiled.executable.saved()))
            candidate = _Candidate(writing.finished(), rest, hashlib.sha256(graph).hexdigest())
            cache.write(candidate.graph_key, graph)
            cache.write(self._key, pickle.dumps([*map(tuple, [candidate, *self._candidates()][:_MOST_CANDIDATES])]))
