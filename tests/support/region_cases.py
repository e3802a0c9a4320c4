"""The primitive cases for branches, loops and stacks."""

import numpy as np
from graph_cases import Case, M, N, build, region, seeded, special_sample

from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, INT64


def control_case(dtype):
    row, column = Symbol("row", 0, N - 1), Symbol("column", 0, N - 1)

    def function(b, x, flag):
        zero, one = b.constant(0, INT64), b.constant(1, INT64)

        def backwards(r, y):
            return r.emit("slice", y, starts=(N - 1,), steps=(-1,), shape=(N,))

        def yes(r):
            r.node("assert", flag, error="ValueError", message="ran in the branch not taken")
            return [backwards(r, x), x, one]

        def while_body(r, steps, y, _):
            steps = r.emit("add", steps, one)
            return [r.emit("less", steps, r.size(N)), steps, backwards(r, y), y]

        def inner(r, total):
            r.node("assert", r.emit("less", r.size(column.dim), r.size(row.dim)), error="IndexError", message="late")
            return [r.emit("add", total, r.size(row.dim * column.dim))]

        def for_body(r, y, total, previous):
            prefix = r.slice_axis(x, 0, 0, row.dim)
            y = r.emit("update_slice", y, prefix, starts=(N - row.dim,), steps=(1,))
            total = r.node("for", total, regions=[region(inner, total)], count=row.dim, defines=column).output
            return [y, r.emit("add", total, previous), r.size(row.dim)]

        return [
            *b.node("cond", flag, regions=[region(yes), region(lambda r: [x, x, r.size(N)])]).outputs,
            *b.node("while", flag, zero, x, x, regions=[region(while_body, zero, x, x)]).outputs,
            *b.node("for", x, zero, zero, regions=[region(for_body, x, zero, zero)], count=N, defines=row).outputs,
        ]

    random = seeded("control", dtype)
    arguments = [(special_sample(dtype, size, random), np.array(flag)) for size in (0, 1, 5) for flag in (False, True)]
    return Case(f"control-{dtype}", build(function, (dtype, (N,)), (BOOL, ())), arguments)


