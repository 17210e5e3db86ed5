"""One finding, for the terminal and for an upstream bug report."""

from __future__ import annotations

import re
import textwrap

import numpy as np

from ..core.case import Case, format_of
from ..core.finding import Finding
from ..core.messages import clip
from ..core.units import counted

_MAX_INPUTS = 8


def _inputs(case: Case) -> str:
    lines = []
    for name, array in list(case.inputs.items())[:_MAX_INPUTS]:
        values = np.array2string(array.ravel(), separator=", ", threshold=32, formatter={"all": str})
        lines.append(f"{name} = {' '.join(values.split())}")
    if len(case.inputs) > _MAX_INPUTS:
        lines.append(f"and {len(case.inputs) - _MAX_INPUTS} more")
    return clip("\n".join(lines))


def _circumstances(finding: Finding) -> list[str]:
    place = finding.failure.place
    facts = [f"{place.pipeline.name} pipeline, {place.phase} phase"] if place.pipeline else []
    if finding.blame:
        facts.append(f"blamed on {', '.join(finding.blame)}")
    elif finding.operator:
        facts.append(
            "no pass is to blame"
            + f", and it first fails at {finding.operator}" * (finding.original_nodes > 1)
        )
    size = counted(finding.nodes, "node")
    if not finding.shrunk:
        facts.append(f"{size}, not fully shrunk")
    elif finding.original_nodes > 1:
        facts.append(f"shrunk from {finding.original_nodes} to {size}")
    if finding.stage == "load":
        facts.append(f"from {clip(finding.origin, 300)}")
    if finding.flaky:
        facts.append("flaky: it did not fail on every run")
    return facts


def _what_happened(finding: Finding) -> str:
    failure = finding.failure
    repeated = failure.message.partition(":")[0] + ":" in failure.detail
    return (failure.detail if repeated else f"{failure.message}\n{failure.detail}").rstrip()


def describe(finding: Finding, case: Case, commands: list[str]) -> str:
    blocks = [
        "; ".join(_circumstances(finding)),
        "\n".join(filter(None, [clip(format_of(case).render(case)), _inputs(case)])),
        _what_happened(finding),
        finding.output.strip() and f"output:\n{textwrap.indent(finding.output.strip(), '  ')}",
        "\n".join(commands),
    ]
    body = textwrap.indent("\n\n".join(filter(None, blocks)), "  ")
    return f"[{finding.id}] {finding.title}\n{body}"


def _fenced(text: str, language: str = "text") -> str:
    """No run of backticks in the text can close the fence."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*<>\[\]&|#@!~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def issue(finding: Finding, case: Case, script: str) -> str:
    """Markdown that is ready to paste."""
    versions = ", ".join(f"{name} {version}" for name, version in finding.versions.items())
    facts = "\n".join(f"- {_escaped(fact)}" for fact in (*_circumstances(finding), versions))
    program = "\n".join(filter(None, [clip(format_of(case).render(case)), _inputs(case)]))
    sections = [
        f"# {_escaped(finding.title)}",
        facts,
        f"## Program and inputs\n\n{_fenced(program)}",
        f"## What happens\n\n{_fenced(_what_happened(finding))}",
        f"## To reproduce\n\n{_fenced(script, 'python')}",
        "Found and shrunk by pytest-aifuzz.",
    ]
    return "\n\n".join(sections) + "\n"
