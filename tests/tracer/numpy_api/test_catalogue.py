"""Runs the catalogue against NumPy. Its format is described in tests/support/catalogue.py.

By default each line meets a share of the dtypes, cases and back ends, and TRACER_TEST_SWEEP=1, 2, ... picks another
share. TRACER_TEST_SWEEP=all tries everything. TRACER_TEST_ENTRIES is a pattern that picks entries by name.
"""

import os
import re
import zlib

import agreement
import catalogue
import numpy as np
import pytest
from catalogue import CASES, DTYPES

from tracer.tracing.dispatch import ATTRIBUTES, FUNCTIONS, METHODS

SWEEP = os.environ.get("TRACER_TEST_SWEEP", "0")
ENTRIES = [entry for entry in catalogue.entries() if re.search(os.environ.get("TRACER_TEST_ENTRIES", ""), entry.name)]
SAMPLES = list(dict.fromkeys(sample for entry in ENTRIES for sample in entry.samples))
CELLS = [(dtype, case) for dtype in DTYPES for case in CASES]
LINES_PER_TRACE = 40


def share(what, dtype, case, one_in):
    """The lines whose turn it is."""

    def is_due(line):
        return SWEEP == "all" or zlib.crc32(f"{line} {what} {dtype} {case} {SWEEP}".encode()) % one_in == 0

    return list(dict.fromkeys(s.line for s in SAMPLES if s.applies(dtype, case) and is_due(s.line)))


def raises(line, dtype, case):
    return isinstance(catalogue.numpy_result(line, dtype, case), Exception)


def batches(lines):
    return [tuple(lines[start : start + LINES_PER_TRACE]) for start in range(0, len(lines), LINES_PER_TRACE)]


def faults(lines, dtype, case, **settings):
    failing = [line for line in lines if raises(line, dtype, case)]
    for group in [*batches([line for line in lines if line not in failing]), *((line,) for line in failing)]:
        given = catalogue.used(group, dtype, case)
        for line, fault in agreement.Comparison(list(given), **settings).faults(group, list(given.values())):
            yield f"{line}  -->  {dtype} {case}: {fault[:400]}"


def report(found):
    if found := list(found):
        pytest.fail("\n".join(found), pytrace=False)


def test_everything_has_a_sample():
    # C's integer types are the sized ones under names that differ between platforms.
    known = {entry.key for entry in catalogue.entries()} | {np.longlong, np.ulonglong}
    assert [key for key in (*FUNCTIONS, *METHODS, *ATTRIBUTES) if key not in known] == []


def test_samples_reach_their_implementation():
    assert [entry.name for entry in ENTRIES if not catalogue.trial(entry).is_reached] == []


def test_only_marked_lines_always_raise():
    broken = [s.line for s in SAMPLES if all(raises(s.line, *cell) for cell in CELLS if s.applies(*cell))]
    # A line that serves many names may be wrong for some of them, but not all of an entry's lines.
    dead = [e.name for e in ENTRIES if all(s.line in broken and not s.line.startswith("!") for s in e.samples)]
    assert dead == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_traced_graphs(dtype):
    with catalogue.interpreted():
        report(fault for case in CASES for fault in faults(share("traced", dtype, case, 28), dtype, case))


@pytest.mark.parametrize("dtype", DTYPES)
def test_kernels(dtype):
    report(fault for case in CASES for fault in faults(share("kernels", dtype, case, 500), dtype, case))
