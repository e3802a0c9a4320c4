"""Finds the syntax of a function, makes sure that it is what the function runs, and compiles its rewritten form."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import dis
import functools
import linecache
import re
import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from tracer.frontend.core.refusals import refuse
from tracer.frontend.syntax.liveness import own_nodes
from tracer.frontend.syntax.rewriter import rewrite_function
from tracer.ir.graph import Source

_Function: TypeAlias = ast.FunctionDef | ast.Lambda
_NAME = "_tr_function"
# What computations raise. Any other exception may come from a signal's handler, as Ctrl-C and timeouts do.
_ORDINARY = re.compile(r"(?!.*(Interrupt|Timeout))\w+Error|\w*Warning|StopIteration")
# These depend on how the code around a function was compiled, not on what the function does.
_INCIDENTAL = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "RESUME", "PRECALL", "CACHE"})
# Without a hook, Python would find these on a stand-in's own class.
_OF_ANY_CLASS = ("__class__", "__doc__", "__module__", "__slots__", "__weakref__", "__annotations__")


class Prepared(NamedTuple):
    code: CodeType
    # The lines on which an exception would be caught, or would run a `finally`.
    protected_lines: frozenset[int] = frozenset()
    # Those of them on which that goes for Ctrl-C, or for a timeout that a signal raises.
    interruptible_lines: frozenset[int] = frozenset()


# By identity, since equal code objects may come from different files.
_prepared: dict[int, Prepared] = {}
# The text of files, by name, that came with pickled functions.
_received: dict[str, str] = {}
_MOST_RECEIVED = 256
_as_written: weakref.WeakSet[CodeType] = weakref.WeakSet()


def prepare(function: FunctionType) -> Prepared:
    code = function.__code__
    if id(code) not in _prepared:
        found = syntax_of(function)
        _keep(code, _rewritten(*found, code, code.co_freevars) if found else _as_it_is(code))
    return _prepared[id(code)]


def outlined(node: ast.FunctionDef, owner: str | None, original: CodeType, free: Sequence[str]) -> CodeType:
    """The code of a function that was made from statements of `original`. It can be traced, but not run."""
    prepared = _rewritten(ast.fix_missing_locations(node), owner, original, free)
    _keep(code := prepared.code.replace(), prepared)
    return code


def _keep(code: CodeType, prepared: Prepared) -> None:
    _prepared[id(code)] = prepared
    weakref.finalize(code, _prepared.pop, id(code), None).atexit = False


def texts_of(functions: Iterable[FunctionType]) -> dict[str, str]:
    """Their files, for a process that may not have them: a notebook's cells, or a script on another machine."""
    places = {function.__code__.co_filename: function.__globals__ for function in functions}
    return {name: "".join(linecache.getlines(name, scope)) or _received.get(name, "") for name, scope in places.items()}


def receive(texts: dict[str, str]) -> None:
    for name, text in texts.items():
        _received.pop(name, None)
        _received[name] = text
    for name in list(_received)[:-_MOST_RECEIVED]:
        _received.pop(name, None)


def _candidate_texts(name: str, namespace: dict[str, Any]) -> Iterator[str]:
    # Some modules of the standard library are built into Python, though their files are there too.
    name = namespace.get("__file__", name) if name.startswith("<frozen ") else name
    yield "".join(linecache.getlines(name, namespace))
    linecache.checkcache(name)
    yield "".join(linecache.getlines(name, namespace))
    yield _received.get(name, "")


def nested(code: CodeType) -> Iterator[CodeType]:
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _as_it_is(code: CodeType) -> Prepared:
    """Stand-ins alone will do, unless the code asks what they cannot answer or might catch their failures."""
    copied, is_dataclass_init = code.replace(), (code.co_filename, code.co_name) == ("<string>", "__init__")
    for inner in () if is_dataclass_init else nested(code):
        previous: Any = None
        for instruction in dis.get_instructions(inner):
            tests_identity = instruction.opname == "IS_OP" and (previous.opname, previous.argval) != (
                "LOAD_CONST",
                None,
            )
            catches = previous and previous.opname == "PUSH_EXC_INFO" and instruction.opname != "WITH_EXCEPT_START"
            # The stand-in for an instance knows when it is asked by such code.
            is_own_class = previous and (previous.argval, instruction.argval) == ("self", "__class__")
            asks = instruction.opname == "LOAD_ATTR" and instruction.argval in _OF_ANY_CLASS and not is_own_class
            if tests_identity or catches or asks:
                what = "`try`" if catches else "`is`" if tests_identity else f"`{instruction.argval}`"
                where = Source(code.co_filename, code.co_firstlineno)
                refuse(f"{what} cannot be traced without the source of {code.co_name}", where)
            previous = instruction
    _as_written.update(() if is_dataclass_init else nested(copied))
    return Prepared(copied)


def is_as_written(code: CodeType) -> bool:
    return code in _as_written


@functools.lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[int, list[tuple[_Function, str | None]]]:
    """By first line: each function of a file, and the class whose name its private names take."""
    found: dict[int, list[tuple[_Function, str | None]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, str | None]] = [(ast.parse(text), None)]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            found.setdefault(first, []).append((node, owner))
        pending += [
            (child, node.name if isinstance(node, ast.ClassDef) else owner) for child in ast.iter_child_nodes(node)
        ]
    return found


