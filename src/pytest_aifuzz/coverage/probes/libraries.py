"""The compiler's shared libraries, as the dynamic loader and their ELF files describe them."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

_PT_LOAD, _PT_GNU_EH_FRAME, _PF_X = 1, 0x6474E550, 1
_SHT_SYMTAB, _SHT_DYNSYM, _STT_FUNC = 2, 11, 2
#: Version 1, a 4-byte pointer, a 4-byte count, and 4-byte offsets from the header. Every linker writes this.
_FRAME_HEADER = b"\x01\x1b\x03\x3b"
_SEGMENT = np.dtype(
    {
        "names": ["type", "flags", "address", "size"],
        "formats": ["u4", "u4", "i8", "i8"],
        "offsets": [0, 4, 16, 40],
        "itemsize": 56,
    }
)
_SECTION = np.dtype(
    {
        "names": ["type", "offset", "size", "link"],
        "formats": ["u4", "i8", "i8", "u4"],
        "offsets": [4, 24, 32, 40],
        "itemsize": 64,
    }
)
_SYMBOL = np.dtype(
    [("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("value", "i8"), ("size", "i8")]
)


class _Info(ctypes.Structure):
    """`struct dl_phdr_info`."""

    _fields_ = (
        ("base", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("segments", ctypes.c_void_p),
        ("count", ctypes.c_uint16),
        ("loads", ctypes.c_uint64),
    )


_VISITOR = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Info), ctypes.c_size_t, ctypes.c_void_p)


def memory(address: int, count: int, dtype: Any) -> Any:
    """Return an array that is a view of this process's memory."""
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


class SharedLibrary:
    """An ELF library that is loaded at the address `base`."""

    def __init__(self, path: str, base: int, segments: Any) -> None:
        self.path = path
        self.name = os.path.basename(path)
        self.base = base
        self._segments = segments

    @property
    def code(self) -> list[tuple[int, int]]:
        """The offsets at which each executable segment starts and ends."""
        return [
            (int(s["address"]), int(s["address"] + s["size"]))
            for s in self._segments
            if s["type"] == _PT_LOAD and s["flags"] & _PF_X
        ]

    def functions(self) -> Any:
        """Return the offsets at which functions start. Even a stripped library lists them, for unwinding."""
        for offset in self._segments["address"][self._segments["type"] == _PT_GNU_EH_FRAME].tolist():
            if ctypes.string_at(self.base + offset, 4) == _FRAME_HEADER:
                count = int(memory(self.base + offset + 8, 1, "u4")[0])
                return np.unique(memory(self.base + offset + 12, 2 * count, "i4")[::2].astype("i8") + offset)
        return np.zeros(0, "i8")

    def exported_functions(self) -> Any:
        """Return the offsets of the functions in the dynamic symbol table."""
        symbols = self._symbols(_SHT_DYNSYM)
        return symbols["value"][symbols["info"] & 0xF == _STT_FUNC]

    def address_of(self, name: str) -> int | None:
        """Return the address of a symbol that the library defines, and need not export."""
        for table in (_SHT_SYMTAB, _SHT_DYNSYM):
            for value in self._symbols(table, name)["value"].tolist():
                return self.base + int(value)
        return None

    def _symbols(self, table: int, name: str = "") -> Any:
        """Return the defined symbols in one of the file's tables: all, or those with this `name`."""
        with open(self.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

            def array(offset: int, size: int, dtype: Any) -> Any:
                return np.frombuffer(data[offset : offset + size], dtype)

            size = int(array(60, 2, "u2")[0]) * _SECTION.itemsize
            sections = array(int(array(40, 8, "i8")[0]), size, _SECTION)
            for _, offset, size, link in sections[sections["type"] == table].tolist():
                _, names, length, _ = sections[link].tolist()
                if (place := data.find(f"{name}\0".encode(), names, names + length)) >= 0:
                    symbols = array(offset, size, _SYMBOL)
                    defined = symbols[symbols["section"] != 0]
                    return defined[defined["name"] == place - names] if name else defined
        return np.zeros(0, _SYMBOL)


class LoadedLibraries:
    """Keeps track of the loaded libraries whose paths match one of the glob `patterns`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._found: list[SharedLibrary] = []
        self._paths: set[bytes] = set()
        self._loads = -1
        self._visitor = _VISITOR(self._visit)
        self._fresh: list[SharedLibrary] = []
        self._count = -1

    def loaded(self) -> list[SharedLibrary]:
        """Return them in the order that they were first seen. This costs next to nothing unless one is new."""
        if sys.platform != "linux" or platform.machine() != "x86_64":
            raise OSError("it needs Linux on x86-64")
        ctypes.pythonapi.dl_iterate_phdr(self._visitor, None)
        self._loads = self._count
        while self._fresh:
            library = self._fresh.pop(0)
            # This handle is never closed, so that the library stays where it is.
            ctypes.CDLL(library.path, os.RTLD_NOLOAD)
            self._found.append(library)
        return self._found

    def _visit(self, pointer: Any, size: int, _: object) -> bool:
        """Look at one library for `dl_iterate_phdr`. Return True, which ends the walk, if none has been loaded."""
        info = pointer.contents
        self._count = info.loads
        if info.loads != self._loads and info.name and info.name not in self._paths:
            self._paths.add(info.name)
            path = os.fsdecode(info.name)
            if any(PurePath(os.path.normpath(path)).match(pattern) for pattern in self._patterns):
                self._fresh.append(
                    SharedLibrary(path, info.base, memory(info.segments, info.count, _SEGMENT).copy())
                )
        return bool(info.loads == self._loads)
