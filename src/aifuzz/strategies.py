"""Hypothesis strategies for cases. They work under a plain `@given` too."""

from collections.abc import Collection

from hypothesis.strategies import SearchStrategy

from pytest_aifuzz.core.case import Case
from pytest_aifuzz.stages import load_source

__all__ = ["graphs"]


def graphs(
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
) -> SearchStrategy[Case]:
    """Valid ONNX graphs with inputs: random seeds, most with an optimisation pattern spliced in.

    Args:
        ops: The only operators to use.
        dtypes: The only element types to use for data.
        passes: Use only patterns that aim at these passes, and one in every graph.
    """
    source = load_source("high", "onnx")
    return source.strategy(source.select(ops, dtypes, passes))
