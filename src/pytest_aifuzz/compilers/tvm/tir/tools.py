"""Finds and guards the outside programs that take TVM's source for GPUs."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import util

from .builds import through_nvcc


@functools.cache
def has_pocl() -> bool:
    """Return whether PoCL is installed, without asking OpenCL, which would start threads."""
    folder = os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")
    with suppress(OSError):
        return util.find_spec("pyopencl") is not None and any("pocl" in name for name in os.listdir(folder))
    return False


def compile_cuda(source: str) -> None:
    """Give the source to nvcc. Raises `NotImplementedError` if that refuses even a trivial one."""
    try:
        through_nvcc(source)
    except RuntimeError:
        try:
            through_nvcc("#include <cuda_fp16.h>\n__global__ void kernel(half *x) {}")
        except RuntimeError as error:
            raise NotImplementedError(f"nvcc does not work here: {error}") from error
        raise


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Restore the signal handlers afterwards. PoCL's compiler takes over those that see crashes and coverage."""
    sigaction = ctypes.CDLL(None).sigaction
    saved = {number: ctypes.create_string_buffer(256) for number in signal.valid_signals()}
    saved = {number: action for number, action in saved.items() if not sigaction(number, None, action)}
    try:
        yield
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)
