"""Implements the part of `Format` that Relax and TIR share."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ...core.case import Case
from ...core.format import Format


class TvmFormat(Format):
    """A format of TVM's own. Tests get an `IRModule`, and people read it as TVMScript."""

    stores_source = True
    runtime = owner = "tvm"

    def versions(self, with_compiler: bool) -> dict[str, str]:
        # A compiler gives its own version, which may be that of another interpreter.
        return {} if with_compiler else {"apache-tvm": import_module("tvm").__version__}

    def has_changed(self, case: Case, program: Any) -> bool:
        import tvm_ffi

        return type(program) is not type(case.program) or not tvm_ffi.structural_equal(case.program, program)
