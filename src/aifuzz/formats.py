"""For the authors of program formats. examples/toy_format/ has a whole one."""

from pytest_aifuzz.core.errors import InvalidProgram, Unevaluable
from pytest_aifuzz.core.format import Format
from pytest_aifuzz.core.format.properties import Property
from pytest_aifuzz.core.format.reductions import Reduction
from pytest_aifuzz.core.installation.formats import FormatEntry
from pytest_aifuzz.stages import Generator

__all__ = ["Format", "FormatEntry", "Generator", "InvalidProgram", "Property", "Reduction", "Unevaluable"]
