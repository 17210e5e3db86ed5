"""Runs a Relax or TIR program in another interpreter with the very code that runs it in this one.

A script gives TVM the program as text, and builds it where we would interpret it. So some failures do not show in a
script, and a base that has them too would seem to be right. This needs the same version of Python on both sides.
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

import msgspec

from ...core.arrays import Packed, pack, unpack
from ...core.backend import Setup
from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import RemoteError, Unsupported
from ...core.messages import headline
from ...core.outcome import Failed, Failure
from ...core.pipeline import Pipeline
from ...oracles.pipeline_runner import PipelineRunner
from ...remote.request import Request

if TYPE_CHECKING:
    from . import Tvm


class _Task(msgspec.Struct):
    """One pipeline to run."""

    request: Request
    pipeline: Pipeline
    options: dict[str, str]


class _Answer(msgspec.Struct):
    """The pipeline's failure, or else its outputs."""

    failure: Failure | None = None
    outputs: list[Packed] = []


def run(backend: Tvm, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
    """Return the outputs from the backend's interpreter. Raises `Failed`, or `Unsupported` if it cannot tell."""
    task = msgspec.msgpack.encode(_Task(Request.of(case, trace.run_options), pipeline, backend.options))
    package = importlib.import_module(__name__.partition(".")[0])
    ours = {"python": sys.implementation.cache_tag, "path": sys.path, "package": package.__file__}
    try:
        reply = backend._call("call_our_package", ours, __name__, answer.__name__, task, trace=trace)
    except RemoteError as error:
        raise Unsupported(f"the other interpreter cannot check the program: {headline(error)}") from error
    found = msgspec.msgpack.decode(reply, type=_Answer)
    if found.failure:
        raise Failed(found.failure)
    return [unpack(output) for output in found.outputs]


def answer(data: bytes, trace: Any) -> bytes:
    """Run a task in this interpreter, which is the other one, and report its phases to the caller's `trace`."""
    from . import Tvm

    task = msgspec.msgpack.decode(data, type=_Task)
    backend = Tvm(Setup(options=task.options))
    backend.load()
    context = RunContext(task.request.run_options, lambda site: trace.phase(site.phase))
    try:
        with context.active():
            outputs = PipelineRunner(backend, context).run(task.request.case(), task.pipeline)
    except Failed as failed:
        return msgspec.msgpack.encode(_Answer(failure=failed.failure))
    return msgspec.msgpack.encode(_Answer(outputs=[pack(output) for output in outputs]))
