"""Chooses the programs that are worth a build of their kernels, which costs several times all other layers."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterator

from ...programs.torch_programs.program import Program
from ...programs.torch_programs.spelling import VIEWS, operator_of

#: The share of the programs that are built. They then take about three quarters of the time.
_BUILT, _REMEMBERED = 0.4, 30
#: Each of these brings loops with dependencies, which are what the scheduler and the vectoriser can get wrong.
_REDUCING = re.compile(r"sum|mean|m(ax|in)$|prod|any|all$|var|std|norm|softmax|count_nonzero")
_INTRICATE = 1.0


class BuildRationing:
    """Remembers what the built programs were made of, and favours those with new or intricate kernels."""

    def __init__(self) -> None:
        self._built: Counter[tuple[str, str]] = Counter()
        self._scores: deque[float] = deque(maxlen=_REMEMBERED)

    def is_promising(self, program: Program) -> bool:
        """Say whether to build a program. One that asks for a setting always is, since most of those act on kernels."""
        kernels = list(_kernels(program))
        score = sum(
            1 / (1 + self._built[operator, dtype]) + _INTRICATE * (writes or bool(_REDUCING.search(operator)))
            for operator, dtype, writes in kernels
        )
        better = sum(other > score for other in self._scores)
        is_promising = better <= _BUILT * len(self._scores) or bool(program.settings)
        self._scores.append(score)
        if is_promising:
            self._built.update((operator, dtype) for operator, dtype, _ in kernels)
        return is_promising


def _kernels(program: Program) -> Iterator[tuple[str, str, bool]]:
    """Yield each operator that is no view, the dtype of the input that it goes back to, and whether it writes."""
    dtypes = {name: tensor.dtype for name, tensor in program.tensors.items()}
    for statement in (*program.setup, *program.body):
        operator = operator_of(statement.target)
        dtype = "bfloat16" if operator == "bfloat16" else next((dtypes[name] for name in statement.reads), "")
        dtypes |= dict.fromkeys(statement.defines, dtype)
        if operator not in VIEWS:
            yield operator, dtype, statement.results is None
