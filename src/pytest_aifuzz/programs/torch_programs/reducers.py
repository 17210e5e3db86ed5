"""Ways to simplify a program. Each candidate costs a build, so those that remove most come first."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from ...core.case import Case, definition
from ...core.format.reductions import LONGEST_SHORT, Reducer, Reduction, removing
from ..calls.call import map_integers
from .editing import TO_BFLOAT16, Editor, arrays_of
from .program import Program, Statement
from .spelling import operator_of

Detail = TypeVar("Detail")
_IN_PLACE = re.compile(r"torch\.Tensor\.(?!copy_|fill_|zero_)[a-z]\w*_")
#: The fields of a program that say how it is called, each with its ordinary value.
_ORDINARY: dict[str, Any] = {"earlier_call": None, "dynamic": False, "gradients": [], "afterwards": []}


def _reducer(
    details: Callable[[Editor], Sequence[Detail]], simplify: Callable[[Editor, list[Detail]], Case | None]
) -> Reducer:
    """Return a reducer from a function that lists the details of a program, and one that removes some of them."""

    def offer(case: Case) -> Reduction:
        editor = Editor(case)
        return removing(case, details(editor), lambda gone: _without_drift(case, simplify(editor, gone)))

    return offer


def _without_drift(case: Case, simpler: Case | None) -> Case | None:
    """Refuse results that are not finite where the case had none, since those have bugs of their own."""

    def is_finite(each: Case) -> bool:
        return all(np.isfinite(y).all() for y in each.expected)

    return simpler if simpler and (is_finite(simpler) or not is_finite(case)) else None


def _ways_of_calling(editor: Editor) -> list[str]:
    return [*(field for field in _ORDINARY if getattr(editor.program, field)), *editor.program.settings]


def _call_plainly(editor: Editor, gone: list[str]) -> Case | None:
    settings = [name for name in editor.program.settings if name not in gone]
    fields = {field: value for field, value in _ORDINARY.items() if field in gone}
    return editor.case_of(replace(editor.program, settings=settings, **fields))


def _take_earlier_inputs(editor: Editor, gone: list[Any]) -> Case | None:
    """Make the earlier call the only one."""
    return editor.case_of(replace(editor.program, earlier_call=None), gone[0].inputs(editor.case.inputs))


def _drop_returns(editor: Editor, gone: list[str]) -> Case | None:
    """Return fewer values, and so lose all that only they depend on."""
    returns = [name for name in editor.program.returns if name not in gone]
    return editor.case_of(replace(editor.program, returns=returns))


def _remove_statements(editor: Editor, gone: list[int]) -> Case | None:
    return editor.with_body([each for place, each in enumerate(editor.program.body) if place not in gone])


def _stand_in(editor: Editor, statement: Statement) -> str:
    """Return an operand of the statement that has the shape and dtype of its result, or nothing."""

    def kind(name: str) -> object:
        dtype, x = editor.values.get(name, (name, np.empty(0)))
        return dtype, x.shape

    if not isinstance(statement.results, str):
        return ""
    return next((name for name in statement.reads if kind(name) == kind(str(statement.results))), "")


def _bypassable(editor: Editor) -> list[Statement]:
    """Return the statements between two others, whose readers could read an operand instead."""
    read = {name for statement in editor.program.body for name in statement.reads}
    return [each for each in editor.program.body if _stand_in(editor, each) and each.results in read]


def _bypass(editor: Editor, gone: list[Statement]) -> Case | None:
    names: dict[str, str] = {}
    for statement in gone:
        operand = _stand_in(editor, statement)
        names[str(statement.results)] = names.get(operand, operand)
    body = [each.renamed(names) for each in editor.program.body if each not in gone]
    return editor.case_of(replace(editor.program, body=body))


def _writes_with_a_copying_form(editor: Editor) -> list[int]:
    body = editor.program.body
    return [
        place for place, each in enumerate(body) if each.results is None and _IN_PLACE.fullmatch(each.target)
    ]


def _copy_instead(editor: Editor, gone: list[int]) -> Case | None:
    """Give these writes a result, which their tensor's later readers get and which is returned."""
    names: dict[str, str] = {}
    body, results = [], []
    for place, each in enumerate(editor.program.body):
        statement = each.renamed(names)
        if place in gone:
            results.append(f"v{len(editor.values) + place}")
            statement = replace(statement, target=each.target.removesuffix("_"), results=results[-1])
            names[each.reads[0]] = results[-1]
        body.append(statement)
    returns = [*(names.get(name, name) for name in editor.program.returns), *results]
    return editor.case_of(replace(editor.program, body=body, returns=returns))


def _drop_inputs_from_outputs(editor: Editor, gone: list[tuple[str, str]]) -> Case | None:
    program = editor.program
    watched = [name for name in program.watched if ("watched", name) not in gone]
    gradients = [name for name in program.gradients if ("gradient", name) not in gone]
    return editor.case_of(replace(program, watched=watched, gradients=gradients))


