"""Finds the schedule step that has spoilt a program, by running the module after each with our interpreter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....core.case import Case
from ....core.errors import Unevaluable
from ....core.format.value_classes import IRREGULAR_LOOPS, STEPPED_LOOPS
from ....core.messages import headline
from ....programs.tir import cases, memory, trees
from ....programs.tir import nodes as n
from ....programs.tir.lifting import lifted, program_of
from ....programs.tir.steps import GPU_TARGETS

_CHANGED = "the step changes what the program computes"


class Fault(NamedTuple):
    #: What tells it from other faults.
    message: str
    detail: str
    #: Otherwise it may be harmless, such as a copy of elements that are never used.
    certain: bool = True
    #: Of the step, in the history.
    place: int = 0


def first_fault(case: Case, history: Sequence[tuple[str, Any]]) -> Fault | None:
    """`history` has each step that TVM took, with the module after it. A module that cannot be read is innocent."""
    kernel, odd = program_of(case).kernel, ""
    for place, (step, module) in enumerate(history):
        # A loop that has lost its step may repeat its work harmlessly, until a later step.
        odd = odd or _odd_loop(kernel, step)
        if fault := _fault(case, module):
            return Fault(odd or fault.message, f"after {step}:\n{fault.detail}", fault.certain, place)
    return None


def _fault(case: Case, module: Any) -> Fault | None:
    import tvm

    program = program_of(case)
    try:
        tvm.s_tir.analysis.verify_well_formed(module)
    except Exception as error:
        return Fault("the step makes the program ill-formed", headline(error))
    if program.target in GPU_TARGETS:
        return None
    try:
        outputs = cases.outputs(lifted(module).kernel, case.inputs)
    except memory.Undefined as error:
        return Fault(_CHANGED, str(error), certain=False)
    except Unevaluable:
        return None
    difference = cases.difference(program.kernel, case.expected, outputs)
    return Fault(_CHANGED, difference) if difference else None


def _odd_loop(kernel: n.Kernel, step: str) -> str:
    """No primitive knows these loops, so that all of them have one bug."""
    named = set(re.findall(r"(?:get_loops|get_sblock)\('([^']*)'", step))
    for loop in trees.walk(kernel.body):
        inside = list(trees.walk(loop.body)) if isinstance(loop, n.Loop) else []
        if isinstance(loop, n.Loop) and any(isinstance(s, n.Block) and s.name in named for s in inside):
            if any(isinstance(s, n.Jump) for s in inside):
                return IRREGULAR_LOOPS
            if loop.step != 1:
                return STEPPED_LOOPS
    return ""
