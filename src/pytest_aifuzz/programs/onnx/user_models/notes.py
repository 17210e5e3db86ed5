"""Takes the paths of a machine out of a model's notes, where exporters leave their stack traces."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import onnx

from ....core.files.private_paths import without_paths


def without_paths_in_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a cleaned copy of the model, or the model itself if no note has a path."""
    if not any(_notes_with_paths(model)):
        return model
    cleaned = copy.deepcopy(model)
    for holder, name in list(_notes_with_paths(cleaned)):
        setattr(holder, name, without_paths(getattr(holder, name)))
    return cleaned


def _notes_with_paths(message: Any) -> Iterator[tuple[Any, str]]:
    """Yield each note that has a path, as the message that holds it and the name of its field."""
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
