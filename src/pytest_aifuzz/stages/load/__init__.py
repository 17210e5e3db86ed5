"""Stage `load`: operator instances from the tests of ONNX, torch and Keras, after OPERA."""
