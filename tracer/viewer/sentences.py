"""Why a node changed, in words."""

from __future__ import annotations

import inspect
import re

from tracer.ir.passes import get_registered_passes
from tracer.ir.passes.engine import DESCRIPTIONS

_RULES = {
    "broadcast_implicitly": "The operator that reads it broadcasts by itself.",
    "cancel_double_negation": "Two negations in a row cancel.",
    "cast_to_known_type": "The type to cast to is known.",
    "collect_outside_loop": "The loop gives what each step writes, so it need not copy the array in each step.",
    "common_subexpression": "The same value was already computed.",
    "compose_views": "A view of a view is read in one step.",
    "compute_before_broadcast": "It is cheaper to compute first and broadcast afterwards.",
    "convolve_in_float16": "Mixed precision runs the convolution in float16.",
    "dead_code": "Nothing uses its result.",
    "dead_results": "Some of its results are never used.",
    "divide_by_power_of_two": "Dividing by a power of two is an exact, cheaper multiplication.",
    "drop_empty_padding": "It pads by nothing.",
    "drop_identity": "It gives back its operand unchanged.",
    "drop_idle_cast": "Its operand already has that type.",
    "drop_idle_dropout": "Dropout does nothing outside training.",
    "drop_idle_view": "Its operand already has that shape.",
    "drop_loop_without_steps": "The loop never runs.",
    "drop_neutral_operand": "It changes nothing, like multiplying by one.",
    "drop_overwritten_array": "The write replaces the whole array.",
    "drop_passing_check": "The check is known to pass.",
    "drop_whole_slice": "The slice is the whole array.",
    "fix_reshape_target": "The new shape is known, so it need not be computed.",
    "fold_constants": "Its operands are constants, so it was computed while compiling.",
    "forward_common_results": "Both sides of the branch give the same value.",
    "forward_unchanged_values": "The loop carried a value that it never changes.",
    "fuse_batch_norm": "Batch normalization is folded into the weights before it.",
    "fuse_bias": "The addition becomes the bias of the layer before it.",
    "fuse_channel_constant": "A constant for each channel is folded into the weights before it.",
    "fuse_padding": "The operator that reads it pads by itself.",
    "fuse_transpose": "The matrix product transposes its operand by itself.",
    "gather_as_vector": "Picking one element as a vector spares adding an axis.",
    "hoist_invariant": "It is the same in every step, so it runs once, before the loop.",
    "inline_known_branch": "The condition is known, so only one side is kept.",
    "keep_reduced_axes": "The reduction keeps its axes, so they need not be put back.",
    "known_sizes": "Its result follows from sizes that are already known.",
    "merge_concats": "A concatenation of concatenations is one.",
    "merge_reshapes": "Successive changes of shape merge.",
    "merge_slices": "A slice of a slice is one slice.",
    "merge_transposes": "Transposes in a row merge, or cancel.",
    "merge_unsqueezes": "Successive changes of shape merge.",
    "merge_views": "Successive changes of shape merge.",
    "pick_known_side": "The condition is known, so only one choice is kept.",
    "read_what_was_written": "It reads back what was just written.",
    "reduce_under_mask": "A reduction under a mask needs no list of positions.",
    "select_between_scalars": "Both sides are so cheap that computing them beats branching.",
    "select_by_mask": "A write under a mask is a selection, which needs no list of positions.",
    "share_constants": "Equal constants are stored once.",
    "share_symbol": "The same number is already a size, under another name.",
    "sink_transpose": "The transpose moves towards the results, where it may cancel.",
    "skip_widening_cast": "A cast through a wider type changes nothing.",
    "split_complex": "ONNX has no complex numbers, so the two parts go separately.",
    "store_constant": "A Constant node is stored as an initializer.",
    "take_known_branch": "The condition is known, so only one side is kept.",
    "take_known_part": "The complex number was just made from this part.",
    "use_checked_size": "Two sizes are checked to be equal, so shapes need only one of them.",
    "view_of_fill": "Any view of one repeated value is that value, repeated.",
}


def rule_sentence(name: str) -> str:
    """The sentence for a rule or a pass: from the table, else from its own docstring, else from its name."""
    if name in _RULES:
        return _RULES[name]
    if name in DESCRIPTIONS:
        return _first_paragraph(DESCRIPTIONS[name])
    if (definition := get_registered_passes().get(name)) and definition.__doc__:
        return _first_paragraph(definition.__doc__)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_+", " ", name).strip()
    return f"{words.capitalize()}."


def _first_paragraph(docstring: str) -> str:
    return " ".join(inspect.cleandoc(docstring).split("\n\n")[0].split())
