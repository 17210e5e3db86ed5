"""Keeps a user's script as it is written. Our own trees only say what it means, as far as they can."""

from __future__ import annotations

import ast
import itertools
import re
from typing import Any

import msgspec

from ...core.errors import InvalidProgram, UsageError, choose
from . import dotted_name
from .vocabulary import SCRIPT_GLOBALS, canonical

IMPORT_HINT = ". If the file is your own, name it as FILE.py:NAME to have it imported"
_DECORATORS = {"R.function": "relax", "T.prim_func": "tir"}
#: A function with one of these attributes is a part for a later pass, and no entry.
_PARTS = re.compile("'(Codegen|Composite|Primitive)':")
_GPU = re.compile(
    r"(thread|block)Idx|T\.(device_entry|cta_id)|['\".](cuda|rocm|metal|vulkan|opencl|webgpu)\b"
)
#: A run of more multiplications than this would take minutes, and look like a hang.
MAX_WORK = 2**31
#: Processors emulate the types of fewer than 32 bits.
_EMULATED, _EMULATION_COST = re.compile("float16|float8"), 16


class Verbatim(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The text of a user's script, and the limits to how far it can be judged."""

    #: It has passed the screen, and its entry is the public function `main`.
    text: str
    #: Why the interpreter cannot run it, if it cannot. The least optimised build then stands in.
    unevaluable: str = ""
    #: Why it cannot be given inputs, if it cannot. It is then only built.
    unrunnable: str = ""
    #: The other functions that could have been the entry.
    others: tuple[str, ...] = ()
    #: The text is TVM's print of a user's object, and does not parse as the very same.
    inexact: bool = False

    def notes(self) -> list[str]:
        """Return what a verdict on it does not cover."""
        notes = []
        if self.unrunnable:
            notes.append(f"it was built but not run, since {self.unrunnable}")
        elif self.unevaluable:
            notes.append(f"judged against the least optimised run, since {self.unevaluable}")
        if self.others:
            notes.append(
                f"these functions were not run; name one as FILE.py:MODULE.NAME: {', '.join(self.others)}"
            )
        if self.inexact:
            notes.append("TVM's print of it was judged, which does not parse as exactly the same")
        return notes


def is_for_a_gpu(text: str) -> bool:
    """Return whether the script has the threads or the target of a GPU."""
    return bool(_GPU.search(text))


def too_much_work(text: str, multiplications: float) -> str:
    """Return why the script is not run, or ""."""
    if multiplications * (_EMULATION_COST if _EMULATED.search(text) else 1) <= MAX_WORK:
        return ""
    return f"its {multiplications:.0e} operations would take minutes"


def assignment(text: str) -> str:
    """Return Python that sets `model` to the script."""
    plain = re.fullmatch(r"[\n -\[\]-~]*\n", text) and "'''" not in text
    return f"model = '''\n{text}'''" if plain else f"model = {text!r}"


def format_of_script(text: str) -> str:
    """Return "relax" or "tir", for any text."""
    has_relax = re.search(r"(?m)^\s*@\s*(R|(tvm\.script\.)?relax)\.function", text)
    return "tir" if "prim_func" in text and not has_relax else "relax"


def _decorator(node: ast.AST) -> ast.expr | None:
    return node.decorator_list[-1] if isinstance(node, ast.FunctionDef) and node.decorator_list else None


def _format(node: ast.AST) -> str:
    decorator = _decorator(node)
    return _DECORATORS.get(canonical(dotted_name(getattr(decorator, "func", decorator))), "")


def _is_private(function: ast.FunctionDef) -> bool:
    keywords = getattr(_decorator(function), "keywords", ())
    return any(k.arg == "private" and getattr(k.value, "value", False) for k in keywords)


def with_main(text: str, format: str, entry: str = "") -> Verbatim:
    """Return a screened script of one module or function, with `entry` as the public function `main`.

    The default is `main` itself, or else the first public function that no other calls. Raises `InvalidProgram`.
    """
    tree = ast.parse(text)
    top = _only_definition(tree)
    statements = top.body if isinstance(top, ast.ClassDef) else [top]
    members = [statement for statement in statements if isinstance(statement, ast.FunctionDef)]
    functions = {member.name: member for member in members if _format(member) == format}
    if not functions:
        raise InvalidProgram("it has no function under @R.function or @T.prim_func")
    called = _named_members(top)
    public = [name for name, f in functions.items() if not (_is_private(f) or _PARTS.search(_attributes(f)))]
    try:
        ranked = sorted(functions, key=lambda name: (name != "main", name not in public, name in called))
        entry = choose("function", entry, functions) if entry else ranked[0]
    except UsageError as error:
        raise InvalidProgram(str(error)) from None
    if format == "tir" and isinstance(top, ast.ClassDef):
        # A kernel that is private, or for another device, cannot be built by itself.
        needed = _reached(functions, entry)
        top.body = [
            member for member in top.body if member not in members or getattr(member, "name", "") in needed
        ]
        called, public = needed, list(functions)
    taken = {member.name for member in members}
    spare = next(f"main_{number}" for number in itertools.count(1) if f"main_{number}" not in taken)
    _rename(top, members, {"main": spare, entry: "main"})
    _make_public(functions[entry])
    others = tuple(name for name in public if name != entry and name not in called)
    return Verbatim(text=ast.unparse(tree) + "\n", others=others)


def _only_definition(tree: ast.Module) -> ast.ClassDef | ast.FunctionDef:
    """Return the script's one module or function. Raises `InvalidProgram` if it has none or several."""
    definitions = [node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    if len(definitions) != 1:
        names = ", ".join(node.name for node in definitions[:10])
        raise InvalidProgram(
            f"expected one module or function, and found {len(definitions)}: {names}".rstrip(": ")
        )
    return definitions[0]


def _named_members(tree: ast.AST) -> set[str]:
    """Return the functions of the module that some code refers to."""
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and _is_member(node)}


def _is_member(node: ast.Attribute) -> bool:
    """Return whether it names a function of the module."""
    return isinstance(node.value, ast.Name) and node.value.id not in SCRIPT_GLOBALS


def _reached(functions: dict[str, ast.FunctionDef], entry: str) -> set[str]:
    """Return the entry, and the functions that it calls directly or through others."""
    found, waiting = {entry}, [entry]
    while waiting:
        new = _named_members(functions[waiting.pop()]) & functions.keys()
        waiting += new - found
        found |= new
    return found


def _attribute_tables(function: ast.FunctionDef) -> list[ast.Dict]:
    calls = [s.value for s in function.body if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call)]
    tables = [table for call in calls if dotted_name(call.func).endswith(".func_attr") for table in call.args]
    return [table for table in tables if isinstance(table, ast.Dict)]


def _attributes(function: ast.FunctionDef) -> str:
    return "".join(map(ast.unparse, _attribute_tables(function)))


def _rename(top: ast.AST, members: list[ast.FunctionDef], names: dict[str, str]) -> None:
    """Give some functions of the module other names, in their definitions and their calls."""
    for node in ast.walk(top):
        if isinstance(node, ast.Attribute) and _is_member(node):
            node.attr = names.get(node.attr, node.attr)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names:
            node.func.id = names[node.func.id]
    for member in members:
        if member.name not in names:
            continue
        member.name = names[member.name]
        # The parser then gives it the symbol that fits its new name.
        for table in _attribute_tables(member):
            pairs: list[Any] = [*zip(table.keys, table.values, strict=True)]
            kept = [pair for pair in pairs if getattr(pair[0], "value", "") != "global_symbol"]
            table.keys, table.values = [key for key, _ in kept], [value for _, value in kept]
        member.body = [s for s in member.body if not ast.unparse(s).endswith(".func_attr({})")] or member.body


def _make_public(function: ast.FunctionDef) -> None:
    if isinstance(decorator := _decorator(function), ast.Call):
        decorator.keywords = [keyword for keyword in decorator.keywords if keyword.arg != "private"]
