"""Losses, one for each sample, as in Gluon."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from tracer.nn import operators as F
from tracer.nn.block import HybridBlock, Naming

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

__all__ = [
    "HuberLoss",
    "L1Loss",
    "L2Loss",
    "Loss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
]


def __dir__() -> list[str]:
    return __all__


def _running_products(shape: Sequence[int]) -> list[Any]:
    products = [1]
    for size in shape:
        products.append(products[-1] * size)
    return products


def _differ_by_ones(shape: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two shapes are the same but for axes of size 1.

    It compares running products, since dropping the sizes that are 1 would tie a trace to the size of the batch.
    """
    own, others = _running_products(shape), _running_products(other)
    has_own = all([any([a == b for b in others]) for a in own])
    return has_own and all([any([a == b for a in own]) for b in others]) and own[-1] == others[-1]


def _shaped_like(label: ArrayLike, pred: F.AnyArray, what: str = "labels") -> Any:
    """`label` in the shape of `pred`. It is never broadcast, which would pair each prediction with each label."""
    label = F.as_input(label, pred.dtype)
    if label.shape == pred.shape:
        return label
    if not _differ_by_ones(label.shape, pred.shape):
        raise ValueError(f"the {what} have shape {label.shape}, but the predictions have shape {pred.shape}")
    return label.reshape(pred.shape)


class Loss(HybridBlock):
    """The base of the losses, which are blocks that give one value for each sample.

    A loss is called as `loss(pred, label, sample_weight=None)`, and takes the mean over all axes but the batch's.
    `sample_weight` is a vector with a weight for each sample, or an array that broadcasts to weight each element.

    Labels are never broadcast, since that would pair each prediction with each label. If their shape differs from the
    right one by more than axes of size 1, the call raises `ValueError`.

    Args:
        weight: A factor on the loss.
        batch_axis: The axis of the samples.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> loss = nn.L1Loss()
        >>> isinstance(loss, nn.loss.Loss)
        True
        >>> loss(np.ones((2, 3)), np.zeros((2, 3)), np.array([1, 10]))
        array([ 1., 10.])
    """

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **naming: Unpack[Naming]) -> None:
        super().__init__(**naming)
        self._weight, self._batch_axis = weight, batch_axis

    def _lined_up(self, weights: F.AnyArray, losses: F.AnyArray) -> Any:
        """Sample weights, shaped so that broadcasting pairs each loss with its own weight."""
        if weights.ndim == 1:
            weights = F.along(weights, self._batch_axis, losses.ndim)
        elif weights.ndim > losses.ndim:
            return _shaped_like(weights, losses, "sample weights")
        if not all([have == want or have == 1 for have, want in zip(weights.shape[::-1], losses.shape[::-1])]):
            raise ValueError(f"sample_weight has shape {weights.shape}, but the losses have shape {losses.shape}")
        return weights

    def _per_sample(self, losses: F.AnyArray, sample_weight: ArrayLike | None) -> Any:
        if sample_weight is not None:
            losses = losses * self._lined_up(F.as_input(sample_weight, losses.dtype), losses)
        losses = losses if self._weight is None else losses * self._weight
        others = tuple([axis for axis in range(losses.ndim) if axis != self._batch_axis % losses.ndim])
        return losses.mean(axis=others) if others else losses


