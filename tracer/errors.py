"""The errors and warnings that users meet."""


class TraceError(Exception):
    """A function cannot be compiled; the message names the line and the cause."""


class FallbackWarning(UserWarning):
    """A function runs as plain NumPy; the message names the line and the cause."""
