"""Runs the cases of one test, built from plain settings. `run` assembles the parts, and `loop` drives them."""
