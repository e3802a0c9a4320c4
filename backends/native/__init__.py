"""Native files: a model whose fused kernels are custom operators, and the library that has their code.

`partition` decides what becomes a kernel, `operators` describes the kernels to onnxruntime, and `linking` makes the
library. That calls nothing but onnxruntime and the C library. This folder may import from `kernels/`, `runtime/` and
`standard/`.

These stay standard operators: sorts but for short ones, factorizations but for `solve`, `inv` and `det` up to 8 by 8,
FFTs of free or very large lengths, loaded models, and large matrix products and convolutions outside loops. A loop
around one of them is a `Loop`, with kernels in its body. One session can register several libraries. A process keeps a
library for as long as a session uses it, and `RunOptions.terminate` does not stop a kernel that has begun.
"""

from tracer.backends.native.model import Native, compiled
from tracer.backends.native.saving import library_path, save

__all__ = ["Native", "compiled", "library_path", "save"]
