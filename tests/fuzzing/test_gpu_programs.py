"""Generated programs give NumPy's answers as GPU kernels: on CUDA, or else on the emulated grid."""

import pytest
from array_programs import array_program
from control_programs import control_program
from differential import cases, check_on_gpu, settings
from hypothesis import given
from list_programs import list_program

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
