"""A library for generating and checking Relax programs. The strategy is `aifuzz.strategies.relax_programs`."""

from pytest_aifuzz.compilers.tvm.relax.checks import (
    check_execution,
    check_normalize,
    check_operator,
    check_parser,
    check_rejected,
    check_round_trip,
    check_types,
    interpret,
)
from pytest_aifuzz.programs.relax.nodes import Shape, Tensor
from pytest_aifuzz.programs.relax.registry import Solution, solver
from pytest_aifuzz.stages.high.relax.typed.policy import Policy

__all__ = [
    "Policy",
    "Shape",
    "Solution",
    "Tensor",
    "check_execution",
    "check_normalize",
    "check_operator",
    "check_parser",
    "check_rejected",
    "check_round_trip",
    "check_types",
    "interpret",
    "solver",
]
