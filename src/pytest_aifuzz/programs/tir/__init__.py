"""TIR kernels as data, so that they can be stored, printed and run without TVM."""
