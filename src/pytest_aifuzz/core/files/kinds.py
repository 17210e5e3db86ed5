"""Recognises files that people give in place of a model or its inputs, so that the error can say what they are."""

from pathlib import Path

#: The bytes at an offset, and what a file with them is.
_SIGNATURES = [
    (
        0,
        b"version https://git-lfs",
        "a Git LFS pointer, and not the file itself; `git lfs pull` fetches that",
    ),
    (4, b"ORTM", "in ONNX Runtime's own .ort format; give the .onnx file that it was made from"),
    (4, b"TFL3", "a TensorFlow Lite model"),
    (8, b'{"', "a safetensors file, which has weights but no graph"),
    (0, b"GGUF", "a GGUF file"),
    (0, b"\x89HDF", "an HDF5 file, such as Keras saves"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (0, b"PK\x03\x04", "a zip archive, such as an .npz file, a PyTorch checkpoint or a Keras model"),
    (0, b"\x1f\x8b", "compressed with gzip"),
    (0, b"<?xml", "XML, such as OpenVINO's IR"),
    (0, b"<!DOCTYPE html", "a web page"),
    (0, b"<!doctype html", "a web page"),
    *((0, bytes([0x80, protocol]), "a pickle, which is never loaded") for protocol in (2, 3, 4, 5)),
]


def what_it_is(path: Path) -> str:
    """Return a sentence such as "it is a web page", or "" if the file is of no kind that we know."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError:
        return ""
    for offset, signature, kind in _SIGNATURES:
        if start.startswith(signature, offset):
            return f"it is {kind}"
    return "" if start else "it is empty"
