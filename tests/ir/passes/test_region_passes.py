"""The passes over branches and loops."""

import itertools
import random

import pytest
from graph_cases import N, build, region

from tracer.ir.dims import Symbol
from tracer.ir.passes import optimize
from tracer.ir.passes.builtin import branches, loops
from tracer.ir.passes.builtin.dead_code import remove_dead_code
from tracer.ir.passes.builtin.invariants import hoist_invariants

CHECK = 'assert(%p, error="AssertionError", message="stop")'


def test_dead_code_keeps_effects_and_sizes(rewrites):
    kept = f"""%b: I = bind(%t, defines=k) %r: int64[k] = arange(size=k)
        cond(%q) region() {{ {CHECK} return() }} region() {{ return() }} return(%r)"""
    before = f"(%x: V, %t: I, %p: B, %q: B) {{ %dead: V = sin(%x) %unused: I = bind(%t, defines=other) {kept} }}"
    assert rewrites(remove_dead_code, before, kept) == {"dead_code"}


def test_unused_results_of_a_branch(rewrites):
    before = """(%x: V, %p: B) { %w: V = cos(%x)
        %a: V, %b: V = cond(%p) region() { %s: V = sin(%x) return(%s, %x) } region() { %t: V = tan(%x) return(%w, %t) }
        return(%b) }"""
    after = "%b: V = cond(%p) region() { return(%x) } region() { %t: V = tan(%x) return(%t) } return(%b)"
    assert rewrites(remove_dead_code, before, after) == {"dead_code", "dead_results"}


def test_carried_values_that_only_feed_each_other(rewrites):
    before = """(%x: V, %p: B) {
        %r: V, %s: V, %t: V, %u: V = for(%x, %x, %x, %x, count=n, defines=i)
          region(%a: V, %b: V, %c: V, %d: V) {
            %e: V, %f: V = cond(%p) region() { %g: V = sin(%c) return(%g, %b) } region() { return(%a, %d) }
            %h: V = cos(%d)
            return(%e, %f, %a, %h) }
        return(%s) }"""
    after = """%s: V, %u: V = for(%x, %x, count=n, defines=i)
          region(%b: V, %d: V) {
            %f: V = cond(%p) region() { return(%b) } region() { return(%d) } %h: V = cos(%d) return(%f, %h) }
        return(%s)"""
    assert rewrites(remove_dead_code, before, after)


def test_a_while_keeps_what_its_condition_and_checks_read(rewrites):
    def loop(result="", initial="", current="", following=""):
        return f"""%one = 1 {result} %r: I, %s: B, %u: V = while(%go, {initial} %t, %go, %x)
          region({current} %a: I, %p: B, %y: V) {{
            {CHECK} %b: I = subtract(%a, %one) %c: B = less(%one, %b) %z: V = sin(%y)
            return(%c, {following} %b, %c, %z) }}
        return(%u)"""

    before = f"(%x: V, %t: I, %go: B) {{ {loop('%dead: V,', '%x,', '%d: V,', '%z,')} }}"
    assert rewrites(remove_dead_code, before, loop()) == {"dead_results"}


@pytest.mark.parametrize(("known", "op"), [("true", "sin"), ("false", "cos")])
def test_known_branch(rewrites, known, op):
    before = f"""(%x: V, %p: B) {{ %q = {known}
        %r: V = cond(%q) region() {{ {CHECK} %a: V = sin(%x) return(%a) }}
          region() {{ {CHECK} %b: V = cos(%x) return(%b) }}
        return(%r) }}"""
    assert rewrites(branches.RULES, before, f"{CHECK} %r: V = {op}(%x) return(%r)") == {"inline_known_branch"}


def test_result_common_to_both_branches(rewrites):
    before = """(%x: V, %y: V, %p: B) {
        %a: V, %b: V = cond(%p) region() { return(%x, %x) } region() { return(%x, %y) } return(%a, %b) }"""
    after = "%b: V = cond(%p) region() { return(%x) } region() { return(%y) } return(%x, %b)"
    assert rewrites(branches.RULES, before, after) == {"forward_common_results"}


def writing_branch(second_start=0, reader=""):
    return f"""(%x: float64[4], %s: float64[1], %t: float64[1], %p: B) {{
        %r: float64[4] = cond(%p)
          region() {{ %a: float64[4] = update_slice(%x, %s, starts=[0], steps=[1]) {reader} return(%a) }}
          region() {{ %b: float64[4] = update_slice(%x, %t, starts=[{second_start}], steps=[1]) return(%b) }}
        return(%r) }}"""


