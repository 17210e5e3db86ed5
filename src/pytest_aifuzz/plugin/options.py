"""Reads and checks the options."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pytest

from ..core import registry
from ..core.backend import Setup
from ..core.errors import HarnessError, UsageError, choose, choose_all
from ..core.files.default_paths import DIRECTORY
from ..core.installation.built_ins import DEFAULT_FORMAT
from ..core.installation.formats import format_entries, require_format
from ..core.outcome import Tolerance
from ..core.settings import Limits
from ..core.shards import Shard
from ..core.units import parse_count, parse_duration, parse_names, parse_size, parse_tolerance
from ..coverage.signals import Feedback, parse_feedback
from ..results.known import IssueSelection
from ..stages import STAGES, Generator, formats_of, load_generator

T = TypeVar("T")
ISOLATIONS = ("auto", "fresh", "none")


@dataclass(frozen=True)
class Options:
    """The plugin's options, from the command line and the ini file, parsed and checked."""

    budget: float | None
    examples: int | None
    seed: int | None
    directory: Path
    #: None leaves it to the compiler.
    timeout: float | None
    memory: int
    tolerance: Tolerance
    setups: dict[str, Setup]
    known: IssueSelection
    isolation: str
    models: Path | None
    feedback: Feedback
    #: The git revision whose difference from the working tree is aimed at.
    changed: str | None
    report: Path | None
    html: Path | None
    markdown: Path | None
    #: This run's part of the cases, if several machines share them.
    shard: Shard | None
    replay: str | None
    record: bool
    stages: tuple[str, ...]
    formats: tuple[str, ...]
    compilers: tuple[str, ...]
    ops: tuple[str, ...]
    passes: tuple[str, ...]

    @property
    def long_run(self) -> bool:
        return self.budget is not None or self.examples is not None


OPTIONS = pytest.StashKey[Options]()


