"""Why a node changed, in words."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

_RULES = {
    "cancel_double_negation": "Two negations in a row cancel.",
    "common_subexpression": "The same value was already computed.",
    "compute_before_broadcast": "It is cheaper to compute first and broadcast afterwards.",
    "dead_code": "Nothing uses its result.",
    "dead_results": "Some of its results are never used.",
    "divide_by_power_of_two": "Dividing by a power of two is an exact, cheaper multiplication.",
    "drop_identity": "It gives back its operand unchanged.",
    "drop_loop_without_steps": "The loop never runs.",
    "drop_neutral_operand": "It changes nothing, like multiplying by one.",
    "drop_overwritten_array": "The write replaces the whole array.",
    "drop_passing_check": "The check is known to pass.",
    "drop_whole_slice": "The slice is the whole array.",
    "fold_constants": "Its operands are constants, so it was computed while compiling.",
    "forward_common_results": "Both sides of the branch give the same value.",
    "forward_unchanged_values": "The loop carried a value that it never changes.",
    "hoist_invariant": "It is the same in every step, so it runs once, before the loop.",
    "inline_known_branch": "The condition is known, so only one side is kept.",
    "merge_slices": "A slice of a slice is one slice.",
    "merge_transposes": "Transposes in a row merge, or cancel.",
    "merge_views": "Successive changes of shape merge.",
    "pick_known_side": "The condition is known, so only one choice is kept.",
    "read_what_was_written": "It reads back what was just written.",
    "reduce_under_mask": "A reduction under a mask needs no list of positions.",
    "select_between_scalars": "Both sides are so cheap that computing them beats branching.",
    "select_by_mask": "A write under a mask is a selection, which needs no list of positions.",
    "sink_transpose": "The transpose moves towards the results, where it may cancel.",
    "take_known_part": "The complex number was just made from this part.",
    "view_of_fill": "Any view of one repeated value is that value, repeated.",
}


def sentence(name: str, definition: Callable[..., Any] | None = None) -> str:
    """For a rule or a pass: from the table, else from its own docstring, else from its name."""
    if name in _RULES:
        return _RULES[name]
    if text := inspect.cleandoc(getattr(definition, "__doc__", None) or ""):
        return " ".join(text.split("\n\n")[0].split())
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_+", " ", name).strip()
    return f"{words.capitalize()}."