def test_element_that_both_branches_write(rewrites):
    after = """%e: S = cond(%p) region() { %a: S = reshape(%s, shape=[]) return(%a) }
          region() { %b: S = reshape(%t, shape=[]) return(%b) }
        %f: float64[1] = reshape(%e, shape=[1])
        %r: float64[4] = update_slice(%x, %f, starts=[0], steps=[1]) return(%r)"""
    assert rewrites(branches.RULES, writing_branch(), after) == {"write_after_branch"}


def test_writes_that_differ_or_are_seen_stay_in_their_branches(rewrites):
    assert not rewrites(branches.RULES, writing_branch(second_start=1))
    assert not rewrites(branches.RULES, writing_branch(reader="%c: float64[4] = sin(%a)"))


def scalar_branch(body):
    return f"""(%x: V, %s: S, %t: I, %p: B) {{
        %r: S = cond(%p) region() {{ {body} return(%a) }} region() {{ return(%s) }} return(%r) }}"""


def test_cheap_scalar_branch_becomes_where(rewrites):
    body = "%c = 3.0 %a: S = divide(%c, %s)"
    after = f"{body} %r: S = where(%p, %a, %s) return(%r)"
    assert rewrites(branches.RULES, scalar_branch(body), after) == {"select_between_scalars"}


@pytest.mark.parametrize(
    "body",
    [
        "%a: S = gather(%x, %t, axis=0)",
        "%b: float64[1] = slice(%x, starts=[0], steps=[1], shape=[1]) %a: S = reshape(%b, shape=[])",
        "%b: I = bind(%t, defines=k) %a: S = negative(%s)",
        "%b: I = size(dim=7 // n) %a: S = astype(%b, dtype=float64)",
        "%b: V = negative(%x) %a: S = negative(%s)",
        "%a: S = exp(%s)",
        f"{CHECK} %a: S = negative(%s)",
        " ".join(f"%{name}: S = negative(%s)" for name in "abcdefghi"),
    ],
)
def test_guarded_or_costly_branch_stays(rewrites, body):
    assert not rewrites(branches.RULES, scalar_branch(body))


@pytest.mark.parametrize(
    "loop",
    [
        "for(%x, count=0, defines=k) region(%a: V) { %b: V = sin(%a) return(%b) }",
        "for(%x, count=-n, defines=k) region(%a: V) { %b: V = sin(%a) return(%b) }",
        "while(%no, %x) region(%a: V) { %b: V = sin(%a) return(%no, %b) }",
    ],
)
def test_loop_without_steps(rewrites, loop):
    before = f"(%x: V) {{ %no = false %r: V = {loop} return(%r) }}"
    assert rewrites(loops.RULES, before, "return(%x)") == {"drop_loop_without_steps"}


def test_unchanged_carried_values(rewrites):
    before = """(%x: V, %y: V, %z: V) {
        %r: V, %s: V, %t: V, %u: V = for(%x, %y, %z, %x, count=n, defines=i)
          region(%a: V, %b: V, %c: V, %d: V) { %e: V = add(%a, %b) %f: V = add(%e, %c) return(%a, %f, %z, %y) }
        return(%r, %s, %t, %u) }"""
    after = """%s: V, %u: V = for(%y, %x, count=n, defines=i)
          region(%b: V, %d: V) { %e: V = add(%x, %b) %f: V = add(%e, %z) return(%f, %y) }
        return(%x, %s, %z, %u)"""
    assert rewrites(loops.RULES, before, after) == {"forward_unchanged_values"}


def in_loop(body, ahead=""):
    """`body` makes `%w`, which each step adds to the carried vector `%a`."""
    return f"""{ahead} %r: V = for(%x, count=n, defines=i)
        region(%a: V) {{ {body} %next: V = add(%a, %w) return(%next) }} return(%r)"""


SIGNATURE = "(%x: V, %y: float64[m], %s: S, %t: I, %p: B)"


@pytest.mark.parametrize(
    ("moved", "left"),
    [
        ("%c = 2.0 %w: V = multiply(%x, %c)", ""),
        ("%b: V = slice(%x, starts=[n - 1], steps=[-1], shape=[n]) %w: V = sin(%b)", ""),
        ("%b: S = sum(%x, axes=[0])", f"{CHECK} %w: V = broadcast_to(%b, shape=[n])"),
        ("%b: S = exp(%s)", "%c: I = size(dim=i) %d: S = astype(%c, dtype=float64) %w: S = add(%b, %d)"),
    ],
)
def test_invariants_leave_the_loop(rewrites, moved, left):
    before = f"{SIGNATURE} {{ {in_loop(f'{moved} {left}')} }}"
    assert rewrites(hoist_invariants, before, in_loop(left, moved)) == {"hoist_invariant"}


