"""Decide whether what came out of a compiler is wrong."""
