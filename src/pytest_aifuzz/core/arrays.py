"""Puts arrays into files and messages, never as pickles."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np

from .case import Array
from .errors import UsageError
from .files.kinds import what_it_is

MAX_NPZ_BYTES = 2 * 2**30
#: zipfile cuts a name short at a NUL, so a noncharacter stands for that.
_NUL = "\ufdd0"

#: The element type's name, the shape and the raw bytes.
Packed = tuple[str, tuple[int, ...], bytes]


def pack(array: Array) -> Packed:
    """Return an array as its dtype, shape and bytes, which msgspec can encode."""
    if array.dtype.hasobject:
        array = array.astype(str)
    return array.dtype.str if array.dtype.isbuiltin != 2 else array.dtype.name, array.shape, array.tobytes()


def unpack(packed: Packed) -> Array:
    """Return a writable array for what `pack` gave."""
    name, shape, data = packed
    array: Array = np.frombuffer(data, getattr(ml_dtypes, name, name)).reshape(shape)
    return strings_as_objects(array.copy())


def strings_as_objects(array: Array) -> Array:
    """Return an array of strings as one of objects, and any other as it is.

    NumPy often gives strings a type of fixed width, and ONNX holds them as objects.
    """
    return array.astype(object) if array.dtype.kind == "U" else array


def is_float(dtype: np.dtype[np.generic]) -> bool:
    """Say whether a dtype is a float, including bfloat16 and the 8-bit floats."""
    return dtype.kind == "f" or (dtype.isbuiltin == 2 and "float" in dtype.name)


def epsilon(dtype: np.dtype[np.generic]) -> float:
    """Return the gap between 1 and the next value of a float dtype."""
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def array_literal(x: Array) -> str:
    """Return an expression for an array that has the same dtype, shape and bits."""
    dtype = f"ml_dtypes.{x.dtype.name}" if x.dtype.isbuiltin == 2 else repr(x.dtype.name)
    if not x.size:
        return f"np.zeros({x.shape}, {dtype})"
    if x.dtype.kind in "OU":
        return f"np.array({x.tolist()!r}, object)"
    if x.dtype.kind in "biu":
        return f"np.array({x.tolist()!r}, {dtype})"
    if is_float(x.dtype):
        # NumPy prints the fewest digits that tell a value from its neighbours in its own dtype.
        values = np.array([float(str(value)) for value in x.flat]).reshape(x.shape)
        if values.astype(x.dtype).tobytes() == x.tobytes():
            return (
                f"np.array({re.sub('nan|inf', lambda word: f'np.{word[0]}', repr(values.tolist()))}, {dtype})"
            )
    return f"np.frombuffer(bytes.fromhex({x.tobytes().hex()!r}), {dtype}).reshape({x.shape}).copy()"


def _storable(array: Array) -> Array:
    """Return a view that an .npy file can hold.

    NumPy cannot read back its own name for some of the types that ml_dtypes adds.
    """
    if array.dtype.hasobject:
        return array.astype(str)
    return array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array


def npz_key(name: str) -> str:
    """Return the name under which an array is stored in an .npz file."""
    return name.replace("\0", _NUL)


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """Return the bytes of an .npz file. Unlike `np.savez`, this can store an array that is named `file`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{npz_key(name)}.npy"), "w", force_zip64=True) as member:
                np.save(member, _storable(array), allow_pickle=False)
    return buffer.getvalue()


def read_npz(path: Path) -> dict[str, Array]:
    """Return the arrays of an .npz file, or raise `UsageError` if it is damaged, too large or pickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_NPZ_BYTES >> 30} GB")
            arrays = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    key = name.removesuffix(".npy").replace(_NUL, "\0")
                    arrays[key] = np.lib.format.read_array(member, allow_pickle=False)
            return arrays
    except Exception as error:  # zipfile and NumPy raise half a dozen types for a damaged file.
        pickled = "allow_pickle" in str(error)
        known = "" if zipfile.is_zipfile(path) else what_it_is(path)
        cause = "it holds pickled objects, which are never loaded" if pickled else known or error
        raise UsageError(f"cannot read {path} as an .npz file: {cause}") from error
