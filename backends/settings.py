"""What the environment decides for every back end."""

from __future__ import annotations

import os


def disable_telemetry() -> None:
    """Has to run before onnxruntime is loaded. A user's own setting stands."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def thread_count() -> int:
    if text := os.environ.get("TRACER_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"TRACER_NUM_THREADS must be a positive whole number, not {text!r}")
        return int(text)
    # OpenMP's variable may list a count for each level of nesting.
    if (text := os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()).isdecimal() and int(text):
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
