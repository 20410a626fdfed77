"""ONNX export and runtime, and speed measurement."""
