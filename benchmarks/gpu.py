"""The GPU suite's engines. Arguments are on the device before the clock starts, and results stay there.

Each takes the name of a device, so that the tests can run the same code on "cpu".
"""

import functools
import importlib.util
import os
from typing import Any

import numpy as np
from engines import ENGINES, Engine, Function, OnDevice, rebound


def _with_tracer(device: str, options: dict[str, bool], function: Function) -> OnDevice:
    import tracer
    from tracer.backends import dlpack

    compiled = tracer.function(function, strict=True, providers=device, options={"keep_on_device": True, **options})

    def call(*args: Any) -> Any:
        result = compiled(*args)
        if device == "cuda":
            dlpack.wait(0)
        return result

    def fetch(result: Any) -> np.ndarray:
        if not isinstance(result, tracer.DeviceArray):
            raise RuntimeError("it ran as plain NumPy")
        return np.asarray(result)

    return OnDevice(call, lambda x: tracer.device_put(x, device), fetch)


def _with_cupy(function: Function) -> OnDevice:
    import cupy

    plain = rebound(function, numpy=cupy)

    def call(*args: Any) -> Any:
        result = plain(*args)
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return OnDevice(call, cupy.asarray, cupy.asnumpy)


def _with_torch(device: str, function: Function) -> OnDevice:
    import torch

    # All programs share the code of one wrapper, so each would count as a recompilation of the last.
    torch.compiler.reset()
    # No default device is set, since under one PyTorch 2.13 cannot compile `0.5 * x`. `fetch` checks the device.
    # The NumPy code works on tensors. After a break in the graph it would go on in NumPy, on the host.
    compiled = torch.compile(torch.compiler.wrap_numpy(function), fullgraph=True)
    module = torch.get_device_module(device)

    def call(*args: Any) -> Any:
        result = compiled(*args)
        module.synchronize()
        return result

    def fetch(result: Any) -> np.ndarray:
        if result.device.type != device:
            raise RuntimeError(f"its result is on {result.device}")
        return result.cpu().numpy()

    return OnDevice(call, lambda x: torch.tensor(x, device=device), fetch)


def _with_jax(device: str, function: Function) -> OnDevice:
    # JAX would take most of the device's memory from the other engines.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)
    # Alone among these engines, JAX would multiply float32 matrices in reduced precision.
    jax.config.update("jax_default_matmul_precision", "highest")
    place, compiled = jax.devices(device)[0], jax.jit(rebound(function, numpy=jax.numpy))
    # A number that stayed Python's would be uploaded in each call.
    put = functools.partial(jax.device_put, device=place)
    return OnDevice(lambda *args: jax.block_until_ready(compiled(*args)), put, np.asarray, put)


def engines_on(device: str) -> dict[str, Engine]:
    """Keyed by the module that each needs, and after a space by what sets it apart. NumPy runs on the host."""

    def engine(title: str, distributions: list[str], *prepare: Any) -> Engine:
        return Engine(title, distributions, {title: functools.partial(*prepare)})

    ours = ENGINES["tracer"].distributions
    return {
        "numpy": ENGINES["numpy"]._replace(title="NumPy, on the host"),
        "tracer": engine("tracer, standard operators", ours, _with_tracer, device, {"gpu_kernels": False}),
        "tracer kernels": engine("tracer, GPU kernels", ours, _with_tracer, device, {"gpu_kernels": True}),
        "cupy": engine("CuPy", ["cupy"], _with_cupy),
        "torch": engine("torch.compile", ["torch"], _with_torch, device),
        "jax": engine("jax.jit", ["jax"], _with_jax, device),
    }


def module_of(engine: str) -> str:
    return engine.partition(" ")[0]


def is_installed(engine: str) -> bool:
    return importlib.util.find_spec(module_of(engine)) is not None


def why_no_cuda() -> str | None:
    from tracer.backends.errors import ProviderError
    from tracer.backends.providers import resolve

    try:
        resolve("cuda")
    except ProviderError as error:
        return str(error)
    return None


def device_name() -> str:
    from tracer.backends.cuda_driver import driver

    return driver(0).name()
