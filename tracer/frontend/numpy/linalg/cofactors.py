"""The gradient of a determinant. The plain rule needs an inverse, which a singular matrix lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.frontend.core.trace import current, emit
from tracer.frontend.core.values import Tensor, result
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.custom_gradients import held, with_pullback
from tracer.frontend.numpy.basics.folds import either
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir.graph import FLOAT64, Value


def determinant(matrices: Value) -> Value:
    a, det = result(matrices), result(emit("det", matrices))

    def backward(g: Tensor) -> list[Any]:
        is_singular = _per_element(det == 0)
        cofactors = either(
            is_singular.any(),
            lambda: _by_neighbours(a, is_singular),
            # With the outer `det`, a second derivative would use the plain rule for singular matrices too.
            lambda: _by_inverse(a, result(emit("det", matrices))),
        )
        return [_per_element(g) * cofactors]

    return with_pullback([det], [a], backward)[0].value


def _per_element(x: Tensor) -> Tensor:
    return result(current().reshape(x.value, (*x.dims, 1, 1)))


def _identity(a: Tensor) -> Tensor:
    index = positions(a.dims[-1])
    return result(spread(tensor(index[:, None] == index, FLOAT64).value, a.dims))


def _by_inverse(a: Tensor, det: Tensor) -> Any:
    inverse: Any = result(current().node("solve", a.value, _identity(a).value).outputs[0])
    return _per_element(det) * inverse.mT


def _by_neighbours(a: Tensor, is_singular: Tensor) -> Tensor:
    """The cofactors of matrices that may be singular, as the mean of those of `a + step` and `a - step`.

    That is exact, since cofactors are linear along a step of rank one. Such a step makes a matrix invertible if its
    rank is short by one. If it is short by more, all cofactors are zero.
    """
    # The step has the scale of each row, and a direction that no matrix is likely to share.
    index = positions(a.dims[-1]) + 1.0
    scale = held(abs(a).max(-1, keepdims=True, initial=0))
    step = select(scale == 0, 1, scale) * np.cos(index * index)[:, None] * np.sin(index * np.sqrt(index + 1))
    sides = [a + select(is_singular, sign * step, 0) for sign in (1, -1)]
    ahead, behind = (result(emit("det", side.value)) for side in sides)
    vanishes = _per_element((ahead == 0) | (behind == 0))
    regular = [select(vanishes, _identity(a), side) for side in sides]
    return select(vanishes, 0, (_by_inverse(regular[0], ahead) + _by_inverse(regular[1], behind)) * 0.5)
