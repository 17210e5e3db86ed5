"""Judge one program on one compiler."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ...core.format import format_of
from ...core.outcome import FAILURES, Outcome, Verdict
from ...core.run_options import RunOptions
from ...core.target import FuzzTarget
from .. import arguments, cases
from ..status import Status

if TYPE_CHECKING:
    from ...results.known import Issue
    from ...triage.investigation import Investigation

#: The longest that is spent on finding out whether a failure is a published bug.
_RECOGNITION_SECONDS = 60


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(
        parser,
        "an .onnx file, ONNX text in an .onnxtxt file, TVMScript or a saved Triton kernel in a .py file, a program.json, "
        "or FILE.py:NAME for an object of TVM or torch",
        compiler_required=True,
    )
    parser.add_argument(
        "--no-reference",
        action="store_true",
        help="compare the compiler with itself on equivalent models, for one that is too large for the reference",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> Status:
    from ...engine.isolated_compiler import compiler_engine
    from ...oracles import verdicts
    from ...results.known import shipped_bugs

    named, backend = cases.read(options), arguments.backend(options.compiler, options)
    limits, tolerance = arguments.limits(options), arguments.tolerance(options)
    drawn = cases.cases(named, options, backend, evaluate=not options.no_reference)
    target = FuzzTarget(cases.stage(drawn[0].case), limits, backend, tolerance, format=named.format)
    issues, results = shipped_bugs.recognisable(backend.name), []
    with TemporaryDirectory() as scratch, compiler_engine(target, Path(scratch), issues) as engine:
        runner, triager = engine.runner, engine.triager
        for case, sizes, notes, too_large in drawn:
            run_options = RunOptions(tolerance=tolerance, without_reference=options.no_reference)
            first = verdicts.of_oversized_program(too_large) if too_large else runner.run(case, run_options)
            if first.verdict is Verdict.UNDEFINED and first.observations.reference_passed_limit:
                run_options = RunOptions(tolerance=tolerance, without_reference=True)
                notes, first = (*notes, first.reason), runner.run(case, run_options)
            examined = triager.examine(case, first, run_options.without_reference)
            result = _result(examined, target)
            result |= {"sizes": [sizes] if sizes else [], "notes": [*notes, *first.observations.notes]}
            results.append(result)
            if result["verdict"] in FAILURES and not isinstance(examined, Outcome):
                id = triager.known_id(examined, _RECOGNITION_SECONDS)
                bugs = [{"id": id, "reason": issue.reason} for issue in issues if id and issue.id == id]
                result["published"] = next(iter(bugs), None)
                result["severity"] = _published_severity(id, issues)
                break
    result = _overall(results)
    print(json.dumps(result, indent=2) if options.json else _text(result))
    return Status.of(Verdict(result["verdict"]))


def _published_severity(id: str, issues: Sequence[Issue]) -> str | None:
    """Return the severity of a published bug. A check does not learn what any other failure needs, so it has none."""
    from ...reporting.severity import severity_of
    from ...results.known import unpack

    found = (severity_of(unpack(issue).finding) for issue in issues if issue.id == id and issue.reproducer)
    return next(found, None)


def _overall(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the most telling of the results at several sizes, with all the sizes that had its verdict."""
    order = [*FAILURES, Verdict.ERROR, Verdict.DISPUTED, Verdict.OLD, Verdict.LIMIT, Verdict.PASS, *Verdict]
    first = min(results, key=lambda result: order.index(result["verdict"]))
    alike = [result for result in results if result["verdict"] == first["verdict"]]
    totals = {key: sum(result[key] for result in alike) for key in ("elements", "undecided")}
    notes = [note for result in alike for note in result["notes"]]
    for other in results:
        if other["verdict"] != first["verdict"] and other["sizes"]:
            verdict = ": ".join(filter(None, (other["verdict"], other["title"])))
            notes.append(f"with {cases.spell(other['sizes'][0])}, the verdict is {verdict}")
    sizes = [sizes for result in alike for sizes in result["sizes"]]
    return first | totals | {"sizes": sizes, "notes": list(dict.fromkeys(notes))}


def _result(examined: Investigation | Outcome, target: FuzzTarget) -> dict[str, Any]:
    """Return the result at one size, as `--json` prints it."""
    from ...results.findings.contents import title
    from ...triage.dismissals import disputed
    from ...triage.labels import label

    assert target.backend
    outcome, investigation = (
        (examined, None) if isinstance(examined, Outcome) else (examined.outcome, examined)
    )
    if investigation and investigation.disputed:
        outcome = disputed(outcome)
    site = investigation.failure.site if investigation else None
    return {
        "schema": 1,
        "verdict": outcome.verdict.value,
        "title": title(
            investigation,
            label(investigation.case, investigation.failure, investigation.blame, target),
            target.stage,
        )
        if investigation
        else outcome.reason,
        "blame": list(investigation.blame) if investigation else [],
        "pipeline": site.pipeline.name if site and site.pipeline else "",
        "phase": site.phase if site else "",
        "operator": investigation.operator if investigation else "",
        "needs": list(investigation.needs) if investigation else [],
        "flaky": bool(investigation and investigation.flaky),
        "regression": bool(investigation and investigation.regression),
        "disputed": list(investigation.disputed) if investigation else [],
        "detail": investigation.failure.detail if investigation else "",
        "elements": outcome.observations.elements,
        "undecided": outcome.observations.undecided,
        "first_wrong": _first_wrong(investigation) if investigation else None,
        "published": None,
        "severity": None,
        "versions": target.backend.versions(),
    }


def _first_wrong(investigation: Investigation) -> dict[str, Any] | None:
    """Return the first tensor that is wrong and the node that gives it, if they are known."""
    if investigation.first_wrong is None:
        return None
    _, index, tensor = investigation.first_wrong
    name = format_of(investigation.case).node_name(investigation.case, tensor)
    return {
        "tensor": tensor,
        "node": name,
        "index": index,
        "operator": format_of(investigation.case).ops(investigation.case)[index],
    }


def _text(result: dict[str, Any]) -> str:
    """Return a result as text for people."""
    lines = [": ".join(filter(None, (result["verdict"], result["title"])))]
    lines += [f"with {cases.spell(sizes)}" for sizes in result["sizes"]]
    if result["pipeline"]:
        flaky = ", flaky" if result["flaky"] else ""
        lines.append(f"{result['pipeline']} pipeline, {result['phase']} phase{flaky}")
    lines += result["needs"]
    if result["blame"]:
        lines.append(f"blamed on {', '.join(result['blame'])}")
    elif result["operator"]:
        lines.append(f"no pass is to blame, and it first fails at {result['operator']}")
    if wrong := result["first_wrong"]:
        node = repr(wrong["node"]) if wrong["node"] else wrong["index"]
        lines.append(f"the first wrong tensor is {wrong['tensor']!r}, at node {node} ({wrong['operator']})")
    if bug := result["published"]:
        lines.append(f"it is the published bug {bug['id']}: {bug['reason']}")
    if result["regression"]:
        lines.append("a regression: the base gets it right")
    if result["disputed"]:
        lines.append(f"the same result comes from {' and '.join(result['disputed'])}")
    if result["verdict"] == "pass" and not result["elements"]:
        lines.append("only the shapes and dtypes of the outputs were compared")
    elif result["undecided"]:
        lines.append(
            f"{result['undecided']:,} of {result['elements']:,} compared elements could not be decided"
        )
    lines += [f"note: {note}" for note in result["notes"]]
    lines += [result["detail"].rstrip(), ", ".join(" ".join(pair) for pair in result["versions"].items())]
    return "\n".join(filter(None, lines))
