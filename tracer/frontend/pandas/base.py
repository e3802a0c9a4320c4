"""What the stand-ins for Series, frames and indexes have in common: operators, names and the way out of a trace."""

from __future__ import annotations

import datetime
import functools
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias, TypeVar

import numpy as np

from tracer.frontend.control.iterables import Countable, Counted
from tracer.frontend.core import dispatch
from tracer.frontend.core.dispatch import Overriding, Rebuilt, StandIn, Undecided, decided, leaves
from tracer.frontend.core.ownership import name_of
from tracer.frontend.core.paths import Call, Constant, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, TracedArray, from_dim
from tracer.frontend.objects.proxies import Proxy, no_attribute
from tracer.frontend.pandas import arithmetic, runtime
from tracer.frontend.python.attributes import instances_have
from tracer.ir.dims import Dim
from tracer.ir.graph import DType

_Class = TypeVar("_Class", bound=type)
# The name of a result is the one that all its operands have, or else None. This holds the names of those operands. The
# name of an outside object is a `Proxy`, so that one trace serves all names unless the code looks at them.
Name: TypeAlias = tuple[object, ...]
UNNAMED: Name = (None,)
_NAME_TYPES = (str, int, np.integer, tuple, datetime.date, type(None))
# What each function that has a lowering does when a pandas object is among its arguments. The key `np.ufunc` stands
# for all ufuncs. A handler gets the function and then its arguments.
HANDLERS: dict[object, Callee] = {}
_SUBCLASSES: dict[tuple[type, type], Any] = {}


def is_supported() -> bool:
    """Whether this pandas is one whose rules are written here. Those before 3.0 did not copy on write."""
    if not runtime.pandas().__version__.startswith("3."):
        return False
    options = Constant(sys.modules["pandas._config.config"]._global_config).item("future").named("pandas.options")
    scalars, strings = (guarded(options.item(name)) for name in ("python_scalars", "infer_string"))
    return bool(strings and not scalars)


def guarded(path: Path) -> Any:
    """The value at a path that starts at a constant, with a guard that it stays the same."""
    current().guards.require(path, "==", value := path.evaluate({}), f"{path.label} is {value}")
    return value


def asked(question: Callee, *operands: object, about: str) -> Any:
    """`question(*operands)`, with a guard that later calls get the same answer. An outside object is a `Proxy`."""
    answer = question(*(x.real_ if isinstance(x, Proxy) else x for x in operands))
    path = Call(question, *(x.path_ if isinstance(x, Proxy) else x for x in operands))
    current().guards.require(path, "==", answer, f"{about}: {answer!r:.80}")
    return answer


def known(item: object) -> Any:
    """`item` with real objects in place of its stand-ins. It refuses those that are known only at run time."""
    return dispatch.mapped(lambda x: x.known() if isinstance(x, StandIn) else x, dispatch.mapped(current().plain, item))


def settled(item: object) -> Any:
    if isinstance(item, Undecided):
        refuse("the dtype or the labels of a pandas object are changed in a run-time loop or branch")
    return item


def is_numeric(dtype: object) -> bool:
    """Whether the graph holds values of this dtype. pandas has rules of its own for the others."""
    return isinstance(dtype, np.dtype) and dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def numeric_dtype(given: Any) -> DType:
    given = current().plain(given)
    dtype: DType = runtime.pandas().api.types.pandas_dtype(given) if isinstance(given, str | type) else given
    if not is_numeric(dtype):
        refuse(f"pandas values of dtype {dtype} cannot be traced")
    return dtype


def _is_name(name: object) -> bool:
    return isinstance(name, _NAME_TYPES)


def outside_name(owner: Proxy) -> Name:
    name = Proxy(owner.real_.name, current().guards.follow(owner.path_.attr("name")))
    if not asked(_is_name, name, about=f"whether {name.path_.label} is a plain name"):
        refuse(f"{name.path_.label}, a {type(name.real_).__name__}, cannot be traced")
    return (name,)


def given_name(name: object) -> Name:
    if not isinstance(name := known(name), str | int | np.integer | None):
        refuse(f"a {type(name).__name__} as a name cannot be traced")
    return (name,)


def common_name(names: Sequence[Name]) -> Name:
    parts = tuple(dict.fromkeys(settled(part) for name in names for part in name))
    return UNNAMED if None in parts else parts


def fixed_name(name: Name) -> Hashable:
    """The name itself, with guards that it stays the same."""
    for part in name:
        if isinstance(settled(part), Proxy):
            asked(repr, part, about="the name")
    return runtime.common_name(*(part.real_ if isinstance(part, Proxy) else part for part in name))


def rebuilt_name(name: Name) -> object:
    return name[0] if len(name) == 1 else Later(runtime.common_name, *name)


class Later(Rebuilt):
    """The result of a call that is made after the graph has run, and only if that result leaves the trace."""

    def __init__(self, function: Callee, *args: object) -> None:
        self._function, self._args = function, args

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return self._function, self._args, {}


