"""Works out the items that a marker stands for: one for each format, compiler, and operator or pass to split by."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..core import registry
from ..core.errors import UsageError, choose, choose_all
from ..core.installation.formats import require_format
from ..core.settings import Selection
from ..stages import STAGES, Generator, formats_of, load_generator, ranges
from ..stages.ranges import Range
from .item_params import ItemParams
from .options import Options

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case


@dataclass(frozen=True)
class Marker:
    """The arguments of `aifuzz.stage`, which documents them."""

    stage: str
    format: str | None
    compilers: tuple[str, ...]
    ops: tuple[str, ...]
    dtypes: Collection[str] | None
    passes: Collection[str] | None
    split: str | None
    strategy: SearchStrategy[Case] | None
    examples: int | None
    #: By keyword, the ranges of `nodes`, `elements` and `opsets` that are given.
    ranges: Mapping[str, tuple[range, ...]]


def read_marker(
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
    nodes: Range | None = None,
    elements: Range | None = None,
    opsets: Range | None = None,
) -> Marker:
    """Check what can be checked of a marker's arguments without a generator, or raise `UsageError`."""
    stage = choose("stage", stage, STAGES)
    if split:
        split = choose("split", split, ("op", "pass"))
    if examples is not None and (type(examples) is not int or examples < 1):
        raise UsageError(f"examples must be a whole number, 1 or more, not {examples!r}")
    given = ranges.read_all(nodes=nodes, elements=elements, opsets=opsets)
    if strategy is not None and (ops or dtypes or passes or split):
        raise UsageError(
            "ops, dtypes, passes and split steer the stage's own strategy, so they cannot go with another"
        )
    if strategy is not None and given:
        raise UsageError(f"{next(iter(given))} steers the stage's own strategy, so it cannot go with another")
    operators = (ops,) if isinstance(ops, str) else tuple(ops or ())
    chosen = choose_all("compiler", compilers, registry.compiler_names())
    return Marker(stage, format, chosen, operators, dtypes, passes, split, strategy, examples, given)


def all_params(marker: Marker, options: Options, with_compiler: bool) -> Iterator[ItemParams]:
    """Yield the parameters of each item before it is sharded, including the items that are skipped or deselected."""
    if marker.compilers and not with_compiler:
        raise UsageError("compilers= needs the test to take the `compiler` fixture")
    formats = _formats(marker, options, with_compiler)
    skipped = ItemParams(marker.stage, formats[0], None, Selection(), marker.strategy, examples=1)
    if missing := _why_missing(formats[0]):
        is_wanted = _is_wanted(marker, formats[0], options)
        if with_compiler and options.compilers:
            is_wanted &= any(formats[0] in registry.load_backend(name).formats for name in options.compilers)
        yield replace(skipped, missing=missing, filtered_out=not is_wanted)
        return
    generators = {name: load_generator(marker.stage, name, options.directory) for name in formats}
    if marker.split == "pass" and not any(generator.passes for generator in generators.values()):
        raise UsageError(
            f'these cases of the stage {marker.stage} aim at no pass, so they cannot have split="pass"'
        )
    ranges.require_memory(marker.ranges.get("elements", ()), options.memory)
    if marker.ranges and not any(_takes_ranges(each, marker) for each in generators.values()):
        raise UsageError(
            f"{' and '.join(marker.ranges)} cannot be chosen for {' or '.join(formats)} in the stage {marker.stage}"
        )
    wanted = [name for name in formats if _is_wanted(marker, name, options)]
    if wanted == formats:
        for op, missing in _missing_operators(marker, generators):
            yield replace(skipped, split_value=op, missing=missing)
    for format, selection in _selections(marker, generators, wanted):
        compilers: Mapping[str | None, str] = {None: ""}
        if with_compiler:
            compilers = _compilers(marker, format, options, strict=len(formats) == 1)
        yield from _of_format(marker, options, format, selection, compilers, is_wanted=format in wanted)


def _takes_ranges(generator: Generator, marker: Marker) -> bool:
    return set(marker.ranges) <= set(generator.ranges)


def _allows(filter: Collection[str], name: str) -> bool:
    """Say whether a filter option lets a name through. An empty one lets all through."""
    return not filter or name in filter


def _is_wanted(marker: Marker, format: str, options: Options) -> bool:
    """Say whether the filters for stages and formats let the marker's cases of this format through."""
    return _allows(options.stages, marker.stage) and _allows(options.formats, format)


def _why_missing(format: str) -> str:
    """Return the message that a format's library is not installed, or "" if it is."""
    try:
        require_format(format)
    except UsageError as error:
        return str(error)
    return ""


def _is_due(marker: Marker, options: Options, format: str, compiler: str | None) -> bool:
    """Say whether a compiler, or a test without one, gets a format. Some are given only on request or as the only one."""
    if marker.format or format in options.formats or options.replay or _why_missing(format):
        return True
    if not load_generator(marker.stage, format, options.directory).on_request:
        return True
    taken = registry.load_backend(compiler).formats if compiler else ()
    return [name for name in formats_of(marker.stage) if name in taken] == [format]


