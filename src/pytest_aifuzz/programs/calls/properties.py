"""The unusual properties of a torch or Keras call, each with the way to make it ordinary."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.format.properties import CONSTANT, OPTION, SYMBOLIC, Property, at_most_one
from .. import changes
from ..operand_properties import shape_properties, value_properties
from .call import DTYPES, Call, arrays_of
from .cases import accepted


def properties(case: Case) -> list[Property]:
    """Return the properties of a case. A model that a user's pass has returned has none."""
    call = definition(case)
    return list(_properties(case, call)) if isinstance(call, Call) else []


def _properties(case: Case, call: Call) -> Iterator[Property]:
    """Yield the keywords, the symbolic extents, the constants, and what is unusual about shapes and values."""
    arrays = arrays_of(call, case.inputs)

    def becoming(**fields: Any) -> Callable[[], list[Case]]:
        return lambda: at_most_one(accepted(replace(call, **fields), arrays, case.origin))

    for name, value in (call.init_kwargs | call.kwargs).items():
        remove = becoming(
            init_kwargs={key: other for key, other in call.init_kwargs.items() if key != name},
            kwargs={key: other for key, other in call.kwargs.items() if key != name},
        )
        mode = value if isinstance(value, str) else ""
        shown = f"{name}={value!r}" if isinstance(value, str | int) else f"the argument {name}"
        yield Property(OPTION + name, f"with {shown}", "a call without it", remove, mode)
    if any(tensor.free for tensor in call.tensors.values()):
        static = {name: replace(tensor, free=()) for name, tensor in call.tensors.items()}
        yield Property(SYMBOLIC, "with a symbolic extent", "a static shape", becoming(tensors=static))
    constants = {name: arrays[name] for name in call.tensors if name not in case.inputs}
    if constants:
        # What a layer is made with has to stay a constant.
        fixed = {value.get("tensor") for value in call.walk(call=False)}
        fed = {name: t if name in fixed else replace(t, data=None) for name, t in call.tensors.items()}
        remove = becoming(tensors=fed) if fed != call.tensors else list
        yield Property(CONSTANT, "with a constant operand", "an input", remove, common=True)

    def rebuild(changed: Mapping[str, Array]) -> Case | None:
        return accepted(call, {**arrays, **changed}, case.origin)

    yield from shape_properties(case.inputs, constants, rebuild)
    # Integers beside floats are indices, lengths or labels.
    data = {name: x for name, x in arrays.items() if x.dtype.kind == "f"} or arrays
    yield from value_properties(data, data, rebuild)


def data_dtypes(case: Case) -> list[str]:
    """Return the dtypes of the operands that hold data. Beside floats, int64 holds indices and bool a mask."""
    call = definition(case)
    operands = arrays_of(call, case.inputs) if isinstance(call, Call) else case.inputs
    dtypes = {x.dtype.name for x in operands.values()}
    return sorted(dtypes - {"int64", "bool"} if any("float" in name for name in dtypes) else dtypes)


def retyped(case: Case, old: str, new: str) -> Case | None:
    """Return the case with its operands of one dtype in another, if the library takes that."""
    call = definition(case)
    if not isinstance(call, Call) or new not in DTYPES:
        return None
    arrays = arrays_of(call, case.inputs)
    changed = {name: changes.retyped(x, new) for name, x in arrays.items() if x.dtype.name == old}
    return accepted(call, arrays | changed, case.origin)