def appending_case(dtype):
    """Lists: a row for each step of a `for`, only some elements, and a triangle of elements from nested loops."""
    row, column, kept = Symbol("row", 0, N - 1), Symbol("column", 0, N - 1), Symbol("kept", 0, N)
    place, filled, total = Symbol("place", 0, N - 1), Symbol("filled"), Symbol("total")

    def function(b, x, wanted):
        empty, zero, one = b.emit("new_stack", dtype=dtype), b.constant(0, INT64), b.constant(1, INT64)

        def for_body(r, rows, some, count, triangle, length):
            def append(r):
                r.emit("bind", count, defines=place)
                return [r.emit("push", some, line, start=place.dim * M), r.emit("add", count, one)]

            def inner(r, triangle):
                return [
                    r.emit("push", triangle, r.slice_axis(x, 0, column.dim, 1), start=(filled.dim + column.dim) * M)
                ]

            line, flag = r.slice_axis(x, 0, row.dim, 1), r.reshape(r.slice_axis(wanted, 0, row.dim, 1), ())
            chosen = r.node("cond", flag, regions=[region(append), region(lambda _: [some, count])])
            r.emit("bind", length, defines=filled)
            loop = r.node("for", triangle, regions=[region(inner, triangle)], count=row.dim, defines=column)
            rows = r.emit("push", rows, line, start=row.dim * M)
            return [rows, *chosen.outputs, loop.output, r.size(filled.dim + row.dim)]

        carried = empty, empty, zero, empty, zero
        loop = b.node("for", *carried, regions=[region(for_body, *carried)], count=N, defines=row)
        rows, some, count, triangle, length = loop.outputs
        b.emit("bind", count, defines=kept)
        b.emit("bind", length, defines=total)
        reads = [
            (rows, (N, M)),
            (rows, (N // 2, M)),
            (some, (kept.dim, M)),
            (triangle, (total.dim * M,)),
            (empty, (0,)),
        ]
        return [b.emit("read_stack", stack, shape=shape) for stack, shape in reads]

    random = seeded("appending", dtype)
    arguments = [
        (special_sample(dtype, shape, random), random.random(shape[0]) < share)
        for shape in [(0, 2), (1, 1), (3, 0), (5, 3), (40, 7)]
        for share in (0, 0.5, 1)
    ]
    return Case(f"stack-appending-{dtype}", build(function, (dtype, (N, M)), (BOOL, (N,))), arguments)


def swapping_case(dtype):
    """Two stacks that trade places, and stacks that are read after a later push onto them."""
    step = Symbol("step", 0, N - 1)

    def function(b, x, y, s):
        empty = b.emit("new_stack", dtype=dtype)
        first, second = (b.emit("push", empty, value, start=0) for value in (x, y))

        def body(r, left, right, _):
            pushed = r.emit("push", left, r.slice_axis(y, 0, 0, N - step.dim), start=step.dim)
            return [right, pushed, r.emit("read_stack", left, shape=(N,))]

        loop = b.node("for", first, second, x, regions=[region(body, first, second, x)], count=N, defines=step)
        longer, other = b.emit("push", first, s, start=N), b.emit("push", first, y, start=N // 2)
        reads = [(stack, (N,)) for stack in (*loop.outputs[:2], first, second)]
        reads += [(longer, (N + 1,)), (other, (N // 2 + N,)), (longer, ())]
        return [loop.outputs[2], *(b.emit("read_stack", stack, shape=shape) for stack, shape in reads)]

    random = seeded("swapping", dtype)
    arguments = [tuple(special_sample(dtype, shape, random) for shape in (size, size, ())) for size in (0, 1, 2, 5, 8)]
    return Case(f"stack-swapping-{dtype}", build(function, (dtype, (N,)), (dtype, (N,)), (dtype, ())), arguments)


def resizing_case(dtype):
    """`while len(y) < 50: y = concatenate([y[::-1], s, y])`, and then `y[:3] if flag else y`."""
    now, grown, last = Symbol("now"), Symbol("grown"), Symbol("last")

    def function(b, x, s, flag):
        def packed(r, y):
            return [r.emit("push", r.emit("new_stack", dtype=dtype), y, start=0), r.size(y.size)]

        def unpacked(r, stack, size, symbol):
            r.emit("bind", size, defines=symbol)
            return r.emit("read_stack", stack, shape=(symbol.dim,))

        def body(r, stack, size):
            y = unpacked(r, stack, size, now)
            backwards = r.emit("slice", y, starts=(now.dim - 1,), steps=(-1,), shape=y.shape)
            stack, size = packed(r, r.emit("concatenate", backwards, s, y, axis=0))
            return [r.emit("less", size, r.size(50)), stack, size]

        start = packed(b, x)
        loop = b.node("while", b.emit("less", start[1], b.size(50)), *start, regions=[region(body, *start)])
        y = unpacked(b, *loop.outputs, grown)
        branches = [region(lambda r: packed(r, r.slice_axis(y, 0, 0, 3))), region(lambda _: loop.outputs)]
        return [y, unpacked(b, *b.node("cond", flag, regions=branches).outputs, last)]

    random = seeded("resizing", dtype)
    arguments = [
        (special_sample(dtype, size, random), special_sample(dtype, 1, random), np.array(flag))
        for size in (0, 1, 7, 60)
        for flag in (False, True)
    ]
    return Case(f"stack-resizing-{dtype}", build(function, (dtype, (N,)), (dtype, (1,)), (BOOL, ())), arguments)


def replacing_case(dtype):
    """Pushes that keep what lies beyond them, in a loop and onto a stack that is read again."""
    step = Symbol("step", 0, N - 1)

    def function(b, x, s):
        whole = b.emit("push", b.emit("new_stack", dtype=dtype), x, start=0)

        def body(r, stack):
            return [r.emit("push", stack, r.slice_axis(x, 0, step.dim, 1), start=N - 1 - step.dim, keeps_rest=1)]

        (backwards,) = b.node("for", whole, regions=[region(body, whole)], count=N, defines=step).outputs
        longer = b.emit("push", whole, s, start=N, keeps_rest=1)
        changed = b.emit("push", longer, s, start=N // 2, keeps_rest=1)
        reads = (backwards, N), (whole, N), (longer, N + 1), (changed, N + 1)
        return [b.emit("read_stack", stack, shape=(size,)) for stack, size in reads]

    random = seeded("replacing", dtype)
    arguments = [tuple(special_sample(dtype, shape, random) for shape in (size, ())) for size in (0, 1, 2, 5, 8)]
    return Case(f"stack-replacing-{dtype}", build(function, (dtype, (N,)), (dtype, ())), arguments)
