"""Updates parameters from their gradients."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracer.api.decorator import function
from tracer.api.function import Function
from tracer.autograd.modes import changed
from tracer.autograd.parameters import losses_and_gradients
from tracer.nn import devices, optimizers, saving
from tracer.nn.deferred_init import on_real
from tracer.nn.files import FileName
from tracer.nn.lr_scheduler import LRScheduler
from tracer.nn.parameter import Parameter

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

# Below this many numbers, NumPy updates them in less time than compiling would ever save.
_WORTH_COMPILING = 50_000


class Trainer:
    """`optimizer` is "sgd", "adam", "adamw" or "rmsprop". `optimizer_params` has settings, such as "learning_rate"."""

    def __init__(self, params: Any, optimizer: str, optimizer_params: Mapping[str, Any] | None = None) -> None:
        given = list(params.values() if hasattr(params, "values") else params if np.iterable(params) else [])
        if not given or not all(isinstance(parameter, Parameter) for parameter in given):
            raise TypeError("a Trainer takes one Parameter or more, such as net.collect_params()")
        if not isinstance(optimizer, str) or optimizer.lower() not in optimizers.BY_NAME:
            raise ValueError(f"the optimizer is one of {list(optimizers.BY_NAME)}, not {optimizer!r}")
        if not isinstance(optimizer_params, Mapping | None):
            raise TypeError(f"the settings are a dict, such as {{'learning_rate': 0.1}}, not {optimizer_params!r}")
        self._parameters = list(dict.fromkeys(given))
        self.optimizer = optimizers.BY_NAME[optimizer.lower()](**(settings := optimizer_params or {}))
        if "learning_rate" in settings:
            self.optimizer._rebase(self.optimizer.learning_rate)
        elif isinstance(schedule := self.optimizer.lr_scheduler, LRScheduler):
            self.optimizer.learning_rate = schedule.base_lr
        self._states: list[Any] = [None] * len(self._parameters)
        self._compiled_update = function(_update)

    @property
    def learning_rate(self) -> float:
        """That of the next update."""
        return float(self.optimizer._next_rate())

    def set_learning_rate(self, rate: float) -> None:
        """Nothing is compiled again."""
        if self.optimizer.lr_scheduler is not None:
            raise ValueError("the trainer's lr_scheduler decides the rate; set its base_lr, or the scheduler to None")
        self.optimizer.learning_rate = float(rate)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Updates from the gradients of the last `backward()`, divided by `batch_size`.

        For a parameter that it did not reach the gradient is zero; with `ignore_stale_grad`, that one is left alone.
        """
        if not batch_size > 0:
            raise ValueError(f"the batch size is a positive number, not {batch_size!r}")
        gradients = self._new_gradients(warns=not ignore_stale_grad)
        if ignore_stale_grad:
            # A compiled call gives zeros to the side of a branch that it did not take.
            gradients = [g if g is not None and g.any() else None for g in gradients]
        if all(g is None for g in gradients) and not ignore_stale_grad:
            raise RuntimeError("no gradient is new since the last step; call backward() on a recorded loss first")
        is_large = sum(g.size for g in gradients if g is not None) >= _WORTH_COMPILING
        with changed(recording=False):
            (self._compiled_update if is_large else _update)(self, gradients, float(batch_size), ignore_stale_grad)
        overwritten: set[int] = set()
        for p in self._parameters:
            p._is_spent = p._is_fresh or (p._is_spent and not p._is_set_by_hand)
            p._is_fresh, p._lent, p._overwritten = False, None, overwritten

    def _new_gradients(self, warns: bool) -> list[Any]:
        own = {id(p): p for p in self._parameters}
        fresh = [p for p in own.values() if p._is_fresh and p.grad_req != "null"]
        # Losses with no parameter in common may each have had their `backward()`.
        stale = [p for p in fresh if p.grad_req == "write" and not own.keys().isdisjoint(p._overwritten or ())]
        if stale and warns:
            message = f"the gradient of {stale[0].name} counts as zero: a later backward() overwrote others, but not it"
            warnings.warn(f"{message}. To sum gradients, set grad_req to 'add'", stacklevel=3)
        for p in stale:
            p._is_fresh = False
        return [p._new_gradient(bool(fresh)) for p in self._parameters]

    def compile(self, net: Callable[..., Any], loss: Callable[..., Any] | None = None, **settings: Any) -> Function:
        """Forward, backward and update as one graph: `step(x, y)` trains on `loss(net(x), y)`, and returns that.

        Without `loss`, `net` is any function from the step's arguments to the loss of each sample.
        `settings` are those of `tracer.function`.
        """

        def training_step(*batch: object) -> Any:
            if loss is not None and len(batch) < 2:
                raise TypeError("a training step takes the network's inputs, and then the labels")
            losses, gradients = losses_and_gradients(
                lambda: net(*batch) if loss is None else loss(net(*batch[:-1]), batch[-1]), self._parameters
            )
            if all([g is None for g in gradients]):
                raise ValueError("the loss depends on none of the trainer's parameters")
            if not losses.size:
                raise ValueError("the batch is empty")
            _update(self, gradients, losses.shape[0] if losses.ndim else 1, False)
            return losses

        return function(training_step, **{"providers": devices.providers_of(self._parameters), **settings})

    def save_states(self, fname: FileName) -> None:
        """Writes the optimizer's settings and moments as a safetensors file, whole or not at all."""
        saving.save_states(self, fname)

    def load_states(self, fname: FileName) -> None:
        """Reads what `save_states` wrote, the learning rate too. If anything does not fit, nothing changes."""
        saving.load_states(self, fname)

    def _make_states(self) -> None:
        for n, parameter in enumerate(self._parameters):
            state, data = self._states[n], parameter._data
            if (
                data is not None
                and parameter.grad_req != "null"
                and (not state or state[0].dtype != self.optimizer._state_dtype(data))
            ):
                self._states[n] = self.optimizer._new_state(data)

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_compiled_update"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _compiled_update=function(_update))


def _update(trainer: Trainer, gradients: list[Any], batch_size: float, skips_stale: bool) -> None:
    on_real(trainer, "_make_states")
    optimizer, own = trainer.optimizer, trainer._parameters
    trained = [n for n, p in enumerate(own) if p.grad_req != "null" and p._is_ready]
    trained = [n for n in trained if not skips_stale or gradients[n] is not None]
    scale = optimizer.rescale_grad / batch_size
    scaled = [np.zeros_like(own[n]._data) if gradients[n] is None else gradients[n] * scale for n in trained]
    common_rate = optimizer._next_rate()
    optimizer._updates[...] += 1
    for n, gradient in zip(trained, optimizer._clipped(scaled)):
        weight, rate = own[n]._data, common_rate * own[n].lr_mult
        if optimizer._decays:
            gradient = optimizer._decayed(weight, gradient, optimizer.wd * own[n].wd_mult, rate)
        optimizer._move(weight, gradient, trainer._states[n], rate)
