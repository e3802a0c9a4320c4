"""Shows what the compiler did: as text, as a page, as DOT and in TensorBoard.

`from_ir` and `from_onnx` make one neutral `description`, `changes` finds what differs, and the rest only present that.
Nothing here changes a graph that a function runs.

It may import `compiler` and the layers below it, but not `api`.
"""

from tracer.viewer.comparison import Comparison, compare_files

__all__ = ["Comparison", "compare_files"]
