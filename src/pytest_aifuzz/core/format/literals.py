"""Writes a case as a Python expression that can be pasted into `@example`, and reads the program in that again."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import is_float
from ..case import Array, Case, definition, known_outputs
from ..errors import Unevaluable, UsageError
from ..installation.built_ins import DEFAULT_FORMAT
from ..installation.formats import require_format
from ..messages import clip, printable
from . import Format, format_of, load_format

#: Nobody pastes more than this, so a larger case is only described.
_MAX_BYTES = 2**20
#: Text that means the same between triple quotes, however far it is indented.
_PLAIN = re.compile(r"[\n -\[\]-~]*")
_BYTES_PER_LINE = 96


def read_case(
    text: str | bytes, inputs: Mapping[str, Array], expected: Sequence[Array] | None, origin: str, name: str
) -> Case:
    """Do the work of `Case.from_text`."""
    require_format(name)
    format = load_format(name)
    if not isinstance(text, str | bytes):
        raise UsageError(f"the program must be text or bytes, not {type(text).__name__}")
    if not isinstance(inputs, Mapping):
        raise UsageError(f"the inputs must be arrays by name, not {type(inputs).__name__}")
    try:
        source = textwrap.dedent(text).strip() if isinstance(text, str) else text
        program = format.from_text(source) if isinstance(source, str) else format.decode(source)
        format.validate(program)
    except Exception as error:  # Each format's decoder has its own types.
        raise UsageError(f"cannot read the text as a {name} program: {clip(str(error), 1000)}") from error
    case = format.bind(program, {key: np.asarray(value) for key, value in inputs.items()}, origin)
    if expected is None:
        return case
    return Case(definition(case), case.inputs, expected=expected, origin=origin, format=name)


def case_literal(case: Case) -> str:
    """Return a call of `aifuzz.Case.from_text` that gives the case, or else a description in angle brackets."""
    format = format_of(case)
    try:
        stored = format.encode(definition(case))
    except UsageError:  # It was made of a library's own objects.
        stored = None
    sizes = [x.nbytes if isinstance(x, np.ndarray) else math.inf for x in case.inputs.values()]
    if stored is None or len(stored) + sum(sizes) > _MAX_BYTES:
        return f"<Case from {case.origin}\n{format.render(case)}>"
    inputs = "".join(f"    {name!r}: {_array_literal(x)},\n" for name, x in case.inputs.items())
    arguments = [_program_literal(format, case, stored), f"{{\n{inputs}}}"]
    if _has_outputs_of_its_own(format, case):
        arguments.append(f"expected=[{', '.join(map(_array_literal, case.expected))}]")
    arguments.append(f"origin={case.origin!r}")
    if case.format != DEFAULT_FORMAT:
        arguments.append(f"format={case.format!r}")
    return "aifuzz.Case.from_text(\n" + textwrap.indent(",\n".join(arguments), "    ") + ",\n)"


def _program_literal(format: Format, case: Case, stored: bytes) -> str:
    """Return the program's text if that is exact, and else its stored bytes below comments that show it."""
    text = format.to_text(definition(case))
    if text and _PLAIN.fullmatch(text) and '"""' not in text:
        return f'"""\n{text}\n"""'
    comments = [f"# {line}".rstrip() for line in printable(format.render(case)).splitlines()]
    # A float field that was given a whole number is stored otherwise once it has been read.
    stored = format.encode(format.decode(stored))
    starts = range(0, len(stored) or 1, _BYTES_PER_LINE)
    return "\n".join([*comments, *(repr(stored[start : start + _BYTES_PER_LINE]) for start in starts)])


def _has_outputs_of_its_own(format: Format, case: Case) -> bool:
    """Say whether the case was given other outputs than the reference would compute for it."""
    given = known_outputs(case)
    if given is None or not all(isinstance(y, np.ndarray) for y in given):
        return False
    try:
        computed = format.evaluate(Case(definition(case), case.inputs, format=case.format))
    except Unevaluable:
        return True
    return list(map(_array_literal, given)) != list(map(_array_literal, computed))


def _array_literal(x: Array) -> str:
    """Return an expression for an array that has the same dtype, shape and bits."""
    dtype = f"ml_dtypes.{x.dtype.name}" if x.dtype.isbuiltin == 2 else repr(x.dtype.name)
    if not x.size:
        return f"np.zeros({x.shape}, {dtype})"
    if x.dtype.kind in "OU":
        return f"np.array({x.tolist()!r}, object)"
    if x.dtype.kind in "biu":
        return f"np.array({x.tolist()!r}, {dtype})"
    if is_float(x.dtype):
        # NumPy prints the fewest digits that tell a value from its neighbours in its own dtype.
        values = np.array([float(str(value)) for value in x.flat]).reshape(x.shape)
        if values.astype(x.dtype).tobytes() == x.tobytes():
            return (
                f"np.array({re.sub('nan|inf', lambda word: f'np.{word[0]}', repr(values.tolist()))}, {dtype})"
            )
    return f"np.frombuffer(bytes.fromhex({x.tobytes().hex()!r}), {dtype}).reshape({x.shape}).copy()"
