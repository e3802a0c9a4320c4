"""The kinds of fault that users of other compilers report."""

import functools

import behaviours
import pytest

import tracer

CASES = {name.removeprefix("case_"): case for name, case in vars(behaviours).items() if name.startswith("case_")}


@pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "standard"])
@pytest.mark.parametrize("name", sorted(CASES.keys() - behaviours.FALLS_BACK))
def test_holds_when_wholly_compiled(name, kernels):
    CASES[name](functools.partial(tracer.function, strict=True, options={"kernels": kernels}))


@pytest.mark.parametrize(("name", "reason"), behaviours.FALLS_BACK.items())
def test_holds_with_fallback(name, reason):
    with pytest.warns(tracer.FallbackWarning, match=reason):
        CASES[name](tracer.function)
