"""The native `__call__` of a decorated function. It serves the calls that an entry already exists for.

In Python it would read:

    entries, *conditions, _ = shared[CONTEXT]
    if every condition holds:
        values = args if not kwargs and len(args) == count else bind(*args, **kwargs)
        for entry in entries if values is not None else ():
            try: result = entry.call(function, values)
            except failure as error: result = error
            if result is miss: continue
            shared[LATEST], calls[()] = entry, calls + 1
            if type(result) is not declined and nothing was raised: return result
            if next(result.passes, None): return function(*args, **kwargs)
            return resume(result, *args, **kwargs)
    return resume(miss, *args, **kwargs)

A condition is a source and the value that it has to equal. A source is a context variable, a list of one item, a dict
with a key, or a function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.backends.dispatch import cpython
from tracer.backends.dispatch.cpython import (
    ArrayField,
    drop,
    is_exactly,
    item_of,
    kept,
    length,
    list_item,
    list_items,
    null,
)
from tracer.backends.kernels.llvm.builder import BOOL, I32, I64, PTR, VOID, Function, Module, Reg, Variable
from tracer.ir.graph import Array

LATEST, CONTEXT = range(2)


class Dispatch(NamedTuple):
    """The state of one dispatcher, under the names above. `arity` is a tuple of `count` items, or None."""

    function: Callable[..., Any]
    arity: tuple[None, ...] | None
    bind: Callable[..., tuple[Any, ...] | None]
    shared: list[Any]
    calls: Array
    resume: Callable[..., Any]
    miss: object
    declined: type
    failure: type[Exception]
    call_name: str = "call"
    passes_name: str = "passes"


def _define_read(module: Module) -> Function:
    """`read(source)` gives a new reference to its value, or null."""
    fn = module.define("read", PTR, [PTR])
    (source,), found = fn.args, fn.stack(PTR)
    with fn.when(is_exactly(source, "PyContextVar_Type")):
        found.store(null(fn))
        fn.call("PyContextVar_Get", I32, source, null(fn), found)
        fn.returns(found.load(PTR))
    with fn.when(is_exactly(source, "PyList_Type")):
        fn.returns(kept(list_item(source, 0)))
    with fn.when(is_exactly(source, "PyTuple_Type")):
        fn.returns(kept(fn.call("PyDict_GetItem", PTR, item_of(source, 0), item_of(source, 1))))
    fn.returns(cpython.call(source))
    return fn


def _define_holds(module: Module) -> Function:
    """`holds(context)` tells whether all its conditions hold."""
    fn, read = module.define("holds", BOOL, [PTR]), _define_read(module)
    (context,) = fn.args
    with fn.loop(1, length(context) - 1, 2) as position:
        value, expected = fn.call(read, PTR, item_of(context, position)), item_of(context, position + 1)
        is_same = Variable(value.eq(expected))
        with fn.when(value.ne(expected) & value.ne(0)):
            are_lists = is_exactly(value, "PyList_Type") & is_exactly(expected, "PyList_Type")
            with fn.when(are_lists), fn.when((count := length(value)).eq(length(expected))):
                is_same.set(fn.call("memcmp", I32, list_items(value), list_items(expected), count * 8).eq(0))
            with fn.when(~is_same.get(), rarely=True):
                is_same.set(cpython.equal(value, expected).eq(1))
        drop(value)
        with fn.when(~is_same.get(), rarely=True):
            fn.returns(fn.constant(0, BOOL))
    fn.returns(fn.constant(1, BOOL))
    return fn


def _part(state: Reg, name: str) -> Reg:
    return item_of(state, Dispatch._fields.index(name))


def _define_search(module: Module) -> Function:
    """`search(state, entries, values)` gives what the first entry that does not miss gives, or else `miss`."""
    fn = module.define("search", PTR, [PTR, PTR, PTR])
    state, entries, values = fn.args
    position = Variable(fn.constant(0))
    # Another thread may change the list while an entry's guards run.
    with fn.repeat_while(lambda: position.get() < length(entries)):
        entry = kept(list_item(entries, position.get()))
        call = fn.call("PyObject_GenericGetAttr", PTR, entry, _part(state, "call_name"))
        result = cpython.call(call, _part(state, "function"), values)
        drop(call)
        with fn.when(result.ne(_part(state, "miss"))):
            before = list_item(shared := _part(state, "shared"), LATEST)
            list_items(shared).at(LATEST, "ptr").store(entry)
            drop(before)
            calls = cpython.field(_part(state, "calls"), ArrayField.DATA)
            calls.store(calls.load(I64) + 1)
            fn.returns(result)
        drop(result)
        drop(entry)
        position.set(position.get() + 1)
    fn.returns(kept(_part(state, "miss")))
    return fn


def _define_values(module: Module) -> Function:
    """`values(state, args, kwargs)` gives the tuple of the parameters' values, or None or null if it cannot."""
    fn = module.define("values", PTR, [PTR, PTR, PTR])
    state, args, kwargs = fn.args
    arity = _part(state, "arity")
    with fn.when(kwargs.eq(0) & is_exactly(arity, "PyTuple_Type")), fn.when(length(args).eq(length(arity))):
        fn.returns(kept(args))
    fn.returns(fn.call("PyObject_Call", PTR, _part(state, "bind"), args, kwargs))
    return fn


