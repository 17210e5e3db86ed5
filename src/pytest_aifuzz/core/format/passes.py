"""The part of a format that `check_pass` needs to judge what a user's pass has made of a program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..case import Case
from .contract import Promise


class Passes:
    """Compares the result of a pass with the program that it was given."""

    #: The compiler that runs a result which the reference cannot, such as one with a vendor's operators.
    runtime = ""
    #: The reference can have that compiler run single nodes for it.
    borrows_nodes = False
    #: The compiler whose own format this is. A user's passes are built on it, and so fail with its messages.
    owner = ""
    #: The modules that its passes are written with, which the search neither traces nor reads. Each name covers the
    #: modules inside it, but for those that are listed with a "!" before them.
    support_modules: tuple[str, ...] = ()

    def apply_pass(self, case: Case, program: Any, transform: Any, call: Callable[..., Any]) -> Any:
        """Return what a pass makes of the case's program, or of an earlier result, or None if it has worked in place.

        `transform` is only to be looked at. `call` calls it, so that its errors are known to be the user's.
        """
        return call(program)

    def sees_changes(self, case: Case) -> bool:
        """Say whether `has_changed` can tell that a pass has done something to this case."""
        return True

    def rebind(self, case: Case, program: Any) -> Case:
        """Return `case` with the program that a pass has made of it.

        Raise `UsageError` if that takes other inputs, `OtherOutputs` if it gives other outputs, and
        `InvalidProgram` if it is plain already that it cannot be run.
        """
        return Case(program, case.inputs, origin=case.origin, format=case.format)

    def has_changed(self, case: Case, program: Any) -> bool:
        """Say whether the result of a pass has another structure than the case."""
        return bool(program != case.program)

    def is_untouched(self, case: Case, program: Any) -> bool:
        """Say whether a result of the same structure is the case's program in every way, and so needs no judging."""
        return False

    def terms(self, program: Any) -> list[str]:
        """Return what a valid program is made of, in the words of the generator's `vocabulary`.

        The search learns from those that a pass removes. The program is as tests get it.
        """
        return []

    def shown(self, program: Any) -> str | None:
        """Return the result of a pass as text, even if it is not valid, or None if it is no program at all."""
        return None

    def usual_promise(self, case: Case, name: str) -> Promise:
        """Return what the pass of this name promises for this case, if the test does not say."""
        return Promise.KEEPS_VALUES

    def new_trap(self, before: Case, after: Case) -> str:
        """Say why the result may trap though the reference runs it, or return ""."""
        return ""
