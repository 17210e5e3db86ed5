"""A kernel with its launch, and the Python file that holds both."""

from __future__ import annotations

import ast
from typing import Any

import msgspec

from ...core.errors import InvalidProgram
from .launch import SCHEMA, Launch
from .screen import screen

MAX_CHARACTERS = 100_000
IMPORTS = "import triton\nimport triton.language as tl"


class Program(msgspec.Struct, frozen=True):
    """Screened `@triton.jit` functions, of which the last is the kernel, and how that is launched."""

    source: str
    launch: Launch

    def functions(self) -> list[ast.FunctionDef]:
        """Return a new syntax tree of each function."""
        return [node for node in ast.parse(self.source).body if isinstance(node, ast.FunctionDef)]

    @property
    def target(self) -> str:
        return self.launch.target

    @property
    def text(self) -> str:
        """The contents of its file."""
        fields = {"schema": SCHEMA, **msgspec.to_builtins(self.launch)}
        lines = "".join(f"    {name!r}: {value!r},\n" for name, value in fields.items())
        return f"{IMPORTS}\n\n\n{self.source}\n\n\nLAUNCH = {{\n{lines}}}\n"


def source_of(functions: list[ast.FunctionDef]) -> str:
    return "\n\n\n".join(ast.unparse(ast.fix_missing_locations(function)) for function in functions)


def parameters_of(function: ast.FunctionDef) -> list[str]:
    return [parameter.arg for parameter in function.args.args]


def from_text(text: str) -> Program:
    """Return the program in a file, or raise `InvalidProgram`. Nothing but its kernels and its launch is read."""
    if len(text) > MAX_CHARACTERS:
        raise InvalidProgram(f"it is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        statements = ast.parse(text).body
        functions = [node for node in statements if isinstance(node, ast.FunctionDef) and _is_jitted(node)]
        if not functions:
            raise InvalidProgram("it has no function with the decorator @triton.jit")
        for function in functions:
            function.body = function.body[ast.get_docstring(function) is not None :] or [ast.Pass()]
        screen(functions)
        launch = _launch_in(statements)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidProgram(str(error) or "it is nested too deeply") from error
    launch.check(parameters_of(functions[-1]))
    return Program(source_of(functions), launch)


def _is_jitted(function: ast.FunctionDef) -> bool:
    return any(ast.unparse(decorator).startswith("triton.jit") for decorator in function.decorator_list)


def _launch_in(statements: list[ast.stmt]) -> Launch:
    for statement in reversed(statements):
        match statement:
            case ast.Assign([ast.Name("LAUNCH")], ast.Dict() as value):
                try:
                    fields: dict[str, Any] = ast.literal_eval(value)
                except (ValueError, TypeError) as error:
                    raise InvalidProgram(
                        "LAUNCH must consist of plain numbers, strings, lists and dicts"
                    ) from error
                if (schema := fields.pop("schema", SCHEMA)) != SCHEMA:
                    raise InvalidProgram(f"it has schema {schema!r}, and this release reads only {SCHEMA}")
                try:
                    return msgspec.convert(fields, Launch)
                except msgspec.ValidationError as error:
                    raise InvalidProgram(f"LAUNCH is not valid: {error}") from error
    raise InvalidProgram(
        "it has no dictionary LAUNCH, which gives the kernel's grid, buffers, outputs and values"
    )
