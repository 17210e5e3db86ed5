"""Turns an investigation into a finding's folder."""

from __future__ import annotations

import hashlib
import platform
from importlib import metadata
from pathlib import Path

from ...compilers.pass_scripts import pass_script
from ...core.backend import Backend
from ...core.case import Array, Case
from ...core.files.private_paths import without_paths
from ...core.finding import Finding, Signature
from ...core.format import format_of
from ...core.outcome import PassDetails, Verdict
from ...core.pipeline import PRODUCTION
from ...core.target import FuzzTarget
from ...oracles.numerics import Bounds
from ...oracles.outputs import allowed
from ...oracles.production import plan_for
from ...reporting import reproducer
from ...reporting.issue import Evidence, ShortScript, issue
from ...triage.investigation import Investigation
from ...triage.labels import label
from ..known.causes import Causes
from .anonymity import anonymous_case, for_saving, shareable
from .file_names import ISSUE_FILE, ORIGINAL, REPRODUCER_FILE, RESULT, RESULT_TEXT
from .short_script import ShortScriptWriter
from .store import case_files

_TITLE_MESSAGE = 90
_TITLE_OPS = 5


def title(investigation: Investigation, signature: Signature, stage: str) -> str:
    """Return one line that says who fails, on which operators, and how."""
    case, failure = investigation.case, investigation.failure
    # A key that is not the failure's own names a kind of value.
    message = signature.key if signature.key not in ("", failure.key) else failure.message
    # Paths go first, since cutting the message short could leave a part of one unrecognisable.
    message = without_paths(message, foreign=False)
    if len(message) > _TITLE_MESSAGE:
        message = f"{message[: _TITLE_MESSAGE - 3]}..."
    names = list(dict.fromkeys(format_of(case).ops(case)))
    ops = "+".join(names[:_TITLE_OPS])
    if len(names) > _TITLE_OPS:
        ops += "+..."
    # An importer may ignore what a new version of an operator means, and users can filter by that.
    if stage == "load" and (operator_version := format_of(case).operator_version(case)):
        ops += f"-{operator_version}"
    who = " ".join([signature.subject.rpartition("::")[2], *investigation.blame])
    return f"{who} on {ops}: {message}"


def _tolerances(investigation: Investigation, target: FuzzTarget) -> list[Array]:
    """Return how far each element of each output may be off, if the failure is a mismatch."""
    case, failure = investigation.case, investigation.failure
    if failure.verdict is not Verdict.MISMATCH:
        return []
    if failure.site.pipeline and not failure.site.pipeline.runs:
        return [Bounds.tight(y).freed().tolerance() for y in case.expected]
    narrows = bool(target.backend and target.backend.narrows_float64)
    coarseness = failure.site.pipeline.coarseness if failure.site.pipeline else 1.0
    return [bounds.tolerance() for bounds in allowed(case, target.tolerance, None, narrows, coarseness)[0]]


def record(
    investigation: Investigation, target: FuzzTarget, finished: bool
) -> tuple[Finding, dict[str, bytes]]:
    """Return the finding and its files. Until triage is `finished` it is a draft, whose id is its label and a suffix."""
    case = anonymous_case(investigation.case)
    signature = label(case, investigation.failure, investigation.blame, target)
    files = {**case_files(case), **case_files(anonymous_case(investigation.original), ORIGINAL)}
    draft_id = f"{signature.id}-{hashlib.sha256(b''.join(files.values())).hexdigest()[:6]}"
    id = investigation.id if finished else draft_id
    finding = for_saving(_finding(id, signature, case, investigation, target, finished))
    files |= _reproducer_files(finding, case, investigation, target)
    if output := _details(investigation).output:
        format = format_of(case)
        files[RESULT_TEXT if format.stores_source else RESULT + format.filename] = output.stored
    return finding, _issue_files(finding, case, investigation, target, files) | files


