"""Rewrites the list in docs/bugs.md from the published bugs, and leaves the text before it as it is."""

from itertools import groupby
from pathlib import Path

from pytest_aifuzz.core.format import format_of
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
}
STAGES = ("load", "high", "low")
MAX_INPUT_ELEMENTS = 12
MAX_LINE = 200


def entry(bug: shipped_bugs.ShippedBug) -> str:
    stored = known.unpack(bug.issues[0])
    finding, case = stored.finding, load_case(stored)
    place = finding.failure.site
    facts = [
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


def place_of(bug: shipped_bugs.ShippedBug) -> tuple[int, int]:
    return list(COMPILERS).index(bug.compiler), STAGES.index(known.unpack(bug.issues[0]).finding.stage)


if __name__ == "__main__":
    bugs = sorted(shipped_bugs.bugs(), key=place_of)
    groups = {place: list(group) for place, group in groupby(bugs, place_of)}
    parts = [START, f"| distinct bugs | {' | '.join(STAGES)} | all |", "|---" * (len(STAGES) + 2) + "|"]
    rows = {
        name: [len(groups.get((row, column), ())) for column in range(len(STAGES))]
        for row, name in enumerate(COMPILERS.values())
    }
    rows["all"] = [*map(sum, zip(*rows.values(), strict=True))]
    parts += [
        f"| {name} | {' | '.join(map(str, row))} | {sum(row)} |" for name, row in rows.items() if any(row)
    ]
    parts.append("")
    for (compiler, stage), group in groups.items():
        parts += [f"### {list(COMPILERS.values())[compiler]}, stage {STAGES[stage]}\n", *map(entry, group)]
    PAGE.write_text(PAGE.read_text().partition(START)[0] + "\n".join(parts))
