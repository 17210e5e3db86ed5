"""Reads the inputs that a user gives for a program, and fits them to its names and dtypes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ..core.arrays import MAX_NPZ_BYTES, is_float, read_npz
from ..core.errors import UsageError
from ..core.files.kinds import what_it_is
from ..core.format.storage import InputSpec

#: The names that `np.savez` gives to arrays that have none.
_POSITIONAL = re.compile(r"arr_\d+")
_NUMBERED = re.compile(r"input_(\d+)\.(?:pb|npy)")


def read(paths: Sequence[Path], wanted: Sequence[InputSpec]) -> tuple[dict[str, Any], list[str]]:
    """Return the values by name, and notes on those that were converted.

    Values without a name go in the program's order.
    """
    required = [entry for entry in wanted if not entry.has_default]
    given: dict[str, Any] = {}
    for file in (file for path in paths for file in _files(path)):
        following = next((entry for entry in required if entry.name not in given), None)
        values = _values(file, following.kind if following else "tensor_type")
        if len(values) == 1 and (own := next((e for e in wanted if e.name == file.stem), None)):
            values = [(name or own.name, value) for name, value in values]
        for name, value in values:
            # A name in an .npz file is the user's own, and is kept even if the program has no such input.
            is_binding = file.suffix.lower() == ".npz" and not _POSITIONAL.fullmatch(name)
            if not is_binding and all(entry.name != name for entry in wanted):
                name = _next_name(file, required, given)
            if name in given:
                raise UsageError(f"the input {name!r} is given twice")
            given[name] = value
    return _converted(given, wanted)


def read_as_they_are(paths: Sequence[Path]) -> dict[str, Any] | list[Any]:
    """Return the tensors for a function that declares no inputs: by name if all have one, and else in their order."""
    values = [each for path in paths for file in _files(path) for each in _values(file, "tensor_type")]
    has_names = all(name and not _POSITIONAL.fullmatch(name) for name, _ in values)
    return dict(values) if has_names else [value for _, value in values]


def _next_name(file: Path, required: Sequence[InputSpec], given: Mapping[str, Any]) -> str:
    """Return the first required input that has no value yet."""
    for entry in required:
        if entry.name not in given:
            return entry.name
    raise UsageError(
        f"the program takes the inputs {[entry.name for entry in required]}, but {file} gives more"
    )


def _files(path: Path) -> list[Path]:
    """Return a file itself, or the inputs in a folder like ONNX's `test_data_set_N`."""
    if not path.is_dir():
        return [path]
    numbered = {int(match[1]): file for file in path.iterdir() if (match := _NUMBERED.fullmatch(file.name))}
    if not numbered:
        raise UsageError(f"{path} has no files such as input_0.pb")
    return [numbered[number] for number in sorted(numbered)]


def _values(file: Path, kind: str) -> list[tuple[str, Any]]:
    """Return the values in a file, each with its name or ""."""
    suffix = file.suffix.lower()
    if suffix not in (".npy", ".pb"):
        return list(read_npz(file).items())
    try:
        if file.stat().st_size > MAX_NPZ_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_NPZ_BYTES >> 30} GB")
        if suffix == ".pb":
            return [_from_protobuf(file.read_bytes(), kind)]
        with file.open("rb") as opened:
            return [("", np.lib.format.read_array(opened, allow_pickle=False))]
    except (OSError, ValueError, TypeError, KeyError, MemoryError, DecodeError) as error:
        known = "" if suffix == ".npy" and "NumPy" in what_it_is(file) else what_it_is(file)
        cause = "it holds pickled objects, which are never loaded" if "allow_pickle" in str(error) else error
        raise UsageError(f"cannot read {file} as an input: {known or cause}") from error


def _from_protobuf(data: bytes, kind: str) -> tuple[str, Any]:
    """Return the name and the value of a tensor, a sequence or an optional value."""
    if kind == "sequence_type":
        sequence = onnx.SequenceProto.FromString(data)
        return sequence.name, numpy_helper.to_list(sequence)
    if kind == "optional_type":
        optional = onnx.OptionalProto.FromString(data)
        return optional.name, numpy_helper.to_optional(optional)
    tensor = onnx.TensorProto.FromString(data)
    if tensor.external_data:
        raise ValueError("it refers to another file for its data")
    return tensor.name, numpy_helper.to_array(tensor)


def _converted(given: dict[str, Any], wanted: Sequence[InputSpec]) -> tuple[dict[str, Any], list[str]]:
    """Return the values in the wanted dtypes, and a note on each conversion.

    Floats may be rounded to the wanted dtype. Any other conversion must keep each value.
    """
    notes = []
    for name, dtype, _, _ in wanted:
        array = given.get(name)
        if not isinstance(array, np.ndarray) or array.dtype.newbyteorder("=") == dtype:
            continue
        if array.dtype.kind not in "fiub" or not (is_float(dtype) or dtype.kind in "iub"):
            continue
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        rounded = is_float(dtype) and array.dtype.kind == "f"
        kept = np.isfinite(converted) == np.isfinite(array) if rounded else converted == array
        if not (np.all(kept) and np.all(rounded or converted.astype(array.dtype) == array)):
            raise UsageError(
                f"the input {name!r} must be {dtype}, which cannot hold its values of {array.dtype}"
            )
        given[name] = converted
        notes.append(f"the input {name!r} was converted from {array.dtype} to {dtype}")
    return given, notes
