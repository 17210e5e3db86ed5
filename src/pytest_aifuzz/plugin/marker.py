"""From a marker to the items that it stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ..core import registry
from ..core.backend import Setup
from ..core.errors import UsageError, choose, choose_all
from ..core.installation.formats import require_format
from ..core.settings import Selection
from ..stages import STAGES, Generator, formats_of, load_generator
from .item_params import ItemParams
from .options import Options

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case


def _filtered(own: Selection, options: Options, source: Generator) -> Selection | None:
    """What both the marker and the filters allow, or None if that is nothing."""
    passes = tuple(name for name in options.passes if name in (own.passes or source.passes))
    if options.passes and not passes:
        return None
    ops = tuple(op for name in options.ops for op in source.match(name) if not own.ops or op in own.ops)
    return None if options.ops and not ops else replace(own, ops=ops or own.ops, passes=passes or own.passes)


def _formats(
    stage: str, asked: str | None, compilers: Collection[str] | None, own_strategy: bool
) -> list[str]:
    """Unless one is asked for: those whose library is installed, and that a named compiler takes."""
    if asked is not None:
        return list(choose_all("format", asked, formats_of(stage)))
    backends = map(registry.load_backend, choose_all("compiler", compilers, registry.compiler_names()))
    taken = {format for backend in backends for format in backend.formats}
    names = [name for name in formats_of(stage) if name in taken] or list(formats_of(stage))
    present = [name for name in names if not _missing(name)] or names
    return present[:1] if own_strategy else present


def _missing(format: str) -> str:
    try:
        require_format(format)
    except UsageError as error:
        return str(error)
    return ""


def _names(given: Collection[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _selections(
    sources: dict[str, Generator],
    ops: Collection[str] | None,
    dtypes: Collection[str] | None,
    passes: Collection[str] | None,
    wanted: Collection[str],
) -> Iterator[tuple[str, Generator, Selection]]:
    """With several formats, each gets those of the names that it has, and is left out if it has none."""
    dtypes = choose_all("dtype", dtypes, {name for source in sources.values() for name in source.dtypes})
    passes = choose_all("pass", passes, {name for source in sources.values() for name in source.passes})
    for format, source in sources.items():
        # Asking for its operators could mean recording a corpus for nothing.
        if format not in wanted and ops:
            yield format, source, Selection()
            continue
        own = (
            [name for name in _names(ops) if source.match(str(name))],
            [name for name in dtypes if name in source.dtypes],
            [name for name in passes if name in source.passes],
        )
        if all(found or not asked for found, asked in zip(own, (ops, dtypes, passes), strict=True)):
            yield format, source, source.select(*own)


def _compilers(
    asked: Collection[str] | None, format: str, setups: dict[str, Setup], strict: bool
) -> Iterator[tuple[str, str]]:
    """Each compiler to test, with the reason if it is missing. If `strict`, each must take the format."""
    names = choose_all("compiler", asked, registry.compiler_names())
    found, hints = [], []
    for name in names or registry.compiler_names():
        backend = registry.load_backend(name, setups.get(name))
        if format in backend.formats:
            try:
                found.append((registry.require(backend).name, ""))
            except UsageError as error:
                hints.append((backend.name, str(error)))
        elif names and strict:
            raise UsageError(
                f"{backend.name} does not take {format}; valid choices: {', '.join(backend.formats)}"
            )
    yield from found + hints if names or not found else found


def all_params(
    options: Options,
    with_compiler: bool,
    stage: str = "",
    *,
    format: str | None = None,
    compilers: Collection[str] | None = None,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    split: str | None = None,
    strategy: SearchStrategy[Case] | None = None,
    examples: int | None = None,
) -> Iterator[ItemParams]:
    """One unsharded slot for each format, compiler and part. The keywords are the marker's."""
    stage = choose("stage", stage, STAGES)
    split = split and choose("split", split, ("op", "pass"))
    if examples is not None and (type(examples) is not int or examples < 1):
        raise UsageError(f"examples must be a whole number, 1 or more, not {examples!r}")
    if strategy is not None and (ops or dtypes or passes or split):
        raise UsageError(
            "ops, dtypes, passes and split steer the stage's own strategy, so they cannot go with another"
        )
    if compilers and not with_compiler:
        raise UsageError("compilers= needs the test to take the `compiler` fixture")
    formats = _formats(stage, format, compilers, strategy is not None)
    if missing := _missing(formats[0]):
        yield ItemParams(stage, formats[0], None, Selection(), strategy, 1, missing=missing)
        return
    sources = {name: load_generator(stage, name, options.directory) for name in formats}
    if split == "pass" and not any(source.passes for source in sources.values()):
        raise UsageError(f'these cases of the stage {stage} aim at no pass, so they cannot have split="pass"')
    absent = [problem for name in formats_of(stage) if format is None and (problem := _missing(name))]
    wanted = [n for n in sources if stage in (options.stages or (stage,)) and n in (options.formats or (n,))]
    for op in _names(ops) if len(wanted) == len(sources) else ():
        if not any(source.match(str(op)) for source in sources.values()):
            if not absent:
                choose("operator", op, {known for source in sources.values() for known in source.ops})
            missing = f"no installed library has the operator {op!r}, and {absent[0]}"
            yield ItemParams(stage, formats[0], None, Selection(), strategy, 1, str(op), missing=missing)
    for name, source, own in _selections(sources, ops, dtypes, passes, wanted):
        count = options.examples if options.long_run else examples or source.examples
        targets = (
            [*_compilers(compilers, name, options.setups, len(formats) == 1)]
            if with_compiler
            else [(None, "")]
        )
        chosen = {c for c, _ in targets if name in wanted and (c is None or c in (options.compilers or (c,)))}
        selection = _filtered(replace(own, models=options.models), options, source) if chosen else None
        for compiler, missing in targets:
            allowed = selection is not None and compiler in chosen
            for part, narrowed in _parts(split, own, selection, source).items():
                narrowed = replace(narrowed, compiler=compiler or "")
                yield ItemParams(stage, name, compiler, narrowed, strategy, count, part, not allowed, missing)


def _parts(
    split: str | None, own: Selection, filtered: Selection | None, source: Generator
) -> dict[str | None, Selection]:
    """A test that the filters exclude is not split, which could mean recording a corpus for nothing."""
    if filtered and split == "op":
        return {op: replace(filtered, ops=own.ops, focus=op) for op in filtered.ops or sorted(source.ops)}
    if filtered and split == "pass":
        return {one: replace(filtered, passes=(one,)) for one in filtered.passes or source.passes}
    return {None: filtered or own}
