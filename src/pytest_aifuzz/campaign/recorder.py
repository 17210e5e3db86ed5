"""Turns an investigation into a finding's folder."""

from __future__ import annotations

import hashlib
import platform
from dataclasses import dataclass
from importlib import metadata

from ..core.backend import Backend
from ..core.case import format_of
from ..core.finding import Finding, Signature
from ..core.outcome import Verdict
from ..core.settings import Limits
from ..oracles.outputs import allowed
from ..reporting import description, reproducer
from ..triage.investigation import Investigation
from .store import case_files

_TITLE_MESSAGE = 90
_TITLE_OPS = 5


@dataclass(frozen=True)
class Subject:
    """What is being fuzzed."""

    stage: str
    limits: Limits
    backend: Backend | None = None
    #: The test function, the test with its parameters, and the arguments that make pytest collect it.
    function: str = ""
    test: str = ""
    test_arguments: tuple[str, ...] = ()


def _title(investigation: Investigation, signature: Signature, ops: list[str]) -> str:
    message = investigation.failure.message
    if len(message) > _TITLE_MESSAGE:
        message = f"{message[: _TITLE_MESSAGE - 3]}..."
    names = [*dict.fromkeys(ops)]
    shown = "+".join(names[:_TITLE_OPS]) + ("+..." if len(names) > _TITLE_OPS else "")
    who = " ".join([signature.subject.rpartition("::")[2], *investigation.blame])
    return f"{who} on {shown}: {message}"


def record(
    investigation: Investigation, subject: Subject, finished: bool
) -> tuple[Finding, dict[str, bytes]]:
    """The finding and its files. Until shrinking is `finished` its signature is unsure, and its id longer."""
    case, failure = investigation.case, investigation.failure
    format = format_of(case)
    ops = format.ops(case)
    signature = investigation.signature(subject.function, subject.backend)
    files = {**case_files(case), **case_files(investigation.original, "original_")}
    backend = subject.backend if failure.place.compiler else None
    versions = {name: metadata.version(name) for name in ("onnx", "numpy", "pytest-aifuzz")}
    suffix = "" if finished else f"-{hashlib.sha256(b''.join(files.values())).hexdigest()[:6]}"
    finding = Finding(
        id=signature.id + suffix,
        title=_title(investigation, signature, ops),
        compiler=signature.subject,
        stage=subject.stage,
        format=case.format,
        verdict=failure.verdict,
        blame=investigation.blame,
        ops=tuple(sorted(set(ops))),
        nodes=len(ops),
        original_nodes=len(format.ops(investigation.original)),
        shrunk=finished,
        flaky=investigation.flaky,
        signature=signature,
        failure=failure,
        output=investigation.output,
        test=subject.test,
        test_arguments=subject.test_arguments,
        origin=case.origin,
        versions={
            **(backend.versions() if backend else {}),
            **versions,
            "Python": platform.python_version(),
            platform.system(): platform.machine(),
        },
        timeout=subject.limits.timeout,
        memory=subject.limits.memory,
    )
    runner = backend.script(failure.place.pipeline) if backend and failure.place.pipeline else None
    if runner:
        bounds = allowed(case)[0] if failure.verdict is Verdict.MISMATCH else []
        files |= reproducer.standalone(finding, case, runner, [limits.tolerance() for limits in bounds])
    else:
        files |= reproducer.through_pytest(subject.test_arguments)
    files["issue.md"] = description.issue(finding, case, files["repro.py"].decode()).encode()
    return finding, files
