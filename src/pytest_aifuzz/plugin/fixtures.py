"""The `case` and `compiler` fixtures. Every pytest run loads this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

import pytest

if TYPE_CHECKING:
    from ..core.backend import Backend
    from ..oracles.compiler import Compiler
    from .item_params import ItemParams

BACKEND: pytest.StashKey[Backend] = pytest.StashKey()


class _Placeholder:
    """The value of the `case` fixture outside the test body, which gets real cases instead."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"case.{name} is not available here: fixtures are set up once, and the test runs on many cases"
        )

    def __repr__(self) -> str:
        return "<each case in turn>"


def _params(request: pytest.FixtureRequest) -> ItemParams:
    """Return the parameters of the fuzz item that asks for a fixture, or fail an unmarked test."""
    from .item_params import params_of

    if params := params_of(request.node):
        return params
    pytest.fail(
        f"the `{request.fixturename}` fixture needs a test marked with @aifuzz.stage(...)", pytrace=False
    )


@pytest.fixture
def case(request: pytest.FixtureRequest) -> object:
    """In a test marked with `aifuzz.stage`: each program in turn, with inputs and expected outputs."""
    from ..core.errors import HarnessError
    from ..core.format import load_format

    try:
        load_format(_params(request).format).prepare("")
    except HarnessError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    return _Placeholder()


@pytest.fixture
def compiler(request: pytest.FixtureRequest) -> Iterator[Compiler]:
    """In a test marked with `aifuzz.stage`: each installed compiler in turn."""
    from ..core import registry
    from ..core.errors import HarnessError, UsageError
    from ..oracles.compiler import Compiler
    from .options import OPTIONS

    name = _params(request).compiler
    if name is None:
        pytest.fail("take `compiler` as an argument, so that the test is parametrized over it", pytrace=False)
    backend = registry.load_backend(name, request.config.stash[OPTIONS].setups.get(name))
    try:
        backend.load()
        backend.prepare(_params(request).format)
    except (UsageError, HarnessError) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    request.node.stash[BACKEND] = backend
    yield Compiler(backend)
    backend.close()


def has_marked_parameters(metafunc: pytest.Metafunc) -> bool:
    """Say whether a test has our marker on some `pytest.param`."""
    return any(mark.name == "aifuzz" for call in metafunc._calls for mark in call.marks)


def uses_compiler(metafunc: pytest.Metafunc) -> bool:
    """Say whether a test takes our `compiler` fixture.

    A compiler's own suite may well have another fixture of that name, which then hides ours.
    """
    for definition in reversed(metafunc._arg2fixturedefs.get("compiler", ())):
        if definition.func.__module__ == __name__:
            return True
        if "compiler" not in definition.argnames:
            break
    return False
