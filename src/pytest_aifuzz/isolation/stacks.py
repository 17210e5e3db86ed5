"""Python and native stacks of a dying child: how it writes them and how the parent reads them."""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import linecache
import os
import platform
import re
import signal
from collections.abc import Callable
from traceback import FrameSummary

from ..core.messages import is_ours
from ..oracles.user_code import call_body

_FATAL = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_SA_SIGINFO, _SA_ONSTACK = 0x4, 0x08000000
#: The values of `si_code` for `kill` and `sigqueue`. Faults and `abort` have others.
_SENT_CODES = (0, -1)
_SENT = "The signal was sent by a process.\n"
_DEPTH = 64
#: Our handler runs Python code and the unwinder, below two of the kernel's signal frames.
_SIGNAL_STACK_BYTES = 256 * 1024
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
    """glibc's `struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_ubyte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _SigInfo(ctypes.Structure):
    """The start of `siginfo_t`."""

    _fields_ = (("number", ctypes.c_int), ("errno", ctypes.c_int), ("code", ctypes.c_int))


class _SignalStack(ctypes.Structure):
    """Linux's `stack_t`."""

    _fields_ = (("start", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t))


def record_to(descriptor: int) -> None:
    """Have the stacks written to a file on a fatal signal, and on SIGUSR1.

    This replaces pytest's fault handler, which writes to the terminal, and any compiler's own.
    """
    faulthandler.disable()
    faulthandler.unregister(signal.SIGUSR1)
    if _has_glibc():
        _record_both(descriptor)
    else:
        faulthandler.enable(descriptor, all_threads=True)
    faulthandler.register(signal.SIGUSR1, descriptor, all_threads=True)


def claim_signal_stack() -> None:
    """Have signals handled on our own stack, in place of any that a library has set since.

    OpenVINO's CPU plugin sets one that our handler would overflow.
    """
    if _has_glibc():
        libc, stack = _signal_stack()
        libc.sigaltstack(ctypes.byref(stack), None)


@functools.cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


@functools.cache
def _signal_stack() -> tuple[ctypes.PyDLL, _SignalStack]:
    memory = ctypes.create_string_buffer(_SIGNAL_STACK_BYTES)
    _keep_alive.append(memory)
    return ctypes.PyDLL(None), _SignalStack(start=ctypes.addressof(memory), size=len(memory))


def _handle(libc: ctypes.PyDLL, number: int, handler: Callable[[int, int], None]) -> None:
    """Have `handler` called on the signal stack, with the signal's number and the address of its `siginfo_t`."""
    native = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p)(handler)
    _keep_alive.append(native)
    action = _SigAction(handler=ctypes.cast(native, ctypes.c_void_p), flags=_SA_SIGINFO | _SA_ONSTACK)
    libc.sigaction(number, ctypes.byref(action), None)


def _record_both(descriptor: int) -> None:
    """Record both stacks. Python's fault handler runs first, and raises the signal again for ours.

    Ours needs the GIL and the allocator, so it can deadlock. The parent then kills the child.
    """
    libc = ctypes.PyDLL(None)
    frames = (ctypes.c_void_p * _DEPTH)()
    libc.backtrace(frames, 1)  # Its first call loads a library.

    def handler(number: int, _: int) -> None:
        libc.signal(number, None)
        if original.number == number and original.code in _SENT_CODES:
            os.write(descriptor, _SENT.encode())
        libc.backtrace_symbols_fd(frames, libc.backtrace(frames, _DEPTH), descriptor)
        os.kill(os.getpid(), number)

    for number in _FATAL:
        _handle(libc, number, handler)
    faulthandler.enable(descriptor, all_threads=True)
    claim_signal_stack()
    original = _original_signal(libc)


def _original_signal(libc: ctypes.PyDLL) -> _SigInfo:
    """Return the memory in which the kernel will describe the signal that Python's fault handler gets.

    That handler does not pass the description on. But it lies at a fixed place of the signal stack, which a
    trial signal shows.
    """
    for number in _FATAL:
        action = _SigAction()
        libc.sigaction(number, None, ctypes.byref(action))
        action.flags |= _SA_SIGINFO
        libc.sigaction(number, ctypes.byref(action), None)
    addresses: list[int] = []
    _handle(libc, signal.SIGUSR1, lambda _, address: addresses.append(address))
    signal.raise_signal(signal.SIGUSR1)
    return _SigInfo.from_address(addresses[0]) if addresses else _SigInfo()


def is_own_fault(text: str) -> bool:
    """Return whether the process made a fault or called `abort`, and was not just sent a signal."""
    return fatal_signal(text) is not None and _SENT not in text


def fatal_signal(text: str) -> signal.Signals | None:
    """Return the signal that Python's fault handler has named in the stacks, if it has run."""
    return next(
        (number for name, number in _SIGNAL_NAMES.items() if f"Fatal Python error: {name}" in text), None
    )


def has_test_body(text: str) -> bool:
    """Say whether the stacks have reached the frame that calls the test body."""
    return f" in {call_body.__name__}\n" in text


def python_frames(text: str) -> list[FrameSummary]:
    """Return the frames of the test body and what it called, outermost first."""
    thread = next((part for part in text.split("\n\n") if has_test_body(part)), text)
    frames = []
    for filename, line, name in _PYTHON_FRAME.findall(thread):
        if is_ours(filename) and name == call_body.__name__:
            break
        if not is_ours(filename):
            frames.append(
                FrameSummary(filename, int(line), name, line=linecache.getline(filename, int(line)))
            )
    return frames[::-1]


def native_frames(text: str) -> list[str]:
    """Return the frames in the library that died, innermost first, without absolute addresses."""
    frames: list[str] = []
    python_calls = 0
    for library, site in _NATIVE_FRAME.findall(text):
        # The first call of Python code is the signal handler, and the second is the library's caller.
        if site.startswith("_PyEval_EvalFrame"):
            python_calls += 1
        if python_calls > 1 or (frames and "python" in library):
            break
        if not _RUNTIME.match(library):
            frames.append(f"{library.split('.')[0]}({site})")
    return frames
