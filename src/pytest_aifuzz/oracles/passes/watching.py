"""Notes what the engine has asked to know about a pass: its branches, its leads, and what it made of a program."""

from __future__ import annotations

import difflib
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any

from ...core.context import RunContext
from ...core.format import Format
from ...core.messages import clip
from ...core.outcome import PassOutput, Rewrite
from ...core.settings import Lead
from ...coverage.branches import BranchTracer, SupportModules, is_one_of, lines_of
from ...coverage.leads import read_leads
from ...coverage.vocabulary import Vocabulary

_vocabulary = cache(Vocabulary)
_support_modules = cache(SupportModules)


@contextmanager
def watching(context: RunContext, format: Format, name: str, roots: Sequence[object] = ()) -> Iterator[None]:
    """Trace the pass that runs in the block, if the engine asks for that. `roots` are the objects that it is made of."""
    __tracebackhide__ = True
    if not ((wanted := context.run_options.tracing) and wanted.passes):
        yield
        return
    seen, is_support = context.observations, _support_modules(format.support_modules)
    tracer = BranchTracer(
        lambda module, file: not is_support(module) or is_one_of(file, wanted.files), wanted.exhaustive
    )
    try:
        with tracer.tracing():
            yield
    finally:
        seen.add_branches(tracer.branches)
        if seen.pass_details:
            seen.pass_details.versions |= _versions(tracer.modules)
        if wanted.vocabulary:
            vocabulary = _vocabulary(wanted.vocabulary)
            if named_for := vocabulary.in_name(name):
                seen.leads.append(Lead(tuple(named_for), is_pattern=len(named_for) > 1))
            ran = {file: lines_of(taken) for file, taken in tracer.branches.items()}
            seen.leads += read_leads([*roots, *tracer.code], vocabulary, is_support, ran)


def note_rewrite(context: RunContext, format: Format, name: str, before: Any, after: Any) -> None:
    """Note which operators a pass has taken out of a valid program and which it has put in, if it has changed that."""
    if context.run_options.tracing:
        old, new = Counter(format.terms(before)), Counter(format.terms(after))
        context.observations.rewrites[name] = Rewrite(tuple(sorted(old - new)), tuple(sorted(new - old)))


def note_firing(context: RunContext, format: Format, before: Any, after: Any) -> None:
    """Note the rewrites of a compiler that has said which of its passes have fired. Each gets the whole difference."""
    for name in context.observations.fired.get(context.site.compiler, ()):
        note_rewrite(context, format, name, before, after)


def note_output(context: RunContext, format: Format, before: Any, after: Any) -> None:
    """Note the program that a pass has given, and how it differs from the one that it got, if the engine asks."""
    details = context.observations.pass_details
    if details is None or (shown := format.shown(after)) is None:
        return
    old = (format.shown(before) or "").splitlines()
    lines = list(difflib.unified_diff(old, shown.splitlines(), lineterm="", n=2))[2:]
    stored = shown.encode() if format.stores_source else format.encode(format.without_paths(after))
    details.output = PassOutput(stored, clip("\n".join(lines)))


def _versions(modules: Collection[str]) -> dict[str, str]:
    """Return the version of each package that one of these modules is part of, if it has one."""
    distributions, versions = metadata.packages_distributions(), {}
    for package in sorted({module.partition(".")[0] for module in modules}):
        if names := distributions.get(package):
            versions[names[0]] = metadata.version(names[0])
        elif isinstance(version := getattr(sys.modules.get(package), "__version__", None), str):
            versions[package] = clip(version, 100)
    return versions
