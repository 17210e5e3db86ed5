"""Turns the runs of `side_by_side.py` into a table and a plot.

A finding counts as real if it is among the published bugs, which also say which findings share a root cause.
"""

import json
import statistics
from collections import Counter
from pathlib import Path

from pytest_aifuzz.results.known import shipped_bugs

COMPILERS = {"onnxruntime": "ONNX Runtime", "tvm": "TVM", "openvino": "OpenVINO"}
SIDES = {"ours": "pytest-aifuzz", "nnsmith": "NNSmith"}


def _median(counts: dict[str, int]) -> float:
    return statistics.median(map(int, Counter(counts).elements()))


class Run:
    def __init__(self, folder: Path) -> None:
        self.side, self.compiler, seed = folder.name.split("-")
        self.report, self.meter, cpu = (
            json.loads((folder / f"{name}.json").read_text()) for name in ("report", "meter", "cpu")
        )
        trivial = folder.with_name(f"trivial-{self.compiler}-0") / "meter.json"
        self.functions = set(self.meter["functions"]) - set(json.loads(trivial.read_text())["functions"])
        self.graphs = self.meter["stages"]["high"]
        # Start-up is shared between the stages as their time is.
        share = self.graphs["wall"] / sum(stage["wall"] for stage in self.meter["stages"].values())
        self.cpu = cpu + self.meter["charged"]
        self.rate = sum(self.graphs["nodes"].values()) / (self.cpu * share)
        self.inside = self.meter["inside"] / self.cpu
        self.own_reports = None
        if (self.side, self.compiler) == ("nnsmith", "onnxruntime"):
            cases = json.loads((folder.with_name(f"models-{seed}") / "cases.json").read_text())["cases"]
            times = [case["drawing"] + case["judging"] for case in cases if case["name"]]
            self.cpu, self.rate, self.inside = self.meter["charged"], 1 / statistics.median(times), None
            self.own_reports = sum(bool(case["report"]) for case in cases)
        causes = {issue.id: issue.reason for issue in shipped_bugs.issues()}
        self.findings = self.report["findings"]
        self.real = [finding for finding in self.findings if finding["id"] in causes]
        self.first_met: dict[str, float] = {}
        for id, seconds in sorted(self.meter["found"].items(), key=lambda item: item[1]):
            if id in causes:
                self.first_met.setdefault(causes[id], seconds)

    def figures(self) -> dict[str, float | None]:
        nodes, bugs = self.graphs["nodes"], len(self.first_met)
        return {
            "CPU s": self.cpu,
            "judged graphs per CPU s": self.rate,
            "operators per CPU s": self.rate * statistics.mean(map(int, Counter(nodes).elements())),
            "median nodes of a graph": _median(nodes),
            "median elements of its largest input": _median(self.graphs["elements"]),
            "% of CPU time in the compiler": self.inside and 100 * self.inside,
            "passes fired": len(self.report["passes_fired"].get(self.compiler, ())),
            "native functions beyond a trivial model's": len(self.functions),
            "findings": len(self.findings),
            "findings that are real": len(self.real),
            "distinct real bugs": bugs,
            "real findings per bug": len(self.real) / bugs if bugs else None,
            "reports of NNSmith's own oracle": self.own_reports,
            "seconds to the first bug": min(self.first_met.values(), default=None),
            "median nodes of a real finding": statistics.median(f["nodes"] for f in self.real)
            if bugs
            else None,
        }


def _cell(values: list[float | None]) -> str:
    def text(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    if not (known := [value for value in values if value is not None]):
        return ""
    spread = f" ({text(min(known))} to {text(max(known))})" if text(min(known)) != text(max(known)) else ""
    return text(statistics.median(known)) + spread


def _table(groups: dict[tuple[str, str], list[Run]]) -> None:
    columns = [[run.figures() for run in runs] for runs in groups.values()]
    print("| median of the seeds |", " | ".join(f"{COMPILERS[c]}, {SIDES[side]}" for c, side in groups), "|")
    print("|---" * (len(groups) + 1) + "|")
    for measure in columns[0][0]:
        print(f"| {measure} |", " | ".join(_cell([row[measure] for row in rows]) for rows in columns), "|")


def _plot(groups: dict[tuple[str, str], list[Run]], seconds: int, path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "aifuzz"})
    compilers = list(dict.fromkeys(compiler for compiler, _ in groups))
    figure = Figure(figsize=(3.2 * len(compilers), 3), layout="constrained")
    axes = figure.subplots(1, len(compilers), sharey=True, squeeze=False)[0]
    for (compiler, side), runs in groups.items():
        axis, style = axes[compilers.index(compiler)], {"ours": "C0-", "nnsmith": "C1--"}[side]
        for run in runs:
            times = [0, *(min(time, seconds) / 60 for time in run.first_met.values()), seconds / 60]
            counts = [*range(len(times) - 1), len(times) - 2]
            axis.step(times, counts, style, where="post", label=SIDES[side] if run is runs[0] else None)
        axis.set(title=COMPILERS[compiler], xlabel="minutes")
    axes[0].set_ylabel("distinct real bugs")
    axes[0].legend(loc="upper left")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def show(out: Path, seconds: int) -> None:
    found = {
        (compiler, side): [Run(done.parent) for done in sorted(out.glob(f"{side}-{compiler}-*/cpu.json"))]
        for compiler in COMPILERS
        for side in SIDES
    }
    groups = {key: runs for key, runs in found.items() if runs}
    _table(groups)
    _plot(groups, seconds, out / "bugs.svg")
    print(
        f"\nThe plot is {out / 'bugs.svg'}. These findings are not among the published bugs, and count as not real:"
    )
    for (_, side), runs in groups.items():
        for id, title in {
            f["id"]: f["title"] for run in runs for f in run.findings if f not in run.real
        }.items():
            print(f"  {SIDES[side]}: {id} {title}")
