"""Ways to simplify a kernel. The reference refuses each candidate that has lost its one right answer."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from ...core.case import Case
from ...core.format.reductions import Reducer, Reduction, removing
from . import trees
from .editing import Editor
from .language import called_name
from .values import STORED_DTYPES, Tensor

Detail = TypeVar("Detail")
#: The buffers that hold what was computed before.
_GIVEN = "given"


def _reducer(
    details: Callable[[Editor], Sequence[Detail]], simplify: Callable[[Editor, list[Detail]], Case | None]
) -> Reducer:
    """Return a reducer from a function that lists the details of a kernel, and one that removes some of them."""

    def offer(case: Case) -> Reduction:
        editor = Editor(case)
        return removing(case, details(editor), lambda gone: simplify(editor, gone))

    return offer


def _replacing(simpler: Callable[[Editor, Any], Any]) -> Reducer:
    """Return a reducer from a function that gives what may take the place of a node, or None."""

    def changes(editor: Editor) -> list[tuple[ast.AST, Any]]:
        return [(node, new) for node in editor.nodes() if (new := simpler(editor, node)) is not None]

    return _reducer(changes, lambda editor, gone: editor.edited(dict(gone)))


def _removed(editor: Editor, node: ast.AST) -> list[ast.stmt] | None:
    """Remove a statement, unless it is the only one that defines its variable."""
    if isinstance(node, ast.Assign):
        defined = trees.names_assigned(node)
        earlier = (
            each for each in editor.nodes() if isinstance(each, ast.Assign) and each.lineno < node.lineno
        )
        return [] if any(defined & trees.names_assigned(each) for each in earlier) else None
    return [] if isinstance(node, ast.AugAssign | ast.Expr | ast.For | ast.While | ast.If) else None


def _unwrapped(editor: Editor, node: ast.AST) -> list[ast.stmt] | None:
    """Put the body of a loop or a branch in its place."""
    if isinstance(node, ast.For) and isinstance(node.iter, ast.Call):
        start = node.iter.args[0] if len(node.iter.args) > 1 else ast.Constant(0)
        return [ast.copy_location(ast.Assign([node.target], start), node), *node.body]
    return node.body if isinstance(node, ast.While | ast.If) else None


def _other_branch(editor: Editor, node: ast.AST) -> list[ast.stmt] | None:
    return node.orelse or None if isinstance(node, ast.If) else None


def _stand_ins(editor: Editor, node: ast.AST) -> list[ast.AST]:
    """Return the nearest expressions inside one that are of its own kind and shape."""
    value = editor.tensor(node)

    def fits(inner: Tensor | None) -> bool:
        if not (inner and value and inner.shape == value.shape and inner.buffer == value.buffer):
            return False
        return (inner.dtype == "bool") == (value.dtype == "bool")

    def nearest(outer: ast.AST) -> list[ast.AST]:
        children = ast.iter_child_nodes(outer)
        return [
            each for child in children for each in ([child] if fits(editor.tensor(child)) else nearest(child))
        ]

    return nearest(node) if value else []


def _first_operand(editor: Editor, node: ast.AST) -> ast.AST | None:
    return next(iter(_stand_ins(editor, node)), None)


def _last_operand(editor: Editor, node: ast.AST) -> ast.AST | None:
    return next(reversed(_stand_ins(editor, node)[1:]), None)


def _as_constant(editor: Editor, node: ast.AST) -> ast.AST | None:
    """Replace an integer or a truth value by the one that it had first, and fold constants."""
    value = editor.value(node)
    if (
        isinstance(value, Tensor)
        and not (value.shape or value.buffer)
        and value.dtype in ("int32", "int64", "bool")
    ):
        value = value.data.item()
    is_literal = isinstance(node, ast.Constant) or isinstance(getattr(node, "operand", None), ast.Constant)
    return trees.expression(repr(value)) if isinstance(value, int) and not is_literal else None


def _with_plain_offsets(editor: Editor, node: ast.AST) -> ast.AST | None:
    """Let a load or a store go through its buffer row by row, without a mask."""
    if not (isinstance(node, ast.Call) and called_name(node) in ("load", "store") and node.args):
        return None
    pointer = editor.tensor(node.args[0])
    if not (pointer and pointer.buffer) or trees.names_read(node.args[0]) <= {"tl", pointer.buffer}:
        return None
    plain = trees.expression(f"{pointer.buffer} + ({trees.plain_offsets(pointer.shape)})")
    return ast.Call(node.func, [plain, *node.args[1 : 1 + (called_name(node) == "store")]], [])


def without_keyword(call: ast.Call, name: str | None) -> ast.Call:
    gone = ("mask", "other") if name == "mask" else (name,)
    return ast.Call(call.func, call.args, [keyword for keyword in call.keywords if keyword.arg not in gone])


def _keywords(editor: Editor) -> list[ast.keyword]:
    return [node for node in editor.nodes() if isinstance(node, ast.keyword)]


def _drop_keywords(editor: Editor, gone: list[ast.keyword]) -> Case | None:
    changes: dict[ast.AST, ast.Call] = {}
    for call in editor.nodes():
        if isinstance(call, ast.Call):
            for keyword in set(call.keywords).intersection(gone):
                changes[call] = without_keyword(changes.get(call, call), keyword.arg)
    return editor.edited(changes)


def _stored_dtype(value: Tensor) -> str:
    return value.dtype if value.dtype in STORED_DTYPES else "float32"


def _results(editor: Editor) -> list[tuple[int, str, Tensor]]:
    """Return the blocks that the kernel could store and then end: each with the number of statements before that."""
    found = []
    for place, statement in enumerate(editor.kernel.body[:-2], 1):
        scope = editor.scope_after(statement)
        for name in sorted(trees.names_assigned(statement) & set(scope)):
            if isinstance(value := scope[name], Tensor) and value.is_loaded and not value.buffer:
                found.append((place, name, value))
    return found


def _end_early(editor: Editor, gone: list[tuple[int, str, Tensor]]) -> Case | None:
    place, name, value = gone[0]
    output = next(editor.unused_names("result"))
    start = " + ".join(
        f"tl.program_id({axis}) * {value.data.size * int(np.prod(editor.launch.grid[:axis]))}"
        for axis, extent in enumerate(editor.launch.grid)
        if extent > 1
    )
    pointer = " + ".join(filter(None, [output, start, f"({trees.plain_offsets(value.shape)})"]))
    first, *rest = editor.kernel.body[place:]
    changes: dict[ast.AST, list[ast.stmt]] = {statement: [] for statement in rest}
    changes[first] = ast.parse(f"tl.store({pointer}, {name})").body
    launch = replace(editor.launch, outputs=(*editor.launch.outputs, output))
    return editor.edited(changes, launch, {output: np.zeros(1, _stored_dtype(value))})


def _assigned_blocks(editor: Editor, statement: ast.Assign) -> dict[str, Tensor]:
    """Return the values that a statement assigns, or none unless they are all numbers that a buffer can hold."""
    values = {
        name: editor.scope_after(statement).get(name) for name in sorted(trees.names_assigned(statement))
    }
    blocks = {
        name: x
        for name, x in values.items()
        if isinstance(x, Tensor) and x.dtype in STORED_DTYPES and not x.buffer
    }
    return blocks if len(blocks) == len(values) else {}


def _computations(editor: Editor) -> list[ast.Assign]:
    """Return the assignments that do more than a plain load, which could replace them."""
    return [
        node
        for node in trees.in_order(editor.kernel)
        if isinstance(node, ast.Assign) and _assigned_blocks(editor, node)
        if [op for op in map(trees.operator_of, ast.walk(node)) if op] not in ([], ["load"])
    ]


def _load_instead(editor: Editor, gone: list[ast.Assign]) -> Case | None:
    changes: dict[ast.AST, list[ast.stmt]] = {statement: [] for statement in gone}
    buffers, names = {}, editor.unused_names(_GIVEN)
    for statement in gone:
        for variable, value in _assigned_blocks(editor, statement).items():
            buffers[name := next(names)] = (
                np.where(value.undefined, 0, value.data).astype(value.dtype).ravel()
            )
            changes[statement] += ast.parse(
                f"{variable} = tl.load({name} + ({trees.plain_offsets(value.shape)}))"
            ).body
    return editor.edited(changes, buffers=buffers)


def _launch_details(editor: Editor) -> list[tuple[str, Any]]:
    launch = editor.launch
    plain = {"grid": (1,), "num_stages": 0, "unaligned": (), "huge_buffers": False}
    found = [(field, value) for field, value in plain.items() if getattr(launch, field) != value]
    return [*found, *(("options", name) for name in launch.options)]


def _launch_plainly(editor: Editor, gone: list[tuple[str, Any]]) -> Case | None:
    options = {name: value for name, value in editor.launch.options.items() if ("options", name) not in gone}
    return editor.launched(**dict(gone) | {"options": options})


def _extents(editor: Editor) -> list[int]:
    shapes = (value.shape for node in editor.nodes() if (value := editor.tensor(node)))
    return sorted({extent for shape in shapes for extent in shape if extent > 2})


def _halve(editor: Editor, gone: list[int]) -> Case | None:
    """Halve each number that equals one of these extents, or its last index."""
    halves = {n: n // 2 for n in gone} | {n - 1: n // 2 - 1 for n in gone if n > 4}
    numbers = (node for node in editor.nodes() if isinstance(node, ast.Constant) and type(node.value) is int)
    changes: trees.Changes = {n: ast.Constant(halves[n.value]) for n in numbers if n.value in halves}  # type: ignore[index]
    values = {name: halves.get(n, n) if type(n) is int else n for name, n in editor.launch.values.items()}
    return editor.edited(changes, replace(editor.launch, values=values))


def _count_up(editor: Editor, gone: list[str]) -> Case | None:
    """Fill outputs with zeros, and other buffers with consecutive numbers."""
    inputs = editor.case.inputs
    counts = {name: np.arange(len(inputs[name])) % 100 * (name not in editor.launch.outputs) for name in gone}
    return editor.edited(buffers={name: x.astype(inputs[name].dtype) for name, x in counts.items()})


def _drop_operators(editor: Editor, gone: list[ast.AST]) -> Case | None:
    calls = {node.value: node for node in editor.nodes() if isinstance(node, ast.Expr)}
    changes: dict[ast.AST, Any] = {}
    for node in gone:
        if node in calls:
            changes[calls[node]] = []
        elif (new := _unwrapped(editor, node) or _first_operand(editor, node)) is not None:
            changes[node] = new
    return editor.edited(changes) if changes else None


cut = _reducer(lambda editor: trees.operator_nodes(editor.functions), _drop_operators)
STRUCTURAL = (
    _reducer(_launch_details, _launch_plainly),
    _reducer(_results, _end_early),
    _replacing(_removed),
    _replacing(_unwrapped),
    _replacing(_other_branch),
    _reducer(_computations, _load_instead),
    _replacing(_with_plain_offsets),
    _replacing(_first_operand),
    _replacing(_last_operand),
    _reducer(_keywords, _drop_keywords),
    _replacing(_as_constant),
)
COSMETIC = (*[_reducer(_extents, _halve)] * 3, _reducer(lambda editor: list(editor.case.inputs), _count_up))