def test_invariants_leave_branches_and_nested_loops(rewrites):
    def nest(inner):
        return f"""%w: V = for(%a, count=i, defines=j) region(%b: V) {{
            %c: V = cond(%p) region() {{ {inner} %d: V = add(%b, %f) return(%d) }} region() {{ return(%b) }}
            return(%c) }}"""

    everywhere, per_row = "%e: V = sin(%x)", "%f: V = multiply(%e, %a)"
    before = f"{SIGNATURE} {{ {in_loop(nest(f'{everywhere} {per_row}'))} }}"
    assert rewrites(hoist_invariants, before, in_loop(f"{per_row} {nest('')}", everywhere))


@pytest.mark.parametrize(
    "body",
    [
        "%w = 2.0",
        "%w: V = broadcast_to(%s, shape=[n])",
        "%b: int64[n] = arange(size=n) %w: V = astype(%b, dtype=float64)",
        "%b: S = gather(%x, %t, axis=0) %w: S = sin(%b)",
        "%b: float64[1] = slice(%x, starts=[0], steps=[1], shape=[1]) %w: S = sum(%b, axes=[0])",
        "%b: V = reshape(%y, shape=[n]) %w: V = sin(%b)",
        "%b: float64[n - 1] = broadcast_to(%s, shape=[n - 1]) %w: S = sum(%b, axes=[0])",
        "%b: I = argmax(%x, axis=0) %w: S = astype(%b, dtype=float64)",
        "%b: I = size(dim=7 // n) %w: S = astype(%b, dtype=float64)",
        "%b: I = bind(%t, defines=k) %c: float64[k] = broadcast_to(%s, shape=[k]) %w: S = sum(%c, axes=[0])",
        "%b: V = sin(%x) %w: V = update_slice(%b, %a, starts=[n - 1], steps=[-1])",
        "%b: V = sin(%x) %c: V = reshape(%b, shape=[n]) %w: V = update_slice(%c, %a, starts=[n - 1], steps=[-1])",
        "%b: V = sin(%x) %w: V = for(%b, count=n, defines=j) region(%c: V) { %d: V = cos(%c) return(%d) }",
        """%w: S = cond(%p)
            region() { %b: float64[n, n] = broadcast_to(%x, shape=[n, n]) %c: S = sum(%b, axes=[0, 1]) return(%c) }
            region() { return(%s) }""",
    ],
)
def test_what_stays_in_the_loop(rewrites, body):
    assert not rewrites(hoist_invariants, f"{SIGNATURE} {{ {in_loop(body)} }}")


def random_program(seed):
    """Nested branches and loops over scalars and vectors, with reads that only a branch or a loop makes safe."""
    rng, names = random.Random(seed), (f"i{number}" for number in itertools.count())

    def like(pool, models):
        return [rng.choice([value for value in pool if value.type == model.type]) for model in models]

    def block(b, pool, models, depth):
        pool = list(pool)
        for _ in range(rng.randrange(5) if depth else 8):
            pool += statement(b, pool, depth)
        return like(pool, models)

    def statement(b, pool, depth):
        x, s, t = like(pool, [pool[0], pool[1], pool[1]])
        some, kind = rng.choices(pool, k=rng.randint(1, 3)), rng.randrange(9 if depth < 3 else 5)
        test = b.constant(rng.random() < 0.5) if rng.random() < 0.2 else b.emit("less", s, t)
        if kind < 3:
            return [b.emit(rng.choice(["add", "multiply", "subtract"]), *rng.choices(pool, k=2))]
        if kind == 3:
            return [b.emit("sum", x, axes=(0,)), b.constant(rng.choice([0.0, 1.0, -0.0]))]
        if kind == 4:
            first = region(lambda r: [r.emit("negative", r.reshape(r.slice_axis(x, 0, 0, 1), ()))])
            return b.node("cond", b.emit("less", b.size(0), b.size(N)), regions=[first, region(lambda _: [s])]).outputs
        if kind < 7:
            sides = [region(lambda r: block(r, pool, some, depth + 1)) for _ in range(2)]
            return b.node("cond", test, regions=sides).outputs
        if kind == 7:
            body = region(lambda r, *now: block(r, [*pool, *now, *now], some, depth + 1), *some)
            count = rng.choice([0, 2, N // 2])
            return b.node("for", *some, regions=[body], count=count, defines=Symbol(next(names))).outputs

        def step(r, again, *now):
            return [again, r.constant(False), *block(r, [*pool, *now, *now], some, depth + 1)]

        return b.node("while", test, test, *some, regions=[region(step, test, *some)]).outputs[1:]

    return build(lambda b, *inputs: block(b, inputs, inputs * 2, 0), ("float64", (N,)), *[("float64", ())] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_random_programs_keep_their_results(same_results, seed):
    graph = random_program(seed)
    optimized, _ = optimize(graph, {})
    same_results(graph, optimized)
    assert optimize(optimized, {})[1] == []
