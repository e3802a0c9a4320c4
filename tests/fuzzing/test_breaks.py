"""Generated programs with breaks at random statements do all that Python does, and most of them compile some piece."""

import ast
import collections
import os
import random
import time
import warnings

import numpy as np
import pytest
from array_programs import array_program
from comparing import assert_same, outcome
from control_programs import control_program
from differential import define, fresh
from guard_pages import guarded
from list_programs import list_program
from state_programs import state_program
from twin_worlds import compare, shrunk

import tracer
from tracer.breaks import running, stretches
from tracer.compiler import gains

NEW = int(os.environ.get("TRACER_FUZZ_PROGRAMS", 0))
BREAK = "__import__('time').sleep(0)"


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr(gains, "CALL", 0)
    monkeypatch.setattr(running, "FEWEST_STEPS", 0)


def with_breaks(lines, rng):
    """The lines of a function's body, with a break before one to three of its statements."""
    margin = " " * (not lines[0].startswith(" "))
    (function,) = ast.parse("def _():\n" + "".join(f"{margin}{line}\n" for line in lines)).body
    statements = [x for top in function.body for x in ast.walk(top) if isinstance(x, ast.stmt)]
    places = {(x.lineno - 2, x.col_offset - len(margin)) for x in statements}
    places = sorted((n, at) for n, at in places if not lines[n][:at].strip() and not lines[n][at:].startswith("elif"))
    lines = list(lines)
    for n, at in sorted(rng.sample(places, min(len(places), rng.randint(1, 3))), reverse=True):
        lines.insert(n, " " * at + BREAK)
    return lines


def seeds(quick):
    start = random.SystemRandom().randrange(2**48) if NEW else 0
    return range(start, start + (NEW or quick))


def difference(make, seed, tally):
    case = make(rng := random.Random(seed))
    head, *body = case.source.strip().splitlines()
    plain = define(source := "\n".join([head, *with_breaks(body, rng), ""]))
    compiled = tracer.function(plain)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for call in case.calls:
            ours, theirs = fresh(call), fresh(call)
            (got, error), (want, wanted_error) = outcome(compiled, ours), outcome(plain, theirs)
            try:
                assert error == wanted_error, (error, wanted_error)
                assert_same((got, ours), (want, theirs))
            except AssertionError as fault:
                return f"seed {seed}: {call}\n{source}{fault}"
    tally["in pieces" if compiled._pieces and compiled._pieces.runs else "otherwise"] += 1
    return None


@pytest.mark.slow
@pytest.mark.parametrize("make", [array_program, control_program, list_program], ids=["arrays", "control", "lists"])
def test_programs_with_breaks(make):
    tally = collections.Counter()
    for seed in seeds(12):
        if found := difference(make, seed, tally):
            pytest.fail(found, pytrace=False)
    print(dict(tally))
    assert tally["in pieces"] >= 0.7 * tally.total() - 2, tally


@pytest.mark.slow
def test_programs_with_state_and_breaks():
    tally = collections.Counter()
    for seed in seeds(20):
        program = state_program(rng := random.Random(seed))
        if compare(program := program._replace(body=with_breaks(program.body, rng)), tally):
            program = shrunk(program)
            pytest.fail(f"seed {seed}: {compare(program, tally)}{program}", pytrace=False)
    print(dict(tally))
    assert tally["in pieces"] >= 0.5 * len(seeds(20)), tally


@pytest.mark.slow
def test_many_branches_that_may_each_keep_an_array_are_traced_in_time():
    assert difference(list_program, 12981, collections.Counter()) is None


@pytest.mark.slow
def test_views_that_cross_a_break_read_nothing_around_them():
    memory = guarded(np.arange(16, dtype=np.uint8))

    def run(x):
        flipped = x[::-1]
        time.sleep(0)
        flipped[flipped > 2] *= 2
        return x.sum()

    with pytest.warns(tracer.FallbackWarning):
        assert tracer.function(run)(memory) == 237


@pytest.mark.slow
def test_a_variable_that_is_not_handed_back_is_caught(monkeypatch):
    monkeypatch.setattr(stretches.Outline, "live_after", lambda self, statements: frozenset())
    assert any(difference(control_program, seed, collections.Counter()) for seed in range(50))
