"""Checks and builds Relax programs with TVM. Each kind of check is one class in `oracles`."""
