"""Runs a graph as standard ONNX operators on onnxruntime."""

from __future__ import annotations

import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tracer.backends import profiling
from tracer.backends.devices import DeviceArray, device_of, on_device, on_host, resident
from tracer.backends.errors import ProviderError, RunError
from tracer.backends.exiting import keep_forever
from tracer.backends.forking import in_forked_child
from tracer.backends.providers import CPU, Provider, device_lock, inference_session, on_cpu, resolve, runtime
from tracer.backends.settings import thread_count
from tracer.backends.standard import files, placement
from tracer.backends.standard.convert import AS_WRITTEN, Finishing, convert
from tracer.ir import dims
from tracer.ir.graph import Array, Graph, Node

_FATAL_ONLY = 4
_FAILED_GATHER = re.compile(r"GatherElements node\. Name:'(\S+) \(")

_live_sessions: weakref.WeakSet[Any] = weakref.WeakSet()


def _keep_inherited_sessions() -> None:
    """Freeing a session joins its threads, which a forked child does not have, so the child never frees one."""
    for session in _live_sessions:
        keep_forever(session)


in_forked_child(_keep_inherited_sessions)


def _session_options(threads: int) -> Any:
    options = runtime().SessionOptions()
    # onnxruntime's rewrites change values.
    options.graph_optimization_level = runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
    # Nodes run in the order written, so a check fails before the operation that it guards can.
    options.execution_order = runtime().ExecutionOrder.PRIORITY_BASED
    # A result taken from the arena would keep all of the arena alive.
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if profiler := profiling.active():
        options.enable_profiling, options.profile_file_prefix = True, profiler.prefix()
    return options


def start(
    source: bytes | Path,
    providers: Sequence[Provider] = (Provider(CPU),),
    threads: int | None = None,
    library: Path | None = None,
    prepare: Callable[[Any], None] | None = None,
) -> Any:
    """An `InferenceSession` on all of `providers`, which runs each node as written. `prepare` is given its options."""
    options = _session_options(threads or thread_count())
    if prepare:
        prepare(options)
    if library:
        options.register_custom_ops_library(os.fspath(library))
    if on_cpu(providers):
        session = inference_session(source, options, providers)
    else:
        for entry in placement.SESSION_ENTRIES.items():
            options.add_session_config_entry(*entry)
        with device_lock():
            session = inference_session(source, options, providers)
    _live_sessions.add(session)
    return session


def run_within(seconds: float, session: Any, feeds: Mapping[str, Any]) -> list[Any]:
    """All outputs of a session on the CPU. Raises `RunError` with onnxruntime's reason, or `TimeoutError`."""
    options = runtime().RunOptions()
    options.log_severity_level = _FATAL_ONLY
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        return list(session.run(None, feeds, options))
    except Exception as error:  # onnxruntime's exceptions share no narrower base.
        if options.terminate:
            raise TimeoutError(f"it ran for over {seconds:.0f} seconds") from None
        raise RunError(" ".join(str(error).split())) from None
    finally:
        timer.cancel()
        timer.join()


def load_model(
    model: onnx.ModelProto, providers: Sequence[Provider], prepare: Callable[[Any], None] | None = None
) -> Any:
    if not files.needs_external_data(model):
        return start(model.SerializeToString(), providers, prepare=prepare)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        files.save(model, Path(folder, "model.onnx"))
        return start(Path(folder, "model.onnx"), providers, prepare=prepare)


def _free_counts(graph: Graph) -> set[dims.Dim]:
    """The sizes of the arrays that standard operators work on, where those follow from the inputs' free sizes."""
    given, nodes = graph.input_symbols().keys(), (node for node in graph.walk() if node.op != "callback")
    counts = {x.size for node in nodes for x in (*node.inputs, *node.outputs) if not x.type.is_stack}
    return {count for count in counts if not isinstance(count, int) and count.symbols <= given}


