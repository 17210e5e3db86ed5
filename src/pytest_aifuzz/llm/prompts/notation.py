"""Defines index notation, in which a small model can write a kernel: it gives the stores, and we add loops and blocks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...core.errors import InvalidProgram
from ...programs.tir import screen
from ..models import chat

MAX_STORES = 4
#: Each with its initial value and its update.
_REDUCTIONS = {
    "sum": ("0", "{} + ({})"),
    "prod": ("1", "{} * ({})"),
    "max": ('T.min_value("{}")', "T.max({}, {})"),
    "min": ('T.max_value("{}")', "T.min({}, {})"),
}
_FUNCTIONS = {"where": "if_then_else"}
_INDICES = "ijklmnpq"
_TEMPORARY = r"Tmp[a-z]?\[[a-z0-9, +*-]*\]"
INSTRUCTIONS = (
    "You write tensor kernels in index notation, as JSON. Each store assigns one element, for all values of its "
    'lower-case indices. "to" is an element of an output, or of a temporary such as Tmp or Tmpb. "value" is a scalar '
    "expression over elements such as A[i, j], with + - * / // %, comparisons, and, or, not, `x if c else y`, and the functions "
    "exp, log, sqrt, tanh, sin, cos, erf, floor, abs, pow, max, min and the like. An index that is only in the value is "
    'reduced by "reduce". "ranges" gives the extents that no buffer shows, as in "r < 3, s < 2".'
)


class IndexStore(msgspec.Struct):
    """One assignment of an element, for all values of its indices. `INSTRUCTIONS` explains the fields."""

    to: str
    reduce: str
    value: str
    ranges: str = ""


class IndexKernel(msgspec.Struct):
    """A model's answer in index notation."""

    stores: list[IndexStore]


class BufferType(NamedTuple):
    """The shape and dtype of a buffer. As text, it is the arguments of `T.Buffer`."""

    #: Numbers, names of sizes, or arithmetic on those.
    shape: tuple[str, ...]
    dtype: str

    def __str__(self) -> str:
        comma = "," if len(self.shape) == 1 else ""
        return f'({", ".join(self.shape)}{comma}), "{self.dtype}"'


def head(parameters: Mapping[str, BufferType]) -> str:
    """Return the decorator and signature of a kernel."""
    declared = ", ".join(f"{name}: T.Buffer({buffer})" for name, buffer in parameters.items())
    return f"@T.prim_func(s_tir=True)\ndef main({declared}):"


def element(name: str, buffer: BufferType) -> str:
    """Return an element of a buffer, such as `A[i, j]`."""
    return f"{name}[{', '.join(_INDICES[: len(buffer.shape)])}]"


def schema(inputs: Mapping[str, BufferType], outputs: Mapping[str, BufferType]) -> chat.Schema:
    """Return the schema of an answer. Small models lose count of dimensions, so it fixes the number of indices."""
    index = r"([A-Za-z0-9 +*/%()-]|\[[a-z0-9, ]*\])+"
    elements = [rf"{name}\[{', '.join([index] * len(buffer.shape))}\]" for name, buffer in inputs.items()]
    places = [element(*output).replace("[", r"\[").replace("]", r"\]") for output in outputs.items()]
    store = chat.record(
        to=chat.matching(f"({'|'.join([*places, _TEMPORARY])})"),
        reduce=chat.one_of("none", *_REDUCTIONS),
        value=chat.matching(f"({'|'.join([*elements, _TEMPORARY])}|[K-Qa-z0-9_ .,()+*/%<>=-]|!=)+"),
        ranges=chat.matching("([a-z] < [K-Q0-9]+(, [a-z] < [K-Q0-9]+)*)?"),
    )
    return chat.record(stores=chat.array(store, MAX_STORES, 1))


class _ToTvmScript(ast.NodeTransformer):
    """Makes TVMScript of an expression, and notes its indices and the elements that it names."""

    def __init__(self) -> None:
        self.indices: dict[str, None] = {}
        self.elements: list[tuple[str, list[str]]] = []

    def text(self, expression: str) -> str:
        """Return an expression as TVMScript. Raise `InvalidProgram`."""
        tree = screen.syntax(re.sub(r"\[\s*\]", "[()]", expression.strip()), "eval")
        try:
            return ast.unparse(self.visit(tree))
        except RecursionError:
            raise InvalidProgram(f"it nests deeper than the limit of {screen.MAX_NESTING}") from None

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not node.id[0].islower():
            return node
        self.indices[node.id] = None
        return ast.Name(f"v{node.id}")

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        places = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        self.elements.append((screen.dotted(node.value), [screen.dotted(place) for place in places]))
        return ast.Subscript(node.value, self.visit(node.slice))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = re.sub(r"^(T|np|math|nn)\.", "", screen.dotted(node.func))
        function = ast.Attribute(ast.Name("T"), _FUNCTIONS.get(name, name))
        try:
            screen.check(function)
        except InvalidProgram:
            raise InvalidProgram(
                f"{name[:40] or 'that'} is no scalar function; write out what it computes"
            ) from None
        return ast.Call(function, [*map(self.visit, node.args)], node.keywords)


