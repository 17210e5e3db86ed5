"""Runs TVM's own parser on a user's script, in a `HelperProcess`. Importing this imports TVM."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import tvm
import tvm_ffi

from . import without_stacks


def module(text: str, as_typed: str = "") -> Any:
    """Return the IRModule of `text`.

    Both texts have passed the screen. An error quotes the lines of the second, which are the user's.
    """
    try:
        with without_stacks():
            parsed = tvm.script.from_source(text, check_well_formed="check_well_formed=False" not in text)
    except tvm.error.DiagnosticError:
        if as_typed:
            tvm.script.from_source(as_typed)
        raise
    return parsed if isinstance(parsed, tvm.IRModule) else tvm.IRModule({"main": parsed})


def parses_as(text: str, wanted: Any) -> bool:
    """Return whether the text is the very same module as `wanted`."""
    with suppress(tvm.error.DiagnosticError):
        return bool(tvm_ffi.structural_equal(module(text), wanted))
    return False
