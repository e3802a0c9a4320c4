"""onnxruntime's execution providers: how users name them, and how they are found. Only `resolve` loads onnxruntime.

Only WebGPU is held to tested releases. Other providers are used with any later onnxruntime: our corrections are valid
ONNX, and stay right where a fault is mended, but a fault that is new in that release is not corrected.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracer.backends.errors import ProviderError
from tracer.backends.exiting import before_exit
from tracer.backends.forking import in_forked_child
from tracer.backends.settings import disable_telemetry

CPU, CUDA, WEBGPU = "CPUExecutionProvider", "CUDAExecutionProvider", "WebGpuExecutionProvider"
# TensorRT works in CUDA's memory, and leaves to CUDA the nodes that it does not take.
NVIDIA = CUDA, "TensorrtExecutionProvider"
_SUFFIX = "executionprovider"
_ALIASES = {"cpu": [CPU], "cuda": [CUDA], "webgpu": [WEBGPU], "gpu": [CUDA, WEBGPU]}
# The releases whose faults on WebGPU are known: the first, and the first that is too new. pyproject.toml has the same.
WEBGPU_RELEASES = {"onnxruntime": ("1.32", "1.33"), "onnxruntime-ep-webgpu": ("0.4", "0.6")}
_WEBGPU_REQUIREMENTS = " ".join(f"'{name}>={first},<{end}'" for name, (first, end) in WEBGPU_RELEASES.items())
_ADVICE = {
    CUDA: "CUDA needs NVIDIA's driver, and `pip uninstall -y onnxruntime onnxruntime-gpu` followed by "
    "`pip install 'onnxruntime-gpu[cuda,cudnn]'`.",
    WEBGPU: f"WebGPU needs `pip install {_WEBGPU_REQUIREMENTS}` and a GPU; on Linux, also its Vulkan driver and "
    "libvulkan.so.1.",
}
_REPLAYS = "replays the first call's work on the first call's buffers"
_HARMFUL_OPTIONS = {
    "enableInt64": "computes 64-bit integers in 32 bits",
    "enableGraphCapture": _REPLAYS,
    "enable_cuda_graph": _REPLAYS,
}
_ERRORS_ONLY, _FATAL_ONLY = 3, 4
# A model of one `Identity` node, encoded here since importing `onnx` is slow.
PROBE = b'\x08\n:3\n\x10\n\x01x\x12\x01y"\x08Identity\x12\x01gZ\r\n\x01x\x12\x08\n\x06\x08\x01\x12\x02\n\x00' + (
    b"b\r\n\x01y\x12\x08\n\x06\x08\x01\x12\x02\n\x00B\x02\x10\x15"
)


@dataclass(frozen=True)
class Provider:
    """A provider's name or alias, and its options as onnxruntime takes them."""

    name: str
    options: tuple[tuple[str, str], ...] = ()

    @property
    def short_name(self) -> str:
        return self.name.lower().removesuffix(_SUFFIX)


class _Process:
    lock = threading.RLock()
    # A session on each provider that has loaded. It keeps the device open, so arrays outlive their functions.
    probes: dict[Provider, Any] = {}  # noqa: RUF012
    # A GPU's driver has threads and handles that a forked child lacks: using it there hangs.
    lost_to_fork = False


def _after_fork() -> None:
    _Process.lock, _Process.lost_to_fork = threading.RLock(), bool(_Process.probes)


in_forked_child(_after_fork)


def _provider(item: Any) -> Provider:
    match item:
        case Provider():
            return item
        case str():
            return Provider(item)
        case (str(name), Mapping() as options):
            texts = {str(key): str(int(x) if isinstance(x, bool) else x) for key, x in options.items()}
            for key, text in texts.items():
                if (harm := _HARMFUL_OPTIONS.get(key.rpartition(".")[2])) and text.lower() not in ("0", "false"):
                    raise ValueError(f"the provider option {key} would give wrong results: it {harm}")
            return Provider(name, tuple(sorted(texts.items())))
    raise TypeError(f"a provider is a name, or a pair of a name and a dict of options, not {item!r}")


def listed(providers: Any) -> tuple[Provider, ...] | None:
    """What was given as `providers=`: one provider, or several in order of preference."""
    if providers is None:
        return None
    is_pair = isinstance(providers, Sequence) and len(providers) == 2 and isinstance(providers[1], Mapping)
    is_single = is_pair or isinstance(providers, str | Mapping) or not isinstance(providers, Iterable)
    return tuple(map(_provider, [providers] if is_single else providers))


def on_cpu(providers: Any) -> bool:
    return all(provider.short_name == "cpu" for provider in listed(providers) or ())


def runtime() -> Any:
    disable_telemetry()
    import onnxruntime

    return onnxruntime


def why_outdated() -> str | None:
    """Older releases, which are all that some Macs have, get many operators wrong and crash on some integers."""
    version = runtime().__version__
    is_old = tuple(map(int, version.split(".")[:2])) < (1, 32)
    return f"Standard operators need onnxruntime 1.32 or later, and this is {version}" if is_old else None


def device_lock() -> contextlib.AbstractContextManager[Any]:
    """Held for any work on a device, since all WebGPU sessions record their commands in one place."""
    if _Process.lost_to_fork:
        raise ProviderError("A forked process cannot use a GPU once its parent has. Start processes with `spawn`.")
    return _Process.lock


