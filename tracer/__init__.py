from tracer.errors import FallbackWarning, TraceError

__all__ = ["FallbackWarning", "TraceError"]
