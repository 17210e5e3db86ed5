"""A call as boxes and arrows."""

from __future__ import annotations

from ...core.format.diagram import Diagram, typed
from .call import Call, arguments, has_tensor


def diagram(call: Call) -> Diagram:
    """Return the diagram of a call. Its outputs have no types, since only the library could tell them."""
    drawn = Diagram()
    operands = [
        drawn.add("input" if tensor.data is None else "constant", name, typed(tensor.dtype, tensor.shape))
        for name, tensor in call.tensors.items()
    ]
    settings = arguments(
        [value for value in (*(call.init_args or ()), *call.args) if not has_tensor(value)],
        {name: value for name, value in (call.init_kwargs | call.kwargs).items() if not has_tensor(value)},
        str,
    )
    operator = drawn.add("operator", call.target, settings, operands)
    for index in range(len(call.outputs or [None])):
        drawn.add("output", f"y{index}", "", [operator])
    return drawn
