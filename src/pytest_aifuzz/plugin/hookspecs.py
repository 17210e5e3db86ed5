"""The hooks that a conftest.py or a plugin can implement. docs/guides/extending.md describes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ..core.case import Array, Case
    from ..core.custom import Pattern, Seed
    from ..oracles.compiler import Compiler


@pytest.hookspec
def pytest_aifuzz_oracle(case: Case, compiler: Compiler | None, outputs: list[Array] | None) -> None:
    """Judge a case that the test body has passed. It runs in the body's process, and fails as the body does.

    It is called for each result that the body obtained, or once without `outputs` if there is none.

    Args:
        case: The program and inputs that gave `outputs`.
        compiler: The test's, if it takes that fixture.
        outputs: Those of a pipeline of `compiler.check`, of `compiler.run`, or given to `check_outputs`.
    """


@pytest.hookspec
def pytest_aifuzz_patterns(format: str) -> Iterable[Pattern] | None:
    """Return more patterns for stage high or low.

    Args:
        format: "onnx", "relax" or "tir". Each is asked for only when it is needed.
    """


@pytest.hookspec
def pytest_aifuzz_seeds(format: str) -> Iterable[Seed] | None:
    """Return more seeds for stage high or low.

    Args:
        format: "onnx", "relax" or "tir". Each is asked for only when it is needed.
    """