def _formats(marker: Marker, options: Options, with_compiler: bool) -> list[str]:
    """Return the format that the marker names, or else those that are installed and that its compilers take."""
    of_stage = formats_of(marker.stage)
    if marker.format is not None:
        return list(choose_all("format", marker.format, of_stage))
    taken = {format for name in marker.compilers for format in registry.load_backend(name).formats}
    compilers = (
        (marker.compilers or options.compilers or registry.compiler_names()) if with_compiler else [None]
    )
    due = [name for name in of_stage if any(_is_due(marker, options, name, each) for each in compilers)]
    fitting = [name for name in due if name in taken] or due
    installed = [name for name in fitting if not _why_missing(name)] or fitting
    return installed if marker.strategy is None else installed[:1]


def _may_have(stage: str, format: str, op: str) -> bool:
    """Say whether a format whose library is missing may have an operator."""
    generator = load_generator(stage, format)
    return not generator.has_fixed_ops or bool(generator.match(op))


def _missing_operators(marker: Marker, generators: Mapping[str, Generator]) -> Iterator[tuple[str, str]]:
    """Yield each operator that only a missing library could have, with the reason. Any other unknown one is an error."""
    unnamed = formats_of(marker.stage) if marker.format is None else []
    missing = {name: problem for name in unnamed if (problem := _why_missing(name))}
    for op in marker.ops:
        if any(generator.match(str(op)) for generator in generators.values()):
            continue
        absent = [problem for name, problem in missing.items() if _may_have(marker.stage, name, str(op))]
        if not absent:
            choose("operator", op, {known for generator in generators.values() for known in generator.ops})
        yield str(op), f"no installed library has the operator {op!r}, and {absent[0]}"


def _selections(
    marker: Marker, generators: Mapping[str, Generator], wanted: Collection[str]
) -> Iterator[tuple[str, Selection]]:
    """Give each format those of the marker's names that it has. One that has none of some kind is left out."""
    dtypes = choose_all(
        "dtype", marker.dtypes, {name for each in generators.values() for name in each.dtypes}
    )
    passes = choose_all("pass", marker.passes, {name for each in generators.values() for name in each.passes})
    for format, generator in generators.items():
        if not _takes_ranges(generator, marker):
            continue
        if marker.ops and format not in wanted:
            # Asking for its operators could mean recording a corpus for nothing.
            yield format, Selection()
            continue
        own_ops = [name for name in marker.ops if generator.match(str(name))]
        own_dtypes = [name for name in dtypes if name in generator.dtypes]
        own_passes = [name for name in passes if name in generator.passes]
        if (own_ops or not marker.ops) and (own_dtypes or not dtypes) and (own_passes or not passes):
            yield format, ranges.applied(generator.select(own_ops, own_dtypes, own_passes), marker.ranges)


def _compilers(marker: Marker, format: str, options: Options, strict: bool) -> dict[str | None, str]:
    """Return the compilers to test, each with why it is missing or "". If `strict`, all named ones must take the format.

    A missing compiler is listed only if the marker names it, or if none is installed.
    """
    installed: dict[str | None, str] = {}
    missing: dict[str | None, str] = {}
    for name in marker.compilers or registry.compiler_names():
        backend = registry.load_backend(name, options.setups.get(name))
        if format in backend.formats and not _is_due(marker, options, format, name):
            continue
        if format in backend.formats:
            try:
                installed[registry.require(backend).name] = ""
            except UsageError as error:
                missing[backend.name] = str(error)
        elif marker.compilers and strict:
            raise UsageError(
                f"{backend.name} does not take {format}; valid choices: {', '.join(backend.formats)}"
            )
    return installed | missing if marker.compilers or not installed else installed


def _of_format(
    marker: Marker,
    options: Options,
    format: str,
    own: Selection,
    compilers: Mapping[str | None, str],
    is_wanted: bool,
) -> Iterator[ItemParams]:
    """Yield the parameters for one format. `own` is what the marker selects, before the filter options."""
    generator = load_generator(marker.stage, format, options.directory)
    examples = options.examples if options.long_run else marker.examples or generator.examples
    chosen = [name for name in compilers if name is None or _allows(options.compilers, name)]
    filtered = None
    if is_wanted and chosen:
        filtered = _filtered(replace(own, models=options.models), options, generator)
    for compiler, missing in compilers.items():
        for split_value, selection in _split(marker.split, own, filtered, generator).items():
            yield ItemParams(
                stage=marker.stage,
                format=format,
                compiler=compiler,
                selection=replace(selection, compiler=compiler or ""),
                strategy=marker.strategy,
                examples=examples,
                split_value=split_value,
                filtered_out=filtered is None or compiler not in chosen,
                missing=missing,
            )


def _filtered(own: Selection, options: Options, generator: Generator) -> Selection | None:
    """Return what both the marker and the filter options allow, or None if that is nothing."""
    passes = tuple(name for name in options.passes if name in (own.passes or generator.passes))
    if options.passes and not passes:
        return None
    ops = tuple(op for name in options.ops for op in generator.match(name) if _allows(own.ops, op))
    if options.ops and not ops:
        return None
    return replace(own, ops=ops or own.ops, passes=passes or own.passes)


def _split(
    split: str | None, own: Selection, filtered: Selection | None, generator: Generator
) -> dict[str | None, Selection]:
    """Return the selection for each operator or pass.

    A test that the filters exclude is not split, since that could mean recording a corpus for nothing.
    """
    if filtered and split == "op":
        return {op: replace(filtered, ops=own.ops, focus=op) for op in filtered.ops or sorted(generator.ops)}
    if filtered and split == "pass":
        return {name: replace(filtered, passes=(name,)) for name in filtered.passes or generator.passes}
    return {None: filtered or own}
