"""The default passes over ONNX models."""
