"""Turns the runs of `side_by_side.py` into tables and a plot.

A finding counts as a bug if it is among the published ones, which also say which findings share a root cause.
Those are model-labelled, and have no stated limits or missing features among them.
"""

import functools
import json
import statistics
from collections import Counter
from pathlib import Path

from bug_list import worst_form

from pytest_aifuzz.reporting.severity import Severity, severity_of
from pytest_aifuzz.results.known import shipped_bugs

COMPILERS = {"onnxruntime": "ONNX Runtime", "tvm": "TVM", "openvino": "OpenVINO"}
SIDES = {
    "high": "stage high",
    "small": "small tensors only",
    "nnsmith": "NNSmith",
    "load": "stage load",
    "conformance": "conformance tests",
    "both": "both stages",
    "release": "last release",
}
#: The sides that share a table. Each is compared with the last, and that with the first.
COMPARISONS = (("high", "small", "nnsmith"), ("load", "conformance"), ("both", "release"))


@functools.cache
def _published() -> dict[str, shipped_bugs.ShippedBug]:
    """Return the published bugs by the ids of their findings."""
    return {issue.id: bug for bug in shipped_bugs.bugs() for issue in bug.issues}


def _values(counts: dict[str, int]) -> list[int]:
    return list(map(int, Counter(counts).elements()))


class Run:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.side, self.compiler, self.seed = folder.name.split("-")
        self.report, self.meter = self._read("report"), self._read("meter")
        self.findings = self.report["findings"]
        self.bugs = {bug.reason: bug for f in self.findings if (bug := _published().get(f["id"]))}
        self.first_met: dict[str, float] = {}
        for id, seconds in sorted((self.meter or {}).get("found", {}).items(), key=lambda item: item[1]):
            if id in _published():
                self.first_met.setdefault(_published()[id].reason, seconds)

    def _read(self, name: str, folder: str = ""):
        path = self._folder.with_name(folder or self._folder.name) / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def _speed(self) -> dict[str, float | None]:
        """Return the figures that take the meter."""
        if not self.meter:
            return {"CPU s": self._read("cpu"), "cases": self.report["cases"]}
        nodes, cpu = _values(self.meter["nodes"]), self._read("cpu") + self.meter["charged"]
        rate, floor = len(nodes) / cpu, self._read("floor")
        if (self.side, self.compiler) == ("nnsmith", "onnxruntime"):
            cases = self._read("cases", f"models-{self.seed}")["cases"]
            times = [case["drawing"] + case["judging"] for case in cases if case["name"]]
            cpu, rate = self.meter["charged"], 1 / statistics.median(times)
        trivial = self._read("meter", f"trivial-{self.compiler}-0")["functions"]
        return {
            "CPU s": cpu,
            "judged graphs per CPU s": rate,
            "operators per CPU s": rate * statistics.mean(nodes),
            "median nodes of a graph": statistics.median(nodes),
            "median elements of its largest input": statistics.median(_values(self.meter["elements"])),
            "CPU ms of a case in all": 1000 / rate,
            "CPU ms of one bare compile and run": floor and 1000 * floor,
            "passes fired": len(self.report["passes_fired"].get(self.compiler, ())),
            "native functions beyond a trivial model's": len(set(self.meter["functions"]) - set(trivial)),
        }

    def figures(self, rivals: list["Run"]) -> dict[str, float | None]:
        """`rivals` are all the runs that this one is compared with."""
        severities = Counter(severity_of(worst_form(bug).finding) for bug in self.bugs.values())
        return {
            **self._speed(),
            "findings": len(self.findings),
            "findings that are among the published bugs": sum(f["id"] in _published() for f in self.findings),
            "distinct bugs": len(self.bugs),
            **{f"of {severity} severity": severities[severity] for severity in Severity},
            "that the other side never showed": len(set(self.bugs).difference(*(run.bugs for run in rivals))),
        }


def _cell(values: list[float | None]) -> str:
    def text(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    if not (known := [value for value in values if value is not None]):
        return ""
    spread = f" ({text(min(known))} to {text(max(known))})" if text(min(known)) != text(max(known)) else ""
    return text(statistics.median(known)) + spread


def _table(groups: dict[tuple[str, str], list[Run]], sides: tuple[str, ...]) -> None:
    columns = {}
    for (compiler, side), runs in groups.items():
        rivals = groups.get((compiler, sides[0] if side == sides[-1] else sides[-1]), [])
        columns[f"{COMPILERS[compiler]}, {SIDES[side]}"] = [run.figures(rivals) for run in runs]
    print("| median of the seeds |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for measure in next(iter(columns.values()))[0]:
        cells = [_cell([row[measure] for row in rows]) for rows in columns.values()]
        if any(cells):
            print(f"| {measure} |", " | ".join(cells), "|")
    print()


def _plot(groups: dict[tuple[str, str], list[Run]], seconds: int, path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "aifuzz"})
    compilers = list(dict.fromkeys(compiler for compiler, _ in groups))
    figure = Figure(figsize=(3.2 * len(compilers), 3), layout="constrained")
    axes = figure.subplots(1, len(compilers), sharey=True, squeeze=False)[0]
    for (compiler, side), runs in groups.items():
        axis = axes[compilers.index(compiler)]
        style = {"high": "C0-", "small": "C0:", "nnsmith": "C1--"}[side]
        for run in runs:
            times = [0, *(min(time, seconds) / 60 for time in run.first_met.values()), seconds / 60]
            counts = [*range(len(times) - 1), len(times) - 2]
            axis.step(times, counts, style, where="post", label=SIDES[side] if run is runs[0] else None)
        axis.set(title=COMPILERS[compiler], xlabel="minutes")
    axes[0].set_ylabel("distinct real bugs")
    axes[0].legend(loc="upper left")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def show(out: Path, seconds: int) -> None:
    unpublished = {}
    for sides in COMPARISONS:
        groups = {
            (compiler, side): runs
            for compiler in COMPILERS
            for side in sides
            if (runs := [Run(done.parent) for done in sorted(out.glob(f"{side}-{compiler}-*/cpu.json"))])
        }
        if groups:
            _table(groups, sides)
        if groups and "nnsmith" in sides:
            _plot(groups, seconds, out / "bugs.svg")
            print(f"The plot is {out / 'bugs.svg'}.\n")
        for run in (run for runs in groups.values() for run in runs):
            unpublished |= {(run.side, f["id"]): f for f in run.findings if f["id"] not in _published()}
    print("These findings are not among the published bugs, and so are not counted as bugs:")
    for (side, id), finding in unpublished.items():
        print(f"  {SIDES[side]}: {id} {finding['title']}")