class _Reader:
    """Reads one option at a time. The command line wins over the ini file, and an error names where the value came from."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def _ini(self, name: str) -> Any:
        try:
            return self._config.getini(f"aifuzz_{name}")
        except TypeError as error:  # A number in a TOML file.
            raise pytest.UsageError(f"{error}; put it in quotes") from None

    def value(self, name: str, parse: Callable[[str], T]) -> T | None:
        """Return the parsed value of an option, or None if it is not set."""
        text = self._config.getoption(f"aifuzz_{name}")
        origin = f"--aifuzz-{name}"
        if text is None:
            origin = f"aifuzz_{name} in {self._config.inipath or 'the configuration'}"
            if (text := self._ini(name)) in (None, "", []):
                return None
        try:
            return parse(",".join(text) if isinstance(text, list) else str(text))
        except UsageError as error:
            raise pytest.UsageError(f"{origin}: {error}") from None

    def names(self, name: str, kind: str, valid: Callable[[], Collection[str]]) -> tuple[str, ...]:
        return self.value(name, lambda text: choose_all(kind, parse_names(text), valid())) or ()

    def path(self, name: str) -> Path | None:
        """Return a path, which is relative to the working directory on the command line, and to the rootdir in an ini
        file.
        """
        typed = self._config.getoption(f"aifuzz_{name}") is not None
        base = self._config.invocation_params.dir if typed else self._config.rootpath
        return self.value(name, lambda text: Path(os.path.abspath(base / os.path.expanduser(text))))

    def known(self) -> IssueSelection:
        """Return the choice of known issues.

        Files on the command line replace those of the ini file. Either can add the published bugs.
        """
        config = self._config
        usual = IssueSelection.of(map(str, self._ini("known")), config.rootpath, config.rootpath)
        typed = IssueSelection.of(
            config.getoption("aifuzz_known") or (), config.invocation_params.dir, config.rootpath
        )
        return (typed if typed.named else usual)._replace(published=typed.published or usual.published)


def _generators(stages: Collection[str], formats: Collection[str], directory: Path) -> Iterator[Generator]:
    """Yield the installed generators. The default format comes first, since others may have a corpus to record."""
    for format in sorted(formats or format_entries(), key=lambda name: name != DEFAULT_FORMAT):
        for stage in sorted(stages or STAGES):
            try:
                require_format(format)
            except UsageError:
                continue
            if format in formats_of(stage):
                yield load_generator(stage, format, directory)


def _operators(text: str, generators: Callable[[], Iterator[Generator]]) -> tuple[str, ...]:
    """Check the operators, and return them as they were typed, since a name can mean another operator in each format."""
    for name in parse_names(text):
        if not any(generator.match(name) for generator in generators()):
            choose("operator", name, {op for generator in generators() for op in generator.ops})
    return tuple(parse_names(text))


def _setups(config: pytest.Config, in_charge: bool) -> dict[str, Setup]:
    """Return how the user has set up each compiler.

    The command line adds to the ini file, and wins where both set the same thing.
    """
    setups: dict[str, Setup] = {}
    try:
        for get, base in ((config.getini, config.rootpath), (config.getoption, config.invocation_params.dir)):
            for name, new in registry.parse_setups(
                get("aifuzz_python") or (), get("aifuzz_option") or (), base, get("aifuzz_base") or ()
            ).items():
                old = setups.get(name, Setup())
                setups[name] = Setup(
                    new.python or old.python, old.options | new.options, new.base or old.base
                )
        # Checking may take seconds, so processes that work for another leave it to the controller.
        if in_charge:
            _check_setups(config, setups)
    except (UsageError, HarnessError) as error:
        raise pytest.UsageError(f"aifuzz: {error}") from None
    return setups


def _check_setups(config: pytest.Config, setups: dict[str, Setup]) -> None:
    """Raise `UsageError` now for an interpreter, an option or a base that does not work."""
    typed = config.getoption("aifuzz_python") or config.getoption("aifuzz_option")
    for name, setup in setups.items():
        backend = registry.load_backend(name, setup)
        if setup.base or typed:
            registry.require(backend).load()
        registry.check_base(backend)


def _present(text: str) -> tuple[str, ...]:
    names = choose_all("format", parse_names(text), format_entries())
    for name in names:
        require_format(name)
    return names


def _installed(text: str, setups: dict[str, Setup]) -> tuple[str, ...]:
    names = choose_all("compiler", parse_names(text), registry.compiler_names())
    return tuple(registry.require(registry.load_backend(name, setups.get(name))).name for name in names)


def read(config: pytest.Config, directory: Path | None) -> Options:
    """Read all options, or raise `pytest.UsageError`.

    A process that works for another is given its `directory`.
    """
    get = _Reader(config)
    setups = _setups(config, in_charge=directory is None)
    isolation = get.value("isolation", lambda text: choose("mode", text, ISOLATIONS)) or "auto"
    debugging = config.getoption("usepdb", False) or config.getoption("trace", False)
    directory = directory or get.path("dir") or config.rootpath / DIRECTORY
    stages, formats = get.names("stage", "stage", lambda: STAGES), get.value("format", _present) or ()
    generators = partial(_generators, stages, formats, directory)
    if (models := get.path("models")) and not models.is_dir():
        raise pytest.UsageError(f"--aifuzz-models: {models} is not a folder")
    return Options(
        budget=get.value("budget", parse_duration),
        examples=get.value("examples", parse_count),
        seed=get.value("seed", lambda text: parse_count(text, least=0)),
        directory=directory,
        timeout=get.value("timeout", parse_duration),
        memory=get.value("memory", parse_size) or Limits.memory,
        tolerance=Tolerance(get.value("rtol", parse_tolerance), get.value("atol", parse_tolerance)),
        setups=setups,
        known=get.known(),
        isolation="none" if debugging else isolation,
        models=models,
        feedback=get.value("feedback", parse_feedback) or Feedback(),
        changed=get.value("changed", str),
        report=get.path("report"),
        html=get.path("html"),
        markdown=get.path("markdown"),
        shard=get.value("shard", Shard.parse),
        record=config.getoption("aifuzz_record") or config.getini("aifuzz_record"),
        replay=get.value("replay", str),
        stages=stages,
        formats=formats,
        compilers=get.value("compiler", lambda text: _installed(text, setups)) or (),
        ops=get.value("op", lambda text: _operators(text, generators)) or (),
        passes=get.names(
            "pass", "pass", lambda: {name for generator in generators() for name in generator.passes}
        ),
    )
