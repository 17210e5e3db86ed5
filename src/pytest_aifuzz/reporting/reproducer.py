"""Writes `repro.py`. Text from programs and compilers enters it only through `repr`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..core.arrays import npz_bytes, npz_key
from ..core.case import Array, Case
from ..core.finding import Finding
from ..core.format import format_of
from ..core.installation.built_ins import NO_TELEMETRY
from ..core.outcome import PassSource, Verdict
from ..core.pipeline import RunPlan
from ..core.source import call_source, runner_source, standalone_source
from ..coverage.probes.lines import installed_folders
from ..remote.reuse import run_in_turn
from . import endings

#: Arrays with more elements than this in all go into a file beside the script.
_INLINE_ELEMENTS = 600
#: A script waits this many times longer for a race than the fuzzer did.
_PATIENCE = 5
#: The names that the script has defined before its ending.
_RUN = ("run", "model", "inputs")

_HEAD = f'''\
"""Exits with status 1, or dies, while the bug is there, and with 0 once it is fixed."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
os.environ.update({NO_TELEMETRY!r})
'''
_NOT_IMPORTED = """\
except ImportError as error:
    print(f"cannot import the pass: {error}", file=sys.stderr)
    sys.exit(125)"""


def standalone(
    finding: Finding, case: Case, runner: str, tolerances: Sequence[Array], plan: RunPlan | None = None
) -> dict[str, bytes]:
    """Return `repro.py` around a backend's `runner` script, and the files that it reads.

    `tolerances` gives, for a mismatch, how far each element of each output may be from the expected one.
    With a `plan`, the script is that of the production pipeline, and its compiled model is run as planned.
    """
    format = format_of(case)
    arrays: dict[str, Mapping[str, Array]] = {"inputs": case.inputs}
    if plan:
        others = {f"other_inputs_{number}": each for number, each in enumerate(plan.others, 1)}
        arrays |= others
        runner += f"\n\n\n{_in_turn(plan, list(others))}"
    if finding.verdict is Verdict.MISMATCH:
        names = format.output_names(case)
        arrays["expected"] = dict(zip(names, case.expected, strict=True))
        arrays["tolerance"] = dict(zip(names, tolerances, strict=True))
    parts = [
        _HEAD.rstrip(),
        "import numpy as np\nfrom numpy import inf, nan",
        format.script(case),
        *(_assignment(name, values) for name, values in arrays.items()),
        f"\n{runner}\n",
        _ending(finding, several_runs=plan is not None),
    ]
    files = {f"{name}.npz": npz_bytes(values) for name, values in arrays.items() if not _fits_inline(values)}
    return files | {"repro.py": "\n\n".join(parts).encode()}


def as_equivalent(runner: str, equivalent: Callable[..., object]) -> str:
    """Return a backend's script, with a `run` that goes through one of a format's `equivalents`."""
    call = call_source(equivalent, "run_as_it_is", "model", "inputs")
    return f"{runner}\n\n\nrun_as_it_is = run\n\n\n{runner_source([equivalent], [f'return {call}'])}"


def _in_turn(plan: RunPlan, others: Sequence[str]) -> str:
    """Return a `run` that follows the plan. `others` are the names of the other inputs."""
    call = call_source(
        run_in_turn,
        "compiled(model, inputs)",
        "inputs",
        f"[{', '.join(others)}]",
        order=list(plan.order),
        repeats=plan.repeats * _PATIENCE,
        seconds=plan.seconds * _PATIENCE,
    )
    return runner_source([run_in_turn], [f"return {call}"])


def imports(source: PassSource, root: Path) -> str:
    """Return code that gets hold of a user's passes. Modules that are not installed are sought in their project."""
    paths = (Path(path) for path in source.modules if not path.startswith(installed_folders()))
    own = [str(path.relative_to(root)) for path in paths if path.is_relative_to(root)]
    parts = []
    if own:
        parts += [
            standalone_source([endings.find_modules]),
            call_source(endings.find_modules, "HERE", paths=own),
        ]
    guarded = f"try:\n{textwrap.indent(source.text, '    ')}\n{_NOT_IMPORTED}"
    return "\n\n\n".join([*parts, guarded])


def through_pytest(arguments: Sequence[str]) -> dict[str, bytes]:
    """Return a `repro.py` that has pytest replay the finding in the test that these arguments collect."""
    ending = _exit_with(endings.replay_with_pytest, "HERE", arguments=list(arguments))
    return {"repro.py": f"{_HEAD}\n{ending}".encode()}


def through_command() -> dict[str, bytes]:
    """Return a `repro.py` for a compiler that has no script of its own, outside any test."""
    return {"repro.py": f"{_HEAD}\n{_exit_with(endings.replay_with_command, 'HERE')}".encode()}


def rootdir_in(arguments: Sequence[str]) -> str:
    """Return the rootdir that a finding's arguments for pytest name, or "" if they name none."""
    return arguments[-1].partition("--rootdir=")[2] if arguments else ""


def _ending(finding: Finding, several_runs: bool) -> str:
    """Return the code that runs the case and sets the exit status."""
    match finding.verdict:
        case Verdict.MISMATCH:
            check = endings.check_runs if several_runs else endings.check_outputs
            return _exit_with(check, *_RUN, "expected", "tolerance")
        case Verdict.HANG:
            return _exit_with(endings.check_time, *_RUN, seconds=finding.timeout)
        case Verdict.MEMORY:
            return _exit_with(endings.check_memory, *_RUN, growth=finding.memory)
        case _:  # An error or a crash ends the script by itself.
            return "run(model, inputs)\n"


def _exit_with(function: Callable[..., int], *variables: str, **values: object) -> str:
    """Return the source of a function of `endings`, and a last line that exits with what it returns."""
    return f"{standalone_source([function])}\n\n\nsys.exit({call_source(function, *variables, **values)})\n"


def _fits_inline(arrays: Mapping[str, Array]) -> bool:
    return sum(array.size for array in arrays.values()) <= _INLINE_ELEMENTS


def _assignment(name: str, arrays: Mapping[str, Array]) -> str:
    """Return code that assigns the arrays to `name`, as literals or from the file `NAME.npz`."""
    if _fits_inline(arrays):
        texts = {key: _literal(array) for key, array in arrays.items()}
    else:
        texts = {key: _loaded(f"{name}.npz", key, array) for key, array in arrays.items()}
    entries = "".join(f"    {key!r}: {text},\n" for key, text in texts.items())
    imports = "import ml_dtypes\n\n" if any(map(_needs_ml_dtypes, arrays.values())) else ""
    return f"{imports}{name} = {{\n{entries}}}"


def _literal(array: Array) -> str:
    """Return an expression that spells an array out."""
    # `str` gives the shortest digits that read back as the same value of the array's own type.
    values = [str(value) for value in array.ravel()]
    if array.dtype.hasobject:
        values = [repr(text) for text in values]
    reshape = "" if array.ndim == 1 else f".reshape({array.shape!r})"
    return f"np.array([{', '.join(values)}], {array.dtype.name!r}){reshape}"


def _loaded(file: str, key: str, array: Array) -> str:
    """Return an expression that loads an array from a file beside the script."""
    loaded = f"np.load(HERE / {file!r})[{npz_key(key)!r}]"
    # The .npy format holds strings at a fixed width, and forgets bfloat16 and its kin.
    if array.dtype.hasobject:
        return f"{loaded}.astype(object)"
    if _needs_ml_dtypes(array):
        return f"{loaded}.view({array.dtype.name!r})"
    return loaded


def _needs_ml_dtypes(array: Array) -> bool:
    """Return whether the array has a dtype that a library has added to NumPy's own."""
    return array.dtype.isbuiltin == 2
