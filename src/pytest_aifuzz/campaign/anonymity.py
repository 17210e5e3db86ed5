"""Takes the paths of a machine out of a finding, before it goes into a file that is shared."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from ..core.finding import Finding

#: The folders of an absolute path. A URL, a relative path and a quotient have a character before their slash.
_FOLDERS = re.compile(r"(?:(?<![\w.:/)\]}~-])(?:~|\.\.)?|(?<=\w:)|file://)/(?:[\w.+@~%=-]+/)+")


def without_paths(text: str) -> str:
    """Of each absolute path, only the last name is left."""
    return _FOLDERS.sub("", text)


def anonymous(finding: Finding) -> Finding:
    """Its signature and key stay, since they are its identity. Paths are masked in them already."""
    return replace(
        finding,
        title=without_paths(finding.title),
        origin=without_paths(finding.origin),
        output="",
        test_arguments=(),
        options={key: without_paths(value) for key, value in finding.options.items()},
        failure=replace(finding.failure, message=without_paths(finding.failure.message), detail=""),
    )


def anonymous_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Exporters leave stack traces in the notes of an ONNX model."""
    if "model.onnx" not in files:
        return dict(files)
    import onnx

    _clean_notes(model := onnx.ModelProto.FromString(files["model.onnx"]))
    return {**files, "model.onnx": model.SerializeToString()}


def _clean_notes(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name == "doc_string":
            message.doc_string = without_paths(value)
        elif field.name == "metadata_props":
            for note in value:
                note.value = without_paths(note.value)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _clean_notes(part)
