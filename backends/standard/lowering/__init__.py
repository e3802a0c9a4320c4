"""The ONNX operators for each primitive, with a file for each family.

A lowering gives NumPy's answer on onnxruntime, also where ONNX's operator of the same name does not. These files may
import from `ir`. They write through `emitter`, and know nothing of whole models or of sessions.

Some differences remain. Where both 0.0 and -0.0 are candidates, `max`, `min`, `maximum.at` and `minimum.at` may give
either, and a zero from `matmul` may have either sign. Casting a NaN or a float out of range to an integer is
unspecified, as in NumPy, and may give another value. onnxruntime's default optimizations drop `+ 0`, which can leave a
sum of zeros as -0.0.

Some lowerings are slow. `cumprod` and float16 `cumsum` take a `Loop` step for each position, and `add.at` with floats
wider than the array's takes one for each index.
"""
