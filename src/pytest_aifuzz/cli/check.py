"""Judge one program on one compiler."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.outcome import FAILURES, Outcome, Verdict, Wishes
from ..core.places import DIRECTORY
from ..core.subject import Subject
from . import arguments, model
from .status import Status

if TYPE_CHECKING:
    from ..triage.investigation import Investigation


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(
        parser,
        "an .onnx file, ONNX text in an .onnxtxt file, TVMScript in a .py file, or a program.json",
        compiler_required=True,
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> Status:
    from .bench import triaging

    drawn = model.cases(options)
    backend, case = arguments.backend(options.compiler, options), drawn[0].case
    limits, tolerance = arguments.limits(options), arguments.tolerance(options)
    subject = Subject(model.stage(case), limits, backend, tolerance, format=case.format)
    results = []
    with triaging(subject, Path(DIRECTORY)) as (runner, triager):
        for case, sizes in drawn:
            examined = triager.examine(case, runner.run(case, Wishes(tolerance=tolerance)))
            results.append(_result(examined, subject) | {"sizes": [sizes] if sizes else []})
            if results[-1]["verdict"] in FAILURES:
                break
    result = _overall(results)
    print(json.dumps(result, indent=2) if options.json else _text(result))
    return Status.of(Verdict(result["verdict"]))


def _overall(results: list[dict[str, Any]]) -> dict[str, Any]:
    """The most telling of the results at several sizes, with all the sizes that had its verdict."""
    order = [*FAILURES, Verdict.ERROR, Verdict.DISPUTED, Verdict.OLD, Verdict.PASS, *Verdict]
    first = min(results, key=lambda result: order.index(result["verdict"]))
    alike = [result for result in results if result["verdict"] == first["verdict"]]
    totals = {key: sum(result[key] for result in alike) for key in ("elements", "undecided")}
    return first | totals | {"sizes": [sizes for result in alike for sizes in result["sizes"]]}


def _result(examined: Investigation | Outcome, subject: Subject) -> dict[str, Any]:
    from ..campaign.recorder import title
    from ..triage.labels import label

    assert subject.backend
    outcome, study = (examined, None) if isinstance(examined, Outcome) else (examined.outcome, examined)
    if study and study.disputed:
        outcome = Outcome(Verdict.DISPUTED, observations=outcome.observations)
    place = study.failure.place if study else None
    return {
        "schema": 1,
        "verdict": outcome.verdict.value,
        "title": title(study, label(study.case, study.failure, study.blame, subject), subject.stage)
        if study
        else outcome.reason,
        "blame": list(study.blame) if study else [],
        "pipeline": place.pipeline.name if place and place.pipeline else "",
        "phase": place.phase if place else "",
        "operator": study.operator if study else "",
        "flaky": bool(study and study.flaky),
        "regression": bool(study and study.regression),
        "disputed": list(study.disputed) if study else [],
        "detail": study.failure.detail if study else "",
        "elements": outcome.observations.elements,
        "undecided": outcome.observations.undecided,
        "notes": list(outcome.observations.notes),
        "versions": subject.backend.versions(),
    }


def _text(result: dict[str, Any]) -> str:
    lines = [": ".join(filter(None, (result["verdict"], result["title"])))]
    lines += [f"with {model.spell(sizes)}" for sizes in result["sizes"]]
    if result["pipeline"]:
        lines.append(f"{result['pipeline']} pipeline, {result['phase']} phase{', flaky' * result['flaky']}")
    if result["blame"]:
        lines.append(f"blamed on {', '.join(result['blame'])}")
    elif result["operator"]:
        lines.append(f"no pass is to blame, and it first fails at {result['operator']}")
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
