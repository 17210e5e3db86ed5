"""Checks and builds Relax programs with TVM."""
