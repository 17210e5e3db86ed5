"""Reads and checks the files of models that come from outside."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnx import external_data_helper

from ....core.errors import InvalidProgram, UsageError
from ....core.files.kinds import what_it_is
from ..graph.parsing import cause_of, parse_text
from ..graph.validation import validate
from . import leniency

#: Protocol buffers end at 2 GB. BERT-base takes 0.4.
MAX_MODEL_BYTES = 1536 * 2**20
MAX_TEXT_BYTES = 64 * 2**20
MAX_NODES = 50_000
_TEXT_SUFFIXES = {".onnxtxt", ".onnxtext", ".txt"}
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext")


def find_models(path: Path) -> list[Path]:
    """Return a model's path, or those in a folder and below it. Raises `UsageError` if there are none."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UsageError(f"{path} does not exist")
    found = []
    for folder, children, names in os.walk(path):
        children[:] = [name for name in children if name[0] != "."]
        found += [Path(folder, name) for name in names if Path(name).suffix.lower() in _MODEL_SUFFIXES]
    found = sorted(filter(Path.is_file, found))
    if not found:
        raise UsageError(f"{path} has no files that end in {' or '.join(_MODEL_SUFFIXES)}")
    return found


def read(path: Path, limit: int = MAX_MODEL_BYTES) -> onnx.ModelProto:
    """Read and check a binary model with any external data beside it, or ONNX text. Raises `UsageError`."""
    model = read_unchecked(path, limit)
    with _reading(path):
        _load_external_data(model, path, limit)
        leniency.sort_nodes(model.graph)
        try:
            validate(model)
        except InvalidProgram:
            validate(*leniency.with_formalities(model))
    return model


def read_unchecked(path: Path, limit: int) -> onnx.ModelProto:
    """Read a model without its external data, and without asking the checker."""
    textual = path.suffix.lower() in _TEXT_SUFFIXES
    with _reading(path):
        _refuse_above(path.stat().st_size, min(limit, MAX_TEXT_BYTES) if textual else limit)
        if kind := what_it_is(path):
            raise ValueError(kind)
        data = path.read_bytes()
        model = parse_text(data) if textual else onnx.ModelProto.FromString(data)
        if not model.graph.output:
            raise ValueError("it holds no graph with outputs")
        if len(model.graph.node) > MAX_NODES:
            raise ValueError(f"it has more than the limit of {MAX_NODES:,} nodes")
    return model


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Protobuf, the parser and the checker each have their own types.
        raise UsageError(f"cannot read {path} as an ONNX model: {cause_of(error)}") from error


def _refuse_above(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it is larger than the limit of {limit >> 20:,} MB")


def _load_external_data(model: onnx.ModelProto, path: Path, limit: int) -> None:
    """Load the weights that lie in other files into the model, if all together stay within the limit."""
    tensors = list(filter(external_data_helper.uses_external_data, model.graph.initializer))
    locations = [external_data_helper.ExternalDataInfo(tensor).location for tensor in tensors]
    files = {location: _external_file(location, path) for location in locations}
    _refuse_above(sum(file.stat().st_size for file in (path, *files.values())), limit)
    for tensor, location in zip(tensors, locations, strict=True):
        # ONNX follows no links, so it is told where they lead.
        next(entry for entry in tensor.external_data if entry.key == "location").value = files[location].name
        external_data_helper.load_external_data_for_tensor(tensor, str(files[location].parent))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    external_data_helper.load_external_data_for_model(model, str(path.parent.resolve()))


def _external_file(location: str, model: Path) -> Path:
    """Return the file that holds external data.

    It must lie in the model's folder. If both are links, as in Hugging Face's cache, they may lead into another.
    """
    named = model.parent / location
    folder, file = model.parent.resolve(), named.resolve()
    linked_alike = named.parent.resolve().is_relative_to(folder) and file.parent == model.resolve().parent
    if not (file.is_relative_to(folder) or linked_alike):
        raise ValueError(f"its external data {location!r} lies outside the model's folder")
    if "Git LFS" in (kind := what_it_is(file)):
        raise ValueError(f"for its external data {location!r}: {kind}")
    return file
