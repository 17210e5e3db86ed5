"""TVM's own parser and printer, for an `Aside`. Importing this imports TVM."""

from __future__ import annotations

from contextlib import suppress

import msgspec
import tvm
import tvm_ffi

from ...core.errors import InvalidProgram
from ..tvmscript.screen import screened
from .builder import build
from .nodes import Program
from .reader import read


def parse(source: str) -> bytes:
    parsed = tvm.script.from_source(source)
    return msgspec.json.encode(
        read(parsed if isinstance(parsed, tvm.IRModule) else tvm.IRModule({"main": parsed}))
    )


def show(program: bytes) -> list[str]:
    module = build(msgspec.json.decode(program, type=Program))
    text = module.script(show_meta=True)
    with suppress(InvalidProgram, tvm.error.DiagnosticError):
        if tvm_ffi.structural_equal(tvm.script.from_source(screened(text)), module):
            return [text, text]
    return [text, tvm.ir.save_json(module)]
