"""Turns an investigation into a finding's folder."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module, metadata

from ..core.backend import Backend, Setup
from ..core.case import Array, format_of
from ..core.finding import Finding, Signature
from ..core.outcome import Tolerance, Verdict
from ..core.registry import TVM_FORMATS
from ..core.settings import Limits
from ..oracles.numerics import Bounds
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
    tolerance: Tolerance = field(default_factory=Tolerance)
    #: How the user set the compilers up, for those that are asked for a second opinion.
    setups: Mapping[str, Setup] = field(default_factory=dict)
    #: The test function, the test with its parameters, and the arguments that make pytest collect it.
    function: str = ""
    test: str = ""
    test_arguments: tuple[str, ...] = ()
    format: str = "onnx"
    #: The passes that the run aims at, if not all.
    passes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.backend.name if self.backend else self.function


def title(investigation: Investigation, signature: Signature, stage: str) -> str:
    failure, ops = investigation.failure, format_of(investigation.case).ops(investigation.case)
    # A key that is not the failure's own names a kind of value.
    message = signature.key if signature.key not in ("", failure.key) else failure.message
    if len(message) > _TITLE_MESSAGE:
        message = f"{message[: _TITLE_MESSAGE - 3]}..."
    names = [*dict.fromkeys(ops)]
    shown = "+".join(names[:_TITLE_OPS]) + ("+..." if len(names) > _TITLE_OPS else "")
    # An importer may ignore what a new version of an operator means, and users can filter by that.
    if stage == "load" and (edition := format_of(investigation.case).edition(investigation.case)):
        shown += f"-{edition}"
    who = " ".join([signature.subject.rpartition("::")[2], *investigation.blame])
    return f"{who} on {shown}: {message}"


def _tolerances(investigation: Investigation, subject: Subject) -> list[Array]:
    case, failure = investigation.case, investigation.failure
    if failure.verdict is not Verdict.MISMATCH:
        return []
    if failure.place.pipeline and not failure.place.pipeline.runs:
        return [Bounds.tight(y).freed().tolerance() for y in case.expected]
    single = bool(subject.backend and subject.backend.narrows_float64 and not failure.key)
    coarseness = failure.place.pipeline.coarseness if failure.place.pipeline else 1.0
    return [bounds.tolerance() for bounds in allowed(case, subject.tolerance, None, single, coarseness)[0]]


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
    libraries = () if case.format in TVM_FORMATS else (case.format,)
    versions = {name: metadata.version(name) for name in (*libraries, "numpy", "pytest-aifuzz")}
    if case.format in TVM_FORMATS and not backend:
        versions = {"apache-tvm": import_module("tvm").__version__} | versions
    suffix = "" if finished else f"-{hashlib.sha256(b''.join(files.values())).hexdigest()[:6]}"
    finding = Finding(
        id=signature.id + suffix,
        title=title(investigation, signature, subject.stage),
        compiler=signature.subject,
        stage=subject.stage,
        format=case.format,
        verdict=failure.verdict,
        blame=investigation.blame,
        operator=investigation.operator,
        ops=tuple(sorted(set(ops))),
        nodes=len(ops),
        original_nodes=len(format.ops(investigation.original)),
        shrunk=finished,
        flaky=investigation.flaky,
        alone=investigation.wishes.alone,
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
        options=backend._setup.options if backend else {},
        tolerance=subject.tolerance,
        timeout=subject.limits.timeout,
        memory=subject.limits.memory,
    )
    runner = None
    if backend and (pipeline := failure.place.pipeline):
        runner = backend._route_script(case, pipeline) if pipeline.export else backend.script(pipeline)
    if runner:
        files |= reproducer.standalone(finding, case, runner, _tolerances(investigation, subject))
    elif not subject.test_arguments:
        files |= reproducer.through_command()
    else:
        files |= reproducer.through_pytest(subject.test_arguments)
    files["issue.md"] = description.issue(finding, case, files["repro.py"].decode()).encode()
    return finding, files