def define_dispatcher(module: Module) -> None:
    holds, search, values_of = _define_holds(module), _define_search(module), _define_values(module)
    fn = module.define("dispatch", PTR, [PTR, PTR, PTR], exported=True)
    state, args, kwargs = fn.args

    def called(function: Reg) -> Reg:
        return fn.call("PyObject_Call", PTR, function, args, kwargs)

    def resume(outcome: Reg) -> None:
        resuming = fn.call("PyMethod_New", PTR, _part(state, "resume"), outcome)
        drop(outcome)
        with fn.when(resuming.eq(0)):
            fn.returns(null(fn))
        result = called(resuming)
        drop(resuming)
        fn.returns(result)

    context = kept(list_item(_part(state, "shared"), CONTEXT))
    outcome, is_searched = Variable(null(fn)), Variable(fn.constant(0, BOOL))
    with fn.when(is_exactly(entries := item_of(context, 0), "PyList_Type")), fn.when(fn.call(holds, BOOL, context)):
        values = fn.call(values_of, PTR, state, args, kwargs)
        with fn.when(values.ne(0)), fn.when(is_exactly(values, "PyTuple_Type")):
            outcome.set(fn.call(search, PTR, state, entries, values))
            is_searched.set(outcome.get().ne(_part(state, "miss")))
        drop(values)
    drop(context)
    result = outcome.get()
    with fn.when(~is_searched.get(), rarely=True):
        drop(result)
        # `resume` makes a failed binding again, and raises its error.
        with fn.when(fn.call("PyErr_Occurred", PTR).ne(0)), fn.when(~cpython.has_raised_an_error(fn)):
            fn.returns(null(fn))
        fn.call("PyErr_Clear", VOID)
        resume(kept(_part(state, "miss")))
    with fn.when(result.eq(0), rarely=True):
        with fn.when(~cpython.has_raised(_part(state, "failure"))):
            fn.returns(result)
        kind, error, traceback = (fn.stack(PTR) for _ in range(3))
        for name in ("PyErr_Fetch", "PyErr_NormalizeException"):
            fn.call(name, VOID, kind, error, traceback)
        drop(kind.load(PTR))
        drop(traceback.load(PTR))
        resume(error.load(PTR))
    with fn.when(cpython.type_of(result).ne(_part(state, "declined"))):
        fn.returns(result)
    passes = fn.call("PyObject_GenericGetAttr", PTR, result, _part(state, "passes_name"))
    may_pass = fn.call("PyIter_Next", PTR, passes)
    drop(passes)
    with fn.when(may_pass.eq(0)):
        resume(result)
    drop(may_pass)
    drop(result)
    fn.returns(called(_part(state, "function")))
