"""Shows what the compiler did: as text, as a page, as DOT and in TensorBoard.

`from_ir` and `from_onnx` make one neutral `description`, `changes` finds what differs, and the rest only present that.
"""

from tracer.viewer.comparison import Comparison, compare_files

__all__ = ["Comparison", "compare_files"]
