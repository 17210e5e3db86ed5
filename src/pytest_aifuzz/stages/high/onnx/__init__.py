"""Stage high on ONNX: seed graphs with optimisation patterns spliced in."""
