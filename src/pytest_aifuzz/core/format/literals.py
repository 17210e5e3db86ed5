"""Writes a case as a Python expression that can be pasted into `@example`, and reads the program in that again.

NumPy is imported late, because a pytest run without fuzz tests loads this too.
"""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Mapping, Sequence

from ..case import Array, Case, definition, known_outputs
from ..errors import Unevaluable, UsageError
from ..installation.built_ins import DEFAULT_FORMAT
from ..messages import clip, printable
from .printing import Printing
from .reference import Reference
from .storage import Storage

#: Nobody pastes more than this, so a larger case is only described.
_MAX_BYTES = 2**20
#: Text that means the same between triple quotes, however far it is indented.
_PLAIN = re.compile(r"[\n -\[\]-~]*")
_BYTES_PER_LINE = 96


class Literals(Storage, Printing, Reference):
    """Prints a case as the call that makes it again, and carries out that call."""

    def case_from_text(
        self, text: str | bytes, inputs: Mapping[str, Array], expected: Sequence[Array] | None, origin: str
    ) -> Case:
        """Do the work of `Case.from_text`."""
        import numpy as np

        if not isinstance(text, str | bytes):
            raise UsageError(f"the program must be text or bytes, not {type(text).__name__}")
        if not isinstance(inputs, Mapping):
            raise UsageError(f"the inputs must be arrays by name, not {type(inputs).__name__}")
        try:
            source = textwrap.dedent(text).strip() if isinstance(text, str) else text
            program = self.from_text(source) if isinstance(source, str) else self.decode(source)
            self.validate(program)
        except Exception as error:  # Each format's decoder has its own types.
            raise UsageError(
                f"cannot read the text as a {self.name} program: {clip(str(error), 1000)}"
            ) from error
        case = self.bind(program, {key: np.asarray(value) for key, value in inputs.items()}, origin)
        if expected is None:
            return case
        return Case(definition(case), case.inputs, expected=expected, origin=origin, format=self.name)

    def literal(self, case: Case) -> str:
        """Return a call of `aifuzz.Case.from_text` that gives the case, or else a description in angle brackets."""
        import numpy as np

        from ..arrays import array_literal

        try:
            stored = self.encode(definition(case))
        except UsageError:  # It was made of a library's own objects.
            stored = None
        sizes = [x.nbytes if isinstance(x, np.ndarray) else math.inf for x in case.inputs.values()]
        if stored is None or len(stored) + sum(sizes) > _MAX_BYTES:
            return f"<Case from {case.origin}\n{self.render(case)}>"
        inputs = "".join(f"    {name!r}: {array_literal(x)},\n" for name, x in case.inputs.items())
        arguments = [self._program_literal(case, stored), f"{{\n{inputs}}}"]
        if self._has_outputs_of_its_own(case):
            arguments.append(f"expected=[{', '.join(map(array_literal, case.expected))}]")
        arguments.append(f"origin={case.origin!r}")
        if case.format != DEFAULT_FORMAT:
            arguments.append(f"format={case.format!r}")
        return "aifuzz.Case.from_text(\n" + textwrap.indent(",\n".join(arguments), "    ") + ",\n)"

    def _program_literal(self, case: Case, stored: bytes) -> str:
        """Return the program's text if that is exact, and else its stored bytes below comments that show it."""
        text = self.to_text(definition(case))
        if text and _PLAIN.fullmatch(text) and '"""' not in text:
            return f'"""\n{text}\n"""'
        comments = [f"# {line}".rstrip() for line in printable(self.render(case)).splitlines()]
        # A float field that was given a whole number is stored otherwise once it has been read.
        stored = self.encode(self.decode(stored))
        starts = range(0, len(stored) or 1, _BYTES_PER_LINE)
        return "\n".join([*comments, *(repr(stored[start : start + _BYTES_PER_LINE]) for start in starts)])

    def _has_outputs_of_its_own(self, case: Case) -> bool:
        """Say whether the case was given other outputs than the reference would compute for it."""
        import numpy as np

        from ..arrays import array_literal

        given = known_outputs(case)
        if given is None or not all(isinstance(y, np.ndarray) for y in given):
            return False
        try:
            computed = self.evaluate(Case(definition(case), case.inputs, format=case.format))
        except Unevaluable:
            return True
        return list(map(array_literal, given)) != list(map(array_literal, computed))
