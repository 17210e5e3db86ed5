"""Turns an investigation into a finding's folder."""

from __future__ import annotations

import hashlib
import platform
from importlib import metadata

from ...core.case import Array
from ...core.files.private_paths import without_paths
from ...core.finding import Finding, Signature
from ...core.format import format_of
from ...core.outcome import Verdict
from ...core.target import FuzzTarget
from ...oracles.numerics import Bounds
from ...oracles.outputs import allowed
from ...reporting import description, reproducer
from ...triage.investigation import Investigation
from ...triage.labels import label
from .anonymity import anonymous_case, for_saving, shareable
from .store import case_files

_TITLE_MESSAGE = 90
_TITLE_OPS = 5


def title(investigation: Investigation, signature: Signature, stage: str) -> str:
    failure, ops = investigation.failure, format_of(investigation.case).ops(investigation.case)
    # A key that is not the failure's own names a kind of value.
    message = signature.key if signature.key not in ("", failure.key) else failure.message
    message = without_paths(
        message, foreign=False
    )  # Cutting it short could leave a part of a path unrecognisable.
    if len(message) > _TITLE_MESSAGE:
        message = f"{message[: _TITLE_MESSAGE - 3]}..."
    names = [*dict.fromkeys(ops)]
    shown = "+".join(names[:_TITLE_OPS]) + ("+..." if len(names) > _TITLE_OPS else "")
    # An importer may ignore what a new version of an operator means, and users can filter by that.
    if stage == "load" and (
        operator_version := format_of(investigation.case).operator_version(investigation.case)
    ):
        shown += f"-{operator_version}"
    who = " ".join([signature.subject.rpartition("::")[2], *investigation.blame])
    return f"{who} on {shown}: {message}"


def _tolerances(investigation: Investigation, target: FuzzTarget) -> list[Array]:
    case, failure = investigation.case, investigation.failure
    if failure.verdict is not Verdict.MISMATCH:
        return []
    if failure.site.pipeline and not failure.site.pipeline.runs:
        return [Bounds.tight(y).freed().tolerance() for y in case.expected]
    single = bool(target.backend and target.backend.narrows_float64)
    coarseness = failure.site.pipeline.coarseness if failure.site.pipeline else 1.0
    return [bounds.tolerance() for bounds in allowed(case, target.tolerance, None, single, coarseness)[0]]


def record(
    investigation: Investigation, target: FuzzTarget, finished: bool
) -> tuple[Finding, dict[str, bytes]]:
    """The finding and its files. Until triage is `finished` it is a draft, whose id is its label and a suffix."""
    case, failure = anonymous_case(investigation.case), investigation.failure
    format = format_of(case)
    ops = format.ops(case)
    signature = label(case, failure, investigation.blame, target)
    files = {**case_files(case), **case_files(anonymous_case(investigation.original), "original_")}
    backend = target.backend if failure.site.compiler else None
    versions = format.versions(with_compiler=backend is not None)
    versions |= {name: metadata.version(name) for name in ("numpy", "pytest-aifuzz")}
    draft_id = f"{signature.id}-{hashlib.sha256(b''.join(files.values())).hexdigest()[:6]}"
    finding = Finding(
        id=investigation.id if finished else draft_id,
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
        signature=signature,
        failure=failure,
        output=investigation.outcome.output,
        test=target.test,
        test_arguments=target.test_arguments,
        origin=case.origin,
        versions={
            **(backend.versions() if backend else {}),
            **versions,
            "Python": platform.python_version(),
            platform.system(): platform.machine(),
        },
        options=backend._setup.options if backend else {},
        tolerance=target.tolerance,
        timeout=target.limits.timeout,
        memory=target.limits.memory,
    )
    finding, runner = for_saving(finding), None
    if backend and (pipeline := failure.site.pipeline):
        runner = backend._route_script(case, pipeline) if pipeline.export else backend.script(pipeline)
    if runner and format.script(case):
        files |= reproducer.standalone(finding, case, runner, _tolerances(investigation, target))
    elif not target.test_arguments:
        files |= reproducer.through_command()
    else:
        files |= reproducer.through_pytest(target.test_arguments)
    files["issue.md"] = description.issue(shareable(finding), case, files["repro.py"].decode()).encode()
    return finding, files
