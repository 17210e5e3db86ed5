"""Implements the part of `Format` that Relax and TIR share."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ...core.case import Case
from ...core.format import Format


class TvmFormat(Format):
    """A format of TVM's own. Tests get an `IRModule`, and people read it as TVMScript."""

    stores_source = True
    #: Its passes look for classes of nodes, and not only for calls of operators.
    passes_know_classes = False
    runtime = owner = "tvm"
    support_modules = (
        *("tvm", "tvm_ffi", "!tvm.topi", "!tvm.s_tir.dlight"),
        *(
            "!tvm.relax.backend",
            "!tvm.relax.frontend",
            "!tvm.relax.transform",
            "tvm.relax.transform.transform",
        ),
    )

    def versions(self, with_compiler: bool) -> dict[str, str]:
        # A compiler gives its own version, which may be that of another interpreter.
        return {} if with_compiler else {"apache-tvm": import_module("tvm").__version__}

    def has_changed(self, case: Case, program: Any) -> bool:
        import tvm_ffi

        return type(program) is not type(case.program) or not tvm_ffi.structural_equal(case.program, program)

    def is_untouched(self, case: Case, program: Any) -> bool:
        # Structural equality overlooks the names of parameters, by which inputs are matched.
        def parameters(module: Any) -> list[list[str]]:
            functions = module.functions.values() if hasattr(module, "functions") else [module]
            return sorted([str(each.name) for each in function.params] for function in functions)

        return parameters(program) == parameters(case.program)

    def terms(self, program: Any) -> list[str]:
        """Return the class of each node of the module, and the name of each operator that it calls."""
        import tvm
        import tvm_ffi

        found: list[str] = []

        def note(node: Any) -> None:
            if isinstance(node, tvm.ir.Op):
                found.append(node.name.partition(".")[2])
            elif self.passes_know_classes and isinstance(node, tvm_ffi.Object):
                found.append(type(node).__name__)

        is_module = isinstance(program, tvm.IRModule)
        for function in program.functions.values() if is_module else [program]:
            tvm_ffi.structural_walk(function, note if self.passes_know_classes else (tvm.ir.Op, note))
        return found

    def shown(self, program: Any) -> str | None:
        import tvm

        return str(program.script()) if isinstance(program, tvm.IRModule | tvm.ir.BaseFunc) else None
