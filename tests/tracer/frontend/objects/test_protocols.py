"""Descriptors, `__dict__`, mappings and subclasses of containers follow Python's rules, and their changes are seen."""

import collections
import collections.abc
import contextvars
import copy
import dataclasses
import operator
import threading
import types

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


@falls_back("changing the items of")
def test_a_method_of_dict_under_another_name(jit, record):
    class Bunch(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    def total(x, bunch):
        bunch.total = x.sum()
        return bunch, vars(bunch), bunch.total

    record(jit(lambda x: total(x, Bunch())), X)
    record(jit(total), X, Bunch(total=1.0))


@compiles
def test_a_subclass_of_tuple_indexes_as_a_tuple(jit, record):
    class Place(collections.namedtuple("Place", "row column")):
        def __new__(cls, row, column=1):
            return super().__new__(cls, row, column)

    class Pair(tuple):
        pass

    @jit
    def f(x, place):
        x[place] = -1
        return x[Pair((1, 2))], x

    record(f, np.zeros((2, 3)), Place(0))


@falls_back("is also reached in another way")
def test_a_dict_that_is_reached_in_two_ways(jit, record):
    class Plain:
        pass

    first, second = Plain(), Plain()
    first.k, second.k = 1.0, 1.0
    table = {"k": 1.0}

    @jit
    def through_objects(x):
        first.k += 1
        return x * second.k

    @jit
    def through_a_dict(x, table, read):
        table["k"] += 1
        return x * read()

    record(through_objects, X)
    second.__dict__ = first.__dict__
    record(through_objects, X)
    record(through_a_dict, X, vars(first), lambda: first.k)
    shown = types.MappingProxyType(table)
    record(through_a_dict, X, table, lambda: shown["k"])


@compiles
def test_patterns_match_mappings_and_sequences_of_any_class(jit, record):
    class Table(dict):
        pass

    @jit
    def f(x, subject):
        match subject:
            case {"a": a} | [a, _]:
                return x + a
        return x

    for subject in (Table(a=1), Table(b=1), collections.UserList([2, 3]), types.SimpleNamespace(a=1)):
        record(f, X, subject)


@falls_back("a method of its metaclass", "raised LookupError")
def test_answers_that_no_guard_could_follow(jit, record):
    class Meta(type):
        def __instancecheck__(cls, item):
            return True

    class Anything(metaclass=Meta):
        pass

    gain = contextvars.ContextVar("gain")

    @jit
    def scaled(x):
        try:
            return x * gain.get()
        except LookupError:
            return x

    record(jit(lambda x: isinstance(x, Anything)), X)
    record(scaled, X)
    gain.set(3.0)
    record(scaled, X)


@compiles
def test_lookups_keep_the_identity_of_containers(jit, record):
    unset = contextvars.ContextVar("unset")

    @jit
    def f(x):
        own = [1]
        unset.get(own)[0] = 5
        np.get_printoptions()["precision"] = 1
        return x * own[0], np.get_printoptions()["precision"], unset.get([])

    f(X)[2].append(3)
    record(f, X)


@compiles
def test_a_class_that_is_registered_later(jit, record):
    class Shape(collections.abc.Hashable):
        pass

    f = jit(lambda x: x + isinstance(1.5, Shape))
    record(f, X)
    Shape.register(float)
    record(f, X)


@falls_back("may overlap")
def test_what_a_loop_carries_may_be_the_callers_array(jit, record):
    @jit
    def f(x, steps):
        y = x
        for _ in range(steps):
            if np.may_share_memory(x, y):
                y = y.copy()
            y *= 2
        return x, y

    record(f, X.copy(), np.array(5))


@compiles
def test_a_nan_is_in_a_list_that_holds_that_very_object(jit, record):
    record(jit(lambda missing: (missing in [missing, 1.0], missing + 1 in [missing, 1.0])), np.nan)
