"""Takes the paths of a machine out of a finding and its program, before they are saved or shared."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..core.files.private_paths import without_paths
from ..core.finding import Finding

if TYPE_CHECKING:
    from ..core.case import Case


def for_saving(finding: Finding, foreign: bool = False) -> Finding:
    """Without the paths of this machine in its texts, and with `foreign`, without those of others.

    Its signature and key stay, since they are its identity, and paths are masked in them already. Its options
    stay, since a replay needs them.
    """
    clean, failure = partial(without_paths, foreign=foreign), finding.failure
    return replace(
        finding,
        title=clean(finding.title),
        origin=clean(finding.origin),
        output=clean(finding.output),
        failure=replace(failure, message=clean(failure.message), detail=clean(failure.detail)),
    )


def shareable(finding: Finding) -> Finding:
    """For a report, which needs no path at all."""
    options = {key: without_paths(value) for key, value in finding.options.items()}
    return replace(for_saving(finding, foreign=True), options=options, test_arguments=())


def anonymous(finding: Finding) -> Finding:
    """For a file of known issues, which has no use for a traceback or output either."""
    return shareable(replace(finding, output="", failure=replace(finding.failure, detail="")))


def anonymous_case(case: Case) -> Case:
    """Exporters leave stack traces in the notes of an ONNX model."""
    if case.format != "onnx" or not any(_notes_with_paths(case.program)):
        return case
    cleaned = copy.copy(case)
    cleaned.program = _cleaned(copy.deepcopy(case.program))
    return cleaned


def anonymous_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """As `anonymous_case`, for the files of a case."""
    if "model.onnx" not in files:
        return dict(files)
    import onnx

    return {
        **files,
        "model.onnx": _cleaned(onnx.ModelProto.FromString(files["model.onnx"])).SerializeToString(),
    }


def _cleaned(model: Any) -> Any:
    for holder, name in list(_notes_with_paths(model)):
        setattr(holder, name, without_paths(getattr(holder, name)))
    return model


def _notes_with_paths(message: Any) -> Iterator[tuple[Any, str]]:
    """Each note that has a path, as the message that holds it and the name of its field."""
    notes = []
    for field, value in message.ListFields():
        if field.name == "doc_string":
            notes.append((message, "doc_string"))
        elif field.name == "metadata_props":
            notes += [(note, "value") for note in value]
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _notes_with_paths(part)
    for holder, name in notes:
        # Protobuf gives bytes for text that is not UTF-8.
        if isinstance(text := getattr(holder, name), str) and without_paths(text) != text:
            yield holder, name