class L2Loss(Loss):
    """Half the squared error. `nn.loss.Loss` says how to call it.

    Args:
        weight: A factor on the loss.
        batch_axis: The axis of the samples.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.L2Loss()(np.array([1.0, 4.0]), np.array([1.0, 1.0]))
        array([0. , 4.5])
    """

    def forward(self, pred: ArrayLike, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        pred = F.as_floats(pred)
        return self._per_sample(np.square(pred - _shaped_like(label, pred)) * 0.5, sample_weight)


class L1Loss(Loss):
    """The absolute error. `nn.loss.Loss` says how to call it.

    Args:
        weight: A factor on the loss.
        batch_axis: The axis of the samples.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.L1Loss()(np.array([1.0, 4.0]), np.array([1.0, 1.0]))
        array([0., 3.])
    """

    def forward(self, pred: ArrayLike, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        pred = F.as_floats(pred)
        return self._per_sample(np.abs(pred - _shaped_like(label, pred)), sample_weight)


class HuberLoss(Loss):
    """A loss that is quadratic for small errors and linear for large ones, so that outliers count for less.

    It is `error**2 / (2 * rho)` up to an error of `rho`, and `abs(error) - rho / 2` from there. `nn.loss.Loss` says how
    to call it.

    Args:
        rho: The positive error at which it turns linear.
        weight: A factor on the loss.
        batch_axis: The axis of the samples.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.HuberLoss()(np.array([0.5, 10.0]), np.zeros(2))
        array([0.125, 9.5  ])
    """

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **naming: Unpack[Naming]
    ) -> None:
        super().__init__(weight, batch_axis, **naming)
        if not rho > 0:
            raise ValueError(f"rho is a positive number, not {rho!r}")
        self._rho = float(rho)

    def forward(self, pred: ArrayLike, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        pred = F.as_floats(pred)
        error = pred - _shaped_like(label, pred)
        losses = np.where(np.abs(error) > self._rho, np.abs(error) - self._rho / 2, error * error * (0.5 / self._rho))
        return self._per_sample(losses, sample_weight)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The loss for answers of yes or no, whose labels lie between 0 and 1.

    It is called as `loss(pred, label, sample_weight=None, pos_weight=None)`. `pos_weight` multiplies the loss of the
    positive side, and broadcasts along the last axis, that of the classes. `nn.loss.Loss` explains the rest.
    `nn.loss.SigmoidBCELoss` is another name for it.

    Args:
        from_sigmoid: Whether the predictions are probabilities. By default they are scores before a sigmoid.
        weight: A factor on the loss.
        batch_axis: The axis of the samples.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> nn.SigmoidBinaryCrossEntropyLoss()(np.array([0.0, 3.0]), np.array([1, 1])).round(3)
        array([0.693, 0.049])
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **naming: Unpack[Naming]
    ) -> None:
        super().__init__(weight, batch_axis, **naming)
        self._from_sigmoid = from_sigmoid

    def forward(
        self,
        pred: ArrayLike,
        label: ArrayLike,
        sample_weight: ArrayLike | None = None,
        pos_weight: ArrayLike | None = None,
    ) -> Any:
        pred = F.as_floats(pred)
        label = _shaped_like(label, pred)
        if self._from_sigmoid:
            # As in Gluon, this keeps the loss of a certain and wrong prediction finite.
            least = max(1e-12, float(np.finfo(pred.dtype).tiny))
            if_positive, if_negative = -np.log(pred + least), -np.log(1 - pred + least)
        else:
            if_positive, if_negative = F.softrelu(-pred), F.softrelu(pred)
        if pos_weight is not None:
            if_positive = if_positive * np.broadcast_to(F.as_input(pos_weight, pred.dtype), pred.shape)
        return self._per_sample(label * if_positive + (1 - label) * if_negative, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """The loss for choosing one of several classes, from a score for each.

    `nn.loss.Loss` says how to call it. Class numbers may be floats, but one that is not whole raises `ValueError`.
    `nn.loss.SoftmaxCELoss` is another name for it.

    Args:
        axis: The axis of the classes.
        sparse_label: Whether the labels are class numbers. Otherwise they are distributions over the classes.
        from_logits: Whether the predictions are log-probabilities already, as this name means in Gluon. Leave it False
            for the raw output of a layer.
        weight: A factor on the loss.
        batch_axis: The axis of the samples.
        **naming: `prefix` and `params`, as for `Block`.

    Example:
        >>> scores = np.array([[3.0, 0.0], [3.0, 0.0]])
        >>> nn.SoftmaxCrossEntropyLoss()(scores, np.array([0, 1])).round(3)
        array([0.049, 3.049])
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(weight, batch_axis, **naming)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def forward(self, pred: ArrayLike, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        pred, label = F.as_floats(pred), F.as_input(label)
        logs = pred if self._from_logits else F.log_softmax(pred, self._axis)
        if sample_weight is not None and 1 < np.ndim(sample_weight) == pred.ndim - 1:
            # One for each label: the losses still have the axis of the classes.
            sample_weight = np.expand_dims(sample_weight, self._axis)
        if not self._sparse_label:
            return self._per_sample(-(logs * _shaped_like(label, pred)).sum(self._axis, keepdims=True), sample_weight)
        places = tuple([size for axis, size in enumerate(pred.shape) if axis != self._axis % pred.ndim])
        is_flat = label.ndim == 1 and label.size * pred.shape[self._axis] == pred.size
        if not is_flat and not _differ_by_ones(label.shape, places):
            raise ValueError(
                f"labels of shape {label.shape} do not give one class for each prediction in shape {pred.shape}; "
                "distributions need sparse_label=False"
            )
        return self._per_sample(-F.pick(logs, label, self._axis, True), sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss
