"""Native files: a model whose fused kernels are custom operators, and the library that has their code.

`partition` decides what becomes a kernel, `operators` describes the kernels to onnxruntime, and `linking` makes the
library. That calls nothing but onnxruntime and the C library. This folder may import from `kernels/`, `runtime/` and
`standard/`.
"""

from tracer.backends.native.model import Native, compiled
from tracer.backends.native.saving import library_path, save

__all__ = ["Native", "compiled", "library_path", "save"]
