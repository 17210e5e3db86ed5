"""Chooses where the cases of a test come from: the settings, the stage's generator, or a search built on that."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..core.run_options import Runner, RunOptions, Tracing
from ..core.settings import Lead, Selection
from ..core.target import FuzzTarget
from ..coverage.change.aims import ChangedLines, leads_of
from ..coverage.change.reading import Change
from ..coverage.signals import PASSES
from ..results.corpus import Corpus
from ..stages import Cases, Generator, load_generator
from ..stages.draw import Stream, fastest_stream
from .budget import Timesheet
from .policies.aiming import LEARNING_CASES, Aiming
from .preparation import EarlyThenUsual
from .search.aimed import AimedSearch
from .search.guided import GuidedSearch
from .settings import FuzzSettings


class CaseSource(NamedTuple):
    """The loop's cases, with the searches behind them, which have to be told what each case has done."""

    cases: Cases
    guided: GuidedSearch | None = None
    aiming: Aiming | None = None
    #: Those that the change gives.
    leads: tuple[Lead, ...] = ()


def case_source(
    target: FuzzTarget,
    settings: FuzzSettings,
    directory: Path,
    runner: Runner,
    run_options: RunOptions,
    timesheet: Timesheet,
) -> CaseSource:
    """Return the source of a test's cases. Only the stage's own generator can be guided or aimed."""
    seed = settings.seed
    if settings.cases is not None:
        return CaseSource(settings.cases)
    if settings.strategy is not None:
        return CaseSource(Stream(settings.strategy, seed, target.test))
    generator = load_generator(target.stage, target.format, directory)
    compiler = target.backend.name if target.backend else ""

    def stream(selection: Selection) -> Cases:
        ordered = generator.ordered(selection, seed, compiler, settings.covered)
        if ordered is not None:
            return ordered
        kind = fastest_stream if settings.examples is None else Stream
        return kind(generator.strategy(selection), seed, target.test)

    def is_preparing() -> bool:
        return settings.preparation is not None and settings.preparation.is_preparing(generator)

    if generator.guided and settings.may_use_coverage:
        corpus = Corpus(directory, target.test, target.format, settings.selection)
        search_seed = f"{seed}/{target.test}/{settings.shard.first}"
        guided = GuidedSearch(generator, settings.selection, stream, corpus, search_seed)
        plain = CaseSource(guided, guided)
    elif is_preparing() and (early := generator.early_cases(settings.selection, seed)):
        usual, waiting = partial(stream, settings.selection), partial(timesheet.doing, "starting")
        plain = CaseSource(EarlyThenUsual(early, usual, is_preparing, waiting))
    else:
        plain = CaseSource(stream(settings.selection))
    return _aimed(plain, target, settings, generator, stream, runner, run_options)


def _aimed(
    plain: CaseSource,
    target: FuzzTarget,
    settings: FuzzSettings,
    generator: Generator,
    stream: Callable[[Selection], Cases],
    runner: Runner,
    run_options: RunOptions,
) -> CaseSource:
    """Put an aimed search in front of the plain cases, if there is a pass or a change to aim at."""
    has_budget, change = settings.examples is None, settings.change or Change("")
    # With a budget, the cases themselves show whether the test has a pass.
    may_have_pass = settings.calls_check_pass or (
        has_budget and (not target.backend or target.backend._rewrites)
    )
    watches_passes = (
        may_have_pass and generator.can_focus and not {PASSES, "python"}.isdisjoint(settings.feedback.signals)
    )
    leads = tuple(leads_of(change, generator.vocabulary, generator.passes)) if change.edits else ()
    lines = ChangedLines(change)
    if not (watches_passes or leads or lines.endings):
        return plain
    search = AimedSearch(
        generator, settings.selection, plain.cases, stream, f"{settings.seed}/{target.test}", lines.meets
    )
    search.follow(leads)
    learning_cases = None
    if not has_budget:  # Each shard runs all of these, which would be too dear with a compiler.
        learning_cases = LEARNING_CASES if watches_passes else 0
    tracing = Tracing(passes=watches_passes, files=lines.endings)
    aiming = Aiming(search, runner, run_options, tracing, tuple(sorted(generator.vocabulary)), learning_cases)
    return CaseSource(aiming, plain.guided, aiming, leads)
