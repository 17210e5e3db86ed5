"""Command-line options. Each is an ini key too."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pytest

from ..core import registry
from ..core.errors import UsageError, choose, choose_all
from ..core.settings import Limits
from ..core.units import parse_count, parse_duration, parse_size
from ..stages import FORMATS, STAGES, load_source

T = TypeVar("T")
DEFAULT_EXAMPLES = 50
ISOLATIONS = ("auto", "fresh", "none")

_SINGLE = {
    "budget": ("TIME", "wall-clock time for all fuzz tests together, such as 90s, 10m or 1h30m"),
    "examples": ("N", f"cases per test, over all its shards (default without a budget: {DEFAULT_EXAMPLES})"),
    "seed": ("N", "seed for the cases (default: random with a budget, else 0)"),
    "dir": ("PATH", "where findings are kept (default: .aifuzz in the rootdir)"),
    "timeout": ("TIME", "a case that takes longer is a hang (default: 10s)"),
    "memory": ("SIZE", "a case that grows by more is a finding (default: 2GB)"),
    "isolation": (
        "MODE",
        "auto: fork where that is safe; fresh: always a new interpreter; none: in this process",
    ),
    "report": ("FILE", "write a JSON report"),
    "replay": ("FINDING", "run only this saved finding, given by its id or folder"),
}
_FILTERS = {
    "stage": "only this stage",
    "format": "only this program format",
    "compiler": "only this compiler",
    "op": "only this operator",
    "pass": "only patterns that aim at this pass",
}


@dataclass(frozen=True)
class Options:
    budget: float | None
    examples: int | None
    seed: int | None
    directory: Path
    limits: Limits
    isolation: str
    report: Path | None
    replay: str | None
    stages: tuple[str, ...]
    formats: tuple[str, ...]
    compilers: tuple[str, ...]
    ops: tuple[str, ...]
    passes: tuple[str, ...]

    @property
    def long_run(self) -> bool:
        return self.budget is not None or self.examples is not None


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("aifuzz", "fuzzing AI compilers")
    for name, (metavar, text) in _SINGLE.items():
        group.addoption(f"--aifuzz-{name}", metavar=metavar, help=text)
        parser.addini(f"aifuzz_{name}", text, default=None)
    for name, text in _FILTERS.items():
        group.addoption(f"--aifuzz-{name}", metavar="NAME", action="append", help=f"{text} (repeatable)")
        parser.addini(f"aifuzz_{name}", text, type="args")


class _Reader:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def value(self, name: str, parse: Callable[[str], T]) -> T | None:
        text = self._config.getoption(f"aifuzz_{name}")
        source = f"--aifuzz-{name}"
        if text is None:
            source = f"aifuzz_{name} in {self._config.inipath or 'the configuration'}"
            try:
                text = self._config.getini(f"aifuzz_{name}")
            except TypeError as error:  # A number in a TOML file.
                raise pytest.UsageError(f"{error}; put it in quotes") from None
            if text in (None, "", []):
                return None
        try:
            return parse(",".join(text) if isinstance(text, list) else str(text))
        except UsageError as error:
            raise pytest.UsageError(f"{source}: {error}") from None

    def names(self, name: str, kind: str, valid: Callable[[], Collection[str]]) -> tuple[str, ...]:
        return (
            self.value(name, lambda text: choose_all(kind, text.replace(",", " ").split() or [text], valid()))
            or ()
        )

    def path(self, name: str) -> Path | None:
        """Relative to the working directory on the command line, and to the rootdir in an ini file."""
        typed = self._config.getoption(f"aifuzz_{name}") is not None
        base = self._config.invocation_params.dir if typed else self._config.rootpath
        return self.value(name, lambda text: Path(os.path.abspath(base / os.path.expanduser(text))))


def _offered(attribute: str) -> set[str]:
    sources = (load_source(stage, format) for stage, formats in STAGES.items() for format in formats)
    return {name for source in sources for name in getattr(source, attribute)}


def _installed(text: str) -> tuple[str, ...]:
    names = choose_all("compiler", text.replace(",", " ").split() or [text], registry.compiler_names())
    return tuple(registry.require(registry.load_backend(name)).name for name in names)


def read(config: pytest.Config) -> Options:
    get = _Reader(config)
    defaults = Limits()
    isolation = get.value("isolation", lambda text: choose("mode", text, ISOLATIONS)) or "auto"
    debugging = config.getoption("usepdb", False) or config.getoption("trace", False)
    return Options(
        budget=get.value("budget", parse_duration),
        examples=get.value("examples", parse_count),
        seed=get.value("seed", lambda text: parse_count(text, least=0)),
        directory=get.path("dir") or config.rootpath / ".aifuzz",
        limits=Limits(
            get.value("timeout", parse_duration) or defaults.timeout,
            get.value("memory", parse_size) or defaults.memory,
        ),
        isolation="none" if debugging else isolation,
        report=get.path("report"),
        replay=get.value("replay", str),
        stages=get.names("stage", "stage", lambda: STAGES),
        formats=get.names("format", "format", lambda: FORMATS),
        compilers=get.value("compiler", _installed) or (),
        ops=get.names("op", "operator", lambda: _offered("ops")),
        passes=get.names("pass", "pass", lambda: _offered("passes")),
    )
