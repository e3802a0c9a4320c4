"""Rewrites the graph of a file for runtimes that do not fuse, where each operator is a pass over memory.

`stage.for_file` has the passes in order. They record their rewrites as the default passes do. The result may hold the
primitives of `ir/primitives/operators.py`, and keeps NumPy's NaNs and infinities but not always the sign of a zero.
This folder may import from `ir` and `lowering/`, and from `kernels/` its guesses of sizes and which FFTs it has.

`f.compare(tracer.Spec(...))` shows the rewrites. These formulas become one operator each, in any usual spelling, unless
the option `remapping` is off:

- A softmax is `Softmax`, and in float32 its logarithm is `LogSoftmax`. Where rows may have more than 262,144 elements,
  a float32 softmax runs in float64, and neither `LogSoftmax` nor `Attention` is used.
- `(x - mean) / np.sqrt(var + eps) * gain + bias` over the last axes of float32 is `LayerNormalization`, which stays
  finite where NumPy's sum overflows. Without the mean it is `RMSNormalization`, from opset 23.
- A float32 GELU with `tanh` or `erf` is `Gelu`, from opset 20. The factor `np.sqrt(2 / np.pi)` makes the result
  float64, so it has to be written with `math.sqrt`.
- `np.maximum(x, 0)` of float32 is `Relu`, and `np.clip` to constants is `Clip`.
- `softmax(q @ k.mT * scale + bias) @ v` of float32 is `Attention`, from opset 23, if the bias is absent or known to be
  finite. A mask made by `np.where` stays `Where` and `Softmax`. onnxruntime's `Attention` fails on an empty batch.
- `np.pad` by fixed widths is `Pad`. The modes `edge`, `reflect` and `wrap` need a fixed size along the padded axis.
- `x.repeat(2, -2).repeat(2, -1)` of float32 or uint8 images of a fixed size is `Resize`.
- Means over fixed sizes, and norms of up to 256 elements, are of the `Reduce` family.
- `(x * weights[..., None]).sum(axis)` is `MatMul`, and an end of a sort, such as `np.argsort(x)[-5:]`, is `TopK`.

Weights stay as narrow as they were given: `w.astype(np.float32)` of int8 or float16 is a `Cast`, which onnxruntime
computes when it loads the file.
"""