def unavailable(names: Iterable[str], problem: str) -> ProviderError:
    advice = [_ADVICE.get(name, f"Install a build or a plugin of onnxruntime that has {name}.") for name in names]
    return ProviderError(" ".join([problem, *advice]))


@functools.cache
def _session_class() -> Any:
    """An `InferenceSession` that a daemon thread may be making or running when Python exits."""
    usual = runtime().RunOptions()

    class Session(runtime().InferenceSession):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            before_exit(None, super().__init__, *args, **kwargs)

        def run(self, names: Any, feeds: Any, options: Any = usual) -> Any:
            return before_exit(options, super().run, names, feeds, options)

        def run_with_iobinding(self, binding: Any, options: Any = usual) -> None:
            before_exit(options, super().run_with_iobinding, binding, options)

    return Session


def inference_session(source: Any, options: Any, providers: Sequence[Provider]) -> Any:
    """onnxruntime goes on without a provider that fails to load. This raises `ProviderError`."""
    names, settings = [x.name for x in providers], [dict(x.options) for x in providers]
    session = _session_class()(source, options, names, settings, enable_fallback=0)
    if missing := [name for name in names if name not in session.get_providers()]:
        raise ProviderError(f"onnxruntime went on without {', '.join(missing)}, and has logged why")
    return session


@functools.cache
def _register(plugin: str) -> None:
    runtime().register_execution_provider_library(plugin, importlib.import_module(plugin).get_library_path())


def _installed_name(wanted: str) -> str | None:
    """A plugin that is installed under its usual name, `onnxruntime_ep_<provider>`, is registered when first wanted."""
    short = Provider(wanted).short_name

    def find() -> str | None:
        return next((x for x in runtime().get_available_providers() if Provider(x).short_name == short), None)

    if not find() and short.isidentifier() and importlib.util.find_spec(module := f"onnxruntime_ep_{short}"):
        _register(module)
        if not find():
            raise ProviderError(f"{module} is installed, but finds no device")
    return find()


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _require_tested_webgpu() -> None:
    """Each release has had wrong answers of its own, and they depend on the onnxruntime that hosts it."""
    versions = {"onnxruntime": runtime().__version__}
    for device in runtime().get_ep_devices():
        if device.ep_name == WEBGPU and "library_path" in device.ep_metadata:
            versions["onnxruntime-ep-webgpu"] = device.ep_metadata.get("version", "of an unknown version")
    for name, version in versions.items():
        first, end = map(_release, WEBGPU_RELEASES[name])
        if not first <= _release(version) < end and os.environ.get("TRACER_UNTESTED_WEBGPU") != "1":
            raise ProviderError(
                f"it may give wrong answers with {name} {version}, which tracer has not been tested on "
                "(TRACER_UNTESTED_WEBGPU=1 takes that risk)"
            )


def _loaded(wanted: str, options: tuple[tuple[str, str], ...], fast_math: bool) -> Provider:
    if not (name := _installed_name(wanted)):
        raise ProviderError(f"it is not among {', '.join(runtime().get_available_providers())}")
    # CUDA's own default is to multiply float32 matrices in reduced precision.
    defaults = {"use_tf32": str(int(fast_math))} if name == CUDA else {}
    provider = Provider(name, tuple((defaults | dict(options)).items()))
    if provider not in _Process.probes:
        if name == WEBGPU:
            _require_tested_webgpu()
        if name == CUDA and importlib.util.find_spec("nvidia"):
            runtime().preload_dlls()
        quiet = runtime().SessionOptions()
        quiet.log_severity_level, quiet.intra_op_num_threads = _FATAL_ONLY, 1
        _Process.probes[provider] = inference_session(PROBE, quiet, [provider])
        if name == WEBGPU:
            # It logs to the process, not the session: a warning for each size that it leaves to the CPU.
            runtime().set_default_logger_severity(_ERRORS_ONLY)
    return provider


def _reason(error: Exception) -> str:
    """The end of onnxruntime's message, without the places in its source that the error passed."""
    return re.sub(r"^.*\.(?:cc|h):\d+ .*?\)(?:>| const)? (?=[A-Za-z])", "", " ".join(str(error).split())).rstrip(".")


def _resolved(asked: Provider, fast_math: bool) -> Provider:
    if asked.short_name == "cpu":
        return Provider(CPU, asked.options)
    if numbered := re.fullmatch(r"(\w+):(\d+)", asked.name):
        pair = numbered[1], {"device_id": int(numbered[2])}
        raise ProviderError(f"{asked.name!r} names a device. As a provider, it is written {pair}.")
    problems = {}
    with device_lock():
        for name in _ALIASES.get(asked.short_name, [asked.name]):
            try:
                return _loaded(name, asked.options, fast_math)
            except Exception as error:  # onnxruntime's exceptions share no narrower base.
                problems[name] = f"{name} did not load: {_reason(error)}."
    raise unavailable(problems, " ".join([f"The provider {asked.name!r} is not available.", *problems.values()]))


def resolve(providers: Any, fast_math: bool = False) -> list[Provider]:
    """The providers under onnxruntime's names, each seen to load. Raises `ProviderError` for one that does not."""
    found: dict[str, Provider] = {}
    for asked in listed(providers) or [Provider(CPU)]:
        provider = _resolved(asked, fast_math)
        found.setdefault(provider.name, provider)
    return list(found.values())
