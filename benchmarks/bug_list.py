"""Rewrites the list in docs/bugs.md from the published bugs, and leaves the text before it as it is."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from pytest_aifuzz.core.finding import StoredFinding
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.reporting.severity import Severity, explanation, severity_of
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.store import load_case
from pytest_aifuzz.results.known import shipped_bugs

PAGE = Path(__file__).parents[1] / "docs" / "bugs.md"
START = "## The list\n"
COMPILERS = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "tvm": "TVM",
    "tensorrt": "TensorRT for RTX",
    "inductor": "Inductor",
    **{name: name for name in ("onnxoptimizer", "onnxsim", "onnxslim", "onnxscript")},
    "triton": "Triton",
}
STAGES = ("load", "high", "low")
MAX_INPUT_ELEMENTS = 12
MAX_LINE = 200


def worst_form(bug: shipped_bugs.ShippedBug) -> StoredFinding:
    """Return the first of a bug's findings that have its highest severity."""
    forms = (known.unpack(issue) for issue in bug.issues if issue.reproducer)
    return min(forms, key=lambda stored: severity_of(stored.finding).rank)


def entry(bug: shipped_bugs.ShippedBug) -> str:
    stored = worst_form(bug)
    finding, case = stored.finding, load_case(stored)
    place = finding.failure.site
    facts = [
        f"Of {explanation(finding)}",
        f"stage {finding.stage}",
        f"{finding.verdict.value} in {next(iter(finding.versions.values()))}",
        f"pass {', '.join(finding.blame)}" if finding.blame else "no pass blamed",
        *([f"pipeline `{place.pipeline.name}`, {place.phase} phase"] if place.pipeline else ()),
        ", ".join(f"`{issue.id}`" for issue in bug.issues),
        *([f"[upstream]({bug.issues[0].url})"] if bug.issues[0].url else ()),
    ]
    lines = format_of(case).render(case).strip().splitlines()
    if finding.verdict == "mismatch":
        lines += [f"{k} = {x.tolist()}" for k, x in case.inputs.items() if x.size <= MAX_INPUT_ELEMENTS]
        lines += finding.failure.detail.splitlines()[:4]
    else:
        lines.append(finding.failure.message)
    shown = (line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]}..." for line in map(str.rstrip, lines))
    needs = [f"# {need}" for need in finding.needs if "pipeline" not in need]
    heading = f"**{bug.reason}.** {'; '.join(facts)}."
    return "\n".join([heading, "", "```text", *filter(None, shown), *needs, "```", ""])


def place_of(bug: shipped_bugs.ShippedBug) -> tuple[Severity, str]:
    return severity_of(worst_form(bug).finding), bug.compiler


def order_of(bug: shipped_bugs.ShippedBug) -> tuple[int, int, int]:
    severity, compiler = place_of(bug)
    return severity.rank, list(COMPILERS).index(compiler), STAGES.index(worst_form(bug).finding.stage)


def table(title: str, columns: Sequence[str], counts: Counter[tuple[str, str]]) -> str:
    """Return the counts, which are by column and compiler, with a row for each compiler that has any."""
    rows = {name: [counts[column, compiler] for column in columns] for compiler, name in COMPILERS.items()}
    rows["all"] = [*map(sum, zip(*rows.values(), strict=True))]
    lines = [f"| {title} | {' | '.join(columns)} | all |", "|---" * (len(columns) + 2) + "|"]
    lines += [
        f"| {name} | {' | '.join(map(str, row))} | {sum(row)} |" for name, row in rows.items() if any(row)
    ]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    bugs = sorted(shipped_bugs.bugs(), key=order_of)
    by_stage = Counter((worst_form(bug).finding.stage, bug.compiler) for bug in bugs)
    parts = [
        START,
        table("by severity", list(Severity), Counter(map(place_of, bugs))),
        table("by stage", STAGES, by_stage),
    ]
    for (severity, compiler), group in groupby(bugs, place_of):
        parts += [f"### {severity.capitalize()} severity, {COMPILERS[compiler]}\n", *map(entry, group)]
    PAGE.write_text(PAGE.read_text().partition(START)[0] + "\n".join(parts))
