"""Per format: generate, store, validate, evaluate the reference and propose reductions."""
