"""Paths and guards are values, and evaluating them agrees with the code that is written for them."""

from types import SimpleNamespace

import pytest

from tracer.frontend.core.guards import Guards, first_failing
from tracer.frontend.core.paths import VALUES, Call, Constant, Tuple

AWKWARD = "a'); raise SystemExit #\n"


def passes_as_code(guards, values):
    body = "".join(f"  {line}\n" for line in guards.lines)
    scope = guards.scope | {"MISS": False}
    exec(f"def check(values):\n try:\n{body} except Exception:\n  return False\n return True", scope)
    return scope["check"](values)


def test_paths_with_the_same_steps_are_equal_whatever_their_labels():
    first, second = VALUES.item(0).named("self").attr("w"), VALUES.item(0).named("other").attr("w")
    assert first == second and hash(first) == hash(second)
    assert (first.label, second.label) == ("self.w", "other.w")
    assert len({VALUES.item(key) for key in (1, True, 1.0, "1", (1,))} | {VALUES.attr("1")}) == 6
    one, other = [], []
    assert Constant(one) != Constant(other)


@pytest.mark.parametrize(
    ("thing", "failing"),
    [
        (SimpleNamespace(layers=[2.0, 3.0]), None),
        (SimpleNamespace(layers=[2.0]), "two layers"),
        (SimpleNamespace(layers=[2.0, 3]), "a float"),
        (SimpleNamespace(layers=[3.0, 3.0]), "the values"),
        (SimpleNamespace(layers=None), "two layers"),
        (SimpleNamespace(), "self.layers exists"),
    ],
)
def test_guards_and_their_code_agree(thing, failing):
    guards = Guards()
    layers = guards.follow(VALUES.item(0).named("self").attr("layers"))
    guards.require(Call(len, layers), "==", 2, "two layers")
    guards.require(Call(type, layers.item(1)), "is", float, "a float")
    guards.require(Tuple([layers.item(0), layers.item(1)]), "==", (2.0, 3.0), "the values")
    found = first_failing(guards.steps, {VALUES: (thing,)})
    assert (found and found.about) == failing
    assert passes_as_code(guards, (thing,)) == (failing is None)


def test_a_guard_is_made_once():
    guards = Guards()
    for label in "ab":
        guards.require(guards.follow(VALUES.item(0).named(label)), "is", None, label)
    assert [guard.relation for guard in guards.steps] == ["exists", "is"]


@pytest.mark.parametrize("name", [AWKWARD, "class", "\N{MICRO SIGN}"])
def test_a_users_text_never_becomes_code(name):
    guards = Guards()
    guards.require(VALUES.item(0).attr(name).item(name), "==", name, "the text")
    assert name not in "".join(guards.lines)
    assert passes_as_code(guards, (SimpleNamespace(**{name: {name: name}}),))
    assert not passes_as_code(guards, (SimpleNamespace(**{name: {name: ""}}),))


@pytest.mark.parametrize("value", [1000, (3, 1)])
def test_is_compares_with_the_object_itself(value):
    guards = Guards()
    guards.require(VALUES.item(0), "is", value, "the same")
    assert passes_as_code(guards, (value,))
    assert not passes_as_code(guards, (eval(repr(value)),))
