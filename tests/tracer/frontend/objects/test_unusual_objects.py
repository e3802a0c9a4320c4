"""Legal but unusual Python: objects, classes and copies."""

import copy
import dataclasses
import enum
from types import SimpleNamespace

import numpy as np
from unusual import compiles, falls_back, floats


@falls_back("comparing namespaces")
def test_namespaces_equal(jit, record):
    f = jit(lambda x, a, b: x + 1 if a == b else x - 1)
    record(f, floats(1), SimpleNamespace(k=1), SimpleNamespace(k=1))


@compiles
def test_objects_equal_by_identity(jit, record):

    class P:
        pass

    a, b = (P(), P())
    f = jit(lambda x, a, b: x + 1 if a == b else x - 1)
    record(f, floats(1), a, b)
    record(f, floats(1), a, a)


@compiles
def test_object_in_a_list(jit, record):

    class P:
        pass

    a, b = (P(), P())
    frozen = [a]
    f = jit(lambda x, items: x if items in frozen else x - 1)
    record(f, floats(1), b)
    record(f, floats(1), a)


@compiles
def test_own_not_equal(jit, record):

    class P:
        def __init__(s, v):
            s.v = v

        def __ne__(s, o):
            return s.v != o

    f = jit(lambda x, p: x[p != 1])
    record(f, floats(1, 2), P(floats(1, 2)))


@compiles
def test_own_reversed(jit, record):

    class P:
        def __len__(s):
            return 2

        def __getitem__(s, i):
            return [1, 2][i]

        def __reversed__(s):
            return iter([7, 8])

    f = jit(lambda x, p: [x * k for k in reversed(p)])
    record(f, floats(1), P())


@compiles
def test_class_gains_a_length(jit, record):

    class P:
        pass

    p = P()
    f = jit(lambda x: x if p else -x)
    record(f, floats(1))
    P.__len__ = lambda s: 0
    record(f, floats(1))


@compiles
def test_enum_method_reads_state(jit, record):

    class E(enum.Enum):
        a = 1

        def go(s, x):
            print("go")
            return x * cfg.k

    cfg = SimpleNamespace(k=2.0)
    f = jit(lambda x, e: e.go(x))
    record(f, floats(1), E.a)
    cfg.k = 3.0
    record(f, floats(1), E.a)


@compiles
def test_enum_value_changes(jit, record):

    class E(enum.Enum):
        a = [1.0, 2.0]  # noqa: RUF012

    g = jit(lambda x, e: x * e.value[0])
    record(g, floats(1), E.a)
    E.a.value[0] = 5.0
    record(g, floats(1), E.a)


class Activation(enum.Enum):
    RELU, LEAKY = (0.0, "relu"), (0.1, "leaky")

    def __init__(self, slope, label):
        self.slope, self.label = slope, label

    def __call__(self, x):
        return np.maximum(x, 0) if self is Activation.RELU else np.where(x > 0, x, self.slope * x)

    def __str__(self):
        return self.label

    @property
    def other(self):
        return next(member for member in type(self) if member != self)

    @classmethod
    def named(cls, name):
        return cls[name.upper()]


@compiles
def test_members_with_methods_stay_themselves(jit, record):
    scales, held = {Activation.RELU: 2.0, Activation.LEAKY: 3.0}, SimpleNamespace()

    @jit
    def f(x, kind):
        held.kind = chosen = kind if x.sum() > 0 else kind.other
        print(kind, f"{kind} {kind.name}", kind.value)
        scales[kind.other] = scales[kind] + 1
        same = [key is kind for key in scales], {Activation.RELU: 1}.get(kind), copy.deepcopy(kind) is kind
        return chosen(x), chosen, same, Activation.named("relu"), Activation((0.1, "leaky")), kind in list(Activation)

    for kind in Activation:
        for x in floats(1, -0.5), floats(-2, 1):
            record(f, x, kind)
            record(lambda: (held, scales))


@falls_back("a new attribute on the member of an enum")
def test_attributes_set_on_members(jit, record):
    plain = enum.Enum("Plain", "A B")

    @jit
    def count(x):
        plain.B.calls = getattr(plain.B, "calls", 0) + 1
        return x

    weigh = jit(lambda x: (x * getattr(plain.A, "weight", 1), hash(Activation.RELU) == hash("RELU")))
    for weight in 2.0, 3.0, 4.0:
        record(weigh, floats(1))
        plain.A.weight = weight
    del plain.A.weight
    for _ in range(3):
        record(count, floats(1))
    return plain.B.calls


@falls_back("Level has methods or attributes", "Lenient, which has `_missing_`")
def test_enums_whose_methods_cannot_be_followed(jit, record):
    class Level(enum.IntEnum):
        LOW = 1

        def scaled(self, x):
            return x * settings.k

    class Lenient(enum.Enum):
        ONLY = 1

        @classmethod
        def _missing_(cls, value):
            print("missing")
            return cls.ONLY

    settings, keyed = SimpleNamespace(), {Level.LOW: 1}
    functions = lambda x: Level.LOW.scaled(x), lambda x: [k.scaled(x) for k in keyed], lambda x: x * Lenient(5).value
    for f in map(jit, functions):
        for settings.k in 2.0, 3.0:
            record(f, floats(1))


@falls_back("also reached in another way")
def test_object_and_its_dict(jit, record):

    @jit
    def f(a, d):
        a.v = 5.0
        return d["v"]

    p = SimpleNamespace(v=1.0)
    record(f, p, vars(p))


@compiles
def test_bound_methods_are_equal(jit, record):

    class P:
        @jit
        def f(s, x):
            return x

    p = P()
    return (p.f == p.f, p.f.__doc__, p.f.__name__)


@compiles
def test_copy_of_an_object(jit, record):

    class P:
        def __init__(s):
            s.v = floats(1)
            s.k = 1

    @jit
    def f(p):
        q = copy.copy(p)
        q.k = 5
        return q.v * p.k

    p = P()
    record(f, p)
    record(f, p)
    return p.k


@falls_back("without the source of __eq__")
def test_dataclasses_equal(jit, record):

    @dataclasses.dataclass
    class P:
        k: int

    f = jit(lambda x, p, q: x if p == q else -x)
    record(f, floats(1), P(1), P(1))
    g = jit(lambda x, p: x if p == P(1) else -x)
    record(g, floats(1), P(1))


@falls_back("setting 'n' on the class P")
def test_class_attribute_counts(jit, record):

    class P:
        n = 0

        @jit
        def f(s, x):
            P.n += 1
            return x * P.n

    record(P().f, floats(1))


@compiles
def test_getattr_with_a_default(jit, record):
    f = jit(
        lambda p: (getattr(p, "shape", None), getattr(p, "dtype", None), getattr(p, "ndim", -1), getattr(p, "value", 7))
    )
    for v in (1.0, [1.0], floats(1), np.float64(1)):
        record(f, v)


@compiles
def test_deep_copy_is_written_to(jit, record):

    @jit
    def f(p):
        q = copy.deepcopy(p)
        q["w"] += 1
        return q["w"].sum()

    p = {"w": floats(1)}
    record(f, p)
    return p


@compiles
def test_deep_copy_is_stored(jit, record):
    s = SimpleNamespace(p=[floats(1)], best=None)

    @jit
    def f():
        s.best = copy.deepcopy(s.p)

    f()
    return s.best is s.p
