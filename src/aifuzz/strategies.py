"""Hypothesis strategies for cases. They work under a plain `@given` too."""

from ._strategies import graphs, operators, relax_programs, tir_programs

__all__ = ["graphs", "operators", "relax_programs", "tir_programs"]
