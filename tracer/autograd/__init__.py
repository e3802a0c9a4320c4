"""Gradients of imperative code, as in Gluon: `with autograd.record(): ...`, and then `loss.backward()`.

Each NumPy call on a recording array, and each call of a decorated function, is one entry of a tape. The gradient of an
entry comes from the IR's rules, the same ones that `tracer.grad` uses.

The names in `__all__` are public. The modules here are internal, as is the constructor of `RecordingArray`.

It may import `transforms`, `api` and the layers below them, but not `nn`.
"""

from tracer.autograd import splitting  # noqa: F401 (it teaches decorated functions to run on the tape)
from tracer.autograd.arrays import RecordingArray, backward, variable
from tracer.autograd.modes import is_recording, is_training, pause, predict_mode, record, train_mode

__all__ = [
    "RecordingArray",
    "backward",
    "is_recording",
    "is_training",
    "pause",
    "predict_mode",
    "record",
    "train_mode",
    "variable",
]


def __dir__() -> list[str]:
    return __all__
