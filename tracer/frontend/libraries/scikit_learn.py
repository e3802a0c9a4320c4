"""The parts of scikit-learn's predictions that cannot be traced, such as Cython and threads, in a form that exports.

Only exports use it. A call leaves these to scikit-learn, whose own code walks just one path of a tree for each row,
and no guard has to watch a tree's memory. scikit-learn is never imported here.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tracer.frontend.control.iterables import each
from tracer.frontend.core.dispatch import NoLowering, call
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Callee, current
from tracer.frontend.core.user_code import is_in_library
from tracer.frontend.core.values import TracedArray
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.objects.instances import instantiate
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.objects.proxies import Foreign
from tracer.frontend.python.prelude import traced
from tracer.ir.graph import Array

# A release whose nodes hold more may split in other ways.
_NODE_FIELDS = frozenset(
    """left_child right_child feature threshold impurity n_node_samples weighted_n_node_samples
    missing_go_to_left split_kind left_cat_bitset""".split()
)


def _depth(children: Array, is_leaf: Array) -> int:
    """Counted anew, since a tree that was edited by hand keeps its old `max_depth`."""
    level = np.zeros(1, np.intp)
    for depth in range(len(is_leaf)):
        if not (level := np.unique(children[level[~is_leaf[level]]])).size:
            return depth
    refuse("a tree has a cycle")


def _rounded_down(thresholds: Array) -> Array:
    """The float32 bounds that the same float32 numbers lie under, so that a file needs no float64 to compare."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@traced
def _descend(x: Any, depth: int, features: Any, bounds: Any, missing_go_left: Any, children: Any) -> Any:
    """All rows go down one level in each step."""
    flat, starts = x.reshape(-1), call(np.arange, len(x)) * x.shape[1]
    nodes = call(np.zeros, len(x), np.intp)
    for _ in range(depth):
        value = flat[starts + features[nodes]]
        goes_left = (value <= bounds[nodes]) | (np.isnan(value) & missing_go_left[nodes])
        nodes = children[2 * nodes + goes_left]
    return nodes


class _Tree(Foreign):
    """The `tree_` of a fitted estimator."""

    def __getattr__(self, name: str) -> Any:
        return {"apply": self._apply_, "predict": self._predict_}.get(name) or super().__getattr__(name)

    def _apply_(self, x: object) -> Any:
        tree = self.real_
        if type(x) is not TracedArray or x.dtype != np.float32 or x.ndim != 2 or x.dims[1] != tree.n_features:
            refuse(f"{self.path_.label} can be traced only on a float32 matrix of {tree.n_features} columns")
        is_leaf = tree.children_left < 0
        # A leaf is its own child, so a row that reaches one early stays there.
        children = np.stack([tree.children_right, tree.children_left], axis=1)
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        features, missing_go_left = np.where(is_leaf, 0, tree.feature), tree.missing_go_to_left.astype(bool)
        tables = features, _rounded_down(tree.threshold), missing_go_left, children.ravel()
        return _descend(x, _depth(children, is_leaf), *map(tensor, tables))

    def _predict_(self, x: object) -> Any:
        values = self.real_.value
        return tensor(np.array(values[:, 0] if self.real_.n_outputs == 1 else values))[self._apply_(x)]


def _tree(real: Any, path: Path) -> _Tree:
    if current().has_guards or type(real).__name__ != "Tree" or not real.node_count:
        raise NoLowering
    # Only a split of kind 0 compares with a threshold. The others are on categories.
    nodes = real.__getstate__()["nodes"]
    on_categories = "split_kind" in nodes.dtype.names and nodes["split_kind"][real.children_left >= 0].any()
    if on_categories or not _NODE_FIELDS.issuperset(nodes.dtype.names):
        raise NoLowering
    return _Tree(real, path)


STAND_IN_MAKERS["sklearn.tree._tree"] = _tree


def _nearest_centers(x: Any, weights: object, centers: Any, n_threads: object = 1, return_inertia: bool = True) -> Any:
    """It leaves out the squares of `x`, as scikit-learn does, and so rounds much as that does."""
    if return_inertia or type(x) is not TracedArray or x.dtype != centers.dtype:
        refuse("k-means can be traced only for the labels of a dense array with the dtype of its centers")
    return ((centers * centers).sum(axis=1) - 2 * (x @ centers.T)).argmin(axis=1).astype(np.int32)


def _parallel(
    n_jobs: object = None, *, verbose: object = 0, require: object = None, prefer: object = None
) -> Callable[..., list[Any]]:
    """Running the tasks in turn is one of the orders that threads may take. Processes would work on copies."""
    if require != "sharedmem" and prefer != "threads" and n_jobs is not None and n_jobs != 1:
        refuse("tasks for other processes cannot be traced: set `n_jobs` to None")

    def run(tasks: Iterable[Callable[[], Any]]) -> list[Any]:
        return [task() for task in each(tasks)]

    return run


def _delayed(function: Callee) -> Callable[..., Any]:
    return functools.partial(functools.partial, function)


def _one_share(count: int, n_jobs: object) -> tuple[int, list[int], list[int]]:
    return 1, [count], [0, count]


class _NoMetadata:
    """For each step of a pipeline, by key or by attribute: no keywords for any of its methods."""

    def __getattr__(self, step: str) -> Any:
        if step.startswith("__"):
            raise AttributeError(step)
        return self[step]

    def __getitem__(self, step: str) -> Any:
        methods = sys.modules["sklearn.utils._metadata_requests"].METHODS
        return instantiate(sys.modules["sklearn.utils"].Bunch, (), {name: {} for name in methods})

    def get(self, step: str, default: object = None) -> Any:
        return self[step]


def _routed(owner: object, method: str, /, **metadata: object) -> _NoMetadata:
    """scikit-learn defines a class for this answer in each call, which cannot be traced."""
    if metadata:
        refuse("routing metadata to the steps of an estimator cannot be traced")
    return _NoMetadata()


_HANDLERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("sklearn.cluster._kmeans", "_labels_inertia_threadpool_limit"): _nearest_centers,
    ("sklearn.ensemble._base", "_partition_estimators"): _one_share,
    ("sklearn.utils.metadata_routing", "process_routing"): _routed,
    ("sklearn.utils.parallel", "Parallel"): _parallel,
    ("sklearn.utils.parallel", "delayed"): _delayed,
}


def handler(function: Callee) -> Callable[..., Any] | None:
    if current().has_guards:
        return None
    if function is threading.Lock and is_in_library():
        # No other thread can hold a lock that the trace makes.
        return contextlib.nullcontext
    found = (x for (module, name), x in _HANDLERS.items() if getattr(sys.modules.get(module), name, None) is function)
    return next(found, None)
