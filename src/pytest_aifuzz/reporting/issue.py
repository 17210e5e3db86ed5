"""Writes `issue.md`, a bug report that a person can paste into the compiler's tracker."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..core.case import Case
from ..core.finding import Finding
from ..core.format.properties import VALUES
from ..core.installation.built_ins import REFERENCES
from ..core.outcome import Verdict
from .description import circumstances, program_text, suspect_lines, what_happened
from .escaping import escaped, fenced
from .severity import explanation

_TITLE_OPS, _TITLE_NEEDS, _TITLE_MESSAGE = 4, 3, 70


class ShortScript(NamedTuple):
    """A script that shows the failure with the compiler's public interface alone."""

    text: str
    #: The files of the finding that it reads from the working directory.
    files: tuple[str, ...]
    #: The lines to take out and to put in so that the failure goes, as a diff, or "".
    workaround: str = ""
    #: A sentence on why it may get through although the bug is there, or "".
    caveat: str = ""


class Evidence(NamedTuple):
    """What is known about a finding beside its record."""

    #: The reason of the published bug that it is.
    cause: str = ""
    #: Another compiler that gives the expected outputs.
    right_on: str = ""
    right_without_blame: bool = False


def issue(finding: Finding, case: Case, script: ShortScript, evidence: Evidence) -> str:
    """Return the bug report in Markdown."""
    versions = ", ".join(f"{name} {version}" for name, version in finding.versions.items())
    facts = [explanation(finding), *circumstances(finding), versions]
    if evidence.cause:
        facts.insert(1, f"it matches a bug that pytest-aifuzz has published: {evidence.cause}")
    suspects = suspect_lines(finding)
    sections = {
        "To reproduce": _reproducing(script),
        "What happens": fenced(what_happened(finding)),
        "What is expected": escaped(_expectation(finding, evidence)),
        "What it needs": _bullets(finding.needs) or _without_needs(finding),
        "Workaround": script.workaround
        and f"With this change to the script, the failure goes:\n\n{fenced(script.workaround, 'diff')}",
        "What the pass has changed": finding.difference and fenced(finding.difference, "diff"),
        "Suspect lines": suspects and fenced(suspects),
        "Program and inputs": fenced(program_text(case)),
    }
    parts = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    head = [f"# {escaped(title(finding))}", _bullets(facts)]
    return "\n\n".join([*head, *parts, "Found and shrunk by pytest-aifuzz."]) + "\n"


def title(finding: Finding) -> str:
    """Return a line that says who fails, how, on which operators, and under which conditions."""
    who = " ".join([finding.compiler.rpartition("::")[2], *finding.blame])
    ops = " + ".join(finding.ops[:_TITLE_OPS])
    if len(finding.ops) > _TITLE_OPS:
        ops += f" and {len(finding.ops) - _TITLE_OPS} more"
    trigger = ", ".join(_conditions(finding)[:_TITLE_NEEDS])
    subject = f"{ops or 'a program'} {trigger}".rstrip()
    failure = finding.failure
    message = failure.message
    if len(message) > _TITLE_MESSAGE:
        message = f"{message[:_TITLE_MESSAGE].rpartition(' ')[0] or message[:_TITLE_MESSAGE]} ..."
    if finding.verdict is Verdict.CRASH and not failure.signal:
        phase = {"import": " to import", "compile": " to compile"}.get(failure.site.phase, " on")
        return f"{who} fails{phase} {subject}" + ("" if trigger else f": {message}")
    return f"{who} on {subject}: {message}"


def _conditions(finding: Finding) -> list[str]:
    """Return the needs as conditions, such as "with a symbolic extent". Those of production and rare ones lead."""
    needs = finding.trigger.needs if finding.trigger else ()
    ranked = sorted(needs, key=lambda need: (need.common, need.name == VALUES))
    # Triage puts a phrase for each condition of production last, and after those only the rate of a race.
    of_production = [phrase for phrase in finding.needs if phrase.startswith("only ")]
    count = len(finding.failure.conditions)
    phrases = [*(of_production[-count:] if count else ()), *(need.phrase for need in ranked)]
    # What follows a comma only adds examples or further values.
    conditions = [re.split("[;,] ", phrase.removeprefix("only "))[0] for phrase in phrases if phrase]
    if len(finding.ops) == 1:
        conditions = [condition.removesuffix(f" on {finding.ops[0]}") for condition in conditions]
    return conditions


def _bullets(texts: list[str] | tuple[str, ...]) -> str:
    return "\n".join(f"- {escaped(text)}" for text in texts)


def _without_needs(finding: Finding) -> str:
    if finding.trigger is None:
        return "That has not been looked into, because shrinking was cut short."
    return "Nothing but the program's operators was found to matter."


def _reproducing(script: ShortScript) -> str:
    lead = f"This script fails while the bug is there. {script.caveat}".rstrip()
    text = f"{lead}\n\n{fenced(script.text, 'python')}"
    if script.files:
        names = ", ".join(f"`{name}`" for name in script.files)
        text += f"\n\nIt reads {names} from the finding's folder. Attach those, and run it beside them."
    return text


def _expectation(finding: Finding, evidence: Evidence) -> str:
    """Return where the expected behaviour comes from, and who else is known to agree or to disagree with it."""
    pipeline = finding.failure.site.pipeline
    if finding.verdict is not Verdict.MISMATCH:
        sentences = ["The program should be run, or be declined with a message that names a limit."]
        if not finding.failure.site.compiler:
            sentences = ["The test should pass on this program."]
    elif pipeline and pipeline.equivalent:
        sentences = [
            "The program is run in an equivalent form, which must give the outputs of the program as it is."
        ]
    elif pipeline and not pipeline.runs:
        sentences = [
            "No values are compared. The types and the form of the program must follow its format's rules."
        ]
    else:
        reference = REFERENCES.get(finding.format, f"the reference of the format {finding.format}")
        sentences = [f"The expected outputs come from {reference}. Rounding has been allowed for."]
    if finding.verdict is Verdict.MISMATCH and finding.failure.conditions:
        sentences.append(f"{finding.compiler} itself gives them in a plain single run on one thread.")
    if evidence.right_on:
        sentences.append(f"{evidence.right_on} gives the expected outputs too.")
    if evidence.right_without_blame:
        sentences.append(f"{finding.compiler} gets the case right without {' and '.join(finding.blame)}.")
    if finding.regression:
        sentences.append("The build from before the change gets this case right.")
    if finding.disputed:
        sentences.append(
            f"However, {' and '.join(finding.disputed)} gives the same result as {finding.compiler}."
        )
    return " ".join(sentences)
