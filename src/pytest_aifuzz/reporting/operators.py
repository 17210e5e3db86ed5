"""How each compiler did on each operator, for the terminal."""

from __future__ import annotations

from collections.abc import Mapping

from ..core.units import counted
from .tally import Tally

_COLUMNS = ("passed", "unsupported", "failed")
#: Without -v, a table with more operators than this is cut to the `_WORST` that failed most.
_WHOLE = 24
_WORST = 8


def _row(label: str, cells: Mapping[str, object], width: int) -> str:
    return f"{label:{width}}" + "".join(f"  {cells.get(column, 0):>{len(column)}}" for column in _COLUMNS)


def operator_lines(tally: Tally, verbose: bool) -> list[str]:
    """Return a table of each compiler's totals and operators, or nothing if no recorded instance was run."""
    whole = verbose or sum(map(len, tally.operators.values())) <= _WHOLE
    rows: list[tuple[str, Mapping[str, object]]] = []
    for subject, table in sorted(tally.operators.items()):
        totals = {column: sum(counts.get(column, 0) for counts in table.values()) for column in _COLUMNS}
        rows.append((f"{subject}: {counted(len(table), 'operator')}", totals))
        rows += [(f"  {op}", table[op]) for op in (sorted(table) if whole else _worst(table))]
    if not rows:
        return []
    width = max(len(label) for label, _ in rows)
    lines = [_row(label, cells, width) for label, cells in [("", {c: c for c in _COLUMNS}), *rows]]
    if failures := sorted(tally.export_failures.items()):
        lines.append(
            f"the library failed to export {counted(len(failures), 'operator')}, which is no compiler's fault"
        )
        if whole:
            lines += [f"  {operator}: {reason[:150]}" for operator, reason in failures]
    if not whole:
        lines.append("-v and the JSON report list every operator")
    return lines


def _worst(table: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Return the operators that failed most often."""
    failed = [op for op in table if "failed" in table[op]]
    return sorted(failed, key=lambda op: (-table[op]["failed"], op))[:_WORST]
