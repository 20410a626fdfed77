"""ONNX: writing a file, checking it and running it."""
