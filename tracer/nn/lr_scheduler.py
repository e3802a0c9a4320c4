"""Schedules for the learning rate, with Gluon's arguments. Each is a function of the number of the update, from 1."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tracer.nn.layers.basic import require_count

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


def __dir__() -> list[str]:
    return __all__


class LRScheduler:
    """The base of the schedules, which keeps the learning rate constant after an optional warm-up.

    A schedule is called with the number of an update, counted from 1, and returns its rate. A subclass defines
    `__call__(num_update)`. Give it to a `Trainer` as the setting "lr_scheduler".

    Args:
        base_lr: The rate at the start, after any warm-up.
        warmup_steps: The update at which the warm-up is over.
        warmup_begin_lr: The rate from which the warm-up starts.
        warmup_mode: With "linear" the rate rises evenly to `base_lr`, and with "constant" it stays at
            `warmup_begin_lr`.

    Attributes:
        base_lr: The rate after the warm-up, which may be set.

    Example:
        >>> schedule = nn.lr_scheduler.LRScheduler(base_lr=1.0, warmup_steps=4)
        >>> [schedule(n) for n in range(1, 6)]
        [0.25, 0.5, 0.75, 1.0, 1.0]
    """

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0.0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_mode not in ("linear", "constant"):
            raise ValueError(f"warmup_mode is 'linear' or 'constant', not {warmup_mode!r}")
        if warmup_steps < 0:
            raise ValueError(f"warmup_steps is at least 0, not {warmup_steps!r}")
        self.base_lr, self.warmup_steps = float(base_lr), int(warmup_steps)
        self.warmup_begin_lr, self.warmup_mode = float(warmup_begin_lr), warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        """Computes a rate of the warm-up, for a subclass to use.

        Args:
            num_update: The number of an update before `warmup_steps`.

        Returns:
            The rate.
        """
        share = num_update / max(self.warmup_steps, 1) if self.warmup_mode == "linear" else 0.0
        return self.warmup_begin_lr + (self.base_lr - self.warmup_begin_lr) * share

    def __call__(self, num_update: int) -> float:
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr


def _require_factor(factor: float) -> float:
    if not 0 <= factor <= 1:
        raise ValueError(f"the factor is between 0 and 1, not {factor!r}")
    return float(factor)


class FactorScheduler(LRScheduler):
    """Multiplies the rate by a factor at regular intervals.

    Args:
        step: The number of updates in an interval.
        factor: A number between 0 and 1.
        stop_factor_lr: The rate below which it does not fall.
        base_lr: The rate at the start, after any warm-up.
        **warmup: `warmup_steps`, `warmup_begin_lr` and `warmup_mode`, as for `LRScheduler`.

    Example:
        >>> schedule = nn.lr_scheduler.FactorScheduler(step=2, factor=0.5, base_lr=1.0)
        >>> [schedule(n) for n in range(1, 6)]
        [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    def __init__(
        self, step: int, factor: float = 1.0, stop_factor_lr: float = 1e-8, base_lr: float = 0.01, **warmup: Any
    ) -> None:
        super().__init__(base_lr, **warmup)
        self.step, self.factor = require_count(step, "step"), _require_factor(factor)
        self.stop_factor_lr = float(stop_factor_lr)

    def _after_warmup(self, num_update: int) -> float:
        rate = self.base_lr * self.factor ** (max(num_update - 1, 0) // self.step)
        return max(rate, min(self.stop_factor_lr, self.base_lr))


class MultiFactorScheduler(LRScheduler):
    """Multiplies the rate by a factor after each of the listed updates.

    Args:
        step: The numbers of those updates, in rising order.
        factor: A number between 0 and 1.
        base_lr: The rate at the start, after any warm-up.
        **warmup: `warmup_steps`, `warmup_begin_lr` and `warmup_mode`, as for `LRScheduler`.

    Example:
        >>> schedule = nn.lr_scheduler.MultiFactorScheduler(step=[1, 4], factor=0.5, base_lr=1.0)
        >>> [schedule(n) for n in range(1, 6)]
        [1.0, 0.5, 0.5, 0.5, 0.25]
    """

    def __init__(self, step: Sequence[int], factor: float = 1.0, base_lr: float = 0.01, **warmup: Any) -> None:
        super().__init__(base_lr, **warmup)
        self.step, self.factor = tuple(require_count(n, "a step") for n in step), _require_factor(factor)
        if any(a >= b for a, b in itertools.pairwise(self.step)):
            raise ValueError(f"the steps increase, unlike {list(step)}")

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr * self.factor ** sum([num_update > n for n in self.step])


class _Falling(LRScheduler):
    def __init__(self, max_update: int, base_lr: float = 0.01, final_lr: float = 0.0, **warmup: Any) -> None:
        super().__init__(base_lr, **warmup)
        self.max_update, self.final_lr = require_count(max_update, "max_update"), float(final_lr)
        if max_update <= self.warmup_steps:
            raise ValueError(f"max_update is more than the {self.warmup_steps} steps of the warm-up, not {max_update}")

    def _share_left(self, progress: float) -> float:
        raise NotImplementedError

    def _after_warmup(self, num_update: int) -> float:
        progress = min((num_update - self.warmup_steps) / (self.max_update - self.warmup_steps), 1.0)
        return self.final_lr + (self.base_lr - self.final_lr) * self._share_left(progress)


class PolyScheduler(_Falling):
    """Lowers the rate as a power of the share of the updates that is left.

    Args:
        max_update: The update at which the fall ends. It must come after the warm-up.
        base_lr: The rate at the start, after any warm-up.
        pwr: The power. With 1, the rate falls in a straight line.
        final_lr: The rate from then on.
        **warmup: `warmup_steps`, `warmup_begin_lr` and `warmup_mode`, as for `LRScheduler`.

    Example:
        >>> schedule = nn.lr_scheduler.PolyScheduler(max_update=4, base_lr=1.0, pwr=1)
        >>> [schedule(n) for n in range(1, 6)]
        [0.75, 0.5, 0.25, 0.0, 0.0]
    """

    def __init__(
        self, max_update: int, base_lr: float = 0.01, pwr: float = 2, final_lr: float = 0.0, **warmup: Any
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, **warmup)
        self.power = float(pwr)

    def _share_left(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class CosineScheduler(_Falling):
    """Lowers the rate along half a period of a cosine.

    Args:
        max_update: The update at which the fall ends. It must come after the warm-up.
        base_lr: The rate at the start, after any warm-up.
        final_lr: The rate from then on.
        **warmup: `warmup_steps`, `warmup_begin_lr` and `warmup_mode`, as for `LRScheduler`.

    Example:
        >>> schedule = nn.lr_scheduler.CosineScheduler(max_update=4, base_lr=1.0)
        >>> [round(schedule(n), 2) for n in range(1, 6)]
        [0.85, 0.5, 0.15, 0.0, 0.0]
    """

    def _share_left(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