def standing_for(base: _Class, kind: type) -> _Class:
    """A subclass of `base` whose instances are of the pandas class `kind` to traced code."""
    if (base, kind) not in _SUBCLASSES:
        _SUBCLASSES[base, kind] = type(kind.__name__, (base,), {"stands_for_": kind, "cls_": kind})
    made: _Class = _SUBCLASSES[base, kind]
    return made


class PandasObject(Overriding, Rebuilt, Countable):
    """The base of the stand-ins. The names of their own attributes end in `_`, and all others are pandas' names."""

    stands_for_: ClassVar[type]
    # Among the operands of a call, the first of the highest rank decides what the result is.
    rank_: ClassVar[int]
    __hash__ = None  # type: ignore[assignment]

    @property
    def size_(self) -> Dim:
        """The number of rows."""
        raise NotImplementedError

    def as_array_(self) -> TracedArray:
        """What `np.asarray` gives."""
        raise NotImplementedError

    def elementwise_(self, function: Callee, operands: Sequence[object]) -> Any:
        """Applies `function` to the values of the operands, of which this is one, and labels the result."""
        self.refuse_("arithmetic")

    def map_(self, function: Callee) -> Any:
        """Applies `function` to the values, and keeps the labels."""
        self.refuse_("arithmetic")

    def ufunc_(self, function: Callee, operands: Sequence[object]) -> Any:
        """Like `elementwise_`, for a ufunc that is not an operator."""
        return self.elementwise_(function, operands)

    def operate_(self, name: str, operands: Sequence[object]) -> Any:
        """Traces the operator `name`, such as "add"."""
        function = functools.partial(arithmetic.operate, name)
        return self.map_(function) if len(operands) == 1 else self.elementwise_(function, operands)

    def has_label_(self, name: str) -> bool:
        """Whether `name`, which the class does not define, is an attribute of this object."""
        return False

    def counted_(self) -> Counted | None:
        return None

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        self.refuse_("leaving the trace")

    def has_attribute_(self, name: str) -> bool:
        # Whether an accessor exists depends on the dtype, and private attributes are mostly the instance's.
        if name in ("str", "dt", "cat", "sparse", "list", "struct") or (name[:1] == "_" and name[:2] != "__"):
            self.refuse_(f"`{name}`")
        return instances_have(self.stands_for_, name) or self.has_label_(name)

    def refuse_(self, what: str) -> NoReturn:
        refuse(f"{what} cannot be traced on this {self.stands_for_.__name__}")

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if name.startswith("__"):
            raise AttributeError(name)
        if not self.has_attribute_(name):
            raise no_attribute(self.stands_for_, name)
        return self.refuse_(f"`{name}`") if hasattr(self.stands_for_, name) else self[name]

    def __setattr__(self, name: str, value: object) -> None:
        if not getattr(getattr(type(self), name, None), "fset", None):
            self.refuse_(f"setting `{name}`")
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self.refuse_("deleting an attribute")

    def __getitem__(self, key: object) -> Any:
        self.refuse_("indexing")

    def __reversed__(self) -> Any:
        self.refuse_("`reversed`")

    def __len__(self) -> Any:
        return from_dim(self.size_)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.counted_() or self.refuse_("iteration"))

    def __bool__(self) -> bool:
        advice = "Use a.empty, a.bool(), a.item(), a.any() or a.all()."
        raise ValueError(f"The truth value of a {self.stands_for_.__name__} is ambiguous. {advice}")

    def __repr__(self) -> str:
        self.refuse_("making text")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        self.refuse_("a conversion outside NumPy's functions")

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: object, **kwargs: object) -> Any:
        return dispatch.call(ufunc if how == "__call__" else getattr(ufunc, how), *args, **kwargs)

    def override_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
        if handler := HANDLERS.get(np.ufunc if is_ufunc else dispatch.key_of(function)):
            return handler(function, *args, **kwargs)
        self.refuse_(name_of(function))

    @property
    def shape(self) -> tuple[Any, ...]:
        return (from_dim(self.size_),)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return from_dim(self.size_)

    @property
    def empty(self) -> Any:
        return self.size == 0

    def astype(self, dtype: object) -> Any:
        return self.map_(functools.partial(arithmetic.converted, dtype=numeric_dtype(dtype)))

    if TYPE_CHECKING:
        # The operators are set on the class at the end of this file.
        def __and__(self, other: object) -> Any: ...
        def __invert__(self) -> Any: ...
        def __abs__(self) -> Any: ...


def leader(operands: object) -> PandasObject:
    return max((x for x in leaves(operands) if isinstance(x, PandasObject)), key=lambda x: x.rank_)


def operate(name: str, *operands: object) -> Any:
    """Traces an operator that has a pandas object among its operands."""
    given = [dispatch.mapped(current().plain, x) for x in operands]
    if name in arithmetic.UNBOXING:
        given = list(map(arithmetic.unboxed, given))
    return decided(lambda *chosen: leader(chosen).operate_(name, chosen), *given)


def _operator(name: str, reflected: bool = False) -> Callee:
    return lambda *operands: operate(name, *(operands[::-1] if reflected else operands))


for _name in [*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS]:
    setattr(PandasObject, f"__{_name}__", _operator(_name))
for _name in BINARY_OPERATORS:
    setattr(PandasObject, f"__r{_name}__", _operator(_name, reflected=True))
