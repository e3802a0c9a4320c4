"""`datetime64` and `timedelta64`, held as int64 counts of their unit, and the conversions between units."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from tracer.frontend.core.dispatch import NoLowering
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.values import Tensor
from tracer.frontend.dtypes.encoded import Encoded
from tracer.frontend.numpy.basics.operands import BEFORE_2_5, require, tensor
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType

NAT = np.int64(-(2**63))
_DAYS, _MONTHS = np.dtype("M8[D]"), np.dtype("M8[M]")
# The length of each unit: in seconds, and for those of the calendar, in months.
_SECONDS = {"W": Fraction(604800), "D": Fraction(86400), "h": Fraction(3600), "m": Fraction(60)}
_SECONDS |= {unit: Fraction(1, 1000**n) for n, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])}
_CALENDAR = {"Y": Fraction(12), "M": Fraction(1)}
# The calendar repeats after 400 years. Its arithmetic is simplest in years that begin in March, and so end with the
# leap day. These count from 1 March of the year 0 to 1 January 1970.
_CYCLE_DAYS, _EPOCH_DAYS, _EPOCH_MONTHS = 146_097, 719_468, 1970 * 12 - 2


class Time(Encoded):
    lowerings_: ClassVar[dict[Any, Callable[..., Any]]] = {}
    rank_ = 1

    @staticmethod
    def word_(dtype: DType) -> DType | None:
        return INT64 if dtype.kind in "mM" else None

    @classmethod
    def from_number_(cls, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype.kind == "c" or (dtype.kind == "M" and np.datetime_data(dtype)[0] == "generic"):
            raise NoLowering(f"a conversion to {dtype}")
        return truncated(x) if x.dtype.kind == "f" else tensor(x, INT64)

    def to_(self, dtype: DType) -> Tensor:
        ticks = self.plain_
        if dtype.kind in "biuf" and dtype.isbuiltin == 1 and dtype != np.float16:
            return tensor(ticks, dtype)
        if dtype.kind != self.dtype.kind or np.datetime_data(dtype)[0] == "generic":
            raise NoLowering(f"a conversion to {dtype}")
        if np.datetime_data(self.dtype)[0] == "generic":
            return ticks
        # NumPy's own error for units that are too far apart.
        np.zeros(1, self.dtype).astype(dtype)
        return or_nat(ticks == NAT, _in_unit(select(ticks == NAT, 0, ticks), self.dtype, dtype))

    def specimen_(self) -> Any:
        # It is the only date that needs no unit.
        made = np.full((1,) * self.ndim, NAT).view(self.dtype)
        return made if self.is_array_ else made[()]

    def truth_(self) -> Tensor:
        if not self.is_array_ and self.dtype.kind == "M":
            return super().truth_()  # type: ignore[no-any-return]
        return tensor(self.plain_, BOOL)


def or_nat(is_missing: Any, ticks: Any) -> Tensor:
    return select(is_missing, NAT, ticks)


def truncated(x: Tensor) -> Tensor:
    """Floats as ticks. Those that are not finite, or too large, become NaT."""
    fits = abs(tensor(x, FLOAT64)) < 2.0**63
    return or_nat(~fits, tensor(select(fits, x, 0), INT64))


def quotient(a: Any, b: Any) -> Any:
    """`a / b` rounded towards zero, as in C."""
    return (a - np.fmod(a, b)) // b


def require_no_overflow(estimate: Callable[[], Any]) -> None:
    """Leaves to NumPy a call in which ticks come near the end of int64, since from 2.5 on it may raise for that."""
    if not BEFORE_2_5:
        require(~(abs(estimate()) > 0.999999 * 2.0**63), Deoptimize("a time comes near the end of its range"))


def _in_unit(ticks: Tensor, old: DType, new: DType) -> Any:
    (unit, count), (new_unit, new_count) = np.datetime_data(old), np.datetime_data(new)
    for lengths in (_SECONDS, _CALENDAR):
        if unit in lengths and new_unit in lengths:
            return _scaled(ticks, lengths[unit] * count / (lengths[new_unit] * new_count))
    if old.kind == "m":
        raise NoLowering("a conversion between months or years and other units")
    if unit in _CALENDAR:
        return _in_unit(_first_day(_in_unit(ticks, old, _MONTHS)), _DAYS, new)
    per_day = _SECONDS["D"] / (_SECONDS[unit] * count)
    if per_day >= 2**63:
        raise NoLowering(f"a conversion to {new}")
    return _in_unit(_month_of(ticks * per_day.denominator // per_day.numerator), _MONTHS, new)


def _scaled(ticks: Tensor, factor: Fraction) -> Any:
    """`ticks * factor`, rounded down."""
    up, down = factor.as_integer_ratio()
    if max(up, down) >= 2**63:
        raise NoLowering("units that are this far apart")
    require_no_overflow(lambda: tensor(ticks, FLOAT64) * float(up))
    product = ticks * up
    if down == 1:
        return product
    # NumPy subtracts before it divides, which wraps at the very start of the range.
    lowered = select(ticks < 0, product - (down - 1), product)
    return select(lowered < 0, lowered + (down - 1), lowered) // down


def _days_before(years: Any) -> Any:
    """The number of days in so many years, counted from March of the year 0."""
    return years * 365 + years // 4 - years // 100 + years // 400


def _first_day(months: Any) -> Any:
    """The day on which a month begins. From March on, each five months have 153 days."""
    year, month = np.divmod(months + _EPOCH_MONTHS, 12)
    return _days_before(year) + (153 * month + 2) // 5 - _EPOCH_DAYS


def _month_of(days: Any) -> Any:
    cycle, day = np.divmod(days + _EPOCH_DAYS, _CYCLE_DAYS)
    # In quarters of a day, all centuries of a cycle are equally long, and so are all years of a century.
    century, quarters = np.divmod(4 * day + 3, _CYCLE_DAYS)
    year, quarters = np.divmod(quarters | 3, 4 * 365 + 1)
    return (cycle * 400 + century * 100 + year) * 12 + (5 * (quarters // 4) + 2) // 153 - _EPOCH_MONTHS
