"""Leaves to SciPy the rare arguments for which it warns, or gives what only its own algorithm would."""

from __future__ import annotations

from tracer.frontend.core.dispatch import NoLowering
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.numpy.basics.operands import require, tensor
from tracer.frontend.recording.recording import recording


def require_usual(condition: object, reason: str) -> None:
    """Makes the call run again in Python where `condition` is false. `reason` says what SciPy would do there.

    After an effect, a call cannot run again. So a function that has effects calls SciPy from its graph instead.
    """
    trace, truth = recording(), tensor(condition)
    if trace.expects_effects and not trace.strict and not trace.is_constant(truth.value):
        raise NoLowering(f"a function with effects, since {reason}")
    require(truth, Deoptimize(reason))
