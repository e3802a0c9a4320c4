"""The passes that look at a node and its operands."""

import pytest

from tracer.ir.passes.builtin import arithmetic, folding, identities, masks, shapes, transposes
from tracer.ir.passes.builtin.common_subexpressions import share_common_subexpressions


@pytest.mark.parametrize(
    "call",
    [
        "copy(%x)",
        "astype(%x, dtype=float64)",
        "reshape(%x, shape=[n])",
        "broadcast_to(%x, shape=[n])",
        "concatenate(%x, axis=0)",
        "slice(%x, starts=[0], steps=[1], shape=[n])",
        "update_slice(%w, %x, starts=[0], steps=[1])",
    ],
)
def test_identities(rewrites, call):
    assert rewrites(identities.RULES, f"(%x: V, %w: V) {{ %y: V = {call} return(%y) }}", "return(%x)")


@pytest.mark.parametrize(
    "call", ["slice(%x, starts=[n - 1], steps=[-1], shape=[n])", "update_slice(%x, %x, starts=[n - 1], steps=[-1])"]
)
def test_reversal_is_no_identity(rewrites, call):
    assert not rewrites(identities.RULES, f"(%x: V) {{ %y: V = {call} return(%y) }}")


SHAPES = {
    "merge_views": (
        "(%x: M) { %a: float64[m*n] = reshape(%x, shape=[m*n]) %b: T = reshape(%a, shape=[m, n]) return(%b) }",
        "%b: T = reshape(%x, shape=[m, n]) return(%b)",
    ),
    "view_of_fill": (
        "(%x: M, %s: S) { %a: M = broadcast_to(%s, shape=[n, m]) %b: T = transpose(%a, axes=[1, 0]) return(%b) }",
        "%b: T = broadcast_to(%s, shape=[m, n]) return(%b)",
    ),
    "merge_slices": (
        """(%x: float64[9]) {
        %a: float64[4] = slice(%x, starts=[8], steps=[-2], shape=[4])
        %b: float64[2] = slice(%a, starts=[3], steps=[-2], shape=[2]) return(%b) }""",
        "%b: float64[2] = slice(%x, starts=[2], steps=[4], shape=[2]) return(%b)",
    ),
    "read_what_was_written": (
        """(%x: float64[9], %u: float64[2]) {
        %a: float64[9] = update_slice(%x, %u, starts=[1], steps=[3])
        %b: float64[2] = slice(%a, starts=[1], steps=[3], shape=[2])
        %c: float64[2] = slice(%a, starts=[1], steps=[2], shape=[2]) return(%b, %c) }""",
        """%a: float64[9] = update_slice(%x, %u, starts=[1], steps=[3])
        %c: float64[2] = slice(%a, starts=[1], steps=[2], shape=[2]) return(%u, %c)""",
    ),
    "compute_before_broadcast": (
        """(%x: M, %v: V, %s: S) {
        %a: T = broadcast_to(%v, shape=[m, n]) %b: T = broadcast_to(%s, shape=[m, n]) %c: T = add(%a, %b)
        return(%c) }""",
        "%a: V = add(%v, %s) %b: T = broadcast_to(%a, shape=[m, n]) return(%b)",
    ),
}


@pytest.mark.parametrize("rule", SHAPES)
def test_shapes(rewrites, rule):
    assert rewrites(shapes.RULES, *SHAPES[rule]) == {rule}


def test_folding(rewrites):
    before = """(%x: V, %y: V) {
        %a = 2.0 %b: S = multiply(%a, %a) %c: B = less(%a, %b)
        assert(%c, error="AssertionError", message="never")
        %d: V = where(%c, %x, %y) %e: V = add(%d, %b) return(%e) }"""
    rules = rewrites(folding.RULES, before, "%b = 4.0 %e: V = add(%x, %b) return(%e)")
    assert rules == {"fold_constants", "drop_passing_check", "pick_known_side"}


@pytest.mark.parametrize(
    "body",
    [
        "%a: int64[1000] = arange(size=1000) return(%a)",
        "%a: I = size(dim=n) return(%a)",
        '%a = false assert(%a, error="AssertionError", message="always") return()',
        "%a: int64[1] = constant(value=int64[1] {0}) %b = 5 %c: I = gather(%a, %b, axis=0) return(%c)",
        '%a: S = callback(what="clock", slot=0, dtypes=[float64], shapes=[[]]) return(%a)',
    ],
)
def test_what_is_not_folded(rewrites, body):
    assert not rewrites(folding.RULES, f"(%x: V) {{ {body} }}")


@pytest.mark.parametrize(
    ("constant", "call", "after"),
    [
        ("1.0", "multiply(%c, %x)", "return(%x)"),
        ("1.0", "divide(%x, %c)", "return(%x)"),
        ("1.0", "power(%x, %c)", "return(%x)"),
        ("-0.0", "add(%x, %c)", "return(%x)"),
        ("0.0", "subtract(%x, %c)", "return(%x)"),
        ("-4.0", "divide(%x, %c)", "%c = -0.25 %y: V = multiply(%x, %c) return(%y)"),
        ("0.0", "add(%x, %c)", None),
        ("-0.0", "subtract(%x, %c)", None),
        ("0.0", "subtract(%c, %x)", None),
        ("0.0", "multiply(%x, %c)", None),
        ("1.0", "divide(%c, %x)", None),
        ("3.0", "divide(%x, %c)", None),
        ("5.0e-324", "divide(%x, %c)", None),
    ],
)
def test_arithmetic_is_exact(rewrites, constant, call, after):
    rules = rewrites(arithmetic.RULES, f"(%x: V) {{ %c = {constant} %y: V = {call} return(%y) }}", after)
    assert len(rules) == (after is not None)


