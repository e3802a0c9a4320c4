"""The text of any graph reads back as it was, and damaged text raises nothing but `IRError`."""

import functools
import random
import re
import warnings

from array_programs import array_program
from control_programs import control_program
from differential import define, fresh, settings
from hypothesis import given
from hypothesis import strategies as st

import tracer
from tracer.ir import IRError, parse

ODD_WORDS = [
    "0",
    "-1",
    "9" * 30,
    "1e999",
    '""',
    '"\\u',
    "[]",
    "[[1], []]",
    "*",
    "²",
    "%0",
    "min(",
    "region",
    "\n",
    "()",
]


@functools.cache
def texts():
    found = []
    for seed, program in enumerate([array_program, control_program] * 8):
        case = program(random.Random(seed))
        with warnings.catch_warnings(action="ignore"):
            compiled = tracer.function(define(case.source), options={"kernels": False})
            concrete = compiled.get_concrete_function(*fresh(case.calls[0]))
        found += [str(concrete.traced), str(concrete.optimized)]
    return found


def test_text_reads_back():
    assert [str(parse(text)) for text in texts()] == texts()


def damaged(rng):
    words = re.findall(r"%?\w+|\s+|.", rng.choice(texts()))
    places = [n for n, word in enumerate(words) if not word.isspace()]
    for place in rng.sample(places, rng.randint(1, 3)):
        # One of the same sort gets past the parser, to the verifier.
        alike = [word for word in words if re.sub(r"\d+", "0", word) == re.sub(r"\d+", "0", words[place])]
        words[place] = rng.choice([rng.choice(alike), rng.choice(alike), rng.choice(words), rng.choice(ODD_WORDS), ""])
    return "".join(words)


@settings(quick=300)
@given(st.integers(0, 2**60).map(random.Random).map(damaged))
def test_damaged_text_is_refused_or_means_something(text):
    try:
        graph = parse(text)
    except IRError:
        return
    assert str(parse(str(graph))) == str(graph)
