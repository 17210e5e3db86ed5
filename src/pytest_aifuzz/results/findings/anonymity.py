"""Takes the paths of a machine out of a finding and its program, before they are saved or shared."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from ...core.case import Case, definition
from ...core.files.private_paths import without_paths
from ...core.finding import Finding
from ...core.format import format_of, load_format


def for_saving(finding: Finding, foreign: bool = False) -> Finding:
    """Return the finding without the paths of this machine in its texts, and with `foreign`, without any.

    Its signature and key stay, since they are its identity, and paths are masked in them already. Its options
    stay, since a replay needs them.
    """
    clean, failure = partial(without_paths, foreign=foreign), finding.failure
    return replace(
        finding,
        title=clean(finding.title),
        origin=clean(finding.origin),
        output=clean(finding.output),
        difference=clean(finding.difference),
        suspects=tuple(replace(each, text=clean(each.text)) for each in finding.suspects),
        failure=replace(failure, message=clean(failure.message), detail=clean(failure.detail)),
    )


def shareable(finding: Finding) -> Finding:
    """Return the finding for a report, which needs no path at all."""
    options = {key: without_paths(value) for key, value in finding.options.items()}
    return replace(for_saving(finding, foreign=True), options=options, test_arguments=())


def anonymous(finding: Finding) -> Finding:
    """Return the finding for a file of known issues, which has no use for a traceback, output or source either."""
    failure = replace(finding.failure, detail="")
    return shareable(replace(finding, output="", difference="", suspects=(), rewrite=None, failure=failure))


def anonymous_case(case: Case) -> Case:
    """Return the case without any path of this machine in its program."""
    program = format_of(case).without_paths(definition(case))
    if program is definition(case):
        return case
    cleaned = copy.copy(case)
    cleaned.program = program
    return cleaned


def anonymous_files(files: Mapping[str, bytes], format_name: str) -> dict[str, bytes]:
    """Do what `anonymous_case` does to the files of a case."""
    format = load_format(format_name)
    program = format.decode(files[format.filename])
    cleaned = format.without_paths(program)
    return dict(files) if cleaned is program else {**files, format.filename: format.encode(cleaned)}