def test_double_negation(rewrites):
    assert rewrites(arithmetic.RULES, "(%x: V) { %a: V = negative(%x) %b: V = negative(%a) return(%b) }", "return(%x)")


def test_transposes_meet_and_cancel(rewrites):
    before = """(%x: M, %s: S) {
        %a: T = transpose(%x, axes=[1, 0]) %b: T = add(%a, %s) %c: M = transpose(%b, axes=[1, 0]) return(%c) }"""
    assert rewrites(transposes.RULES, before, "%b: M = add(%x, %s) return(%b)") == {
        "sink_transpose",
        "merge_transposes",
    }


def test_transposes_compose_in_order(rewrites):
    before = """(%x: float64[2, 3, 4]) {
        %a: float64[3, 2, 4] = transpose(%x, axes=[1, 0, 2]) %b: float64[3, 4, 2] = transpose(%a, axes=[0, 2, 1])
        return(%b) }"""
    assert rewrites(transposes.RULES, before, "%b: float64[3, 4, 2] = transpose(%x, axes=[1, 2, 0]) return(%b)")


def test_one_transposed_operand_stays(rewrites):
    before = "(%x: M, %y: T) { %a: T = transpose(%x, axes=[1, 0]) %b: T = add(%a, %y) return(%b) }"
    assert not rewrites(transposes.RULES, before)


def test_common_subexpressions_are_shared_inwards_only(rewrites):
    before = """(%x: V, %p: B) {
        %a: V = sin(%x)
        %r: V = cond(%p) region() { %b: V = sin(%x) %c: V = cos(%b) return(%c) } region() { %d: V = cos(%a) return(%d) }
        %e: V = cos(%a) return(%r, %e) }"""
    after = """%a: V = sin(%x)
        %r: V = cond(%p) region() { %c: V = cos(%a) return(%c) } region() { %d: V = cos(%a) return(%d) }
        %e: V = cos(%a) return(%r, %e)"""
    assert rewrites(share_common_subexpressions, before, after) == {"common_subexpression"}


def test_zeros_of_two_signs_and_callbacks_are_not_shared(rewrites):
    call = 'callback(what="clock", slot=0, dtypes=[float64], shapes=[[]])'
    before = f"() {{ %a = 0.0 %b = -0.0 %c: S = {call} %d: S = {call} return(%a, %b, %c, %d) }}"
    assert not rewrites(share_common_subexpressions, before)


MASKED = """(%x: V, %c: V, %mask: bool[n], %given: float64[n + 1], %s: S) {
    %p: int64[count] = flatnonzero(%mask, defines=count)
    %a: float64[count] = gather(%x, %p, axis=0)
    %b: float64[count] = gather(%c, %p, axis=0)
    %fill: float64[count] = broadcast_to(%s, shape=[count])
    %d: float64[count] = multiply(%a, %fill)
    %e: float64[count] = add(%d, %b)
    %y: V = scatter(%x, %e, %p, axis=0, mode="set")
    return(%y) }"""


def test_masked_assignment_becomes_where(rewrites):
    after = "%d: V = multiply(%x, %s) %e: V = add(%d, %c) %y: V = where(%mask, %e, %x) return(%y)"
    assert rewrites(masks.RULES, MASKED, after) == {"select_by_mask"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"set"', '"add"'),
        ("gather(%c,", "gather(%given,"),
        ("add(%d, %b)", "cumsum(%d, axis=0)"),
        ("%y: V = scatter(%x,", "%y: float64[n + 1] = scatter(%given,"),
        ("%b: float64[count] = gather(%c, %p", "%q: int64[count] = negative(%p) %b: float64[count] = gather(%c, %q"),
    ],
)
def test_other_scatters_stay(rewrites, old, new):
    assert not rewrites(masks.RULES, MASKED.replace(old, new))


MASKED_MATRIX = """(%x: M, %mask: bool[n, m]) {
    %flat: bool[m*n] = reshape(%mask, shape=[m*n])
    %p: int64[count] = flatnonzero(%flat, defines=count)
    %width: I = size(dim=m)
    %row: int64[count] = floor_divide(%p, %width)
    %column: int64[count] = remainder(%p, %width)
    %a: float64[count] = gather(%x, %row, %column, axis=0)
    %b: float64[count] = multiply(%a, %a)
    %y: M = scatter(%x, %b, %row, %column, axis=0, mode="set")
    return(%y) }"""


def test_masks_of_two_axes(rewrites):
    after = """%flat: bool[m*n] = reshape(%mask, shape=[m*n]) %b: M = multiply(%x, %x)
        %again: bool[n, m] = reshape(%flat, shape=[n, m]) %y: M = where(%again, %b, %x) return(%y)"""
    assert rewrites(masks.RULES, MASKED_MATRIX, after)
    assert not rewrites(masks.RULES, MASKED_MATRIX.replace("size(dim=m)", "size(dim=n)"))
    assert not rewrites(masks.RULES, MASKED_MATRIX.replace("gather(%x, %row, %column", "gather(%x, %column, %row"))