def _ranges(text: str) -> Iterator[tuple[str, str]]:
    """Yield each index and its extent, from text such as "r < 3, s < 2"."""
    for part in filter(str.strip, text.split(",")):
        if not (match := re.fullmatch(r" *([a-z]\w*) *< *([A-Z0-9][A-Z0-9 +*-]*)", part, re.ASCII)):
            raise InvalidProgram(f'{part.strip()[:40]!r} is no range; write one like "r < 3", or none')
        yield match[1], match[2]


def _destination(store: IndexStore, left: _ToTvmScript, place: str) -> tuple[str, list[str]]:
    """Return the buffer that a store writes, and its indices. `left` has made `place` of the store's `to`."""
    name, indices = left.elements[0] if len(left.elements) == 1 else ("", [])
    if not (
        place.startswith(f"{name}[") and re.fullmatch(r"[A-Z]\w*", name) and indices == list(left.indices)
    ):
        raise InvalidProgram(
            f'"to" must be a buffer with one plain index for each dimension, not {store.to[:40]}'
        )
    return name, indices


def _extents(elements: Sequence[tuple[str, list[str]]], buffers: Mapping[str, BufferType]) -> dict[str, str]:
    """Return the extent of each index that stands alone in one of these elements. A later element overrides."""
    extents: dict[str, str] = {}
    for buffer, places in elements:
        if buffer not in buffers:
            raise InvalidProgram(f"there is no buffer {buffer[:40]}; there are {', '.join(buffers)}")
        if len(places) != len(shape := buffers[buffer].shape):
            raise InvalidProgram(
                f"{buffer} needs an index for each of its dimensions, as in {element(buffer, buffers[buffer])}"
            )
        extents |= dict(zip(places, shape, strict=True))
    return extents


def _loop_nest(
    name: str, spatial: Sequence[str], reduced: Sequence[str], extents: Mapping[str, str], body: Sequence[str]
) -> list[str]:
    """Return the lines of a block with this body, inside a loop for each index."""
    loops = [*spatial, *reduced]
    if not loops:
        return [f'with T.sblock("{name}"):', f"    {body[0]}"]
    kinds, names = "S" * len(spatial) + "R" * len(reduced), ", ".join(loops)
    return [
        f"for {names} in T.grid({', '.join(extents[index] for index in loops)}):",
        f'    with T.sblock("{name}"):',
        f'        {", ".join(f"v{index}" for index in loops)} = T.axis.remap("{kinds}", [{names}])',
        *(f"        {line}" for line in body),
    ]


def _block(store: IndexStore, buffers: dict[str, BufferType], dtype: str) -> list[str]:
    """Return the lines of TVMScript for one store. If its buffer is new, add that to `buffers`, with `dtype`."""
    left, right = _ToTvmScript(), _ToTvmScript()
    place, value = left.text(store.to), right.text(store.value)
    name, spatial = _destination(store, left, place)
    elements = right.elements[::-1]
    if name in buffers:
        elements += left.elements
    extents = dict(_ranges(store.ranges)) | _extents(elements, buffers)
    reduced = [index for index in right.indices if index not in spatial]
    if unknown := [index for index in (*spatial, *reduced) if index not in extents]:
        raise InvalidProgram(f'{unknown[0][:40]} is no index of a buffer, and has no extent in "ranges"')
    if reduced and store.reduce not in _REDUCTIONS:
        raise InvalidProgram(
            f'{reduced[0]} is not in "to", so "reduce" must be one of {", ".join(_REDUCTIONS)}'
        )
    dtype = buffers.setdefault(name, BufferType(tuple(extents[index] for index in spatial), dtype)).dtype
    body = [f"{place} = {value}"]
    if reduced:
        start, update = _REDUCTIONS[store.reduce]
        body = [
            "with T.init():",
            f"    {place} = {start.format(dtype)}",
            f"{place} = {update.format(place, value)}",
        ]
    return _loop_nest(name, spatial, reduced, extents, body)


def script(stores: Sequence[IndexStore], parameters: Mapping[str, BufferType]) -> str:
    """Return the stores as TVMScript, which has yet to be validated. Raise `InvalidProgram`."""
    if not 1 <= len(stores) <= MAX_STORES:
        raise InvalidProgram(f"give from 1 to {MAX_STORES} stores")
    buffers, dtype = dict(parameters), next(iter(parameters.values())).dtype
    blocks = [line for store in stores for line in _block(store, buffers, dtype)]
    temporaries = [f"{k} = T.sblock_alloc_buffer({v})" for k, v in buffers.items() if k not in parameters]
    return "\n    ".join([head(parameters), *temporaries, *blocks])
