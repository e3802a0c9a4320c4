"""The ONNX operators for each primitive, with a file for each family.

A lowering gives NumPy's answer on onnxruntime, also where ONNX's operator of the same name does not. These files may
import from `ir`. They write through `emitter`, and know nothing of whole models or of sessions.
"""
