"""What is unusual about a kernel or its launch, each with a way to take it away."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core.case import Case, definition
from ...core.format.properties import OPTION, Property, at_most_one
from . import trees
from .editing import Editor
from .reducers import without_keyword
from .targets import TARGETS
from .values import DTYPES, SPELLINGS, STORED_DTYPES, is_float

ORDINARY_TARGET = TARGETS[0]
#: Keywords that most kernels have, or that are operands and no options.
_ORDINARY_KEYWORDS = ("mask", "other", "axis", "dim", "dtype", "keep_dims", "shape", "strides", "block_shape")
#: Those of indices and masks.
_INCIDENTAL_DTYPES = ("int32", "int64", "bool")


def properties(case: Case) -> list[Property]:
    editor = Editor(case)
    return [*_of_the_launch(editor), *_of_the_keywords(editor)]


def _launched(editor: Editor, **fields: Any) -> Callable[[], list[Case]]:
    return lambda: at_most_one(editor.launched(**fields))


def _of_the_launch(editor: Editor) -> Iterator[Property]:
    launch = editor.launch
    if launch.target != ORDINARY_TARGET:

        def on_other_targets() -> dict[str, Case]:
            others = (target for target in TARGETS if target not in (launch.target, ORDINARY_TARGET))
            return {target: case for target in others if (case := editor.launched(target=target))}

        remove = _launched(editor, target=ORDINARY_TARGET)
        yield Property(
            "architecture", f"for {launch.target}", ORDINARY_TARGET, remove, launch.target, on_other_targets
        )
    for name, value in launch.options.items():
        others = {other: each for other, each in launch.options.items() if other != name}
        yield Property(
            f"{OPTION}{name}", f"with {name}={value}", "the default", _launched(editor, options=others)
        )
    if launch.unaligned:
        condition = "with a buffer that is not aligned to 16 bytes"
        yield Property("unaligned buffer", condition, "an aligned one", _launched(editor, unaligned=()))
    if launch.huge_buffers:
        condition = "when it is compiled for buffers of more than 2 GB"
        yield Property(
            "huge buffers", condition, "that for small ones", _launched(editor, huge_buffers=False)
        )
    if launch.num_warps != 4:
        condition = f"with num_warps={launch.num_warps}"
        yield Property("warps", condition, "the default of 4", _launched(editor, num_warps=4), common=True)
    if launch.num_stages:
        condition = f"with num_stages={launch.num_stages}"
        yield Property("stages", condition, "the default", _launched(editor, num_stages=0), common=True)
    if max(launch.grid) > 1:
        yield Property(
            "grid", "with several programs", "one program", _launched(editor, grid=(1,)), common=True
        )


def _of_the_keywords(editor: Editor) -> Iterator[Property]:
    calls = [node for node in editor.nodes() if isinstance(node, ast.Call)]

    def without(name: str) -> list[Case]:
        return at_most_one(editor.edited({call: without_keyword(call, name) for call in calls}))

    keywords = {str(keyword.arg): keyword for call in calls for keyword in call.keywords}
    for name, keyword in sorted(keywords.items()):
        if name not in _ORDINARY_KEYWORDS and isinstance(keyword.value, ast.Constant):
            yield Property(
                f"{OPTION}{name}", f"with {ast.unparse(keyword)}", "the default", partial(without, name)
            )
    if "mask" in keywords:
        yield Property("mask", "with a mask", "an access without one", partial(without, "mask"), common=True)


def _dtype_nodes(functions: list[ast.FunctionDef]) -> dict[ast.AST, str]:
    nodes = (node for function in functions for node in ast.walk(function))
    return {
        node: DTYPES[node.attr] for node in nodes if isinstance(node, ast.Attribute) and node.attr in DTYPES
    }


def data_dtypes(case: Case) -> list[str]:
    named = set(_dtype_nodes(definition(case).functions()).values()).difference(_INCIDENTAL_DTYPES)
    return sorted({*named, *(x.dtype.name for x in case.inputs.values())})


def retyped(case: Case, old: str, new: str) -> Case | None:
    if new not in STORED_DTYPES:
        return None
    editor = Editor(case)
    named = (node for node, dtype in _dtype_nodes(editor.functions).items() if dtype == old)
    buffers = {name: x.astype(np.float64) for name, x in case.inputs.items() if x.dtype.name == old}
    if not is_float(new):
        limits = np.iinfo(new)
        scale = 4 if is_float(old) else 1
        buffers = {
            name: np.clip(x * scale, limits.min, min(limits.max, 2**31)) for name, x in buffers.items()
        }
    changes = {node: trees.expression(SPELLINGS[new]) for node in named}
    return editor.edited(changes, buffers={name: x.astype(new) for name, x in buffers.items()})
