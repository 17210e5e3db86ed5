"""The unusual properties of a program, each with the way to make it ordinary. Their names are stored in findings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.format.properties import CONSTANT, OPTION, SETTING, SYMBOLIC, Property, at_most_one
from .. import changes
from ..calls.call import DTYPES
from ..operand_properties import shape_properties, value_properties
from . import reducers
from .editing import TO_BFLOAT16, Editor, arrays_of
from .program import Program
from .settings import SETTINGS


def properties(case: Case) -> list[Property]:
    editor = Editor(case)
    return [
        *_of_the_call(editor),
        *_of_the_arguments(editor),
        *_of_the_body(editor),
        *_of_the_operands(editor),
    ]


def _becoming(editor: Editor, **fields: Any) -> Callable[[], list[Case]]:
    return lambda: at_most_one(editor.case_of(replace(editor.program, **fields)))


def _of_the_call(editor: Editor) -> Iterator[Property]:
    """Yield what is unusual about how the model is compiled and called."""
    program = editor.program
    for name in program.settings:
        spelt = ", ".join(
            f"{key} for {name}" if isinstance(value, dict) else f"{key}={value}"
            for key, value in SETTINGS[name].items()
        )
        remove = _becoming(editor, settings=[other for other in program.settings if other != name])
        yield Property(SETTING, f"with {spelt}", "the default", remove, name)
    if program.dynamic:
        yield Property(SYMBOLIC, "with dynamic=True", "a static shape", _becoming(editor, dynamic=False))
    if earlier := program.earlier_call:
        once = replace(program, earlier_call=None)

        def each_call_alone() -> list[Case]:
            alone = (editor.case_of(once), editor.case_of(once, earlier.inputs(editor.case.inputs)))
            return [case for case in alone if case]

        condition = "after a call with other sizes" if earlier.extents else "in a second call"
        yield Property("earlier call", condition, "one call", each_call_alone)
    if program.gradients:
        yield Property("backward", "with gradients", "inference", _becoming(editor, gradients=[]))
    if program.afterwards:
        condition = "when the caller writes to an output, which shows what that shares memory with"
        yield Property("aliasing output", condition, "its value", _becoming(editor, afterwards=[]))


def _of_the_arguments(editor: Editor) -> Iterator[Property]:
    """Yield that arguments share memory, or else that one is a view."""
    if not (views := reducers.views_of_the_caller(editor)):
        return
    program = editor.program
    bases = {name: name for name in program.inputs}
    for each in program.setup:
        bases |= {name: bases[each.reads[0]] if each.reads else name for name in each.defines}

    def remove() -> list[Case]:
        return at_most_one(editor.without_setup(views))

    if len({bases[name] for name in program.arguments}) < len(program.arguments):
        yield Property("shared memory", "with arguments that share memory", "a copy for each", remove)
    else:
        yield Property("strides", "with an argument that is a view", "a contiguous one", remove)


def _of_the_body(editor: Editor) -> Iterator[Property]:
    """Yield the keyword arguments and the constants."""
    keywords = reducers.keywords(editor)

    def without(key: str) -> list[Case]:
        return at_most_one(reducers.without_keywords(editor, [each for each in keywords if each[1] == key]))

    for key, value in {key: editor.program.body[place].kwargs[key] for place, key in keywords}.items():
        shown = f"{key}={value!r}" if isinstance(value, str | int) else f"the argument {key}"
        mode = value if isinstance(value, str) else ""
        yield Property(OPTION + key, f"with {shown}", "a call without it", partial(without, key), mode)
    if constants := reducers.constants(editor):
        yield Property(
            CONSTANT,
            "with a constant operand",
            "an input",
            lambda: at_most_one(reducers.as_inputs(editor, constants)),
            common=True,
        )


def _of_the_operands(editor: Editor) -> Iterator[Property]:
    def rebuild(changed: Mapping[str, Array]) -> Case | None:
        return editor.case_of(editor.program, changed)

    # Another rank or extent costs a build, and seldom says much about a program of several operators.
    shapes = shape_properties(editor.case.inputs, {}, rebuild)
    yield from (found for found in shapes if not found.common or found.name == "scalar")
    dtypes = data_dtypes(editor.case)
    data = {n: x for n, x in editor.arrays.items() if x.dtype.kind == "f" or x.dtype.name in dtypes}
    yield from value_properties(data, data, rebuild)


def _held_in_bfloat16(program: Program) -> dict[str, str]:
    """Return, by input, the argument that the caller casts it to."""
    return {each.reads[0]: str(each.results) for each in program.setup if each.target == TO_BFLOAT16}


def data_dtypes(case: Case) -> list[str]:
    """Return the dtypes of its data and of its casts. Beside others, int64 holds indices and bool a mask."""
    program = definition(case)
    narrowed = _held_in_bfloat16(program)
    dtypes = {"bfloat16" if name in narrowed else x.dtype.name for name, x in arrays_of(case).items()}
    named = {name.removeprefix("torch.") for name in program.library_names()} & {*DTYPES, "bfloat16"}
    return sorted(dtypes - {"int64", "bool"} | named or dtypes)


def retyped(case: Case, old: str, new: str) -> Case | None:
    """Return the case with one of its `data_dtypes` replaced, if eager takes that."""
    if new not in DTYPES:
        return None
    editor = Editor(case)
    program, narrowed = editor.program, _held_in_bfloat16(editor.program)
    arrays = {
        name: changes.retyped(x, new)
        for name, x in editor.arrays.items()
        if ("bfloat16" if name in narrowed else x.dtype.name) == old
    }
    uncast = {result: name for name, result in narrowed.items()} if old == "bfloat16" else {}
    dtypes = {f"torch.{old}": f"torch.{new}"}
    changed = replace(
        program,
        setup=[each.renamed(uncast) for each in program.setup if str(each.results) not in uncast],
        body=[each.renamed(uncast).substituted("name", dtypes) for each in program.body],
        returns=[uncast.get(name, name) for name in program.returns],
    )
    return editor.case_of(changed, arrays)
