"""Reads what a checkout of TVM shows of operators and passes. Its files are never run."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from ...core import notices
from ...core.errors import UsageError
from ...core.files import read_text
from ...programs.relax import nodes as n
from ...programs.tvmscript import dotted_name
from .claims import RANKS, Claim, Fact, literal
from .probes import encoded_call

MAX_BYTES = 2**21
_OPERATOR = re.compile(r"(?:tvm\.)?(?:relax\.op|R)\.([\w.]+)")
_RESULT = re.compile(r"(?i)^(?!test).*(expected|after|transformed|lowered|compacted)")


def _text(path: Path) -> str:
    """Return a file's text, or "" after a warning."""
    try:
        return read_text(path, MAX_BYTES).replace("\r\n", "\n")
    except (OSError, ValueError) as error:
        notices.warn(f"{path} is left out: {error}")
        return ""


def _functions(path: Path, text: str) -> list[ast.FunctionDef]:
    """Return the functions of a file, nested ones too, but for those that show the result of a pass."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes: list[ast.AST] = [ast.parse(text)]
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        notices.warn(f"{path} is left out: it is not Python: {error}")
        return []
    for node in nodes:
        nodes += (x for x in getattr(node, "body", ()) if not _RESULT.search(getattr(x, "name", "")))
    return [node for node in nodes if isinstance(node, ast.FunctionDef)]


def _name(node: ast.AST | None) -> str:
    """Return a node as a dotted name, or "" if it is none."""
    return "" if (name := dotted_name(node)).startswith("?") else name


def _tensors(function: ast.FunctionDef) -> dict[str, n.Tensor]:
    """Return the type of each `x = relax.Var("x", R.Tensor((2, 3), "float32"))` whose extents are numbers."""
    found = {}
    for statement in function.body:
        match statement:
            case ast.Assign(
                [ast.Name(name)], ast.Call(args=[_, ast.Call(kind, [ast.Tuple(extents), dtype])])
            ):
                shape, word = tuple(getattr(x, "value", None) for x in extents), getattr(dtype, "value", "")
                static = all(type(extent) is int and 0 < extent < 2**16 for extent in shape)
                if _name(kind) == "R.Tensor" and word in n.DTYPES and len(shape) in RANKS and static:
                    found[name] = n.Tensor(shape, word)  # type: ignore[arg-type]
    return found


def _claims(operator: str, call: ast.Call, tensors: dict[str, n.Tensor]) -> Iterator[Claim]:
    """Return what one valid call in a test shows of its operator."""
    names = [_name(operand) for operand in call.args]
    values = {keyword.arg: literal(keyword.value) for keyword in call.keywords if keyword.arg}
    example_call = b""
    if all(name in tensors for name in names) and all(values.values()):
        op = n.Op(operator, tuple(map(n.Var, names)), {k: ast.literal_eval(v) for k, v in values.items()})
        example_call = encoded_call({name: tensors[name] for name in names}, op)
    facts = [Fact("parameter", name) for name in values]
    facts += [Fact("value", name, value) for name, value in values.items() if value]
    if names and (first := tensors.get(names[0])):
        facts += [Fact("dtype", first.dtype), Fact("rank", str(first.ndim))]
    return (Claim("tests", fact, True, example_call) for fact in facts)


def _checked_calls(function: ast.FunctionDef) -> Iterator[ast.Call]:
    """Yield the calls whose type the test checks, and that so are valid. Of others it is not known why they fail."""
    for statement in function.body:
        match statement:
            case ast.Expr(ast.Call(ast.Name("_check_inference"), [_, ast.Call() as call, *_])):
                yield call


class Checkout:
    """A folder with TVM's sources and tests."""

    def __init__(self, root: Path) -> None:
        if not (root / "tests" / "python").is_dir():
            raise UsageError(f"{root} is no checkout of TVM: it has no folder tests/python")
        self._root = root

    def claims(self, operators: Collection[str]) -> dict[str, list[Claim]]:
        """Return, by operator, what the tests of these operators show."""
        found: dict[str, list[Claim]] = defaultdict(list)
        for path in sorted(self._root.glob("tests/python/relax/test_op_*.py")):
            text = _text(path)
            if not any(f".{name}(" in text for name in operators):
                continue
            for function in _functions(path, text):
                tensors = _tensors(function)
                for call in _checked_calls(function):
                    if (match := _OPERATOR.fullmatch(_name(call.func))) and match[1] in operators:
                        found[match[1]] += _claims(match[1], call, tensors)
        return found

    @cached_property
    def _pass_tests(self) -> dict[Path, str]:
        return {
            path: _text(path) for path in sorted(self._root.glob("tests/python/**/test_*tir_transform*.py"))
        }

    @cached_property
    def _headers(self) -> str:
        return "\n".join(map(_text, sorted(self._root.glob("include/tvm/*tir*/transform.h"))))

    def comment(self, name: str) -> str:
        """Return the comment above a pass in its C++ header."""
        before, declared, _ = self._headers.partition(f"Pass {name}(")
        comment = before.rpartition("/*!")[2].partition("*/")[0] if declared else ""
        return re.sub(r"(?m)^ ?\* ?|\\brief ", "", comment.partition("\\return")[0]).strip()

    def examples(self, name: str) -> list[str]:
        """Return the kernels that a pass's own tests start from: those with loops first, and then the shortest."""
        counts = {path: text.count(f".{name}(") for path, text in self._pass_tests.items()}
        words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
        users = [path for path, count in counts.items() if count]
        if not users:
            return []
        path = max(users, key=lambda path: (len(words & set(path.stem.split("_"))), counts[path]))
        text = self._pass_tests[path]
        lines = text.split("\n")
        found = [
            textwrap.dedent("\n".join(lines[function.lineno - 1 : function.end_lineno]))
            for function in _functions(path, text)
            if any("prim_func" in _name(getattr(each, "func", each)) for each in function.decorator_list)
        ]
        return sorted(dict.fromkeys(found), key=lambda text: ("for " not in text, len(text)))
