"""Describes a child that died or had to be killed."""

from __future__ import annotations

import signal
import traceback

from ..core.case import Case
from ..core.format import format_of
from ..core.messages import clip
from ..core.outcome import FailureSite, Outcome, Verdict
from ..oracles import numerics, verdicts
from ..oracles.errors import locate
from . import stacks

#: Deeper frames differ with the way to a bug, and not with the bug.
_KEY_FRAMES = 2
_SHOWN_FRAMES = 8
#: A script that wraps an interpreter exits with this plus the number of the signal that ended that.
_SHELL_OFFSET = 128


def _detail(text: str) -> str:
    """Return the stacks as a finding shows them."""
    detail = "".join(traceback.format_list(stacks.python_frames(text)))
    if native := stacks.native_frames(text)[:_SHOWN_FRAMES]:
        detail += "native stack, innermost first:\n" + "".join(f"  {frame}\n" for frame in native)
    return clip(detail)


def death(status: int, site: FailureSite, text: str) -> Outcome:
    """Describe a child that has died. `status` is negative for a signal, and `text` has its stacks."""
    number = stacks.fatal_signal(text) or -status
    if number > 0:
        name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
        message = f"killed by {name} ({signal.strsignal(number)})"
    else:
        message = f"the process exited with status {status}"
        number = status - _SHELL_OFFSET if status - _SHELL_OFFSET in signal.valid_signals() else 0
    native = " < ".join(stacks.native_frames(text)[:_KEY_FRAMES])
    # Inside a compiler the Python stack is always the same, and tells no bugs apart.
    python = "" if site.compiler else locate(stacks.python_frames(text))
    key = f"{message} at {python} {native}".strip() if native or python else ""
    return verdicts.of_death(site, message, key, _detail(text), number, stacks.is_own_fault(text))


def excess(verdict: Verdict, message: str, case: Case, site: FailureSite, text: str) -> Outcome:
    """Describe a child that was stopped at its limit on time or memory. `text` has its stacks."""
    modules = (numerics, *format_of(case).reference_modules)
    in_reference = any(f'File "{module.__file__}", line' in text for module in modules)
    return verdicts.of_exceeded_limit(verdict, site, message, _detail(text), in_reference)