class Session:
    """A graph, ready to run. `providers` holds the names of the onnxruntime providers that loaded.

    The outputs at the positions in `kept` come as device arrays, where they were computed on a device.
    """

    def __init__(
        self, graph: Graph, providers: Any = None, finishing: Finishing = AS_WRITTEN, kept: Collection[int] = ()
    ) -> None:
        wanted = resolve(providers)
        model, self._checks, origins = convert(graph, None, finishing._replace(provider=wanted[0].name))
        self._input_names = [value.name for value in model.graph.input]
        self._output_names = [value.name for value in model.graph.output]
        self._dtypes = [value.dtype for value in graph.outputs]
        # onnxruntime checks fixed sizes only, and would broadcast a symbolic one that came as 1.
        self._defining_axes = graph.input_symbols()
        self._dependent_axes = [
            (position, axis, dim)
            for position, value in enumerate(graph.inputs)
            for axis, dim in enumerate(value.shape)
            if not isinstance(dim, int) and (position, axis) not in self._defining_axes.values()
            # A segment of a larger graph gets some of its symbols as scalars.
            if dim.symbols <= self._defining_axes.keys()
        ]
        self._ranks = [1 if value.type.is_stack else value.ndim for value in graph.inputs]
        self._is_on_cpu, self._device = on_cpu(wanted), device_of(wanted[0])
        is_on_cuda = self._device and self._device.kind == "cuda"
        self._counts = _free_counts(graph) if is_on_cuda else set()
        reasons = {} if self._is_on_cpu else placement.adapt(model, origins, wanted, is_ours=not finishing.edit)
        self._session = self._load(model, wanted)
        self._placed = [] if self._is_on_cpu else placement.placed(self._session, origins, reasons)
        self._read_on_device = self._on_device(self._session.get_input_memory_infos())
        self._kept = self._on_device(self._session.get_output_memory_infos()).intersection(kept)
        if profiler := profiling.active():
            parts = {name: [profiling.Part(node.op, [node])] for name, node in origins.items()}
            profiler.reports.append(profiling.Report(self._session.end_profiling, lambda: parts))
        self.providers: list[str] = self._session.get_providers()

    def _load(self, model: onnx.ModelProto, providers: Sequence[Provider]) -> Any:
        return load_model(model, providers)

    def _failed_check(self, message: str) -> Node | None:
        failed = _FAILED_GATHER.search(message)
        return self._checks.get(failed[1]) if failed else None

    def _on_device(self, memories: Sequence[Any]) -> set[int]:
        return {n for n, x in enumerate(memories) if self._device and x and x.name not in ("Cpu", "CudaPinned")}

    def placed(self) -> list[placement.Placed]:
        """Where each node runs. Empty for a session on the CPU alone."""
        return self._placed

    def _feed(self, position: int, array: Any) -> Any:
        if isinstance(array, DeviceArray):
            is_wanted_there = position in self._read_on_device and array.size
            return on_device(array, self._device) if self._device and is_wanted_there else on_host(array)
        return np.asarray(array) if array.flags.aligned else array.copy()

    def _run(self, feeds: Mapping[str, Any]) -> Any:
        if self._is_on_cpu:
            return self._session.run(self._output_names, feeds)
        with device_lock():
            return self._run_keeping(feeds) if self._kept else self._session.run(self._output_names, feeds)

    def _run_keeping(self, feeds: Mapping[str, Any]) -> list[Any]:
        assert self._device
        binding = self._session.io_binding()
        # A binding does not keep its arrays alive.
        feeds = {name: np.require(x, requirements="C") if isinstance(x, np.ndarray) else x for name, x in feeds.items()}
        for name, x in feeds.items():
            (binding.bind_cpu_input if isinstance(x, np.ndarray) else binding.bind_ortvalue_input)(name, x)
        for position, name in enumerate(self._output_names):
            binding.bind_output(name, *(self._device if position in self._kept else ["cpu"]))
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return [
            resident(x, dtype, self._device) if x.device_name() != "cpu" and 0 not in x.shape() else x.numpy().copy()
            for x, dtype in zip(binding.get_outputs(), self._dtypes)
        ]

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        self._check_shapes(arrays)
        feeds = {name: self._feed(n, x) for n, (name, x) in enumerate(zip(self._input_names, arrays))}
        try:
            results = self._run(feeds)
        except ProviderError:
            raise
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            check = self._failed_check(str(error))
            raise RunError(check.attrs["message"] if check else str(error), check) from None
        # onnxruntime's int64 is `longlong`, whose scalars are not `np.int64`.
        return [x.view(dtype) if isinstance(x, np.ndarray) else x for x, dtype in zip(results, self._dtypes)]

    def _check_shapes(self, arrays: Sequence[Array]) -> None:
        if (ranks := [x.ndim for x in arrays]) != self._ranks:
            raise RunError(f"the graph takes arrays of ranks {self._ranks}, not {ranks}")
        if self._dependent_axes or self._counts:
            sizes = {symbol: arrays[position].shape[axis] for symbol, (position, axis) in self._defining_axes.items()}
            for position, axis, dim in self._dependent_axes:
                name, size = self._input_names[position], arrays[position].shape[axis]
                if size != (wanted := dims.evaluate(dim, sizes)):
                    raise RunError(f"axis {axis} of {name} has size {size}, where {dim} is {wanted}")
            if any(dims.evaluate(count, sizes) >= 2**31 for count in self._counts):
                raise RunError("CUDA's operators count elements in 32 bits, and an array here has 2**31 or more")
