"""ONNX programs."""
