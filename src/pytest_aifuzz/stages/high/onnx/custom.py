"""The ONNX patterns and seeds of the user's hooks, as entries of the library."""

from __future__ import annotations

from ....core.case import Aim, Case
from ....core.custom import Pattern, Seed, unusable
from ....core.errors import InvalidProgram, Unevaluable
from ....programs.onnx.graph.parsing import from_text
from ....programs.onnx.graph.validation import validate
from ....programs.onnx.user_models import binding
from .library import Entry, Fixed, Piece, spliceable


def entry(given: Pattern | Seed) -> Entry:
    """Return the library's entry for a user's pattern or seed, or raise `UsageError`.

    It is not mined, so if it fails by itself, that is a finding.
    """
    program, inputs = given.program, None
    if isinstance(program, Case):
        program, inputs = program.program, program.inputs
    try:
        model = from_text(program) if isinstance(program, str) else program
        validate(model)
        graph = spliceable(binding.bind(model, inputs, given.name))
        if not graph.nodes:
            raise InvalidProgram("it has no operator")
    except (InvalidProgram, Unevaluable, ValueError, TypeError) as error:
        raise unusable(given, "onnx", error) from error
    return Fixed(Piece(graph, given.name, Aim(tuple(given.passes) if isinstance(given, Pattern) else ())))
