"""The benchmarks of guards must plant the bug that they name, and change nothing else."""

import ast
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SOURCE = """
def fits(größe, limit):
    if größe is None:
        raise ValueError("no size")
    if (
        (rest := limit - größe) < 0
        or größe == 3
    ):
        return "refused"
    return rest
"""


@pytest.fixture(autouse=True)
def _benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)


def test_each_mutation_changes_one_decision_and_keeps_the_lines():
    from mutation.guards import guards, mutations, replaced

    (guard,) = guards(ast.parse(SOURCE))
    assert guard.lines == range(5, 8)
    results = {}
    for name, test in mutations(guard, optimiser=True).items():
        source, names = replaced(SOURCE, guard.test, test), {}
        assert source.splitlines()[7:] == SOURCE.splitlines()[7:]
        exec(source, names)
        results[name] = [names["fits"](size, 4) for size in (3, 4, 5)]
    assert results == {
        "never": [1, 0, -1],
        "drop1": ["refused", 0, -1],
        "drop2": [1, 0, "refused"],
        "boundary1": ["refused", "refused", "refused"],
    }


def test_each_guarded_pass_loses_one_statement():
    from guard_bugs import MARK, PASSES, without_guard

    sources = [source for path in PASSES.glob("*.py") if MARK in (source := path.read_text())]
    assert len(sources) == 30
    for source in sources:
        assert ast.dump(ast.parse(without_guard(source))) != ast.dump(ast.parse(source))
    marked = "def f(x):\n    # Guard: x is there.\n    if x is None:\n        return 0\n    return x\n"
    assert without_guard(marked) == "def f(x):\n    return x\n"
