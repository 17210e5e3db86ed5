"""Recognises the calls that TVM's legalisers say they cannot lower. A build with one of those cannot succeed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ....core.case import Case
from ....core.messages import headline
from ....programs.relax.nodes import Binding, Op
from ..messages import LEFT_AS_IT_IS, LEGALISER_LIMITS, OPERATOR_LEFT_AS_IT_IS
from .unknown_shapes import operators_on_unknown_shapes


def declined_by_a_legaliser(error: Exception, bindings: Iterable[Binding] = ()) -> str:
    """Return the limit if the error comes of one that a legaliser states, or else "".

    The call is read from the error, since a pass may have changed the layouts that the program had. Older releases
    name only its operator, and then it is looked for among the program's `bindings`.
    """
    if LEGALISER_LIMITS.search(str(error)):
        return headline(error)
    calls = []
    if found := LEFT_AS_IT_IS.search(str(error)):
        attributes: dict[str, Any] = dict(re.findall(r'(\w*layout)="(\w+)"', found["arguments"]))
        if dilation := re.search(r"dilation=\[([\d, ]+)\]", found["arguments"]):
            attributes["dilation"] = [int(step) for step in dilation[1].split(",")]
        calls = [Op(found["operator"], (), attributes)]
    elif found := OPERATOR_LEFT_AS_IT_IS.search(str(error)):
        calls = [b.value for b in bindings if isinstance(b.value, Op) and b.value.name == found["operator"]]
    for call in calls:
        if reason := _limit(call.name, call.attributes):
            return f"TVM cannot lower {call.name} {reason}"
    return ""


def left_for_an_unknown_shape(error: Exception, case: Case) -> str:
    """Return the limit if the error is about a call on a tensor whose shape the program leaves open, or else "".

    The shapes are those from before any pass, so a pass that loses one is still at fault.
    """
    found = LEFT_AS_IT_IS.search(str(error)) or OPERATOR_LEFT_AS_IT_IS.search(str(error))
    if found is None:
        return ""
    try:
        module = case.program
    except Exception:
        # The error is from another interpreter, and this one has no TVM that takes the program.
        return ""
    if found["operator"] in operators_on_unknown_shapes(module):
        return f"TVM cannot lower {found['operator']} on a tensor of unknown shape"
    return ""


def _limit(operator: str, attributes: Mapping[str, Any]) -> str:
    """Return what keeps the operator's legaliser from lowering a call with these attributes, or ""."""
    layout = attributes.get("data_layout") or attributes.get("layout", "")
    kernel = attributes.get("kernel_layout", "")
    if re.fullmatch(r"grad\.\w+_pool2d_backward", operator):
        return "with dilation" if set(attributes.get("dilation", ())) - {1} else ""
    if attributes.get("out_layout", layout) != layout:
        return "to another layout than its input's"
    if re.fullmatch(r"nn\.conv\dd", operator) and re.search(r"\d", layout + kernel):
        return "in a layout with chunks"
    if re.fullmatch(r"nn\.conv\dd_transpose", operator) and not re.fullmatch(
        r"NC(W|HW|DHW) IO\1", f"{layout} {kernel}"
    ):
        return "in other layouts than its default ones"
    return ""