def _issue_files(
    finding: Finding, case: Case, investigation: Investigation, target: FuzzTarget, files: dict[str, bytes]
) -> dict[str, bytes]:
    """Return `issue.md` and the arrays that its script reads. Without a short script, it has `repro.py`."""
    evidence, written = Evidence(), None
    if backend := _failing_backend(investigation, target):
        if finding.shrunk:
            evidence = Evidence(
                Causes().of(finding), investigation.right_on, investigation.is_right_without_blame()
            )
        output = _details(investigation).output
        written = ShortScriptWriter(
            finding,
            case,
            backend,
            _tolerances(investigation, target),
            investigation.outcome.observations,
            output.stored if output else b"",
            evidence.right_without_blame,
        ).write()
    if written is None:
        text = files[REPRODUCER_FILE].decode()
        written = ShortScript(text, tuple(name for name in files if f"HERE / {name!r}" in text)), {}
    script, arrays = written
    return arrays | {ISSUE_FILE: issue(shareable(finding), case, script, evidence).encode()}


def _details(investigation: Investigation) -> PassDetails:
    return investigation.pass_details or PassDetails()


def _failing_backend(investigation: Investigation, target: FuzzTarget) -> Backend | None:
    """Return the backend that has failed, or None if the test's own code has."""
    return target.backend if investigation.failure.site.compiler else None


def _finding(
    id: str,
    signature: Signature,
    case: Case,
    investigation: Investigation,
    target: FuzzTarget,
    finished: bool,
) -> Finding:
    """Return what `finding.json` holds."""
    format, failure = format_of(case), investigation.failure
    ops = format.ops(case)
    backend, details = _failing_backend(investigation, target), _details(investigation)
    return Finding(
        id=id,
        title=title(investigation, signature, target.stage),
        compiler=signature.subject,
        stage=target.stage,
        format=case.format,
        verdict=failure.verdict,
        blame=investigation.blame,
        operator=investigation.operator,
        ops=tuple(sorted(set(ops))),
        nodes=len(ops),
        original_nodes=len(format.ops(investigation.original)),
        shrunk=finished,
        flaky=investigation.flaky,
        alone=investigation.run_options.bypass_test_body,
        must_accept=investigation.run_options.must_accept,
        regression=investigation.regression,
        disputed=investigation.disputed,
        needs=investigation.needs,
        trigger=investigation.trigger if finished else None,
        distinct_from=investigation.distinct_from,
        suspects=investigation.suspects,
        rewrite=investigation.rewrite,
        difference=details.output.difference if details.output else "",
        signature=signature,
        failure=failure,
        output=investigation.outcome.output,
        test=target.test,
        test_arguments=target.test_arguments,
        origin=case.origin,
        versions=({} if backend else details.versions) | _versions(case, backend),
        options=backend._setup.options if backend else {},
        tolerance=target.tolerance,
        timeout=target.limits.timeout,
        memory=target.limits.memory,
    )


def _versions(case: Case, backend: Backend | None) -> dict[str, str]:
    """Return the versions of all that took part, the compiler's first."""
    return {
        **(backend.versions() if backend else {}),
        **format_of(case).versions(with_compiler=backend is not None),
        **{name: metadata.version(name) for name in ("numpy", "pytest-aifuzz")},
        "Python": platform.python_version(),
        platform.system(): platform.machine(),
    }


def _reproducer_files(
    finding: Finding, case: Case, investigation: Investigation, target: FuzzTarget
) -> dict[str, bytes]:
    """Return `repro.py` and what it reads. It stands alone if both the backend and the format can write their part."""
    backend, pipeline = _failing_backend(investigation, target), investigation.failure.site.pipeline
    if backend and pipeline and pipeline.name == PRODUCTION:
        compiling, plan = backend._production_script(case, pipeline), plan_for(case, pipeline.conditions)
        return reproducer.standalone(finding, case, compiling, _tolerances(investigation, target), plan)
    if backend and pipeline:
        runner = backend._route_script(case, pipeline) if pipeline.export else backend.script(pipeline)
        if runner and pipeline.equivalent:
            runner = reproducer.as_equivalent(runner, format_of(case).equivalents()[pipeline.name])
        if runner and format_of(case).script(case):
            return reproducer.standalone(finding, case, runner, _tolerances(investigation, target))
    source = _details(investigation).source
    if source and format_of(case).script(case) and (script := pass_script(case)):
        runner = f"{reproducer.imports(source, Path(target.root))}\n\n\n{script}"
        return reproducer.standalone(finding, case, runner, _tolerances(investigation, target))
    if target.test_arguments:
        return reproducer.through_pytest(target.test_arguments)
    return reproducer.through_command()
