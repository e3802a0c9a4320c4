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
    """The mean over all axes but the batch's, times `weight`."""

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
    """Half the squared error."""

    def forward(self, pred: ArrayLike, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        pred = F.as_floats(pred)
        return self._per_sample(np.square(pred - _shaped_like(label, pred)) * 0.5, sample_weight)


class L1Loss(Loss):
    def forward(self, pred: ArrayLike, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        pred = F.as_floats(pred)
        return self._per_sample(np.abs(pred - _shaped_like(label, pred)), sample_weight)


class HuberLoss(Loss):
    """The squared error over `2 * rho` up to an error of `rho`, and from there the absolute error less `rho / 2`."""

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
    """Labels lie between 0 and 1. The predictions are logits, or with `from_sigmoid`, probabilities.

    `pos_weight` multiplies the loss of the positive side. It broadcasts along the last axis, that of the classes.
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
    """Labels are class numbers, or without `sparse_label`, distributions.

    As in Gluon, `from_logits` says that the predictions are log-probabilities already.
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
