"""Exceptions that cross package borders."""

from collections.abc import Collection, Iterable, Sequence
from traceback import FrameSummary

_AT_A_GLANCE, _MAX_LISTED = 12, 190


class UsageError(ValueError):
    """A bad option, argument or input file. The message names the cause."""


class HarnessError(RuntimeError):
    """A fault of the fuzzer or of the installation, which must never become a finding."""


class SolverError(HarnessError):
    """A solver for a Relax operator proposed an invalid call."""

    def __init__(self, solver: str, problem: str) -> None:
        super().__init__(f"the solver {solver} is wrong: {problem}")


class Unsupported(Exception):
    """The code under test declines this case. It is counted, and is not a finding."""


class ExportFailed(Exception):
    """A library failed, or changed the program's meaning, on its way to the compiler."""


class Unevaluable(Exception):
    """The reference cannot compute a program."""


class Refused(Unevaluable):
    """The reference has an operator, but raises an error for these operands."""


class TooLarge(Unevaluable):
    """A program has a tensor that is too large to compute."""


class BeyondReference(Unevaluable):
    """The reference would need too much memory for one node, which a compiler can well run."""


class NotRun(Unevaluable):
    """A compiler has built a program for a device that is not there, and its stand-in cannot run that."""


class InvalidProgram(Exception):
    """A program breaks the rules of its format."""


class OtherOutputs(InvalidProgram):
    """A pass has changed the names, the order or the number of a program's outputs."""


class RemoteError(Exception):
    """Stands for an error in another interpreter. A subclass has that error's name and frames."""

    frames: Sequence[FrameSummary] = ()
    #: Our own code there has failed, and not the compiler. Only then does `frames` hold frames of ours.
    is_drivers_fault = False


def choose(kind: str, name: object, valid: Collection[str]) -> str:
    """Return the spelling in `valid` of `name`, whatever its letter case, or list the choices."""
    if isinstance(name, str):
        if name in valid:
            return name
        for choice in valid:
            if choice.casefold() == name.strip().casefold():
                return choice
    from difflib import get_close_matches

    if len(valid) > _MAX_LISTED:
        short = {choice.rpartition(".")[2].casefold(): choice for choice in sorted(valid)}
        close = [
            short[match] for match in get_close_matches(str(name).rpartition(".")[2].casefold(), short, 5, 0)
        ]
        raise UsageError(
            f"unknown {kind} {name!r}; the closest of {len(valid)} valid choices: {', '.join(close)}"
        )
    close = get_close_matches(str(name), list(valid), 1, 0.75) if len(valid) > _AT_A_GLANCE else []
    guess = f"did you mean {close[0]}? The " if close else ""
    raise UsageError(f"unknown {kind} {name!r}; {guess}valid choices: {', '.join(sorted(valid)) or 'none'}")


def choose_all(kind: str, names: Iterable[str] | None, valid: Collection[str]) -> tuple[str, ...]:
    """Do what `choose` does for several names, and leave out repeats. A lone string is one name."""
    if isinstance(names, str):
        names = [names]
    return tuple(dict.fromkeys(choose(kind, name, valid) for name in names or ()))
