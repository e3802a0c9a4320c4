"""Generated programs leave all state as Python does, most of them run compiled, and the comparison can fail."""

import collections
import os
import random
import re

import pytest
from state_programs import state_program
from twin_worlds import compare, shrunk

from tracer.compiler import entry
from tracer.frontend.recording import effects, sharing

NEW = int(os.environ.get("TRACER_FUZZ_PROGRAMS", 0))


def agree(seeds):
    tally = collections.Counter()
    for seed in seeds:
        if compare(program := state_program(random.Random(seed)), tally):
            program = shrunk(program)
            pytest.fail(f"seed {seed}: {compare(program, tally)}{program}", pytrace=False)
    print(dict(tally))
    del tally["in pieces"]
    # A call that raises usually runs again in Python. The spare calls are for chance, which matters in a short run.
    assert tally["returned compiled"] + tally["raised compiled"] >= 0.7 * tally.total() - 10, tally


def test_programs_with_state():
    start = random.SystemRandom().randrange(2**48) if NEW else 0
    agree(range(start, start + (NEW or 16)))


@pytest.mark.slow
def test_more_programs_with_state():
    agree(range(16, 66))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "may_show_it", "difference"),
    [
        (entry, "rewind", r"(?s)rng\..*raise", r"call \d"),
        (effects, "may_look", r"(?s)box\.\w+ [+*]?=.*log\.(info|warning)", " at write "),
        (sharing.Sharing, "require_exact", r"(?s)for .*\n +[ab] = [xy]\n.*return .*\([ab]\)", "share memory"),
    ],
    ids=["draws are not undone", "handlers see old state", "sharing is not followed"],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, may_show_it, difference):
    programs, tally = (state_program(random.Random(seed)) for seed in range(5000)), collections.Counter()
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *args: None)
        program = next(x for x in programs if re.search(may_show_it, x.source) and compare(x, tally))
        assert re.search(difference, compare(program, tally))
    assert compare(program, tally) is None
