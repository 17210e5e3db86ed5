"""Defines the strategies of `aifuzz.strategies` from which users build their own, and checks their arguments."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import SearchStrategy

from pytest_aifuzz.core.case import Array, Case
from pytest_aifuzz.core.errors import UsageError, choose, choose_all
from pytest_aifuzz.programs.onnx.graph.graph import evaluated
from pytest_aifuzz.programs.onnx.nodes.schemas import DTYPES, operand_dtypes, schema
from pytest_aifuzz.programs.onnx.operators import GENERATED
from pytest_aifuzz.stages.high.onnx import single_nodes

#: NumPy 1 takes no more.
_MAX_RANK = 32
_OLDEST_OPSET = 11


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 0


def _require_range(name: str, least: int, most: int) -> None:
    for keyword, value in ((f"min_{name}", least), (f"max_{name}", most)):
        if not _is_count(value):
            raise UsageError(f"{keyword} must be a whole number, 0 or more, not {value!r}")
    if least > most:
        raise UsageError(f"min_{name}={least} is more than max_{name}={most}")


def shapes(
    *, min_rank: int = 0, max_rank: int = 4, min_extent: int = 1, max_extent: int = 4
) -> SearchStrategy[tuple[int, ...]]:
    """Shapes of tensors, as tuples. They shrink towards the lowest rank and the shortest extents."""
    _require_range("rank", min_rank, max_rank)
    _require_range("extent", min_extent, max_extent)
    if max_rank > _MAX_RANK:
        raise UsageError(f"max_rank must be at most {_MAX_RANK}, not {max_rank}")
    return single_nodes.shapes(int(min_rank), int(max_rank), int(min_extent), int(max_extent))


def tensors(
    dtype: Any = "float32",
    shape: Sequence[int] | SearchStrategy[tuple[int, ...]] | None = None,
    *,
    elements: SearchStrategy[Any] | None = None,
) -> SearchStrategy[Array]:
    """NumPy arrays. They shrink towards small shapes and zeros.

    Args:
        dtype: An element type of ONNX graphs, by its name in NumPy, or a strategy for one.
        shape: A shape, or a strategy for one. The default is `shapes()`.
        elements: A strategy for the values. By default they are finite and of moderate size.
    """
    if not (elements is None or isinstance(elements, SearchStrategy)):
        raise UsageError(f"elements= must be a Hypothesis strategy, not {elements!r}")
    if shape is None:
        shape = shapes()
    elif not isinstance(shape, SearchStrategy):
        if not (isinstance(shape, tuple | list) and all(map(_is_count, shape))):
            raise UsageError(f"shape= must be a tuple of whole numbers, or a strategy for one, not {shape!r}")
        shape = tuple(map(int, shape))
    if isinstance(dtype, SearchStrategy):
        return dtype.flatmap(lambda drawn: tensors(drawn, shape, elements=elements))
    name = choose("dtype", np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else dtype, DTYPES)
    return arrays(name, shape, elements=single_nodes.elements(name) if elements is None else elements)


def nodes(
    ops: str | Collection[str] | None = None,
    *,
    operand: Array | Case | SearchStrategy[Array] | SearchStrategy[Case] | None = None,
    dtypes: Collection[str] | None = None,
    opset: int | None = None,
) -> SearchStrategy[Case]:
    """ONNX cases of one valid node, with drawn attributes and operands, or a given case with one more node.

    Args:
        ops: The operator, or several to choose from. By default, any that generated graphs have.
        operand: What the node must read: an array, which becomes an input, or a case, whose first output it takes.
            It may be a strategy for either. A draw in which the operator cannot take it is rejected.
        dtypes: The only element types to use for data.
        opset: The version of ONNX's operators. The default is 18, and a case that is given keeps its own.
    """
    operands: Any = operand
    if not (operand is None or isinstance(operand, SearchStrategy)):
        operands = st.just(single_nodes.require_operand(operand))
    if isinstance(operand, Case):
        if opset not in (None, own := evaluated(operand).opset):
            raise UsageError(f"opset={opset} is not that of the operand's case, which has {own}")
        opset = own
    opset, newest = 18 if opset is None else opset, onnx.defs.onnx_opset_version()
    if not (_is_count(opset) and _OLDEST_OPSET <= opset <= newest):
        raise UsageError(f"opset must be a whole number from {_OLDEST_OPSET} to {newest}, not {opset!r}")
    chosen, named = choose_all("dtype", dtypes, DTYPES), choose_all("operator", ops, GENERATED)
    for op in named:
        if not schema(op, opset):
            raise UsageError(f"opset {opset} has no {op}; give another opset=")
        if chosen and all(accepted.isdisjoint(chosen) for accepted in operand_dtypes(op, opset)):
            raise UsageError(f"{op} takes no operand of the dtypes {', '.join(chosen)}")
    names = named or [op for op in sorted(GENERATED) if schema(op, opset)]
    return single_nodes.nodes(names, operands, chosen, opset)
