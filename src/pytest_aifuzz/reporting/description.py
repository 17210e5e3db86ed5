"""One finding, for the terminal and for an upstream bug report."""

from __future__ import annotations

import textwrap

import numpy as np

from ..core.case import Case
from ..core.finding import Finding
from ..core.format import format_of
from ..core.messages import clip
from ..core.units import counted
from .escaping import one_line
from .severity import explanation

_MAX_INPUTS = 8


def _inputs(case: Case) -> str:
    """Return a line for each of the first inputs, with its first and last values."""
    lines = []
    for name, array in list(case.inputs.items())[:_MAX_INPUTS]:
        values = np.array2string(array.ravel(), separator=", ", threshold=32, formatter={"all": str})
        lines.append(f"{name} = {' '.join(values.split())}")
    if len(case.inputs) > _MAX_INPUTS:
        lines.append(f"and {len(case.inputs) - _MAX_INPUTS} more")
    return clip("\n".join(lines))


def program_text(case: Case, source: str = "") -> str:
    """Return the program and its inputs as text. `source` is the program's text, if that is at hand."""
    return "\n".join(filter(None, [clip(source or format_of(case).render(case)), _inputs(case)]))


def circumstances(finding: Finding, blame: bool = True) -> list[str]:
    """Return phrases on where the finding fails, what is to blame and how far it was shrunk."""
    site = finding.failure.site
    facts = [f"{site.pipeline.name} pipeline, {site.phase} phase"] if site.pipeline else []
    if blame and finding.blame:
        facts.append(f"blamed on {', '.join(finding.blame)}")
    elif blame and finding.operator and finding.original_nodes > 1:
        facts.append(f"no pass is to blame, and it first fails at {finding.operator}")
    elif blame and finding.operator:
        facts.append("no pass is to blame")
    size = counted(finding.nodes, "node")
    if not finding.shrunk:
        facts.append(f"{size}, not fully shrunk")
    elif finding.original_nodes > 1:
        facts.append(f"shrunk from {finding.original_nodes} to {size}")
    if finding.stage == "load":
        facts.append(f"from {clip(finding.origin, 300)}")
    if finding.flaky:
        facts.append("flaky: it did not fail on every run")
    if finding.regression:
        facts.append("a regression: the base gets this case right")
    if finding.disputed:
        facts.append(f"disputed: the same result comes from {' and '.join(finding.disputed)}")
    return facts


def what_happened(finding: Finding) -> str:
    """Return the failure's message and its detail, or only the detail if that has the message in it."""
    failure = finding.failure
    error_type = failure.message.partition(":")[0]
    if f"{error_type}:" in failure.detail:
        return failure.detail.rstrip()
    return f"{failure.message}\n{failure.detail}".rstrip()


def suspect_lines(finding: Finding) -> str:
    """Return a line for each suspect statement, the most suspect first."""
    return "\n".join(one_line(f"{each.file}:{each.line}: {each.text}") for each in finding.suspects)


def _titled(title: str, text: str) -> str:
    return text and f"{title}:\n{textwrap.indent(text, '  ')}"


def describe(finding: Finding, case: Case, commands: list[str]) -> str:
    """Return the finding as the terminal shows it, with the `commands` that replay it at the end."""
    blocks = [
        "\n".join(["; ".join(circumstances(finding)), *map(one_line, finding.needs), explanation(finding)]),
        program_text(case),
        what_happened(finding),
        _titled("what the pass has changed", clip(finding.difference)),
        _titled("suspect lines", suspect_lines(finding)),
        _titled("output", finding.output.strip()),
        "\n".join(commands),
    ]
    body = textwrap.indent("\n\n".join(filter(None, blocks)), "  ")
    return f"[{finding.id}] {one_line(finding.title)}\n{body}"
