"""Defines what a source claims about an operator, and reads claims from signatures, docstrings and ONNX schemas."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from ...programs.onnx.nodes.schemas import schema
from ...programs.relax.nodes import DTYPES
from ...programs.relax.registry import operators

RANKS = range(6)
FLOATS = tuple(dtype for dtype in DTYPES if "float" in dtype)
_OPSET = 23
#: ONNX's names, where they are not ours without the underscores.
_ONNX_NAMES = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "floor_mod": "Mod",
    "astype": "Cast",
    "take": "Gather",
    "permute_dims": "Transpose",
    "expand_dims": "Unsqueeze",
    "broadcast_to": "Expand",
    "tril": "Trilu",
    "triu": "Trilu",
    "left_shift": "BitShift",
    "right_shift": "BitShift",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "strided_slice": "Slice",
    "avg_pool": "AveragePool",
    "rms_norm": "RMSNormalization",
    **{f"logical_{name}": name.title() for name in ("and", "or", "xor", "not")},
    **{name: f"Reduce{name.title()}" for name in ("sum", "prod", "max", "min", "mean")},
    **{f"{name}_norm": f"{name.title()}Normalization" for name in ("batch", "layer", "group", "instance")},
}
_ONNX_DTYPES = {"float": "float32", "double": "float64"}
_DOCUMENTED = re.compile(r"(?m)^(\w+) ?:.*\n?((?:[ \t]+.*\n?)*)")


class Fact(msgspec.Struct, frozen=True, order=True):
    """That the operator has a parameter, that one may have a value, or that its first tensor may have a dtype or rank."""

    kind: Literal["parameter", "value", "dtype", "rank"]
    subject: str
    #: A Python literal.
    value: str = ""

    def __str__(self) -> str:
        return f"{self.subject}={self.value}" if self.kind == "value" else f"{self.kind} {self.subject}"


class Claim(NamedTuple):
    """One source's word that a fact holds, or that it does not."""

    source: str
    fact: Fact
    holds: bool = True
    #: A whole call that shows it, as a Relax program. Some facts hold only together with others.
    example_call: bytes = b""


class Interface(msgspec.Struct):
    """The signature and docstring of a function in the installed TVM."""

    #: Each with its default as a literal, or "".
    parameters: dict[str, str]
    docstring: str

    @property
    def summary(self) -> str:
        """The prose before the first section."""
        return re.split(r"\n\w+\n-{3,}", self.docstring)[0].strip()


def literal(node: ast.expr | str) -> str:
    """Return a short literal of plain values in one spelling, and "" for anything else."""
    if isinstance(node, str) and len(node) >= 100:
        return ""
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ""
    if not isinstance(value, list | tuple):
        return repr(value) if _is_plain(value) else ""
    return repr(list(value)) if len(value) <= 10 and all(map(_is_plain, value)) else ""


def _is_plain(value: Any) -> bool:
    """Return whether a value is None, a short word or a small number."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w,>-]{0,20}", value, re.ASCII))
    return value is None or (isinstance(value, int | float) and abs(value) <= 64)


def of_signature(source: str, interface: Interface, operands: bool = True) -> Iterator[Claim]:
    """Yield each parameter and its default.

    Without `operands` those with no default are left out, since another library's names for them are not ours.
    """
    for name, default in interface.parameters.items():
        if operands or default:
            yield Claim(source, Fact("parameter", name))
        if default:
            yield Claim(source, Fact("value", name, default))


def of_docstring(source: str, interface: Interface, operands: bool = True) -> Iterator[Claim]:
    """Yield the parameters, choices, dtypes and ranks that a docstring states. `operands` is as for `of_signature`."""
    text = interface.docstring.replace("\r", "")
    section = re.split(r"\n\w+\n-{3,}", text.partition("Parameters\n---")[2])[0]
    for name, description in _DOCUMENTED.findall(section):
        if operands or interface.parameters.get(name):
            yield Claim(source, Fact("parameter", name))
        if interface.parameters.get(name, "").startswith("'"):
            for quoted, listed in re.findall(
                r"""(?m)["'](\w+)["']|^\s+- (\w+)(?: \(default\))?:""", description
            ):
                yield Claim(source, Fact("value", name, repr(quoted or listed)))
    if re.search(r"required to have float(ing.point)? dtype", text):
        yield from (Claim(source, Fact("dtype", dtype), dtype in FLOATS) for dtype in DTYPES)
    if ranks := re.findall(r"\b([1-5])-D\b", next(iter(_DOCUMENTED.findall(section)), ("", ""))[1]):
        yield from (Claim(source, Fact("rank", rank)) for rank in ranks)


def onnx_schema(operator: str) -> Any:
    """Return the schema of the ONNX operator of the same meaning, or None."""
    short = re.sub(r"[123]d$", "", operator.rpartition(".")[2])
    if short in _ONNX_NAMES:
        return schema(_ONNX_NAMES[short], _OPSET)
    names = [short.title().replace("_", "")]
    like = operators()[operator].like
    if like.lower() == short.replace("_", ""):
        names.append(like)
    return next(filter(None, (schema(name, _OPSET) for name in names)), None)


def of_onnx(operator: str) -> Iterator[Claim]:
    """Yield the dtypes, attributes and defaults of the ONNX operator of the same meaning."""
    import onnx

    if not (found := onnx_schema(operator)):
        return
    if found.inputs:
        names = [text.removeprefix("tensor(").removesuffix(")") for text in found.inputs[0].types]
        allowed = {_ONNX_DTYPES.get(name, name) for name in names}
        yield from (Claim("onnx", Fact("dtype", dtype), dtype in allowed) for dtype in DTYPES)
    for name, attribute in sorted(found.attributes.items()):
        yield Claim("onnx", Fact("parameter", name))
        if attribute.default_value.type:
            value = onnx.helper.get_attribute_value(attribute.default_value)
            value = value.decode() if isinstance(value, bytes) else value
            if text := literal(repr(float(f"{value:.6g}") if isinstance(value, float) else value)):
                yield Claim("onnx", Fact("value", name, text))
