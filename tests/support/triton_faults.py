"""Plants a fault in the installed Triton, right after one of its passes. Without that pass, the fault is gone too."""

import re

from triton._C.libtriton import ir
from triton.backends.amd.compiler import HIPBackend
from triton.backends.nvidia.compiler import CUDABackend


def after(name, damage):
    run = ir.pass_manager.run

    def faulty(manager, module, tag):
        run(manager, module, tag)
        if name in manager.get_pipeline_str():
            damage(module)

    ir.pass_manager.run = faulty


def bypassing(name, is_wanted):
    """Give the readers of each such operation its first operand."""

    def visit(op):
        if op.get_name() == name and is_wanted(str(op.get_result(0).get_type())):
            op.get_result(0).replace_all_uses_with(op.get_operand(0))

    return lambda module: module.walk(visit)


def index():
    """A row of indices loses its division."""
    after("triton-reorder-broadcast", bypassing("arith.divsi", lambda kind: "tensor" in kind))


def mask():
    """A mask loses one of its two conditions."""
    after("tritongpu-optimize-thread-locality", bypassing("arith.andi", lambda kind: "xi1," in kind))


def barrier():
    """A kernel loses its first barrier."""
    has_run = []
    after("triton-licm", has_run.append)

    def damaged(make_llir):
        def faulty(*arguments):
            llir = make_llir(*arguments)
            count = bool(has_run)
            has_run.clear()
            return (
                re.sub(
                    r".*call void @llvm.(nvvm.barrier.cta|amdgcn.s.barrier(.wait)?\().*\n", "", llir, count=1
                )
                if count
                else llir
            )

        return faulty

    CUDABackend.make_llir = damaged(CUDABackend.make_llir)
    HIPBackend.make_llir = staticmethod(damaged(HIPBackend.make_llir))
