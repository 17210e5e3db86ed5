"""The ways in which one operator of torch can be spelt: as a function, as a method, or with Python's own symbols."""

from __future__ import annotations

import functools
import re

from ..torch.template import allowed

METHOD = "torch.Tensor."
GET_ITEM, SET_ITEM = f"{METHOD}__getitem__", f"{METHOD}__setitem__"
#: By special method, its operator and how Python writes it. `{0}` is the tensor whose method it is.
SYMBOLS = {
    f"{METHOD}__{method}__": (operator, form)
    for method, operator, form in (
        ("add", "add", "{0} + {1}"),
        ("radd", "add", "{1} + {0}"),
        ("sub", "sub", "{0} - {1}"),
        ("rsub", "rsub", "{1} - {0}"),
        ("mul", "mul", "{0} * {1}"),
        ("rmul", "mul", "{1} * {0}"),
        ("truediv", "div", "{0} / {1}"),
        ("rtruediv", "rdiv", "{1} / {0}"),
        ("rdiv", "rdiv", "{1} / {0}"),
        ("floordiv", "floor_divide", "{0} // {1}"),
        ("mod", "remainder", "{0} % {1}"),
        ("pow", "pow", "{0} ** {1}"),
        ("matmul", "matmul", "{0} @ {1}"),
        ("and", "bitwise_and", "{0} & {1}"),
        ("or", "bitwise_or", "{0} | {1}"),
        ("xor", "bitwise_xor", "{0} ^ {1}"),
        ("eq", "eq", "{0} == {1}"),
        ("ne", "ne", "{0} != {1}"),
        ("lt", "lt", "{0} < {1}"),
        ("le", "le", "{0} <= {1}"),
        ("gt", "gt", "{0} > {1}"),
        ("ge", "ge", "{0} >= {1}"),
        ("neg", "neg", "-{0}"),
        ("invert", "bitwise_not", "~{0}"),
    )
}
#: These always give a view. Whether any other operator gives its operand back, or a copy, is not to be relied on.
VIEWS = frozenset(
    """
    H T adjoint as_strided broadcast_to chunk detach diagonal dsplit expand expand_as getitem hsplit linalg.diagonal
    mH mT moveaxis movedim narrow permute select split split_with_sizes squeeze swapaxes swapdims t tensor_split
    transpose unbind unflatten unfold unsqueeze view view_as vsplit
    """.split()  # noqa: SIM905
)
#: These give a view if the strides allow it. The strides of an input are fixed, but a compiler chooses all others.
VIEWS_IF_THEY_CAN = frozenset(["contiguous", "flatten", "ravel", "reshape", "reshape_as"])
_IN_PLACE = {f"{METHOD}__{method}__" for method in ("ipow", "idiv", "itruediv", "ifloordiv", "imod")}
_NAMESPACE = re.compile(r"torch\.(Tensor\.|nn\.functional\.|ops\.aten\.)?")


def is_operator(target: str) -> bool:
    """Say whether a statement may call this. It imports torch, which alone knows its operators."""
    return target in SYMBOLS or target in _IN_PLACE or target == SET_ITEM or allowed(target)


@functools.cache
def operator_of(target: str) -> str:
    """Return an operator's name without its spelling: `torch.add`, `Tensor.add` and `+` are all "add"."""
    if target in SYMBOLS:
        return SYMBOLS[target][0]
    name = _NAMESPACE.sub("", target, count=1)
    if target.startswith("torch.ops."):
        name = name.partition(".")[0]
    return name.strip("_") if name.startswith("__") else name
