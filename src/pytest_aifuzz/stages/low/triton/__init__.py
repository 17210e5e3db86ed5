"""Generates Triton kernels: model-written seeds, mutated by patterns that each aim at a pass."""
