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


class StepFault(NamedTuple):
    """What a schedule step has done wrong."""

    #: What tells it from other faults.
    message: str
    detail: str
    #: Otherwise it may be harmless, such as a copy of elements that are never used.
    certain: bool = True
    #: Of the step, in the history.
    place: int = 0


def first_fault(case: Case, history: Sequence[tuple[str, Any]]) -> StepFault | None:
    """Return the fault of the first step that has one. `history` has each step, with the module after it."""
    kernel, odd = program_of(case).kernel, ""
    for place, (step, module) in enumerate(history):
        # A loop that has lost its step may repeat its work harmlessly, until a later step.
        odd = odd or _odd_loop(kernel, step)
        if fault := _fault(case, module):
            return StepFault(odd or fault.message, f"after {step}:\n{fault.detail}", fault.certain, place)
    return None


def _fault(case: Case, module: Any) -> StepFault | None:
    """Return what is wrong with a scheduled module. One that the interpreter cannot read is taken to be right."""
    import tvm

    program = program_of(case)
    try:
        tvm.s_tir.analysis.verify_well_formed(module)
    except Exception as error:
        return StepFault("the step makes the program ill-formed", headline(error))
    if program.target in GPU_TARGETS:
        return None
    try:
        outputs = cases.outputs(lifted(module).kernel, case.inputs)
    except memory.UndefinedBehaviour as error:
        return StepFault(_CHANGED, str(error), certain=False)
    except Unevaluable:
        return None
    difference = cases.difference(program.kernel, case.expected, outputs)
    return StepFault(_CHANGED, difference) if difference else None


def _odd_loop(kernel: n.Kernel, step: str) -> str:
    """Return the kind of unusual loop around the step's block, or "". No primitive knows those, which is one bug."""
    named = set(re.findall(r"(?:get_loops|get_sblock)\('([^']*)'", step))
    for loop in trees.walk(kernel.body):
        if not isinstance(loop, n.Loop):
            continue
        inside = list(trees.walk(loop.body))
        if any(isinstance(s, n.Block) and s.name in named for s in inside):
            if any(isinstance(s, n.Jump) for s in inside):
                return IRREGULAR_LOOPS
            if loop.step != 1:
                return STEPPED_LOOPS
    return ""
