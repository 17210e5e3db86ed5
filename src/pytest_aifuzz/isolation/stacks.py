"""Python and native stacks of a dying child: how it writes them and how the parent reads them."""

from __future__ import annotations

import ctypes
import faulthandler
import linecache
import os
import platform
import re
import signal
from traceback import FrameSummary

from ..core.messages import is_ours

_FATAL = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_SA_ONSTACK = 0x08000000
_DEPTH = 64
_PYTHON_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_NATIVE_FRAME = re.compile(r"^(?:.*/)?([^/\n(]+)\((.*)\) ?\[0x[0-9a-f]+\]$", re.MULTILINE)
#: Signal delivery, the allocator, the interpreter and the handler itself.
_RUNTIME = re.compile(
    r"(lib(c|m|pthread|gcc_s|stdc\+\+|ffi|python[\d.]*)|_ctypes|python[\d.]*|ld-linux|linux-vdso)\b"
)
_SIGNAL_NAMES = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Floating": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
}
_keep_alive: list[object] = []


class _SigAction(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.CFUNCTYPE(None, ctypes.c_int)),
        ("mask", ctypes.c_ubyte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def record_to(descriptor: int) -> None:
    """Replace pytest's fault handler, which writes to the terminal, and any compiler's own."""
    faulthandler.disable()
    if platform.libc_ver()[0] == "glibc":
        _record_native(descriptor)
    # This one runs first, and passes the signal on to the one above.
    faulthandler.enable(descriptor, all_threads=True)
    faulthandler.register(signal.SIGUSR1, descriptor, all_threads=True)


def _record_native(descriptor: int) -> None:
    """The handler needs the GIL and the allocator, so it can deadlock. The parent then kills the child."""
    libc = ctypes.PyDLL(None)
    frames = (ctypes.c_void_p * _DEPTH)()
    libc.backtrace(frames, 1)  # Its first call loads a library.

    @ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
    def handler(number: int) -> None:
        libc.signal(number, None)
        libc.backtrace_symbols_fd(frames, libc.backtrace(frames, _DEPTH), descriptor)
        os.kill(os.getpid(), number)

    _keep_alive.append(handler)
    for number in _FATAL:
        libc.sigaction(number, ctypes.byref(_SigAction(handler=handler, flags=_SA_ONSTACK)), None)


def fatal_signal(text: str) -> signal.Signals | None:
    return next(
        (number for name, number in _SIGNAL_NAMES.items() if f"Fatal Python error: {name}" in text), None
    )


def python_frames(text: str) -> list[FrameSummary]:
    """The frames of the test body and what it called, outermost first."""
    thread = next((part for part in text.split("\n\n") if " in _call\n" in part), text)
    frames = []
    for filename, line, name in _PYTHON_FRAME.findall(thread):
        if is_ours(filename) and name == "_call":
            break
        if not is_ours(filename):
            frames.append(
                FrameSummary(filename, int(line), name, line=linecache.getline(filename, int(line)))
            )
    return frames[::-1]


def native_frames(text: str) -> list[str]:
    """The frames in the library that died, innermost first, without absolute addresses."""
    frames: list[str] = []
    python_calls = 0
    for library, place in _NATIVE_FRAME.findall(text):
        # The first call of Python code is the signal handler, and the second is the library's caller.
        python_calls += place.startswith("_PyEval_EvalFrame")
        if python_calls > 1 or (frames and "python" in library):
            break
        if not _RUNTIME.match(library):
            frames.append(f"{library.split('.')[0]}({place})")
    return frames
