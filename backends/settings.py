"""What the environment decides for every back end."""

from __future__ import annotations

import os

_CACHE_MEGABYTES = 256


def disable_telemetry() -> None:
    """Has to run before onnxruntime is loaded. A user's own setting stands."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("TRACER_CACHE_MB", "").strip() or str(_CACHE_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"TRACER_CACHE_MB must be a whole number, or 0 for no cache, not {text!r}")
    return int(text) << 20


def cache_folder() -> str | None:
    """None where there is to be no cache."""
    if not cache_limit():
        return None
    if chosen := os.environ.get("TRACER_CACHE_DIR"):
        return os.path.expanduser(chosen)
    import platformdirs

    try:
        folder = platformdirs.user_cache_dir("numpy-tracer", appauthor=False)
    except RuntimeError:
        return None
    # A user may have no home.
    return folder if os.path.isabs(folder) else None


def thread_count() -> int:
    if text := os.environ.get("TRACER_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"TRACER_NUM_THREADS must be a positive whole number, not {text!r}")
        return int(text)
    # OpenMP's variable may list a count for each level of nesting.
    if (text := os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()).isdecimal() and int(text):
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
