"""Describes a child that died or had to be killed."""

from __future__ import annotations

import re
import signal
import traceback

from ..core.messages import clip, locate
from ..core.outcome import Failure, FailureSite, Outcome, Verdict
from . import stacks

#: Deeper frames differ with the way to a bug, and not with the bug.
_KEY_FRAMES = 2
_SHOWN_FRAMES = 8
#: A script that wraps an interpreter exits with this plus the number of the signal that ended that.
_SHELL_OFFSET = 128
#: A frame in which we evaluate a program, or the bounds of its rounding. No code under test runs beneath one.
_REFERENCE = re.compile(
    r'pytest_aifuzz/(?:programs/(?:onnx/(?:reference|jitter)|\w+/interpreter)|oracles/numerics)\.py", line'
)


def _detail(text: str) -> str:
    python = "".join(traceback.format_list(stacks.python_frames(text)))
    native = "".join(f"  {frame}\n" for frame in stacks.native_frames(text)[:_SHOWN_FRAMES])
    return clip(python + (native and f"native stack, innermost first:\n{native}"))


def death(status: int, site: FailureSite, text: str) -> Outcome:
    """`status` is negative for a signal, and `text` is what the child wrote to its stacks file."""
    number = stacks.fatal_signal(text) or -status
    message = f"the process exited with status {status}"
    if number > 0:
        name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
        message = f"killed by {name} ({signal.strsignal(number)})"
    native = " < ".join(stacks.native_frames(text)[:_KEY_FRAMES])
    # Inside a compiler the Python stack is always the same, and tells no bugs apart.
    python = "" if site.compiler else locate(stacks.python_frames(text))
    key = f"{message} at {python} {native}".strip() if native or python else ""
    if number <= 0:
        number = status - _SHELL_OFFSET if status - _SHELL_OFFSET in signal.valid_signals() else 0
    failure = Failure(Verdict.CRASH, site, message, key, _detail(text), signal=number)
    return Outcome(Verdict.CRASH, failure, signal_was_sent=bool(number) and not stacks.is_own_fault(text))


def excess(verdict: Verdict, message: str, site: FailureSite, text: str) -> Outcome:
    """Where a limit strikes is chance, so the stack is shown but is no part of the key."""
    if not site.compiler and _REFERENCE.search(text):
        return Outcome(Verdict.UNDEFINED, reason=f"the reference passed a limit: {message}")
    return Outcome.of(Failure(verdict, site, message, detail=_detail(text)))
