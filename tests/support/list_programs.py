"""Programs that grow, shrink and change lists and queues in branches and loops on computed values."""

import numpy as np
from differential import Given, choices, draw_case

_STARTS = ["[]", "[0.5]", "[0.5, 1.5]", "[x[0]]", "[7, 0.5]", "[1.5] * 20", "x.tolist()", "[float(v) for v in x[:3]]"]
_STARTS += ["[0.5] * (k + 1)", "[float(v) for v in x if v > 0]"]
_NUMBERS = """
    float(x[{i}])  |  float(x[{i}])  |  float(x[{i}])  |  2.5  |  x[{i}] * 2  |  float(len({b}))
    ({b}[-1] if {b} else 0.5)  |  float(round(x[{i}]))
"""
_ON_LISTS = """
    {a}.append({v})  |  {a}.append({v})  |  {a}.append({v})  |  {a}.extend([2.5, {v}])  |  {a} += [3.5]  |  {a}[0] = {v}
    {a}[-1] = 4.5  |  {a} = {a} + [5.5]  |  if {a}: total += {a}.pop()  |  if {a}: total += {a}.pop()  |  {a}.pop()
    if {a}: total += {a}.pop({at})  |  if {a}: {a}[{at}] = {v}  |  if {a}: {a}[{at}] += {v}  |  if {a}: del {a}[{at}]
    if {a}: total += {a}[{at}]  |  {a}.insert(int(x[{i}] * 3), {v})  |  {a}.insert(0, {v})  |  {a}.reverse()
    {a}.clear()  |  {a}.sort()  |  {a}.sort(key=abs, reverse=True)  |  del {a}[k:]  |  del {a}[: k - 2]
    {a}[1:k] = [{v}, 1.5]  |  {a} = {a}[1:]  |  {a} = {b}  |  {a} = {b}.copy()  |  {a}, {b} = {b}, {a}
    total += len({a})  |  total += {a} == {b}  |  total += {a} < {b}  |  total += {v} in {a}  |  total += {a}.count({v})
    if 2.5 in {a}: {a}.remove(2.5)  |  while {a} and {a}[-1] < x[{i}]: {a}.pop()  |  heapq.heappush({a}, {v})
    if {a}: total += heapq.heappop({a})  |  heapq.heapify({a})  |  total += bisect.bisect_left({a}, {v})
    bisect.insort({a}, {v})  |  total += any(v > x[{i}] for v in {a})  |  total += max({a}, default=0.5)
    {a} = [v * 2 for v in {b} if v < 2]  |  total += next((n for n, v in enumerate({a}) if v > 1), -1)
    total += len([0.5 for v in {a} for w in {b} if v < w])  |  if {a}: {a}[0], {a}[-1] = {a}[-1], {a}[0]
    {a}.extend({b}[:3])  |  queue.append({v})  |  queue.append({v})  |  if queue: total += queue.popleft()
    if queue: total += queue.pop()  |  total += len(queue)  |  if queue: total += queue[0] - queue[-1]
    for v in queue: total = total / 2 + v  |  for v in {a}: {b}.append(v + 1) if v < 2 and len({b}) < 40 else None
"""
_ON_ROWS = """
    rows.append(({v}, k))  |  rows.append(({v}, len(rows)))  |  if rows: total += rows.pop()[0]  |  rows.sort()
    if len(rows) > 1: total += rows[0] < rows[-1]  |  heapq.heappush(rows, ({v}, 1))  |  if rows: heapq.heappop(rows)
    for v, n in rows: total += v * n  |  table.append([{v}, 0.5])  |  table.append(row)  |  row = [{v}, 1.5]
    row[0] = {v}  |  if table: table[-1][1] = {v}  |  if table: total += table[-1][0]  |  if table: row = table[0]
    if table: table.pop()  |  table.append([float(v) for v in x])
"""
_HEADS = ["if x[{i}] > 0:", "if x[{i} - 1] > 0.5:", "if x[{i} - 2] < 0:", "if len({a}) % 2:"]
_COUNTS = ["len(x)", "int(abs(x[1]) * 3) % 9", "2"]
# What lists of computed length cannot do. The last is for a size or an index that only unrolling could fix.
_REFUSALS = (
    "two results may share an item of a list",
    "a variable changes both its type and its size",
    "a variable holds too many kinds of object",
    "is changed after it was taken from a list",
    "the items of a list whose length is known only at run time differ in type",
    "this use of a list whose length is known only at run time",
    "is changed or cut at a computed place",
    "two variables share an object that was made in a run-time loop or branch",
    "can be sorted by computed values",
    "Python needs the value of",
)


def _block(rng, statements, depth, indices):
    def filled(template):
        names = {"a": rng.choice("aab"), "b": rng.choice("ab")}
        names["i"] = rng.choice([*indices, *indices, str(rng.randrange(8))])
        names["v"] = rng.choice(choices(_NUMBERS)).format(**names)
        names["at"] = rng.choice(["0", "-1", "int(x[{i}] * 5) % len({a})", "-1 - {i} % len({a})"]).format(**names)
        return "    " * depth + template.format(**names)

    for _ in range(rng.choice([2, 3] if depth == 1 else [1, 1, 2])):
        kind = rng.choice(
            ["simple", "if", "for", "for"] if depth == 1 else ["simple"] * 2 * depth + ["if", "if", "for"]
        )
        if kind == "simple" or depth > 3:
            yield filled(rng.choice(statements))
        elif kind == "for":
            yield filled(f"for i{depth} in range({rng.choice(_COUNTS[bool(indices) :])}):")
            yield from _block(rng, statements, depth + 1, [*indices, f"i{depth}"])
        else:
            for head in [rng.choice(_HEADS), *rng.choice([[], [], ["else:"], ["el" + rng.choice(_HEADS)]])]:
                yield filled(head)
                yield from _block(rng, statements, depth + 1, indices)


def list_program(rng):
    starts = [
        f"a, b, total = {rng.choice(_STARTS)}, {rng.choice(_STARTS)}, 0.0",
        "rows, table, row = [], [], [0.5, 1.5]",
    ]
    starts.append(f"queue = collections.deque([0.5], {rng.choice([None, None, 3])})")
    statements = choices(rng.choice([_ON_LISTS, _ON_LISTS, _ON_LISTS, _ON_ROWS]))
    body = [*(f"    {line}" for line in starts), *_block(rng, statements, 1, [])]
    end = "    return total, a, b, rows, table, row[0], list(queue)\n"
    random = np.random.default_rng(rng.randrange(1000))
    calls = [[Given(random.standard_normal(19)), 3] for _ in range(4)]
    case = draw_case(rng, "\n".join(["def program(x, k):", *body, end]), calls)
    case.refusals = _REFUSALS
    return case