def syntax_of(function: FunctionType) -> tuple[_Function, str | None] | None:
    """A copy of the function's syntax, and the class that it is written in. None if its source is not to be had."""
    code = function.__code__
    for text in _candidate_texts(code.co_filename, function.__globals__):
        for original, owner in _functions_in(text).get(code.co_firstlineno, ()):
            if getattr(original, "name", "<lambda>") == code.co_name:
                node = copy.deepcopy(original)
                if _is_source_of(node, owner, code):
                    return _with_sets_in_order(node, code), owner
    return None


def _with_sets_in_order(node: _Function, code: CodeType) -> _Function:
    """`for x in {1, 2}` goes over a constant of the code, whose order may differ from that of a set made anew."""
    sets = [x for inner in nested(code) for x in inner.co_consts if type(x) is frozenset]
    for loop in (x for x in ast.walk(node) if isinstance(x, ast.For | ast.comprehension)) if sets else ():
        with contextlib.suppress(ValueError, TypeError):
            if isinstance(loop.iter, ast.Set):
                # By their text, since 1, 1.0 and True are equal.
                texts = [{*map(repr, x)} for x in sets]
                members: Any = tuple(sets[texts.index({*map(repr, ast.literal_eval(loop.iter))})])
                loop.iter = ast.copy_location(ast.Constant(members), loop.iter)
    return node


def _rewritten(node: _Function, owner: str | None, code: CodeType, free: Sequence[str]) -> Prepared:
    tries = [inner for inner in ast.walk(node) if isinstance(inner, ast.Try)]
    lines = _lines_inside(tries), _lines_inside(filter(_acts_on_interrupts, tries))
    rewrite_function(node)
    return Prepared(compiled(node, owner, code, free), *lines)


def _lines_inside(tries: Iterable[ast.Try]) -> frozenset[int]:
    guarded = ([*x.body, *([*x.orelse, *x.handlers] if x.finalbody else [])] for x in tries)
    return frozenset(x.lineno for part in guarded for x in own_nodes(part) if isinstance(x, ast.stmt | ast.expr))


def _acts_on_interrupts(block: ast.Try) -> bool:
    caught = (ast.unparse(handler.type) if handler.type else "BaseException" for handler in block.handlers)
    names = (name.rpartition(".")[2] for text in caught for name in re.findall(r"[\w.]+", text))
    return bool(block.finalbody) or not all(map(_ORDINARY.fullmatch, names))


def compiled(node: _Function, owner: str | None, original: CodeType, free: Sequence[str]) -> CodeType:
    """Compiles a function, under the name of `original`, inside another that offers the variables in `free`."""
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list = _NAME, []
    module = ast.parse(f"def _tr_outer({', '.join(free)}):\n class {owner or '_'}: pass")
    holder: Any = module.body[0]
    # The class only lends its name, so it must not become a variable that the function would see.
    holder.body.insert(0, ast.Global([owner or "_"]) if (owner or "_") not in free else ast.Pass())
    holder.body[1].body = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    with warnings.catch_warnings(action="ignore"):
        flags = original.co_flags & __future__.annotations.compiler_flag
        made: CodeType = compile(
            ast.fix_missing_locations(module), original.co_filename, "exec", flags, dont_inherit=True
        )
    for _ in range(3):
        made = [constant for constant in made.co_consts if isinstance(constant, CodeType)][-1]
    return _named(made, original.co_name, original.co_qualname)


def _named(code: CodeType, name: str, qualname: str) -> CodeType:
    """The code under another name. The blocks of a function take its name too, for logs to show."""

    def renamed(part: CodeType) -> CodeType:
        if part.co_name.startswith("_tr_"):
            return _named(part, name, qualname)
        inner = part.co_qualname.replace(code.co_qualname, qualname, 1)
        return _named(part, part.co_name, inner)

    constants = tuple(renamed(part) if isinstance(part, CodeType) else part for part in code.co_consts)
    return code.replace(co_name=name, co_qualname=qualname, co_consts=constants)


def _is_source_of(node: _Function, owner: str | None, code: CodeType) -> bool:
    """Whether the function compiles to the code that is running: its file may have been edited since it was imported.

    An import hook may have rewritten the `assert` statements, as test runners do. That shows in names that no source
    can spell, and then only the other lines are compared.
    """
    skipped: set[int | None] = set()
    if not all(re.fullmatch(r"[\w.]*", name) for inner in nested(code) for name in inner.co_names):
        for x in ast.walk(node := copy.deepcopy(node)):
            if isinstance(x, ast.Assert):
                skipped.update(range(x.lineno, (x.end_lineno or x.lineno) + 1), [None])
                # Otherwise the compiler would drop what follows `assert False`.
                x.test = ast.BoolOp(ast.Or(), [ast.Name(_NAME, ast.Load()), x.test])
    return _fingerprint(compiled(node, owner, code, code.co_freevars), skipped) == _fingerprint(code, skipped)


def _fingerprint(code: CodeType, skipped: set[int | None]) -> list[object]:
    prints: list[object] = []
    for inner in nested(code):
        if inner.co_firstlineno in skipped:
            continue
        prints.append([name for name in inner.co_varnames if name.isidentifier()])
        for step in dis.get_instructions(inner):
            # A jump takes the line of whatever comes before it, which may be a skipped one.
            is_jump, line = step.opname in ("JUMP_FORWARD", "JUMP_BACKWARD"), getattr(step.positions, "lineno", None)
            if step.opname not in _INCIDENTAL and line not in skipped and not (skipped and is_jump):
                # Python 3.11 gives no `argval` for the names of a call's keywords.
                value = inner.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
                vague = step.opcode in dis.hasjrel or isinstance(value, CodeType)
                known = value if isinstance(value, frozenset) else None if vague else repr(value)
                prints.append((step.opname.replace("METHOD", "ATTR"), known))
    return prints
