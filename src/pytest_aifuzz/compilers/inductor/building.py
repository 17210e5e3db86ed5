"""Makes Inductor's builds cheaper while fuzzing, and keeps their files from piling up.

Inductor gives each kernel a file of its own with Python bindings, and most of the C++ compiler's time goes to the
headers. Here all kernels of a graph share one file, with the same flags, and are called through ctypes.
"""

from __future__ import annotations

import ctypes
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

_FOLDER = "aifuzz-inductor-"
#: A C++ exception must not reach ctypes, so its message is returned.
_ENTRY = """
#define kernel kernel_{number}
{source}
#undef kernel
extern "C" const char* call_{number}({parameters}) {{
    static std::string message;
    try {{ kernel_{number}({arguments}); }} catch (const std::exception& error) {{ return (message = error.what()).c_str(); }}
    return nullptr;
}}
"""
_KEPT_KERNELS = 2000


class _Kernel:
    """Stands in for a kernel's Python binding. It can be called once it is built."""

    def __init__(self, types: Sequence[str], source: str) -> None:
        self.types, self.source = types, source
        self.function: Any = None

    def entry(self, number: int) -> str:
        parameters = ", ".join(f"{kind} a{place}" for place, kind in enumerate(self.types))
        arguments = ", ".join(f"a{place}" for place in range(len(self.types)))
        return _ENTRY.format(number=number, source=self.source, parameters=parameters, arguments=arguments)

    def bind(self, function: Any) -> None:
        numbers = {"float": ctypes.c_float}
        function.argtypes = [
            ctypes.c_void_p if "*" in kind else numbers.get(kind.removeprefix("const "), ctypes.c_int64)
            for kind in self.types
        ]
        function.restype = ctypes.c_char_p
        self.function = function

    def __call__(self, *arguments: Any) -> None:
        if message := self.function(*(x.data_ptr() if hasattr(x, "data_ptr") else x for x in arguments)):
            raise RuntimeError(message.decode(errors="replace"))


@functools.lru_cache(maxsize=_KEPT_KERNELS)
def _kernel(types: tuple[str, ...], source: str, instructions: str) -> _Kernel:
    """Return the one object for a kernel. While a case is shrunk, most of its kernels stay as they are."""
    return _Kernel(types, source)


def _build(kernels: Sequence[_Kernel]) -> None:
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    class Libraries(CppPythonBindingsCodeCache):  # type: ignore[misc]
        cache: dict[str, Any] = {}  # noqa: RUF012
        _load_library_inner = staticmethod(lambda path, key: ctypes.CDLL(path))

    library = Libraries.load("".join(kernel.entry(number) for number, kernel in enumerate(kernels)))
    for number, kernel in enumerate(kernels):
        kernel.bind(getattr(library, f"call_{number}"))


@contextmanager
def joint_builds(needs_kernels: bool) -> Iterator[None]:
    """Build the kernels of each graph in the block together, at the point where Inductor waits for them."""
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    waiting: dict[_Kernel, None] = {}
    wait = AsyncCompile.wait

    def define(compiler: Any, types: list[str], source: str) -> _Kernel:
        waiting[kernel := _kernel(tuple(types), source, str(pick_vec_isa()))] = None
        return kernel

    def build_and_wait(compiler: Any, scope: dict[str, Any]) -> None:
        unbuilt = [kernel for kernel in waiting if kernel.function is None]
        waiting.clear()
        if unbuilt and needs_kernels:
            _build(unbuilt)
        wait(compiler, scope)

    with mock.patch.multiple(AsyncCompile, cpp_pybinding=define, wait=build_and_wait):
        yield


@contextmanager
def scratch_cache() -> Iterator[None]:
    """Have Inductor write the files of the block's builds to a folder that goes afterwards.

    It keeps its precompiled headers elsewhere, so those stay.
    """
    with (
        tempfile.TemporaryDirectory(prefix=f"{_FOLDER}{os.getpid()}-") as folder,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=folder),
    ):
        yield


def remove_leftovers() -> None:
    """Remove the folders of `scratch_cache` whose processes have died in a build."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER}*-*"):
        process = folder.name.removeprefix(_FOLDER).partition("-")[0]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            shutil.rmtree(folder, ignore_errors=True)
