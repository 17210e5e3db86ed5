"""Lists and checks what a stored program may ask of TVM: schedule steps, passes and configuration.

A step is the text of one call, such as `sch.split(sch.get_loops('C')[0], [None, 4])`. That text is what runs, and
what a reproducer shows, so it is held to a grammar in which nothing but these calls can be said.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import InvalidProgram
from . import screen
from .parser import ANNOTATIONS

PRIMITIVES = (
    *("split", "fuse", "reorder", "merge", "loop_partition", "add_unit_loop", "parallel", "vectorize"),
    *("unroll", "bind", "compute_at", "reverse_compute_at", "compute_inline", "reverse_compute_inline"),
    *("fuse_reduction_epilogue", "cache_read", "cache_write", "cache_index", "reindex", "rfactor"),
    *("decompose_reduction", "decompose_padding", "pad_einsum", "transform_layout", "storage_align"),
    *("transform_block_layout", "set_scope", "rolling_buffer", "blockize", "tensorize", "annotate"),
    "read_at",
)
CPU_TARGETS = ("llvm", "c")
GPU_TARGETS = ("cuda", "opencl", "metal", "webgpu")
#: The passes that can be run by hand before a build. True if one needs the blocks lowered first.
PASSES = {
    **dict.fromkeys(("DefaultGPUSchedule", "ForceNarrowIndexToInt32", "RemoveAssume"), False),
    **dict.fromkeys(("CanonicalizeLoop", "ConvertSSA", "InjectDoubleBuffer", "StmtSimplify"), False),
    **dict.fromkeys(("HoistExpression", "HoistIfThenElse", "LoopPartition"), True),
    **dict.fromkeys(("RemoveNoOp", "RenormalizeSplitPattern", "UnrollLoop"), True),
}
_SWITCHES = (
    *("disable_vectorize", "disable_storage_rewrite", "disable_cse_tir", "disable_assert", "use_async_copy"),
    *("merge_static_smem", "enable_buffer_level_predication", "instrument_bound_checkers"),
    *("debug_keep_trivial_loop", "noalias", "s_tir.ldg32"),
)
#: The keys of a `PassContext`, with the fields of those that are tables.
CONFIG: dict[str, tuple[str, ...]] = {
    **{f"tirx.{name}": () for name in _SWITCHES},
    "tirx.UnrollLoop": (
        "auto_max_step",
        "auto_max_depth",
        "auto_max_extent",
        "explicit_unroll",
        "unroll_local_access",
    ),
    "tirx.StmtSimplify": (
        "transitively_prove_inequalities",
        "convert_boolean_to_and_of_ors",
        "apply_constraints_to_boolean_branches",
    ),
    "tirx.RemoveNoOp": ("max_simplification_steps",),
    "s_tir.LoopPartition": (
        "partition_const_loop",
        "no_unroll_loop_with_extent_one",
        "unroll_loop_with_partition_hint_no_interval",
    ),
    "s_tir.InjectDoubleBuffer": ("split_loop",),
    "s_tir.HoistIfThenElse": ("support_block_scope_hoisting",),
    "s_tir.HoistExpression": ("hoisted_conditionals", "hoisted_let_bindings"),
}
Config = dict[str, bool | dict[str, bool | int]]
_LOOKUPS = ("get_loops", "get_sblock")
_PLAIN = re.compile(r"[\w.:=, ]{0,200}", re.ASCII)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
_MAX_LENGTH = 1000
_MAX_NUMBER = 2**16


def name_of(step: str) -> str:
    """Return the primitive that a step calls."""
    return step[len("sch.") : step.index("(")]


@functools.lru_cache(maxsize=4096)
def checked(step: str) -> str:
    """Return the step in its one spelling. Raises `InvalidProgram`."""
    if len(step) > _MAX_LENGTH:
        raise InvalidProgram(f"a schedule step is longer than the limit of {_MAX_LENGTH} characters")
    call = getattr(screen.syntax(step.strip(), "eval"), "body", None)
    if not (isinstance(call, ast.Call) and _is_call(call, PRIMITIVES) and _has_known_annotation(call)):
        raise InvalidProgram(f"{step[:100]!r} is not on the allow-list for schedule steps")
    return ast.unparse(call)


def _has_known_annotation(call: ast.Call) -> bool:
    """Return False for a step that sets an annotation which is not on the allow-list.

    Some can import C or LLVM source.
    """
    if screen.dotted(call.func) != "sch.annotate":
        return True
    return len(call.args) == 3 and getattr(call.args[1], "value", "") in ANNOTATIONS


def _is_call(call: ast.Call, names: tuple[str, ...]) -> bool:
    """Return whether it calls one of these methods of `sch`, with allowed arguments."""
    owner, _, name = screen.dotted(call.func).partition(".")
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    named = all(keyword.arg and keyword.arg.isascii() for keyword in call.keywords)
    return owner == "sch" and name in names and named and all(_is_argument(x, (), 0) for x in arguments)


def _is_argument(node: ast.expr, variables: tuple[str, ...], depth: int) -> bool:
    """Return whether a node is a literal, a lookup, or an index map. `variables` are those of the map around it."""

    def inner(*parts: ast.expr) -> bool:
        return depth < 10 and all(_is_argument(part, variables, depth + 1) for part in parts)

    match node:
        case ast.Constant(str(text)):
            return not variables and bool(_PLAIN.fullmatch(text))
        case ast.Constant(value):
            return value is None or (isinstance(value, int | float) and value <= _MAX_NUMBER)
        case ast.List(parts) | ast.Tuple(parts):
            return inner(*parts)
        case ast.UnaryOp(ast.USub(), part):
            return inner(part)
        case ast.Subscript(ast.Call() as lookup, place):
            return not variables and inner(lookup, place)
        case ast.Call():
            return (
                not variables
                and depth < 3
                and all(isinstance(x, ast.Constant) for x in node.args)
                and _is_call(node, _LOOKUPS)
            )
        case ast.Lambda(ast.arguments([], [_, *_] as names, None, [], [], None, []), body) if not depth:
            own = tuple(name.arg for name in names)
            return all(re.fullmatch(r"i\d", name) for name in own) and _is_argument(body, own, 1)
        case ast.BinOp(left, op, right) if variables:
            scalars = not any(isinstance(part, ast.List | ast.Tuple) for part in ast.walk(node))
            return scalars and isinstance(op, _ARITHMETIC) and inner(left, right)
        case ast.Name(name):
            return name in variables
    return False


def function(step: str) -> Callable[[Any], Any]:
    """Return the step as a function of a schedule. Only text that has passed `checked` is evaluated."""
    made: Callable[[Any], Any] = eval(f"lambda sch: {checked(step)}", {"__builtins__": {}})
    return made


def check_config(config: Mapping[str, Any]) -> None:
    """Raise `InvalidProgram` unless each key, field and value is on the allow-list."""
    for key, value in config.items():
        if key not in CONFIG:
            raise InvalidProgram(f"{key[:60]!r} is not one of the configuration keys {', '.join(CONFIG)}")
        fields = CONFIG[key]
        if not fields:
            if not isinstance(value, bool):
                raise InvalidProgram(f"{key} takes true or false")
        elif not (isinstance(value, dict) and set(value) <= set(fields)):
            raise InvalidProgram(f"{key} takes a table of {', '.join(fields)}")
        elif not all(isinstance(x, int) and 0 <= x <= 1024 for x in value.values()):
            raise InvalidProgram(f"the fields of {key} must be true, false, or from 0 to 1024")
