"""Function coverage of native code that was not built for it.

The first byte of each function becomes a breakpoint. When one is hit, a handler puts the byte back and sets a
flag, so a function costs one signal and then nothing.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import signal
from typing import Any

import numpy as np

from .libraries import LoadedLibraries, SharedLibrary, memory

_INT3 = 0xCC
_SA_SIGINFO, _SA_RESTART = 0x4, 0x10000000
#: Python cannot run in a handler that interrupts any thread anywhere, and a C compiler may be missing.
#: This is `handler(number, info, context)`. Three pointers follow it: to the table, `signal` and `raise`.
#: The table is a count and three pointers: to the sorted addresses, their original bytes, and their flags.
_HANDLER = bytes.fromhex(
    "817e0880000000"  #          cmp dword [rsi+8], 0x80     ; si_code is SI_KERNEL for a breakpoint
    "7553"  #                    jne foreign
    "488b82a8000000"  #          mov rax, [rdx+0xa8]         ; the context's rip
    "48ffc8"  #                  dec rax
    "4c8b0566000000"  #          mov r8, [table]
    "31c9"  #                    xor ecx, ecx                ; bisect between rcx and r9
    "4d8b08"  #                  mov r9, [r8]
    "4d8b5008"  #                mov r10, [r8+8]
    "4c39c9"  #         search:  cmp rcx, r9
    "7334"  #                    jae foreign
    "4e8d1c09"  #                lea r11, [rcx+r9]
    "49d1eb"  #                  shr r11, 1
    "4b3b04da"  #                cmp rax, [r10+r11*8]
    "740c"  #                    je found
    "4d0f42cb"  #                cmovb r9, r11
    "72e8"  #                    jb search
    "498d4b01"  #                lea rcx, [r11+1]
    "ebe2"  #                    jmp search
    "498b4810"  #       found:   mov rcx, [r8+16]
    "428a0c19"  #                mov cl, [rcx+r11]
    "8808"  #                    mov [rax], cl               ; put the byte back
    "498b4818"  #                mov rcx, [r8+24]
    "42c6041901"  #              mov byte [rcx+r11], 1       ; set the flag
    "488982a8000000"  #          mov [rdx+0xa8], rax         ; and start the function again
    "c3"  #                      ret
    "57"  #             foreign: push rdi                    ; die as if there were no handler
    "31f6"  #                    xor esi, esi
    "ff1523000000"  #            call [signal]
    "5f"  #                      pop rdi
    "ff2524000000"  #            jmp [raise]
).ljust(128, b"\0")


class HandlerConflict(OSError):
    """Something else has taken the signal of breakpoints, so one that was hit may have done anything."""


class _SigAction(ctypes.Structure):
    """glibc's `struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_size_t),
        ("mask", ctypes.c_ubyte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def _keep_for_ever(thing: object) -> None:
    """Never free an object. The handler must outlive the interpreter, since a library's destructors run after it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _checked(status: int, what: str) -> None:
    if status:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")


class _Segment:
    """Executable memory with the functions in it."""

    def __init__(self, library: SharedLibrary, offsets: Any) -> None:
        self.library = library
        self.start = library.base + int(offsets[0])
        self.bytes = memory(self.start, int(offsets[-1] - offsets[0]) + 1, "u1")
        places = offsets - offsets[0]
        self.places = places[self.bytes[places] != _INT3]
        self.originals = self.bytes[self.places]
        #: Those that have not been reported yet.
        self.waiting = np.ones(len(self.places), bool)
        self.flags = ~self.waiting


class BreakpointProbe:
    """Reports the native functions that are entered. If `bundled`, those after the last exported one are left out."""

    def __init__(self, libraries: LoadedLibraries, bundled: bool) -> None:
        self._libraries = libraries
        self._bundled = bundled
        self._known = 0
        self._segments: list[_Segment] = []
        self._handler = 0
        self._pointers: Any = None
        self._libc: Any = None

    def arm(self) -> None:
        self._libraries.loaded()
        if not self._handler:
            self._install()
        self._check_handler(self._handler)
        self._set(self._segments)
        self._set(self._adopt())

    def disarm(self) -> None:
        for segment in self._segments:
            segment.bytes[segment.places] = segment.originals

    def collect(self) -> dict[str, list[int]]:
        self._check_handler(self._handler)
        reached: dict[str, list[int]] = {}
        for segment in self._segments:
            hits = np.flatnonzero(segment.flags & segment.waiting)
            if len(hits):
                segment.waiting[hits] = False
                offsets = segment.places[hits] + (segment.start - segment.library.base)
                reached.setdefault(segment.library.name, []).extend(offsets.tolist())
        # Plugins are loaded with the first case that needs them.
        self._set(self._adopt())
        if not self._segments:
            raise OSError("no native library of the compiler is loaded")
        return reached

    def _set(self, segments: list[_Segment]) -> None:
        """Put a breakpoint on each function that has not been reported yet."""
        for segment in segments:
            segment.bytes[segment.places[segment.waiting]] = _INT3

    def _check_handler(self, wanted: int) -> None:
        """Raise `HandlerConflict` unless the handler of SIGTRAP is at this address."""
        action = _SigAction()
        self._libc.sigaction(signal.SIGTRAP, None, ctypes.byref(action))
        if action.handler != wanted:
            raise HandlerConflict("something else handles SIGTRAP")

    def _install(self) -> None:
        """Write the handler to a page of its own, and make it handle SIGTRAP."""
        self._libc = libc = ctypes.CDLL(None, use_errno=True)
        with open("/proc/self/status", "rb") as status:
            if re.search(rb"TracerPid:\s*[1-9]", status.read()):
                raise OSError("a native debugger is attached")
        self._check_handler(0)
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
        page.write(_HANDLER)
        self._pointers = np.frombuffer(page, "u8", 3, len(_HANDLER))
        self._pointers[1:] = [ctypes.cast(libc[name], ctypes.c_void_p).value for name in ("signal", "raise")]
        _keep_for_ever(page)
        self._publish()
        handler = self._pointers.ctypes.data - len(_HANDLER)
        self._unprotect(handler, mmap.PAGESIZE)
        action = _SigAction(handler=handler, flags=_SA_SIGINFO | _SA_RESTART)
        _checked(libc.sigaction(signal.SIGTRAP, ctypes.byref(action), None), "cannot handle SIGTRAP")
        self._handler = handler

    def _unprotect(self, start: int, size: int) -> None:
        slack, rights = start % mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        status = self._libc.mprotect(ctypes.c_void_p(start - slack), ctypes.c_size_t(size + slack), rights)
        _checked(status, "this system does not let code be changed in memory")

    def _adopt(self) -> list[_Segment]:
        """Return the segments of the libraries that have been loaded since the last call."""
        libraries, added = self._libraries.loaded(), []
        for library in libraries[self._known :]:
            offsets = library.functions()
            if self._bundled:
                exported = library.exported_functions()
                if len(exported):
                    offsets = offsets[offsets <= exported.max()]
            for start, end in library.code:
                inside = offsets[(start <= offsets) & (offsets < end)]
                if len(inside):
                    segment = _Segment(library, inside)
                    self._unprotect(segment.start, len(segment.bytes))
                    added.append(segment)
        self._known = len(libraries)
        if added:
            self._segments = sorted([*self._segments, *added], key=lambda segment: segment.start)
            self._publish()
        return added

    def _publish(self) -> None:
        """Give the handler a new table in one write, since another thread may be in it."""
        segments = self._segments
        addresses = np.concatenate([np.zeros(0, "i8"), *(s.places + s.start for s in segments)])
        originals = np.concatenate([np.zeros(0, "u1"), *(s.originals for s in segments)])
        flags = np.concatenate([np.zeros(0, bool), *(s.flags for s in segments)])
        parts = np.split(flags, np.cumsum([len(s.places) for s in segments], dtype=int))
        for index, segment in enumerate(segments):
            segment.flags = parts[index]
        table = np.array(
            [len(addresses), *(array.ctypes.data for array in (addresses, originals, flags))], "u8"
        )
        _keep_for_ever((table, addresses, originals, flags))
        self._pointers[0] = table.ctypes.data
