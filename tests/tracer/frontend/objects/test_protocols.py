"""Descriptors, `__dict__`, mappings and subclasses of containers follow Python's rules, and their changes are seen."""

import collections
import collections.abc
import contextvars
import copy
import dataclasses
import operator
import threading

import numpy as np
from unusual import compiles, falls_back, floats

X = floats(1, 2, 3)


@compiles
def test_a_mapping_of_ones_own(jit, record):
    class Table(collections.abc.Mapping):
        def __init__(self, **items):
            self._items = items

        def __getitem__(self, key):
            return self._items[key.lower()]

        def __iter__(self):
            return iter(self._items)

        def __len__(self):
            return len(self._items)

    gains = Table(low=0.5, high=2.0)
    f = jit(lambda x, level: (x * gains[level], gains.get("mid", 7), "MID" in gains, dict(gains)))
    record(f, X, "High")
    gains._items["mid"] = 1.0
    record(f, X, "High")
    record(f, X, "none")


@compiles
def test_descriptors(jit, record):
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

        def __get__(self, instance, owner):
            return self if instance is None else self.compute(instance)

    class Doubled:
        def __set_name__(self, owner, name):
            self.name = name

        def __get__(self, instance, owner):
            return instance.__dict__[self.name] + 1

        def __set__(self, instance, value):
            instance.__dict__[self.name] = value * 2

    class Fit:
        gain, residuals = Doubled(), Lazy(lambda self: X - self.gain)

        def __init__(self, gain):
            self.gain = gain

    @jit
    def f(fit):
        fit.gain += 1
        return fit.residuals, Fit(fit.gain)

    fit = Fit(1.0)
    for change in (lambda: None, lambda: None, lambda: setattr(Fit, "residuals", Lazy(lambda self: -X))):
        change()
        residuals, made = f(fit)
        record(lambda: (residuals, vars(made), vars(fit)))
    vars(fit)["residuals"] = 5
    record(lambda: f(fit)[0])


@compiles
def test_the_dict_of_an_instance(jit, record):
    class Options:
        def __init__(self, **given):
            self.__dict__.update(given)

    @jit
    def f(x, outside):
        own = Options(gain=2.0, spare=1)
        del own.spare
        vars(outside)["total"] = x.sum() * own.gain
        outside.count += 1
        return own, own.__dict__, outside.total, dict(vars(outside))

    outside = Options(count=0)
    for _ in range(3):
        own, attributes, *rest = f(X, outside)
        record(lambda: (attributes is vars(own), attributes, rest, vars(outside)))


@compiles
def test_subclasses_of_dict_and_tuple(jit, record):
    class Bunch(dict):
        def __getattr__(self, name):
            try:
                return self[name]
            except KeyError:
                raise AttributeError(name) from None

        def __missing__(self, key):
            if key != "zero":
                raise KeyError(key)
            return 0

    class Result(tuple):
        first = property(operator.itemgetter(0))

        def __new__(cls, *items, note):
            return super().__new__(cls, items)

        def __init__(self, *items, note):
            self.note = note

    @jit
    def f(x, settings):
        made = Bunch(settings, total=x.sum() * settings.gain)
        made["more"] = made.zero + hasattr(made, "other")
        result = Result(made.total, x + 1, note="made")
        return made, result, result.first, len(result), isinstance(made, dict)

    settings = Bunch(gain=2.0)
    for gain in (2.0, 3.0):
        settings["gain"] = gain
        made, result, *rest = f(X, settings)
        record(lambda: (type(made).__name__, made, vars(made), type(result).__name__, result, vars(result), rest))


@falls_back("changing the items of", "a defaultdict outside the function, lacks")
def test_changes_to_containers_that_cannot_be_traced(jit, record):
    class Bunch(dict):
        pass

    bunch, counts = Bunch(), collections.defaultdict(int, seen=1)
    record(jit(lambda x: bunch.update(total=x.sum())), X)
    record(jit(lambda x: x * counts["seen"] + counts["new"]), X)
    record(lambda: (bunch, counts))


@compiles
def test_reading_a_defaultdict_adds_no_key(jit, record):
    counts = collections.defaultdict(int, seen=2)
    f = jit(lambda x: x * (counts["seen"] if "seen" in counts else counts.get("other", 5)))
    record(f, X)
    del counts["seen"]
    record(f, X)
    record(lambda: counts)


@compiles
def test_settings_of_a_thread_or_a_context(jit, record):
    settings, offset = threading.local(), contextvars.ContextVar("offset", default=0.0)

    @jit
    def f(x):
        settings.calls = getattr(settings, "calls", 0) + 1
        return x * getattr(settings, "gain", 1.0) + offset.get(), settings.calls

    settings.gain = 2.0
    record(f, X)
    (thread := threading.Thread(target=record, args=(f, X))).start()
    thread.join()
    offset.set(10.0)
    record(f, X)


@compiles
def test_copies_of_objects_with_slots(jit, record):
    @dataclasses.dataclass(slots=True)
    class Point:
        place: np.ndarray
        mass: float

    def f(point):
        moved = copy.deepcopy(point)
        moved.place += 1
        return moved, copy.copy(Point(point.place * 2, 1.0))

    record(jit(f), point := Point(X.copy(), 2.0))
    record(lambda: point)


@falls_back("may be read-only")
def test_an_array_stays_read_only_past_a_branch(jit, record):
    @jit
    def f(x):
        chosen = np.broadcast_to(x * 2, (3,)) if x[0] > 0 else x * 1
        chosen[0] = 1
        return chosen

    record(f, X)
    record(f, -X)
