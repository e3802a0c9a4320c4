"""Generated programs give NumPy's answers as GPU kernels, and the emulated grid shows the faults that a GPU would."""

import random

import pytest
from array_programs import array_program
from control_programs import control_program
from differential import cases, check_on_gpu, settings
from foreign.emulated_gpu import has_cuda
from hypothesis import given
from list_programs import list_program

from tracer.backends.kernels.cuda import threads
from tracer.backends.kernels.schedule.terms import Nest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("program", "count"), [(array_program, 40), (control_program, 25), (list_program, 8)])
def test_programs_agree(program, count):
    compiled = []

    @settings(quick=count)
    @given(cases(program))
    def agree(case):
        compiled.append(check_on_gpu(case))

    agree()
    assert sum(compiled) >= 0.7 * len(compiled) - 2


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [(threads, "_barrier", lambda fn: None), (Nest, "is_independent", lambda nest, variable: True)],
    ids=["no barriers", "a scatter in any order"],
)
def test_a_race_is_caught(monkeypatch, owner, name, fault):
    if has_cuda():
        pytest.skip("a race need not show on hardware")
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=r"a GPU kernel .* differs from NumPy"):
        for seed in range(400):
            check_on_gpu(array_program(random.Random(seed)))
