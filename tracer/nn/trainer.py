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
    """Updates parameters from their gradients.

    Every optimizer takes these settings, which apply to a gradient in this order:

    - `rescale_grad` (1) multiplies it, along with the division by the batch size.
    - `clip_gradient` (None) bounds each element.
    - `clip_global_norm` (None) bounds the length of all gradients together.
    - `wd` (0) is the weight decay, which adds `wd * weight`.
    - `learning_rate` scales the update. An `lr_scheduler` may decide it, which is one from `nn.lr_scheduler` or any
      function from the number of an update, counted from 1, to its rate. That function is compiled into the step. Given
      both, the trainer uses its own copy of an `LRScheduler`, with the rate as `base_lr`.

    The optimizers have these defaults and further settings:

    - "sgd" has `learning_rate` (0.01) and `momentum` (0).
    - "adam" has `learning_rate` (0.001), `beta1` (0.9), `beta2` (0.999) and `epsilon` (1e-8).
    - "adamw" is like "adam", but its `wd`, which is still 0 unless you set it, shrinks the weights directly.
    - "rmsprop" has `learning_rate` (0.001), `gamma1` (0.9, PyTorch's `alpha`), `epsilon` (1e-8) and `centered` (False).
      If it is centered, its steps have the momentum `gamma2` (0.9).

    The moments of float16 weights are kept in float32. A trainer can be pickled for the same release to read. Pickle it
    in one call with its network, as `(net, trainer)`, or it comes back with parameters of its own.

    Args:
        params: The parameters to train, usually `net.collect_params()`.
        optimizer: "sgd", "adam", "adamw" or "rmsprop".
        optimizer_params: The settings by name.

    Attributes:
        optimizer: An object with the settings as attributes, and `num_update`, the number of updates so far.

    Raises:
        ValueError: The optimizer is unknown, or a setting is out of its range.

    Example:
        >>> net = nn.Dense(1, use_bias=False)
        >>> net.initialize("zeros")
        >>> trainer = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5})
        >>> with autograd.record():
        ...     losses = nn.L2Loss()(net(np.ones((4, 1))), np.full(4, 3.0))
        >>> losses.backward()
        >>> trainer.step(4)
        >>> net.weight.data()
        array([[1.5]], dtype=float32)
    """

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
        """The rate of the next update."""
        return float(self.optimizer._next_rate())

    def set_learning_rate(self, rate: float) -> None:
        """Changes the learning rate. Nothing is compiled again.

        Args:
            rate: The new rate.

        Raises:
            ValueError: The trainer has an `lr_scheduler`.
        """
        if self.optimizer.lr_scheduler is not None:
            raise ValueError("the trainer's lr_scheduler decides the rate; set its base_lr, or the scheduler to None")
        self.optimizer.learning_rate = float(rate)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Updates the parameters from the gradients that `backward()` gave them.

        A parameter that the loss did not reach has a zero gradient, and one whose `grad()` you wrote to has what you
        wrote.

        After several calls of `backward()`, a parameter that only an earlier one reached keeps that gradient. But if a
        later call overwrote other gradients of that earlier one in this trainer, it has zero, with a warning. To sum
        the gradients of several losses, set `grad_req` to "add".

        Args:
            batch_size: What to divide the gradients by, since `backward()` sums over the samples.
            ignore_stale_grad: Whether to leave alone each parameter whose gradient is all zeros, which momentum or
                weight decay would otherwise move.

        Raises:
            RuntimeError: No gradient is new since the last step, and `ignore_stale_grad` is False.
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
        """Compiles the forward pass, the backward pass and the update as one function.

        The function runs blocks in training mode, divides the gradients by the length of the losses, and does not set
        `param.grad()`. If the losses are computed from `float(x)`, `item()` or `tolist()` of an array with a gradient,
        it runs uncompiled with a `FallbackWarning`.

        Args:
            net: The network. Without `loss`, it is any function from the step's arguments to the loss of each sample.
            loss: A function of the network's output and the labels.
            **settings: Those of `tracer.function`, such as `strict=True`.

        Returns:
            A decorated function. `step(x, y)` trains on `loss(net(x), y)` and returns those losses.

        Example:
            >>> net = nn.Dense(1, use_bias=False)
            >>> net.initialize("zeros")
            >>> step = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5}).compile(net, nn.L2Loss())
            >>> [step(np.ones((1, 1)), np.array([4.0])).item() for _ in range(3)]
            [8.0, 2.0, 0.5]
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
        """Writes the optimizer's state as a safetensors file, whole or not at all.

        The file has the settings, the learning rate among them, the number of updates, and the moments under each
        parameter's position in the trainer, such as "0.mean". Its format has a version, as that of
        `Block.save_parameters` does. A schedule is code and is not stored, so give it to the new trainer again.

        Args:
            fname: The path of the file.
        """
        saving.save_states(self, fname)

    def load_states(self, fname: FileName) -> None:
        """Reads what `save_states` wrote. Load the network's parameters first.

        The stored learning rate replaces this trainer's, and becomes the `base_lr` of its own copy of an `LRScheduler`.

        Args:
            fname: The path of the file.

        Raises:
            ValueError: The file is for another optimizer or other parameters, or has a later format. Nothing has
                changed then.
        """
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
