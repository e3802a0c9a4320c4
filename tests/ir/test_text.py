"""The text form, and the errors of the parser and the verifier."""

import numpy as np
import pytest
from graph_cases import build

from tracer.ir import IRError, parse, run, verify

EXAMPLE = r"""tracer-ir 1
file model = "a \"b\"/model.py"
symbol n = 0 ..
symbol t = ..
symbol i = 0 .. n - 1
graph "f"(%x: float64[n], %"x y": int64[]) {
  %0: int64[] = bind(%"x y", defines=t)  @ model:3
  %1: float64[*] = new_stack(dtype=float64)
  %2: float64[*] = for(%1, count=n, defines=i)
    region(%3: float64[*]) {
      %4: float64[*] = push(%3, %x, start=i*n)
      return(%4)
    }
  %5: float64[n, n] = read_stack(%2, shape=[n, n])
  %6: int64[] = size(dim=(t // 2) - max(n, t))
  return(%5, %6)
}"""


def test_text_survives():
    graph = parse(EXAMPLE)
    assert str(graph) == EXAMPLE
    assert [result.tolist() for result in run(graph, [1.0, 2.0], -3)] == [[[1, 2], [1, 2]], -4]


@pytest.mark.parametrize(
    "array",
    [
        np.array([0.1, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e300]),
        np.array([-np.nan], "float32"),
        np.array(0x15AE43FD, "uint32").view("float32"),  # Its shortest decimal, read as a float64, rounds to another.
        np.array([[65504, 6e-8]], "float16"),
        np.array([2**64 - 1], "uint64"),
        np.array(-(2**63)),
        np.zeros((0, 2), bool),
        np.arange(100.0),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_constants_keep_their_bits(array):
    (result,) = run(parse(str(build(lambda b: [b.constant(array)]))))
    assert (result.dtype, result.shape, result.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tracer-ir 1", "tracer-ir 2", "line 1: this release reads format 1"),
        ("%x: float64", "%x: float128", "line 6: 'float128' is not a dtype"),
        ("@ model", "@ other", "line 7: 'other' is not a declared file"),
        ("push(%3, %x", "push(%3, %y", "line 11: '%y' is not a defined value"),
        ("push(%3, %x", "push(%3 %x", "line 11: expected ','"),
        ("start=i*n", "start=q", "line 11: 'q' is not a declared symbol"),
        ("%5: float64", "%4: float64", "line 14: expected the name of a new value"),
        ("t // 2", "t // 0", "line 15: .* by zero"),
        ("%6)\n}", "%6)", "ends too soon"),
        ("%6)\n}", "%6)\n} }", "line 17: unexpected"),
        ("new_stack", "old_stack", "no primitive 'old_stack'"),
        ("new_stack(dtype", "new_stack(type", "wrong operands or attributes"),
        ("read_stack(%2", "reshape(%2", "does not take stacks"),
        ("read_stack(%2", "read_stack(%4", "read_stack uses .*not defined at that point"),
        ("%5: float64[n, n]", "%5: float64[n]", "outputs do not declare"),
        ("max(n, t)", "i", "size uses i, which is not defined"),
        ("defines=t", "defines=n", "n is defined twice"),
        ("return(%4)", "return(%x)", "changes the carried values' types"),
        ('bind(%"x y"', "bind(%x", r"bind\(float64\[n\]\) at .*model.py:3: it takes an int64 scalar"),
        ("%x: float64[n]", "%x: float64[n + 1]", "uses n, which is not defined"),
    ],
)
def test_errors(old, new, message):
    assert EXAMPLE.count(old) == 1
    with pytest.raises(IRError, match=message):
        parse(EXAMPLE.replace(old, new))


def test_damaged_text_raises_nothing_but_ir_errors():
    refused = 0
    for position in range(len(EXAMPLE)):
        try:
            parse(EXAMPLE[:position] + EXAMPLE[position + 2 :])
        except IRError:
            refused += 1
    assert refused > len(EXAMPLE) // 2


def test_a_value_belongs_to_one_node():
    graph = parse(EXAMPLE)
    graph.nodes[-1].output.node = graph.nodes[0]
    with pytest.raises(IRError, match="belongs to another node"):
        verify(graph)


def test_the_interpreter_checks_its_arguments():
    with pytest.raises(TypeError, match="takes 2 inputs, not 1"):
        run(parse(EXAMPLE), [1.0])
    with pytest.raises(TypeError, match=r"takes float64\[n\], not int64\[1\]"):
        run(parse(EXAMPLE), [1], 1)
