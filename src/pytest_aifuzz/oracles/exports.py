"""Keeps what a library's exporter gets wrong from being held against the compiler behind it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.case import Array, Case, copy_for_test, original_of
from ..core.context import EXPORT, RunContext
from ..core.errors import ExportFailed
from ..core.format import format_of
from ..core.messages import headline
from ..core.outcome import Failed, FailureSite, Tolerance
from ..core.pipeline import Pipeline
from .outputs import compare


def reason(case: Case, export: str, error: BaseException) -> str:
    return f"{case.format}'s export ({export}): {headline(error)}"


def _same_meaning(case: Case, export: str, outputs: list[Array]) -> None:
    try:
        with (apart := RunContext()).active():
            compare(original_of(case), outputs, FailureSite(), Tolerance(), apart)
    except Failed as failed:
        raise ExportFailed(f"{case.format}'s export ({export}) gives {failed.failure.message}") from failed


def exported_case(case: Case, compiler: str, context: RunContext) -> Case:
    """Export a case to the default format. Raises `ExportFailed` unless the result computes the same."""
    with context.at(FailureSite(compiler, phase=EXPORT)):
        exported = format_of(case).to_default_format(case)
        _same_meaning(case, exported.format, exported.expected)
    return exported


@contextmanager
def cleared(case: Case, pipeline: Pipeline, context: RunContext) -> Iterator[None]:
    """Let a failure out only if the library itself gets the right outputs from what it exported."""
    try:
        yield
    except Failed as failed:
        if (exporter := format_of(case).exporter(pipeline.export)) is None:
            raise
        fresh = copy_for_test(case)
        with context.at(FailureSite(failed.failure.site.compiler, pipeline, EXPORT)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    outputs = exporter.rerun(exporter.export(fresh.program, fresh.inputs), fresh.inputs)
            except Exception as error:
                raise ExportFailed(reason(case, pipeline.export, error)) from error
            _same_meaning(case, pipeline.export, outputs)
        raise