def _inputs_among_outputs(editor: Editor) -> list[tuple[str, str]]:
    program = editor.program
    gradients = program.gradients if len(program.gradients) > 1 else []
    # A wrong alias must still show in an output, whichever input it is of.
    watched = [] if program.afterwards else program.watched
    return [*(("watched", name) for name in watched), *(("gradient", name) for name in gradients)]


def constants(editor: Editor) -> list[str]:
    return [name for name in editor.program.tensors if name not in editor.case.inputs]


def as_inputs(editor: Editor, names: Collection[str]) -> Case | None:
    """Return the case with inputs in the place of these constants."""
    tensors = {n: replace(t, data=None) if n in names else t for n, t in editor.program.tensors.items()}
    return editor.case_of(replace(editor.program, tensors=tensors))


def keywords(editor: Editor) -> list[tuple[int, str]]:
    return [(place, key) for place, statement in enumerate(editor.program.body) for key in statement.kwargs]


def without_keywords(editor: Editor, gone: Collection[tuple[int, str]]) -> Case | None:
    """Return the case without these keyword arguments, each of which is given with the place of its statement."""
    body = [
        replace(each, kwargs={key: value for key, value in each.kwargs.items() if (place, key) not in gone})
        for place, each in enumerate(editor.program.body)
    ]
    return editor.case_of(replace(editor.program, body=body))


def views_of_the_caller(editor: Editor) -> list[int]:
    return [place for place, each in enumerate(editor.program.setup) if each.target != TO_BFLOAT16]


def _rounder(digits: int) -> Reducer:
    """Return a reducer that rounds all floats at once."""

    def rounded(editor: Editor) -> list[dict[str, Any]]:
        floats = {name: x for name, x in editor.arrays.items() if x.dtype.kind == "f"}
        found = {name: np.asarray(x.astype(np.float64).round(digits), x.dtype) for name, x in floats.items()}
        return [found] if any(found[name].tobytes() != x.tobytes() for name, x in floats.items()) else []

    return _reducer(rounded, lambda editor, gone: editor.case_of(editor.program, gone[0]))


def _cropper(extent: int) -> Reducer:
    """Return a reducer that shortens all axes of one length together, to `extent`."""

    def lengths(editor: Editor) -> list[int]:
        return sorted({n for x in editor.arrays.values() for n in x.shape if extent < n <= LONGEST_SHORT})

    return _reducer(lengths, lambda editor, gone: _resized(editor, dict.fromkeys(gone, extent), last=False))


def _resized(editor: Editor, extents: dict[int, int], last: bool) -> Case | None:
    """Return the case with other extents. Where it is then not valid, the statements' equal numbers change too."""

    def part(n: int) -> slice:
        return slice(n - extents.get(n, n), n) if last else slice(extents.get(n, n))

    def changed(statements: list[Statement]) -> list[Statement]:
        return [
            replace(each, args=map_integers(each.args, lambda n: extents.get(n, n))) for each in statements
        ]

    program: Program = editor.program
    arrays = {name: np.asarray(x[tuple(map(part, x.shape))]) for name, x in editor.arrays.items()}
    if program.earlier_call and (sizes := program.earlier_call.extents) and sizes[0] in extents:
        shorter = extents[sizes[0]], min(sizes[1], extents[sizes[0]] - 1)
        program = replace(program, earlier_call=replace(program.earlier_call, extents=shorter))
    if case := editor.case_of(program, arrays):
        return case
    # Indices must stay within the shorter axes.
    least = min(extents.values())
    arrays |= {name: np.asarray(x % least) for name, x in arrays.items() if x.dtype == np.int64}
    return editor.case_of(replace(program, setup=changed(program.setup), body=changed(program.body)), arrays)


def long_extents(case: Case) -> list[int]:
    return sorted({n for x in arrays_of(case).values() for n in x.shape if n > LONGEST_SHORT})


def shortened(case: Case, old: int, new: int, last: bool) -> Case | None:
    """Return the case with all axes of one length cut to their first or `last` elements, if that is valid."""
    return _without_drift(case, _resized(Editor(case), {old: new}, last))


def operators(case: Case) -> list[str]:
    return [operator_of(statement.target) for statement in definition(case).body]


cut = _reducer(lambda editor: range(len(editor.program.body)), _remove_statements)
STRUCTURAL = (
    _reducer(_ways_of_calling, _call_plainly),
    _reducer(lambda editor: list(filter(None, [editor.program.earlier_call])), _take_earlier_inputs),
    _reducer(lambda editor: editor.program.returns, _drop_returns),
    cut,
    _reducer(_bypassable, _bypass),
    _reducer(_writes_with_a_copying_form, _copy_instead),
    _reducer(views_of_the_caller, Editor.without_setup),
    _reducer(constants, as_inputs),
    _reducer(keywords, without_keywords),
    _reducer(_inputs_among_outputs, _drop_inputs_from_outputs),
)
COSMETIC = (_cropper(2), _rounder(0))
