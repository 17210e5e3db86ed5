"""Says what an error in the build or the run of a TIR program means."""

from __future__ import annotations

import re

from msgspec.structs import replace

from ....core.backend import Backend
from ....core.errors import Unsupported
from ....core.messages import headline
from ....core.outcome import Failure, FailureSite, Verdict
from ....programs.tir.program import Program
from ....programs.tvmscript.answers import WrongAnswer
from ..messages import EXPLAINED, SCRIPT_FAULTS, TIR_LIMITS


def raise_if_declined(error: Exception, program: Program, backend: Backend) -> None:
    """Raise `Unsupported` if the error states a limit of TVM, or a mistake in a user's script."""
    text = f"{type(error).__name__}: {error}"
    if TIR_LIMITS.search(text) or _is_fault_of_script(text, program):
        raise Unsupported(headline(error, backend.summarise(str(error)))) from error


def _is_fault_of_script(text: str, program: Program) -> bool:
    """Return whether the text of an error puts it down to a user's own script."""
    script = program.verbatim
    if not script:
        return False
    if SCRIPT_FAULTS.search(text):
        return True
    # Nothing vouches for such a script, so where TVM explains why it refuses it as it stands, TVM may be right.
    is_unchecked = script.unevaluable or script.unrunnable
    return bool(is_unchecked and program.plain == replace(program, target="llvm") and EXPLAINED.match(text))


def refusal(error: Exception) -> Unsupported:
    """Describe an error of TVM's parser, which is never a finding for TIR."""
    said = re.search(r"error: .*", str(error))
    return Unsupported(f"TVM refuses the program: {said[0] if said else headline(error)}")


def mismatch(wrong: WrongAnswer, site: FailureSite) -> Failure:
    """Describe a wrong answer. It has no key, since only the shrunk program can tell such bugs apart."""
    message, _, detail = str(wrong).partition("\n")
    return Failure(Verdict.MISMATCH, site, message, detail=detail)
