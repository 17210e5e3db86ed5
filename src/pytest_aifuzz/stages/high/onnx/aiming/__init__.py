"""Makes the small ONNX graphs that optimisers look for: chosen operators that feed each other, with coincidences."""
