"""Fuzz AI compilers as ordinary pytest tests.

The names in `__all__`, here and in `aifuzz.strategies`, `aifuzz.relax`, `aifuzz.formats` and `aifuzz.testing`, are public.
All others are private, as is the package `pytest_aifuzz`. Names that need NumPy or onnx are imported on first use.
"""

from __future__ import annotations

from collections.abc import Collection
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from pytest_aifuzz.core.backend import Backend
from pytest_aifuzz.core.case import Case
from pytest_aifuzz.core.custom import Pattern, Seed
from pytest_aifuzz.core.errors import Unsupported
from pytest_aifuzz.core.pipeline import Pipeline

if TYPE_CHECKING:
    import pytest
    from hypothesis.strategies import SearchStrategy

    from pytest_aifuzz.oracles.compiler import Compiler
    from pytest_aifuzz.stages.ranges import Range

    from . import formats, relax, strategies, testing
    from ._checks import check_outputs, check_pass

__all__ = [
    "Backend",
    "Case",
    "Compiler",
    "Pattern",
    "Pipeline",
    "Seed",
    "Unsupported",
    "check_outputs",
    "check_pass",
    "formats",
    "relax",
    "stage",
    "strategies",
    "testing",
]

_LAZY = {
    "check_outputs": "aifuzz._checks",
    "check_pass": "aifuzz._checks",
    "Compiler": "pytest_aifuzz.oracles.compiler",
}


def stage(
    name: str,
    *,
    format: str | None = None,
    compilers: Collection[str] | None = None,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    split: Literal["op", "pass"] | None = None,
    strategy: SearchStrategy[Case] | None = None,
    examples: int | None = None,
    nodes: Range | None = None,
    elements: Range | None = None,
    opsets: Range | None = None,
) -> pytest.MarkDecorator:
    """Mark a test that takes `case` as a fuzz test of one compiler stage.

    Args:
        name: The stage.
        format: The kind of program. By default, each of the stage's whose library is installed.
        compilers: Those to parametrize the `compiler` fixture over. By default, all that are installed.
        ops: The only operators to use.
        dtypes: The only element types to use for data.
        passes: Use only patterns that aim at these passes.
        split: Make one item for each operator, or for each pass.
        strategy: Draw cases from this in place of the stage's own strategy.
        examples: The number of cases when neither a budget nor a count is given as an option.
        nodes: How many nodes a program has: a number, a pair of the least and the most, a `range`, or a strategy of
            any of these.
        elements: The same for the elements of its largest input.
        opsets: The same for the opset of an ONNX model.
    """
    import pytest

    given = {
        key: value for key, value in locals().items() if key not in ("name", "pytest") and value is not None
    }
    return pytest.mark.aifuzz(stage=name, **given)


def __getattr__(name: str) -> Any:
    if name in ("formats", "relax", "strategies", "testing"):
        return import_module(f".{name}", __name__)
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
