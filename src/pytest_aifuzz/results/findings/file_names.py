"""The files in the folder of a finding, by name. It imports nothing heavy, since every pytest run uses it."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

from ...core.files.result_directory import FINDING_FILE, is_finding_folder

INPUTS_FILE = "inputs.npz"
#: The program as text, in the formats that store that.
SOURCE_FILE = "program.py"
REPRODUCER_FILE = "repro.py"
ISSUE_FILE = "issue.md"
#: The files of the case as it was drawn, before shrinking, start with this.
ORIGINAL = "original_"
#: The file of the program that a failing pass has given starts with this, or is `RESULT_TEXT`.
RESULT = "result_"
RESULT_TEXT = "result.txt"
#: A compiled model is also run with smaller and larger inputs, and with other values.
_MOST_OTHER_INPUTS = 3
#: `aifuzz sample` writes this beside the program of a library.
_SAMPLED_MODEL = "model.py"


@cache
def program_files() -> frozenset[str]:
    """Return the names that a program's file has in the installed formats."""
    from ...core.installation.formats import format_entries

    return frozenset(entry.filename for entry in format_entries().values())


@cache
def finding_files() -> frozenset[str]:
    """Return the names of all that the folder of a finding may hold. Nothing else is copied with it."""
    of_case = (*program_files(), SOURCE_FILE, INPUTS_FILE)
    others = (FINDING_FILE, ISSUE_FILE, REPRODUCER_FILE, "expected.npz", "tolerance.npz", RESULT_TEXT)
    other_inputs = (f"other_inputs_{number}.npz" for number in range(1, _MOST_OTHER_INPUTS + 1))
    results = (RESULT + name for name in program_files())
    return frozenset((*others, *other_inputs, *results, *of_case, *(ORIGINAL + name for name in of_case)))


def is_stored_code(path: Path) -> bool:
    """Return whether this is a finding's folder in a result directory, anything in one, or a stored case's script."""
    if is_finding_folder(path) or is_finding_folder(path.parent):
        return True
    beside = (FINDING_FILE, "program.json", INPUTS_FILE)
    if path.suffix != ".py" or not any(os.path.exists(path.with_name(name)) for name in beside):
        return False
    is_sampled_model = path.name == _SAMPLED_MODEL and os.path.exists(path.with_name("program.json"))
    return is_sampled_model or path.name in finding_files()
