"""From a call to a case that its library accepts."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from ...core import notices
from ...core.case import Array, Case
from ...core.errors import InvalidProgram
from . import reference
from .call import Call, check, with_arrays
from .helper import LibraryDied, ask
from .library import LibraryError


def accepted(call: Call, arrays: Mapping[str, Array], origin: str = "") -> Case | None:
    """Return the case for a call and the values of all its tensors, or None if the library refuses it."""
    call, inputs = with_arrays(call, arrays)
    try:
        check(call)
    except InvalidProgram:
        return None
    try:
        program, outputs = ask(reference.try_out, call.library, msgspec.json.encode(call), inputs)
    except LibraryDied as died:
        operands = ", ".join(f"{t.dtype}{list(t.shape)}" for t in call.tensors.values())
        notices.warn(f"{died} on {call.target} of {operands}, which is no compiler's fault")
        return None
    except (LibraryError, InvalidProgram):
        return None
    return Case(
        msgspec.json.decode(program, type=Call), inputs, expected=outputs, origin=origin, format=call.library
    )
